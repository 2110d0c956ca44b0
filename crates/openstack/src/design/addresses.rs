//! The nodes' addresses. In the cluster's own subnet, the lower half is for the router and the nodes, and the upper
//! half is Neutron's.

use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use aws_lc_rs::digest::{SHA256, digest};
use ipnet::Ipv4Net;
use keelyard_spec::Spec;

pub fn own_range(spec: &Spec) -> Result<Ipv4Net> {
    spec.network.node_cidr.context("the spec has no network.nodeCIDR")
}

fn halves(range: Ipv4Net) -> Result<(Ipv4Net, Ipv4Net)> {
    let mut halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    match (halves.next(), halves.next()) {
        (Some(lower), Some(upper)) if range.prefix_len() <= 28 => Ok((lower, upper)),
        _ => bail!("network.nodeCIDR {range} is too small for OpenStack; use a /28 or a larger range"),
    }
}

pub fn for_nodes(range: Ipv4Net) -> Result<impl Iterator<Item = Ipv4Addr>> {
    let (lower, _) = halves(range)?;
    // The first address is the router's.
    Ok(lower.hosts().skip(1))
}

/// Stands for the address that Neutron will choose for this node: see [`keelyard_cloud::is_placeholder`].
///
/// It depends on the name, so that it is not one that state still has for another node.
pub fn placeholder(node: &str, is_taken: impl Fn(Ipv4Addr) -> bool) -> Ipv4Addr {
    let hash = digest(&SHA256, node.as_bytes());
    let mut number = hash.as_ref().iter().take(3).fold(0, |number, byte| (number << 8) | u32::from(*byte));
    while is_taken(number.into()) {
        number = (number + 1) % (1 << 24);
    }
    number.into()
}

/// The first and the last address for DHCP servers and load balancers.
pub fn dynamic(range: Ipv4Net) -> Result<(Ipv4Addr, Ipv4Addr)> {
    let (_, upper) = halves(range)?;
    Ok((upper.network(), (u32::from(upper.broadcast()) - 1).into()))
}
