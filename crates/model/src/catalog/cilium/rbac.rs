//! What Cilium may do. Ingress, the Gateway API and policies' TLS secrets are off, so it reads no Secret.

use serde_json::{Value, json};

use super::kit::{self, RBAC, READ, WATCH, allow};
use super::{AGENT, CONFIG, OPERATOR};

const CRDS: &str = "apiextensions.k8s.io";
const MANAGE: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];

/// Every resource of `cilium.io`, without the `cilium` that starts its name.
const RESOURCES: &str = "bgpadvertisements bgpclusterconfigs bgpnodeconfigoverrides bgpnodeconfigs bgppeerconfigs \
    bgppeeringpolicies cidrgroups clusterwideenvoyconfigs clusterwidenetworkpolicies egressgatewaypolicies endpoints \
    endpointslices envoyconfigs gatewayclassconfigs identities l2announcementpolicies loadbalancerippools \
    localredirectpolicies networkpolicies nodeconfigs nodes podippools";

pub fn objects() -> Vec<Value> {
    let reads_settings = json!({"rules": [allow("", &["configmaps"], READ)]});
    let role = "keelyard:cilium-config";
    let mut objects = kit::account_with(AGENT, &agent());
    objects.extend(kit::account_with(OPERATOR, &operator()));
    objects.extend([
        kit::object(&format!("{RBAC}/v1"), "Role", role, reads_settings),
        kit::role_binding(role, role, AGENT),
    ]);
    objects
}

fn own(resources: &str, verbs: &[&str]) -> Value {
    let resources: Vec<String> = resources.split_whitespace().map(|name| format!("cilium{name}")).collect();
    json!({"apiGroups": ["cilium.io"], "resources": resources, "verbs": verbs})
}

fn agent() -> Vec<Value> {
    vec![
        allow("", &["endpoints", "namespaces", "nodes", "pods", "services"], READ),
        allow("discovery.k8s.io", &["endpointslices"], READ),
        allow("networking.k8s.io", &["networkpolicies"], READ),
        allow(CRDS, &["customresourcedefinitions"], READ),
        own(RESOURCES, WATCH),
        own("identities", &["create", "update"]),
        own("endpoints", &["create", "delete", "get", "patch"]),
        own("nodes", &["create", "get", "update"]),
        own("nodes/status", &["get", "update"]),
        own("bgpnodeconfigs/status endpoints/status l2announcementpolicies/status", &["patch"]),
    ]
}

fn operator() -> Vec<Value> {
    let named = |rule, names: Value| kit::merged(rule, json!({"resourceNames": names}));
    let own_crds = RESOURCES.split_whitespace().map(|name| format!("cilium{name}.cilium.io")).collect();
    vec![
        allow("", &["endpoints", "namespaces", "nodes", "pods", "services"], READ),
        // It restarts DNS pods that started before Cilium did.
        allow("", &["pods"], &["delete"]),
        allow("", &["nodes", "nodes/status"], &["patch"]),
        allow("", &["services/status"], &["patch", "update"]),
        named(allow("", &["configmaps"], &["patch"]), json!([CONFIG])),
        allow("discovery.k8s.io", &["endpointslices"], READ),
        allow("coordination.k8s.io", &["leases"], &["create", "get", "update"]),
        allow(CRDS, &["customresourcedefinitions"], &["create", "get", "list", "watch"]),
        named(allow(CRDS, &["customresourcedefinitions"], &["update"]), own_crds),
        own(RESOURCES, READ),
        own("clusterwidenetworkpolicies networkpolicies", &["create", "deletecollection", "patch", "update"]),
        own("clusterwidenetworkpolicies/status networkpolicies/status", &["patch", "update"]),
        own("endpoints", &["delete"]),
        own("identities", &["delete", "update"]),
        own("nodes", &["create", "delete", "update"]),
        own("bgpclusterconfigs/status bgppeerconfigs/status nodes/status", &["update"]),
        own("bgpadvertisements bgpnodeconfigs bgppeerconfigs endpointslices envoyconfigs", MANAGE),
        own("podippools", &["create"]),
        own("loadbalancerippools/status", &["patch"]),
    ]
}
