//! Each cloud's controller-manager, which initialises Nodes and makes load balancers for Services.

pub mod aws;
pub mod gce;
pub mod openstack;

use serde_json::{Value, json};

use super::cloud_kit::{self, Settings};
use super::{Component, Placement, kit};
use crate::cloud::{Names, UNINITIALIZED};
use crate::{Blueprint, CONTROL_PLANE_LABEL, Listener, Site};

const HEALTH: Listener = Listener::tcp(10258, "health and metrics");

const fn component(name: &'static str) -> Component {
    Component::new(name, Placement::WithCredentials, &[HEALTH])
}

struct Controller {
    name: &'static str,
    provider: &'static str,
    image: String,
    /// For an image that has no entry point.
    command: Option<&'static str>,
    settings: Settings,
    /// What it needs besides in its own namespace.
    local_rules: Vec<Value>,
}

impl Controller {
    fn objects(self, blueprint: &Blueprint, site: &Site) -> Vec<Value> {
        let name = self.name;
        let rules = [
            kit::allow("", &["nodes"], &["get", "list", "watch", "update", "patch", "delete"]),
            kit::allow("", &["services"], &["get", "list", "watch", "update", "patch"]),
            kit::allow("", &["nodes/status", "services/status"], &["update", "patch"]),
            cloud_kit::record_events(),
        ];
        let (settings, volume) = self.settings.object_and_volume(name);
        let deployment = cloud_kit::controller(blueprint, name, self.pod(blueprint, site, volume));

        let mut objects = kit::account_with(name, &rules);
        objects.extend(cloud_kit::local_rights(name, &self.local_rules));
        objects.extend(kit::delegated_authentication(name));
        objects.extend([kit::rolled_by(&settings, deployment), settings]);
        objects
    }

    fn pod(&self, blueprint: &Blueprint, site: &Site, settings: Value) -> Value {
        let args = [
            format!("--cloud-provider={}", self.provider),
            Settings::flag(),
            format!("--cluster-name={}", Names::new(blueprint.spec(), &site.cloud.id).for_controllers()),
            "--controllers=cloud-node-controller,cloud-node-lifecycle-controller,service-lb-controller".to_owned(),
            // The pod network has its own tunnels, and keelyard gives out the ranges.
            "--configure-cloud-routes=false".to_owned(),
            "--allocate-node-cidrs=false".to_owned(),
            format!("--secure-port={}", HEALTH.port),
            "--webhook-secure-port=0".to_owned(),
            "--leader-elect=true".to_owned(),
            "--profiling=false".to_owned(),
        ];
        let mut more = json!({
            "ports": [kit::container_port("https", HEALTH)],
            "readinessProbe": kit::https_probe(HEALTH, "/healthz", 2, 3),
            "livenessProbe": kit::https_probe(HEALTH, "/healthz", 10, 9),
            "resources": {"requests": {"cpu": "50m", "memory": "64Mi"}},
            "volumeMounts": [Settings::mount()],
        });
        if let Some(command) = self.command {
            more["command"] = json!([command]);
        }
        // Until it has run, every node has the first taint.
        let early = [UNINITIALIZED, "node.kubernetes.io/not-ready"];
        let mut tolerations = kit::control_plane_tolerations(blueprint);
        tolerations.extend(early.map(|key| json!({"key": key, "operator": "Exists", "effect": "NoSchedule"})));
        json!({
            "nodeSelector": {CONTROL_PLANE_LABEL: ""},
            "tolerations": tolerations,
            "containers": [cloud_kit::container("controller", &self.image, &args, more)],
            "volumes": [settings],
        })
    }
}
