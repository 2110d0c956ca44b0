//! The cluster's own subnet: its lower half is for the router and the nodes, and its upper half is Neutron's.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_spec::Spec;

pub fn own_range(spec: &Spec) -> Result<Ipv4Net> {
    spec.network.node_cidr.context("the spec has no network.nodeCIDR")
}

fn halves(range: Ipv4Net) -> Result<(Ipv4Net, Ipv4Net)> {
    let mut halves = range.subnets(range.prefix_len() + 1).into_iter().flatten();
    let both = halves.next().zip(halves.next()).filter(|_| range.prefix_len() <= 28);
    both.with_context(|| format!("network.nodeCIDR {range} is too small for OpenStack; use a /28 or a larger range"))
}

pub fn for_nodes(range: Ipv4Net) -> Result<impl Iterator<Item = Ipv4Addr>> {
    Ok(halves(range)?.0.hosts().skip(1))
}

/// The first and the last address for DHCP servers and load balancers.
pub fn dynamic(range: Ipv4Net) -> Result<(Ipv4Addr, Ipv4Addr)> {
    let (_, upper) = halves(range)?;
    Ok((upper.network(), (u32::from(upper.broadcast()) - 1).into()))
}
