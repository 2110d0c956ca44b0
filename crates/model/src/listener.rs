//! What a component listens on, and who must reach it.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use keelyard_spec::Protocol;

/// The addresses on which a port is taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Bind {
    /// Every address of the node.
    Any,
    /// The address by which other nodes know this one.
    NodeAddress,
    Address(IpAddr),
}

impl Bind {
    pub const LOOPBACK: Self = Self::Address(IpAddr::V4(Ipv4Addr::LOCALHOST));

    /// Whether two listeners on the same port of one node may conflict.
    pub fn overlaps(self, other: Self) -> bool {
        match (self, other) {
            (Self::Any, _) | (_, Self::Any) | (Self::NodeAddress, Self::NodeAddress) => true,
            (Self::Address(one), Self::Address(other)) => one == other,
            (Self::NodeAddress, Self::Address(address)) | (Self::Address(address), Self::NodeAddress) => {
                matches!(address, IpAddr::V4(address) if !address.is_loopback() && !address.is_link_local())
            }
        }
    }
}

impl fmt::Display for Bind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("0.0.0.0"),
            Self::NodeAddress => f.write_str("node"),
            Self::Address(address) => address.fmt(f),
        }
    }
}

/// Who must reach a listener. A node's pods count as the node.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ListenerClient {
    AllNodes,
    ControlPlane,
    /// The addresses in `firewall.apiAccess`.
    ApiUsers,
}

/// A port that a component takes on each node where it runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Listener {
    /// What the port serves, as `explain` prints it.
    pub purpose: &'static str,
    pub protocol: Protocol,
    pub port: u16,
    pub bind: Bind,
    /// The list is empty if only the node's own processes use the port.
    pub clients: &'static [ListenerClient],
}

impl Listener {
    /// A TCP port on every address, which the firewall keeps closed.
    pub const fn tcp(port: u16, purpose: &'static str) -> Self {
        Self { purpose, protocol: Protocol::Tcp, port, bind: Bind::Any, clients: &[] }
    }

    /// A UDP port on every address, which the firewall keeps closed.
    pub const fn udp(port: u16, purpose: &'static str) -> Self {
        Self { protocol: Protocol::Udp, ..Self::tcp(port, purpose) }
    }

    pub const fn on_loopback(self) -> Self {
        Self { bind: Bind::LOOPBACK, ..self }
    }

    /// Metrics stay on loopback unless something scrapes them.
    pub fn when_scraped(self, is_scraped: bool) -> Self {
        if is_scraped && self.bind == Bind::LOOPBACK { Self { bind: Bind::Any, ..self } } else { self }
    }

    pub const fn reached_by(self, clients: &'static [ListenerClient]) -> Self {
        Self { clients, ..self }
    }

    /// `address:port` as a flag takes it. A listener that names no address gets `0.0.0.0`.
    pub fn socket(&self) -> String {
        match self.bind {
            Bind::Address(address) => std::net::SocketAddr::new(address, self.port).to_string(),
            Bind::Any | Bind::NodeAddress => format!("0.0.0.0:{}", self.port),
        }
    }
}
