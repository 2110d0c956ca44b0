//! The node agent: one process on every node, which runs each feature that the spec enables.
//!
//! With the `builtin` pod network, the agent belongs to that network's add-on. With any other, it is an add-on of its
//! own, which exists only while some feature is enabled. It runs in a DaemonSet, or as a systemd service.

mod daemon_set;
mod load_balancer;
mod service;
mod storage;

use keelyard_spec::NodeAgent;
use serde_json::Value;

pub use self::service::AgentService;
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
    pub requirements: fn(&Blueprint, &ClusterFacts, NodeAgent) -> Requirements,
}

/// What a feature needs from the agent.
#[derive(Default)]
pub struct Requirements {
    /// The flags of `keelyard-node agent` that enable and configure the feature.
    pub args: Vec<String>,
    /// Rules of the agent's ClusterRole.
    pub rules: Vec<Value>,
    pub directories: Vec<HostDirectory>,
    /// Other objects that exist while the feature is enabled.
    pub objects: Vec<Value>,
}

/// A directory of the node that a feature uses. It is created if it is missing.
pub struct HostDirectory {
    /// The name of the pod's volume.
    pub name: &'static str,
    pub path: &'static str,
    /// Where the pod mounts it.
    pub mount_path: String,
    pub is_read_only: bool,
}

impl HostDirectory {
    /// A writable directory that the pod mounts below `/host`.
    pub fn new(name: &'static str, path: &'static str) -> Self {
        Self { name, path, mount_path: format!("/host{path}"), is_read_only: false }
    }

    fn path_for(&self, mode: NodeAgent) -> &str {
        match mode {
            NodeAgent::DaemonSet => &self.mount_path,
            NodeAgent::Service => self.path,
        }
    }
}

/// The enabled features, besides the pod network.
pub fn enabled_features(blueprint: &Blueprint) -> impl Iterator<Item = &'static Feature> {
    FEATURES.iter().copied().filter(|feature| (feature.is_enabled)(blueprint))
}

/// The agent's ServiceAccount, which is called `name`, its features' objects, and what runs it as that account.
pub fn objects(name: &str, network: Option<&Feature>, blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let requirements = all_requirements(network, blueprint, facts, NodeAgent::DaemonSet);
    let daemon_set = daemon_set::object(name, &requirements, blueprint, facts);
    let mut objects = k8s::account_with_rules(name, &requirements.rules);
    objects.extend(requirements.objects);
    match blueprint.spec().node_agent {
        NodeAgent::DaemonSet => objects.push(daemon_set),
        NodeAgent::Service => {
            objects.extend(service::impersonation(name));
            if facts.allows_unmanaged_nodes {
                objects.push(daemon_set::on_unmanaged_nodes(daemon_set));
            }
        }
    }
    objects
}

fn all_requirements(
    network: Option<&Feature>,
    blueprint: &Blueprint,
    facts: &ClusterFacts,
    mode: NodeAgent,
) -> Requirements {
    // An unmanaged node has no API proxy, so the agent falls back to the `kubernetes` Service there.
    let args = vec!["agent".to_owned(), format!("--api={}", API_PROXY.socket())];
    let mut all = Requirements { args, ..Requirements::default() };
    let mut features: Vec<&Feature> = network.into_iter().collect();
    for feature in enabled_features(blueprint) {
        features.push(feature);
    }
    for feature in features {
        let requirements = (feature.requirements)(blueprint, facts, mode);
        all.args.extend(requirements.args);
        all.rules.extend(requirements.rules);
        all.directories.extend(requirements.directories);
        all.objects.extend(requirements.objects);
    }
    all
}

fn is_scraped(blueprint: &Blueprint) -> bool {
    blueprint.scraped().any(|(_, metrics)| metrics.listener == METRICS)
}
