//! The flows that manifests and charts need. Each starts inside the cluster, so none opens a port to the outside.

use std::collections::{HashMap, HashSet};

use keelyard_spec::{PortRange, Protocol, Role};
use serde_json::Value;

use crate::catalog::Placement;
use crate::object::{items, text};
use crate::object_index::{AddonObject, ObjectIndex, WorkloadPods};
use crate::workload::PodCount;
use crate::{Blueprint, Flow, FlowSource, NodeScope, ports};

/// The port of a Service that a webhook or an APIService calls unless it names another.
const DEFAULT_SERVICE_PORT: u64 = 443;
/// RBAC resources that are of use only to a client that calls kubelets directly.
const KUBELET_RESOURCES: [&str; 2] = ["nodes/metrics", "nodes/stats"];
const RBAC: &str = "rbac.authorization.k8s.io";

/// A node port behind a Service whose pods are in the host network.
pub(crate) struct HostEndpoint<'i, 'a> {
    pub service_port: u64,
    pub protocol: Protocol,
    pub port: u16,
    pub pods: &'i WorkloadPods<'a>,
}

pub(crate) fn derive<'a>(blueprint: &Blueprint, index: &ObjectIndex<'a>) -> Vec<Flow> {
    let callers = control_plane_callers(index);
    let reserved = reserved_ports(blueprint);
    let mut flows = Vec::new();
    for service in index.user_objects_of_kind("", "Service") {
        for HostEndpoint { service_port, protocol, port, pods } in host_endpoints(index, service) {
            // A Service's `targetPort` must not open one of keelyard's own ports, such as etcd's.
            if reserved.contains(&(protocol, port)) && !is_in_ledger(pods, protocol, port) {
                continue;
            }
            let (from, reasons) = match callers.get(&(service.namespace, service.object.name(), service_port)) {
                Some(reasons) if protocol == Protocol::Tcp => (NodeScope::Role(Role::ControlPlane), reasons.clone()),
                _ => {
                    let name = format!("{}/{}", service.namespace, service.object.name());
                    (NodeScope::All, vec![format!("add-on {}: Service {name} in the host network", service.addon)])
                }
            };
            for to in destinations(blueprint, &pods.nodes.pools) {
                flows.push(flow(from.clone(), to, protocol, port, reasons.clone()));
            }
        }
    }
    let readers = kubelet_readers(index);
    if !readers.is_empty() {
        flows.push(flow(NodeScope::All, NodeScope::All, ports::KUBELET.protocol, ports::KUBELET.port, readers));
    }
    flows
}

fn flow(from: NodeScope, to: NodeScope, protocol: Protocol, port: u16, reasons: Vec<String>) -> Flow {
    Flow { from: FlowSource::Nodes(from), to, protocol: Some(protocol), ports: Some(PortRange::single(port)), reasons }
}

pub(crate) fn host_endpoints<'i, 'a>(
    index: &'i ObjectIndex<'a>,
    service: &AddonObject<'a>,
) -> Vec<HostEndpoint<'i, 'a>> {
    let mut endpoints = Vec::new();
    for (backend, pods) in index.backends(service) {
        if backend.is_built_in || !pods.workload.is_in_host_network {
            continue;
        }
        for port_spec in items(&service.object.value["spec"]["ports"]) {
            let Ok(protocol) = port_spec["protocol"].as_str().unwrap_or("TCP").parse::<Protocol>() else { continue };
            let Some(service_port) = port_spec["port"].as_u64() else { continue };
            let target = match &port_spec["targetPort"] {
                Value::String(name) if !name.is_empty() => backend.object.named_port(name),
                number => number.as_u64().filter(|number| *number != 0).or(Some(service_port)),
            };
            let Some(port) = target.and_then(|number| u16::try_from(number).ok()) else { continue };
            if port != 0 && protocol.has_ports() {
                endpoints.push(HostEndpoint { service_port, protocol, port, pods });
            }
        }
    }
    endpoints
}

/// Whether the ledger has made sure that none of keelyard's components has this port on the workload's nodes.
fn is_in_ledger(pods: &WorkloadPods, protocol: Protocol, port: u16) -> bool {
    let is_scaled_to_zero = matches!(pods.workload.pod_count, PodCount::Replicas { count: 0, .. });
    !is_scaled_to_zero && pods.workload.ports.iter().any(|own| (own.protocol, own.number) == (protocol, port))
}

fn reserved_ports(blueprint: &Blueprint) -> HashSet<(Protocol, u16)> {
    let on_nodes = blueprint.components().filter(|component| blueprint.placement(component) != Placement::PodNetwork);
    let listeners = on_nodes.flat_map(|component| blueprint.listeners_of(component));
    let mut reserved: HashSet<_> = listeners.map(|listener| (listener.protocol, listener.port)).collect();
    for pool in &blueprint.spec().pools {
        reserved.extend(blueprint.ssh_ports(pool).into_iter().map(|port| (Protocol::Tcp, port)));
    }
    reserved
}

/// Why the API server calls a Service, by the Service's namespace, name and port.
fn control_plane_callers<'a>(index: &ObjectIndex<'a>) -> HashMap<(&'a str, &'a str, u64), Vec<String>> {
    let mut callers: HashMap<_, Vec<String>> = HashMap::new();
    let mut add = |item: &AddonObject<'a>, service: &'a Value, what: String| {
        if !service.is_object() {
            return;
        }
        let port = service["port"].as_u64().unwrap_or(DEFAULT_SERVICE_PORT);
        let reasons = callers.entry((text(&service["namespace"]), text(&service["name"]), port)).or_default();
        let reason = format!("add-on {}: {what} in the host network", item.addon);
        if reasons.last() != Some(&reason) {
            reasons.push(reason);
        }
    };
    for item in index.webhook_configurations() {
        for webhook in items(&item.object.value["webhooks"]) {
            add(item, &webhook["clientConfig"]["service"], format!("webhook {}", item.object.name().escape_debug()));
        }
    }
    for item in index.user_objects_of_kind("apiregistration.k8s.io", "APIService") {
        let what = format!("aggregated API {}", item.object.name().escape_debug());
        add(item, &item.object.value["spec"]["service"], what);
    }
    for item in index.user_objects_of_kind("apiextensions.k8s.io", "CustomResourceDefinition") {
        let service = &item.object.value["spec"]["conversion"]["webhook"]["clientConfig"]["service"];
        add(item, service, "conversion webhook".to_owned());
    }
    callers
}

/// The shortest description of the pools at these sorted positions: all nodes, whole roles or single pools.
fn destinations(blueprint: &Blueprint, positions: &[usize]) -> Vec<NodeScope> {
    let pools = &blueprint.spec().pools;
    let mut destinations = Vec::new();
    for &role in Role::ALL {
        let chosen: Vec<_> = positions.iter().map(|&index| &pools[index]).filter(|pool| pool.role == role).collect();
        let of_role = pools.iter().filter(|pool| pool.role == role && pool.max_nodes() > 0).count();
        if !chosen.is_empty() && chosen.len() == of_role {
            destinations.push(NodeScope::Role(role));
        } else {
            destinations.extend(chosen.into_iter().map(|pool| NodeScope::Pool(pool.name.clone())));
        }
    }
    let has_every_role = Role::ALL.iter().all(|role| destinations.contains(&NodeScope::Role(*role)));
    if has_every_role { vec![NodeScope::All] } else { destinations }
}

/// A reason for each add-on that, like metrics-server, grants a ServiceAccount the right to read kubelets' metrics.
fn kubelet_readers(index: &ObjectIndex) -> Vec<String> {
    let reads_kubelets = |role: &&AddonObject| {
        let mut resources = items(&role.object.value["rules"]).iter().flat_map(|rule| items(&rule["resources"]));
        resources.any(|resource| KUBELET_RESOURCES.contains(&text(resource)))
    };
    let roles: HashSet<&str> =
        index.user_objects_of_kind(RBAC, "ClusterRole").filter(reads_kubelets).map(|role| role.object.name()).collect();
    let mut reasons = Vec::new();
    for binding in index.user_objects_of_kind(RBAC, "ClusterRoleBinding") {
        let value = &binding.object.value;
        let is_for_pods = items(&value["subjects"]).iter().any(|subject| subject["kind"] == "ServiceAccount");
        if is_for_pods && roles.contains(text(&value["roleRef"]["name"])) {
            reasons.push(format!("add-on {}: reads each kubelet's metrics", binding.addon));
        }
    }
    reasons.dedup();
    reasons
}
