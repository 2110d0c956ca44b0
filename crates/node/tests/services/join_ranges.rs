//! The pod ranges of workers that join by themselves, on a real API server.

use std::collections::BTreeSet;

use ipnet::Ipv4Net;
use jiff::Timestamp;
use keelyard_node::join::LargeRanges;
use keelyard_node::join::service::record::{JoinRecord, RangeRules, register};
use keelyard_spec::Version;
use keelyard_testbed::StandaloneApiServer;
use serde_json::{Value, json};

fn node(name: &str, spec: Value) -> Value {
    json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}, "spec": spec})
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn workers_that_join_at_once_get_large_ranges_that_overlap_no_other() {
    let bundle = tokio::task::spawn_blocking(|| keelyard_testbed::bundle(Version::new(1, 34, 3))).await.unwrap();
    let server = StandaloneApiServer::start(&bundle.unwrap(), env!("CARGO_TARGET_TMPDIR").as_ref()).await.unwrap();
    let api = server.connect().unwrap();
    api.create(&node("small", json!({"podCIDR": "10.244.5.0/24"}))).await.unwrap();

    let range = |text: &str| text.parse::<Ipv4Net>().unwrap();
    let large = Some(LargeRanges { pod_cidr: range("10.244.0.0/21"), prefix_length: 23 });
    let rules = RangeRules { reserved: &[range("10.244.7.0/24")], large, has_two_allocators: true };
    let join = async |name: &str, attempt: i64| {
        let entry = JoinRecord::new(name, "keys".to_owned(), Timestamp::from_second(attempt).unwrap());
        register(&api, node(name, json!({})), &entry, rules).await
    };
    let (first, second) = tokio::join!(join("a", 1), join("b", 1));
    let first = first.unwrap();
    let second = second.unwrap();
    assert_eq!(BTreeSet::from([first, second]), ["10.244.0.0/23", "10.244.2.0/23"].map(range).into());
    assert_eq!(join("a", 2).await.unwrap(), first);
    assert!(format!("{:?}", join("c", 1).await.unwrap_err()).contains("no /23 left"));
}
