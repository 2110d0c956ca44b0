//! Rebuilds the keys and the record that state has lost, from a keelyard cluster's own nodes. Nothing in here does I/O.

use anyhow::{Context, Result};
use keelyard_kube::node;
use keelyard_kube::object::text;
use keelyard_model::node_files::{ControlPlaneComponent, paths};
use keelyard_spec::{BundleSource, Certificates, Cni, EtcdMaintenance, Spec, Version};

use super::host::{InspectedHost, KUBELET_UNIT, NODE_NAME};
use super::node::DiscoveredNode;
use super::objects::ClusterObjects;
use crate::frozen_defaults::FrozenDefaults;
use crate::keys::Keys;
use crate::planner::is_managed;
use crate::record::{ClusterRecord, PodRanges, Upgrade};
use crate::refuse;

/// The copy of the keys, pod ranges and frozen defaults that every control-plane node keeps for its backups.
pub struct KeysOnNode {
    pub keys: Keys,
    pod_ranges: PodRanges,
    frozen: Option<FrozenDefaults>,
}

impl KeysOnNode {
    /// Returns `None` if no host has a copy.
    pub fn find(hosts: &[InspectedHost]) -> Result<Option<Self>> {
        let mut copies = Vec::new();
        for host in hosts {
            let Some(bytes) = host.files.get(paths::BACKUP_KEYS) else { continue };
            let place = || format!("cannot read {} on {}", paths::BACKUP_KEYS, host.name());
            let (keys, pod_ranges) = Keys::from_backup(bytes).with_context(place)?;
            copies.push(Self { keys, pod_ranges, frozen: FrozenDefaults::read_from(bytes).with_context(place)? });
        }
        if copies.is_empty() {
            return Ok(None);
        }
        // A rotation writes the CAs first and this copy last.
        let is_current = |copy: &Self| {
            let mut trusted =
                hosts.iter().filter(|host| host.is_control_plane()).filter_map(|host| host.text(paths::CA));
            trusted.all(|text| text == copy.keys.cluster.bundle())
        };
        let Some(position) = copies.iter().position(is_current) else {
            refuse!(
                "no node has the keys of the CAs that the control plane trusts, as when `rotate ca` was interrupted. \
                 Put back the cluster's state, or use `keelyard restore` with a backup"
            );
        };
        Ok(Some(copies.swap_remove(position)))
    }
}

/// Returns the record without its nodes, and those nodes. The record's spec approximates the one that was last applied.
///
/// `hosts` are the reachable hosts. `objects` is `None` if the API is unreachable.
pub fn record(
    spec: &Spec,
    id: &str,
    copy: KeysOnNode,
    hosts: &[InspectedHost],
    objects: Option<&ClusterObjects>,
) -> Result<(ClusterRecord, Vec<DiscoveredNode>)> {
    let nodes = find_nodes(spec, &copy.pod_ranges, hosts, objects)?;
    let (defaults, adopted_endpoint) = match (copy.frozen, objects) {
        (Some(frozen), _) => (frozen.defaults, frozen.adopted_endpoint),
        (None, Some(objects)) => (defaults_of_first_release(spec, hosts, objects), None),
        (None, None) => refuse!("the Kubernetes API does not answer, and only it knows this cluster's pod network"),
    };
    let own = spec.clone();
    let mut applied = Spec { name: own.name, state: own.state, provider: own.provider, pools: own.pools, ..defaults };

    let api_servers = hosts.iter().filter_map(|host| host.manifest(ControlPlaneComponent::ApiServer)?.version());
    let api_servers: Vec<_> = api_servers.collect();
    let managed = objects.iter().flat_map(|objects| &objects.nodes).filter(|object| is_managed(object));
    let kubelets = managed.filter_map(|object| node::kubelet_version(object)?.parse::<Version>().ok());
    let version = api_servers.iter().copied().max().unwrap_or(applied.kubernetes.version);
    let oldest = api_servers.iter().copied().chain(kubelets).min().filter(|oldest| *oldest < version);
    applied.kubernetes.version = version;

    let record = ClusterRecord {
        id: id.to_owned(),
        initialized: true,
        has_succeeded: true,
        upgrade: oldest.map(|from| Upgrade { from }),
        allows_unmanaged_nodes: objects.is_some_and(|objects| objects.allows_unmanaged_nodes),
        adopting: hosts.iter().any(|host| host.owner().is_some() && host.has_kubeadms_kubelet()),
        adopted_endpoint,
        ..ClusterRecord::new(&applied)?
    };
    Ok((record, nodes))
}

/// The nodes of the spec that are part of the cluster. `apply` adds the others.
fn find_nodes(
    spec: &Spec,
    ranges: &PodRanges,
    hosts: &[InspectedHost],
    objects: Option<&ClusterObjects>,
) -> Result<Vec<DiscoveredNode>> {
    let objects = objects.map_or(&[][..], |objects| &objects.nodes);
    let wanted = spec.nodes();
    let mut problems = Vec::new();
    for host in hosts {
        if let Some(name) = host.text(NODE_NAME).map(str::trim).filter(|name| *name != host.name()) {
            problems.push(format!("{} is the node {name}; give the host that `name`", host.name()));
        }
        if host.owner().is_some() && !host.is_control_plane() && host.manifest(ControlPlaneComponent::Etcd).is_some() {
            problems.push(format!("{} runs etcd; list it in a pool with `role: control-plane`", host.name()));
        }
    }
    // The next `apply` would delete such a Node, and neither drain nor wipe its machine.
    let managed = objects.iter().filter(|object| is_managed(object)).map(node::name);
    let known: Vec<_> =
        if objects.is_empty() { ranges.keys().map(String::as_str).collect() } else { managed.collect() };
    for name in known.into_iter().filter(|name| wanted.iter().all(|node| node.name != *name)) {
        problems.push(format!("the spec lacks the node {name}; list it, and take it out again after `keelyard adopt`"));
    }

    let mut found = Vec::new();
    for name in wanted.into_iter().map(|node| node.name) {
        let object = objects.iter().find(|object| node::name(object) == name);
        let host = hosts.iter().find(|host| host.name() == name);
        let in_object = object.and_then(node::pod_cidr).and_then(|range| range.parse().ok());
        let pod_range = in_object.or(ranges.get(&name).copied());
        match host.and_then(configured_address).or(object.and_then(node::internal_address)) {
            Some(address) => found.push(DiscoveredNode { name, address, pod_range }),
            None if host.is_none() && pod_range.is_some() => {
                problems.push(format!("neither {name} nor the Kubernetes API answers; bring one of them back"));
            }
            None => {}
        }
    }
    if !problems.is_empty() {
        refuse!("the spec does not fit the cluster on its hosts, so nothing was changed:\n  {}", problems.join("\n  "));
    }
    // The record lists nodes in the order in which they joined, and the nodes' files follow that order.
    let proxy_config = hosts.iter().find_map(|host| host.text(paths::API_PROXY_CONFIG)).unwrap_or_default();
    let position = |node: &DiscoveredNode| proxy_config.find(&format!("\"{}:", node.address)).unwrap_or(usize::MAX);
    found.sort_by_key(position);
    Ok(found)
}

fn configured_address(host: &InspectedHost) -> Option<std::net::Ipv4Addr> {
    let (_, rest) = host.text(KUBELET_UNIT)?.split_once("\"--node-ip=")?;
    rest.split('"').next()?.parse().ok()
}

/// The first release kept no copy of its defaults on the nodes, so they are read from what runs.
fn defaults_of_first_release(spec: &Spec, hosts: &[InspectedHost], objects: &ClusterObjects) -> Spec {
    let mut defaults = spec.clone();
    let Spec { kubernetes, network, .. } = &mut defaults;
    if let Some(manifest) = hosts.iter().find_map(|host| host.manifest(ControlPlaneComponent::ControllerManager)) {
        let range = |flag: &str| manifest.flag(flag)?.parse().ok();
        network.pod_cidr = range("cluster-cidr").unwrap_or(network.pod_cidr);
        network.service_cidr = range("service-cluster-ip-range").unwrap_or(network.service_cidr);
        kubernetes.source =
            if manifest.image.starts_with("localhost/") { BundleSource::Packages } else { BundleSource::Upstream };
    }
    if let Some(config) = hosts.iter().find_map(|host| host.yaml(paths::KUBELET_CONFIG)) {
        text(&config["clusterDomain"]).clone_into(&mut kubernetes.cluster_domain);
    }
    let is_installed = |cni: &Cni| {
        let addon = if *cni == Cni::Builtin { "keelyard-network" } else { cni.as_str() };
        // A user's own add-on may have the name of a pod network.
        objects.addons.contains(addon) && spec.addons.iter().all(|listed| listed.name != addon)
    };
    network.cni = Cni::ALL.iter().copied().find(is_installed).unwrap_or(Cni::None);
    network.policies = hosts.iter().any(|host| host.files.contains_key(paths::NETWORK_POLICY)).then_some(true);
    network.cilium_version = None;
    kubernetes.merge_list_flags = None;
    kubernetes.hardening = false;
    kubernetes.reserve_resources = false;
    defaults.storage.enabled = objects.has_local_storage;
    defaults.certificates = Certificates::default();
    defaults.etcd = EtcdMaintenance::default();
    defaults
}
