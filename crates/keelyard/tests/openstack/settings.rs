//! The load balancer's settings, the config drive, a provider network and zones, under the real services' policies.

use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::services::*;
use crate::user::{APPLY, DELETE, User};

pub fn take_effect(services: &Services) {
    let before = services.all_resources();
    the_load_balancer_follows_its_settings(services);
    neutron_chooses_the_addresses_on_a_provider_network(services);
    a_node_without_a_server_leaves_a_former_zone(services);
    assert_eq!(services.all_resources(), before);
}

/// The services have one zone, so the pool gives up `zones` altogether.
fn a_node_without_a_server_leaves_a_former_zone(services: &Services) {
    let mut user = User::new(services, "zones");
    user.spec["pools"][0]["zones"] = json!(["nova"]);
    user.spec["pools"][0]["machineType"] = json!("impossible");
    assert!(user.keelyard(APPLY).err.contains("No valid host"));
    user.spec["pools"][0].as_object_mut().unwrap().remove("zones");
    let plan = user.keelyard("plan --only infrastructure -o json").json();
    let server = items(&plan["changes"]).iter().find(|change| change["kind"] == "server").unwrap();
    assert!(items(&server["fields"]).iter().all(|field| field["path"] != "zone"), "{server}");
    user.keelyard(DELETE).ok();
}

/// Returns its id.
pub fn add_load_balancer_flavor(services: &Services, name: &str) -> String {
    let profile =
        json!({"name": name, "provider_name": "amphora", "flavor_data": r#"{"loadbalancer_topology": "SINGLE"}"#});
    let profile = services.admin.create(OCTAVIA, "flavorprofiles", profile);
    services.admin.create(OCTAVIA, "flavors", json!({"name": name, "flavor_profile_id": profile}))
}

fn add_load_balancer_zone(services: &Services, name: &str) {
    let create = |path, body| services.admin.call("POST", OCTAVIA, path, body);
    let profile =
        json!({"name": name, "provider_name": "amphora", "availability_zone_data": r#"{"compute_zone": "nova"}"#});
    let reply = create("availabilityzoneprofiles", json!({"availability_zone_profile": profile}));
    let zone = json!({"name": name, "availability_zone_profile_id": reply["availability_zone_profile"]["id"]});
    create("availabilityzones", json!({"availability_zone": zone}));
}

/// A network that the admin owns and shares with every project. It has no router.
pub struct ProviderNetwork {
    pub id: String,
    pub subnet_id: String,
}

impl ProviderNetwork {
    pub fn add(services: &Services) -> Self {
        let id = services.admin.create(NEUTRON, "networks", json!({"name": "provider", "shared": true}));
        let subnet = json!({"network_id": id, "ip_version": 4, "cidr": "192.168.9.0/24"});
        let subnet_id = services.admin.create(NEUTRON, "subnets", subnet);
        Self { id, subnet_id }
    }

    pub fn remove(self, services: &Services) {
        services.admin.call("DELETE", NEUTRON, &format!("networks/{}", self.id), Value::Null);
    }
}

fn the_load_balancer_follows_its_settings(services: &Services) {
    let member = &services.member;
    let mut user = User::new(services, "octavia");
    *user.provider() = json!({"cloud": "member", "loadBalancer": "ovn"});
    let output = user.keelyard("plan --only infrastructure");
    assert!(output.err.contains("Octavia has no provider `ovn`"), "{}", output.err);

    user.provider()["loadBalancer"] = json!("none");
    user.apply();
    assert_eq!(member.list(OCTAVIA, "loadbalancers"), [Value::Null; 0]);

    let flavor = add_load_balancer_flavor(services, "single");
    user.provider()["loadBalancer"] = json!({"flavor": "single"});
    user.apply();
    let made = named(member.list(OCTAVIA, "loadbalancers"), "octavia");
    assert_eq!([text(&made["flavor_id"]), text(&made["provider"])], [flavor, "amphora".to_owned()]);

    user.provider()["loadBalancer"]["zone"] = json!("east");
    let output = user.keelyard("plan --only infrastructure");
    assert!(output.err.contains("Octavia has no zone `east`"), "{}", output.err);
    add_load_balancer_zone(services, "east");
    let floating_ip_of = |load_balancer: &Value| {
        let on_its_port = format!("floatingips?port_id={}", text(&load_balancer["vip_port_id"]));
        member.list(NEUTRON, &on_its_port).remove(0)["floating_ip_address"].take()
    };
    let address = floating_ip_of(&made);
    user.apply();
    let replaced = named(member.list(OCTAVIA, "loadbalancers"), "octavia");
    assert_eq!((&replaced["availability_zone"], floating_ip_of(&replaced)), (&json!("east"), address));
    user.keelyard(DELETE).ok();
}

fn neutron_chooses_the_addresses_on_a_provider_network(services: &Services) {
    let member = &services.member;
    let network = ProviderNetwork::add(services);
    let mut user = User::new(services, "shared");
    *user.provider() = json!({"cloud": "member", "networkId": network.id, "privateAPI": true});
    user.apply();

    let port = || named(member.list(NEUTRON, "ports"), "shared-control-1");
    let address = port()["fixed_ips"][0]["ip_address"].clone();
    let pool = named(member.list(OCTAVIA, "pools"), "shared");
    let members = member.list(OCTAVIA, &format!("pools/{}/members", text(&pool["id"])));
    assert_eq!(Vec::from_iter(members.iter().map(|one| &one["address"])), [&address]);
    assert_eq!(named(member.list(NOVA, "servers/detail"), "shared-control-1")["config_drive"], "True");

    // The port is updated, which must touch none of the fields that are the owner's.
    user.spec["cloudLabels"] = json!({"team": "platform"});
    user.spec["pools"][1]["count"] = json!(1);
    user.apply();
    assert_eq!((&port()["fixed_ips"][0]["ip_address"], &port()["tags"]), (&address, &json!(["team=platform"])));
    user.keelyard(DELETE).ok();
    network.remove(services);
}
