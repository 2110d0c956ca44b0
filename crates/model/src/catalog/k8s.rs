//! Builders for the Kubernetes objects in the built-in add-ons' manifests.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_spec::Role;
use serde_json::{Value, json};

use crate::pools::{CONTROL_PLANE_LABEL, POOL_LABEL};
use crate::{Blueprint, ClassKind, ClusterFacts, Listener};

pub const NAMESPACE: &str = "kube-system";
pub const RBAC: &str = "rbac.authorization.k8s.io";
pub const READ: &[&str] = &["get", "list", "watch"];
pub const WATCH: &[&str] = &["list", "watch"];

/// Adds the fields of `extra` to `base`, at any depth.
pub fn merged(mut base: Value, extra: Value) -> Value {
    let (Value::Object(fields), Value::Object(new_fields)) = (&mut base, &extra) else { return extra };
    for (key, value) in new_fields {
        let field = fields.entry(key).or_insert(Value::Null);
        *field = merged(field.take(), value.clone());
    }
    base
}

pub fn cluster_object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    merged(json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}}), body)
}

pub fn object(api_version: &str, kind: &str, name: &str, body: Value) -> Value {
    merged(cluster_object(api_version, kind, name, body), json!({"metadata": {"namespace": NAMESPACE}}))
}

pub fn service_account(name: &str) -> Value {
    object("v1", "ServiceAccount", name, json!({}))
}

pub fn config_map(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name, json!({"data": data}))
}

pub fn secret(name: &str, files: &[(&str, String)]) -> Value {
    let data: Value = files.iter().map(|(file, text)| (*file, BASE64_STANDARD.encode(text))).collect();
    object("v1", "Secret", name, json!({"data": data}))
}

/// An RBAC policy rule.
pub fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

pub fn cluster_role(name: &str, rules: &[Value]) -> Value {
    cluster_object(&format!("{RBAC}/v1"), "ClusterRole", name, json!({"rules": rules}))
}

pub fn cluster_role_binding(name: &str, role: &str, account: &str) -> Value {
    cluster_object(&format!("{RBAC}/v1"), "ClusterRoleBinding", name, binding("ClusterRole", role, account))
}

pub fn role_binding(name: &str, role: &str, account: &str) -> Value {
    object(&format!("{RBAC}/v1"), "RoleBinding", name, binding("Role", role, account))
}

fn binding(kind: &str, role: &str, account: &str) -> Value {
    json!({
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": role},
        "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": NAMESPACE}],
    })
}

/// A ServiceAccount, a ClusterRole with these rules, and the binding between them.
pub fn account_with_rules(name: &str, rules: &[Value]) -> Vec<Value> {
    let role = format!("keelyard:{name}");
    vec![service_account(name), cluster_role(&role, rules), cluster_role_binding(&role, &role, name)]
}

/// Lets a server that runs as this account delegate authentication and authorization to the API server.
pub fn delegated_authentication(account: &str) -> [Value; 2] {
    let reader = "extension-apiserver-authentication-reader";
    [
        cluster_role_binding(&format!("keelyard:{account}:auth-delegator"), "system:auth-delegator", account),
        role_binding(&format!("keelyard:{account}:auth-reader"), reader, account),
    ]
}

fn workload(kind: &str, name: &str, app: &str, pod: Value) -> Value {
    let labels = json!({"k8s-app": app});
    let pod = merged(json!({"nodeSelector": {"kubernetes.io/os": "linux"}, "enableServiceLinks": false}), pod);
    let template = json!({"metadata": {"labels": labels}, "spec": pod});
    let spec = json!({"selector": {"matchLabels": labels}, "template": template});
    object("apps/v1", kind, name, json!({"metadata": {"labels": labels}, "spec": spec}))
}

/// A DaemonSet in the host network that tolerates every taint.
pub fn node_daemon_set(name: &str, pod: Value) -> Value {
    let base = json!({
        "hostNetwork": true,
        "priorityClassName": "system-node-critical",
        "tolerations": [{"operator": "Exists"}],
    });
    workload("DaemonSet", name, name, merged(base, pod))
}

/// A Deployment whose pods carry `k8s-app: <app>`.
pub fn deployment(name: &str, app: &str, pod: Value, spec: Value) -> Value {
    let pod = merged(json!({"priorityClassName": "system-cluster-critical"}), pod);
    merged(workload("Deployment", name, app, pod), json!({"spec": spec}))
}

/// keelyard's class of this kind, without the kind's own fields. It is the default unless the cluster has another.
pub fn default_class(class_kind: ClassKind, blueprint: &Blueprint, facts: &ClusterFacts) -> Value {
    let has_other_default = facts.other_default_classes.contains(&class_kind)
        || blueprint.user_objects().any(|object| class_kind.is_other_default(&object.value));
    class_kind.own_class(!has_other_default)
}

/// Makes a workload's pods roll when the ConfigMap or Secret changes.
pub fn with_config_hash(config_map: &Value, workload: Value) -> Value {
    // The hash is FNV-1a, since it only has to notice a change and to stay the same from one build to the next.
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x0100_0000_01b3);
    let hash = config_map["data"].to_string().bytes().fold(0xcbf2_9ce4_8422_2325, step);
    let annotations = json!({"keelyard.io/config-hash": format!("{hash:016x}")});
    merged(workload, json!({"spec": {"template": {"metadata": {"annotations": annotations}}}}))
}

/// Lets a pod run on the control plane, so that it can be scheduled even when every worker is tainted.
pub fn control_plane_tolerations(blueprint: &Blueprint) -> Vec<Value> {
    let pools = blueprint.pools().iter().filter(|pool| pool.role == Role::ControlPlane);
    let mut keys: Vec<&str> = pools.flat_map(|pool| &pool.taints).map(|taint| taint.key.as_str()).collect();
    keys.extend([CONTROL_PLANE_LABEL, "CriticalAddonsOnly"]);
    keys.sort_unstable();
    keys.dedup();
    keys.into_iter().map(|key| json!({"key": key, "operator": "Exists"})).collect()
}

/// The pod's fields that select nodes by the pool label, which only the nodes that keelyard manages have.
pub fn pool_label_affinity(operator: &str) -> Value {
    let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": POOL_LABEL, "operator": operator}]}]});
    json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}})
}

pub fn field_env(name: &str, path: &str) -> Value {
    json!({"name": name, "valueFrom": {"fieldRef": {"apiVersion": "v1", "fieldPath": path}}})
}

pub fn container_port(name: &str, listener: Listener) -> Value {
    json!({"name": name, "containerPort": listener.port, "protocol": listener.protocol.as_str().to_uppercase()})
}

/// An HTTP probe with no initial delay.
pub fn probe(listener: Listener, path: &str, period: u32, failures: u32) -> Value {
    let mut request = json!({"path": path, "port": listener.port});
    if let crate::Bind::Address(address) = listener.bind {
        request["host"] = json!(address);
    }
    json!({"httpGet": request, "periodSeconds": period, "failureThreshold": failures, "timeoutSeconds": 5})
}

pub fn https_probe(listener: Listener, path: &str, period: u32, failures: u32) -> Value {
    merged(probe(listener, path, period, failures), json!({"httpGet": {"scheme": "HTTPS"}}))
}

pub fn host_path(name: &str, path: &str, kind: &str) -> Value {
    json!({"name": name, "hostPath": {"path": path, "type": kind}})
}

pub fn host_directory(name: &str, path: &str) -> Value {
    host_path(name, path, "DirectoryOrCreate")
}

/// The lock that iptables' users share. Its volume is `xtables-lock`.
pub const XTABLES_LOCK: &str = "/run/xtables.lock";

pub fn xtables_lock() -> Value {
    host_path("xtables-lock", XTABLES_LOCK, "FileOrCreate")
}

/// This volume has no `type` to be checked or created, since a host may have no modules and a read-only `/lib`.
pub fn kernel_modules() -> Value {
    json!({"name": "modules", "hostPath": {"path": "/lib/modules"}})
}

pub fn mount(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path})
}

pub fn mount_read_only(name: &str, path: &str) -> Value {
    json!({"name": name, "mountPath": path, "readOnly": true})
}

/// A `securityContext` for a container that runs as non-root with only these capabilities.
pub fn unprivileged(capabilities: &[&str]) -> Value {
    let mut context = json!({
        "runAsNonRoot": true,
        "runAsUser": 65532,
        "runAsGroup": 65532,
        "allowPrivilegeEscalation": false,
        "readOnlyRootFilesystem": true,
        "seccompProfile": {"type": "RuntimeDefault"},
        "capabilities": {"drop": ["ALL"]},
    });
    if !capabilities.is_empty() {
        context["capabilities"]["add"] = json!(capabilities);
    }
    context
}
