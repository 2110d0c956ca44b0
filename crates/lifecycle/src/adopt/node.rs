//! What `adopt` finds out about each node.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

/// A node that is part of the cluster.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct DiscoveredNode {
    pub name: String,
    pub address: Ipv4Addr,
    pub pod_range: Option<Ipv4Net>,
}
