//! All that a cluster should have. Pure.

use std::collections::BTreeSet;

use anyhow::Result;
use aws_lc_rs::digest::{SHA256, digest};
use ipnet::Ipv4Net;
use keelyard_cloud::{Design, Slot};
use keelyard_engine::{Key, Resource as _};
use keelyard_model::cloud::Names;
use keelyard_model::{Flow, Nodes, Sender, ports};
use keelyard_spec::{ManagedBy, OpenstackProvider, PortRange, Protocol, Role};

use super::rules::Firewall;
use super::*;
use crate::marks::{self, ANTI_AFFINITY};
use crate::notes::{self, Notes};
use crate::{addresses, settings};

/// Octavia's own 50 seconds would cut off a quiet `kubectl exec`.
const IDLE_MILLISECONDS: u64 = 3_600_000;

pub fn wanted(design: &Design) -> Result<Vec<Resource>> {
    let (spec, notes) = (design.spec(), Notes(&design.choices.notes));
    let cloud = settings(spec)?;
    let (network, subnet, range) = match &cloud.network_id {
        Some(id) => {
            let subnet = Ref::Lent(notes.require(notes::SUBNET)?.to_owned());
            (Ref::Lent(id.clone()), subnet, notes.require(notes::SUBNET_RANGE)?.parse()?)
        }
        None => (Ref::Own(NODES.into()), Ref::Own(NODES.into()), addresses::own_range(spec)?),
    };
    let mut list = List { design, cloud, notes, network, subnet, range, all: Vec::new() };
    if cloud.network_id.is_none() {
        list.add_network()?;
    }
    let firewall = cloud.managed_security_groups.then(|| list.add_firewall());
    let group = ServerGroup { name: marks::server_group(spec, &design.id), policy: ANTI_AFFINITY.into() };
    list.add(CONTROL_PLANE, Body::ServerGroup(group));
    for slot in &design.choices.slots {
        list.add_node(slot, firewall.as_ref())?;
    }
    if let Some(provider) = notes.get(notes::BALANCER) {
        list.add_balancer(provider)?;
    }
    Ok(list.all)
}

struct List<'a> {
    design: &'a Design,
    cloud: &'a OpenstackProvider,
    notes: Notes<'a>,
    network: Ref,
    subnet: Ref,
    range: Ipv4Net,
    all: Vec<Resource>,
}

impl List<'_> {
    fn name(&self, part: &str) -> String {
        Names::new(self.design.spec(), &self.design.id).of(part, marks::LONGEST_NAME)
    }

    fn add(&mut self, part: &str, body: Body) {
        self.add_after(&[], part, body);
    }

    /// It waits for all that there is so far of these kinds.
    fn add_after(&mut self, kinds: &[&str], part: &str, body: Body) {
        let after: Vec<Key> = self.all.iter().filter(|one| kinds.contains(&one.kind())).map(Resource::key).collect();
        self.all.push(Resource { after, ..Resource::new(part, body) });
    }

    fn add_network(&mut self) -> Result<()> {
        let (name, labels, range) = (self.name(NODES), self.design.labels(None), self.range);
        self.add(NODES, Body::Network(Network { name: name.clone(), labels: labels.clone() }));
        let (dynamic, dns_servers) = (vec![addresses::dynamic(range)?], self.cloud.dns_servers.clone());
        self.add(
            NODES,
            Body::Subnet(Subnet { name: name.clone(), labels: labels.clone(), range, dynamic, dns_servers }),
        );
        let external_network = self.notes.get(notes::EXTERNAL_NETWORK).map(str::to_owned);
        self.add(NODES, Body::Router(Router { name, labels, external_network }));
        self.add(NODES, Body::Interface(Interface {}));
        Ok(())
    }

    fn add_firewall(&mut self) -> Firewall {
        let balancer = self.notes.get(notes::BALANCER).map(|_| Flow {
            from: Sender::Range(self.range),
            to: Nodes::Role(Role::ControlPlane),
            protocol: Some(Protocol::Tcp),
            ports: Some(PortRange::single(ports::API_SERVER.port)),
            reasons: vec!["the API's load balancer".to_owned()],
        });
        let firewall = Firewall::new(&self.design.blueprint, balancer);
        for group in &firewall.groups {
            self.add(group, Body::Group(Group { name: self.name(group), labels: self.design.labels(None) }));
        }
        for rule in &firewall.rules {
            self.add(&rule.to_string(), Body::Rule(rule.clone()));
        }
        firewall
    }

    fn add_node(&mut self, slot: &Slot, firewall: Option<&Firewall>) -> Result<()> {
        let (design, part) = (self.design, slot.node.name.as_str());
        let spec = design.spec();
        let pool = design.pool_of(slot)?;
        let labels = design.labels(Some(pool));
        let is_control_plane = pool.role == Role::ControlPlane;

        let managed = firewall.into_iter().flat_map(|firewall| firewall.groups_of(pool));
        let mut security_groups: BTreeSet<Ref> = managed.map(Ref::Own).collect();
        let named = &self.cloud.security_groups;
        for asked in if is_control_plane { &named.control_plane } else { &named.workers } {
            security_groups.insert(Ref::Lent(self.notes.require(&notes::group(asked))?.to_owned()));
        }
        // A pod network without a tunnel sends from pods' addresses. Neutron then counts those among every group's
        // members, which is harmless only where nodes have no secrets from each other.
        let is_open = spec.firewall.allow_all_in_cluster_traffic || !spec.firewall.enabled;
        let port = Port {
            name: slot.name.clone(),
            labels: labels.clone(),
            network: self.network.clone(),
            subnet: self.subnet.clone(),
            address: slot.address,
            security_groups,
            allowed_sources: is_open.then(|| spec.network.pod_cidr.to_string()).into_iter().collect(),
            port_security: true,
        };
        // A port that changes groups must find their rules in place.
        self.add_after(&[kind::RULE], part, Body::Port(port));

        // Not of the text itself, so that a release which words it differently replaces no server.
        let login = digest(&SHA256, format!("{}\n{}", pool.os, design.authorized_keys.join("\n")).as_bytes());
        let server = Server {
            name: slot.name.clone(),
            labels: labels.clone(),
            pool: pool.name.clone(),
            flavor: self.notes.require(&notes::flavor(pool))?.to_owned(),
            image: design.image(pool)?.to_owned(),
            boot_volume: pool.disk.as_ref().map(|disk| Volume { size_gb: disk.size_gb, kind: disk.kind.clone() }),
            zone: slot.zone.clone(),
            group: is_control_plane.then(|| CONTROL_PLANE.to_owned()),
            has_port: true,
            login: hex::encode(&login.as_ref()[..8]),
            user_data: design.user_data(pool, None),
        };
        // The metadata service is reached through the router.
        self.add_after(&[kind::ROUTER, kind::INTERFACE], part, Body::Server(server));
        if is_control_plane { self.add_public_address(part, labels, Target::Port(part.to_owned())) } else { Ok(()) }
    }

    fn add_public_address(&mut self, part: &str, labels: Labels, target: Target) -> Result<()> {
        if !self.cloud.common.private_api {
            let network = self.notes.require(notes::EXTERNAL_NETWORK)?.to_owned();
            let address = FloatingIp { labels, network, target: Some(target) };
            self.add_after(&[kind::ROUTER, kind::INTERFACE], part, Body::FloatingIp(address));
        }
        Ok(())
    }

    fn add_balancer(&mut self, provider: &str) -> Result<()> {
        let design = self.design;
        let (name, labels, port) = (self.name(API), design.labels(None), ports::API_SERVER.port);
        let subnet = self.subnet.clone();
        let own_labels = if self.cloud.common.managed_by == ManagedBy::Terraform { None } else { Some(labels.clone()) };
        let balancer = Balancer { name: name.clone(), labels: own_labels, subnet, provider: provider.to_owned() };
        // In a lent subnet, it could take an address that is meant for a node.
        let rivals: &[&str] = if self.cloud.network_id.is_some() { &[kind::PORT] } else { &[] };
        self.add_after(rivals, API, Body::Balancer(balancer));

        // OVN filters nothing, but keeps the client's address, so that the security groups do.
        let (is_ovn, firewall) = (provider == "ovn", &design.spec().firewall);
        let is_narrow = firewall.enabled && !is_ovn && firewall.api_access.iter().all(|range| range.prefix_len() > 0);
        let allowed = firewall.api_access.iter().chain([&self.range]).filter(|_| is_narrow);
        let listener = Listener {
            name: name.clone(),
            port,
            pool: Some(API.to_owned()),
            allowed_ranges: allowed.map(Ipv4Net::to_string).collect(),
            idle_milliseconds: IDLE_MILLISECONDS,
        };
        let algorithm = if is_ovn { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" }.to_owned();
        self.add(API, Body::Pool(Pool { name: name.clone(), algorithm }));
        self.add(API, Body::Listener(listener));
        self.add(API, Body::Monitor(Monitor { name, every_seconds: 3, timeout_seconds: 2, tries: 2 }));
        for slot in design.choices.slots.iter().filter(|slot| slot.node.role == Role::ControlPlane) {
            let member = Member { name: slot.name.clone(), subnet: self.subnet.clone(), address: slot.address, port };
            self.add(&member.part(), Body::Member(member));
        }
        self.add_public_address(API, labels, Target::Balancer)
    }
}
