//! Each cloud's controller manager, which initializes Nodes and creates load balancers for Services.

pub mod aws;
pub mod gce;
pub mod openstack;

use serde_json::{Value, json};

use super::cloud_common::{self, CloudConfig};
use super::{Component, Placement, k8s};
use crate::cloud::{CloudNames, UNINITIALIZED_TAINT};
use crate::{Blueprint, CONTROL_PLANE_LABEL, ClusterFacts, Listener};

const HEALTH: Listener = Listener::tcp(10258, "health and metrics");

const fn component(name: &'static str) -> Component {
    Component::new(name, Placement::WithCredentials, &[HEALTH])
}

struct Controller {
    name: &'static str,
    provider: &'static str,
    image: String,
    /// The command, if the image has no entry point.
    command: Option<&'static str>,
    settings: CloudConfig,
    /// The extra RBAC rules that the controller needs in its own namespace.
    namespaced_rules: Vec<Value>,
}

impl Controller {
    fn objects(self, blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
        let name = self.name;
        let rules = [
            k8s::rule("", &["nodes"], &["get", "list", "watch", "update", "patch", "delete"]),
            k8s::rule("", &["services"], &["get", "list", "watch", "update", "patch"]),
            k8s::rule("", &["nodes/status", "services/status"], &["update", "patch"]),
            cloud_common::events_rule(),
        ];
        let (settings, volume) = self.settings.object_and_volume(name);
        let deployment = cloud_common::controller(blueprint, name, self.pod(blueprint, facts, volume));

        let mut objects = k8s::account_with_rules(name, &rules);
        objects.extend(cloud_common::namespaced_rbac(name, &self.namespaced_rules));
        objects.extend(k8s::delegated_authentication(name));
        objects.extend([k8s::with_config_hash(&settings, deployment), settings]);
        objects
    }

    fn pod(&self, blueprint: &Blueprint, facts: &ClusterFacts, settings: Value) -> Value {
        let args = [
            format!("--cloud-provider={}", self.provider),
            CloudConfig::flag(),
            format!(
                "--cluster-name={}",
                CloudNames::new(blueprint.spec(), &facts.cloud.id).cluster_name_for_controllers()
            ),
            "--controllers=cloud-node-controller,cloud-node-lifecycle-controller,service-lb-controller".to_owned(),
            // The pod network has its own tunnels, and keelyard allocates the pod ranges.
            "--configure-cloud-routes=false".to_owned(),
            "--allocate-node-cidrs=false".to_owned(),
            format!("--secure-port={}", HEALTH.port),
            "--webhook-secure-port=0".to_owned(),
            "--leader-elect=true".to_owned(),
            "--profiling=false".to_owned(),
        ];
        let mut extra = json!({
            "ports": [k8s::container_port("https", HEALTH)],
            "readinessProbe": k8s::https_probe(HEALTH, "/healthz", 2, 3),
            "livenessProbe": k8s::https_probe(HEALTH, "/healthz", 10, 9),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "volumeMounts": [CloudConfig::mount()],
        });
        if let Some(command) = self.command {
            extra["command"] = json!([command]);
        }
        // Every node has the `uninitialized` taint until this controller has run.
        let startup_taints = [UNINITIALIZED_TAINT, "node.kubernetes.io/not-ready"];
        let mut tolerations = k8s::control_plane_tolerations(blueprint);
        tolerations.extend(startup_taints.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})));
        json!({
            "nodeSelector": {CONTROL_PLANE_LABEL: ""},
            "tolerations": tolerations,
            "containers": [cloud_common::container("controller", &self.image, &args, extra)],
            "volumes": [settings],
        })
    }
}
