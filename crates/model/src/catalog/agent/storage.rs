//! The StorageClass `local`, and the agent's feature that creates and deletes its volumes.

use keelyard_spec::NodeAgent;
use serde_json::json;

use super::{Feature, HostDirectory, Requirements};
use crate::catalog::k8s;
use crate::node_files::paths;
use crate::storage::PROVISIONER;
use crate::{Blueprint, ClassKind, ClusterFacts};

pub const FEATURE: Feature =
    Feature { is_enabled: |blueprint| blueprint.spec().storage.enabled, components: &[], requirements };

fn requirements(blueprint: &Blueprint, facts: &ClusterFacts, mode: NodeAgent) -> Requirements {
    let volumes = HostDirectory::new("volumes", paths::VOLUMES);
    let class = json!({
        "provisioner": PROVISIONER,
        "reclaimPolicy": "Delete",
        // A volume can be created only after the scheduler has chosen its node.
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    let class = k8s::merged(k8s::default_class(ClassKind::StorageClass, blueprint, facts), class);
    // A spec from before keelyard had storage may define a class of this name, and must keep working.
    let is_name_taken = blueprint
        .user_objects()
        .any(|object| object.kind() == "StorageClass" && object.name() == crate::storage::CLASS);
    Requirements {
        args: vec![format!("--volumes={}", volumes.path_for(mode))],
        rules: vec![
            k8s::rule("", &["persistentvolumeclaims"], k8s::READ),
            k8s::rule("", &["persistentvolumes"], &["get", "list", "watch", "create", "patch", "delete"]),
            k8s::rule("storage.k8s.io", &["storageclasses"], &["get"]),
            k8s::rule("", &["events"], &["create"]),
        ],
        directories: vec![volumes],
        objects: if is_name_taken { Vec::new() } else { vec![class] },
    }
}
