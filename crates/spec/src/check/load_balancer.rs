//! Addresses that nodes share: those for Services, and the API's.

use std::net::Ipv4Addr;

use super::network::RESERVED;
use super::{Checker, pool_path};
use crate::{AddressRange, ProviderKind};

const ENABLED: &str = "network.loadBalancer.enabled";
const ADDRESSES: &str = "network.loadBalancer.addresses";
const NODES: &str = "network.nodeCIDR";
const API_VIP: &str = "provider.hosts.apiVIP";
const PORTS: &str = "provider.local.ports";

/// Addresses that something else has.
struct Taken {
    range: AddressRange,
    owner: String,
    /// The field that says so.
    path: String,
}

pub fn check(check: &mut Checker) {
    let spec = check.spec;
    let settings = &spec.network.load_balancer;
    let provider = spec.provider.kind();
    local_ports(check);
    if provider.is_cloud() {
        if settings.enabled {
            check
                .error(&["network.loadBalancer"], format!("on {provider}, the cloud makes the load balancers"))
                .fix("remove `network.loadBalancer`");
        }
        return;
    }
    if provider == ProviderKind::Hosts && settings.enabled && settings.addresses.is_empty() {
        check
            .error(&[ENABLED, ADDRESSES], "on hosts, load balancers need addresses")
            .fix("add `addresses: [192.0.2.200-192.0.2.220]`, with free addresses of the hosts' network");
    }

    let mut taken = taken_addresses(check);
    if let Some(address) = spec.api_vip() {
        claim(check, &mut taken, address.into(), API_VIP.to_owned());
    }
    for (index, &range) in settings.addresses.iter().enumerate().filter(|_| settings.enabled) {
        let path = format!("{ADDRESSES}[{index}]");
        let is_free = claim(check, &mut taken, range, path.clone());
        if is_free && provider == ProviderKind::Local {
            inside_node_range(check, range, &path);
        }
    }
}

fn taken_addresses(check: &Checker) -> Vec<Taken> {
    let spec = check.spec;
    let mut taken = Vec::new();
    for (range, kind) in RESERVED {
        taken.push(Taken { range: range.into(), owner: format!("the {kind} addresses, {range}"), path: String::new() });
    }
    for (path, range) in
        [("network.podCIDR", spec.network.pod_cidr), ("network.serviceCIDR", spec.network.service_cidr)]
    {
        taken.push(Taken { range: range.into(), owner: format!("{path} {range}"), path: path.to_owned() });
    }
    for (pool_index, pool) in spec.pools.iter().enumerate() {
        for (index, host) in pool.hosts.iter().enumerate() {
            for (field, address) in [("address", host.address.parse().ok()), ("internalAddress", host.internal_address)]
            {
                let path = pool_path(pool_index, &format!("hosts[{index}].{field}"));
                taken.extend(address.map(|address: Ipv4Addr| Taken {
                    range: address.into(),
                    owner: format!("the host {address}"),
                    path,
                }));
            }
        }
    }
    if let Some(nodes) = spec.network.node_cidr {
        // This machine and the gateway come first, and then the nodes.
        let count = spec.pools.iter().fold(2, |sum: u32, pool| sum.saturating_add(pool.count));
        let last = u32::from(nodes.network()).saturating_add(count).into();
        let range = AddressRange { first: nodes.network(), last };
        let owner = format!("the addresses of this machine and the nodes, {range}");
        taken.push(Taken { range, owner, path: NODES.to_owned() });
    }
    taken
}

/// Refuses a range that overlaps a taken one. Otherwise it takes the range, and returns `true`.
fn claim(check: &mut Checker, taken: &mut Vec<Taken>, range: AddressRange, path: String) -> bool {
    if let Some(other) = taken.iter().find(|other| other.range.overlaps(range)) {
        let paths: Vec<_> = [&path, &other.path].into_iter().filter(|path| !path.is_empty()).collect();
        check
            .error(&paths, format!("{path} {range} overlaps {}", other.owner))
            .fix("choose addresses of the nodes' network that nothing else uses");
        return false;
    }
    taken.push(Taken { range, owner: format!("{path} {range}"), path });
    true
}

/// This machine has a route to nothing else.
fn inside_node_range(check: &mut Checker, range: AddressRange, path: &str) {
    let (message, fix) = match check.spec.network.node_cidr {
        Some(nodes) if range.is_within(nodes) => return,
        Some(nodes) => {
            (format!("{path} {range} is outside {NODES} {nodes}"), "on `local`, choose a part of that range")
        }
        None => (
            format!("{path} {range} must be a part of {NODES}, which is not set"),
            "set `network.nodeCIDR`, or leave `addresses` out to get the last quarter of a free range",
        ),
    };
    check.error(&[path, NODES], message).fix(fix);
}

fn local_ports(check: &mut Checker) {
    let spec = check.spec;
    let ports = spec.local_ports();
    if !ports.is_empty() && !spec.network.load_balancer.enabled {
        check
            .error(&[PORTS, ENABLED], format!("{PORTS} lead to load balancers, which are off in this cluster"))
            .fix("add `loadBalancer: {enabled: true}` under `network`");
    }
    check.unique(
        ports.iter().enumerate().map(|(index, port)| (port.host, format!("{PORTS}[{index}].host"))),
        |port| format!("the port {port} of this machine is listed twice"),
        "give each entry its own `host`",
    );
}
