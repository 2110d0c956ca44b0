//! Real Kubernetes on a machine for each server, behind the rules that Neutron holds.

use std::net::Ipv4Addr;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelyard_testbed::cloud::{CloudView, Instance, Region};
use serde_json::{Value, json};

use crate::cloud::Cloud;
use crate::harness::{Cluster, VERSION, eventually, eventually_ok, http_get};
use crate::machines::Machines;
use crate::services::*;

/// Geneve's, which no flow of the `builtin` pod network names.
const OTHER_TUNNEL_PORT: u16 = 6081;
const KUBELET_PORT: u16 = 10250;

/// A cluster that is not created yet, and its spec. From now on every server gets a machine.
pub fn prepare(name: &str, services: &Services, region: &Region) -> (Cluster, Value) {
    region.watch(Machines::of(services));
    let mut spec = services.spec();
    spec["kubernetes"] =
        json!({"version": VERSION.to_string(), "source": "packages", "registries": region.registries()});
    let mut cluster = Cluster::new(name, "");
    cluster.env.push(("OS_CLIENT_CONFIG_FILE".into(), services.clouds_file().display().to_string()));
    (cluster, spec)
}

#[track_caller]
pub fn apply(cluster: &Cluster, region: &Region, spec: &Value) {
    cluster.write_spec(&keelyard_spec::yaml::to_string(spec).unwrap());
    cluster.keelyard("apply --yes --timeout 10m").ok();
    region.sync().unwrap();
    assert_eq!(cluster.plan(), [Value::Null; 0]);
}

/// Deletes the cluster, and stops watching the services, which stop before the region does.
pub fn delete(cluster: &Cluster, region: &Region) {
    cluster.keelyard("delete --yes").ok();
    region.watch(|| Ok(CloudView::default()));
    region.sync().unwrap();
}

/// The machine of a node such as `workers-1`.
#[track_caller]
pub fn machine(region: &Region, node: &str) -> Instance {
    region.view().instances.iter().find(|one| one.hostname.contains(node)).expect(node).clone()
}

pub fn is_created_changed_and_deleted(services: &Services, region: &Region) {
    let before = services.all_resources();
    let (cluster, mut spec) = prepare("openstack", services, region);
    spec["pools"][1]["count"] = json!(2);
    apply(&cluster, region, &spec);
    cluster.fetch_kubeconfig();
    let endpoint = format!("https://{}", region.view().balancers[0].address);
    assert!(fs_err::read_to_string(cluster.path("kubeconfig")).unwrap().contains(&endpoint));
    pods_talk_across_nodes(&cluster);
    // These services include no Cinder, so the cluster has no StorageClass.
    cluster.assert_verified(&["volume"]);
    let credentials =
        || services.member.list(KEYSTONE, &format!("users/{}/application_credentials", services.member.user));
    addons_have_a_credential_of_their_own(&cluster, &credentials());

    let machine = |node: &str| machine(region, node);
    let control = machine("control-1");
    let workers = [machine("workers-1"), machine("workers-2")];
    add_another_pod_network(region, &workers);
    let other_pods_talk =
        || region.machine(&workers[0].id)?.run("ip netns exec pod curl -fsm 3 http://172.30.0.2:8080/");
    eventually("the other network's server", || {
        let machine = region.machine(&workers[1].id).unwrap();
        machine.run("ip netns exec pod curl -fsm 3 http://172.30.0.2:8080/").map_err(|error| error.to_string())
    });
    assert!(other_pods_talk().is_err(), "a tunnel works on a port that no rule opens");
    spec["firewall"]["allowAllInClusterTraffic"] = json!(true);
    apply(&cluster, region, &spec);
    eventually("the other network works", || other_pods_talk().map_err(|error| error.to_string()));
    assert_closed_from_outside(control.public_address.unwrap());

    cluster.kubectl("delete poddisruptionbudget web");
    spec["pools"][1]["count"] = json!(1);
    spec["pools"][1]["image"] = json!("debian-next");
    apply(&cluster, region, &spec);
    let renewed = machine("workers-1");
    assert!(
        renewed.id != workers[0].id && renewed.address == workers[0].address && machine("control-1").id == control.id
    );
    cluster.assert_ready(&[&control.node_names[0], &renewed.node_names[0]]);
    assert_eq!(cluster.get(&format!("node {}", renewed.node_names[0]))["spec"]["providerID"], renewed.provider_id);
    assert_eq!(services.member.list(NOVA, "servers").len(), 2);

    delete(&cluster, region);
    assert_eq!(services.all_resources(), before);
    assert_eq!(credentials(), [Value::Null; 0]);
}

pub fn pods_talk_across_nodes(cluster: &Cluster) {
    let pods = cluster.start_web();
    assert_ne!(pods[0]["spec"]["nodeName"], pods[1]["spec"]["nodeName"]);
    let fetch = format!("wget -qO- -T 5 http://{}:8080/", text(&pods[1]["status"]["podIP"]));
    let answer =
        eventually_ok("a pod reaches the other", || cluster.in_pod(&text(&pods[0]["metadata"]["name"]), &fetch));
    assert_eq!(answer.trim(), pods[1]["metadata"]["name"]);
}

fn addons_have_a_credential_of_their_own(cluster: &Cluster, issued: &[Value]) {
    let secrets = cluster.get("secrets --namespace kube-system");
    let values =
        items(&secrets["items"]).iter().filter_map(|secret| secret["data"].as_object()).flat_map(|data| data.values());
    let all: String =
        values.map(|value| String::from_utf8_lossy(&STANDARD.decode(text(value)).unwrap()).into_owned()).collect();
    assert_eq!(issued.len(), 1);
    assert!(all.contains(&text(&issued[0]["id"])) && !all.contains("not-a-secret"));
}

/// One "pod" on each machine, with a tunnel of their own between them. Each serves a page.
fn add_another_pod_network(region: &Region, machines: &[Instance; 2]) {
    for (own, other) in [(0, 1), (1, 0)] {
        let script = format!(
            "ip netns add pod
            ip link add other type vxlan id 77 dstport {OTHER_TUNNEL_PORT} remote {}
            ip link set other netns pod
            ip -n pod address add 172.30.0.{}/24 dev other
            ip -n pod link set other up; ip -n pod link set lo up
            mkdir /run/pod; echo hello > /run/pod/index.html
            systemd-run -p NetworkNamespacePath=/run/netns/pod busybox httpd -f -p 8080 -h /run/pod",
            machines[other].address,
            own + 1
        );
        region.machine(&machines[own].id).unwrap().run(&script).unwrap();
    }
}

fn assert_closed_from_outside(control_plane: Ipv4Addr) {
    // A TLS reply would fail `http_get` too, so only a timeout shows that the port is closed.
    let why = http_get((control_plane, KUBELET_PORT), Duration::from_secs(2)).unwrap_err();
    assert!(why.contains("timed out"), "{why}");
}
