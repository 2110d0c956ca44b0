//! Whether the firewall lets one connection through, and why.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use keelyard_spec::{Pool, Protocol, Role, suggest};
use serde::Serialize;

use crate::cluster_facts::host_address;
use crate::load_balancer::ACCESS_DESCRIPTION;
use crate::{Blueprint, ClusterFacts, FlowSource, NodeScope};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Reachability {
    pub open: bool,
    pub why: String,
}

impl fmt::Display for Reachability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.open { "open" } else { "closed" }, self.why)
    }
}

/// A query names a pool, an address or a port that is not valid.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct InvalidQuery(String);

/// Reads `5432` or `6081/udp`. `icmp` and `ipip` stand alone, and get port 0.
pub fn parse_port(text: &str) -> Result<(u16, Protocol), InvalidQuery> {
    let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    match (text.parse::<Protocol>(), number.parse::<u16>(), protocol.parse::<Protocol>()) {
        (Ok(protocol), ..) if !protocol.has_ports() => Ok((0, protocol)),
        (_, Ok(port @ 1..), Ok(protocol)) if protocol.has_ports() => Ok((port, protocol)),
        _ => Err(InvalidQuery(format!("{text:?} is not a port: write a number from 1 to 65535, as in 5432 or 53/udp"))),
    }
}

/// Who opens the connection.
struct Caller<'a> {
    pool: Option<&'a Pool>,
    /// Whether the caller is a node or a pod.
    is_in_cluster: bool,
    /// Every address that the caller may have. There are none if they are not known.
    addresses: Vec<Ipv4Net>,
}

impl Caller<'_> {
    fn is(&self, source: &FlowSource) -> bool {
        match source {
            FlowSource::Nodes(NodeScope::All) => self.is_in_cluster,
            FlowSource::Nodes(nodes) => self.pool.is_some_and(|pool| nodes.includes(&pool.name, pool.role)),
            FlowSource::Range(range) if range.prefix_len() == 0 => true,
            FlowSource::Range(range) => {
                !self.addresses.is_empty() && self.addresses.iter().all(|own| range.contains(own))
            }
        }
    }
}

impl Blueprint {
    /// Whether `from`, a pool or an address, may connect to the nodes of the pool `to`. A pool includes its pods.
    ///
    /// `to` may also be an address that nodes share: a load balancer's, or the API's.
    pub fn reach(&self, from: &str, to: &str, port: u16, protocol: Protocol) -> Result<Reachability, InvalidQuery> {
        self.reach_at(None, from, to, port, protocol)
    }

    /// Like [`Self::reach`]. With the cluster's facts, it also knows the addresses of the nodes and their pods.
    pub fn reach_at(
        &self,
        facts: Option<&ClusterFacts>,
        from: &str,
        to: &str,
        port: u16,
        protocol: Protocol,
    ) -> Result<Reachability, InvalidQuery> {
        let caller = match from.parse() {
            Ok(IpAddr::V4(address)) => self.caller_at(address, facts),
            Ok(IpAddr::V6(_)) => {
                return Err(InvalidQuery(format!("{from} is an IPv6 address, and flows are IPv4 only")));
            }
            Err(_) => self.caller_in(self.named_pool(from)?, facts),
        };
        let shared_address: Option<Ipv4Addr> = to.parse().ok();
        if let Some(address) = shared_address
            && self.is_load_balancer_address(facts, address)
        {
            let why = format!("{address} is for load balancers, so it is only {ACCESS_DESCRIPTION}");
            return Ok(Reachability { open: true, why });
        }
        // The control-plane node that holds the API's virtual IP treats it as its own address.
        let is_api_vip = shared_address.is_some() && shared_address == self.spec().api_vip();
        let control_plane = self.spec().pools.iter().find(|pool| pool.role == Role::ControlPlane);
        let target = match control_plane {
            Some(pool) if is_api_vip => pool,
            _ => self.named_pool(to)?,
        };
        if !self.spec().firewall.enabled {
            return Ok(Reachability {
                open: true,
                why: "firewall.enabled is false, so keelyard closes nothing".to_owned(),
            });
        }
        let matching = self
            .flows()
            .iter()
            .filter(|flow| flow.to.includes(&target.name, target.role) && flow.carries(protocol, port));
        let (open, others): (Vec<_>, Vec<_>) = matching.partition(|flow| caller.is(&flow.from));
        if let Some(flow) = open.first() {
            return Ok(Reachability { open: true, why: flow.to_string() });
        }
        let traffic = if protocol.has_ports() { format!("{port}/{protocol}") } else { protocol.to_string() };
        let mut why = format!("no flow lets {from} reach {to} on {traffic}");
        if !others.is_empty() {
            let sources: Vec<String> = others.iter().map(|flow| format!("{} ({})", flow.from, flow.reason())).collect();
            why += &format!("; it is open only to {}", sources.join(", "));
        }
        Ok(Reachability { open: false, why })
    }

    fn named_pool(&self, name: &str) -> Result<&Pool, InvalidQuery> {
        self.spec().pool(name).ok_or_else(|| {
            let names: Vec<&str> = self.pools().iter().map(|pool| pool.name.as_str()).collect();
            let hint = match suggest(name, names.iter().copied()) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("the pools are {}", names.join(", ")),
            };
            InvalidQuery(format!("there is no pool named {name:?}; {hint}"))
        })
    }

    fn caller_in<'a>(&self, pool: &'a Pool, facts: Option<&ClusterFacts>) -> Caller<'a> {
        let addresses = match facts {
            Some(facts) => {
                facts.nodes.iter().filter(|node| node.pool == pool.name).map(|node| node.address.into()).collect()
            }
            None if pool.hosts.is_empty() => self.spec().network.node_cidr.into_iter().collect(),
            None => {
                let known: Option<_> = pool.hosts.iter().map(|host| host_address(host).map(Ipv4Net::from)).collect();
                known.unwrap_or_default()
            }
        };
        Caller { pool: Some(pool), is_in_cluster: true, addresses }
    }

    fn caller_at(&self, address: Ipv4Addr, facts: Option<&ClusterFacts>) -> Caller<'_> {
        let spec = self.spec();
        let is_pod_of = |range: Ipv4Net| self.knows_pod_ranges() && range.contains(&address);
        let mut nodes = facts.into_iter().flat_map(|facts| &facts.nodes);
        if let Some(node) = nodes.find(|node| node.address == address || is_pod_of(node.pod_range)) {
            return Caller { pool: spec.pool(&node.pool), is_in_cluster: true, addresses: vec![node.address.into()] };
        }
        let pool = spec.pools.iter().find(|pool| pool.hosts.iter().any(|host| host_address(host) == Some(address)));
        let is_unmanaged_node =
            facts.is_some_and(|facts| facts.unmanaged_nodes.iter().any(|node| node.address == address));
        let is_in_cluster = pool.is_some() || is_unmanaged_node || spec.network.pod_cidr.contains(&address);
        Caller { pool, is_in_cluster, addresses: vec![address.into()] }
    }
}
