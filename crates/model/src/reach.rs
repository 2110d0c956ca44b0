//! Whether the firewall lets one connection through, and why.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr};

use ipnet::Ipv4Net;
use keelyard_spec::{Pool, Protocol, Role, suggest};
use serde::Serialize;

use crate::site::host_address;
use crate::{Blueprint, Nodes, Sender, Site};

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Verdict {
    pub open: bool,
    pub why: String,
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", if self.open { "open" } else { "closed" }, self.why)
    }
}

/// A question that names something that is not there.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct BadQuestion(String);

/// Reads `5432` or `6081/udp`. `icmp` and `ipip` stand alone, and get port 0.
pub fn parse_port(text: &str) -> Result<(u16, Protocol), BadQuestion> {
    let (number, protocol) = text.split_once('/').unwrap_or((text, "tcp"));
    match (text.parse::<Protocol>(), number.parse::<u16>(), protocol.parse::<Protocol>()) {
        (Ok(protocol), ..) if !protocol.has_ports() => Ok((0, protocol)),
        (_, Ok(port @ 1..), Ok(protocol)) if protocol.has_ports() => Ok((port, protocol)),
        _ => Err(BadQuestion(format!("{text:?} is not a port: write a number from 1 to 65535, as in 5432 or 53/udp"))),
    }
}

/// Who opens the connection.
struct Caller<'a> {
    pool: Option<&'a Pool>,
    /// Whether it is a node or a pod.
    inside: bool,
    /// Every address that it may have. Empty when they are not known.
    addresses: Vec<Ipv4Net>,
}

impl Caller<'_> {
    fn is(&self, sender: &Sender) -> bool {
        match sender {
            Sender::Nodes(Nodes::All) => self.inside,
            Sender::Nodes(nodes) => self.pool.is_some_and(|pool| nodes.include(&pool.name, pool.role)),
            Sender::Range(range) if range.prefix_len() == 0 => true,
            Sender::Range(range) => !self.addresses.is_empty() && self.addresses.iter().all(|own| range.contains(own)),
        }
    }
}

impl Blueprint {
    /// Whether `from`, a pool or an address, may connect to the nodes of the pool `to`. A pool includes its pods.
    ///
    /// `to` may also be an address that nodes share: a load balancer's, or the API's.
    pub fn reach(&self, from: &str, to: &str, port: u16, protocol: Protocol) -> Result<Verdict, BadQuestion> {
        self.reach_at(None, from, to, port, protocol)
    }

    /// As [`Self::reach`]. With a site, it also knows the addresses of the nodes and their pods.
    pub fn reach_at(
        &self,
        site: Option<&Site>,
        from: &str,
        to: &str,
        port: u16,
        protocol: Protocol,
    ) -> Result<Verdict, BadQuestion> {
        let caller = match from.parse() {
            Ok(IpAddr::V4(address)) => self.caller_at(address, site),
            Ok(IpAddr::V6(_)) => {
                return Err(BadQuestion(format!("{from} is an IPv6 address, and flows are IPv4 only")));
            }
            Err(_) => self.caller_in(self.named_pool(from)?, site),
        };
        let shared_address = to.parse().ok();
        if let Some(verdict) = shared_address.and_then(|address| self.reach_load_balancer(site, address)) {
            return Ok(verdict);
        }
        // The node that holds the API's address treats it as its own.
        let is_api_vip = shared_address.is_some() && shared_address == self.spec().api_vip();
        let holders = self.spec().pools.iter().find(|pool| is_api_vip && pool.role == Role::ControlPlane);
        let target = holders.map_or_else(|| self.named_pool(to), Ok)?;
        if !self.spec().firewall.enabled {
            return Ok(Verdict { open: true, why: "firewall.enabled is false, so keelyard closes nothing".to_owned() });
        }
        let fitting = self
            .flows()
            .iter()
            .filter(|flow| flow.to.include(&target.name, target.role) && flow.carries(protocol, port));
        let (open, others): (Vec<_>, Vec<_>) = fitting.partition(|flow| caller.is(&flow.from));
        if let Some(flow) = open.first() {
            return Ok(Verdict { open: true, why: flow.to_string() });
        }
        let traffic = if protocol.has_ports() { format!("{port}/{protocol}") } else { protocol.to_string() };
        let mut why = format!("no flow lets {from} reach {to} on {traffic}");
        if !others.is_empty() {
            let senders: Vec<String> = others.iter().map(|flow| format!("{} ({})", flow.from, flow.reason())).collect();
            why += &format!("; it is open only to {}", senders.join(", "));
        }
        Ok(Verdict { open: false, why })
    }

    fn named_pool(&self, name: &str) -> Result<&Pool, BadQuestion> {
        self.spec().pool(name).ok_or_else(|| {
            let names: Vec<&str> = self.pools().iter().map(|pool| pool.name.as_str()).collect();
            let hint = match suggest(name, names.iter().copied()) {
                Some(near) => format!("did you mean {near}?"),
                None => format!("the pools are {}", names.join(", ")),
            };
            BadQuestion(format!("there is no pool named {name:?}; {hint}"))
        })
    }

    fn caller_in<'a>(&self, pool: &'a Pool, site: Option<&Site>) -> Caller<'a> {
        let addresses = match site {
            Some(site) => {
                site.nodes.iter().filter(|node| node.pool == pool.name).map(|node| node.address.into()).collect()
            }
            None if pool.hosts.is_empty() => self.spec().network.node_cidr.into_iter().collect(),
            None => {
                let known: Option<_> = pool.hosts.iter().map(|host| host_address(host).map(Ipv4Net::from)).collect();
                known.unwrap_or_default()
            }
        };
        Caller { pool: Some(pool), inside: true, addresses }
    }

    fn caller_at(&self, address: Ipv4Addr, site: Option<&Site>) -> Caller<'_> {
        let spec = self.spec();
        let is_pod_of = |range: Ipv4Net| self.knows_pod_ranges() && range.contains(&address);
        let mut nodes = site.into_iter().flat_map(|site| &site.nodes);
        if let Some(node) = nodes.find(|node| node.address == address || is_pod_of(node.pod_range)) {
            return Caller { pool: spec.pool(&node.pool), inside: true, addresses: vec![node.address.into()] };
        }
        let pool = spec.pools.iter().find(|pool| pool.hosts.iter().any(|host| host_address(host) == Some(address)));
        let is_guest = site.is_some_and(|site| site.guests.iter().any(|guest| guest.address == address));
        let inside = pool.is_some() || is_guest || spec.network.pod_cidr.contains(&address);
        Caller { pool, inside, addresses: vec![address.into()] }
    }
}
