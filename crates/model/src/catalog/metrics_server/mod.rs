//! metrics-server, for `kubectl top` and autoscaling of pods.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::k8s::{self, RBAC, READ};
use super::{BuiltinAddon, Component, Egress, Placement, Unsupported};
use crate::ports::KUBELET;
use crate::{Blueprint, ClusterFacts, Listener};

const NAME: &str = "metrics-server";
const IMAGE: &str = "registry.k8s.io/metrics-server/metrics-server:v0.8.0";
const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "v1beta1";

const API: Listener = Listener::tcp(10250, "the metrics API");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::PodNetwork, &[API])
    .with_egress(&[Egress::to(KUBELET, "reads each kubelet's metrics")])];

pub const ADDON: BuiltinAddon = BuiltinAddon {
    unsupported,
    apis: &[("metrics.k8s.io/v1beta1", &["NodeMetrics", "PodMetrics"])],
    ..BuiltinAddon::new(NAME, COMPONENTS, objects)
};

fn unsupported(spec: &Spec) -> Option<Unsupported> {
    if spec.kubernetes.aggregation {
        return None;
    }
    Some(Unsupported {
        cause: "it is served through the aggregation layer, which is off",
        field: "kubernetes.aggregation",
        fix: "set kubernetes.aggregation to true, or remove the add-on",
    })
}

fn objects(blueprint: &Blueprint, _: &ClusterFacts) -> Vec<Value> {
    let rules = [k8s::rule("", &["nodes/metrics"], &["get"]), k8s::rule("", &["nodes", "pods"], READ)];
    let mut readers = k8s::cluster_role("keelyard:metrics-reader", &[k8s::rule(GROUP, &["nodes", "pods"], READ)]);
    for role in ["admin", "edit", "view"] {
        readers["metadata"]["labels"][format!("{RBAC}/aggregate-to-{role}")] = json!("true");
    }
    let port = json!({"name": "https", "port": 443, "targetPort": API.port, "protocol": "TCP"});
    let api_service = json!({"spec": {
        "group": GROUP,
        "version": VERSION,
        "service": {"name": NAME, "namespace": k8s::NAMESPACE},
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        // metrics-server generates a self-signed serving certificate at each start.
        "insecureSkipTLSVerify": true,
    }});
    let rollout = json!({"replicas": 1, "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}});

    let mut objects = k8s::account_with_rules(NAME, &rules);
    objects.extend(k8s::delegated_authentication(NAME));
    objects.extend([
        readers,
        k8s::object("v1", "Service", NAME, json!({"spec": {"selector": {"k8s-app": NAME}, "ports": [port]}})),
        k8s::deployment(NAME, NAME, pod(blueprint), rollout),
        k8s::cluster_object("apiregistration.k8s.io/v1", "APIService", &format!("{VERSION}.{GROUP}"), api_service),
    ]);
    objects
}

fn pod(blueprint: &Blueprint) -> Value {
    json!({
        "serviceAccountName": NAME,
        "tolerations": k8s::control_plane_tolerations(blueprint),
        "containers": [{
            "name": NAME,
            "image": IMAGE,
            "args": [
                "--cert-dir=/tmp",
                format!("--secure-port={}", API.port),
                format!("--kubelet-port={}", KUBELET.port),
                "--kubelet-preferred-address-types=InternalIP",
                "--kubelet-certificate-authority=/var/run/secrets/kubernetes.io/serviceaccount/ca.crt",
                "--metric-resolution=15s",
            ],
            "ports": [k8s::container_port("https", API)],
            "readinessProbe": k8s::https_probe(API, "/readyz", 2, 5),
            "livenessProbe": k8s::https_probe(API, "/livez", 10, 6),
            "securityContext": k8s::unprivileged(&[]),
            "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}},
            "volumeMounts": [k8s::mount("tmp", "/tmp")],
        }],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    })
}
