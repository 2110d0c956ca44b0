//! From a [`CloudDesign`] to the resources that it needs. It does no I/O.

pub mod addresses;
mod firewall;

use std::collections::BTreeSet;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use ipnet::Ipv4Net;
use keelyard_cloud::{CloudChoices, CloudDesign, ResourceKind, Slot};
use keelyard_engine::ResourceKey;
use keelyard_model::cloud::CloudNames;
use keelyard_model::{Flow, FlowSource, NodeScope, ports};
use keelyard_spec::{ApiDns, ManagedBy, OpenstackProvider, PortRange, Protocol, Role, Spec};

use self::firewall::Firewall;
use crate::kinds::octavia::ProvisioningState;
use crate::kinds::*;
use crate::ownership::{Labels, MAX_NAME_LENGTH};
use crate::{notes, settings};

/// Octavia's default of 50 seconds would cut off an idle `kubectl exec`.
const IDLE_MILLISECONDS: u64 = 3_600_000;
const DNS_TTL_SECONDS: u32 = 60;

/// Stands for whichever of Octavia's providers the cloud uses by default, in an export that has not asked the cloud.
pub const DEFAULT_PROVIDER: &str = "default";

pub fn resources(design: &CloudDesign) -> Result<Vec<Resource>> {
    let mut builder = Builder::new(design)?;
    if builder.has_own_network() {
        builder.add_network()?;
    }
    let provider = design.choices.get(&notes::LOAD_BALANCER)?.flatten();
    let firewall = builder.cloud.managed_security_groups.then(|| builder.add_firewall(provider.is_some()));
    builder.add(ServerGroup::new(design.spec(), &design.id));
    for slot in &design.choices.slots {
        builder.add_node(slot, firewall.as_ref())?;
    }
    if let Some(provider) = &provider {
        builder.add_load_balancer(provider)?;
    }
    if let Some(dns) = design.spec().api_dns() {
        builder.add_dns_record(dns, provider.is_some())?;
    }
    Ok(builder.resources)
}

/// Whether ports may send from pod addresses, as a pod network without a tunnel does.
///
/// Neutron then counts those among every group's members, which is harmless only where all traffic is allowed anyway.
pub fn allows_pod_addresses(spec: &Spec) -> bool {
    spec.firewall.allow_all_in_cluster_traffic || !spec.firewall.enabled
}

struct Builder<'a> {
    design: &'a CloudDesign,
    choices: &'a CloudChoices,
    cloud: &'a OpenstackProvider,
    network: Reference,
    subnet: Reference,
    range: Ipv4Net,
    /// Whether the network is another project's.
    is_shared: bool,
    resources: Vec<Resource>,
}

impl<'a> Builder<'a> {
    fn new(design: &'a CloudDesign) -> Result<Self> {
        let choices = &design.choices;
        let cloud = settings(design.spec())?;
        let (network, subnet, range) = match &cloud.network_id {
            Some(id) => (
                Reference::PreExisting(id.clone()),
                Reference::PreExisting(choices.require(&notes::SUBNET)?),
                choices.require(&notes::SUBNET_RANGE)?,
            ),
            None => (Reference::Own(NODES.into()), Reference::Own(NODES.into()), addresses::own_range(design.spec())?),
        };
        let is_shared = choices.get(&notes::SHARED_NETWORK)?.unwrap_or(false);
        Ok(Self { design, choices, cloud, network, subnet, range, is_shared, resources: Vec::new() })
    }

    fn has_own_network(&self) -> bool {
        self.cloud.network_id.is_none()
    }

    fn name(&self, logical_name: &str) -> String {
        CloudNames::new(self.design.spec(), &self.design.id).of(logical_name, MAX_NAME_LENGTH)
    }

    fn add(&mut self, resource: impl Into<Resource>) {
        self.resources.push(resource.into());
    }

    fn own_router(&self) -> Vec<ResourceKey> {
        if self.has_own_network() { router_keys() } else { Vec::new() }
    }

    fn control_plane(&self) -> Vec<&'a Slot> {
        self.choices.slots.iter().filter(|slot| slot.node.role == Role::ControlPlane).collect()
    }

    fn add_network(&mut self) -> Result<()> {
        let name = self.name(NODES);
        let labels = self.design.labels(None);
        self.add(Network { logical_name: NODES.into(), name: name.clone(), labels: labels.clone() });
        self.add(Subnet {
            logical_name: NODES.into(),
            name: name.clone(),
            labels: labels.clone(),
            range: self.range.into(),
            dynamic: vec![addresses::dynamic(self.range)?],
            dns_servers: self.cloud.dns_servers.iter().map(|server| (*server).into()).collect(),
        });
        let external_network = self.choices.get(&notes::EXTERNAL_NETWORK)?.flatten();
        self.add(Router { logical_name: NODES.into(), name, labels, external_network });
        self.add(RouterInterface { logical_name: NODES.into() });
        Ok(())
    }

    fn add_firewall(&mut self, has_load_balancer: bool) -> Firewall {
        let from_load_balancer = has_load_balancer.then(|| Flow {
            from: FlowSource::Range(self.range),
            to: NodeScope::Role(Role::ControlPlane),
            protocol: Some(Protocol::Tcp),
            ports: Some(PortRange::single(ports::API_SERVER.port)),
            reasons: vec!["the API's load balancer".to_owned()],
        });
        let firewall = Firewall::new(&self.design.blueprint, from_load_balancer);
        for group in &firewall.groups {
            self.add(SecurityGroup {
                logical_name: group.clone(),
                name: self.name(group),
                labels: self.design.labels(None),
            });
        }
        for rule in &firewall.rules {
            self.add(rule.clone());
        }
        firewall
    }

    fn add_node(&mut self, slot: &Slot, firewall: Option<&Firewall>) -> Result<()> {
        self.add(self.port(slot, firewall)?);
        let server = self.server(slot)?;
        let labels = server.labels.clone();
        self.add(server);
        if slot.node.role == Role::ControlPlane {
            self.add_floating_ip(&slot.node.name, labels, FloatingIpTarget::Port(slot.node.name.clone()))?;
        }
        Ok(())
    }

    fn port(&self, slot: &Slot, firewall: Option<&Firewall>) -> Result<Port> {
        let spec = self.design.spec();
        let pool = self.design.pool_of(slot)?;
        let managed = firewall.into_iter().flat_map(|firewall| firewall.groups_of(pool));
        let mut security_groups: BTreeSet<Reference> = managed.map(Reference::Own).collect();
        for requested in self.cloud.security_groups.of(pool.role) {
            security_groups
                .insert(Reference::PreExisting(self.choices.require(&notes::SECURITY_GROUPS.of(requested))?));
        }
        let mut allowed_sources = BTreeSet::new();
        if allows_pod_addresses(spec) && !self.is_shared {
            allowed_sources.insert(spec.network.pod_cidr.to_string());
        }
        let rules = firewall.into_iter().flat_map(|firewall| &firewall.rules);
        Ok(Port {
            logical_name: slot.node.name.clone(),
            name: slot.name.clone(),
            labels: self.design.labels(Some(pool)),
            network: self.network.clone(),
            subnet: self.subnet.clone(),
            address: (!self.is_shared).then_some(slot.address),
            security_groups,
            allowed_sources,
            port_security: true,
            waits_for: rules.map(|rule| SecurityGroupRule::key(&rule.name())).collect(),
        })
    }

    fn server(&self, slot: &Slot) -> Result<Server> {
        let design = self.design;
        let pool = design.pool_of(slot)?;
        // The digest covers the inputs of the user data and not its text, so that a release which words it differently
        // replaces no server.
        let login = digest(&SHA256, format!("{}\n{}", pool.os, design.authorized_keys.join("\n")).as_bytes());
        let config_drive = self.cloud.config_drive.or(self.choices.get(&notes::CONFIG_DRIVE)?);
        Ok(Server {
            logical_name: slot.node.name.clone(),
            name: slot.name.clone(),
            labels: design.labels(Some(pool)),
            pool: pool.name.clone(),
            flavor: self.choices.require(&notes::flavor(pool))?,
            image: design.image(pool)?.to_owned(),
            boot_volume: pool.disk.as_ref().map(|disk| BootVolume { size_gb: disk.size_gb, kind: disk.kind.clone() }),
            zone: slot.zone.clone(),
            group: (pool.role == Role::ControlPlane).then(|| CONTROL_PLANE.to_owned()),
            has_port: true,
            config_drive: config_drive.filter(|is_on| *is_on),
            requires_config_drive: self.cloud.config_drive == Some(true),
            login: hex::encode(&login.as_ref()[..8]),
            user_data: design.user_data(pool, None),
            status: None,
            unusable: None,
            waits_for: self.own_router(),
        })
    }

    fn add_floating_ip(&mut self, logical_name: &str, labels: Labels, target: FloatingIpTarget) -> Result<()> {
        if self.cloud.common.private_api {
            return Ok(());
        }
        let Some(network) = self.choices.require(&notes::EXTERNAL_NETWORK)? else {
            anyhow::bail!(
                "the cluster has no external network for floating IPs; set provider.openstack.externalNetwork"
            );
        };
        self.add(FloatingIp {
            logical_name: logical_name.into(),
            labels,
            network,
            target: Some(target),
            waits_for: self.own_router(),
        });
        Ok(())
    }

    fn add_load_balancer(&mut self, provider: &str) -> Result<()> {
        let name = self.name(API);
        let is_ovn = provider == LoadBalancer::OVN;
        self.add(self.load_balancer(provider)?);
        let algorithm = String::from(if is_ovn { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" });
        self.add(LoadBalancerPool {
            logical_name: API.into(),
            name: name.clone(),
            algorithm,
            condition: ProvisioningState::default(),
        });
        self.add(self.listener(is_ovn)?);
        self.add(HealthMonitor {
            logical_name: API.into(),
            name,
            every_seconds: 3,
            timeout_seconds: 2,
            tries: 2,
            condition: ProvisioningState::default(),
        });
        for slot in self.control_plane() {
            self.add(self.member(slot));
        }
        self.add_floating_ip(API, self.design.labels(None), FloatingIpTarget::LoadBalancer)
    }

    fn load_balancer(&self, provider: &str) -> Result<LoadBalancer> {
        let requested = &self.cloud.load_balancer;
        let flavor = requested.flavor.as_ref().map(|name| self.choices.require(&notes::LOAD_BALANCER_FLAVORS.of(name)));
        // A flavor belongs to one provider, which only an admin can read, and Octavia refuses any other beside it.
        let is_left_to_cloud =
            requested.provider.is_none() && (requested.flavor.is_some() || provider == DEFAULT_PROVIDER);
        let mut waits_for = Vec::new();
        if !self.has_own_network() && !self.is_shared {
            waits_for.extend(self.choices.slots.iter().map(|slot| Port::key(&slot.node.name)));
        }
        Ok(LoadBalancer {
            logical_name: API.into(),
            name: self.name(API),
            labels: (self.cloud.common.managed_by != ManagedBy::Terraform).then(|| self.design.labels(None)),
            subnet: self.subnet.clone(),
            provider_name: (!is_left_to_cloud).then(|| provider.to_owned()),
            provider: requested.provider.as_deref().map(|name| LoadBalancer::driver_of(name).to_owned()),
            flavor: flavor.transpose()?,
            zone: requested.zone.clone(),
            condition: ProvisioningState::default(),
            waits_for,
        })
    }

    fn listener(&self, is_ovn: bool) -> Result<Listener> {
        let firewall = &self.design.spec().firewall;
        let is_restricted =
            firewall.enabled && !is_ovn && firewall.api_access.iter().all(|range| range.prefix_len() > 0);
        let mut allowed_ranges = BTreeSet::new();
        if is_restricted {
            allowed_ranges.extend(firewall.api_access.iter().chain([&self.range]).map(Ipv4Net::to_string));
        }
        let allows_router = is_restricted
            && self.has_own_network()
            && !self.cloud.common.private_api
            && self.choices.get(&notes::LISTENER_ALLOWS_ROUTER)?.unwrap_or(false);
        Ok(Listener {
            logical_name: API.into(),
            name: self.name(API),
            port: ports::API_SERVER.port,
            pool: Some(API.to_owned()),
            allowed_ranges,
            allowed_router: allows_router.then(|| NODES.to_owned()),
            idle_milliseconds: IDLE_MILLISECONDS,
            condition: ProvisioningState::default(),
        })
    }

    fn member(&self, slot: &Slot) -> PoolMember {
        let port = ports::API_SERVER.port;
        PoolMember {
            logical_name: if self.is_shared { slot.node.name.clone() } else { format!("{}:{port}", slot.address) },
            name: slot.name.clone(),
            subnet: self.subnet.clone(),
            address: (!self.is_shared).then_some(slot.address.into()),
            port,
            node: Some(slot.node.name.clone()),
            condition: ProvisioningState::default(),
        }
    }

    /// Without a load balancer the name leads to every control-plane node, so that a client can try the next.
    fn add_dns_record(&mut self, dns: &ApiDns, has_load_balancer: bool) -> Result<()> {
        let Some(zone) = &dns.zone else { return Ok(()) };
        let nodes = self.control_plane().into_iter().map(|slot| slot.node.name.clone());
        let targets = match (has_load_balancer, self.cloud.common.private_api) {
            (true, false) => BTreeSet::from([DnsTarget::FloatingIp(API.into())]),
            (true, true) => BTreeSet::from([DnsTarget::LoadBalancer]),
            (false, false) => nodes.map(DnsTarget::FloatingIp).collect(),
            (false, true) => nodes.map(DnsTarget::Port).collect(),
        };
        let zone = self.choices.require(&notes::DNS_ZONES.of(zone))?;
        self.add(DnsRecord { name: absolute_name(&dns.name), zone, targets, ttl: Some(DNS_TTL_SECONDS) });
        Ok(())
    }
}

/// A DNS name as Designate spells it.
pub fn absolute_name(name: &str) -> String {
    format!("{}.", name.trim_end_matches('.').to_lowercase())
}
