//! Returns whether one connection is allowed, straight from Kubernetes' documents. It shares no code with the product.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use serde_json::Value;

use super::lab::Objects;

/// One end of a connection.
#[derive(Clone, Copy)]
pub struct End<'a> {
    pub address: Ipv4Addr,
    pub pod: Option<&'a Value>,
    /// The node that it is, or that it runs on.
    pub node: Option<usize>,
}

pub struct Connection<'a> {
    pub from: End<'a>,
    pub to: End<'a>,
    pub protocol: &'a str,
    pub port: u16,
}

pub fn allows(objects: &Objects, connection: &Connection) -> bool {
    let Connection { from, to, .. } = *connection;
    let is_to_itself = from.address == to.address;
    let is_with_own_node = from.node == to.node && (from.pod.is_none() || to.pod.is_none());
    is_to_itself
        || is_with_own_node
        || (side_allows(objects, connection, from, to, ["Egress", "egress", "to"])
            && side_allows(objects, connection, to, from, ["Ingress", "ingress", "from"]))
}

fn side_allows(objects: &Objects, connection: &Connection, own: End, other: End, keys: [&str; 3]) -> bool {
    let [policy_type, rules, peers] = keys;
    let Some(pod) = own.pod else { return true };
    let applies = |policy: &&Value| {
        namespace(policy) == namespace(pod)
            && selects(&policy["spec"]["podSelector"], pod)
            && list(&policy["spec"]["policyTypes"]).iter().any(|listed| listed == policy_type)
    };
    let policies: Vec<_> = objects.policies.iter().filter(applies).collect();
    let rule_allows = |rule: &Value| {
        let peers = list(&rule[peers]);
        let ports = list(&rule["ports"]);
        (peers.is_empty() || peers.iter().any(|peer| is_peer(objects, namespace(pod), peer, other)))
            && (ports.is_empty() || ports.iter().any(|port| is_port(port, connection)))
    };
    policies.is_empty() || policies.iter().flat_map(|policy| list(&policy["spec"][rules])).any(rule_allows)
}

fn is_peer(objects: &Objects, own_namespace: &Value, peer: &Value, end: End) -> bool {
    if let Some(block) = peer.get("ipBlock") {
        let holds =
            |range: &Value| range.as_str().unwrap().parse::<IpNet>().unwrap().contains(&IpAddr::V4(end.address));
        return holds(&block["cidr"]) && !list(&block["except"]).iter().any(holds);
    }
    let Some(pod) = end.pod else { return false };
    let its_namespace = objects.namespaces.iter().find(|one| one["metadata"]["name"] == *namespace(pod)).unwrap();
    let is_in_namespace = match peer.get("namespaceSelector") {
        Some(selector) => selects(selector, its_namespace),
        None => namespace(pod) == own_namespace,
    };
    is_in_namespace && selects(&peer["podSelector"], pod)
}

fn is_port(entry: &Value, connection: &Connection) -> bool {
    let is_number = match &entry["port"] {
        Value::Null => true,
        Value::String(name) => {
            let containers = connection.to.pod.map_or(&[][..], |pod| list(&pod["spec"]["containers"]));
            containers.iter().flat_map(|container| list(&container["ports"])).any(|port| {
                port["name"] == *name
                    && port["protocol"] == connection.protocol
                    && port["containerPort"] == connection.port
            })
        }
        first => {
            let last = entry.get("endPort").unwrap_or(first);
            (first.as_u64().unwrap()..=last.as_u64().unwrap()).contains(&connection.port.into())
        }
    };
    is_number && entry["protocol"].as_str().unwrap_or("TCP") == connection.protocol
}

fn selects(selector: &Value, object: &Value) -> bool {
    let labels = &object["metadata"]["labels"];
    let mut pairs = selector["matchLabels"].as_object().into_iter().flatten();
    let is_met = |expression: &Value| {
        let value = &labels[expression["key"].as_str().unwrap()];
        match expression["operator"].as_str().unwrap() {
            "In" => list(&expression["values"]).contains(value),
            "NotIn" => !list(&expression["values"]).contains(value),
            "Exists" => !value.is_null(),
            "DoesNotExist" => value.is_null(),
            other => panic!("{other}"),
        }
    };
    pairs.all(|(key, value)| labels[key] == *value) && list(&selector["matchExpressions"]).iter().all(is_met)
}

fn namespace(object: &Value) -> &Value {
    &object["metadata"]["namespace"]
}

fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
