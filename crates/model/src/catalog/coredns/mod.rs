//! CoreDNS, the cluster's DNS.

use keelyard_spec::release::Part;
use keelyard_spec::{Provider, Role, Spec};
use serde_json::{Value, json};

use super::kit;
use super::{Component, Entry, Placement};
use crate::ports::API_SERVER;
use crate::{Blueprint, Listener, Site};

const NAME: &str = "coredns";
/// The Service's name and the pods' label, by which other tools find cluster DNS.
const APP: &str = "kube-dns";

const DNS: Listener = Listener::udp(53, "DNS");
const DNS_TCP: Listener = Listener::tcp(DNS.port, "DNS");
const HEALTH: Listener = Listener::tcp(8080, "health");
const READY: Listener = Listener::tcp(8181, "readiness");
const METRICS: Listener = Listener::tcp(9153, "metrics");
const SERVED: [(&str, Listener); 3] = [("dns", DNS), ("dns-tcp", DNS_TCP), ("metrics", METRICS)];

pub const ENTRY: Entry = Entry::new(
    NAME,
    &[Component::new(NAME, Placement::PodNetwork, &[DNS, DNS_TCP, HEALTH, READY, METRICS])
        .with_metrics_of_pods("kube-dns", METRICS)],
    objects,
);

fn objects(blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let spec = blueprint.spec();
    let config_map = kit::config_map(NAME, json!({"Corefile": corefile(spec, site)}));
    let nodes: u64 = spec.pools.iter().map(|pool| u64::from(pool.count)).sum();
    let rollout =
        json!({"replicas": nodes.min(2), "strategy": {"rollingUpdate": {"maxUnavailable": 0, "maxSurge": 1}}});
    let deployment = kit::rolled_by(&config_map, kit::deployment(NAME, APP, pod(blueprint, site), rollout));
    let budget = json!({"spec": {
        "maxUnavailable": 1,
        "unhealthyPodEvictionPolicy": "AlwaysAllow",
        "selector": {"matchLabels": {"k8s-app": APP}},
    }});

    let mut objects = kit::account_with(
        NAME,
        &[
            kit::allow("", &["endpoints", "namespaces", "pods", "services"], kit::WATCH),
            kit::allow("discovery.k8s.io", &["endpointslices"], kit::WATCH),
        ],
    );
    objects.extend([config_map, service(spec), deployment]);
    objects.push(kit::object("policy/v1", "PodDisruptionBudget", NAME, budget));
    objects
}

/// Uses only what CoreDNS 1.8.4 knows, which is the version of source `packages`.
fn corefile(spec: &Spec, site: &Site) -> String {
    let sealed = matches!(&spec.provider, Provider::Local(local) if !local.uplink);
    // `forward` stops CoreDNS from starting when resolv.conf names no server.
    let forward = if sealed || site.no_resolver {
        ""
    } else {
        "    forward . /etc/resolv.conf {\n        max_concurrent 1000\n    }\n    loop\n"
    };
    let (dns, health, ready, metrics) = (DNS.port, HEALTH.port, READY.port, METRICS.port);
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
    kit::object("v1", "Service", APP, json!({"metadata": {"labels": labels}, "spec": service}))
}

/// The `kubernetes` Service works only once kube-proxy does. With one API server, it would add nothing else.
fn way_to_the_api(site: &Site) -> Option<Value> {
    let servers: Vec<_> = site.nodes.iter().filter(|node| node.role == Role::ControlPlane).collect();
    let [only] = servers.as_slice() else { return None };
    let address = json!([
        {"name": "KUBERNETES_SERVICE_HOST", "value": only.address},
        {"name": "KUBERNETES_SERVICE_PORT", "value": API_SERVER.port.to_string()},
    ]);
    Some(address)
}

fn pod(blueprint: &Blueprint, site: &Site) -> Value {
    let same_node =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k8s-app": APP}}});
    let mut pod = json!({
        "serviceAccountName": NAME,
        "dnsPolicy": "Default",
        "tolerations": kit::control_plane_tolerations(blueprint),
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}],
        }},
        // The official binary has a file capability, and does not start unless the container holds it. The one from
        // packages has none, and takes its port by this sysctl.
        "securityContext": {"sysctls": [{"name": "net.ipv4.ip_unprivileged_port_start", "value": DNS.port.to_string()}]},
        "containers": [{
            "name": NAME,
            "image": blueprint.spec().release().image(Part::CoreDns),
            "args": ["-conf", "/etc/coredns/Corefile"],
            "ports": SERVED.map(|(name, listener)| kit::container_port(name, listener)),
            "readinessProbe": kit::probe(READY, "/ready", 1, 3),
            "livenessProbe": kit::probe(HEALTH, "/health", 10, 9),
            "securityContext": kit::unprivileged(&["NET_BIND_SERVICE"]),
            "resources": {"requests": {"cpu": "50m", "memory": "70Mi"}, "limits": {"memory": "256Mi"}},
            "volumeMounts": [kit::mount_read_only("config", "/etc/coredns")],
        }],
        "volumes": [{"name": "config", "configMap": {"name": NAME}}],
    });
    if let Some(variables) = way_to_the_api(site) {
        pod["containers"][0]["env"] = variables;
    }
    pod
}
