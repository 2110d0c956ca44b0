//! Checks that `apiVIP` and the load balancers' addresses are unused and on the hosts' network.

use keelyard_provider::ProviderConfig;
use keelyard_spec::{AddressRange, Ipv4Net, Role};

use crate::facts::HostFacts;
use crate::observation::HostObservation;

const API_VIP: &str = "provider.hosts.apiVIP";
const ADDRESSES: &str = "network.loadBalancer.addresses";
const FIX_IN_USE: &str = "choose addresses that nothing else uses";
const FIX_WRONG_NETWORK: &str = "ARP works only within one network, so choose from";

/// Each message names a cause and its fix.
pub fn problems(cluster: &ProviderConfig, observations: &[HostObservation]) -> Vec<String> {
    let hosts: Vec<_> = observations
        .iter()
        .filter_map(|observation| Some((&observation.node, observation.facts.as_ref().ok()?)))
        .collect();
    let mut problems = Vec::new();
    if let Some(address) = cluster.spec.api_vip() {
        for (node, facts) in &hosts {
            let is_held = facts.owner.as_ref() == Some(&cluster.id) && facts.networks.contains(&address.into());
            if !is_held && let Some(conflict) = conflict_in(address.into(), &node.name, facts) {
                problems.push(format!("{API_VIP} {address} is {conflict}; {FIX_IN_USE}"));
            } else if node.role == Role::ControlPlane && !is_attached(address.into(), facts) {
                let name = &node.name;
                let networks = networks(facts);
                problems
                    .push(format!("{API_VIP} {address} is on no network of {name}; {FIX_WRONG_NETWORK} {networks}"));
            }
        }
    }

    let settings = &cluster.spec.network.load_balancer;
    if !settings.enabled {
        return problems;
    }
    // An unreachable host may be the one on that network.
    let are_all_reachable = hosts.len() == observations.len();
    for &range in &settings.addresses {
        if let Some(conflict) = hosts.iter().find_map(|(node, facts)| conflict_in(range, &node.name, facts)) {
            problems.push(format!("{ADDRESSES} {range} includes {conflict}; {FIX_IN_USE}"));
        } else if are_all_reachable && !hosts.iter().any(|(_, facts)| is_attached(range, facts)) {
            let networks = hosts.first().map(|(_, facts)| networks(facts)).unwrap_or_default();
            problems.push(format!("{ADDRESSES} {range} is on no host's network; {FIX_WRONG_NETWORK} {networks}"));
        }
    }
    problems
}

fn conflict_in(range: AddressRange, host: &str, facts: &HostFacts) -> Option<String> {
    if let Some((address, _)) = facts.addresses.iter().find(|(address, _)| range.contains(*address)) {
        return Some(format!("the address {address} of {host}"));
    }
    let gateway = facts.gateway.filter(|gateway| range.contains(*gateway))?;
    Some(format!("the gateway {gateway} of {host}"))
}

fn attached(facts: &HostFacts) -> impl Iterator<Item = Ipv4Net> {
    facts.networks.iter().filter(|network| network.prefix_len() < 32).map(Ipv4Net::trunc)
}

fn is_attached(range: AddressRange, facts: &HostFacts) -> bool {
    attached(facts).any(|network| range.is_within(network))
}

fn networks(facts: &HostFacts) -> String {
    let names: Vec<_> = attached(facts).map(|network| network.to_string()).collect();
    if names.is_empty() { "a network that the hosts share".to_owned() } else { names.join(" or ") }
}
