//! What a provider reports about a cluster's machines.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_engine::Change;
use keelyard_spec::DesiredNode;
use serde::{Deserialize, Serialize};

/// A node and its address. This is stored in state, and never changes while the node exists.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeEndpoint {
    pub node: DesiredNode,
    /// The address at which the other nodes reach this one.
    pub address: Ipv4Addr,
    /// The ports on which the node accepts SSH, which no firewall may close.
    pub ssh_ports: Vec<u16>,
}

/// Whether this is a placeholder for an address that the cloud assigns only when the machine is created. Placeholders
/// are in 0.0.0.0/8, which no host uses. A survey after [`MachineProvider::create`](crate::Provider::create) returns
/// the real address.
pub fn is_placeholder(address: Ipv4Addr) -> bool {
    address.octets()[0] == 0
}

/// What the provider has observed, and the changes that it would make.
#[derive(Clone, Debug, Default)]
pub struct Survey {
    /// The node CIDR that the provider chose, if the spec names none. It is added to the spec in state.
    pub node_cidr: Option<Ipv4Net>,
    /// One entry for each node of the spec, in the spec's order. A known node keeps its address.
    pub node_endpoints: Vec<NodeEndpoint>,
    /// The changes that `create` would make, and those of `remove` for the known nodes that are no longer in the spec.
    pub changes: Vec<Change>,
    /// The known or new nodes on which nothing can run until `create` has created or started them.
    pub absent: BTreeSet<String>,
    /// The known nodes that do not respond and that the provider cannot start, each with the cause.
    pub unreachable: BTreeMap<String, String>,
    /// The known nodes whose machines differ from the spec in a way that requires replacing them.
    pub outdated: BTreeSet<String>,
    /// The pools for which the provider could not create a machine now, each with the cause and its fix.
    pub cannot_launch: BTreeMap<String, String>,
    pub warnings: Vec<String>,
    /// The output of each [`Piggyback`] that ran and succeeded, by node name.
    pub piggyback_outputs: BTreeMap<String, String>,
}

/// A read-only command for a node. It is sent along with the survey's own command, which saves a round trip.
pub struct Piggyback {
    pub args: Vec<String>,
    pub input: Vec<u8>,
}
