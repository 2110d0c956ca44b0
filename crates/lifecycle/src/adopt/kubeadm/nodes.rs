//! Matches the spec's hosts with the cluster's Nodes.

use anyhow::Result;
use keelyard_kube::{Node, node};
use keelyard_model::CONTROL_PLANE_LABEL;
use keelyard_model::node_files::{ControlPlaneComponent, StaticPod, paths};
use keelyard_spec::Role;
use serde_json::json;

use super::{Analysis, require_no_problems};
use crate::adopt::host::InspectedHost;
use crate::adopt::node::DiscoveredNode;

/// Checks for the problems that are visible without the API, and that would keep keelyard from reaching it.
pub fn require_kubeadm_nodes(hosts: &[InspectedHost]) -> Result<()> {
    let named = |host: &InspectedHost| Some(format!("{}: {}", host.name(), why_not_adoptable(host)?));
    require_no_problems(&Vec::from_iter(hosts.iter().filter_map(named)))
}

fn why_not_adoptable(host: &InspectedHost) -> Option<String> {
    if !host.files.contains_key(paths::KUBELET_CONFIG) || !host.files.contains_key(paths::CA) {
        return Some(format!(
            "it is not a node of a kubeadm cluster, since it lacks {} or {}; list only the cluster's nodes, and add \
             new hosts after the first `keelyard apply`",
            paths::KUBELET_CONFIG,
            paths::CA
        ));
    }
    if host.kubelet_flags.is_none() {
        return Some("kubelet.service does not run; start it".to_owned());
    }
    let Some(api_server) = host.manifest(ControlPlaneComponent::ApiServer) else {
        let path = ControlPlaneComponent::ApiServer.manifest_path();
        return host.is_control_plane().then(|| format!("it has no {path} that can be read; list it as a worker"));
    };
    // If such a cluster were mistaken for kubeadm's, its pod network and its DNS would be pruned.
    if api_server.variables.iter().any(|name| name == StaticPod::FINGERPRINT_VARIABLE) {
        return Some(format!(
            "keelyard has set it up, but the hosts lack {} or {}; use `keelyard restore` with a backup",
            paths::OWNER,
            paths::BACKUP_KEYS
        ));
    }
    if !host.is_control_plane() {
        return Some("it runs an API server; list it in a pool with `role: control-plane`".to_owned());
    }
    let etcd_servers = api_server.flag("etcd-servers").unwrap_or_default();
    let own_addresses = ["127.0.0.1", "localhost"].into_iter().chain(api_server.flag("advertise-address"));
    let uses_own_etcd = own_addresses.into_iter().any(|address| etcd_servers.contains(&format!("//{address}:")));
    if !uses_own_etcd || host.manifest(ControlPlaneComponent::Etcd).is_none() {
        return Some(format!("its API server uses an external etcd ({etcd_servers}); keelyard runs only stacked etcd"));
    }
    if let Some(port) = api_server.flag("secure-port").filter(|port| *port != "6443") {
        return Some(format!("its API server listens on port {port}; keelyard needs it on 6443"));
    }
    if let Some(address) = api_server.flag("bind-address").filter(|address| !["0.0.0.0", "::"].contains(address)) {
        return Some(format!("its API server listens only on {address}; remove `--bind-address`"));
    }
    if api_server.flag("anonymous-auth") == Some("false") {
        let fix = "remove it, and allow only /livez and /readyz in an `authentication-config` file";
        return Some(format!("its API server has `--anonymous-auth=false`, which fails keelyard's probes; {fix}"));
    }
    let missing = ControlPlaneComponent::ALL.into_iter().find(|component| host.manifest(*component).is_none())?;
    Some(format!("it has no {} that can be read; put it back", missing.manifest_path()))
}

pub fn analyze(analysis: &mut Analysis) {
    let spec = analysis.spec;
    let hosts = analysis.hosts;
    let objects = analysis.objects;
    for pool in &spec.pools {
        let mut entries = Vec::new();
        for host in hosts.iter().filter(|host| host.node.pool == pool.name) {
            match find_node(host, &objects.nodes) {
                Ok(found) => {
                    entries.push(entry_of(host, &found));
                    analysis.findings.nodes.push(found);
                }
                Err(problem) => analysis.problem(format!("{}: {problem}", host.name())),
            }
        }
        if entries != pool.hosts {
            analysis.set_in_pool(&pool.name, "hosts", json!(entries));
        }
    }
    for object in &objects.nodes {
        let name = node::name(object);
        match hosts.iter().filter(|host| host.node_name() == name).count() {
            0 => analysis.problem(format!(
                "the spec lacks the Node {name}; list its host or, if that is gone, run `kubectl delete node {name}`"
            )),
            1 => warn_of_new_taint(analysis, object),
            _ => analysis.problem(format!("several hosts of the spec are the Node {name}; list each machine once")),
        }
    }
    if objects.nodes.iter().any(|object| node::pod_cidr(object).is_none()) {
        analysis.warn(
            "Nodes that have no pod range get one from network.podCIDR. A pod network with address pools of its own \
             does not use it"
                .to_owned(),
        );
    }
}

fn find_node(host: &InspectedHost, objects: &[Node]) -> Result<DiscoveredNode, String> {
    let name = host.node_name();
    let Some(object) = objects.iter().find(|object| node::name(object) == name) else {
        return Err(format!("the cluster has no Node {name}; let the host join with kubeadm, or leave it out"));
    };
    if let Some(reason) = node::not_ready_reason(object) {
        return Err(format!("its Node {name} is not Ready ({reason}); repair it first"));
    }
    let Some(address) = node::internal_address(object) else {
        return Err(format!("its Node {name} has no internal IPv4 address; keelyard's clusters are IPv4 only"));
    };
    let api_server = host.manifest(ControlPlaneComponent::ApiServer);
    if let Some(advertised) = api_server.as_ref().and_then(|manifest| manifest.flag("advertise-address"))
        && advertised != address.to_string()
    {
        return Err(format!(
            "its API server has the address {advertised} and its Node has {address}, but keelyard gives a node one \
             address; start its kubelet with `--node-ip={advertised}`"
        ));
    }
    let pod_range = node::pod_cidr(object).and_then(|range| range.parse().ok());
    Ok(DiscoveredNode { name, address, pod_range })
}

/// The host's entry in the spec, with the Node's name and address, and the runtime's socket if that is unusual.
fn entry_of(host: &InspectedHost, found: &DiscoveredNode) -> keelyard_spec::Host {
    let mut entry = host.node.host.clone().unwrap_or_default();
    entry.name.clone_from(&found.name);
    if entry.internal_address.is_some() || entry.address != found.address.to_string() {
        entry.internal_address = Some(found.address);
    }
    let configured = |path: &str| Some(host.yaml(path)?["containerRuntimeEndpoint"].as_str()?.to_owned());
    let from_flag = host.kubelet_flag("container-runtime-endpoint").map(str::to_owned);
    let socket =
        from_flag.or_else(|| configured(paths::KUBELET_INSTANCE_CONFIG)).or_else(|| configured(paths::KUBELET_CONFIG));
    if let Some(socket) = socket
        && !socket.is_empty()
        && !socket.ends_with("/run/containerd/containerd.sock")
    {
        entry.cri_socket = Some(socket);
    }
    entry
}

fn warn_of_new_taint(analysis: &mut Analysis, object: &Node) {
    let is_control_plane = object.metadata.labels.iter().any(|labels| labels.contains_key(CONTROL_PLANE_LABEL));
    let mut taints = object.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
    let has_workers = analysis.spec.node_count(Role::Worker) > 0;
    if is_control_plane && has_workers && !taints.any(|taint| taint.key == CONTROL_PLANE_LABEL) {
        let name = node::name(object);
        analysis.warn(format!("{name} gets the taint {CONTROL_PLANE_LABEL}:NoSchedule; its running pods stay"));
    }
}
