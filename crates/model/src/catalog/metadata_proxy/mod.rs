//! The proxy that hides a GCE node's identity and settings from its pods. It runs only on nodes that have its label.

use keelyard_spec::ProviderSpec;
use serde_json::{Value, json};

use super::{BuiltinAddon, Component, Placement, k8s};
use crate::cloud::{METADATA_PROXY as NAME, METADATA_PROXY_LABEL};
use crate::ports::METADATA_PROXY;
use crate::{Blueprint, ClusterFacts};

pub const ADDON: BuiltinAddon =
    BuiltinAddon::new(NAME, &[Component::new(NAME, Placement::EveryNode, &[METADATA_PROXY])], objects);

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let ProviderSpec::Gce(gce) = &blueprint.spec().provider else { return Vec::new() };
    let pod = json!({
        "nodeSelector": {METADATA_PROXY_LABEL: "true"},
        "automountServiceAccountToken": false,
        "terminationGracePeriodSeconds": 5,
        "containers": [{
            "name": "proxy",
            "image": facts.node_image,
            "imagePullPolicy": "Never",
            "args": [
                NAME,
                "--listen", format!("$(HOST_IP):{}", METADATA_PROXY.port),
                "--upstream", format!("http://{}", gce.metadata_address),
            ],
            "env": [k8s::field_env("HOST_IP", "status.hostIP")],
            "readinessProbe": {"tcpSocket": {"port": METADATA_PROXY.port}, "periodSeconds": 2, "timeoutSeconds": 5},
            "securityContext": k8s::unprivileged(&[]),
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
        }],
    });
    vec![k8s::node_daemon_set(NAME, pod)]
}
