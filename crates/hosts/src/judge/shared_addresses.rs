//! Whether the hosts' networks have room for `apiVIP` and the load balancers' addresses.

use keelyard_provider::Cluster;
use keelyard_spec::{AddressRange, Ipv4Net, Role};

use super::Look;
use crate::facts::Facts;

const API_VIP: &str = "provider.hosts.apiVIP";
const ADDRESSES: &str = "network.loadBalancer.addresses";
const FIX_TAKEN: &str = "choose addresses that nothing else uses";
const FIX_ELSEWHERE: &str = "ARP works only within one network, so choose from";

/// Each is a cause and its fix.
pub fn faults(cluster: &Cluster, looks: &[Look]) -> Vec<String> {
    let hosts: Vec<_> = looks.iter().filter_map(|look| Some((&look.node, look.facts.as_ref().ok()?))).collect();
    let mut faults = Vec::new();
    if let Some(address) = cluster.spec.api_vip() {
        for (node, facts) in &hosts {
            let is_held = facts.owner.as_ref() == Some(&cluster.id) && facts.networks.contains(&address.into());
            if let Some(user) = user_of(address.into(), &node.name, facts).filter(|_| !is_held) {
                faults.push(format!("{API_VIP} {address} is {user}; {FIX_TAKEN}"));
            } else if node.role == Role::ControlPlane && !is_attached(address.into(), facts) {
                let (name, networks) = (&node.name, networks(facts));
                faults.push(format!("{API_VIP} {address} is on no network of {name}; {FIX_ELSEWHERE} {networks}"));
            }
        }
    }

    let settings = &cluster.spec.network.load_balancer;
    // A host that does not answer may be the one on that network.
    let have_all_answered = hosts.len() == looks.len();
    for &range in settings.addresses.iter().filter(|_| settings.enabled) {
        if let Some(user) = hosts.iter().find_map(|(node, facts)| user_of(range, &node.name, facts)) {
            faults.push(format!("{ADDRESSES} {range} includes {user}; {FIX_TAKEN}"));
        } else if have_all_answered && !hosts.iter().any(|(_, facts)| is_attached(range, facts)) {
            let networks = hosts.first().map(|(_, facts)| networks(facts)).unwrap_or_default();
            faults.push(format!("{ADDRESSES} {range} is on no host's network; {FIX_ELSEWHERE} {networks}"));
        }
    }
    faults
}

fn user_of(range: AddressRange, host: &str, facts: &Facts) -> Option<String> {
    if let Some((address, _)) = facts.addresses.iter().find(|(address, _)| range.contains(*address)) {
        return Some(format!("the address {address} of {host}"));
    }
    let gateway = facts.gateway.filter(|gateway| range.contains(*gateway))?;
    Some(format!("the gateway {gateway} of {host}"))
}

fn attached(facts: &Facts) -> impl Iterator<Item = Ipv4Net> {
    facts.networks.iter().filter(|network| network.prefix_len() < 32).map(Ipv4Net::trunc)
}

fn is_attached(range: AddressRange, facts: &Facts) -> bool {
    attached(facts).any(|network| range.is_within(network))
}

fn networks(facts: &Facts) -> String {
    let names: Vec<_> = attached(facts).map(|network| network.to_string()).collect();
    if names.is_empty() { "a network that the hosts share".to_owned() } else { names.join(" or ") }
}
