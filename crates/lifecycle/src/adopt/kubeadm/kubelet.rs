//! The kubelets' configuration and flags.

use ipnet::Ipv4Net;
use keelyard_kube::object::text;
use keelyard_model::node_files::{ControlPlaneComponent, paths};
use keelyard_spec::kubelet::{flag_sets_field, is_settable};
use keelyard_spec::{CoreComponent, Flags, Network, Pool};
use serde_json::{Map, Value, json};

use super::{Analysis, flags};
use crate::adopt::host::{InspectedHost, KUBELET_DEFAULTS};

/// keelyard picks one of these by itself.
const USUAL_RESOLV_CONFS: [&str; 3] = ["/etc/resolv.conf", "/run/systemd/resolve/resolv.conf", paths::POD_RESOLV_CONF];

pub fn analyze(analysis: &mut Analysis) {
    let spec = analysis.spec;
    let hosts = analysis.hosts;
    let mut added = Vec::new();
    for host in hosts {
        let flags = host.kubelet_flags.clone().unwrap_or_default();
        flags::check_fixed(analysis, host.name(), CoreComponent::Kubelet, &flags);
        let mut kept = flags::added(CoreComponent::Kubelet, &flags);
        kept.0.retain(|name, _| !is_in_defaults_file(host, name));
        added.push((host.name(), kept));
        match host.yaml(paths::KUBELET_CONFIG) {
            Some(config) => check_owned_fields(analysis, host, &config),
            None => analysis.problem(format!("{}: {} is not YAML; correct it", host.name(), paths::KUBELET_CONFIG)),
        }
    }
    let fix = format!("make it the same on all nodes, or move it to KUBELET_EXTRA_ARGS in {KUBELET_DEFAULTS}");
    flags::keep(analysis, CoreComponent::Kubelet, &added, &fix);
    for pool in &spec.pools {
        keep_settings(analysis, pool);
    }
}

/// keelyard's unit reads that file too, so such a flag stays without being in the spec.
fn is_in_defaults_file(host: &InspectedHost, flag: &str) -> bool {
    let lines = host.text(KUBELET_DEFAULTS).unwrap_or_default().lines();
    let settings = lines.filter(|line| !line.trim_start().starts_with('#'));
    let mut words = settings.flat_map(|line| line.split(|c: char| c.is_whitespace() || "=\"'".contains(c)));
    words.any(|word| word.starts_with('-') && word.trim_start_matches('-').replace('_', "-") == flag)
}

/// Checks the fields that keelyard owns, and that no pool can override.
fn check_owned_fields(analysis: &mut Analysis, host: &InspectedHost, config: &Value) {
    let name = host.name();
    let driver = host.kubelet_flag("cgroup-driver").or(config["cgroupDriver"].as_str()).unwrap_or("cgroupfs");
    let needed = if host.conditions.uses_systemd_cgroups() { "systemd" } else { "cgroupfs" };
    if driver != needed {
        analysis.problem(format!(
            "{name}: kubelet has the cgroup driver {driver}, and keelyard uses {needed} on this machine; drain the \
             node, and change the driver of kubelet and of the runtime"
        ));
    }
    for (field, needed) in [("port", json!(10250)), ("staticPodPath", json!(paths::MANIFESTS))] {
        if let Some(value) = config.get(field).filter(|value| **value != needed) {
            analysis.problem(format!("{name}: kubelet has `{field}: {value}`, and keelyard needs {needed} there"));
        }
    }
    let closed = [
        ("anonymous access", config["authentication"]["anonymous"]["enabled"] == true),
        ("access without authorization", config["authorization"]["mode"] == "AlwaysAllow"),
        ("read-only port", config["readOnlyPort"].as_u64().is_some_and(|port| port != 0)),
    ];
    for (what, _) in closed.into_iter().filter(|(_, is_open)| *is_open) {
        analysis.warn(format!("kubelet's {what} is switched off"));
    }
}

fn keep_settings(analysis: &mut Analysis, pool: &Pool) {
    let network = network_of(analysis);
    let members = analysis.hosts.iter().filter(|host| host.node.pool == pool.name);
    let by_host: Vec<_> = members.map(|host| (host.name(), settings(host, &network))).collect();
    let Some(((first, settings), others)) = by_host.split_first() else { return };
    for (other, other_settings) in others {
        let fields = settings.keys().chain(other_settings.keys());
        for field in fields.filter(|field| settings.get(*field) != other_settings.get(*field)) {
            analysis.problem(format!(
                "kubelet's `{field}` differs between {first} and {other}; list them in different pools"
            ));
        }
    }
    let mut missing = settings.clone();
    missing.retain(|field, value| pool.kubelet.get(field) != Some(value));
    if !missing.is_empty() {
        analysis.set_in_pool(&pool.name, "kubelet", missing.into());
    }
}

/// The spec's network with the cluster's own range of Services.
fn network_of(analysis: &Analysis) -> Network {
    let api_server = analysis.control_plane().first().and_then(|host| host.manifest(ControlPlaneComponent::ApiServer));
    let range = api_server.and_then(|manifest| manifest.flag("service-cluster-ip-range")?.parse::<Ipv4Net>().ok());
    let network = analysis.spec.network.clone();
    Network { service_cidr: range.unwrap_or(network.service_cidr), ..network }
}

const DEFAULT_EVICTION_SIGNALS: [&str; 5] =
    ["memory.available", "nodefs.available", "nodefs.inodesFree", "imagefs.available", "imagefs.inodesFree"];

/// The fields of the host's KubeletConfiguration that a user has set.
fn settings(host: &InspectedHost, network: &Network) -> Map<String, Value> {
    let no_flags = Flags::default();
    let flags = host.kubelet_flags.as_ref().unwrap_or(&no_flags);
    let Some(Value::Object(mut config)) = host.yaml(paths::KUBELET_CONFIG) else { return Map::new() };
    if let Some(Value::Object(logging)) = config.get_mut("logging") {
        logging.retain(|key, value| key != "options" && *value != 0);
    }
    config.retain(|field, value| {
        let is_default = match field.as_str() {
            "clusterDNS" => *value == json!([network.dns_address()]),
            "resolvConf" => USUAL_RESOLV_CONFS.contains(&text(value)),
            // kubeadm writes every duration and section that is not set.
            _ => *value == "0s" || *value == "" || *value == json!({}) || value.is_null(),
        };
        // kubelet merges the gates of its flag and its file. Any other flag overrides its field.
        let is_overridden = field != "featureGates" && flags.keys().any(|flag| flag_sets_field(flag, field));
        is_settable(field) && !is_default && !is_overridden
    });
    // kubelet switches off the thresholds that are left out, and keelyard would fill them in.
    if !config.contains_key("mergeDefaultEvictionSettings")
        && let Some(Value::Object(thresholds)) = config.get_mut("evictionHard")
    {
        for signal in DEFAULT_EVICTION_SIGNALS {
            thresholds.entry(signal).or_insert(json!("0%"));
        }
    }
    config
}
