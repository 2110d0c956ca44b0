//! The pieces that the manifests of the clouds' controllers share.

use keelyard_spec::{Role, Spec};
use serde_json::{Value, json};

use super::kit::{self, RBAC};
use crate::Blueprint;

/// A Deployment that calls the cloud's API, as the service account of its name. The rule for credentials places it.
pub fn controller(blueprint: &Blueprint, name: &str, pod: Value) -> Value {
    let same_node =
        json!({"topologyKey": "kubernetes.io/hostname", "labelSelector": {"matchLabels": {"k8s-app": name}}});
    let base = json!({
        "serviceAccountName": name,
        // It looks up only the cloud's names, and cluster DNS may be waiting for it.
        "dnsPolicy": "Default",
        "tolerations": kit::control_plane_tolerations(blueprint),
        "affinity": {"podAntiAffinity": {
            "preferredDuringSchedulingIgnoredDuringExecution": [{"weight": 100, "podAffinityTerm": same_node}],
        }},
    });
    let replicas = blueprint.spec().count(Role::ControlPlane).min(2);
    kit::deployment(name, name, kit::merged(base, pod), json!({"replicas": replicas}))
}

/// A container with no rights on its node.
pub fn container(name: &str, image: &str, args: &[String], more: Value) -> Value {
    let base = json!({
        "name": name,
        "image": image,
        // kubelet would expand `$(NAME)`, and reads `$$` as `$`.
        "args": args.iter().map(|arg| arg.replace('$', "$$")).collect::<Vec<_>>(),
        "securityContext": kit::unprivileged(&[]),
        "resources": {"requests": {"cpu": "10m", "memory": "40Mi"}},
    });
    kit::merged(base, more)
}

/// Gives a service account leader election, and these rights, in its own namespace.
pub fn local_rights(account: &str, more: &[Value]) -> [Value; 2] {
    let name = format!("keelyard:{account}");
    let leases = kit::allow("coordination.k8s.io", &["leases"], &["create", "get", "update", "patch"]);
    let rules = [&[leases], more].concat();
    [
        kit::object(&format!("{RBAC}/v1"), "Role", &name, json!({"rules": rules})),
        kit::role_binding(&name, &name, account),
    ]
}

pub fn record_events() -> Value {
    json!({"apiGroups": ["", "events.k8s.io"], "resources": ["events"], "verbs": ["create", "patch", "update"]})
}

/// The spec's `cloudLabels` as `key=value`, but those that a flag's list with commas cannot hold.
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

/// Where a controller finds its [`Settings`].
pub const SETTINGS_FOLDER: &str = "/etc/cloud";
pub const SETTINGS_FILE: &str = "cloud.conf";

/// The files that tell a controller about its cloud.
pub struct Settings {
    pub files: Vec<(&'static str, String)>,
    pub are_secret: bool,
}

impl Settings {
    pub fn public(text: String) -> Self {
        Self { files: vec![(SETTINGS_FILE, text)], are_secret: false }
    }

    pub fn flag() -> String {
        format!("--cloud-config={SETTINGS_FOLDER}/{SETTINGS_FILE}")
    }

    pub fn mount() -> Value {
        kit::mount_read_only("settings", SETTINGS_FOLDER)
    }

    /// The Secret or ConfigMap of this name, and the volume that holds it.
    pub fn object_and_volume(&self, name: &str) -> (Value, Value) {
        if self.are_secret {
            return (kit::secret(name, &self.files), json!({"name": "settings", "secret": {"secretName": name}}));
        }
        let data = self.files.iter().map(|(file, text)| (*file, text.as_str())).collect();
        (kit::config_map(name, data), json!({"name": "settings", "configMap": {"name": name}}))
    }
}
