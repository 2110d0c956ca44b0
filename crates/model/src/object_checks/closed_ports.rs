//! Ports that workloads take on their nodes, and that the firewall keeps closed.

use std::collections::{HashMap, HashSet};

use keelyard_spec::{ObjectWarning, Protocol};

use crate::addon_flows::host_endpoints;
use crate::object::items;
use crate::object_findings::ObjectFindings;
use crate::object_index::{AddonObject, ObjectIndex, WorkloadPods};
use crate::workload::{HostPort, PodCount};
use crate::{Bind, Blueprint, Flow, FlowSource, Object};

/// How many ports a message names.
const MAX_NAMED_PORTS: usize = 5;

pub(super) fn check<'a>(blueprint: &Blueprint, index: &ObjectIndex<'a>, flows: &[Flow], findings: &mut ObjectFindings) {
    if !blueprint.spec().firewall.enabled {
        return;
    }
    let firewall = Firewall::new(blueprint, flows);
    for item in index.user_objects() {
        if let Some(pods) = &item.pods {
            check_workload(&firewall, item, pods, findings);
        }
    }
    // A cloud's firewall sees only the NodePort, not the port behind it.
    if !blueprint.spec().provider.kind().is_cloud() {
        for service in index.user_objects_of_kind("", "Service") {
            check_service(&firewall, index, service, findings);
        }
    }
}

fn check_workload(firewall: &Firewall, item: &AddonObject, pods: &WorkloadPods, findings: &mut ObjectFindings) {
    let workload = &pods.workload;
    let runs_nowhere = pods.nodes.pools.is_empty() || matches!(workload.pod_count, PodCount::Replicas { count: 0, .. });
    if workload.ports.is_empty() || runs_nowhere {
        return;
    }
    let probed = if workload.is_in_host_network { probed_ports(item.object) } else { HashSet::new() };
    let is_closed = |port: &&HostPort| {
        let is_local = matches!(port.bind, Bind::Address(_)) && !port.bind.overlaps(Bind::NodeAddress);
        // kubelet's probes come from the node itself, and pass the firewall.
        let is_for_probes = port.protocol == Protocol::Tcp && probed.contains(&u64::from(port.number));
        // In the pod network, a host port is rarely for the cluster itself, so it needs a rule of its own.
        let counts = |flow: &Flow| workload.is_in_host_network || flow.ports.is_some();
        !is_local
            && !is_for_probes
            && !port.is_init_only
            && !firewall.flows_to(pods, port.protocol, port.number).any(counts)
    };
    let closed: Vec<_> = workload.ports.iter().filter(is_closed).map(|port| (port.number, port.protocol)).collect();
    let Some(&first) = closed.first() else { return };
    let clients = if firewall.blueprint.spec().firewall.allow_all_in_cluster_traffic {
        "clients outside the cluster"
    } else {
        "other nodes and to clients outside the cluster"
    };
    let what = if workload.is_in_host_network { "host-network port" } else { "hostPort" };
    let predicate = format!("takes {what} {}, which the firewall closes to {clients}", port_list(&closed));
    findings.warn(item, ObjectWarning::ClosedPort, predicate, &firewall.fix(pods, first));
}

/// A client that comes in by a NodePort or a load balancer needs a flow to the endpoint's own port too.
fn check_service<'a>(
    firewall: &Firewall,
    index: &ObjectIndex<'a>,
    service: &AddonObject<'a>,
    findings: &mut ObjectFindings,
) {
    let service_type = &service.object.value["spec"]["type"];
    if service_type != "NodePort" && service_type != "LoadBalancer" {
        return;
    }
    let mut endpoints = host_endpoints(index, service);
    endpoints.retain(|endpoint| {
        let mut flows = firewall.flows_to(endpoint.pods, endpoint.protocol, endpoint.port);
        !endpoint.pods.nodes.pools.is_empty() && !flows.any(|flow| matches!(flow.from, FlowSource::Range(_)))
    });
    let closed: Vec<_> = endpoints.iter().map(|endpoint| (endpoint.port, endpoint.protocol)).collect();
    let Some(first) = endpoints.first() else { return };
    let ports = port_list(&closed);
    let predicate =
        format!("leads to host-network port {ports}, which the firewall closes to clients outside the cluster");
    findings.warn(service, ObjectWarning::ClosedPort, predicate, &firewall.fix(first.pods, closed[0]));
}

fn probed_ports(workload: &Object) -> HashSet<u64> {
    let mut ports = HashSet::new();
    for container in workload.containers() {
        for probe in ["startupProbe", "readinessProbe", "livenessProbe"] {
            for action in ["httpGet", "tcpSocket", "grpc"] {
                let port = &container[probe][action]["port"];
                ports.extend(port.as_u64().or_else(|| workload.named_port(port.as_str()?)));
            }
        }
    }
    // A port that is also a `hostPort` is meant for other clients as well.
    for port in workload.containers().flat_map(|container| items(&container["ports"])) {
        ports.remove(&port["hostPort"].as_u64().unwrap_or_default());
    }
    ports
}

fn port_list(ports: &[(u16, Protocol)]) -> String {
    let (named, rest) = ports.split_at(ports.len().min(MAX_NAMED_PORTS));
    let named: Vec<_> = named.iter().map(|(number, protocol)| format!("{number}/{protocol}")).collect();
    let more = if rest.is_empty() { String::new() } else { format!(" and {} more", rest.len()) };
    named.join(", ") + &more
}

/// The flows, by port.
struct Firewall<'a> {
    blueprint: &'a Blueprint,
    by_port: HashMap<u16, Vec<&'a Flow>>,
    /// The flows for a range of ports, or for all ports.
    wide: Vec<&'a Flow>,
}

impl<'a> Firewall<'a> {
    fn new(blueprint: &'a Blueprint, flows: &'a [Flow]) -> Self {
        let mut firewall = Self { blueprint, by_port: HashMap::new(), wide: Vec::new() };
        for flow in flows {
            match flow.ports {
                Some(ports) if ports.start == ports.end => firewall.by_port.entry(ports.start).or_default().push(flow),
                _ => firewall.wide.push(flow),
            }
        }
        firewall
    }

    /// The flows that open a port on any of a workload's nodes.
    fn flows_to(&self, pods: &WorkloadPods, protocol: Protocol, port: u16) -> impl Iterator<Item = &'a Flow> {
        let candidates = self.by_port.get(&port).into_iter().flatten().chain(&self.wide).copied();
        candidates.filter(move |flow| {
            let mut pools = pods.nodes.pools.iter().map(|&index| &self.blueprint.pools()[index]);
            flow.carries(protocol, port) && pools.any(|pool| flow.to.includes(&pool.name, pool.role))
        })
    }

    fn fix(&self, pods: &WorkloadPods, (port, protocol): (u16, Protocol)) -> String {
        let pools = self.blueprint.pools();
        let to = match *pods.nodes.pools {
            [only] => pools[only].name.as_str(),
            [.., last] => pools[last].role.as_str(),
            [] => "POOL",
        };
        let rule = format!("{{from: CLIENTS, to: {to}, protocol: {protocol}, ports: {port}}}");
        format!("add `{rule}` to firewall.rules, where CLIENTS is an address range, a pool or a role")
    }
}
