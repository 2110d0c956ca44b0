//! The StorageClass `local`, and the part of the agent that makes and deletes its volumes.

use serde_json::json;

use super::{Needs, Part};
use crate::catalog::kit;
use crate::node_files::paths;
use crate::storage::PROVISIONER;
use crate::{Blueprint, ClassKind, Site};

pub const PART: Part = Part { is_on: |blueprint| blueprint.spec().storage.enabled, components: &[], needs };

fn needs(blueprint: &Blueprint, site: &Site) -> Needs {
    let in_pod = format!("/host{}", paths::VOLUMES);
    let class = json!({
        "provisioner": PROVISIONER,
        "reclaimPolicy": "Delete",
        // The scheduler chooses the node, and only then is there a place for the volume.
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    Needs {
        args: vec![format!("--volumes={in_pod}")],
        rules: vec![
            kit::allow("", &["persistentvolumeclaims"], kit::READ),
            kit::allow("", &["persistentvolumes"], &["get", "list", "watch", "create", "patch", "delete"]),
            kit::allow("storage.k8s.io", &["storageclasses"], &["get"]),
            kit::allow("", &["events"], &["create"]),
        ],
        mounts: vec![kit::mount("volumes", &in_pod)],
        volumes: vec![kit::host_folder("volumes", paths::VOLUMES)],
        objects: vec![kit::merged(ClassKind::StorageClass.own_class(blueprint, site), class)],
    }
}
