//! What the Node objects say about the pod network.

use std::collections::{BTreeMap, BTreeSet};
use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_kube::object::{items, name, text};
use serde_json::Value;

use super::settings::{Peer, PodNetworkConfig};

/// The pod ranges and addresses of all Nodes. It holds nothing else, so a Node's heartbeat does not change it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ClusterNodes {
    pub own_range: Option<Ipv4Net>,
    pub own_address: Option<Ipv4Addr>,
    /// The ranges of the other Nodes, each with its address once kubelet has reported one.
    pub others: BTreeMap<Ipv4Net, Option<Ipv4Addr>>,
    /// Nodes whose range is outside the cluster's.
    pub ignored: BTreeSet<String>,
}

impl ClusterNodes {
    pub fn of(nodes: &[Value], own_name: &str, network: &PodNetworkConfig) -> Self {
        let mut cluster = Self::default();
        for node in nodes {
            let ranges = items(&node["spec"]["podCIDRs"]).iter().chain([&node["spec"]["podCIDR"]]);
            let Some(range) = ranges.into_iter().find_map(|range| text(range).parse().ok()) else { continue };
            let internal = items(&node["status"]["addresses"]).iter().filter(|entry| entry["type"] == "InternalIP");
            let address = internal.into_iter().find_map(|entry| text(&entry["address"]).parse().ok());
            if !network.can_assign(range) {
                cluster.ignored.insert(name(node).to_owned());
            } else if name(node) == own_name {
                cluster.own_range = Some(range);
                cluster.own_address = address;
            } else {
                let known = cluster.others.entry(range).or_default();
                *known = known.or(address);
            }
        }
        cluster
    }

    pub fn peers(&self) -> Vec<Peer> {
        self.others.iter().filter_map(|(&pod_cidr, &address)| Some(Peer { address: address?, pod_cidr })).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_nodes_with_a_range_in_the_cluster_and_an_internal_ipv4_address_are_peers() {
        let node = |name: &str, range: &str, kind: &str| {
            let addresses =
                json!([{"type": "InternalIP", "address": "fd00::1"}, {"type": kind, "address": "192.0.2.1"}]);
            json!({"metadata": {"name": name}, "spec": {"podCIDR": range}, "status": {"addresses": addresses}})
        };
        let nodes = [
            node("own", "10.244.0.0/24", "InternalIP"),
            node("peer", "10.244.1.0/24", "InternalIP"),
            node("silent", "10.244.2.0/24", "ExternalIP"),
            node("stray", "0.0.0.0/0", "InternalIP"),
            json!({"metadata": {"name": "bare"}}),
        ];
        let range = |text: &str| text.parse().unwrap();
        let network =
            PodNetworkConfig { pod_cidr: range("10.244.0.0/16"), service_cidr: range("10.96.0.0/12"), port: 8472 };
        let cluster = ClusterNodes::of(&nodes, "own", &network);
        assert_eq!(cluster.own_range, Some(range("10.244.0.0/24")));
        assert_eq!(cluster.peers(), [Peer { address: [192, 0, 2, 1].into(), pod_cidr: range("10.244.1.0/24") }]);
        assert_eq!(cluster.others[&range("10.244.2.0/24")], None);
        assert_eq!(cluster.ignored, BTreeSet::from(["stray".to_owned()]));
    }
}
