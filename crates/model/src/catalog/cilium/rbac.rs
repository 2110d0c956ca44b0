//! Cilium's RBAC. Ingress, the Gateway API and policies' TLS secrets are off, so Cilium reads no Secret.

use keelyard_spec::CiliumVersion;
use serde_json::{Value, json};

use super::k8s::{self, RBAC, READ, WATCH, rule};
use super::{AGENT, CONFIG, OPERATOR};

const CRDS: &str = "apiextensions.k8s.io";
const MANAGE: &[&str] = &["create", "delete", "get", "list", "patch", "update", "watch"];

/// Every resource of `cilium.io` in Cilium 1.18, without the `cilium` that starts its name.
const RESOURCES: &str = "bgpadvertisements bgpclusterconfigs bgpnodeconfigoverrides bgpnodeconfigs bgppeerconfigs \
    bgppeeringpolicies cidrgroups clusterwideenvoyconfigs clusterwidenetworkpolicies egressgatewaypolicies endpoints \
    endpointslices envoyconfigs gatewayclassconfigs identities l2announcementpolicies loadbalancerippools \
    localredirectpolicies networkpolicies nodeconfigs nodes podippools";

pub fn objects(version: CiliumVersion) -> Vec<Value> {
    let mut agent_rules = agent();
    let mut operator_rules = operator();
    if version >= CiliumVersion::V1_19 {
        operator_rules.push(cilium_rule("endpointslices", &["deletecollection"]));
    }
    if version >= CiliumVersion::V1_20 {
        agent_rules.push(cilium_rule("datapathplugins", WATCH));
        operator_rules.extend(operator_since_1_20());
    }

    let mut objects = k8s::account_with_rules(AGENT, &agent_rules);
    objects.extend(k8s::account_with_rules(OPERATOR, &operator_rules));
    objects.extend(role("keelyard:cilium-config", AGENT, rule("", &["configmaps"], READ)));
    if version >= CiliumVersion::V1_19 {
        // With ztunnel off, the operator still looks for a ztunnel DaemonSet to remove. It never needs to create one.
        let policy_rule = rule("apps", &["daemonsets"], &["delete", "get", "list", "watch"]);
        objects.extend(role("keelyard:cilium-ztunnel", OPERATOR, policy_rule));
    }
    objects
}

fn role(name: &str, account: &str, policy_rule: Value) -> [Value; 2] {
    [
        k8s::object(&format!("{RBAC}/v1"), "Role", name, json!({"rules": [policy_rule]})),
        k8s::role_binding(name, name, account),
    ]
}

/// The verb `update` on the CRDs of these resources, or on a subresource of them.
fn update_definitions(target: &str, resources: &str) -> Value {
    let names: Vec<String> = resources.split_whitespace().map(|name| format!("cilium{name}.cilium.io")).collect();
    k8s::merged(rule(CRDS, &[target], &["update"]), json!({"resourceNames": names}))
}

fn cilium_rule(resources: &str, verbs: &[&str]) -> Value {
    let resources: Vec<String> = resources.split_whitespace().map(|name| format!("cilium{name}")).collect();
    json!({"apiGroups": ["cilium.io"], "resources": resources, "verbs": verbs})
}

fn agent() -> Vec<Value> {
    vec![
        rule("", &["endpoints", "namespaces", "nodes", "pods", "services"], READ),
        rule("discovery.k8s.io", &["endpointslices"], READ),
        rule("networking.k8s.io", &["networkpolicies"], READ),
        rule(CRDS, &["customresourcedefinitions"], READ),
        cilium_rule(RESOURCES, WATCH),
        cilium_rule("identities", &["create", "update"]),
        cilium_rule("endpoints", &["create", "delete", "get", "patch"]),
        cilium_rule("nodes", &["create", "get", "update"]),
        cilium_rule("nodes/status", &["get", "update"]),
        cilium_rule("bgpnodeconfigs/status endpoints/status l2announcementpolicies/status", &["patch"]),
    ]
}

fn operator() -> Vec<Value> {
    vec![
        rule("", &["endpoints", "namespaces", "nodes", "pods", "services"], READ),
        // The operator restarts DNS pods that started before Cilium did.
        rule("", &["pods"], &["delete"]),
        rule("", &["nodes", "nodes/status"], &["patch"]),
        rule("", &["services/status"], &["patch", "update"]),
        k8s::merged(rule("", &["configmaps"], &["patch"]), json!({"resourceNames": [CONFIG]})),
        rule("discovery.k8s.io", &["endpointslices"], READ),
        rule("coordination.k8s.io", &["leases"], &["create", "get", "update"]),
        rule(CRDS, &["customresourcedefinitions"], &["create", "get", "list", "watch"]),
        update_definitions("customresourcedefinitions", RESOURCES),
        cilium_rule(RESOURCES, READ),
        cilium_rule("clusterwidenetworkpolicies networkpolicies", &["create", "deletecollection", "patch", "update"]),
        cilium_rule("clusterwidenetworkpolicies/status networkpolicies/status", &["patch", "update"]),
        cilium_rule("endpoints", &["delete"]),
        cilium_rule("identities", &["delete", "update"]),
        cilium_rule("nodes", &["create", "delete", "update"]),
        cilium_rule("bgpclusterconfigs/status bgppeerconfigs/status nodes/status", &["update"]),
        cilium_rule("bgpadvertisements bgpnodeconfigs bgppeerconfigs endpointslices envoyconfigs", MANAGE),
        cilium_rule("podippools", &["create"]),
        cilium_rule("loadbalancerippools/status", &["patch"]),
    ]
}

fn operator_since_1_20() -> Vec<Value> {
    let bgp = "bgpadvertisements bgpclusterconfigs bgpnodeconfigoverrides bgpnodeconfigs bgppeerconfigs";
    vec![
        rule("", &["serviceaccounts"], READ),
        cilium_rule("datapathplugins", READ),
        cilium_rule("bgpclusterconfigs bgpnodeconfigoverrides cidrgroups", MANAGE),
        update_definitions("customresourcedefinitions", "datapathplugins"),
        update_definitions("customresourcedefinitions/status", bgp),
    ]
}
