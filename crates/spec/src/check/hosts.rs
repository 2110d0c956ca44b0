//! Checks the machines of the provider `hosts`.

use std::net::Ipv4Addr;

use super::checker::{Checker, pool_path};
use crate::{Host, ProviderSpec};

pub fn check(checker: &mut Checker) {
    let spec = checker.spec;
    let ProviderSpec::Hosts(provider) = &spec.provider else { return };
    let mut hosts: Vec<(&Host, String)> = Vec::new();
    for (index, pool) in spec.pools.iter().enumerate() {
        if pool.count as usize != pool.hosts.len() {
            let message = format!("pool `{}` has count {} but lists {} hosts", pool.name, pool.count, pool.hosts.len());
            checker.error(&["count", "hosts"].map(|field| pool_path(index, field)), message).fix("remove `count`");
        }
        let listed = pool.hosts.iter().enumerate().map(|(n, host)| (host, pool_path(index, &format!("hosts[{n}]"))));
        hosts.extend(listed.filter(|(host, _)| !host.address.is_empty()));
    }

    // One address can lead to several machines, through other ports or jump hosts.
    let route = |host: &Host| {
        let jump = host.jump.clone().or(provider.jump.clone());
        (host.address.to_ascii_lowercase(), host.port.or(provider.port).unwrap_or(22), jump)
    };
    let routes = hosts.iter().map(|(host, path)| (route(host), format!("{path}.address")));
    checker.require_unique(
        routes,
        |(address, ..)| format!("the host {address} is listed twice"),
        "a machine is one node: remove one",
    );
    let mut seen = std::collections::HashSet::new();
    hosts.retain(|(host, _)| seen.insert(route(host)));

    checker.require_unique(
        hosts.iter().map(|(host, path)| (&host.name, format!("{path}.name"))),
        |name| format!("two hosts have the same node name, `{name}`"),
        "give each its own `name`; names are lower-cased, so case does not tell them apart",
    );
    checker.require_unique(
        hosts.iter().filter_map(|(host, path)| Some((host.internal_address?, format!("{path}.internalAddress")))),
        |address| format!("two hosts have the same internal address, {address}"),
        "give each the address that the other nodes reach it at",
    );
    for (host, path) in hosts {
        outside_cluster_ranges(checker, host, &path);
    }
}

fn outside_cluster_ranges(checker: &mut Checker, host: &Host, path: &str) {
    let network = &checker.spec.network;
    let addresses = [("address", host.address.parse::<Ipv4Addr>().ok()), ("internalAddress", host.internal_address)];
    for (field, address) in addresses {
        let Some(address) = address else { continue };
        for (name, range) in [("network.podCIDR", network.pod_cidr), ("network.serviceCIDR", network.service_cidr)] {
            if range.contains(&address) {
                checker
                    .error(&[&format!("{path}.{field}"), name], format!("the host {address} is inside {name} {range}"))
                    .fix(format!("set {name} to a range that your network does not use"));
            }
        }
    }
}
