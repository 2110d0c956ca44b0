//! The user's own, shared and provider networks, the config drive, and DNS.

use keelyard_cloud::is_placeholder;
use serde_json::{Value, json};

use crate::cloud::PROJECT;
use crate::cluster::{Cluster, NO_CHANGES, assert_mentions};

const NETWORK_ID: &str = "77777777-7777-4777-8777-777777777777";
const RECORDS: &str = "dns/recordsets";

/// A cluster on a network that has these fields, and no router.
fn on_network(mut network: Value, has_dhcp: bool) -> Cluster {
    let mut cluster = Cluster::new();
    network["id"] = json!(NETWORK_ID);
    let subnet = json!({
        "id": "subnet-id",
        "network_id": NETWORK_ID,
        "project_id": network["project_id"],
        "cidr": "192.168.7.0/24",
        "enable_dhcp": has_dhcp,
        "allocation_pools": [{"start": "192.168.7.2", "end": "192.168.7.254"}],
    });
    cluster.cloud.add("network/networks", network);
    cluster.cloud.add("network/subnets", subnet);
    cluster.settings()["networkId"] = json!(NETWORK_ID);
    cluster
}

fn on_own_network(has_router: bool, has_dhcp: bool) -> Cluster {
    let mut cluster = on_network(json!({"project_id": PROJECT, "shared": false}), has_dhcp);
    cluster.settings()["privateAPI"] = json!(true);
    if has_router {
        let interface = json!({
            "network_id": NETWORK_ID,
            "device_id": "router",
            "device_owner": "network:router_interface",
            "fixed_ips": [{"subnet_id": "subnet-id", "ip_address": "192.168.7.1"}],
        });
        cluster.cloud.add("network/ports", interface);
    }
    cluster
}

fn config_drives(cluster: &Cluster) -> Vec<bool> {
    cluster.cloud.all("compute/servers").iter().map(|server| server["config_drive"] == "True").collect()
}

fn address_of(cluster: &Cluster, node: &str) -> Value {
    let ports = cluster.cloud.all("network/ports");
    let port = ports.iter().find(|port| port["name"].as_str().is_some_and(|name| name.contains(node))).unwrap();
    port["fixed_ips"][0]["ip_address"].clone()
}

#[tokio::test]
async fn a_subnet_without_a_router_or_dhcp_gets_config_drives() {
    for (has_router, has_dhcp, expected) in [(true, true, false), (false, true, true), (true, false, true)] {
        let mut cluster = on_own_network(has_router, has_dhcp);
        cluster.apply().await;
        assert_eq!(config_drives(&cluster), [expected; 2], "router: {has_router}, DHCP: {has_dhcp}");
    }
    let mut cluster = on_own_network(false, true);
    cluster.settings()["configDrive"] = json!(false);
    cluster.apply().await;
    assert_eq!(config_drives(&cluster), [false; 2]);
}

#[tokio::test]
async fn only_asking_for_a_config_drive_replaces_servers() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    cluster.settings()["configDrive"] = json!(true);
    assert_eq!(cluster.plan().await, ["replace server control-1", "replace server workers-1"]);
    cluster.assert_exports("config_drive = true");
    cluster.assert_exports("scheduler_hints, config_drive,");
    cluster.apply().await;
    assert_eq!(config_drives(&cluster), [true; 2]);
    cluster.settings()["configDrive"] = json!(false);
    assert_eq!(cluster.plan().await, NO_CHANGES);
}

#[tokio::test]
async fn on_a_shared_network_neutron_chooses_the_addresses() {
    let mut cluster = on_network(json!({"project_id": "admin", "shared": true}), true);
    cluster.spec["pools"][0]["count"] = json!(3);
    cluster.spec["firewall"]["allowAllInClusterTraffic"] = json!(true);
    let before = cluster.inventory().await;
    assert!(before.chosen_addresses.len() == 4 && before.chosen_addresses.into_values().all(is_placeholder));
    assert_mentions(&before.warnings, "the pod network must use a tunnel");

    cluster.apply().await;
    for slot in &cluster.choices.slots {
        assert_eq!(json!(slot.address), address_of(&cluster, &slot.node.name));
    }
    let members = cluster.cloud.all("load-balancer/members");
    assert_eq!(members.len(), 3);
    for member in &members {
        assert_eq!(member["address"], address_of(&cluster, member["name"].as_str().unwrap()));
    }
    cluster.assert_exports(r#"fixed_ip { subnet_id = "subnet-id" }"#);
    cluster.assert_exports("address = [for address in openstack_networking_port_v2.control_1.all_fixed_ips");
    assert!(!cluster.terraform().contains("port_security_enabled"));

    // A port is updated, and a server replaced at its address.
    let slots = cluster.choices.slots.clone();
    cluster.spec["cloudLabels"]["team"] = json!("other");
    cluster.spec["pools"][1]["machineType"] = json!("large");
    cluster.apply().await;
    assert_eq!(cluster.choices.slots, slots);
    cluster.delete().await;
    assert_eq!(cluster.cloud.only("network/subnets")["id"], "subnet-id");
}

#[tokio::test]
async fn a_provider_network_needs_neither_a_router_nor_floating_ips() {
    let mut cluster = on_network(json!({"project_id": "admin", "shared": true, "router:external": true}), true);
    cluster.settings()["loadBalancer"] = json!("none");
    cluster.assert_refused("set privateAPI").await;
    cluster.settings()["privateAPI"] = json!(true);
    assert_eq!(cluster.inventory().await.api_host, None);

    cluster.apply().await;
    assert_eq!(json!(cluster.inventory().await.api_host), address_of(&cluster, "control-1"));
    assert_eq!(config_drives(&cluster), [true; 2]);
    assert!(cluster.cloud.all("network/floatingips").is_empty() && cluster.cloud.all("network/routers").is_empty());
}

#[tokio::test]
async fn a_network_that_takes_no_node_is_refused() {
    let unshared = on_network(json!({"project_id": "admin", "shared": false}), true);
    unshared.assert_refused("is not shared with this project").await;
    let open = on_network(json!({"project_id": "admin", "shared": true, "port_security_enabled": false}), true);
    open.assert_refused("has port security off").await;
}

#[tokio::test]
async fn a_new_subnet_without_dns_servers_is_warned_of() {
    let mut cluster = Cluster::new();
    assert_mentions(&cluster.inventory().await.warnings, "provider.openstack.dnsServers");
    cluster.settings()["dnsServers"] = json!(["192.0.2.53"]);
    assert_eq!(cluster.inventory().await.warnings, [""; 0]);
}

#[tokio::test]
async fn the_apis_record_follows_the_spec() {
    let mut cluster = Cluster::new();
    cluster.spec["pools"][0]["count"] = json!(3);
    cluster.settings()["apiDNS"] = json!({"name": "api.example.com", "zone": "example.com"});
    cluster.assert_exports(r#"data "openstack_dns_zone_v2" "example_com" { name = "example.com." }"#);
    cluster.assert_exports("records = [openstack_networking_floatingip_v2.api.address]");
    cluster.apply().await;
    let record = cluster.cloud.only(RECORDS);
    assert_eq!([&record["name"], &record["type"], &record["zone_id"]], ["api.example.com.", "A", "zone-id"]);
    assert_eq!(record["records"], json!([cluster.inventory().await.api_host]));

    cluster.cloud.edit(RECORDS, |record| record["records"] = json!(["192.0.2.1"]));
    assert_eq!(cluster.plan().await, ["update dns-record api.example.com"]);

    cluster.settings()["loadBalancer"] = json!("none");
    cluster.apply().await;
    let addresses = cluster.cloud.only(RECORDS)["records"].as_array().unwrap().clone();
    let floating_ips = cluster.cloud.all("network/floatingips");
    assert!(addresses.len() == 3 && floating_ips.iter().all(|one| addresses.contains(&one["floating_ip_address"])));

    cluster.settings()["apiDNS"] = json!("api.example.com");
    assert_eq!(cluster.plan().await, ["delete dns-record api.example.com"]);
    cluster.apply().await;
}

#[tokio::test]
async fn a_record_that_cannot_be_created_is_refused_at_plan() {
    let mut cluster = Cluster::new();
    cluster.settings()["apiDNS"] = json!({"name": "api.example.org", "zone": "example.org"});
    cluster.assert_refused("there is no DNS zone `example.org.`; choose from: example.com.").await;
    cluster.settings()["apiDNS"]["zone"] = json!("example.com.");
    cluster.assert_refused("api.example.org. is not in the DNS zone example.com.").await;

    cluster.settings()["apiDNS"]["name"] = json!("www.example.com");
    let others = json!({
        "name": "www.example.com.",
        "parent": "zone-id",
        "zone_id": "zone-id",
        "type": "CNAME",
        "records": ["example.com."],
        "action": "NONE",
    });
    cluster.cloud.add(RECORDS, others);
    cluster.assert_refused("has a record that is not this cluster's").await;
}

#[tokio::test]
async fn a_cluster_without_a_record_does_not_depend_on_designate() {
    let mut cluster = Cluster::new();
    cluster.apply().await;
    assert!(cluster.cloud.state().calls.iter().all(|call| !call.contains(" dns/")));

    cluster.settings()["apiDNS"] = json!({"name": "api.example.com", "zone": "example.com"});
    cluster.apply().await;
    cluster.settings()["apiDNS"] = json!("api.example.com");
    cluster.cloud.state().failures.insert("GET dns", 403);
    cluster.apply().await;

    // The record is still found once Designate answers, though state has forgotten its zone.
    cluster.cloud.state().failures.clear();
    assert_eq!(cluster.plan().await, ["delete dns-record api.example.com"]);
}
