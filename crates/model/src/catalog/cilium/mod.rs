//! Cilium over VXLAN, beside kube-proxy, with each node's own pod range.

mod agent;
mod rbac;

use keelyard_spec::{CiliumVersion, Protocol};
use serde_json::{Value, json};

use super::k8s;
use super::{Addressing, BuiltinAddon, Component, Egress, Placement, PodNetwork};
use crate::pools::CONTROL_PLANE_LABEL;
use crate::{Blueprint, ClusterFacts, Listener, ListenerClient};

const AGENT: &str = "cilium";
const OPERATOR: &str = "cilium-operator";
/// Cilium looks its ConfigMap up by this name.
const CONFIG: &str = "cilium-config";
const CONFIG_DIR: &str = "/tmp/cilium/config-map";
const CGROUP_ROOT: &str = "/run/cilium/cgroupv2";
const BPF_ROOT: &str = "/sys/fs/bpf";

const VXLAN: Listener = Listener::udp(8472, "the pod network's VXLAN").reached_by(&[ListenerClient::AllNodes]);
const CLUSTER_HEALTH: Listener =
    Listener::tcp(4240, "health checks between nodes").reached_by(&[ListenerClient::AllNodes]);
const AGENT_HEALTH: Listener = Listener::tcp(9879, "health").on_loopback();
const AGENT_GOPS: Listener = Listener::tcp(9890, "debugging").on_loopback();
const AGENT_METRICS: Listener = Listener::tcp(9962, "metrics");
const OPERATOR_HEALTH: Listener = Listener::tcp(9234, "health").on_loopback();
const OPERATOR_GOPS: Listener = Listener::tcp(9891, "debugging").on_loopback();
const OPERATOR_METRICS: Listener = Listener::tcp(9963, "metrics");

const COMPONENTS: &[Component] = &[
    Component::new(AGENT, Placement::EveryNode, &[VXLAN, CLUSTER_HEALTH, AGENT_HEALTH, AGENT_GOPS, AGENT_METRICS])
        .with_egress(&[Egress { purpose: "health checks between nodes", protocol: Protocol::Icmp, port: None }])
        .with_metrics("http", AGENT_METRICS),
    Component::new(OPERATOR, Placement::ControlPlane, &[OPERATOR_HEALTH, OPERATOR_GOPS, OPERATOR_METRICS])
        .with_metrics_of_pods(OPERATOR, OPERATOR_METRICS),
];

/// The operator creates these CRDs whatever its settings.
const APIS: &[(&str, &[&str])] = &[(
    "cilium.io/v2",
    &["CiliumClusterwideNetworkPolicy", "CiliumEndpoint", "CiliumIdentity", "CiliumNetworkPolicy", "CiliumNode"],
)];

pub const NETWORK: PodNetwork = PodNetwork {
    addon: BuiltinAddon { apis: APIS, ..BuiltinAddon::new(AGENT, COMPONENTS, objects) },
    tunnel: VXLAN,
    tunnel_devices: &["cilium_*"],
    pod_device: "lxc*",
    addressing: Addressing::NodeRange,
    proxy_mark: Some((0xf00, 0x200)),
};

fn objects(blueprint: &Blueprint, _: &ClusterFacts) -> Vec<Value> {
    let version = blueprint.spec().network.cilium();
    let config_map = k8s::config_map(CONFIG, settings());
    // A second operator stands by on another control-plane node. There is no surge, since its ports would be taken.
    let replicas = blueprint.spec().node_count(keelyard_spec::Role::ControlPlane).min(2);
    let rollout = json!({"replicas": replicas, "strategy": {"rollingUpdate": {"maxSurge": 0, "maxUnavailable": 1}}});
    let workloads = [
        k8s::node_daemon_set(AGENT, agent::pod(version)),
        k8s::deployment(OPERATOR, OPERATOR, operator(blueprint), rollout),
    ]
    .map(|workload| k8s::with_config_hash(&config_map, workload));

    let mut objects = rbac::objects(version);
    objects.push(config_map);
    objects.extend(workloads);
    objects
}

fn image(name: &str, version: CiliumVersion) -> String {
    format!("quay.io/cilium/{name}:v{}", version.release())
}

fn settings() -> Value {
    json!({
        "cluster-name": "default",
        "identity-allocation-mode": "crd",
        "ipam": "kubernetes",
        "k8s-require-ipv4-pod-cidr": "true",
        "enable-ipv4": "true",
        "enable-ipv6": "false",
        "routing-mode": "tunnel",
        "tunnel-protocol": "vxlan",
        "tunnel-port": VXLAN.port.to_string(),
        // Services, host ports and masquerading stay in netfilter, where the firewall sees them.
        "kube-proxy-replacement": "false",
        "enable-host-legacy-routing": "true",
        "enable-ipv4-masquerade": "true",
        "enable-bpf-masquerade": "false",
        "cni-chaining-mode": "portmap",
        "enable-source-ip-verification": "true",
        "enable-policy": "default",
        "enable-k8s-networkpolicy": "true",
        "enable-l7-proxy": "true",
        "external-envoy-proxy": "false",
        "enable-hubble": "false",
        "enable-health-checking": "true",
        "enable-endpoint-health-checking": "true",
        "cluster-health-port": CLUSTER_HEALTH.port.to_string(),
        "agent-health-port": AGENT_HEALTH.port.to_string(),
        "prometheus-serve-addr": AGENT_METRICS.socket(),
        "enable-metrics": "true",
        "operator-prometheus-serve-addr": OPERATOR_METRICS.socket(),
        "operator-api-serve-addr": OPERATOR_HEALTH.socket(),
        "bpf-root": BPF_ROOT,
        "cgroup-root": CGROUP_ROOT,
        "bpf-map-dynamic-size-ratio": "0.0025",
        "monitor-aggregation": "medium",
        "write-cni-conf-when-ready": "/host/etc/cni/net.d/05-cilium.conflist",
        "cni-exclusive": "true",
        "remove-cilium-node-taints": "true",
        "set-cilium-is-up-condition": "true",
    })
}

fn identity_env() -> Value {
    json!([
        k8s::field_env("K8S_NODE_NAME", "spec.nodeName"),
        k8s::field_env("CILIUM_K8S_NAMESPACE", "metadata.namespace")
    ])
}

fn operator(blueprint: &Blueprint) -> Value {
    // No node is ready before the operator has created Cilium's CRDs. A cordon is not tolerated, because a drain would
    // then never finish.
    let mut tolerations = k8s::control_plane_tolerations(blueprint);
    let startup_taints = ["node.kubernetes.io/not-ready", crate::cloud::UNINITIALIZED_TAINT];
    tolerations.extend(startup_taints.map(|key| json!({"key": key, "operator": "Exists"})));
    json!({
        "serviceAccountName": OPERATOR,
        "hostNetwork": true,
        "nodeSelector": {CONTROL_PLANE_LABEL: ""},
        "tolerations": tolerations,
        "containers": [{
            "name": OPERATOR,
            "image": image("operator-generic", blueprint.spec().network.cilium()),
            "command": [
                "cilium-operator-generic",
                format!("--config-dir={CONFIG_DIR}"),
                format!("--gops-port={}", OPERATOR_GOPS.port),
            ],
            "env": identity_env(),
            "ports": [k8s::container_port("metrics", OPERATOR_METRICS)],
            "readinessProbe": k8s::probe(OPERATOR_HEALTH, "/healthz", 2, 5),
            "livenessProbe": k8s::probe(OPERATOR_HEALTH, "/healthz", 10, 9),
            "securityContext": {"allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]}},
            "resources": {"requests": {"cpu": "25m", "memory": "128Mi"}},
            "volumeMounts": [k8s::mount_read_only("config", CONFIG_DIR)],
        }],
        "volumes": [{"name": "config", "configMap": {"name": CONFIG}}],
    })
}
