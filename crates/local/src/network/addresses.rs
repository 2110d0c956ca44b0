//! Chooses a cluster's node range and each node's address, without I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use anyhow::{Context, Result, bail};
use ipnet::Ipv4Net;
use keelyard_spec::LoadBalancer;

/// The pool from which a node range is picked when the spec names none.
pub const POOL: Ipv4Net = Ipv4Net::new_assert(Ipv4Addr::new(10, 200, 0, 0), 14);

pub fn nth(range: Ipv4Net, offset: u32) -> Ipv4Addr {
    u32::from(range.network()).saturating_add(offset).into()
}

/// This machine's own address in the node range.
pub fn host(range: Ipv4Net) -> Ipv4Addr {
    nth(range, 1)
}

pub fn gateway(range: Ipv4Net) -> Ipv4Addr {
    nth(range, 2)
}

/// Derives a MAC address that is the same at each start, so that neighbours' ARP caches stay valid.
pub fn mac(address: Ipv4Addr) -> String {
    address.octets().iter().fold("02:6b".to_owned(), |mac, byte| format!("{mac}:{byte:02x}"))
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// The free ranges of the pool. Each id starts elsewhere, so that a new cluster seldom gets a former one's addresses.
pub fn candidates(id: &str, taken: &[Ipv4Net]) -> Vec<Ipv4Net> {
    let mut all: Vec<_> = POOL.subnets(24).into_iter().flatten().collect();
    let start = u64::from_str_radix(id, 16).unwrap_or(0) % all.len().max(1) as u64;
    all.rotate_left(start as usize);
    all.retain(|range| !taken.iter().any(|other| overlap(*range, *other)));
    all
}

/// Returns an address for each name: the one that it already has, or else the lowest free one.
pub fn assign(range: Ipv4Net, names: &[&str], assigned: &BTreeMap<String, Ipv4Addr>) -> Result<Vec<Ipv4Addr>> {
    let used: BTreeSet<_> = assigned.values().collect();
    let mut free = range.hosts().filter(|address| *address > gateway(range) && !used.contains(address));
    let address = |name: &&str| {
        assigned.get(*name).copied().or_else(|| free.next()).with_context(|| {
            format!("{range} has no address left for {name}: use fewer nodes, or a new cluster with a wider nodeCIDR")
        })
    };
    names.iter().map(address).collect()
}

/// Nodes keep their addresses when others leave, so they may have higher ones than the spec alone tells.
pub fn check_load_balancer_overlap<'a>(
    nodes: impl Iterator<Item = &'a Ipv4Addr>,
    load_balancer: &LoadBalancer,
) -> Result<()> {
    if !load_balancer.enabled {
        return Ok(());
    }
    for node in nodes {
        if let Some(range) = load_balancer.addresses.iter().find(|range| range.contains(*node)) {
            bail!("network.loadBalancer.addresses {range} includes the node address {node}: choose higher addresses");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn net(text: &str) -> Ipv4Net {
        text.parse().unwrap()
    }

    #[test]
    fn candidates_avoid_wider_and_narrower_ranges_and_wrap_around() {
        let free = candidates("0000000003ff", &[net("10.200.0.0/16"), net("10.201.0.7/32")]);
        assert_eq!((free.len(), free[0], free[1]), (1024 - 257, net("10.203.255.0/24"), net("10.201.1.0/24")));
        assert_eq!(candidates("0000000003ff", &[net("10.0.0.0/8")]), []);
    }

    #[test]
    fn a_node_keeps_its_address_and_so_does_one_that_is_leaving() {
        let range = net("10.1.0.0/29");
        let assigned = BTreeMap::from([("b".to_owned(), nth(range, 6)), ("leaving".to_owned(), nth(range, 3))]);
        assert_eq!(assign(range, &["a", "b", "c"], &assigned).unwrap(), [4, 6, 5].map(|last| nth(range, last)));
        let error = assign(range, &["a", "b", "c", "d"], &assigned).unwrap_err().to_string();
        assert!(error.contains("no address left for d") && error.contains("nodeCIDR"), "{error}");
    }
}
