//! Chooses a host's node address, and finds the SSH ports that the firewall must keep open.

use std::collections::BTreeSet;
use std::net::{IpAddr, Ipv4Addr};

use keelyard_model::ports;
use keelyard_spec::{DesiredNode, Network, Protocol};

use crate::facts::HostFacts;

/// Chooses the address of a new node. The error is a message for the user.
pub fn choose(node: &DesiredNode, facts: &HostFacts, network: &Network) -> Result<Ipv4Addr, String> {
    let all_addresses = || match facts.addresses.as_slice() {
        [] => "none".to_owned(),
        all => Vec::from_iter(all.iter().map(|(address, _)| address.to_string())).join(", "),
    };
    let address = match node.host.as_ref().and_then(|host| host.internal_address) {
        Some(configured) if facts.has_address(configured) => configured,
        Some(configured) => {
            return Err(format!("it does not have the `internalAddress` {configured}; it has {}", all_addresses()));
        }
        None => detect(facts).ok_or_else(|| {
            format!(
                "its IPv4 address for the other nodes is unclear (it has {}); give `internalAddress`",
                all_addresses()
            )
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

fn detect(facts: &HostFacts) -> Option<Ipv4Addr> {
    if let Some(IpAddr::V4(address)) = facts.arrival.address.map(|address| address.to_canonical())
        && facts.has_address(address)
    {
        return Some(address);
    }
    let on_default_route = facts.addresses.iter().find(|(_, link)| Some(link) == facts.default_link.as_ref());
    let only = match facts.addresses.as_slice() {
        [only] => Some(only),
        _ => None,
    };
    on_default_route.or(only).map(|(address, _)| *address)
}

/// The port on which keelyard's connection arrived, which NAT may have changed, and every other port on which sshd
/// listens.
pub fn ssh_ports(facts: &HostFacts) -> Vec<u16> {
    let others = facts.listeners.iter().filter(|listener| {
        listener.protocol == Protocol::Tcp
            && listener.process.as_deref() == Some("sshd")
            && !listener.address.is_some_and(|address| address.is_loopback())
    });
    let used = facts.arrival.port.unwrap_or(ports::SSH.port);
    others.map(|listener| listener.port).chain([used]).collect::<BTreeSet<_>>().into_iter().collect()
}
