//! flannel, with its VXLAN backend.

use serde_json::{Value, json};

use super::k8s;
use super::{Addressing, BuiltinAddon, Component, Placement, PodNetwork};
use crate::{Blueprint, ClusterFacts, Listener, ListenerClient};

const NAME: &str = "flannel";
const IMAGE: &str = "ghcr.io/flannel-io/flannel:v0.28.9";
const PLUGIN_IMAGE: &str = "ghcr.io/flannel-io/flannel-cni-plugin:v1.9.1-flannel3";
const CONFIG_DIR: &str = "/etc/kube-flannel";

const VXLAN: Listener = Listener::udp(8472, "the pod network's VXLAN").reached_by(&[ListenerClient::AllNodes]);
const HEALTH: Listener = Listener::tcp(8081, "health").on_loopback();

pub const NETWORK: PodNetwork = PodNetwork {
    addon: BuiltinAddon::new(NAME, &[Component::new(NAME, Placement::EveryNode, &[VXLAN, HEALTH])], objects),
    tunnel: VXLAN,
    tunnel_devices: &["flannel.1"],
    pod_device: "cni0",
    addressing: Addressing::Bridge,
    proxy_mark: None,
};

fn objects(blueprint: &Blueprint, _: &ClusterFacts) -> Vec<Value> {
    let network =
        json!({"Network": blueprint.spec().network.pod_cidr, "Backend": {"Type": "vxlan", "Port": VXLAN.port}});
    let plugins = json!({"name": NAME, "cniVersion": "0.3.1", "plugins": [
        {"type": "flannel", "delegate": {"hairpinMode": true, "isDefaultGateway": true}},
        {"type": "portmap", "capabilities": {"portMappings": true}},
    ]});
    let files = json!({"net-conf.json": format!("{network:#}\n"), "cni-conf.json": format!("{plugins:#}\n")});
    let config_map = k8s::config_map(NAME, files);
    let daemon_set = k8s::with_config_hash(&config_map, k8s::node_daemon_set(NAME, pod()));

    let rules = [
        k8s::rule("", &["pods"], &["get"]),
        k8s::rule("", &["nodes"], k8s::READ),
        k8s::rule("", &["nodes/status"], &["patch"]),
    ];
    let mut objects = k8s::account_with_rules(NAME, &rules);
    objects.extend([config_map, daemon_set]);
    objects
}

fn pod() -> Value {
    let config = k8s::mount_read_only("config", CONFIG_DIR);
    json!({
        "serviceAccountName": NAME,
        "initContainers": [
            {
                "name": "plugin",
                "image": PLUGIN_IMAGE,
                "command": ["cp", "-f", "/flannel", "/opt/cni/bin/flannel"],
                "volumeMounts": [k8s::mount("cni-plugins", "/opt/cni/bin")],
            },
            {
                "name": "config",
                "image": IMAGE,
                "command": [
                    "/opt/bin/install-conf",
                    format!("{CONFIG_DIR}/cni-conf.json"),
                    "/etc/cni/net.d/10-flannel.conflist",
                ],
                "volumeMounts": [k8s::mount("cni-config", "/etc/cni/net.d"), config],
            },
        ],
        "containers": [{
            "name": NAME,
            "image": IMAGE,
            "command": [
                "/opt/bin/flanneld",
                "--kube-subnet-mgr",
                "--ip-masq",
                // The firewall knows a node by this address, which need not be that of its default route.
                "--iface=$(NODE_ADDRESS)",
                format!("--healthz-ip={}", HEALTH.bind),
                format!("--healthz-port={}", HEALTH.port),
            ],
            "env": [
                k8s::field_env("POD_NAME", "metadata.name"),
                k8s::field_env("POD_NAMESPACE", "metadata.namespace"),
                k8s::field_env("NODE_ADDRESS", "status.hostIP"),
                {"name": "EVENT_QUEUE_DEPTH", "value": "5000"},
                {"name": "CONT_WHEN_CACHE_NOT_READY", "value": "false"},
            ],
            "readinessProbe": k8s::probe(HEALTH, "/readyz", 2, 3),
            "livenessProbe": k8s::probe(HEALTH, "/healthz", 30, 5),
            "securityContext": {"capabilities": {"add": ["NET_ADMIN", "NET_RAW"]}},
            "resources": {"requests": {"cpu": "100m", "memory": "50Mi"}},
            "volumeMounts": [k8s::mount("run", "/run/flannel"), config, k8s::mount("xtables-lock", k8s::XTABLES_LOCK)],
        }],
        "volumes": [
            {"name": "config", "configMap": {"name": NAME}},
            k8s::host_directory("run", "/run/flannel"),
            k8s::host_directory("cni-plugins", "/opt/cni/bin"),
            k8s::host_directory("cni-config", "/etc/cni/net.d"),
            k8s::xtables_lock(),
        ],
    })
}
