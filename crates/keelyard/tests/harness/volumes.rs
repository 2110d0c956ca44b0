//! A workload that keeps data on a claim.

use serde_json::{Value, json};

use super::{Cluster, TOOLBOX, eventually_ok};

pub const FS_GROUP: u32 = 2000;

/// A StatefulSet of one pod that is not root. It has a claim `<claim>-<name>-0` at `/<claim>` for each class given.
pub fn stateful_set(name: &str, claims: &[(&str, Option<&str>)]) -> Value {
    let labels = json!({"app": name});
    let mount = |(claim, _): &(&str, _)| json!({"name": claim, "mountPath": format!("/{claim}")});
    let template = |(claim, class): &(&str, Option<&str>)| {
        let resources = json!({"requests": {"storage": "1Mi"}});
        let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": resources, "storageClassName": class});
        json!({"metadata": {"name": claim}, "spec": spec})
    };
    let mounts: Vec<_> = claims.iter().map(mount).collect();
    let pod = json!({
        "terminationGracePeriodSeconds": 1,
        "securityContext": {"runAsUser": 1000, "runAsGroup": 1000, "fsGroup": FS_GROUP},
        "containers": [{"name": name, "image": TOOLBOX, "command": ["sleep", "3600"], "volumeMounts": mounts}],
    });
    let spec = json!({
        "serviceName": name,
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": pod},
        "volumeClaimTemplates": Vec::from_iter(claims.iter().map(template)),
    });
    json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": name}, "spec": spec})
}

impl Cluster {
    /// Runs the script as soon as the pod runs.
    #[track_caller]
    pub fn in_pod_once_running(&self, pod: &str, script: &str) -> String {
        eventually_ok("the pod runs", || self.in_pod(pod, script))
    }

    /// The name of the PersistentVolume that the claim is bound to.
    pub fn volume_of(&self, claim: &str) -> String {
        self.kubectl(&format!("get pvc {claim} -o jsonpath={{.spec.volumeName}}"))
    }
}
