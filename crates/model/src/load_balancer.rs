//! Which Services keelyard gives an address, from which addresses, and what `explain` says of them.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_spec::AddressRange;
use serde_json::Value;

use crate::{Blueprint, ClusterFacts};

/// The `loadBalancerClass` by which a Service asks for keelyard. A Service that names no class gets it too.
pub const CLASS: &str = "keelyard.io/load-balancer";
/// Requests an address, as `spec.loadBalancerIP` does, which Kubernetes has deprecated.
pub const ADDRESS_ANNOTATION: &str = "keelyard.io/load-balancer-address";

pub(crate) const ACCESS_DESCRIPTION: &str =
    "open on the ports of the Service that has the address, to its loadBalancerSourceRanges or else to all";

/// Whether keelyard serves this Service, provided that load balancers are enabled.
pub fn serves(service: &Value) -> bool {
    let spec = &service["spec"];
    spec["type"] == "LoadBalancer" && spec["loadBalancerClass"].as_str().is_none_or(|class| class == CLASS)
}

impl Blueprint {
    /// The addresses for Services. Empty if load balancers are off.
    pub fn load_balancer_addresses(&self, facts: &ClusterFacts) -> Vec<AddressRange> {
        let settings = &self.spec().network.load_balancer;
        if !settings.enabled {
            return Vec::new();
        }
        if !settings.addresses.is_empty() {
            return settings.addresses.clone();
        }
        let highest_node = facts.nodes.iter().map(|node| node.address).max();
        let range = facts.node_range.and_then(|range| last_quarter(range, highest_node));
        range.into_iter().collect()
    }

    /// What the firewall opens besides the flows, which all end at nodes.
    pub fn explain_load_balancers(&self, facts: Option<&ClusterFacts>) -> Option<String> {
        if !self.spec().network.load_balancer.enabled {
            return None;
        }
        let ranges: Vec<_> = self.known_addresses(facts).iter().map(ToString::to_string).collect();
        let addresses =
            if ranges.is_empty() { "the last quarter of the node range".to_owned() } else { ranges.join(", ") };
        Some(format!("Load balancers ({addresses}): {ACCESS_DESCRIPTION}."))
    }

    pub(crate) fn is_load_balancer_address(&self, facts: Option<&ClusterFacts>, address: Ipv4Addr) -> bool {
        self.known_addresses(facts).iter().any(|range| range.contains(address))
    }

    /// Before the cluster exists, a range that the provider is yet to pick is left out.
    fn known_addresses(&self, facts: Option<&ClusterFacts>) -> Vec<AddressRange> {
        let placeholder =
            ClusterFacts { node_range: self.spec().network.node_cidr, ..ClusterFacts::placeholder(self.spec()) };
        self.load_balancer_addresses(facts.unwrap_or(&placeholder))
    }
}

/// Nodes get the lowest addresses. Where they reach into the last quarter, Services get what is left of it.
fn last_quarter(range: Ipv4Net, highest_node: Option<Ipv4Addr>) -> Option<AddressRange> {
    let quarter = range.subnets(range.prefix_len() + 2).ok()?.last()?;
    let after_nodes = highest_node.map_or(0, |address| u32::from(address).saturating_add(1));
    let first = quarter.network().max(after_nodes.into());
    let last = u32::from(range.broadcast()).checked_sub(1)?.into();
    (first <= last).then_some(AddressRange { first, last })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_default_range_leaves_out_nodes_and_the_broadcast_address() {
        let shown = |range: &str, node: u8| {
            last_quarter(range.parse().unwrap(), Some([10, 3, 0, node].into())).map(|range| range.to_string())
        };
        assert_eq!(shown("10.3.0.0/24", 5).unwrap(), "10.3.0.192-10.3.0.254");
        assert_eq!(shown("10.3.0.0/24", 200).unwrap(), "10.3.0.201-10.3.0.254");
        assert_eq!(shown("10.3.0.0/29", 5).unwrap(), "10.3.0.6");
        assert_eq!(shown("10.3.0.0/29", 6), None);
    }
}
