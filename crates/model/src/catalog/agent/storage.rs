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
    let class = kit::merged(ClassKind::StorageClass.own_class(blueprint, site), class);
    // A spec from before keelyard had storage may bring a class of this name, and must go on working.
    let mut users_objects = blueprint.user_addons().flat_map(|(_, objects)| objects);
    let is_name_taken =
        users_objects.any(|object| object.kind() == "StorageClass" && object.name() == crate::storage::CLASS);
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
        objects: Vec::from_iter((!is_name_taken).then_some(class)),
    }
}
