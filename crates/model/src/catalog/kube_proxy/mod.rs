//! kube-proxy, which makes Services and NodePorts work.

mod node_kind;

use keelyard_spec::release::CoreImage;
use keelyard_spec::{BundleSource, Cni, ProviderKind, Spec};
use serde_json::{Value, json};

use self::node_kind::NodeKind;
use super::k8s;
use super::{BuiltinAddon, Component, Placement};
use crate::node_files::hardening;
use crate::ports::{KUBE_PROXY_HEALTH, KUBE_PROXY_METRICS};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "kube-proxy";
const CONFIG_DIR: &str = "/var/lib/kube-proxy";
const ACCOUNT_DIR: &str = "/var/run/secrets/kubernetes.io/serviceaccount";

pub const ADDON: BuiltinAddon = BuiltinAddon::new(
    NAME,
    &[Component::new(NAME, Placement::EveryNode, &[KUBE_PROXY_METRICS, KUBE_PROXY_HEALTH])
        .with_metrics("http", KUBE_PROXY_METRICS)],
    objects,
);

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let mut objects =
        vec![k8s::service_account(NAME), k8s::cluster_role_binding("keelyard:kube-proxy", "system:node-proxier", NAME)];
    for &node_kind in NodeKind::all(facts) {
        let files = json!({
            "config.conf": format!("{:#}\n", config(blueprint.spec(), facts)),
            "kubeconfig.conf": format!("{:#}\n", kubeconfig(node_kind)),
        });
        let name = node_kind.name(NAME);
        let config_map = k8s::config_map(&name, files);
        let pod = k8s::merged(pod(blueprint.spec(), facts, &name), node_kind.pod(facts));
        let daemon_set = k8s::with_config_hash(&config_map, k8s::node_daemon_set(&name, pod));
        objects.extend([config_map, daemon_set]);
    }
    objects
}

/// Cilium writes iptables rules of its own, so it gets the mode that shares them. Only the official image has
/// iptables in it.
fn mode(spec: &Spec) -> &'static str {
    if spec.network.cni == Cni::Cilium && spec.kubernetes.source == BundleSource::Upstream {
        "iptables"
    } else {
        "nftables"
    }
}

fn config(spec: &Spec, facts: &ClusterFacts) -> Value {
    let mut config = json!({
        "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
        "kind": "KubeProxyConfiguration",
        "mode": mode(spec),
        "clientConnection": {"kubeconfig": format!("{CONFIG_DIR}/kubeconfig.conf")},
        "clusterCIDR": spec.network.pod_cidr,
        // With the default of one second, every change to a Service could take that long to apply.
        mode(spec): {"minSyncPeriod": "100ms"},
        "nodePortAddresses": ["primary"],
        "healthzBindAddress": KUBE_PROXY_HEALTH.socket(),
        "metricsBindAddress": KUBE_PROXY_METRICS.when_scraped(spec.monitoring().is_some()).socket(),
    });
    if spec.provider.kind() == ProviderKind::Gce {
        // A Service's health check is served only on these addresses, and GCE sends it to the load balancer's own.
        config["nodePortAddresses"] = json!(["0.0.0.0/0"]);
        if mode(spec) == "iptables" {
            // With that range, this mode would otherwise switch on `route_localnet`.
            config["iptables"]["localhostNodePorts"] = json!(false);
        }
    }
    if !spec.kubernetes.feature_gates.is_empty() {
        config["featureGates"] = json!(spec.kubernetes.feature_gates);
    }
    if !facts.nodes_are_containers {
        return config;
    }
    // A container may neither lower its OOM score nor change the machine's conntrack settings.
    let conntrack = json!({"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"});
    k8s::merged(config, json!({"oomScoreAdj": 0, "conntrack": conntrack}))
}

fn kubeconfig(node_kind: NodeKind) -> Value {
    let server = format!("https://{}", node_kind.api());
    let cluster = json!({"server": server, "certificate-authority": format!("{ACCOUNT_DIR}/ca.crt")});
    json!({
        "apiVersion": "v1",
        "kind": "Config",
        "clusters": [{"name": "default", "cluster": cluster}],
        "users": [{"name": "default", "user": {"tokenFile": format!("{ACCOUNT_DIR}/token")}}],
        "contexts": [{"name": "default", "context": {"cluster": "default", "user": "default"}}],
        "current-context": "default",
    })
}

fn pod(spec: &Spec, facts: &ClusterFacts, config_map: &str) -> Value {
    let mut variables = vec![k8s::field_env("NODE_NAME", "spec.nodeName")];
    if facts.nodes_are_containers {
        variables.push(json!({"name": "GOGC", "value": crate::node_files::GC_PERCENT_IN_CONTAINERS}));
    }
    let mut mounts = vec![
        k8s::mount_read_only("config", CONFIG_DIR),
        k8s::mount("xtables-lock", k8s::XTABLES_LOCK),
        k8s::mount_read_only("modules", "/lib/modules"),
        k8s::mount_read_only("ca-certs", "/etc/ssl/certs"),
    ];
    let mut volumes = vec![
        json!({"name": "config", "configMap": {"name": config_map}}),
        k8s::xtables_lock(),
        k8s::kernel_modules(),
        k8s::host_directory("ca-certs", "/etc/ssl/certs"),
    ];
    for directory in hardening::pki_directories(&spec.kubernetes) {
        let name = directory.trim_start_matches('/').replace('/', "-");
        mounts.push(k8s::mount_read_only(&name, directory));
        volumes.push(k8s::host_directory(&name, directory));
    }
    json!({
        "serviceAccountName": NAME,
        "containers": [{
            "name": NAME,
            "image": spec.release().image(CoreImage::KubeProxy),
            "command": [NAME, format!("--config={CONFIG_DIR}/config.conf"), "--hostname-override=$(NODE_NAME)"],
            "env": variables,
            "securityContext": {"privileged": true},
            "resources": {"requests": {"cpu": "20m", "memory": "32Mi"}},
            "volumeMounts": mounts,
        }],
        "volumes": volumes,
    })
}
