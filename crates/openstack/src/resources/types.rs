//! Each kind's fields.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_engine::Key;
use serde::Serialize;

use super::{API, kind};

/// A server's metadata; on all else, tags of the form `key=value`.
pub type Labels = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(untagged)]
pub enum Ref {
    /// A resource of the cluster, by its part.
    Own(String),
    /// Something of the user's, by its id.
    Lent(String),
}

impl Ref {
    pub fn key(&self, kind: &str) -> Option<Key> {
        if let Self::Own(part) = self { Some(Key::new(kind, part)) } else { None }
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    pub name: String,
    pub labels: Labels,
    pub range: Ipv4Net,
    /// The first and the last address of what Neutron hands out by itself. No node's address is among them.
    pub dynamic: Vec<(Ipv4Addr, Ipv4Addr)>,
    pub dns_servers: Vec<Ipv4Addr>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Router {
    pub name: String,
    pub labels: Labels,
    pub external_network: Option<String>,
}

/// Joins the router and the subnet.
#[derive(Clone, Debug, Serialize)]
pub struct Interface {}

#[derive(Clone, Debug, Serialize)]
pub struct Group {
    pub name: String,
    pub labels: Labels,
}

/// It holds a node's address while its server is replaced.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Port {
    pub name: String,
    pub labels: Labels,
    pub network: Ref,
    pub subnet: Ref,
    pub address: Ipv4Addr,
    /// Without those that the cloud controller adds.
    pub security_groups: BTreeSet<Ref>,
    /// The ranges that it may send from, besides its own address.
    pub allowed_sources: BTreeSet<String>,
    pub port_security: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct FloatingIp {
    pub labels: Labels,
    pub network: String,
    pub target: Option<Target>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub enum Target {
    Port(String),
    Balancer,
}

impl Target {
    pub fn key(&self) -> Key {
        match self {
            Self::Port(part) => Key::new(kind::PORT, part),
            Self::Balancer => Key::new(kind::BALANCER, API),
        }
    }
}

impl From<Target> for String {
    fn from(target: Target) -> Self {
        target.key().to_string()
    }
}

#[derive(Clone, Debug, Serialize)]
pub struct ServerGroup {
    /// All that tells whose it is: it has neither a description nor tags.
    #[serde(skip)]
    pub name: String,
    pub policy: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    pub name: String,
    pub labels: Labels,
    #[serde(skip)]
    pub pool: String,
    pub flavor: String,
    pub image: String,
    pub boot_volume: Option<Volume>,
    pub zone: Option<String>,
    pub group: Option<String>,
    pub has_port: bool,
    /// A digest of what the user data is made from. Only an admin can read that back.
    pub login: String,
    #[serde(skip)]
    pub user_data: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Volume {
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Balancer {
    pub name: String,
    /// `None` if they are not compared.
    pub labels: Option<Labels>,
    pub subnet: Ref,
    /// Not compared: Octavia may answer with another name for the same one.
    #[serde(skip)]
    pub provider: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct Pool {
    pub name: String,
    pub algorithm: String,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    pub name: String,
    pub port: u16,
    pub pool: Option<String>,
    /// With none, it is open to all.
    pub allowed_ranges: BTreeSet<String>,
    pub idle_milliseconds: u64,
}

/// A check that opens a TCP connection.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Monitor {
    pub name: String,
    pub every_seconds: u64,
    pub timeout_seconds: u64,
    pub tries: u64,
}

#[derive(Clone, Debug, Serialize)]
pub struct Member {
    pub name: String,
    pub subnet: Ref,
    pub address: Ipv4Addr,
    pub port: u16,
}

impl Member {
    /// All that Octavia tells members apart by.
    pub fn part(&self) -> String {
        format!("{}:{}", self.address, self.port)
    }
}
