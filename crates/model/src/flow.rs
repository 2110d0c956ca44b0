//! A flow: traffic that the firewall lets in, with its source, its destination and the reasons for it.

use std::fmt;

use ipnet::Ipv4Net;
use keelyard_spec::{PortRange, Protocol, Role};
use serde::{Deserialize, Serialize};

/// Some of the cluster's nodes. As the source of a flow, they include their pods.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeScope {
    All,
    Role(Role),
    Pool(String),
}

impl NodeScope {
    pub fn includes(&self, pool: &str, role: Role) -> bool {
        match self {
            Self::All => true,
            Self::Role(own) => *own == role,
            Self::Pool(own) => own == pool,
        }
    }
}

impl fmt::Display for NodeScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::All => f.write_str("all nodes"),
            Self::Role(role) => role.fmt(f),
            Self::Pool(name) => name.fmt(f),
        }
    }
}

/// Where a flow starts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FlowSource {
    Nodes(NodeScope),
    Range(Ipv4Net),
}

impl fmt::Display for FlowSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Nodes(nodes) => nodes.fmt(f),
            Self::Range(range) => range.fmt(f),
        }
    }
}

/// Traffic that is let in.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flow {
    pub from: FlowSource,
    pub to: NodeScope,
    /// `None` for every protocol.
    pub protocol: Option<Protocol>,
    /// `None` for every port, and for a protocol that has none.
    pub ports: Option<PortRange>,
    /// Everything that asked for this flow.
    pub reasons: Vec<String>,
}

impl Flow {
    /// Whether the flow covers this port. The port is ignored for a protocol that has none.
    pub fn carries(&self, protocol: Protocol, port: u16) -> bool {
        self.protocol.is_none_or(|own| own == protocol) && self.ports.is_none_or(|ports| ports.contains(port))
    }

    pub fn reason(&self) -> String {
        self.reasons.join("; ")
    }

    /// The flow's ports and protocol, as in `6443/tcp`, `icmp` or `all traffic`.
    pub fn traffic(&self) -> String {
        match (self.protocol, self.ports) {
            (Some(protocol), Some(ports)) => format!("{ports}/{protocol}"),
            (Some(protocol), None) => protocol.to_string(),
            (None, _) => "all traffic".to_owned(),
        }
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} from {} to {} ({})", self.traffic(), self.from, self.to, self.reason())
    }
}
