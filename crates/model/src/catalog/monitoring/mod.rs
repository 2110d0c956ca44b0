//! Prometheus and its exporters. The scrape jobs, and the flows that they need, follow from the components'
//! declarations.

mod alerts;
mod exporters;
mod jobs;
mod prometheus;

use keelyard_spec::release::MonitoringComponent;
use keelyard_spec::{Monitoring, Role, Spec};
use serde_json::{Value, json};

pub(crate) use self::jobs::job_names;
use super::{BuiltinAddon, Component, Placement, k8s};
use crate::{Bind, Blueprint, ClusterFacts, Listener, NodeScope};

pub const NAMESPACE: &str = Monitoring::NAME;
/// The name of Prometheus's Service, Deployment, account and Secret.
pub const PROMETHEUS: &str = "prometheus";
pub const WEB: Listener = Listener::tcp(9090, "queries");

const NODE_EXPORTER: &str = "node-exporter";
const BLACKBOX_EXPORTER: &str = "blackbox-exporter";
const MACHINE_METRICS: Listener = Listener { bind: Bind::NodeAddress, ..Listener::tcp(9100, "the machine's metrics") };
const PROBES: Listener = Listener::tcp(8080, "probes");

const COMPONENTS: &[Component] = &[
    Component::new(PROMETHEUS, Placement::PodNetwork, &[WEB]).with_metrics_of_pods(PROMETHEUS, WEB),
    Component::new(NODE_EXPORTER, Placement::EveryNode, &[MACHINE_METRICS]).with_metrics("http", MACHINE_METRICS),
];

pub(crate) const ADDON: BuiltinAddon = BuiltinAddon {
    config_check: Some(prometheus::config_check),
    ..BuiltinAddon::new(Monitoring::NAME, COMPONENTS, objects)
};

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let Some(options) = blueprint.spec().monitoring() else { return Vec::new() };
    // node-exporter needs the host's network and files.
    let labels = json!({"metadata": {"labels": {"pod-security.kubernetes.io/enforce": "privileged"}}});
    let mut objects = prometheus::objects(blueprint, facts, options);
    objects.push(exporters::node_exporter(blueprint.spec()));
    if options.blackbox_exporter {
        objects.extend(exporters::blackbox(blueprint));
    }

    let mut all = vec![k8s::cluster_object("v1", "Namespace", NAMESPACE, labels)];
    all.extend(objects.into_iter().map(in_monitoring_namespace));
    all
}

/// Moves an object from `kube-system`, where the builders put it, to this add-on's namespace, and drops its priority.
fn in_monitoring_namespace(mut object: Value) -> Value {
    for pointer in ["/metadata/namespace", "/subjects/0/namespace"] {
        if let Some(namespace) = object.pointer_mut(pointer) {
            *namespace = json!(NAMESPACE);
        }
    }
    if let Some(pod) = object.pointer_mut("/spec/template/spec").and_then(Value::as_object_mut) {
        pod.remove("priorityClassName");
    }
    object
}

/// The nodes on which Prometheus may run: the workers, unless the cluster may have no untainted worker.
pub(crate) fn prometheus_nodes(spec: &Spec) -> NodeScope {
    let mut workers = spec.pools.iter().filter(|pool| pool.role == Role::Worker);
    let has_untainted_worker = workers.any(|pool| pool.count > 0 && pool.taints.is_empty());
    if has_untainted_worker { NodeScope::Role(Role::Worker) } else { NodeScope::All }
}

/// The tolerations or affinity that put a pod on [`prometheus_nodes`].
fn scheduling_constraints(blueprint: &Blueprint) -> Value {
    if prometheus_nodes(blueprint.spec()) == NodeScope::All {
        return json!({"tolerations": k8s::control_plane_tolerations(blueprint)});
    }
    let term = json!({"matchExpressions": [{"key": crate::CONTROL_PLANE_LABEL, "operator": "DoesNotExist"}]});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}}})
}

fn container(spec: &Spec, name: &str, part: MonitoringComponent, extra: Value) -> Value {
    let base = json!({
        "name": name,
        "image": part.image(spec.kubernetes.source),
        "command": [format!("/bin/{}", part.binary())],
        "securityContext": k8s::unprivileged(&[]),
        "terminationMessagePolicy": "FallbackToLogsOnError",
        "resources": {"requests": {"cpu": "10m", "memory": "24Mi"}},
    });
    k8s::merged(base, extra)
}

fn service(name: &str, listener: Listener) -> Value {
    let port = json!({"name": "http", "port": listener.port, "targetPort": listener.port, "protocol": "TCP"});
    k8s::object("v1", "Service", name, json!({"spec": {"selector": {"k8s-app": name}, "ports": [port]}}))
}
