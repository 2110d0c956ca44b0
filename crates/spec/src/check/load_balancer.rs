//! Checks the addresses that move between nodes: those of Services, and the API's virtual IP.

use std::net::Ipv4Addr;

use super::checker::{Checker, pool_path};
use super::network::RESERVED;
use crate::{AddressRange, ProviderKind};

const ENABLED: &str = "network.loadBalancer.enabled";
const ADDRESSES: &str = "network.loadBalancer.addresses";
const NODES: &str = "network.nodeCIDR";
const API_VIP: &str = "provider.hosts.apiVIP";
const PORTS: &str = "provider.local.ports";

/// A range of addresses that is already in use.
struct UsedRange {
    range: AddressRange,
    owner: String,
    /// The field that sets the range, or an empty string for a reserved range.
    path: String,
}

pub fn check(checker: &mut Checker) {
    let spec = checker.spec;
    let settings = &spec.network.load_balancer;
    let provider = spec.provider.kind();
    local_ports(checker);
    if provider.is_cloud() {
        if settings.enabled {
            checker
                .error(&["network.loadBalancer"], format!("on {provider}, the cloud provides the load balancers"))
                .fix("remove `network.loadBalancer`");
        }
        return;
    }
    if provider == ProviderKind::Hosts && settings.enabled && settings.addresses.is_empty() {
        checker
            .error(&[ENABLED, ADDRESSES], "on hosts, load balancers need addresses")
            .fix("add `addresses: [192.0.2.200-192.0.2.220]`, with free addresses of the hosts' network");
    }

    let mut used = used_ranges(checker);
    if let Some(address) = spec.api_vip() {
        claim(checker, &mut used, address.into(), API_VIP.to_owned());
    }
    if !settings.enabled {
        return;
    }
    for (index, &range) in settings.addresses.iter().enumerate() {
        let path = format!("{ADDRESSES}[{index}]");
        let is_free = claim(checker, &mut used, range, path.clone());
        if is_free && provider == ProviderKind::Local {
            inside_node_range(checker, range, &path);
        }
    }
}

fn used_ranges(checker: &Checker) -> Vec<UsedRange> {
    let spec = checker.spec;
    let mut used = Vec::new();
    for (range, kind) in RESERVED {
        used.push(UsedRange {
            range: range.into(),
            owner: format!("the {kind} addresses, {range}"),
            path: String::new(),
        });
    }
    for (path, range) in
        [("network.podCIDR", spec.network.pod_cidr), ("network.serviceCIDR", spec.network.service_cidr)]
    {
        used.push(UsedRange { range: range.into(), owner: format!("{path} {range}"), path: path.to_owned() });
    }
    for (pool_index, pool) in spec.pools.iter().enumerate() {
        for (index, host) in pool.hosts.iter().enumerate() {
            let ssh_address = host.address.parse::<Ipv4Addr>().ok();
            for (field, address) in [("address", ssh_address), ("internalAddress", host.internal_address)] {
                let Some(address) = address else { continue };
                let path = pool_path(pool_index, &format!("hosts[{index}].{field}"));
                used.push(UsedRange { range: address.into(), owner: format!("the host {address}"), path });
            }
        }
    }
    if let Some(nodes) = spec.network.node_cidr {
        // This machine and the gateway come first, and then the nodes.
        let count = spec.pools.iter().fold(2, |sum: u32, pool| sum.saturating_add(pool.count));
        let last = u32::from(nodes.network()).saturating_add(count).into();
        let range = AddressRange { first: nodes.network(), last };
        let owner = format!("the addresses of this machine and the nodes, {range}");
        used.push(UsedRange { range, owner, path: NODES.to_owned() });
    }
    used
}

/// Refuses a range that overlaps a used one. Otherwise it adds the range to `used`, and returns `true`.
fn claim(checker: &mut Checker, used: &mut Vec<UsedRange>, range: AddressRange, path: String) -> bool {
    if let Some(other) = used.iter().find(|other| other.range.overlaps(range)) {
        let paths: Vec<_> = [&path, &other.path].into_iter().filter(|path| !path.is_empty()).collect();
        checker
            .error(&paths, format!("{path} {range} overlaps {}", other.owner))
            .fix("choose addresses of the nodes' network that nothing else uses");
        return false;
    }
    used.push(UsedRange { range, owner: format!("{path} {range}"), path });
    true
}

/// On `local`, this machine has a route only to the nodes' range.
fn inside_node_range(checker: &mut Checker, range: AddressRange, path: &str) {
    let (message, fix) = match checker.spec.network.node_cidr {
        Some(nodes) if range.is_within(nodes) => return,
        Some(nodes) => {
            (format!("{path} {range} is outside {NODES} {nodes}"), "on `local`, choose a part of that range")
        }
        None => (
            format!("{path} {range} must be a part of {NODES}, which is not set"),
            "set `network.nodeCIDR`, or leave `addresses` out to get the last quarter of a free range",
        ),
    };
    checker.error(&[path, NODES], message).fix(fix);
}

fn local_ports(checker: &mut Checker) {
    let spec = checker.spec;
    let ports = spec.local_ports();
    if !ports.is_empty() && !spec.network.load_balancer.enabled {
        checker
            .error(&[PORTS, ENABLED], format!("{PORTS} lead to load balancers, which are off in this cluster"))
            .fix("add `loadBalancer: {enabled: true}` under `network`");
    }
    checker.require_unique(
        ports.iter().enumerate().map(|(index, port)| (port.host, format!("{PORTS}[{index}].host"))),
        |port| format!("the port {port} of this machine is listed twice"),
        "give each entry its own `host`",
    );
}
