//! The CSI driver for GCE's persistent disks.

use keelyard_spec::gce_disks::{HYPERDISK_BALANCED, PD_BALANCED, needs_hyperdisk};
use keelyard_spec::{Pool, Role, Spec};
use serde_json::{Value, json};

use super::{Class, Driver, components};
use crate::catalog::{BuiltinAddon, cloud_common};
use crate::cloud::{CloudNames, CloudPermissions, GCE_CLUSTER_LABEL, compute_permissions};
use crate::{Blueprint, ClassKind, ClusterFacts};

const NAME: &str = "pd-csi";
const NODE: &str = "pd-csi-node";

pub const ADDON: BuiltinAddon =
    BuiltinAddon { cloud_permissions: Some(permissions), ..BuiltinAddon::new(NAME, &components(NAME, NODE), objects) };

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let mut labels = cloud_common::label_list(blueprint.spec());
    labels.push(format!("{GCE_CLUSTER_LABEL}={}", facts.cloud.id));
    let driver = Driver {
        provisioner: "pd.csi.storage.gke.io",
        controller: NAME,
        node: NODE,
        image: "registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.22.1",
        command: None,
        controller_args: vec!["--run-node-service=false".to_owned(), format!("--extra-labels={}", labels.join(","))],
        node_args: vec!["--run-controller-service=false".to_owned()],
        node_name_flag: Some("--node-name"),
        pre_stop: &[],
        settings: None,
        // The driver triggers udev when a disk's device link is missing.
        host_directories: &["/etc/udev", "/lib/udev", "/run/udev", "/sys"],
        classes: classes(blueprint, facts),
    };
    driver.objects(blueprint)
}

/// Hyperdisk gets a class if some pool can attach nothing else. It is the default if no pool that runs pods can.
fn classes(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Class> {
    let spec = blueprint.spec();
    let is_hyperdisk_only = |pool: &Pool| pool.machine_types().any(needs_hyperdisk);
    let runs_pods = |pool: &&Pool| pool.max_nodes() > 0 && (pool.role == Role::Worker || !spec.has_workers());
    // The user may have created such a class, or another default, before keelyard had one.
    let mut user_classes = facts.unmanaged_storage_classes.clone();
    for object in blueprint.user_objects() {
        if object.kind() == "StorageClass" {
            user_classes.insert(object.name().to_owned(), ClassKind::StorageClass.is_default(&object.value));
        }
    }
    let has_other_default = user_classes.values().any(|is_default| *is_default);
    let needs_class = spec.pools.iter().any(is_hyperdisk_only) && !user_classes.contains_key(HYPERDISK_BALANCED);

    let types: &[&'static str] = if !needs_class {
        &[PD_BALANCED]
    } else if !has_other_default && spec.pools.iter().filter(runs_pods).all(is_hyperdisk_only) {
        &[HYPERDISK_BALANCED, PD_BALANCED]
    } else {
        &[PD_BALANCED, HYPERDISK_BALANCED]
    };
    types.iter().map(|&name| Class { name, fields: json!({"parameters": {"type": name}}) }).collect()
}

fn permissions(_: &Spec, _: CloudNames) -> Vec<CloudPermissions> {
    let permissions = compute_permissions(&[
        ("disks", "create delete get list resize setLabels update use useReadOnly"),
        ("instances", "attachDisk detachDisk get list"),
        ("regionOperations", "get"),
        ("zoneOperations", "get"),
        ("zones", "get list"),
    ]);
    vec![permissions, CloudPermissions::UseNodeAccounts]
}
