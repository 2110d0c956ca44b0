//! The checks that are run on a cluster of every cloud.

use keelyard_testbed::cloud::Region;
use serde_json::{Value, json};

use super::Cluster;

/// A value for the spec's `kubernetes.registries`, with which the fake registry also serves this private registry.
pub fn registries_with(region: &Region, private: &str) -> Value {
    let mut registries = region.registries();
    registries[private] = registries["docker.io"].clone();
    registries
}

impl Cluster {
    /// Asserts that every check of `verify` passes, except those that this cluster cannot run.
    #[track_caller]
    pub fn assert_verified(&self, not_run: &[&str]) {
        let output = self.keelyard("verify -o json --timeout 3m");
        let result: Value = serde_json::from_str(&output.out).unwrap_or_else(|_| panic!("{}", output.err));
        for check in result["checks"].as_array().unwrap() {
            let expected = if not_run.iter().any(|name| check["name"] == *name) { "not-run" } else { "passed" };
            assert_eq!(check["verdict"], expected, "{result:#}");
        }
        output.ok();
    }

    /// Runs the Deployment `shop` from an image that needs a login, and gives it no pull secret.
    pub fn start_private_shop(&self, registry: &str) {
        self.kubectl(&format!("create deployment shop --image {registry}/private/shop:1 --port 8080"));
        self.kubectl("rollout status deployment/shop --timeout 2m");
    }

    /// Creates the VolumeAttachment of a node that has a volume. No fake controller ever removes it.
    pub fn attach_volume(&self, name: &str, node: &str) {
        let spec = json!({"attacher": "fake", "nodeName": node, "source": {"persistentVolumeName": name}});
        let metadata = json!({"name": name});
        self.create(&[
            json!({"apiVersion": "storage.k8s.io/v1", "kind": "VolumeAttachment", "metadata": metadata, "spec": spec}),
        ]);
    }
}
