//! Real Kubernetes on another project's network, where a node's address is known only once its port has been made.

use keelyard_testbed::cloud::Region;
use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::harness::{Cluster, eventually};
use crate::real_cluster::{apply, delete, machine, pods_talk_across_nodes, prepare};
use crate::services::*;
use crate::settings::ProviderNetwork;

pub fn carries_a_cluster(services: &Services, region: &Region) {
    let before = services.all_resources();
    let network = ProviderNetwork::add(services);
    let router = add_owners_router(services, &network);
    let (cluster, mut spec) = prepare("shared", services, region);
    spec["provider"]["openstack"]["networkId"] = json!(network.id);
    apply(&cluster, region, &spec);
    cluster.fetch_kubeconfig();
    assert_nodes_have_their_ports_addresses(&cluster, region, &["control-1", "workers-1"]);

    let lost = machine(region, "workers-1");
    let name = &lost.node_names[0];
    let strangers_port = lose_port(services, &network, name);
    cluster.keelyard("plan").ok().says(&format!("its address {} was released", lost.address)).says("keelyard replace");
    cluster.keelyard(&format!("replace {name} --yes --timeout 10m")).ok();
    region.sync().unwrap();
    assert_ne!(machine(region, "workers-1").address, lost.address);
    assert_eq!(cluster.plan(), [Value::Null; 0]);

    spec["pools"][1]["count"] = json!(2);
    apply(&cluster, region, &spec);
    assert_nodes_have_their_ports_addresses(&cluster, region, &["control-1", "workers-1", "workers-2"]);
    pods_talk_across_nodes(&cluster);

    delete(&cluster, region);
    let admin = &services.admin;
    admin.call("DELETE", NEUTRON, &format!("ports/{strangers_port}"), Value::Null);
    admin.call("PUT", NEUTRON, &format!("{router}/remove_router_interface"), json!({"subnet_id": network.subnet_id}));
    admin.call("DELETE", NEUTRON, &router, Value::Null);
    network.remove(services);
    assert_eq!(services.all_resources(), before);
}

/// Adds a router that a member cannot see, but through which floating IPs work. Returns its path.
fn add_owners_router(services: &Services, network: &ProviderNetwork) -> String {
    let admin = &services.admin;
    let public = named(admin.list(NEUTRON, "networks"), "public")["id"].clone();
    let id = admin.create(NEUTRON, "routers", json!({"external_gateway_info": {"network_id": public}}));
    admin.call("PUT", NEUTRON, &format!("routers/{id}/add_router_interface"), json!({"subnet_id": network.subnet_id}));
    format!("routers/{id}")
}

/// Deletes a node's server and its port, and returns the address to a port of the network's owner. Returns that port's
/// id.
fn lose_port(services: &Services, network: &ProviderNetwork, node: &str) -> String {
    let member = &services.member;
    let server = named(member.list(NOVA, "servers"), node);
    member.call("DELETE", NOVA, &format!("servers/{}", text(&server["id"])), Value::Null);
    eventually("the server is gone", || {
        let is_listed = member.list(NOVA, "servers").iter().any(|other| other["id"] == server["id"]);
        if is_listed { Err("Nova still lists it".to_owned()) } else { Ok(()) }
    });
    let port = named(member.list(NEUTRON, "ports"), node);
    member.call("DELETE", NEUTRON, &format!("ports/{}", text(&port["id"])), Value::Null);
    services.admin.create(NEUTRON, "ports", json!({"network_id": network.id, "fixed_ips": port["fixed_ips"]}))
}

/// The harness gives each machine the address that Neutron holds for its port.
#[track_caller]
fn assert_nodes_have_their_ports_addresses(cluster: &Cluster, region: &Region, nodes: &[&str]) {
    let machines = Vec::from_iter(nodes.iter().map(|node| machine(region, node)));
    cluster.assert_ready(&Vec::from_iter(machines.iter().map(|machine| machine.node_names[0].as_str())));
    for machine in &machines {
        let name = &machine.node_names[0];
        let addresses = cluster.get(&format!("node {name}"))["status"]["addresses"].take();
        assert!(items(&addresses).contains(&json!({"type": "InternalIP", "address": machine.address})), "{addresses}");
        assert_eq!(cluster.address(name), machine.address, "in state");
    }
}
