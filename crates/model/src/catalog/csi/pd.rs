use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::{Driver, components};
use crate::catalog::{Entry, cloud_kit};
use crate::cloud::{GCE_CLUSTER_LABEL, Names, Rights, compute_permissions};
use crate::{Blueprint, Site};

const NAME: &str = "pd-csi";
const NODE: &str = "pd-csi-node";

pub const ENTRY: Entry = Entry { rights: Some(rights), ..Entry::new(NAME, &components(NAME, NODE), objects) };

fn objects(blueprint: &Blueprint, site: &Site) -> Vec<Value> {
    let mut labels = cloud_kit::label_list(blueprint.spec());
    labels.push(format!("{GCE_CLUSTER_LABEL}={}", site.cloud.id));
    let driver = Driver {
        provisioner: "pd.csi.storage.gke.io",
        controller: NAME,
        node: NODE,
        image: "registry.k8s.io/cloud-provider-gcp/gcp-compute-persistent-disk-csi-driver:v1.22.1",
        command: None,
        controller_args: vec!["--run-node-service=false".to_owned(), format!("--extra-labels={}", labels.join(","))],
        node_args: vec!["--run-controller-service=false".to_owned()],
        settings: None,
        // It has udev name a disk whose link is missing.
        host_folders: &["/etc/udev", "/lib/udev", "/run/udev", "/sys"],
        class: "pd-balanced",
        parameters: json!({"parameters": {"type": "pd-balanced"}}),
    };
    driver.objects(blueprint)
}

fn rights(_: &Spec, _: Names) -> Vec<Rights> {
    let permissions = compute_permissions(&[
        ("disks", "create delete get list resize setLabels update use useReadOnly"),
        ("instances", "attachDisk detachDisk get list"),
        ("regionOperations", "get"),
        ("zoneOperations", "get"),
        ("zones", "get list"),
    ]);
    vec![permissions, Rights::UseNodeAccounts]
}
