//! Checks the address ranges and the firewall rules.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::checker::{Checker, pool_path};
use crate::{FirewallPeer, FirewallRule, Pool, ProviderKind, Report, Role, syntax};

const PODS: &str = "network.podCIDR";
const SERVICES: &str = "network.serviceCIDR";
const NODES: &str = "network.nodeCIDR";

pub const RESERVED: [(Ipv4Net, &str); 4] = [
    (Ipv4Net::new_assert(Ipv4Addr::UNSPECIFIED, 8), "unspecified"),
    (Ipv4Net::new_assert(Ipv4Addr::new(127, 0, 0, 0), 8), "loopback"),
    (Ipv4Net::new_assert(Ipv4Addr::new(169, 254, 0, 0), 16), "link-local"),
    (Ipv4Net::new_assert(Ipv4Addr::new(224, 0, 0, 0), 4), "multicast"),
];

pub fn check(checker: &mut Checker) {
    disjoint_ranges(checker);
    range_sizes(checker);
    let firewall = &checker.spec.firewall;
    for (index, rule) in firewall.rules.iter().enumerate() {
        if checker.report.is_full() {
            break;
        }
        let path = |field| format!("firewall.rules[{index}].{field}");
        peer(checker, &rule.from, path("from"));
        peer(checker, &rule.to, path("to"));
        ports(checker, rule, [path("ports"), path("protocol")]);
    }
    let is_narrowed = !firewall.rules.is_empty() || checker.spans.get("firewall.apiAccess").is_some();
    if !firewall.enabled && is_narrowed && checker.spans.get("firewall.enabled").is_none() {
        checker
            .warning(&["firewall"], "the firewall is off by default on hosts, so these settings close nothing")
            .fix("set `enabled: true` under `firewall`");
    }
}

fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

fn disjoint_ranges(checker: &mut Checker) {
    let network = &checker.spec.network;
    let mut ranges = vec![(PODS, network.pod_cidr), (SERVICES, network.service_cidr)];
    if let Some(range) = network.node_cidr {
        ranges.push((NODES, range));
    }
    let spans = checker.spans;
    let describe =
        |path, range| format!("{path} {range}{}", if spans.get(path).is_some() { "" } else { " (not set here)" });
    for (index, &(path, range)) in ranges.iter().enumerate() {
        if let Some((reserved, what)) = RESERVED.iter().find(|(reserved, _)| overlap(*reserved, range)) {
            checker
                .error(&[path], format!("{path} {range} overlaps the {what} addresses, {reserved}"))
                .fix("use a part of 10.0.0.0/8, 172.16.0.0/12 or 192.168.0.0/16");
        }
        for &(other_path, other) in ranges[index + 1..].iter().filter(|(_, other)| overlap(range, *other)) {
            let mut candidates = (16..32).map(|second| Ipv4Net::new_assert(Ipv4Addr::new(172, second, 0, 0), 16));
            let free = candidates.find(|free| ranges.iter().all(|(_, taken)| !overlap(*free, *taken)));
            checker
                .error(
                    &[path, other_path],
                    format!("{} and {} overlap", describe(path, range), describe(other_path, other)),
                )
                .fix(free.map_or("move one of them".to_owned(), |free| format!("move one of them, such as to {free}")));
        }
    }
}

/// The longest prefix that holds `needed` blocks of prefix length `block`.
fn prefix_for(needed: u64, block: u8) -> u8 {
    block.saturating_sub(needed.next_power_of_two().ilog2() as u8)
}

fn range_sizes(checker: &mut Checker) {
    let spec = checker.spec;
    let counted =
        spec.pools.iter().enumerate().filter(|(index, _)| checker.is_valid_field(&pool_path(*index, "count")));
    let counted: Vec<&Pool> = counted.map(|(_, pool)| pool).collect();
    let nodes: u64 = counted.iter().map(|pool| u64::from(pool.max_nodes())).sum();

    pod_range_size(checker, &counted, nodes);

    let services = spec.network.service_cidr;
    if !(12..=28).contains(&services.prefix_len()) {
        let size = if services.prefix_len() < 12 { "large" } else { "small" };
        checker
            .error(&[SERVICES], format!("{SERVICES} {services} is too {size}"))
            .fix("use a range from a /12 to a /28");
    }

    // On `local`, the network, gateway and broadcast addresses and this machine's are reserved. Elsewhere, assume five,
    // as on AWS, which is the strictest cloud.
    let reserved = if spec.provider.kind() == ProviderKind::Local { 4 } else { 5 };
    let longest = prefix_for(nodes + reserved, 32);
    if let Some(range) = spec.network.node_cidr.filter(|range| range.prefix_len() > longest) {
        checker
            .error(&[NODES], format!("{NODES} {range} is too small for {nodes} nodes"))
            .fix(format!("use a /{longest} or a larger range"));
    }
}

fn pod_range_size(checker: &mut Checker, pools: &[&Pool], nodes: u64) {
    let network = &checker.spec.network;
    let pods = network.pod_cidr;
    let mask_size = network.mask_size();
    // A node's larger pod CIDR counts as several blocks of the default size.
    let blocks_in = |pool: &&Pool| u64::from(pool.max_nodes()) << (mask_size - network.prefix_length_for(pool));
    let blocks: u64 = pools.iter().map(blocks_in).sum();
    let longest = prefix_for(blocks, mask_size);
    if pods.prefix_len() > longest {
        let too_small = format!("{PODS} {pods} is too small for {nodes} nodes");
        let capacity = mask_size.checked_sub(pods.prefix_len()).map_or(0, |bits| 1u32 << bits);
        let (message, takes) = if blocks == nodes {
            (format!("{too_small}: it has room for {capacity}"), format!("a /{mask_size}"))
        } else {
            (format!("{too_small} with their `maxPods`"), format!("a /{mask_size} or more"))
        };
        let fix = format!("each node takes {takes}, so use a /{longest} or a larger range");
        checker.error(&[PODS, "pools"], message).fix(fix);
    } else if pods.prefix_len() < 8 || mask_size - pods.prefix_len() > 16 {
        let fix = format!("use at most a /{}", (mask_size - 16).max(8));
        checker.error(&[PODS], format!("{PODS} {pods} is too large for Kubernetes to divide among nodes")).fix(fix);
    }
}

fn peer(checker: &mut Checker, peer: &FirewallPeer, path: String) {
    let pools = &checker.spec.pools;
    match peer {
        // A pool with an invalid name has an empty one, and may be the pool that the rule refers to.
        FirewallPeer::Pool(name) if pools.iter().all(|pool| pool.name != *name && !pool.name.is_empty()) => {
            // Finding a suggestion among thousands of pools is slow, so skip it if the error will not be shown.
            let shown = if checker.report.errors().count() < Report::MAX_SHOWN { pools.as_slice() } else { &[] };
            let names = shown.iter().map(|pool| pool.name.as_str()).chain(Role::ALL.iter().map(|role| role.as_str()));
            let fix = syntax::choose(name, &names.collect::<Vec<_>>());
            if checker.is_valid_field("pools") {
                let name = syntax::quoted(name);
                checker.error(&[&path], format!("{path}: there is no pool or role {name}")).fix(fix);
            }
        }
        FirewallPeer::Role(role)
            if checker.spec.pool(role.as_str()).is_some()
                && pools.iter().any(|pool| (pool.role == *role) != (pool.name == role.as_str())) =>
        {
            checker
                .error(&[&path], format!("{path}: `{role}` is both a role and a pool, and their nodes differ"))
                .fix("give the pool another name");
        }
        _ => {}
    }
}

fn ports(checker: &mut Checker, rule: &FirewallRule, paths: [String; 2]) {
    let FirewallRule { name, protocol, .. } = rule;
    match (protocol.has_ports(), rule.ports) {
        (true, None) => checker
            .error(&paths, format!("the {protocol} rule `{name}` has no `ports`"))
            .fix("add `ports: 5432`, or `ports: 1-65535` for all"),
        (false, Some(_)) => {
            checker.error(&paths, format!("the rule `{name}` has ports, but {protocol} has none")).fix("remove `ports`")
        }
        _ => return,
    };
}
