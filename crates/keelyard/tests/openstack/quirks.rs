//! The behaviour that is specific to OpenStack, and the settings that the contract suite does not cover.

use std::time::Instant;

use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::cluster::Cluster;
use crate::proxy::{Faults, Proxy};
use crate::services::*;
use crate::user::{APPLY, DELETE, User};

pub fn are_handled(services: &Services) {
    let before = services.all_resources();
    faults_are_found_before_anything_is_made(services);
    assert_eq!(services.all_resources(), before);
    a_failed_server_shows_its_fault_and_the_users_groups_are_left_alone(services);
    a_large_cluster_is_planned_with_few_calls_and_delete_keeps_other_resources(services);
    assert_eq!(services.all_resources(), before);
}

#[track_caller]
fn refuses(user: &User, args: &str, reasons: &[&str]) {
    let output = user.keelyard(args);
    assert_ne!(output.code, Some(0));
    for reason in reasons {
        assert!(output.err.contains(reason), "no `{reason}` in:\n{}", output.err);
    }
}

fn faults_are_found_before_anything_is_made(services: &Services) {
    let mut user = User::new(services, "faults");
    let valid = user.spec.clone();
    user.provider()["externalNetwork"] = json!("nowhere");
    user.spec["pools"][0]["image"] = json!("twin");
    user.spec["pools"][0]["zones"] = json!(["moon"]);
    user.spec["pools"][1]["machineType"] = json!("tiny");
    user.spec["pools"][1]["disk"] = json!({"sizeGB": 20});
    let twins: Vec<String> =
        services.member.list(GLANCE, "images?name=twin").iter().map(|one| text(&one["id"])).collect();
    let reasons = ["no external network `nowhere`", "no zone `moon`", "no flavor `tiny`", "medium", "no volumes"];
    refuses(&user, APPLY, &[&reasons[..], &[&twins[0], &twins[1]]].concat());

    user.spec = valid;
    user.spec["pools"][0]["image"] = json!(twins[0]);
    user.spec["pools"][1] = json!({"name": "workers", "count": 2, "machineType": "large", "image": "debian"});
    refuses(&user, APPLY, &["cores: 129 more needed, with 0 of 120 in use"]);
}

/// With an application credential from variables alone, and in the region that has no Octavia.
fn a_failed_server_shows_its_fault_and_the_users_groups_are_left_alone(services: &Services) {
    let member = &services.member;
    let body = json!({"application_credential": {"name": "ci", "secret": "also-not-a-secret"}});
    let path = format!("users/{}/application_credentials", member.user);
    let credential = text(&member.call("POST", KEYSTONE, &path, body)["application_credential"]["id"]);
    let group = member.create(NEUTRON, "security-groups", json!({"name": "mine"}));
    let rules = || member.list(NEUTRON, "security-group-rules");
    let rules_before = rules();

    let mut user = User::new(services, "own");
    user.environment = vec![
        ("OS_AUTH_URL", KEYSTONE.trim_end_matches("/v3").to_owned()),
        ("OS_APPLICATION_CREDENTIAL_ID", credential.clone()),
        ("OS_APPLICATION_CREDENTIAL_SECRET", "also-not-a-secret".to_owned()),
    ];
    *user.provider() = json!({"managedSecurityGroups": false, "securityGroups": {"controlPlane": ["mine"]}, "dnsServers": ["192.0.2.53"]});
    refuses(&user, APPLY, &["OS_REGION_NAME", "RegionOne, RegionTwo"]);
    user.environment.push(("OS_REGION_NAME", "RegionTwo".to_owned()));
    // The credential is restricted, so it could not make the one for the add-ons.
    refuses(&user, "plan", &["KEELYARD_OPENSTACK_ADDON_CREDENTIAL_ID"]);
    user.spec["pools"][0]["machineType"] = json!("impossible");
    refuses(&user, APPLY, &["No valid host"]);
    assert_eq!(member.list(NOVA, "servers"), [Value::Null; 0]);
    user.spec["pools"][0]["machineType"] = json!("small");
    user.apply();

    let port = named(member.list(NEUTRON, "ports"), "own-control-1");
    assert_eq!(port["security_groups"], json!([group]));
    assert_eq!(rules(), rules_before);
    let addresses = member.list(NEUTRON, "floatingips");
    assert_eq!(Vec::from_iter(addresses.iter().map(|address| &address["port_id"])), [&port["id"]]);

    user.environment.push(("OS_REGION_NAME", "RegionOne".to_owned()));
    refuses(&user, DELETE, &["the cluster is in the OpenStack region RegionTwo"]);
    user.environment.pop();
    user.keelyard(DELETE).ok();
    member.call("DELETE", NEUTRON, &format!("security-groups/{group}"), Value::Null);
    member.call("DELETE", KEYSTONE, &format!("{path}/{credential}"), Value::Null);
}

/// `OPENSTACK_SERVERS=100` makes this the benchmark.
fn a_large_cluster_is_planned_with_few_calls_and_delete_keeps_other_resources(services: &Services) {
    let servers: usize = std::env::var("OPENSTACK_SERVERS").map_or(5, |count| count.parse().unwrap());
    let member = &services.member;
    let proxy = Proxy::start(services.origins(), services.wire_protocol(), Faults::None);
    let mut cluster = Cluster::new(services, &proxy);
    cluster.spec["pools"][0]["count"] = json!(3);
    *cluster.workers() = json!(servers - 3);
    cluster.run(APPLY);
    let calls = proxy.stats().calls;
    let began = Instant::now();
    cluster.assert_no_changes("after apply");
    let calls = proxy.stats().calls - calls;
    eprintln!("a plan for {servers} servers takes {calls} calls and {:.1?}", began.elapsed());
    // A login, the image, six listings in Neutron, two in Nova and five in Octavia.
    assert_eq!(calls, 15);

    let group = member.list(NOVA, "os-server-groups").remove(0);
    assert_eq!((&group["policies"], items(&group["members"]).len()), (&json!(["soft-anti-affinity"]), 3));
    let listener = member.list(OCTAVIA, "listeners").remove(0);
    let gateway = &named(member.list(NEUTRON, "routers"), "contract")["external_gateway_info"];
    let router = format!("{}/32", text(&gateway["external_fixed_ips"][0]["ip_address"]));
    for range in ["203.0.113.0/24", &router] {
        assert!(items(&listener["allowed_cidrs"]).contains(&json!(range)), "{listener}");
    }

    // Create what the cloud controller creates for a Service.
    let port = named(member.list(NEUTRON, "ports"), "workers-1-");
    let name = text(&port["name"]).replace("-workers-1", "");
    let subnet = &port["fixed_ips"][0]["subnet_id"];
    let balancer = json!({"name": format!("kube_service_{name}_default_web"), "vip_subnet_id": subnet});
    let balancer = member.create(OCTAVIA, "loadbalancers", balancer);
    let address = json!({
        "floating_network_id": named(member.list(NEUTRON, "networks"), "public")["id"],
        "port_id": member.call("GET", OCTAVIA, &format!("loadbalancers/{balancer}"), Value::Null)["loadbalancer"]["vip_port_id"],
        "description": format!("Floating IP for Kubernetes external service default/web from cluster {name}"),
    });
    member.create(NEUTRON, "floatingips", address);
    let description = format!("Security Group for default/web Service LoadBalancer in cluster {name}");
    let added = json!(member.create(
        NEUTRON,
        "security-groups",
        json!({"name": "lb-sg-1-default-web", "description": description})
    ));
    let path = format!("ports/{}", text(&port["id"]));
    member.call("PUT", NEUTRON, &path, json!({"port": {"security_groups": [port["security_groups"][0], added]}}));
    cluster.assert_no_changes("after the cloud controller added its group");

    // Create other resources with the same names as the cluster's, which `delete` must keep.
    let foreign = ["networks", "security-groups"].map(|collection| {
        let name = &named(member.list(NEUTRON, collection), "contract")["name"];
        format!("{collection}/{}", member.create(NEUTRON, collection, json!({"name": name})))
    });
    cluster.spec["firewall"]["apiAccess"] = json!(["0.0.0.0/0"]);
    cluster.spec["pools"][1]["cloudLabels"] = json!({"tier": "web"});
    cluster.run(APPLY);
    cluster.assert_no_changes("after a change of labels and of apiAccess");
    assert!(items(&member.call("GET", NEUTRON, &path, Value::Null)["port"]["security_groups"]).contains(&added));

    cluster.run(DELETE);
    for path in &foreign {
        member.call("DELETE", NEUTRON, path, Value::Null);
    }
}
