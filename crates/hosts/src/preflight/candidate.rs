//! The input and the output of the checks on one host.

use std::net::Ipv4Addr;

use keelyard_model::Blueprint;
use keelyard_spec::DesiredNode;

use crate::facts::HostFacts;

/// A host, with the node that it is meant to be.
pub struct Candidate<'a> {
    pub blueprint: &'a Blueprint,
    pub node: &'a DesiredNode,
    pub facts: &'a HostFacts,
    /// The node's address, if one could be chosen.
    pub address: Option<Ipv4Addr>,
}

/// Each message names a cause and its fix.
#[derive(Default)]
pub struct HostFindings {
    /// These reject a new host. For a running node they become warnings.
    pub problems: Vec<String>,
    pub warnings: Vec<String>,
}
