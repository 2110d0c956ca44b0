//! NetworkPolicy with a real runtime, kubelet and kube-proxy. `keelyard-node`'s own tests cover the rules in detail.

use serde_json::{Value, json};

use crate::harness::{Cluster, TOOLBOX, WEB_PORT, eventually, eventually_ok};

pub const SWITCHED_OFF: &str = "network: {policies: false}\n";

fn object(api_version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": {"app": name}}, "spec": spec})
}

/// A pod that is Ready only if kubelet's probe reaches it.
fn pod(name: &str) -> Value {
    let container = json!({
        "name": name, "image": TOOLBOX, "command": ["httpd", "-f", "-p", "8080"],
        "readinessProbe": {"tcpSocket": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 5},
    });
    let spec = json!({"nodeName": "workers-1", "terminationGracePeriodSeconds": 1, "containers": [container]});
    object("v1", "Pod", name, spec)
}

/// The routes to `web`: both pods, of which one is on the clients' node, and the Service by name and by NodePort.
fn web_endpoints(cluster: &Cluster) -> Vec<String> {
    let addresses = cluster.kubectl("get pods -l app=web -o jsonpath={.items[*].status.podIP}");
    let mut endpoints: Vec<_> = addresses.split_whitespace().map(|address| format!("{address}:8080")).collect();
    endpoints.push("web.default.svc.cluster.local".to_owned());
    endpoints.push(format!("{}:{WEB_PORT}", cluster.address("workers-1")));
    endpoints
}

/// Needs the pods of `web`.
pub fn are_enforced(cluster: &Cluster) {
    let from_friend = json!([{"from": [{"podSelector": {"matchLabels": {"app": "friend"}}}]}]);
    let isolated = json!({"matchExpressions": [{"key": "app", "operator": "In", "values": ["web", "friend"]}]});
    let spec = json!({"podSelector": isolated, "ingress": from_friend});
    cluster.create(&[object("networking.k8s.io/v1", "NetworkPolicy", "friends", spec), pod("friend"), pod("stranger")]);
    cluster.kubectl("wait --for condition=Ready pod/friend pod/stranger --timeout 2m");

    let endpoints = web_endpoints(cluster).join(" ");
    let fetch_often = format!("for way in {endpoints}; do for _ in 1 2 3 4 5 6; do wget -T 5 -qO- $way; done; done");
    eventually_ok("the friend gets through every way", || cluster.in_pod("friend", &fetch_often));
    let try_each = format!("for way in {endpoints}; do wget -T 1 -qO- $way 2>&1 & done; wait");
    eventually("the stranger is kept out", || {
        let output = cluster.in_pod("stranger", &try_each).out;
        if output.matches("timed out").count() == 4 { Ok(()) } else { Err(output) }
    });
    assert!(!cluster.status()["warnings"].to_string().contains("NetworkPolicy"));
    closes_a_node_that_has_just_booted(cluster);
}

/// A new network namespace simulates what kubelet's unit finds after a reboot.
fn closes_a_node_that_has_just_booted(cluster: &Cluster) {
    let script = "unshare --net sh -ec '/opt/keelyard/bin/keelyard-node prepare-kubelet; nft list ruleset'";
    let rules = cluster.on("workers-2", script);
    assert!(rules.contains("table ip keelyard-policy") && rules.contains("drop"), "{rules}");
    assert!(rules.contains("table ip keelyard-network"), "{rules}");
}

pub fn are_no_longer_enforced(cluster: &Cluster) {
    let left = cluster.on("workers-1", "nft list tables; ls /etc/keelyard");
    assert!(!left.contains("policy"), "{left}");
    let fetch = format!("for way in {}; do wget -T 5 -qO- $way; done", web_endpoints(cluster).join(" "));
    eventually_ok("the stranger gets through", || cluster.in_pod("stranger", &fetch));
    cluster.keelyard("status").says("enforces no NetworkPolicy").says("network.policies: true");
}
