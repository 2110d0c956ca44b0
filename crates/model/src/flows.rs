//! Derives the one list of traffic that may reach a node. Every firewall is written from it.

use std::collections::HashMap;

use ipnet::Ipv4Net;
use keelyard_spec::{FirewallPeer, PortRange, Protocol, ProviderSpec, Role};

use crate::catalog::{Component, Placement, monitoring};
use crate::{Blueprint, Flow, FlowSource, ListenerClient, NodeScope, PoolPlan, ports};

/// `addon_flows` are the flows that manifests and charts need.
pub(crate) fn derive(blueprint: &Blueprint, addon_flows: &[Flow]) -> Vec<Flow> {
    let firewall = &blueprint.spec().firewall;
    let mut list = FlowList::new(blueprint.pools());
    if firewall.allow_all_in_cluster_traffic {
        list.add(
            FlowSource::Nodes(NodeScope::All),
            NodeScope::All,
            None,
            None,
            "firewall.allowAllInClusterTraffic".to_owned(),
        );
    }
    for component in blueprint.components() {
        list.add_component(component, blueprint.placement(component), &firewall.api_access);
    }
    add_scrapes(blueprint, &mut list);
    add_node_ports(blueprint, &mut list);
    add_ssh(blueprint, &mut list);
    add_octavia(blueprint, &mut list);
    for rule in &firewall.rules {
        if let FlowSource::Nodes(to) = source_of(&rule.to) {
            list.add(source_of(&rule.from), to, Some(rule.protocol), rule.ports, format!("rule {}", rule.name));
        }
    }
    for flow in addon_flows {
        for reason in &flow.reasons {
            list.add(flow.from.clone(), flow.to.clone(), flow.protocol, flow.ports, reason.clone());
        }
    }
    list.flows
}

fn source_of(peer: &FirewallPeer) -> FlowSource {
    match peer {
        FirewallPeer::Pool(name) => FlowSource::Nodes(NodeScope::Pool(name.clone())),
        FirewallPeer::Role(role) => FlowSource::Nodes(NodeScope::Role(*role)),
        FirewallPeer::Cidr(range) => FlowSource::Range(*range),
    }
}

fn add_scrapes(blueprint: &Blueprint, list: &mut FlowList) {
    for (component, metrics) in blueprint.scraped() {
        let to = match blueprint.placement(component) {
            Placement::PodNetwork => continue,
            Placement::EveryNode => NodeScope::All,
            Placement::ControlPlane | Placement::WithCredentials => NodeScope::Role(Role::ControlPlane),
        };
        let from = FlowSource::Nodes(monitoring::prometheus_nodes(blueprint.spec()));
        let listener = metrics.listener;
        let reason = format!("monitoring: the metrics of {}", component.name);
        list.add(from, to, Some(listener.protocol), Some(PortRange::single(listener.port)), reason);
    }
}

fn add_node_ports(blueprint: &Blueprint, list: &mut FlowList) {
    let spec = blueprint.spec();
    let includes_control_plane = spec.firewall.control_plane_node_ports || !spec.has_workers();
    let exposed = if includes_control_plane { NodeScope::All } else { NodeScope::Role(Role::Worker) };
    for protocol in [Protocol::Tcp, Protocol::Udp] {
        let mut open = |from, to, reason: &str| {
            list.add(from, to, Some(protocol), Some(blueprint.node_ports()), reason.to_owned());
        };
        open(FlowSource::Nodes(NodeScope::All), NodeScope::All, "NodePorts");
        for range in &spec.firewall.node_port_access {
            open(FlowSource::Range(*range), exposed.clone(), "NodePorts, by firewall.nodePortAccess");
        }
    }
}

fn add_ssh(blueprint: &Blueprint, list: &mut FlowList) {
    let spec = blueprint.spec();
    let mut open = |from, to, port, reason: &str| {
        list.add(from, to, Some(Protocol::Tcp), Some(PortRange::single(port)), reason.to_owned());
    };
    let control_plane = NodeScope::Role(Role::ControlPlane);
    for range in &spec.firewall.ssh_access {
        open(FlowSource::Range(*range), control_plane.clone(), ports::SSH.port, "SSH, by firewall.sshAccess");
    }
    if spec.provider.kind().is_cloud() {
        let reason = "SSH to workers, through the control plane";
        open(FlowSource::Nodes(control_plane), NodeScope::Role(Role::Worker), ports::SSH.port, reason);
    }
    if let ProviderSpec::Hosts(_) = spec.provider {
        for pool in &spec.pools {
            for port in blueprint.ssh_ports(pool) {
                let to = NodeScope::Pool(pool.name.clone());
                open(FlowSource::Range(Ipv4Net::default()), to, port, "SSH, which is never locked out on hosts");
            }
        }
    }
}

/// Octavia checks and forwards from addresses in the nodes' subnet. A pre-existing subnet's range is not known offline.
fn add_octavia(blueprint: &Blueprint, list: &mut FlowList) {
    let spec = blueprint.spec();
    let ProviderSpec::Openstack(cloud) = &spec.provider else { return };
    if cloud.network_id.is_some() || cloud.load_balancer.is_disabled() {
        return;
    }
    let is_closed = |subnet: &Ipv4Net| !spec.firewall.api_access.iter().any(|range| range.contains(subnet));
    if let Some(subnet) = spec.network.node_cidr.filter(is_closed) {
        let port = PortRange::single(ports::API_SERVER.port);
        let reason = "the API's load balancer".to_owned();
        list.add(
            FlowSource::Range(subnet),
            NodeScope::Role(Role::ControlPlane),
            Some(Protocol::Tcp),
            Some(port),
            reason,
        );
    }
}

type FlowKey = (FlowSource, NodeScope, Option<Protocol>, Option<PortRange>);

/// Flows in the order in which they were first added, with duplicates merged.
struct FlowList {
    flows: Vec<Flow>,
    index: HashMap<FlowKey, usize>,
    /// A role's only pool is another name for the role.
    synonyms: HashMap<NodeScope, NodeScope>,
}

impl FlowList {
    fn new(pools: &[PoolPlan]) -> Self {
        let mut synonyms = HashMap::new();
        for &role in Role::ALL {
            let with_role: Vec<&PoolPlan> = pools.iter().filter(|pool| pool.role == role).collect();
            if let [only] = with_role.as_slice() {
                synonyms.insert(NodeScope::Pool(only.name.clone()), NodeScope::Role(role));
            }
        }
        Self { flows: Vec::new(), index: HashMap::new(), synonyms }
    }

    fn add(
        &mut self,
        from: FlowSource,
        to: NodeScope,
        protocol: Option<Protocol>,
        ports: Option<PortRange>,
        reason: String,
    ) {
        let canonical = |nodes: &NodeScope| self.synonyms.get(nodes).unwrap_or(nodes).clone();
        let canonical_from = match &from {
            FlowSource::Nodes(nodes) => FlowSource::Nodes(canonical(nodes)),
            FlowSource::Range(range) => FlowSource::Range(*range),
        };
        let position = *self.index.entry((canonical_from, canonical(&to), protocol, ports)).or_insert(self.flows.len());
        match self.flows.get_mut(position) {
            Some(flow) if flow.reasons.contains(&reason) => {}
            Some(flow) => flow.reasons.push(reason),
            None => self.flows.push(Flow { from, to, protocol, ports, reasons: vec![reason] }),
        }
    }

    fn add_component(&mut self, component: &Component, placement: Placement, api_access: &[Ipv4Net]) {
        let name = component.name;
        let control_plane = NodeScope::Role(Role::ControlPlane);
        let component_nodes = if placement == Placement::ControlPlane { control_plane.clone() } else { NodeScope::All };
        for egress in component.egress {
            let ports = egress.port.map(PortRange::single);
            let reason = format!("{name}: {}", egress.purpose);
            self.add(FlowSource::Nodes(component_nodes.clone()), NodeScope::All, Some(egress.protocol), ports, reason);
        }
        // A pod's own ports are reached through the pod network's tunnel.
        if placement == Placement::PodNetwork {
            return;
        }
        for listener in component.listeners {
            let mut open = |from, setting: &str| {
                let reason = format!("{name}: {}{setting}", listener.purpose);
                self.add(
                    from,
                    component_nodes.clone(),
                    Some(listener.protocol),
                    Some(PortRange::single(listener.port)),
                    reason,
                );
            };
            for client in listener.clients {
                match client {
                    ListenerClient::AllNodes => open(FlowSource::Nodes(NodeScope::All), ""),
                    ListenerClient::ControlPlane => open(FlowSource::Nodes(control_plane.clone()), ""),
                    ListenerClient::ApiUsers => {
                        for range in api_access {
                            open(FlowSource::Range(*range), ", by firewall.apiAccess");
                        }
                    }
                }
            }
        }
    }
}
