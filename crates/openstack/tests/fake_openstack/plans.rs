//! What a plan costs, what it finds out early, and the permissions that it all takes.

use std::collections::BTreeSet;

use keelyard_cloud::Cloud;
use keelyard_openstack::Openstack;
use serde_json::{Value, json};

use crate::cluster::{Cluster, NO_CHANGES};

#[tokio::test]
async fn a_plan_asks_for_each_collection_once() {
    let mut cluster = Cluster::new();
    cluster.spec["pools"][1]["count"] = json!(5);
    cluster.apply().await;
    cluster.cloud.state().calls.clear();
    assert_eq!(cluster.plan().await, NO_CHANGES);
    let calls = cluster.cloud.state().calls.clone();
    // A login, six listings in Neutron, two in Nova and five in Octavia.
    assert_eq!((calls.len(), BTreeSet::from_iter(&calls).len()), (14, 14), "{calls:#?}");

    cluster.settings()["loadBalancer"] = json!("none");
    cluster.apply().await;
    cluster.cloud.state().calls.clear();
    assert_eq!(cluster.plan().await, NO_CHANGES);
    let mut to_octavia = cluster.cloud.state().calls.clone();
    to_octavia.retain(|call| call.contains(" load-balancer/"));
    assert_eq!(to_octavia, ["GET load-balancer/loadbalancers"]);
}

#[tokio::test]
async fn a_zone_that_a_node_would_move_to_must_exist() {
    let mut cluster = Cluster::new();
    cluster.spec["pools"][1]["zones"] = json!(["b"]);
    cluster.apply().await;
    cluster.spec["pools"][1]["zones"] = json!(["moon"]);
    cluster.assert_refused("there is no zone `moon`").await;
    cluster.spec["pools"][1]["zones"] = json!(["c"]);
    assert_eq!(cluster.plan().await, NO_CHANGES);
}

#[tokio::test]
async fn a_replacement_needs_quota_only_for_what_it_adds() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    cluster.spec["pools"][1]["machineType"] = json!("large");
    cluster.cloud.state().cores_quota = 8;
    cluster.assert_refused("cores: 7 more needed, with 2 of 8 in use").await;
    cluster.cloud.state().cores_quota = 9;
    assert_eq!(cluster.plan().await, ["replace server workers-1"]);
}

#[tokio::test]
async fn a_server_that_nova_would_refuse_is_refused_at_plan() {
    let mut cluster = Cluster::new();
    cluster.cloud.edit("image/images", |image| image["min_disk"] = json!(25));
    cluster.assert_refused("pool `control`: the image `debian` needs a disk of 25 GB, and gets 10").await;
    cluster.cloud.edit("image/images", |image| image["min_disk"] = json!(0));
    cluster.cloud.edit("image/images", |image| image["min_ram"] = json!(4096));
    cluster.assert_refused("needs 4096 MiB of memory").await;
    cluster.cloud.edit("image/images", |image| image["min_ram"] = json!(0));

    cluster.spec["pools"][1]["disk"] = json!({"sizeGB": 30, "type": "nvme"});
    cluster.assert_refused("there is no volume type `nvme`; choose from: ssd").await;
    cluster.spec["pools"][1]["disk"]["type"] = json!("ssd");
    cluster.apply().await;

    cluster.cloud.state().items("compute/flavors").retain(|flavor| flavor["name"] != "small");
    assert_eq!(cluster.plan().await, NO_CHANGES);
    cluster.settings()["configDrive"] = json!(true);
    cluster.assert_refused("its flavor small-id is no longer offered").await;
}

#[tokio::test]
async fn an_image_that_is_gone_or_deactivated_is_reported() {
    let cluster = Cluster::new();
    cluster.cloud.add("image/images", json!({"id": "off", "status": "deactivated", "min_disk": 0, "min_ram": 0}));
    let missing = cluster.provider().missing_images(&["debian-id", "gone", "off"].into()).await.unwrap();
    assert_eq!(Vec::from_iter(missing), ["gone", "off"]);
}

/// Whether a name in the table, such as `network PUT ports/*`, stands for a call such as `PUT network/ports/id-1`.
fn matches_call(name: &str, call: &str) -> bool {
    let [service, method, path] = name.splitn(3, ' ').collect::<Vec<_>>()[..] else { panic!("{name}") };
    let pattern = format!("{method} {service}/{}", path.trim_start_matches("lbaas/"));
    let is_as_long = pattern.split('/').count() == call.split('/').count();
    is_as_long && pattern.split('/').zip(call.split('/')).all(|(wanted, given)| wanted == "*" || wanted == given)
}

#[tokio::test]
async fn the_operators_policy_covers_every_call_of_a_clusters_life() {
    let everything = json!({
        "loadBalancer": {"flavor": "ha", "zone": "a"},
        "apiDNS": {"name": "api.example.com", "zone": "example.com"},
    });
    let cases = [
        (everything, json!(["member", "load-balancer_member"])),
        (json!({"loadBalancer": "none", "privateAPI": true}), json!(["member"])),
    ];
    for (settings, roles) in cases {
        let mut cluster = Cluster::new();
        *cluster.settings() = settings;
        cluster.apply().await;
        cluster.spec["cloudLabels"]["team"] = json!("other");
        cluster.apply().await;
        let mut secrets = Default::default();
        cluster.provider().issue_secrets(&mut secrets).await.unwrap();
        cluster.provider().revoke_secrets(&secrets).await.unwrap();
        cluster.provider().sweep().await.unwrap();
        cluster.delete().await;

        let policy = Openstack::operator_policy(&cluster.parsed_spec()).unwrap();
        assert_eq!(policy.json["roles"], roles);
        assert!(policy.document.starts_with("openstack role add "), "{}", policy.document);
        let names = Vec::from_iter(policy.json["calls"].as_array().unwrap().iter().filter_map(Value::as_str));
        for call in &cluster.cloud.state().calls {
            assert!(names.iter().any(|name| matches_call(name, call)), "{call} is not in the policy");
        }
    }
}
