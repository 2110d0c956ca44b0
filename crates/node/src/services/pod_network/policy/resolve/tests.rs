//! What the tests with real connections do not reach: objects that are out of date, and odd ones.

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use super::*;

const DB: &str = "10.244.1.2";
const REMOTE: &str = "10.244.2.2";

fn read<T: DeserializeOwned>(objects: &[Value]) -> Vec<T> {
    serde_json::from_value(json!(objects)).unwrap()
}

fn pod(name: &str, address: &str) -> Value {
    let metadata = json!({"uid": name, "namespace": "shop", "labels": {"app": name}});
    json!({"metadata": metadata, "status": {"phase": "Running", "podIP": address}})
}

/// The pod `db` is attached, and may be reached as `rule` says.
fn resolved(pods: &[Value], rule: Value) -> Permissions {
    let policy = json!({"metadata": {"namespace": "shop"}, "spec": {"ingress": [rule]}});
    let other_node = Peer { address: Ipv4Addr::new(192, 0, 2, 2), pod_cidr: "10.244.2.0/24".parse().unwrap() };
    let cluster = ClusterObjects {
        policies: &read(&[policy]),
        pods: &read(pods),
        namespaces: &[],
        other_nodes: &[other_node],
        own_range: "10.244.1.0/24".parse().unwrap(),
    };
    let attachment = Attachment {
        address: DB.parse().unwrap(),
        device: "veth1".into(),
        pod_namespace: "shop".into(),
        pod_uid: "db".into(),
    };
    resolve(cluster, &[attachment])
}

fn admits(others: &[Value], peer: Value, address: &str) -> bool {
    let permissions = resolved(&[&[pod("db", DB)], others].concat(), json!({"from": [peer]}));
    let address: Ipv4Addr = address.parse().unwrap();
    permissions.ingress.allow_rules.keys().any(|rule| rule.peers.contains(address.into()))
}

fn web() -> Value {
    json!({"podSelector": {"matchLabels": {"app": "web"}}})
}

#[test]
fn a_local_pod_is_known_by_its_uid_before_its_status_has_an_address() {
    assert_eq!(resolved(&[pod("db", "")], json!({})).devices.len(), 1);
    assert_eq!(resolved(&[pod("former", DB)], json!({})), Permissions::default());
}

#[test]
fn a_static_pod_is_known_by_its_mirror_and_no_other_pod_is() {
    let mut mirror = pod("mirror", DB);
    mirror["metadata"]["annotations"] = json!({"kubernetes.io/config.mirror": "db"});
    let rule = json!({"from": [{"podSelector": {"matchLabels": {"app": "mirror"}}}]});
    assert_eq!(resolved(&[mirror.clone()], rule.clone()).ingress.allow_rules.len(), 1);
    assert_eq!(resolved(&[pod("db", DB), mirror], rule).ingress.allow_rules.len(), 0);
}

#[test]
fn only_a_pod_that_holds_its_address_is_a_peer() {
    assert!(admits(&[pod("web", REMOTE)], web(), REMOTE));
    assert!(!admits(&[pod("web", REMOTE), pod("stranger", REMOTE)], web(), REMOTE));
    assert!(!admits(&[pod("web", "10.244.1.9")], web(), "10.244.1.9"));

    let mut terminated = pod("web", REMOTE);
    terminated["status"]["phase"] = json!("Succeeded");
    assert!(!admits(&[terminated], web(), REMOTE));
    let mut on_host = pod("web", "192.0.2.2");
    on_host["spec"] = json!({"hostNetwork": true});
    assert!(!admits(&[on_host], web(), "192.0.2.2"));
}

#[test]
fn an_address_is_contested_while_another_status_names_it() {
    assert_eq!(resolved(&[pod("db", DB)], json!({})).contested.len(), 0);
    assert_eq!(resolved(&[pod("db", ""), pod("former", DB)], json!({})).contested.len(), 1);
}

#[test]
fn what_is_not_known_or_not_understood_admits_nobody() {
    let unlabelled = json!({"matchExpressions": [{"key": "team", "operator": "DoesNotExist"}]});
    for peer in [
        json!({"namespaceSelector": unlabelled}),
        json!({"podSelector": {"matchExpressions": [{"key": "app", "operator": "Like"}]}}),
        json!({"serviceAccountSelector": {}}),
        json!({"ipBlock": {"cidr": "::/0"}}),
        json!({"ipBlock": {"cidr": "0.0.0.0/0", "except": ["not a range"]}}),
    ] {
        assert!(!admits(&[pod("web", REMOTE)], peer.clone(), REMOTE), "{peer}");
    }
}

#[test]
fn a_tunnel_address_counts_as_its_node() {
    let block = |cidr: &str| json!({"ipBlock": {"cidr": cidr}});
    assert!(admits(&[], block("192.0.2.2/32"), "10.244.2.0"));
    assert!(!admits(&[], block("10.244.0.0/16"), "10.244.2.0"));
    assert!(admits(&[], block("10.244.7.7/16"), REMOTE));
}

#[test]
fn sidecars_have_named_ports_and_other_init_containers_do_not() {
    let allow_rules = |restart_policy: &str| {
        let mut db = pod("db", DB);
        let container = json!({"restartPolicy": restart_policy, "ports": [{"name": "sql", "containerPort": 5432}]});
        db["spec"] = json!({"initContainers": [container]});
        resolved(&[db], json!({"ports": [{"port": "sql"}]})).ingress.allow_rules.len()
    };
    assert_eq!((allow_rules("Always"), allow_rules("")), (1, 0));
}
