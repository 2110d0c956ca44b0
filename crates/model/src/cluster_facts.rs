//! What is known about a cluster only when it is applied.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_spec::{ProviderKind, Role, Spec};
use serde::{Deserialize, Serialize};

use crate::cloud::CloudFacts;
use crate::{ClassKind, PodRangeAllocator, SearchFrom};

/// The cluster's nodes, addresses and cloud resources as they exist.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterFacts {
    /// Every managed node. A node that is being removed stays here until it is gone, so that the firewall still admits
    /// it.
    pub nodes: Vec<ClusterNode>,
    /// `network.nodeCIDR`, or the range that the provider picked in its place.
    #[serde(default)]
    pub node_range: Option<Ipv4Net>,
    /// The reference of the image that holds `keelyard-node`.
    pub node_image: String,
    /// Whether any node is a container, where kube-proxy must leave the machine's settings alone.
    pub nodes_are_containers: bool,
    /// Whether any node's runtime is not containerd, and so lacks the bundle's images that no registry serves.
    #[serde(default)]
    pub has_other_runtime: bool,
    /// Whether nodes may be added by `kubeadm join`.
    #[serde(rename = "guestsInvited")]
    pub allows_unmanaged_nodes: bool,
    /// The unmanaged nodes that have joined. The firewall treats them as workers.
    #[serde(default, rename = "guests")]
    pub unmanaged_nodes: Vec<UnmanagedNode>,
    /// Whether the nodes' resolv.conf for pods names no server, so that cluster DNS has nowhere to forward to.
    #[serde(default)]
    pub no_resolver: bool,
    /// The kinds of which the cluster has a default class that is not keelyard's.
    #[serde(default)]
    pub other_default_classes: BTreeSet<ClassKind>,
    /// On GCE, the StorageClasses that no add-on created, and whether each is a default.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unmanaged_storage_classes: BTreeMap<String, bool>,
    /// Empty on `local` and `hosts`.
    #[serde(default)]
    pub cloud: CloudFacts,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterNode {
    pub name: String,
    pub pool: String,
    pub role: Role,
    /// The address by which the other nodes reach this one.
    pub address: Ipv4Addr,
    pub pod_range: Ipv4Net,
    /// Ports on which the node's sshd is known to listen, besides the spec's. The firewall opens them to all.
    #[serde(default)]
    pub ssh_ports: Vec<u16>,
}

/// An unmanaged node, which `kubeadm join` added.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct UnmanagedNode {
    pub address: Ipv4Addr,
    pub pod_range: Option<Ipv4Net>,
}

impl ClusterFacts {
    /// Made-up facts, for rendering a spec that was never applied.
    pub fn placeholder(spec: &Spec) -> Self {
        // This range is reserved for benchmarks, so no real network has it.
        let node_range = spec.network.node_cidr.unwrap_or(Ipv4Net::new_assert(Ipv4Addr::new(198, 18, 0, 0), 24));
        let first = node_range.network();
        let pods = spec.network.pod_cidr;
        let mut pod_ranges = PodRangeAllocator::new(pods, SearchFrom::Start, []);
        let nodes = spec.nodes().into_iter().zip(2..).map(|(node, offset)| {
            let pod_range = pod_ranges.allocate(spec.pod_prefix_length(&node.pool)).unwrap_or(pods);
            let address = node.host.as_ref().and_then(host_address);
            let address = address.unwrap_or_else(|| u32::from(first).wrapping_add(offset).into());
            ClusterNode { name: node.name, pool: node.pool, role: node.role, address, pod_range, ssh_ports: Vec::new() }
        });
        Self {
            nodes: nodes.collect(),
            node_range: Some(node_range),
            node_image: "localhost/keelyard/node:placeholder".to_owned(),
            nodes_are_containers: spec.provider.kind() == ProviderKind::Local,
            cloud: CloudFacts { id: CloudFacts::PLACEHOLDER_ID.to_owned(), ..CloudFacts::default() },
            ..Self::default()
        }
    }

    pub fn node(&self, name: &str) -> Option<&ClusterNode> {
        self.nodes.iter().find(|node| node.name == name)
    }
}

/// A host's address in the cluster, if the spec tells it.
pub(crate) fn host_address(host: &keelyard_spec::Host) -> Option<Ipv4Addr> {
    host.internal_address.or_else(|| host.address.parse().ok())
}
