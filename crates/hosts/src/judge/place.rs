//! Where the other nodes and the firewall find a host.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use keelyard_model::ports;
use keelyard_spec::{Network, Node, Protocol};

use crate::facts::Facts;

/// The address for a node that has none yet, or the fault.
pub fn address(node: &Node, facts: &Facts, network: &Network) -> Result<Ipv4Addr, String> {
    let own = || match facts.addresses.as_slice() {
        [] => "none".to_owned(),
        all => Vec::from_iter(all.iter().map(|(address, _)| address.to_string())).join(", "),
    };
    let address = match node.host.as_ref().and_then(|host| host.internal_address) {
        Some(given) if facts.has_address(given) => given,
        Some(given) => return Err(format!("it does not have the `internalAddress` {given}; it has {}", own())),
        None => likeliest(facts).ok_or_else(|| {
            format!("its IPv4 address for the other nodes is unclear (it has {}); give `internalAddress`", own())
        })?,
    };
    let ranges = [("network.podCIDR", network.pod_cidr), ("network.serviceCIDR", network.service_cidr)];
    match ranges.into_iter().find(|(_, range)| range.contains(&address)) {
        Some((field, range)) => Err(format!(
            "its address {address} is inside {field} {range}; set that to a range that your network does not use"
        )),
        None => Ok(address),
    }
}

fn likeliest(facts: &Facts) -> Option<Ipv4Addr> {
    if let Some(IpAddr::V4(address)) = facts.arrival.address.map(|address| address.to_canonical())
        && facts.has_address(address)
    {
        return Some(address);
    }
    let on_default_route = facts.addresses.iter().find(|(_, link)| Some(link) == facts.default_link.as_ref());
    let only = facts.addresses.first().filter(|_| facts.addresses.len() == 1);
    on_default_route.or(only).map(|(address, _)| *address)
}

/// The port that keelyard came in by, which a router may have changed, and every other that sshd has open.
pub fn ssh_ports(facts: &Facts) -> Vec<u16> {
    let others = facts.listeners.iter().filter(|listener| {
        listener.protocol == Protocol::Tcp
            && listener.program.as_deref() == Some("sshd")
            && !listener.address.is_some_and(|address| address.is_loopback())
    });
    let used = facts.arrival.port.unwrap_or(ports::SSH.port);
    others.map(|listener| listener.port).chain([used]).collect::<BTreeSet<_>>().into_iter().collect()
}
