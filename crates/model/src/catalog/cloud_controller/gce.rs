use keelyard_spec::{Provider, Spec};
use serde_json::Value;

use super::{Controller, component};
use crate::catalog::cloud_kit::{Settings, ini_section};
use crate::catalog::{Entry, kit};
use crate::cloud::{Names, Rights, compute_permissions, fact};
use crate::{Blueprint, Site};

const NAME: &str = "gce-cloud-controller-manager";
const IMAGE: &str = "registry.k8s.io/cloud-provider-gcp/cloud-controller-manager:v35.0.0";

pub const ENTRY: Entry = Entry { rights: Some(rights), ..Entry::new(NAME, &[component(NAME)], objects) };

fn objects(blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let Provider::Gce(gce) = &blueprint.spec().provider else { return Vec::new() };
    let settings = [
        ("project-id", gce.project.clone()),
        ("network-name", site.cloud.fact(fact::NETWORK)),
        ("subnetwork-name", site.cloud.fact(fact::SUBNET)),
        ("node-tags", Names::new(blueprint.spec(), &site.cloud.id).for_controllers()),
        ("multizone", true.to_string()),
    ];
    let controller = Controller {
        name: NAME,
        provider: "gce",
        image: IMAGE.to_owned(),
        command: None,
        settings: Settings::public(ini_section("Global", &settings)),
        // It keeps the id that its load balancers' names end in as the ConfigMap `ingress-uid`.
        local_rules: vec![kit::allow("", &["configmaps"], &["create", "get", "list", "watch", "update", "patch"])],
    };
    controller.objects(blueprint, site)
}

fn rights(_: &Spec, _: Names) -> Vec<Rights> {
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
