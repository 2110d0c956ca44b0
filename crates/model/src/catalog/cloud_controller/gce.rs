//! The cloud controller manager for GCE.

use keelyard_spec::{ProviderSpec, Spec};
use serde_json::Value;

use super::{Controller, component};
use crate::catalog::cloud_common::{CloudConfig, ini_section};
use crate::catalog::{BuiltinAddon, k8s};
use crate::cloud::{CloudNames, CloudPermissions, compute_permissions, fact};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "gce-cloud-controller-manager";
const IMAGE: &str = "registry.k8s.io/cloud-provider-gcp/cloud-controller-manager:v35.0.0";

pub const ADDON: BuiltinAddon =
    BuiltinAddon { cloud_permissions: Some(permissions), ..BuiltinAddon::new(NAME, &[component(NAME)], objects) };

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let ProviderSpec::Gce(gce) = &blueprint.spec().provider else { return Vec::new() };
    let settings = [
        ("project-id", gce.project.clone()),
        ("network-name", facts.cloud.fact(fact::NETWORK)),
        ("subnetwork-name", facts.cloud.fact(fact::SUBNET)),
        ("node-tags", CloudNames::new(blueprint.spec(), &facts.cloud.id).cluster_name_for_controllers()),
        ("multizone", true.to_string()),
    ];
    let controller = Controller {
        name: NAME,
        provider: "gce",
        image: IMAGE.to_owned(),
        command: None,
        settings: CloudConfig::public(ini_section("Global", &settings)),
        // The controller stores the suffix of its load balancers' names in the ConfigMap `ingress-uid`.
        namespaced_rules: vec![k8s::rule("", &["configmaps"], &["create", "get", "list", "watch", "update", "patch"])],
    };
    controller.objects(blueprint, facts)
}

fn permissions(_: &Spec, _: CloudNames) -> Vec<CloudPermissions> {
    vec![compute_permissions(&[
        ("addresses", "create createInternal delete deleteInternal get list use useInternal"),
        ("firewalls", "create delete get update"),
        ("forwardingRules", "create delete get list update"),
        ("globalOperations", "get"),
        ("healthChecks", "create delete get update useReadOnly"),
        ("httpHealthChecks", "create delete get update useReadOnly"),
        ("instanceGroups", "create delete get list update use"),
        ("instances", "get list use"),
        ("networks", "get updatePolicy use"),
        ("projects", "get"),
        ("regionBackendServices", "create delete get update use"),
        ("regionOperations", "get"),
        ("regions", "get"),
        ("subnetworks", "get list use"),
        ("targetPools", "addInstance create delete get removeInstance use"),
        ("zoneOperations", "get"),
        ("zones", "get list"),
    ])]
}
