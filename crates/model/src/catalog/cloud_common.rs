//! The pieces that the manifests of the clouds' controllers share.

use keelyard_spec::{Role, Spec};
use serde_json::{Value, json};

use super::k8s::{self, RBAC};
use crate::Blueprint;

/// A Deployment that calls the cloud's API as the service account of its name. `cloud::credentials` decides its nodes.
pub fn controller(blueprint: &Blueprint, name: &str, pod: Value) -> Value {
    let same_node =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k8s-app": name}}});
    let base = json!({
        "serviceAccountName": name,
        // The controller resolves only the cloud's names, and cluster DNS may be waiting for it.
        "dnsPolicy": "Default",
        "tolerations": k8s::control_plane_tolerations(blueprint),
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}],
        }},
    });
    let replicas = blueprint.spec().node_count(Role::ControlPlane).min(2);
    k8s::deployment(name, name, k8s::merged(base, pod), json!({"replicas": replicas}))
}

/// An unprivileged container.
pub fn container(name: &str, image: &str, args: &[String], extra: Value) -> Value {
    let base = json!({
        "name": name,
        "image": image,
        // kubelet would expand `$(NAME)`, and reads `$$` as `$`.
        "args": args.iter().map(|arg| arg.replace('$', "$$")).collect::<Vec<_>>(),
        "securityContext": k8s::unprivileged(&[]),
        "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}},
    });
    k8s::merged(base, extra)
}

/// A Role and its binding, which let a service account elect a leader and use the `extra` rules in its own namespace.
pub fn namespaced_rbac(account: &str, extra: &[Value]) -> [Value; 2] {
    let name = format!("keelyard:{account}");
    let leases = k8s::rule("coordination.k8s.io", &["leases"], &["create", "get", "update", "patch"]);
    let rules = [&[leases], extra].concat();
    [
        k8s::object(&format!("{RBAC}/v1"), "Role", &name, json!({"rules": rules})),
        k8s::role_binding(&name, &name, account),
    ]
}

pub fn events_rule() -> Value {
    json!({"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch", "update"]})
}

/// The spec's `cloudLabels` as `key=value`, except those that a comma-separated flag cannot hold.
pub fn label_list(spec: &Spec) -> Vec<String> {
    let fits = |text: &str| !text.contains([',', '=', '"']);
    let labels = spec.cloud_labels.iter().filter(|(key, value)| fits(key) && fits(value));
    labels.map(|(key, value)| format!("{key}={value}")).collect()
}

/// A section of the INI files that Go's gcfg reads.
pub fn ini_section(name: &str, settings: &[(&str, String)]) -> String {
    let quoted = |value: &str| value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
    let lines: String = settings.iter().map(|(key, value)| format!("{key} = \"{}\"\n", quoted(value))).collect();
    format!("[{name}]\n{lines}")
}

/// Where a controller finds its [`CloudConfig`].
pub const CLOUD_CONFIG_DIR: &str = "/etc/cloud";
pub const CLOUD_CONFIG_FILE: &str = "cloud.conf";

/// A controller's `cloud.conf`, and the files that it refers to.
pub struct CloudConfig {
    pub files: Vec<(&'static str, String)>,
    pub are_secret: bool,
}

impl CloudConfig {
    pub fn public(text: String) -> Self {
        Self { files: vec![(CLOUD_CONFIG_FILE, text)], are_secret: false }
    }

    pub fn flag() -> String {
        format!("--cloud-config={CLOUD_CONFIG_DIR}/{CLOUD_CONFIG_FILE}")
    }

    pub fn mount() -> Value {
        k8s::mount_read_only("settings", CLOUD_CONFIG_DIR)
    }

    /// The Secret or ConfigMap of this name, and the volume that holds it.
    pub fn object_and_volume(&self, name: &str) -> (Value, Value) {
        if self.are_secret {
            return (k8s::secret(name, &self.files), json!({"name": "settings", "secret": {"secretName": name}}));
        }
        let data = self.files.iter().map(|(file, text)| (*file, text.as_str())).collect();
        (k8s::config_map(name, data), json!({"name": "settings", "configMap": {"name": name}}))
    }
}
