//! Octavia's provider and flavor, the members, and who may reach the API.

use keelyard_cloud::Cloud;
use keelyard_model::cloud::fact;
use serde_json::json;

use crate::cluster::{CLUSTER_ID, Cluster, NO_CHANGES, assert_mentions};

const LOAD_BALANCERS: &str = "load-balancer/loadbalancers";
const MEMBERS: &str = "load-balancer/members";

fn allowed_ranges(cluster: &Cluster) -> serde_json::Value {
    cluster.cloud.only("load-balancer/listeners")["allowed_cidrs"].clone()
}

#[tokio::test]
async fn the_cloud_controller_is_told_the_provider_that_was_found() {
    let mut cluster = Cluster::new();
    cluster.cloud.state().items("load-balancer/providers").retain(|provider| provider["name"] == "ovn");
    cluster.apply().await;
    assert_eq!(cluster.inventory().await.facts[fact::LOAD_BALANCER_PROVIDER], "ovn");
}

#[tokio::test]
async fn another_provider_replaces_the_load_balancer_and_keeps_the_apis_address() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    let api_host = cluster.inventory().await.api_host;
    cluster.settings()["loadBalancer"] = json!("amphora");
    assert_eq!(cluster.plan().await, NO_CHANGES);
    cluster.settings()["loadBalancer"] = json!("vendor");
    cluster.assert_refused("Octavia has no provider `vendor`; choose from: amphora, ovn").await;

    cluster.settings()["loadBalancer"] = json!("ovn");
    cluster.assert_exports(r#"loadbalancer_provider = "ovn""#);
    cluster.apply().await;
    assert_eq!(cluster.cloud.only(LOAD_BALANCERS)["provider"], "ovn");
    assert_eq!(cluster.cloud.only("load-balancer/pools")["lb_algorithm"], "SOURCE_IP_PORT");
    assert_eq!(cluster.inventory().await.api_host, api_host);
}

#[tokio::test]
async fn a_flavor_brings_its_own_provider() {
    let mut cluster = Cluster::new();
    cluster.settings()["loadBalancer"] = json!({"flavor": "huge"});
    cluster.assert_refused("there is no load balancer flavor `huge`; choose from: ha").await;
    cluster.settings()["loadBalancer"] = json!({"flavor": "ha", "zone": "moon"});
    cluster.assert_refused("Octavia has no zone `moon`; choose from: a").await;

    cluster.settings()["loadBalancer"]["zone"] = json!("a");
    cluster.apply().await;
    let created = cluster.cloud.only(LOAD_BALANCERS);
    assert_eq!([&created["flavor_id"], &created["availability_zone"]], ["ha-id", "a"]);
    let facts = cluster.inventory().await.facts;
    assert_eq!([&facts[fact::LOAD_BALANCER_PROVIDER], &facts[fact::LOAD_BALANCER_FLAVOR]], ["amphorav2", "ha-id"]);
    cluster.assert_exports(r#"flavor_id = "ha-id" availability_zone = "a""#);
}

#[tokio::test]
async fn none_creates_no_load_balancer_until_it_is_removed_from_the_spec() {
    let mut cluster = Cluster::new();
    cluster.settings()["loadBalancer"] = json!("none");
    assert!(!cluster.terraform().contains("openstack_lb_"));
    cluster.apply().await;
    assert!(cluster.cloud.all(LOAD_BALANCERS).is_empty());
    let inventory = cluster.inventory().await;
    assert_eq!(json!(inventory.api_host), cluster.cloud.only("network/floatingips")["floating_ip_address"]);
    assert_eq!((inventory.facts.get(fact::LOAD_BALANCERS), inventory.warnings.len()), (None, 0));

    *cluster.settings() = json!({});
    assert_mentions(&cluster.plan().await, "create load-balancer api");
}

#[tokio::test]
async fn a_login_that_octavia_denies_is_warned_and_gets_its_load_balancer_with_the_role() {
    let mut cluster = Cluster::new();
    cluster.cloud.state().failures.insert("GET load-balancer", 403);
    cluster.apply().await;
    assert_mentions(&cluster.inventory().await.warnings, "ask for the role load-balancer_member");

    cluster.cloud.state().failures.clear();
    cluster.apply().await;
    assert_eq!(cluster.cloud.only(LOAD_BALANCERS)["provider"], "amphora");
    assert_eq!(cluster.inventory().await.warnings, [""; 0]);
}

#[tokio::test]
async fn a_released_cluster_without_a_load_balancer_gets_none_by_surprise() {
    let mut cluster = Cluster::new();
    cluster.choices.set(&keelyard_cloud::Note::new("loadBalancer"), String::new()).unwrap();
    cluster.apply().await;
    assert!(cluster.cloud.all(LOAD_BALANCERS).is_empty());
}

#[tokio::test]
async fn no_member_is_created_before_its_port() {
    let mut cluster = Cluster::new();
    cluster.cloud.state().failures.insert("POST network/ports", 403);
    cluster.try_apply().await.unwrap_err();
    assert_eq!((cluster.cloud.all("load-balancer/pools").len(), cluster.cloud.all(MEMBERS).len()), (1, 0));
    cluster.assert_exports(r#"_6443" { depends_on = [openstack_networking_port_v2.control_1]"#);
}

#[tokio::test]
async fn on_ovn_a_member_in_error_is_replaced_only_if_it_is_older_than_its_port() {
    let mut cluster = Cluster::new();
    cluster.settings()["loadBalancer"] = json!("ovn");
    cluster.apply().await;
    cluster.cloud.edit("network/ports", |port| port["created_at"] = json!("2001-01-01T00:00:10Z"));
    cluster.cloud.edit(MEMBERS, |member| member["operating_status"] = json!("ERROR"));
    assert_eq!(cluster.plan().await, NO_CHANGES);

    cluster.cloud.edit(MEMBERS, |member| member["created_at"] = json!("2001-01-01T00:00:09"));
    assert_mentions(&cluster.plan().await, "replace load-balancer-member");
    cluster.apply().await;
}

#[tokio::test]
async fn a_new_clusters_pods_may_reach_the_public_endpoint() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    assert_eq!(allowed_ranges(&cluster), json!(["10.0.0.0/16", "198.51.100.254/32", "203.0.113.0/24"]));
    cluster.assert_exports("for ip in openstack_networking_router_v2.nodes.external_fixed_ip");

    cluster.spec["firewall"]["apiAccess"] = json!(["198.51.100.254/32"]);
    cluster.apply().await;
    cluster.spec["firewall"]["apiAccess"] = json!(["0.0.0.0/0"]);
    cluster.apply().await;
    assert!(allowed_ranges(&cluster).is_null());
}

#[tokio::test]
async fn a_load_balancer_that_another_is_changing_is_waited_for() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    cluster.cloud.state().conflicts = 2;
    cluster.delete().await;
    assert_eq!(cluster.cloud.state().conflicts, 0);
}

#[tokio::test]
async fn delete_keeps_a_floating_ip_that_has_outlived_its_service() {
    let cluster = Cluster::new();
    let load_balancer = json!({
        "name": format!("kube_service_a-{CLUSTER_ID}_default_web"),
        "provider": "amphora",
        "provisioning_status": "ACTIVE",
        "vip_port_id": "vip",
        "pools": [],
    });
    cluster.cloud.add(LOAD_BALANCERS, load_balancer);
    for (address, port) in [("198.51.100.1", Some("vip")), ("198.51.100.2", None)] {
        let floating_ip = json!({
            "description": format!("Floating IP for Kubernetes external service default/web from cluster a-{CLUSTER_ID}"),
            "floating_ip_address": address,
            "floating_network_id": "public-id",
            "port_id": port,
        });
        cluster.cloud.add("network/floatingips", floating_ip);
    }
    assert_mentions(&cluster.provider().sweep().await.unwrap(), "198.51.100.2 has outlived its Service, and is kept");
    assert_eq!(cluster.cloud.only("network/floatingips")["floating_ip_address"], "198.51.100.2");
    assert!(cluster.cloud.all(LOAD_BALANCERS).is_empty());
}
