//! Reads instances, security groups and network load balancers back from moto.

use std::collections::BTreeMap;
use std::net::{Ipv4Addr, SocketAddrV4};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use ipnet::Ipv4Net;

use super::account::{Account, InstanceIdentity};
use super::xml::XmlElement;
use crate::cloud::{CloudView, HealthCheck, IngressPeer, IngressRule, Instance, LoadBalancer, Source};
use crate::mutex::lock;

const ELB: &str = "elasticloadbalancing";

type Groups = BTreeMap<String, Vec<IngressRule>>;

pub struct Reader {
    account: Arc<Account>,
    last: CloudView,
    /// How many writes moto had seen before `last` was read.
    writes: usize,
    /// The ARNs of all load balancers seen so far. Each one's address is derived from its index.
    balancers: Vec<String>,
}

impl Source for Reader {
    fn observe(&mut self) -> Result<CloudView> {
        let writes = self.account.writes.load(Ordering::SeqCst);
        if writes != self.writes {
            let groups = self.groups()?;
            let instances = self.instances(&groups)?;
            let balancers = self.balancers(&groups, &instances)?;
            self.last = CloudView { instances, balancers };
            self.writes = writes;
        }
        Ok(self.last.clone())
    }
}

impl Reader {
    pub fn new(account: Arc<Account>) -> Self {
        Self { account, last: CloudView::default(), writes: 0, balancers: Vec::new() }
    }

    fn groups(&self) -> Result<Groups> {
        let reply = self.account.read("ec2", "DescribeSecurityGroups", &[])?;
        let mut groups = Groups::new();
        for group in reply.all("securityGroupInfo/item") {
            let rules = groups.entry(group.get("groupId").into()).or_default();
            for permission in group.all("ipPermissions/item") {
                let protocol = IngressRule::protocol_named(permission.get("ipProtocol"))?;
                let ports = permission.get("fromPort").parse().ok().zip(permission.get("toPort").parse().ok());
                let mut peers =
                    Vec::from_iter(permission.texts("groups/item/groupId").into_iter().map(IngressPeer::Group));
                for range in permission.texts("ipRanges/item/cidrIp") {
                    peers.push(IngressPeer::Range(range.parse()?));
                }
                rules.extend(peers.into_iter().map(|from| IngressRule { protocol, ports, from }));
            }
        }
        Ok(groups)
    }

    fn instances(&self, groups: &Groups) -> Result<Vec<Instance>> {
        let running = [("Filter.1.Name", "instance-state-name"), ("Filter.1.Value.1", "running")];
        let reply = self.account.read("ec2", "DescribeInstances", &running)?;
        let mut instances = Vec::new();
        for item in reply.all("reservationSet/item/instancesSet/item") {
            let id = item.get("instanceId");
            let zone = item.get("placement/availabilityZone");
            let name = item.get("privateDnsName");
            let known = self.last.instances.iter().find(|known| known.id == id);
            let user_data = known.map_or_else(|| self.user_data(id), |known| Ok(known.user_data.clone()))?;
            let public_address = match item.get("ipAddress").parse().ok() {
                address if known.is_some_and(|known| known.public_address == address) => address,
                Some(address) if self.is_public(item.get("subnetId"))? => Some(address),
                _ => None,
            };
            let identity = InstanceIdentity {
                profile: item.get("iamInstanceProfile/arn").rsplit('/').next().unwrap_or_default().into(),
                hop_limit: item.get("metadataOptions/httpPutResponseHopLimit").parse()?,
                needs_token: item.get("metadataOptions/httpTokens") == "required",
            };
            lock(&self.account.identities).insert(id.into(), identity);
            let group_ids = item.texts("networkInterfaceSet/item/groupSet/item/groupId");
            instances.push(Instance {
                id: id.into(),
                hostname: name.into(),
                node_names: vec![name.into(), id.into()],
                provider_id: format!("aws:///{zone}/{id}"),
                zone: Some(zone.into()),
                address: item.get("privateIpAddress").parse()?,
                public_address,
                user_data,
                ingress: rules_of(groups, &group_ids),
                groups: group_ids,
            });
        }
        Ok(instances)
    }

    fn user_data(&self, id: &str) -> Result<Vec<u8>> {
        let parameters = [("InstanceId", id), ("Attribute", "userData")];
        Ok(BASE64_STANDARD
            .decode(self.account.read("ec2", "DescribeInstanceAttribute", &parameters)?.get("userData/value"))?)
    }

    /// A public address works only in a subnet with a route to an internet gateway.
    fn is_public(&self, subnet: &str) -> Result<bool> {
        let of_subnet = [("Filter.1.Name", "association.subnet-id"), ("Filter.1.Value.1", subnet)];
        let tables = self.account.read("ec2", "DescribeRouteTables", &of_subnet)?;
        Ok(tables.texts("routeTableSet/item/routeSet/item/gatewayId").iter().any(|id| id.starts_with("igw-")))
    }

    fn balancers(&mut self, groups: &Groups, instances: &[Instance]) -> Result<Vec<LoadBalancer>> {
        let reply = self.account.read(ELB, "DescribeLoadBalancers", &[])?;
        let mut balancers = Vec::new();
        for item in reply.all("*/LoadBalancers/member") {
            let arn = item.get("LoadBalancerArn");
            let subnet = item.get("AvailabilityZones/member/SubnetId");
            if self.balancers.iter().all(|known| known != arn) {
                self.balancers.push(arn.into());
            }
            let number = u8::try_from(self.balancers.iter().take_while(|known| *known != arn).count() + 1)?;
            let subnets = self.account.read("ec2", "DescribeSubnets", &[("SubnetId.1", subnet)])?;
            let range: Ipv4Net = subnets.get("subnetSet/item/cidrBlock").parse()?;
            // Use the middle of the subnet: moto allocates from its start, and keelyard may reserve either end.
            let middle = range.network().to_bits().midpoint(range.broadcast().to_bits());
            let own_address = Ipv4Addr::from_bits(middle + u32::from(number));
            let is_public = item.get("Scheme") != "internal" && self.is_public(subnet)?;
            let address = if is_public { Ipv4Addr::new(198, 51, 100, number) } else { own_address };
            let group_ids = item.texts("SecurityGroups/member");

            let listeners = self.account.read(ELB, "DescribeListeners", &[("LoadBalancerArn", arn)])?;
            for listener in listeners.all("*/Listeners/member") {
                let action = listener.all("DefaultActions/member").pop().context("a listener has no action")?;
                let group = ["TargetGroupArn", "ForwardConfig/TargetGroups/member/TargetGroupArn"];
                let group = group.map(|path| action.get(path)).into_iter().max().unwrap_or_default();
                let (targets, check, keeps_client_address) = self.target_group(group, instances)?;
                balancers.push(LoadBalancer {
                    name: Some(item.get("DNSName").into()),
                    address: SocketAddrV4::new(address, listener.get("Port").parse()?),
                    is_public,
                    groups: group_ids.clone(),
                    ingress: (!group_ids.is_empty()).then(|| rules_of(groups, &group_ids)),
                    targets,
                    own_address,
                    keeps_client_address,
                    check,
                });
            }
        }
        Ok(balancers)
    }

    /// The target group's targets, its health check, and whether it preserves the client's address.
    fn target_group(&self, arn: &str, instances: &[Instance]) -> Result<(Vec<SocketAddrV4>, HealthCheck, bool)> {
        let reply = self.account.read(ELB, "DescribeTargetGroups", &[("TargetGroupArns.member.1", arn)])?;
        let group = reply.all("*/TargetGroups/member").pop().context("a listener has no target group")?;
        let scheme = group.get("HealthCheckProtocol").to_ascii_lowercase();
        let page = scheme.starts_with("http").then(|| (scheme, group.get("HealthCheckPath").to_owned()));
        let check = HealthCheck { port: group.get("HealthCheckPort").parse().ok(), page };

        let health = self.account.read(ELB, "DescribeTargetHealth", &[("TargetGroupArn", arn)])?;
        let target = |target: &XmlElement| {
            let instance = instances.iter().find(|instance| instance.id == target.get("Id"));
            let address = instance.map(|instance| instance.address).or(target.get("Id").parse().ok())?;
            Some(SocketAddrV4::new(address, target.get("Port").parse().or(group.get("Port").parse()).ok()?))
        };
        let targets = health.all("*/TargetHealthDescriptions/member/Target").into_iter().filter_map(target).collect();

        let attributes = self.account.read(ELB, "DescribeTargetGroupAttributes", &[("TargetGroupArn", arn)])?;
        let attribute = attributes
            .all("*/Attributes/member")
            .into_iter()
            .find(|one| one.get("Key") == "preserve_client_ip.enabled");
        Ok((
            targets,
            check,
            attribute.map_or(group.get("TargetType") != "ip", |attribute| attribute.get("Value") == "true"),
        ))
    }
}

fn rules_of(groups: &Groups, group_ids: &[String]) -> Vec<IngressRule> {
    group_ids.iter().filter_map(|group| groups.get(group)).flatten().cloned().collect()
}
