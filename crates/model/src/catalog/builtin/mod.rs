//! The `builtin` pod network: a bridge on each node, and an agent that keeps VXLAN routes between them.

use serde_json::{Value, json};

use super::kit;
use super::{Addressing, Component, Entry, Placement, PodNetwork};
use crate::ports::{API_PROXY, BUILTIN_READY, BUILTIN_VXLAN};
use crate::{Blueprint, Listener, Site};

const NAME: &str = "keelyard-network";

const METRICS: Listener = Listener::tcp(6449, "metrics");
const COMPONENTS: &[Component] =
    &[Component::new(NAME, Placement::EveryNode, &[BUILTIN_VXLAN, BUILTIN_READY]).with_metrics("http", METRICS)];

pub const NETWORK: PodNetwork = PodNetwork {
    entry: Entry::new(NAME, COMPONENTS, objects),
    tunnel: BUILTIN_VXLAN,
    tunnel_devices: &["keelyard.vx"],
    pod_device: "cni0",
    addressing: Addressing::Bridge,
    proxy_mark: None,
};

fn objects(blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let mut objects = kit::account_with(NAME, &[kit::allow("", &["nodes"], kit::READ)]);
    objects.push(kit::node_agent(NAME, pod(blueprint, site)));
    objects
}

fn pod(blueprint: &Blueprint, site: &Site) -> Value {
    let network = &blueprint.spec().network;
    // When it stands in for another CNI, it takes that one's port.
    let tunnel = blueprint.tunnel().unwrap_or(BUILTIN_VXLAN);
    let mut variables = vec![kit::field_env("NODE_NAME", "spec.nodeName")];
    let is_scraped = blueprint.spec().monitoring().is_some() && !blueprint.builtin_stands_in();
    variables.extend(is_scraped.then(|| json!({"name": "METRICS_ADDRESS", "value": METRICS.socket()})));
    json!({
        "serviceAccountName": NAME,
        "terminationGracePeriodSeconds": 5,
        "containers": [{
            "name": "agent",
            "image": site.node_image,
            "imagePullPolicy": "Never",
            "args": [
                "pod-network",
                "--pod-cidr", network.pod_cidr,
                "--service-cidr", network.service_cidr,
                "--port", tunnel.port.to_string(),
                // On a guest nothing listens there, and the agent uses the `kubernetes` Service.
                "--api", API_PROXY.socket(),
            ],
            "env": variables,
            "readinessProbe": {
                "tcpSocket": {"host": "127.0.0.1", "port": BUILTIN_READY.port},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
            },
            // It sets the node's network sysctls, which only a privileged container may write.
            "securityContext": {"privileged": true},
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "volumeMounts": [
                kit::mount("cni-config", "/host/etc/cni/net.d"),
                kit::mount("cni-plugins", "/host/opt/cni/bin"),
            ],
        }],
        "volumes": [
            kit::host_folder("cni-config", "/etc/cni/net.d"),
            kit::host_folder("cni-plugins", "/opt/cni/bin"),
        ],
    })
}
