//! The node agent: one process on every node, which runs each part that the spec switches on.
//!
//! With the `builtin` pod network, the agent is that network's DaemonSet. With any other, it is a DaemonSet of its own,
//! which exists only while some part is on.

mod load_balancer;
mod storage;

use serde_json::{Value, json};

use super::{Component, Entry, Placement, kit};
use crate::ports::{API_PROXY, BUILTIN_READY};
use crate::{Blueprint, Listener, Site};

const NAME: &str = "keelyard-agent";

/// The parts besides the pod network.
const PARTS: &[&Part] = &[&storage::PART, &load_balancer::PART];

pub const METRICS: Listener = Listener::tcp(6449, "metrics");

/// The agent without the pod network.
pub const ENTRY: Entry = Entry::new(
    NAME,
    &[Component::new(NAME, Placement::EveryNode, &[BUILTIN_READY]).with_metrics("http", METRICS)],
    |blueprint, site| objects(NAME, None, blueprint, site),
);

/// One job of the agent.
pub struct Part {
    pub is_on: fn(&Blueprint) -> bool,
    /// Declares the ports that it takes besides the agent's own.
    pub components: &'static [Component],
    pub needs: fn(&Blueprint, &Site) -> Needs,
}

/// What a part adds to the agent's manifests.
#[derive(Default)]
pub struct Needs {
    /// The flags of `keelyard-node agent` that switch the part on and configure it.
    pub args: Vec<String>,
    /// Rules of the agent's ClusterRole.
    pub rules: Vec<Value>,
    pub mounts: Vec<Value>,
    pub volumes: Vec<Value>,
    /// Other objects that exist while the part is on.
    pub objects: Vec<Value>,
}

/// The parts that are on, besides the pod network.
pub fn parts(blueprint: &Blueprint) -> impl Iterator<Item = &'static Part> {
    PARTS.iter().copied().filter(|part| (part.is_on)(blueprint))
}

/// The agent's account and DaemonSet, both called `name`, and its parts' objects.
pub fn objects(name: &str, network: Option<&Part>, blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let mut all = Needs::default();
    let mut add = |part: &Part| {
        let needs = (part.needs)(blueprint, site);
        all.args.extend(needs.args);
        all.rules.extend(needs.rules);
        all.mounts.extend(needs.mounts);
        all.volumes.extend(needs.volumes);
        all.objects.extend(needs.objects);
    };
    network.into_iter().for_each(&mut add);
    parts(blueprint).for_each(&mut add);

    let daemon_set = kit::node_agent(name, pod(name, &all, blueprint, site));
    let mut objects = kit::account_with(name, &all.rules);
    objects.extend(all.objects);
    objects.push(daemon_set);
    objects
}

fn pod(name: &str, needs: &Needs, blueprint: &Blueprint, site: &Site) -> Value {
    // On a guest nothing listens there, and the agent uses the `kubernetes` Service.
    let mut args = vec!["agent".to_owned(), format!("--api={}", API_PROXY.socket())];
    args.extend(needs.args.iter().cloned());

    let mut variables = vec![kit::field_env("NODE_NAME", "spec.nodeName")];
    let is_scraped = blueprint.scraped().any(|(_, metrics)| metrics.listener == METRICS);
    variables.extend(is_scraped.then(|| json!({"name": "METRICS_ADDRESS", "value": METRICS.socket()})));
    json!({
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 5,
        "containers": [{
            "name": "agent",
            "image": site.node_image,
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
            "volumeMounts": needs.mounts,
        }],
        "volumes": needs.volumes,
    })
}
