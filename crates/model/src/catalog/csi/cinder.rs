//! The CSI driver for OpenStack's Cinder.

use keelyard_spec::ProviderSpec;
use serde_json::{Value, json};

use super::{Class, Driver, components};
use crate::catalog::BuiltinAddon;
use crate::catalog::cloud_common::CloudConfig;
use crate::catalog::cloud_controller::openstack;
use crate::cloud::{CloudNames, fact};
use crate::{Blueprint, ClusterFacts};

const NAME: &str = "cinder-csi";
const NODE: &str = "cinder-csi-node";

/// The driver has the permissions of the application credential, so it needs no grant.
pub const ADDON: BuiltinAddon = BuiltinAddon {
    cloud_permissions: Some(|_, _| Vec::new()),
    ..BuiltinAddon::new(NAME, &components(NAME, NODE), objects)
};

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    // On a cloud without Cinder the driver would never start, and the cluster would never be ready.
    if facts.cloud.fact(fact::VOLUMES) == "false" {
        return Vec::new();
    }
    let ProviderSpec::Openstack(settings) = &blueprint.spec().provider else { return Vec::new() };
    // With topology, a volume is requested in its node's zone, which fails where Cinder's zones have other names.
    let zones_match = facts.cloud.fact(fact::VOLUME_TOPOLOGY) == "true";
    let topology = format!("--with-topology={}", settings.volume_topology.unwrap_or(zones_match));
    let cluster =
        format!("--cluster={}", CloudNames::new(blueprint.spec(), &facts.cloud.id).cluster_name_for_controllers());
    let driver = Driver {
        provisioner: "cinder.csi.openstack.org",
        controller: NAME,
        node: NODE,
        // Every Kubernetes version gets this image, because older node plugins need a credential.
        image: "registry.k8s.io/provider-os/cinder-csi-plugin:v1.35.0",
        command: Some("/bin/cinder-csi-plugin"),
        controller_args: vec![
            "--provide-node-service=false".to_owned(),
            CloudConfig::flag(),
            cluster,
            topology.clone(),
        ],
        node_args: vec!["--provide-controller-service=false".to_owned(), topology],
        node_name_flag: None,
        pre_stop: &[],
        settings: Some(openstack::settings(&facts.cloud, "")),
        host_directories: &[],
        classes: vec![Class { name: "cinder", fields: json!({}) }],
    };
    driver.objects(blueprint)
}
