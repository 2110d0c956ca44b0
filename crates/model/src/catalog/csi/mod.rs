//! Each cloud's CSI driver: a controller with Kubernetes' sidecars, a plugin on every node, and a default StorageClass.

pub mod cinder;
pub mod ebs;
pub mod pd;

use serde_json::{Value, json};

use super::cloud_common::{self, CloudConfig};
use super::k8s::{self, READ};
use super::{Component, Placement};
use crate::node_files::paths::KUBELET_DATA;
use crate::{Blueprint, Listener};

const SIDECARS: &str = "registry.k8s.io/sig-storage";
const STORAGE: &str = "storage.k8s.io";
const SOCKET: &str = "/csi/csi.sock";

const NODE_HEALTH: Listener = Listener::tcp(9808, "health");
/// The upstream default is the node plugin's port, which would clash in the control plane's host network.
const CONTROLLER_HEALTH: Listener = Listener::tcp(9810, "health");

const fn components(controller: &'static str, node: &'static str) -> [Component; 2] {
    [
        Component::new(controller, Placement::WithCredentials, &[CONTROLLER_HEALTH]),
        Component::new(node, Placement::EveryNode, &[NODE_HEALTH]),
    ]
}

struct Driver {
    /// The driver's name, as a StorageClass gives it.
    provisioner: &'static str,
    controller: &'static str,
    node: &'static str,
    image: &'static str,
    /// The command, if the image has no entry point.
    command: Option<&'static str>,
    controller_args: Vec<String>,
    node_args: Vec<String>,
    /// The flag by which the node plugin is told its node's name, if it does not read `CSI_NODE_NAME`.
    node_name_flag: Option<&'static str>,
    /// The node plugin's preStop hook, which delays its termination on a drained node until the volumes are detached.
    pre_stop: &'static [&'static str],
    /// Only the controller mounts this configuration, so that no credential reaches a worker.
    settings: Option<CloudConfig>,
    /// The host directories that the node plugin needs besides kubelet's and `/dev`.
    host_directories: &'static [&'static str],
    /// The first class is the default.
    classes: Vec<Class>,
}

struct Class {
    name: &'static str,
    /// More fields of the StorageClass.
    fields: Value,
}

impl Driver {
    fn objects(self, blueprint: &Blueprint) -> Vec<Value> {
        let mut objects = k8s::account_with_rules(self.controller, &controller_rules());
        objects.extend(cloud_common::namespaced_rbac(self.controller, &[]));
        objects.extend(k8s::account_with_rules(self.node, &self.node_rules()));
        objects.extend(self.controller(blueprint));
        let rollout = json!({"spec": {"updateStrategy": {"rollingUpdate": {"maxUnavailable": "10%"}}}});
        let driver = json!({"spec": {"attachRequired": true, "podInfoOnMount": false}});
        objects.extend([
            k8s::merged(k8s::node_daemon_set(self.node, self.node_pod()), rollout),
            k8s::cluster_object("storage.k8s.io/v1", "CSIDriver", self.provisioner, driver),
        ]);
        objects.extend(self.classes.iter().enumerate().map(|(index, class)| self.storage_class(class, index == 0)));
        objects
    }

    fn storage_class(&self, class: &Class, is_default: bool) -> Value {
        let common = json!({
            "metadata": {"annotations": {"storageclass.kubernetes.io/is-default-class": is_default.to_string()}},
            "provisioner": self.provisioner,
            "allowVolumeExpansion": true,
            // A disk belongs to one zone, which must be its pod's.
            "volumeBindingMode": "WaitForFirstConsumer",
        });
        k8s::cluster_object("storage.k8s.io/v1", "StorageClass", class.name, k8s::merged(common, class.fields.clone()))
    }

    /// Every node gets this account's token, so it may only read.
    fn node_rules(&self) -> Vec<Value> {
        if self.pre_stop.is_empty() {
            return vec![k8s::rule("", &["nodes"], &["get"])];
        }
        vec![
            k8s::rule("", &["nodes"], READ),
            k8s::rule(STORAGE, &["volumeattachments"], READ),
            k8s::rule(STORAGE, &["csinodes"], &["get"]),
        ]
    }

    fn controller(&self, blueprint: &Blueprint) -> Vec<Value> {
        let mut mounts = vec![socket_mount()];
        let mut volumes = vec![json!({"name": "socket", "emptyDir": {}})];
        let mut config_object = None;
        if let Some(settings) = &self.settings {
            let (object, volume) = settings.object_and_volume(self.controller);
            mounts.push(CloudConfig::mount());
            volumes.push(volume);
            config_object = Some(object);
        }
        // Before 1.34 the API has no VolumeAttributesClass, and sidecars that look for it do not start.
        let classes =
            format!("--feature-gates=VolumeAttributesClass={}", blueprint.spec().kubernetes.version.minor >= 34);
        let elected = |name, version, args: &[&str]| {
            sidecar(name, version, &[&["--leader-election", "--timeout=250s"], args].concat())
        };
        let containers = [
            self.plugin(&self.controller_args, CONTROLLER_HEALTH, json!({"volumeMounts": mounts})),
            elected("csi-provisioner", "v6.2.0", &["--default-fstype=ext4", "--extra-create-metadata", &classes]),
            elected("csi-attacher", "v4.11.0", &[]),
            elected("csi-resizer", "v2.1.0", &["--handle-volume-inuse-error=false", &classes]),
            health_server(CONTROLLER_HEALTH),
        ];
        let pod = json!({"containers": containers, "volumes": volumes});
        let deployment = cloud_common::controller(blueprint, self.controller, pod);
        match config_object {
            Some(config) => vec![k8s::with_config_hash(&config, deployment), config],
            None => vec![deployment],
        }
    }

    /// The node plugin runs in the host network, where it can read its machine's id from instance metadata.
    fn node_pod(&self) -> Value {
        let plugin_directory = format!("{KUBELET_DATA}/plugins/{}", self.provisioner);
        let kubelet = k8s::merged(k8s::mount("kubelet", KUBELET_DATA), json!({"mountPropagation": "Bidirectional"}));
        let mut mounts = vec![socket_mount(), kubelet];
        let mut volumes = vec![
            k8s::host_directory("socket", &plugin_directory),
            k8s::host_directory("registry", &format!("{KUBELET_DATA}/plugins_registry")),
            k8s::host_path("kubelet", KUBELET_DATA, "Directory"),
        ];
        for directory in ["/dev"].iter().chain(self.host_directories) {
            let name = format!("host{}", directory.replace('/', "-"));
            mounts.push(k8s::mount(&name, directory));
            volumes.push(json!({"name": name, "hostPath": {"path": directory}}));
        }
        let extra = json!({"env": [k8s::field_env("CSI_NODE_NAME", "spec.nodeName")], "volumeMounts": mounts});
        let mut plugin = self.plugin(&self.node_args, NODE_HEALTH, extra);
        plugin["securityContext"] = json!({"privileged": true, "runAsUser": 0});
        // The flag is added last because the other arguments are escaped, and kubelet must expand this one.
        if let (Some(flag), Some(args)) = (self.node_name_flag, plugin["args"].as_array_mut()) {
            args.push(json!(format!("{flag}=$(CSI_NODE_NAME)")));
        }
        if !self.pre_stop.is_empty() {
            plugin["lifecycle"] = json!({"preStop": {"exec": {"command": self.pre_stop}}});
        }

        let registration = format!("--kubelet-registration-path={plugin_directory}/csi.sock");
        let mut registrar = sidecar("csi-node-driver-registrar", "v2.16.0", &[&registration]);
        registrar["volumeMounts"] = json!([socket_mount(), k8s::mount("registry", "/registration")]);
        // The sidecars run as root, because root owns the sockets.
        let as_root =
            json!({"securityContext": {"runAsNonRoot": false, "runAsUser": 0, "readOnlyRootFilesystem": false}});
        let registrar = k8s::merged(registrar, as_root.clone());
        let health = k8s::merged(health_server(NODE_HEALTH), as_root);
        json!({"serviceAccountName": self.node, "containers": [plugin, registrar, health], "volumes": volumes})
    }

    fn plugin(&self, args: &[String], health: Listener, extra: Value) -> Value {
        let args = [args, &[format!("--endpoint=unix://{SOCKET}")]].concat();
        // The probes are declared on the driver, because a failed probe restarts the container that declares it.
        let mut probed = json!({
            "ports": [k8s::container_port("health", health)],
            "readinessProbe": k8s::probe(health, "/healthz", 5, 3),
            "livenessProbe": k8s::probe(health, "/healthz", 10, 12),
        });
        if let Some(command) = self.command {
            probed["command"] = json!([command]);
        }
        cloud_common::container("driver", self.image, &args, k8s::merged(probed, extra))
    }
}

fn socket_mount() -> Value {
    k8s::mount("socket", "/csi")
}

fn sidecar(name: &str, version: &str, args: &[&str]) -> Value {
    let args: Vec<String> =
        args.iter().map(|arg| (*arg).to_owned()).chain([format!("--csi-address={SOCKET}")]).collect();
    cloud_common::container(
        name,
        &format!("{SIDECARS}/{name}:{version}"),
        &args,
        json!({"volumeMounts": [socket_mount()]}),
    )
}

fn health_server(listener: Listener) -> Value {
    sidecar("livenessprobe", "v2.18.0", &[&format!("--http-endpoint={}", listener.socket()), "--probe-timeout=4s"])
}

fn controller_rules() -> Vec<Value> {
    vec![
        k8s::rule("", &["persistentvolumes"], &["get", "list", "watch", "create", "patch", "update", "delete"]),
        k8s::rule("", &["persistentvolumeclaims"], &["get", "list", "watch", "update"]),
        k8s::rule("", &["persistentvolumeclaims/status"], &["patch"]),
        k8s::rule("", &["nodes", "pods"], READ),
        k8s::rule(STORAGE, &["csinodes", "storageclasses", "volumeattributesclasses"], READ),
        k8s::rule(STORAGE, &["volumeattachments"], &["get", "list", "watch", "patch"]),
        k8s::rule(STORAGE, &["volumeattachments/status"], &["patch"]),
        cloud_common::events_rule(),
    ]
}
