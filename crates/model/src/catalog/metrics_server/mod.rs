//! metrics-server, for `kubectl top` and autoscaling of pods.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::kit::{self, RBAC, READ};
use super::{Call, Component, Entry, Placement, Unfit};
use crate::ports::KUBELET;
use crate::{Blueprint, Listener, Site};

const NAME: &str = "metrics-server";
const IMAGE: &str = "registry.k8s.io/metrics-server/metrics-server:v0.8.0";
const GROUP: &str = "metrics.k8s.io";
const VERSION: &str = "v1beta1";

const API: Listener = Listener::tcp(10250, "the metrics API");

const COMPONENTS: &[Component] =
    &[Component::new(NAME, Placement::PodNetwork, &[API])
        .calling(&[Call::to(KUBELET, "reads each kubelet's metrics")])];

pub const ENTRY: Entry = Entry {
    unfit,
    apis: &[("metrics.k8s.io/v1beta1", &["NodeMetrics", "PodMetrics"])],
    ..Entry::new(NAME, COMPONENTS, objects)
};

fn unfit(spec: &Spec) -> Option<Unfit> {
    (!spec.kubernetes.aggregation).then_some(Unfit {
        cause: "it is served through the aggregation layer, which is off",
        field: "kubernetes.aggregation",
        fix: "set kubernetes.aggregation to true, or drop the add-on",
    })
}

fn objects(blueprint: &Blueprint, _: &Site) -> Vec<Value> {
    let rules = [kit::allow("", &["nodes/metrics"], &["get"]), kit::allow("", &["nodes", "pods"], READ)];
    let mut readers = kit::cluster_role("keelyard:metrics-reader", &[kit::allow(GROUP, &["nodes", "pods"], READ)]);
    for role in ["admin", "edit", "view"] {
        readers["metadata"]["labels"][format!("{RBAC}/aggregate-to-{role}")] = json!("true");
    }
    let port = json!({"name": "https", "port": 443, "targetPort": API.port, "protocol": "TCP"});
    let api_service = json!({"spec": {
        "group": GROUP,
        "version": VERSION,
        "service": {"name": NAME, "namespace": kit::NAMESPACE},
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        // It makes its own serving certificate at each start.
        "insecureSkipTLSVerify": true,
    }});
    let rollout = json!({"replicas": 1, "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}});

    let mut objects = kit::account_with(NAME, &rules);
    objects.extend(kit::delegated_authentication(NAME));
    objects.extend([
        readers,
        kit::object("v1", "Service", NAME, json!({"spec": {"selector": {"k8s-app": NAME}, "ports": [port]}})),
        kit::deployment(NAME, NAME, pod(blueprint), rollout),
        kit::cluster_object("apiregistration.k8s.io/v1", "APIService", &format!("{VERSION}.{GROUP}"), api_service),
    ]);
    objects
}

fn pod(blueprint: &Blueprint) -> Value {
    json!({
        "serviceAccountName": NAME,
        "tolerations": kit::control_plane_tolerations(blueprint),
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
            "ports": [kit::container_port("https", API)],
            "readinessProbe": kit::https_probe(API, "/readyz", 2, 5),
            "livenessProbe": kit::https_probe(API, "/livez", 10, 6),
            "securityContext": kit::unprivileged(&[]),
            "resources": {"requests": {"cpu": "100m", "memory": "200Mi"}},
            "volumeMounts": [kit::mount("tmp", "/tmp")],
        }],
        "volumes": [{"name": "tmp", "emptyDir": {}}],
    })
}
