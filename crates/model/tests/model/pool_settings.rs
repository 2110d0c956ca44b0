//! Reservations, a pool's kubelet settings, hardening and the proxy.

use std::net::Ipv4Addr;

use keelyard_model::node_files::{self, Capacity, EtcdStart, MachineTraits, NodeSettings, StaticPod};
use keelyard_model::user_data::{self, UserData};
use keelyard_model::{ClusterFacts, ProxyEnvironment};
use keelyard_spec::{ProxyLogins, Role, Spec};
use serde_json::{Value, json};

use crate::support::{blueprint, parsed};
use crate::{AWS, assert_contains};

const SMALL: Capacity = Capacity { cpus: 1, memory_bytes: 1900 << 20 };
const LARGE: Capacity = Capacity { cpus: 64, memory_bytes: 256 << 30 };
const AS_RELEASED: &str = "kubernetes: {hardening: false, reserveResources: false}";
const PROXY: &str = "kubernetes: {proxy: {https: 'http://proxy.example:3128', noProxy: [.corp.example]}}";

fn spec(text: &str) -> Spec {
    parsed(text).unwrap().spec
}

fn node(spec: &Spec) -> NodeSettings {
    NodeSettings {
        name: "control-1".into(),
        role: Role::ControlPlane,
        address: Ipv4Addr::new(192, 0, 2, 11),
        pod_range: spec.network.pod_cidr,
        kubernetes: spec.kubernetes.clone(),
        network: spec.network.clone(),
        cloud: None,
        exposes_metrics: spec.monitoring().is_some(),
    }
}

fn static_pods(text: &str) -> [StaticPod; 4] {
    let node = node(&spec(text));
    let etcd = node_files::etcd(&node, &EtcdStart::alone(&node));
    [etcd, node_files::api_server(&node), node_files::controller_manager(&node), node_files::scheduler(&node)]
}

fn kubelet(text: &str, in_container: bool, capacity: Capacity) -> Value {
    let spec = spec(text);
    let conditions = MachineTraits { in_container, ..MachineTraits::default() };
    let config = node_files::kubelet_config(&node(&spec), &conditions, "unix:///s", "/r");
    node_files::with_pool_settings(config, &spec.kubernetes, &spec.pools[0].kubelet, &conditions, capacity)
}

fn pool(kubelet: &str) -> String {
    format!("pools: [{{name: c, role: control-plane, kubelet: {kubelet}}}]")
}

#[test]
fn one_processor_and_two_gigabytes_hold_the_system_and_a_workload() {
    let blueprint = blueprint(&pool("{}"));
    let config = kubelet("", false, SMALL);
    let mut taken = vec![(config["kubeReserved"].clone(), 1), (config["systemReserved"].clone(), 1)];
    let requests = |pod: &Value| pod["spec"]["containers"][0]["resources"]["requests"].clone();
    taken.extend(static_pods("").map(|pod| (requests(&pod.manifest("")), 1)));
    for object in blueprint.addons(&ClusterFacts::placeholder(blueprint.spec())).iter().flat_map(|addon| &addon.objects)
    {
        let spec = &object.value["spec"];
        if spec["template"].is_object() {
            taken.push((requests(&spec["template"]), spec["replicas"].as_u64().unwrap_or(1)));
        }
    }
    let total = |resource: &str, unit: &str| -> u64 {
        let amount = |of: &Value| of[resource].as_str().unwrap().strip_suffix(unit).unwrap().parse::<u64>().unwrap();
        taken.iter().map(|(requests, count)| amount(requests) * count).sum()
    };
    assert!(total("cpu", "m") <= 1000 - 150, "{taken:?}");
    // kubelet also keeps its eviction threshold free.
    assert!(total("memory", "Mi") <= 1900 - 100 - 750, "{taken:?}");
}

#[test]
fn reservations_grow_with_a_machine_but_not_with_what_a_container_sees() {
    assert_eq!(kubelet("", false, LARGE)["kubeReserved"], json!({"cpu": "280m", "memory": "2048Mi"}));
    assert_eq!(kubelet("", true, LARGE)["kubeReserved"], kubelet("", false, SMALL)["kubeReserved"]);
    let numa = kubelet(&pool("{reservedMemory: [{numaNode: 0, limits: {memory: 100Mi}}]}"), false, SMALL);
    assert_eq!(numa["systemReserved"], json!({"cpu": "20m"}));
}

#[test]
fn a_pools_maps_are_merged_key_by_key() {
    let fields = "{kubeReserved: {cpu: 1}, evictionHard: {memory.available: 1Gi}, featureGates: {B: false}}";
    let config = kubelet(&format!("kubernetes: {{featureGates: {{A: true}}}}\n{}", pool(fields)), false, SMALL);
    assert_eq!(config["kubeReserved"], json!({"cpu": "1", "memory": "192Mi"}));
    assert_eq!(config["featureGates"], json!({"A": true, "B": false}));
    assert_eq!(config["evictionHard"]["memory.available"], "1Gi");
    assert_eq!(config["evictionHard"]["nodefs.available"], "10%");
    assert_eq!(kubelet(&pool(fields), true, SMALL)["evictionHard"]["nodefs.available"], "0%");
}

#[test]
fn a_cluster_that_has_not_opted_in_gets_none_of_it() {
    let all = |text| format!("{} {:?}", kubelet(text, false, LARGE), static_pods(text).map(|pod| pod.manifest("")));
    let new = all("");
    let released = all(AS_RELEASED);
    for fragment in ["Reserved", "\"memory\"", "TLS_ECDHE", "podPidsLimit", "bind-address", "extend-token", "ca-trust"]
    {
        assert!(new.contains(fragment) && !released.contains(fragment), "{fragment}");
    }
    assert!(released.contains("\"/etc/pki\"") && !new.contains("\"/etc/pki\""));
}

#[test]
fn the_scheduler_leaves_loopback_for_monitoring_and_a_flag_brings_its_file_from_etc_pki() {
    let scheduler = |text| static_pods(text)[3].manifest("").to_string();
    assert!(!scheduler("addons: [monitoring]").contains("bind-address"));
    let flags = "kubernetes: {extraArgs: {scheduler: {bind-address: 0.0.0.0, config: /etc/pki/mine/config.yaml}}}";
    assert_contains(scheduler(flags), &["--bind-address=0.0.0.0", "\"mountPath\":\"/etc/pki/mine/config.yaml\""]);
}

#[test]
fn the_clusters_own_ranges_are_reached_directly() {
    let spec = spec(&format!("{AWS}{PROXY}"));
    let own = "localhost,127.0.0.1,.svc,.cluster.local,10.244.0.0/16,10.96.0.0/12,10.0.0.0/16,169.254.169.254";
    let proxy = ProxyEnvironment::of(&spec).unwrap();
    assert_contains(
        proxy.to_lines(),
        &["\nhttps_proxy=http://proxy.example:3128\n", &format!("=.corp.example,{own}\n")],
    );

    let nodes = || [[10, 1, 2, 3], [203, 0, 113, 7], [203, 0, 113, 8]].into_iter().map(Ipv4Addr::from);
    let of_api_server = proxy.clone().for_api_server(&spec.kubernetes, nodes()).unwrap();
    assert_contains(of_api_server.to_lines(), &[&format!("{own},10.0.0.0/8,203.0.113.0/24\n")]);
    let with_login = proxy.with_logins(&ProxyLogins { http: None, https: Some("ada:secret".into()) });
    assert_contains(with_login.to_lines(), &["HTTPS_PROXY=http://ada:secret@proxy.example:3128\n"]);
    assert!(with_login.for_api_server(&spec.kubernetes, nodes()).is_none());
}

#[test]
fn a_cloud_gets_the_proxy_at_first_boot_and_in_its_controllers_but_no_login() {
    let rendered = |text: &str| {
        let spec = spec(&format!("{AWS}{text}"));
        let proxy = user_data::first_boot_proxy(&spec);
        user_data::render(&UserData { pool: &spec.pools[0], authorized_keys: &[], join: None, proxy })
    };
    let with_login = PROXY.replace("://", "://ada:secret@");
    assert_contains(rendered(&with_login), &["export https_proxy=http://proxy.example:3128"]);
    assert_eq!(rendered(&PROXY.replace("noProxy", "atFirstBoot: false, noProxy")), rendered(""));

    let blueprint = blueprint(&format!("{AWS}{with_login}"));
    let addons = blueprint.addons(&ClusterFacts::placeholder(blueprint.spec()));
    let controllers = addons.iter().filter(|addon| addon.calls_cloud).flat_map(|addon| &addon.objects);
    let controllers: Vec<_> = controllers.filter(|object| object.kind() == "Deployment").collect();
    assert!(!controllers.is_empty());
    for controller in controllers {
        assert_contains(&controller.value, &["HTTPS_PROXY", "\"http://proxy.example:3128\""]);
    }
}
