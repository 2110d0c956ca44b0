//! Decides which addresses this node may hold, from what the API last showed.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use keelyard_spec::AddressRange;

use super::objects::{EndpointSlice, Node, Service};
use crate::services::failover::{Candidacy, LEADERSHIP, rank};

#[derive(Default)]
pub struct Objects {
    pub services: Vec<Service>,
    pub nodes: Vec<Node>,
    /// The EndpointSlices of the Services whose `externalTrafficPolicy` is `Local`.
    pub slices: Vec<EndpointSlice>,
}

impl Objects {
    /// Returns this node's address and candidacy, or `None` until its Node has an address.
    pub fn candidacy(&self, node_name: &str, ranges: &[AddressRange]) -> Option<(Ipv4Addr, Candidacy)> {
        let own_node = self.nodes.iter().find(|node| node.name == node_name)?;
        let own = own_node.address?;
        let rank_among = |address, may_hold: &dyn Fn(&str) -> bool| {
            let equals =
                self.nodes.iter().filter(|node| node.is_degraded == own_node.is_degraded && may_hold(&node.name));
            may_hold(node_name).then(|| (address, rank(address, own, equals.filter_map(|node| node.address))))
        };
        let mut candidacy = Candidacy {
            peers: self.nodes.iter().filter_map(|node| node.address).filter(|address| *address != own).collect(),
            is_degraded: own_node.is_degraded,
            ..Candidacy::default()
        };
        let is_in_range = |address: &Ipv4Addr| ranges.iter().any(|range| range.contains(*address));
        let ours: Vec<_> = self.services.iter().filter(|service| service.is_ours).collect();
        if !ours.is_empty() {
            candidacy.ranks.extend(rank_among(LEADERSHIP, &|_| true));
        }
        for service in ours {
            let Some(address) = service.address.filter(is_in_range) else { continue };
            let endpoint_nodes = service.is_local.then(|| self.endpoint_nodes(service));
            let may_hold = |node: &str| endpoint_nodes.as_ref().is_none_or(|nodes| nodes.contains(node));
            candidacy.ranks.extend(rank_among(address, &may_hold));
        }
        Some((own, candidacy))
    }

    /// Like kube-proxy, this falls back on endpoints that are terminating when none is ready.
    fn endpoint_nodes(&self, service: &Service) -> BTreeSet<&str> {
        let name = service.full_name();
        let slices = || self.slices.iter().filter(|slice| slice.service == name);
        let ready: BTreeSet<_> = slices().flat_map(|slice| &slice.ready).map(String::as_str).collect();
        if ready.is_empty() { slices().flat_map(|slice| &slice.serving).map(String::as_str).collect() } else { ready }
    }

    /// The names of the Services whose endpoints matter.
    pub fn local_services(&self) -> BTreeSet<String> {
        let local = self.services.iter().filter(|service| service.is_ours && service.is_local);
        local.map(|service| service.name.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    const ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 200);

    /// Which of the nodes `a` and `b` may hold the address of a Service with this spec and these endpoints.
    fn candidates(mut spec: Value, endpoints: Value) -> Vec<&'static str> {
        spec["type"] = json!("LoadBalancer");
        let status = json!({"loadBalancer": {"ingress": [{"ip": ADDRESS}]}});
        let service = json!({"metadata": {"namespace": "shop", "name": "web"}, "spec": spec, "status": status});
        let labels = json!({"kubernetes.io/service-name": "web"});
        let slice = json!({"metadata": {"namespace": "shop", "labels": labels}, "endpoints": endpoints});
        let node =
            |name: &str, last| Node { name: name.into(), address: Some([192, 0, 2, last].into()), is_degraded: false };
        let objects = Objects {
            services: vec![service.into()],
            nodes: vec![node("a", 1), node("b", 2)],
            slices: vec![slice.into()],
        };
        let is_candidate =
            |name: &&str| objects.candidacy(name, &[ADDRESS.into()]).unwrap().1.ranks.contains_key(&ADDRESS);
        ["a", "b"].into_iter().filter(is_candidate).collect()
    }

    #[test]
    fn a_local_service_is_held_only_where_it_has_an_endpoint() {
        let local = || json!({"externalTrafficPolicy": "Local"});
        let on = |node, ready, serving| json!({"nodeName": node, "conditions": {"ready": ready, "serving": serving}});
        assert_eq!(candidates(json!({}), json!([])), ["a", "b"]);
        assert_eq!(candidates(local(), json!([])), [""; 0]);
        assert_eq!(candidates(local(), json!([on("a", false, true), on("b", true, true)])), ["b"]);
        assert_eq!(candidates(local(), json!([on("a", false, true), on("b", false, false)])), ["a"]);
        assert_eq!(candidates(json!({"loadBalancerClass": "example.com/other"}), json!([])), [""; 0]);
    }

    #[test]
    fn a_node_that_is_not_ready_or_cordoned_or_excluded_is_degraded() {
        let is_degraded = |ready: &str, mut node: Value| {
            node["status"] = json!({"conditions": [{"type": "Ready", "status": ready}]});
            Node::from(node).is_degraded
        };
        let labels = json!({"node.kubernetes.io/exclude-from-external-load-balancers": ""});
        assert!(!is_degraded("True", json!({})));
        assert!(is_degraded("Unknown", json!({})));
        assert!(is_degraded("True", json!({"spec": {"unschedulable": true}})));
        assert!(is_degraded("True", json!({"metadata": {"labels": labels}})));
    }
}
