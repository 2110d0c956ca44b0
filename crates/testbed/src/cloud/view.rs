//! What a fake cloud says should exist, in no cloud's terms.

use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::Result;
use ipnet::Ipv4Net;

/// Reads a fake cloud back. It is asked twice a second, so one that is slow to read should remember its answer.
pub trait Source: Send + 'static {
    fn look(&mut self) -> Result<View>;
}

impl<F: FnMut() -> Result<View> + Send + 'static> Source for F {
    fn look(&mut self) -> Result<View> {
        self()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct View {
    /// None that has ended.
    pub instances: Vec<Instance>,
    pub balancers: Vec<Balancer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// Never given to another.
    pub id: String,
    /// What cloud-init is told.
    pub hostname: String,
    /// The names under which the cloud's controller would know its Node.
    pub node_names: Vec<String>,
    pub provider_id: String,
    pub zone: Option<String>,
    pub address: Ipv4Addr,
    /// The user reaches a machine at this address only.
    pub public_address: Option<Ipv4Addr>,
    pub user_data: Vec<u8>,
    /// What [`Peer::Group`] refers to: security groups, network tags or service accounts.
    pub groups: Vec<String>,
    /// All else is dropped.
    pub ingress: Vec<Rule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rule {
    /// The IP protocol's number, or `None` for any.
    pub protocol: Option<u8>,
    /// The first and the last, or `None` for all. Only TCP, UDP and SCTP have any.
    pub ports: Option<(u16, u16)>,
    pub from: Peer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Peer {
    Range(Ipv4Net),
    /// The instances in this group, and whatever comes from or through a balancer in it.
    Group(String),
}

/// One TCP port of a load balancer.
#[derive(Clone, Debug, PartialEq)]
pub struct Balancer {
    /// It resolves for the user and on the machines.
    pub name: Option<String>,
    pub address: SocketAddrV4,
    /// Whether the user can reach it. The machines always can, a public one from their public address or the NAT's.
    pub is_public: bool,
    pub groups: Vec<String>,
    /// `None` if it has no rules of its own.
    pub ingress: Option<Vec<Rule>>,
    /// Only those that pass the check get connections.
    pub targets: Vec<SocketAddrV4>,
    /// Where its checks come from. They must get through the targets' rules.
    pub own_address: Ipv4Addr,
    /// Whether targets see the client's address, and not `own_address`. A target then cannot reach itself this way.
    pub keeps_client_address: bool,
    pub check: Check,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Check {
    /// `None` for the target's own.
    pub port: Option<u16>,
    /// A scheme and a path that must answer 200. With `None`, a connection is enough.
    pub page: Option<(String, String)>,
}

impl Rule {
    /// Reads a protocol as the clouds spell it: by name, by number, or as `-1`, `all` or `any`.
    pub fn protocol_named(name: &str) -> Result<Option<u8>> {
        Ok(Some(match name.to_ascii_lowercase().as_str() {
            "" | "-1" | "all" | "any" => return Ok(None),
            "icmp" => 1,
            "ipip" => 4,
            "tcp" => 6,
            "udp" => 17,
            "esp" => 50,
            "sctp" => 132,
            number => number.parse()?,
        }))
    }
}
