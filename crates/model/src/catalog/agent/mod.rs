//! The node agent: one process on every node, which runs each feature that the spec enables.
//!
//! With the `builtin` pod network, the agent is that network's DaemonSet. With any other, it is a DaemonSet of its own,
//! which exists only while some feature is enabled.

mod load_balancer;
mod storage;

use serde_json::{Value, json};

use super::{BuiltinAddon, Component, Placement, k8s};
use crate::ports::{API_PROXY, BUILTIN_READY};
use crate::{Blueprint, ClusterFacts, Listener};

const NAME: &str = "keelyard-agent";

/// The features besides the pod network.
const FEATURES: &[&Feature] = &[&storage::FEATURE, &load_balancer::FEATURE];

pub const METRICS: Listener = Listener::tcp(6449, "metrics");

/// The agent without the pod network.
pub const ADDON: BuiltinAddon = BuiltinAddon::new(
    NAME,
    &[Component::new(NAME, Placement::EveryNode, &[BUILTIN_READY]).with_metrics("http", METRICS)],
    |blueprint, facts| objects(NAME, None, blueprint, facts),
);

/// One feature of the agent, such as local storage.
pub struct Feature {
    pub is_enabled: fn(&Blueprint) -> bool,
    /// Declares the ports that the feature takes besides the agent's own.
    pub components: &'static [Component],
    pub requirements: fn(&Blueprint, &ClusterFacts) -> Requirements,
}

/// What a feature adds to the agent's manifests.
#[derive(Default)]
pub struct Requirements {
    /// The flags of `keelyard-node agent` that enable and configure the feature.
    pub args: Vec<String>,
    /// Rules of the agent's ClusterRole.
    pub rules: Vec<Value>,
    pub mounts: Vec<Value>,
    pub volumes: Vec<Value>,
    /// Other objects that exist while the feature is enabled.
    pub objects: Vec<Value>,
}

/// The enabled features, besides the pod network.
pub fn enabled_features(blueprint: &Blueprint) -> impl Iterator<Item = &'static Feature> {
    FEATURES.iter().copied().filter(|feature| (feature.is_enabled)(blueprint))
}

/// The agent's ServiceAccount and DaemonSet, both called `name`, and its features' objects.
pub fn objects(name: &str, network: Option<&Feature>, blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let mut all = Requirements::default();
    let mut features: Vec<&Feature> = network.into_iter().collect();
    for feature in enabled_features(blueprint) {
        features.push(feature);
    }
    for feature in features {
        let requirements = (feature.requirements)(blueprint, facts);
        all.args.extend(requirements.args);
        all.rules.extend(requirements.rules);
        all.mounts.extend(requirements.mounts);
        all.volumes.extend(requirements.volumes);
        all.objects.extend(requirements.objects);
    }

    let daemon_set = k8s::node_daemon_set(name, pod(name, &all, blueprint, facts));
    let mut objects = k8s::account_with_rules(name, &all.rules);
    objects.extend(all.objects);
    objects.push(daemon_set);
    objects
}

fn pod(name: &str, requirements: &Requirements, blueprint: &Blueprint, facts: &ClusterFacts) -> Value {
    // An unmanaged node has no API proxy, so the agent falls back to the `kubernetes` Service there.
    let mut args = vec!["agent".to_owned(), format!("--api={}", API_PROXY.socket())];
    args.extend(requirements.args.iter().cloned());

    let mut variables = vec![k8s::field_env("NODE_NAME", "spec.nodeName")];
    let is_scraped = blueprint.scraped().any(|(_, metrics)| metrics.listener == METRICS);
    if is_scraped {
        variables.push(json!({"name": "METRICS_ADDRESS", "value": METRICS.socket()}));
    }
    json!({
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 5,
        "containers": [{
            "name": "agent",
            "image": facts.node_image,
            "imagePullPolicy": "Never",
            "args": args,
            "env": variables,
            "readinessProbe": {
                "tcpSocket": {"host": "127.0.0.1", "port": BUILTIN_READY.port},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
            },
            // Only a privileged container may write the node's sysctls and, under SELinux, its files.
            "securityContext": {"privileged": true},
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "volumeMounts": requirements.mounts,
        }],
        "volumes": requirements.volumes,
    })
}
