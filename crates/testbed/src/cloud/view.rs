//! The resources that a fake cloud has, in a form that is the same for every cloud.

use std::collections::BTreeSet;
use std::net::{Ipv4Addr, SocketAddrV4};

use anyhow::Result;
use ipnet::Ipv4Net;

/// Reads a fake cloud's resources. It is called twice a second, so a cloud that is slow to read should cache them.
pub trait Source: Send + 'static {
    fn observe(&mut self) -> Result<CloudView>;
}

impl<F: FnMut() -> Result<CloudView> + Send + 'static> Source for F {
    fn observe(&mut self) -> Result<CloudView> {
        self()
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct CloudView {
    /// The running instances.
    pub instances: Vec<Instance>,
    pub balancers: Vec<LoadBalancer>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Instance {
    /// An id that is never reused.
    pub id: String,
    /// The host name that cloud-init is given.
    pub hostname: String,
    /// The names under which the cloud's controller would know its Node.
    pub node_names: Vec<String>,
    pub provider_id: String,
    pub zone: Option<String>,
    pub address: Ipv4Addr,
    /// The user reaches a machine at this address only.
    pub public_address: Option<Ipv4Addr>,
    pub user_data: Vec<u8>,
    /// What [`IngressPeer::Group`] refers to: security groups, network tags or service accounts.
    pub groups: Vec<String>,
    /// The traffic that is allowed in. Everything else is dropped.
    pub ingress: Vec<IngressRule>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct IngressRule {
    /// The IP protocol's number, or `None` for any.
    pub protocol: Option<u8>,
    /// The first and the last port, or `None` for all. Only TCP, UDP and SCTP have ports.
    pub ports: Option<(u16, u16)>,
    pub from: IngressPeer,
}

#[derive(Clone, Debug, PartialEq)]
pub enum IngressPeer {
    Range(Ipv4Net),
    /// The instances in this group, and whatever comes from or through a balancer in it.
    Group(String),
}

/// One TCP port of a load balancer.
#[derive(Clone, Debug, PartialEq)]
pub struct LoadBalancer {
    /// A DNS name, which resolves for the user and on the machines.
    pub name: Option<String>,
    pub address: SocketAddrV4,
    /// Whether the user can reach it. The machines always can, a public one from their public address or the NAT's.
    pub is_public: bool,
    pub groups: Vec<String>,
    /// `None` if it has no rules of its own.
    pub ingress: Option<Vec<IngressRule>>,
    /// Only the targets that pass the health check get connections.
    pub targets: Vec<SocketAddrV4>,
    /// The source address of its health checks, which the targets' rules must allow.
    pub own_address: Ipv4Addr,
    /// Whether targets see the client's address, and not `own_address`. A target then cannot reach itself this way.
    pub keeps_client_address: bool,
    pub check: HealthCheck,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthCheck {
    /// The port to check, or `None` for the target's port.
    pub port: Option<u16>,
    /// A scheme and a path that must answer 200. With `None`, a connection is enough.
    pub page: Option<(String, String)>,
}

/// The health check of one target.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct HealthProbe {
    pub from: Ipv4Addr,
    pub to: SocketAddrV4,
    pub page: Option<(String, String)>,
}

impl HealthProbe {
    pub fn of(balancer: &LoadBalancer, target: &SocketAddrV4) -> Self {
        let to = SocketAddrV4::new(*target.ip(), balancer.check.port.unwrap_or(target.port()));
        Self { from: balancer.own_address, to, page: balancer.check.page.clone() }
    }

    pub fn all(view: &CloudView) -> BTreeSet<Self> {
        view.balancers.iter().flat_map(|one| one.targets.iter().map(|target| Self::of(one, target))).collect()
    }
}

impl IngressRule {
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
