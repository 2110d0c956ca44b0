//! The node agent as a DaemonSet.

use serde_json::{Value, json};

use super::{HostDirectory, METRICS, Requirements, is_scraped};
use crate::catalog::k8s;
use crate::ports::BUILTIN_READY;
use crate::{Blueprint, ClusterFacts};

pub fn object(name: &str, requirements: &Requirements, blueprint: &Blueprint, facts: &ClusterFacts) -> Value {
    let mut variables = vec![k8s::field_env("NODE_NAME", "spec.nodeName")];
    if is_scraped(blueprint) {
        variables.push(json!({"name": "METRICS_ADDRESS", "value": METRICS.socket()}));
    }
    let directories = &requirements.directories;
    let mounts: Value = directories.iter().map(mount).collect();
    let volumes: Value = directories.iter().map(|volume| k8s::host_directory(volume.name, volume.path)).collect();
    let pod = json!({
        "serviceAccountName": name,
        "terminationGracePeriodSeconds": 5,
        "containers": [{
            "name": "agent",
            "image": facts.node_image,
            "imagePullPolicy": "Never",
            "args": requirements.args,
            "env": variables,
            "readinessProbe": {
                "tcpSocket": {"host": "127.0.0.1", "port": BUILTIN_READY.port},
                "periodSeconds": 1,
                "timeoutSeconds": 5,
            },
            // Only a privileged container may write the node's sysctls and, under SELinux, its files.
            "securityContext": {"privileged": true},
            "resources": {"requests": {"cpu": "10m", "memory": "16Mi"}},
            "volumeMounts": mounts,
        }],
        "volumes": volumes,
    });
    k8s::node_daemon_set(name, pod)
}

/// Limits the DaemonSet to the nodes that `kubeadm join` added, which have none of keelyard's services.
pub fn on_unmanaged_nodes(daemon_set: Value) -> Value {
    k8s::merged(daemon_set, json!({"spec": {"template": {"spec": k8s::pool_label_affinity("DoesNotExist")}}}))
}

fn mount(directory: &HostDirectory) -> Value {
    if directory.is_read_only {
        k8s::mount_read_only(directory.name, &directory.mount_path)
    } else {
        k8s::mount(directory.name, &directory.mount_path)
    }
}
