//! Traefik as the cluster's ingress controller, behind a Service of type LoadBalancer.

use keelyard_spec::{Pool, Role, Spec, release};
use serde_json::{Value, json};

use super::k8s::{self, READ};
use super::{BuiltinAddon, Component, Placement};
use crate::{Blueprint, ClassKind, ClusterFacts, Listener};

pub const NAME: &str = "ingress";

const HTTP: Listener = Listener::tcp(8000, "HTTP");
const HTTPS: Listener = Listener::tcp(8443, "HTTPS");
const STATUS: Listener = Listener::tcp(9100, "health and metrics");

const COMPONENTS: &[Component] =
    &[Component::new(NAME, Placement::PodNetwork, &[HTTP, HTTPS, STATUS]).with_metrics_of_pods(NAME, STATUS)];

pub(crate) const ADDON: BuiltinAddon = BuiltinAddon::new(NAME, COMPONENTS, objects);

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let rules = [
        k8s::rule("", &["nodes", "secrets", "services"], READ),
        k8s::rule("discovery.k8s.io", &["endpointslices"], k8s::WATCH),
        k8s::rule("networking.k8s.io", &["ingressclasses", "ingresses"], READ),
        k8s::rule("networking.k8s.io", &["ingresses/status"], &["update"]),
    ];
    let controller = json!({"spec": {"controller": "traefik.io/ingress-controller"}});
    let rollout = json!({
        "replicas": replicas(blueprint.spec()),
        "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}},
    });
    let budget = json!({"spec": {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": {"k8s-app": NAME}},
    }});

    let mut objects = k8s::account_with_rules(NAME, &rules);
    objects.extend([
        k8s::merged(k8s::default_class(ClassKind::IngressClass, blueprint, facts), controller),
        service(),
        k8s::deployment(NAME, NAME, pod(blueprint), rollout),
        k8s::object("policy/v1", "PodDisruptionBudget", NAME, budget),
    ]);
    objects
}

fn service() -> Value {
    let port = |name: &str, port: u16, target: Listener| json!({"name": name, "port": port, "targetPort": target.port, "protocol": "TCP"});
    let ports = [port("http", 80, HTTP), port("https", 443, HTTPS)];
    let spec = json!({"type": "LoadBalancer", "selector": {"k8s-app": NAME}, "ports": ports});
    k8s::object("v1", "Service", NAME, json!({"spec": spec}))
}

/// The number of workers without taints.
fn untainted_workers(spec: &Spec) -> u64 {
    let is_untainted = |pool: &&Pool| pool.role == Role::Worker && pool.taints.is_empty();
    spec.pools.iter().filter(is_untainted).map(|pool| u64::from(pool.count)).sum()
}

fn replicas(spec: &Spec) -> u64 {
    untainted_workers(spec).clamp(1, 2)
}

fn arguments() -> Vec<String> {
    let mut arguments = Vec::new();
    for (name, listener) in [("web", HTTP), ("websecure", HTTPS)] {
        arguments.extend([
            format!("--entrypoints.{name}.address=:{}", listener.port),
            // Otherwise an Ingress would also be served on the port for metrics.
            format!("--entrypoints.{name}.asdefault=true"),
            // A terminating pod keeps serving until every node's kube-proxy has stopped sending it traffic.
            format!("--entrypoints.{name}.transport.lifecycle.requestacceptgracetimeout=5s"),
        ]);
    }
    arguments.extend([
        format!("--entrypoints.status.address=:{}", STATUS.port),
        format!("--providers.kubernetesingress.ingressendpoint.publishedservice={}/{NAME}", k8s::NAMESPACE),
    ]);
    let fixed = [
        "--entrypoints.websecure.http.tls=true",
        // The Ingress API matches a prefix by whole path elements, and Traefik by default does not.
        "--providers.kubernetesingress.strictprefixmatching=true",
        // A Service with no ready pod answers 503, and its requests do not fall through to another rule.
        "--providers.kubernetesingress.allowemptyservices=true",
        "--ping.entrypoint=status",
        "--metrics.prometheus.entrypoint=status",
        "--global.checknewversion=false",
        "--global.sendanonymoususage=false",
        "--log.level=WARN",
        "--log.nocolor=true",
    ];
    arguments.extend(fixed.map(str::to_owned));
    arguments
}

fn pod(blueprint: &Blueprint) -> Value {
    let spec = blueprint.spec();
    let same_node =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k8s-app": NAME}}});
    let ports = [("http", HTTP), ("https", HTTPS), ("metrics", STATUS)];
    let mut pod = json!({
        "serviceAccountName": NAME,
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}],
        }},
        "containers": [{
            "name": "traefik",
            "image": release::traefik_image(spec.kubernetes.source),
            "args": arguments(),
            "ports": ports.map(|(name, listener)| k8s::container_port(name, listener)),
            "readinessProbe": k8s::probe(STATUS, "/ping", 1, 3),
            "livenessProbe": k8s::probe(STATUS, "/ping", 10, 9),
            "securityContext": k8s::unprivileged(&[]),
            "terminationMessagePolicy": "FallbackToLogsOnError",
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
        }],
    });
    // The controller faces outside traffic, so it runs on the control plane only if no worker can take it.
    if untainted_workers(spec) == 0 {
        pod["tolerations"] = k8s::control_plane_tolerations(blueprint).into();
    }
    pod
}
