//! CoreDNS, the cluster's DNS.

use keelyard_spec::release::CoreImage;
use keelyard_spec::{ProviderSpec, Role, Spec};
use serde_json::{Value, json};

use super::k8s;
use super::{BuiltinAddon, Component, Placement};
use crate::ports::API_SERVER;
use crate::{Blueprint, ClusterFacts, Listener};

const NAME: &str = "coredns";
/// The Service's name and the pods' label, by which other tools find cluster DNS.
const APP: &str = "kube-dns";

const DNS: Listener = Listener::udp(53, "DNS");
const DNS_TCP: Listener = Listener::tcp(DNS.port, "DNS");
const HEALTH: Listener = Listener::tcp(8080, "health");
const READY: Listener = Listener::tcp(8181, "readiness");
const METRICS: Listener = Listener::tcp(9153, "metrics");
const SERVED: [(&str, Listener); 3] = [("dns", DNS), ("dns-tcp", DNS_TCP), ("metrics", METRICS)];

pub const ADDON: BuiltinAddon = BuiltinAddon::new(
    NAME,
    &[Component::new(NAME, Placement::PodNetwork, &[DNS, DNS_TCP, HEALTH, READY, METRICS])
        .with_metrics_of_pods("kube-dns", METRICS)],
    objects,
);

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    let config_map = k8s::config_map(NAME, json!({"Corefile": corefile(spec, facts)}));
    let nodes: u64 = spec.pools.iter().map(|pool| u64::from(pool.count)).sum();
    let rollout =
        json!({"replicas": nodes.min(2), "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}});
    let deployment = k8s::with_config_hash(&config_map, k8s::deployment(NAME, APP, pod(blueprint, facts), rollout));
    let budget = json!({"spec": {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": {"k8s-app": APP}},
    }});

    let mut objects = k8s::account_with_rules(
        NAME,
        &[
            k8s::rule("", &["endpoints", "namespaces", "pods", "services"], k8s::WATCH),
            k8s::rule("discovery.k8s.io", &["endpointslices"], k8s::WATCH),
        ],
    );
    objects.extend([config_map, service(spec), deployment]);
    objects.push(k8s::object("policy/v1", "PodDisruptionBudget", NAME, budget));
    objects
}

/// Uses only what CoreDNS 1.8.4 knows, which is the version of source `packages`.
fn corefile(spec: &Spec, facts: &ClusterFacts) -> String {
    let is_isolated = matches!(&spec.provider, ProviderSpec::Local(local) if !local.uplink);
    // `forward` stops CoreDNS from starting when resolv.conf names no server.
    let forward = if is_isolated || facts.no_resolver {
        ""
    } else {
        "    forward . /etc/resolv.conf {\n        max_concurrent 1000\n    }\n    loop\n"
    };
    let dns = DNS.port;
    let health = HEALTH.port;
    let ready = READY.port;
    let metrics = METRICS.port;
    let domain = &spec.kubernetes.cluster_domain;
    format!(
        ".:{dns} {{
    errors
    health :{health} {{
        lameduck 5s
    }}
    ready :{ready}
    prometheus :{metrics}
    kubernetes {domain} in-addr.arpa ip6.arpa {{
        pods insecure
        fallthrough in-addr.arpa ip6.arpa
    }}
{forward}    cache 30
    loadbalance
}}
"
    )
}

fn service(spec: &Spec) -> Value {
    let ports = SERVED.map(|(name, listener)| {
        let protocol = listener.protocol.as_str().to_uppercase();
        json!({"name": name, "port": listener.port, "targetPort": listener.port, "protocol": protocol})
    });
    let labels = json!({"k8s-app": APP, "kubernetes.io/cluster-service": "true", "kubernetes.io/name": "CoreDNS"});
    let service = json!({"clusterIP": spec.network.dns_address(), "selector": {"k8s-app": APP}, "ports": ports});
    k8s::object("v1", "Service", APP, json!({"metadata": {"labels": labels}, "spec": service}))
}

/// Points CoreDNS straight at the API server if there is only one, so that it need not wait for kube-proxy.
fn direct_api_env(facts: &ClusterFacts) -> Option<Value> {
    let servers: Vec<_> = facts.nodes.iter().filter(|node| node.role == Role::ControlPlane).collect();
    let [only] = servers.as_slice() else { return None };
    let address = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": only.address},
        {"name": "KUBERNETES_SERVICE_PORT", "value": API_SERVER.port.to_string()},
    ]);
    Some(address)
}

fn pod(blueprint: &Blueprint, facts: &ClusterFacts) -> Value {
    let same_node =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k8s-app": APP}}});
    let mut pod = json!({
        "serviceAccountName": NAME,
        "dnsPolicy": "Default",
        "tolerations": k8s::control_plane_tolerations(blueprint),
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}],
        }},
        // The official binary has a file capability, and does not start unless the container holds it. The binary from
        // source `packages` has none, and needs this sysctl to bind its port.
        "securityContext": {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": DNS.port.to_string()}]},
        "containers": [{
            "name": NAME,
            "image": blueprint.spec().release().image(CoreImage::CoreDns),
            "args": ["-conf", "/etc/coredns/Corefile"],
            "ports": SERVED.map(|(name, listener)| k8s::container_port(name, listener)),
            "readinessProbe": k8s::probe(READY, "/ready", 1, 3),
            "livenessProbe": k8s::probe(HEALTH, "/health", 10, 9),
            "securityContext": k8s::unprivileged(&["NET_BIND_SERVICE"]),
            "resources": {"requests": {"cpu": "50m", "memory": "70Mi"}, "limits": {"memory": "256Mi"}},
            "volumeMounts": [k8s::mount_read_only("config", "/etc/coredns")],
        }],
        "volumes": [{"name": "config", "configMap": {"name": NAME}}],
    });
    if let Some(variables) = direct_api_env(facts) {
        pod["containers"][0]["env"] = variables;
    }
    pod
}
