//! Reads instances, security groups and network load balancers back from moto.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;

use super::xml::Element;
use super::{Account, Identity};
use crate::cloud::{Balancer, Check, Instance, Peer, Rule, Source, View, lock};

const ELB: &str = "elasticloadbalancing";

type Groups = BTreeMap<String, Vec<Rule>>;

pub struct Reader {
    account: Arc<Account>,
    last: View,
    /// How many writes moto had seen before `last` was read.
    writes: usize,
    /// The ARNs of all balancers so far. Their places give them their addresses.
    balancers: Vec<String>,
}

impl Source for Reader {
    fn look(&mut self) -> Result<View> {
        let writes = self.account.writes.load(Ordering::SeqCst);
        if writes != self.writes {
            let groups = self.groups()?;
            let instances = self.instances(&groups)?;
            let balancers = self.balancers(&groups, &instances)?;
            (self.last, self.writes) = (View { instances, balancers }, writes);
        }
        Ok(self.last.clone())
    }
}

impl Reader {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, last: View::default(), writes: 0, balancers: Vec::new() }
    }

    fn groups(&self) -> Result<Groups> {
        let reply = self.account.read("ec2", "DescribeSecurityGroups", &[])?;
        let mut groups = Groups::new();
        for group in reply.all("securityGroupInfo/item") {
            let rules = groups.entry(group.get("groupId").into()).or_default();
            for permission in group.all("ipPermissions/item") {
                let protocol = Rule::protocol_named(permission.get("ipProtocol"))?;
                let ports = permission.get("fromPort").parse().ok().zip(permission.get("toPort").parse().ok());
                let mut peers = Vec::from_iter(permission.texts("groups/item/groupId").into_iter().map(Peer::Group));
                for range in permission.texts("ipRanges/item/cidrIp") {
                    peers.push(Peer::Range(range.parse()?));
                }
                rules.extend(peers.into_iter().map(|from| Rule { protocol, ports, from }));
            }
        }
        Ok(groups)
    }

    fn instances(&self, groups: &Groups) -> Result<Vec<Instance>> {
        let running = [("Filter.1.Name", "instance-state-name"), ("Filter.1.Value.1", "running")];
        let reply = self.account.read("ec2", "DescribeInstances", &running)?;
        let mut instances = Vec::new();
        for found in reply.all("reservationSet/item/instancesSet/item") {
            let (id, zone, name) =
                (found.get("instanceId"), found.get("placement/availabilityZone"), found.get("privateDnsName"));
            let known = self.last.instances.iter().find(|known| known.id == id);
            let user_data = known.map_or_else(|| self.user_data(id), |known| Ok(known.user_data.clone()))?;
            let public_address = match found.get("ipAddress").parse().ok() {
                address if known.is_some_and(|known| known.public_address == address) => address,
                Some(address) if self.is_public(found.get("subnetId"))? => Some(address),
                _ => None,
            };
            let identity = Identity {
                profile: found.get("iamInstanceProfile/arn").rsplit('/').next().unwrap_or_default().into(),
                hop_limit: found.get("metadataOptions/httpPutResponseHopLimit").parse()?,
                needs_token: found.get("metadataOptions/httpTokens") == "required",
            };
            lock(&self.account.identities).insert(id.into(), identity);
            let own = found.texts("networkInterfaceSet/item/groupSet/item/groupId");
            instances.push(Instance {
                id: id.into(),
                hostname: name.into(),
                node_names: vec![name.into(), id.into()],
                provider_id: format!("aws:///{zone}/{id}"),
                zone: Some(zone.into()),
                address: found.get("privateIpAddress").parse()?,
                public_address,
                user_data,
                ingress: rules_of(groups, &own),
                groups: own,
            });
        }
        Ok(instances)
    }

    fn user_data(&self, id: &str) -> Result<Vec<u8>> {
        let asked = [("InstanceId", id), ("Attribute", "userData")];
        Ok(BASE64_STANDARD
            .decode(self.account.read("ec2", "DescribeInstanceAttribute", &asked)?.get("userData/value"))?)
    }

    /// A public address is of use only in a subnet with a route to an internet gateway.
    fn is_public(&self, subnet: &str) -> Result<bool> {
        let of_subnet = [("Filter.1.Name", "association.subnet-id"), ("Filter.1.Value.1", subnet)];
        let tables = self.account.read("ec2", "DescribeRouteTables", &of_subnet)?;
        Ok(tables.texts("routeTableSet/item/routeSet/item/gatewayId").iter().any(|id| id.starts_with("igw-")))
    }

    fn balancers(&mut self, groups: &Groups, instances: &[Instance]) -> Result<Vec<Balancer>> {
        let (reply, mut balancers) = (self.account.read(ELB, "DescribeLoadBalancers", &[])?, Vec::new());
        for found in reply.all("*/LoadBalancers/member") {
            let (arn, subnet) = (found.get("LoadBalancerArn"), found.get("AvailabilityZones/member/SubnetId"));
            if self.balancers.iter().all(|known| known != arn) {
                self.balancers.push(arn.into());
            }
            let number = u8::try_from(self.balancers.iter().take_while(|known| *known != arn).count() + 1)?;
            let subnets = self.account.read("ec2", "DescribeSubnets", &[("SubnetId.1", subnet)])?;
            let range: Ipv4Net = subnets.get("subnetSet/item/cidrBlock").parse()?;
            // From the subnet's middle: moto gives out its start, and keelyard may keep either end.
            let middle = range.network().to_bits().midpoint(range.broadcast().to_bits());
            let own_address = Ipv4Addr::from_bits(middle + u32::from(number));
            let is_public = found.get("Scheme") != "internal" && self.is_public(subnet)?;
            let address = if is_public { Ipv4Addr::new(198, 51, 100, number) } else { own_address };
            let own = found.texts("SecurityGroups/member");

            let listeners = self.account.read(ELB, "DescribeListeners", &[("LoadBalancerArn", arn)])?;
            for listener in listeners.all("*/Listeners/member") {
                let action = listener.all("DefaultActions/member").pop().context("a listener has no action")?;
                let group = ["TargetGroupArn", "ForwardConfig/TargetGroups/member/TargetGroupArn"];
                let group = group.map(|path| action.get(path)).into_iter().max().unwrap_or_default();
                let (targets, check, keeps_client_address) = self.target_group(group, instances)?;
                balancers.push(Balancer {
                    name: Some(found.get("DNSName").into()),
                    address: SocketAddrV4::new(address, listener.get("Port").parse()?),
                    is_public,
                    groups: own.clone(),
                    ingress: (!own.is_empty()).then(|| rules_of(groups, &own)),
                    targets,
                    own_address,
                    keeps_client_address,
                    check,
                });
            }
        }
        Ok(balancers)
    }

    /// Its targets, its check, and whether it keeps the client's address.
    fn target_group(&self, arn: &str, instances: &[Instance]) -> Result<(Vec<SocketAddrV4>, Check, bool)> {
        let reply = self.account.read(ELB, "DescribeTargetGroups", &[("TargetGroupArns.member.1", arn)])?;
        let group = reply.all("*/TargetGroups/member").pop().context("a listener has no target group")?;
        let scheme = group.get("HealthCheckProtocol").to_ascii_lowercase();
        let page = scheme.starts_with("http").then(|| (scheme, group.get("HealthCheckPath").to_owned()));
        let check = Check { port: group.get("HealthCheckPort").parse().ok(), page };

        let health = self.account.read(ELB, "DescribeTargetHealth", &[("TargetGroupArn", arn)])?;
        let target = |target: &Element| {
            let instance = instances.iter().find(|instance| instance.id == target.get("Id"));
            let address = instance.map(|instance| instance.address).or(target.get("Id").parse().ok())?;
            Some(SocketAddrV4::new(address, target.get("Port").parse().or(group.get("Port").parse()).ok()?))
        };
        let targets = health.all("*/TargetHealthDescriptions/member/Target").into_iter().filter_map(target).collect();

        let attributes = self.account.read(ELB, "DescribeTargetGroupAttributes", &[("TargetGroupArn", arn)])?;
        let keeps = attributes
            .all("*/Attributes/member")
            .into_iter()
            .find(|one| one.get("Key") == "preserve_client_ip.enabled");
        Ok((targets, check, keeps.map_or(group.get("TargetType") != "ip", |keeps| keeps.get("Value") == "true")))
    }
}

fn rules_of(groups: &Groups, own: &[String]) -> Vec<Rule> {
    own.iter().filter_map(|group| groups.get(group)).flatten().cloned().collect()
}
