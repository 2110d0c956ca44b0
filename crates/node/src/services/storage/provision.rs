//! Provisions a volume for each claim that the scheduler has placed on this node.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelyard_kube::object::{full_name, is_being_deleted, items, name, text};
use keelyard_kube::{Api, Kind, ListScope, TypedObject};
use keelyard_model::storage::{FINALIZER, HOSTNAME_LABEL, NODE_LABEL, PROVISIONER, VolumeDirectoryName};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::state::{LocalProvisioner, PROVISIONED_BY};
use super::{directories, events};
use crate::services::agent::{ErrorLog, WatchErrors};

const RETRY_DELAY: Duration = Duration::from_secs(10);

/// The few fields of a PersistentVolumeClaim that tell whether it waits for this node.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct VolumeClaim {
    metadata: Metadata,
    spec: ClaimSpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct Metadata {
    namespace: String,
    name: String,
    uid: String,
    annotations: Annotations,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
struct Annotations {
    /// The controller-manager sets it once no existing volume fits.
    #[serde(rename = "volume.kubernetes.io/storage-provisioner")]
    provisioner: Option<String>,
    /// The scheduler sets it.
    #[serde(rename = "volume.kubernetes.io/selected-node")]
    selected_node: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimSpec {
    volume_name: String,
}

impl TypedObject for VolumeClaim {
    const KIND: Kind = Kind::PERSISTENT_VOLUME_CLAIM;
}

impl VolumeClaim {
    /// A claim with no node concerns every agent, since its class may be one that never gets a node.
    fn concerns(&self, node: &str) -> bool {
        let Annotations { provisioner, selected_node } = &self.metadata.annotations;
        let is_waiting = self.spec.volume_name.is_empty() && provisioner.as_deref() == Some(PROVISIONER);
        is_waiting && selected_node.as_deref().is_none_or(|selected| selected == node)
    }
}

pub async fn run(storage: &LocalProvisioner, api: &Api) -> Result<()> {
    let mut claims = api.watch_typed::<VolumeClaim>(&ListScope::all());
    let mut watch_errors = WatchErrors::default();
    let mut log = ErrorLog::default();
    let mut waiting: Vec<VolumeClaim> = Vec::new();
    let mut due = Instant::now();
    loop {
        let to_try: Vec<VolumeClaim> = tokio::select! {
            listed = claims.next() => {
                let Some(all) = watch_errors.check(listed)? else { continue };
                let latest: Vec<_> = all.iter().filter(|claim| claim.concerns(&storage.node_name)).cloned().collect();
                let new = latest.iter().filter(|claim| !waiting.contains(claim)).cloned().collect();
                if waiting.is_empty() {
                    due = Instant::now() + RETRY_DELAY;
                }
                waiting = latest;
                new
            }
            () = sleep_until(due), if !waiting.is_empty() => {
                due = Instant::now() + RETRY_DELAY;
                waiting.clone()
            }
        };
        for claim in &to_try {
            log.record(serve(storage, api, claim).await);
        }
    }
}

/// Provisions one claim, and reports a failure as an Event. It returns an error only if the claim cannot be read.
async fn serve(storage: &LocalProvisioner, api: &Api, seen: &VolumeClaim) -> Result<()> {
    let Some(object) = api.get(&VolumeClaim::KIND, &seen.metadata.namespace, &seen.metadata.name).await? else {
        return Ok(());
    };
    let claim = VolumeClaim::deserialize(&object)?;
    if !claim.concerns(&storage.node_name) || is_being_deleted(&object) {
        return Ok(());
    }
    let has_node = claim.metadata.annotations.selected_node.is_some();
    if let Err(error) = provision(storage, api, &object, has_node).await {
        storage.counts.failures.fetch_add(1, Ordering::Relaxed);
        events::warn(api, &events::reference(&object), "ProvisioningFailed", &format!("{error:#}")).await;
    }
    Ok(())
}

async fn provision(storage: &LocalProvisioner, api: &Api, claim: &Value, has_node: bool) -> Result<()> {
    let class_name = class_name(claim);
    let class = api.get(&Kind::STORAGE_CLASS, "", class_name).await?;
    let class = class.with_context(|| format!("there is no StorageClass {class_name}"))?;
    check_class(&class)?;
    check_claim(claim)?;
    if !has_node {
        return Ok(());
    }

    // The name follows from the claim, so an attempt that was interrupted is finished by the next.
    let directory = VolumeDirectoryName::named(&format!("pvc-{}", text(&claim["metadata"]["uid"])));
    let directory = directory.context("the claim's UID cannot name a directory")?;
    if api.get(&Kind::PERSISTENT_VOLUME, "", directory.name()).await?.is_some() {
        return Ok(());
    }
    let volume = volume_for(claim, &class, &directory, &storage.node_name);
    let root = storage.root.clone();
    spawn_blocking(move || directories::create(&root, &directory)).await??;
    api.create(&volume).await?;
    eprintln!("created the volume {} for the claim {}", name(&volume), full_name(claim));
    Ok(())
}

/// Kubernetes still honours the annotation that came before the field.
fn class_name(claim: &Value) -> &str {
    let annotation = claim["metadata"]["annotations"]["volume.beta.kubernetes.io/storage-class"].as_str();
    annotation.unwrap_or(text(&claim["spec"]["storageClassName"]))
}

fn check_class(class: &Value) -> Result<()> {
    let name = name(class);
    ensure!(class["provisioner"] == PROVISIONER, "the StorageClass {name} has another provisioner now");
    ensure!(
        class["volumeBindingMode"] == "WaitForFirstConsumer",
        "the StorageClass {name} needs `volumeBindingMode: WaitForFirstConsumer`, since a local volume is made on the \
         node of its first pod"
    );
    if let Some(parameter) = class["parameters"].as_object().and_then(|parameters| parameters.keys().next()) {
        bail!("the StorageClass {name} has the parameter {parameter}, and {PROVISIONER} takes none");
    }
    Ok(())
}

fn check_claim(claim: &Value) -> Result<()> {
    let spec = &claim["spec"];
    ensure!(spec["volumeMode"] != "Block", "a local volume is a directory; use `volumeMode: Filesystem`");
    for mode in items(&spec["accessModes"]).iter().map(text) {
        ensure!(
            matches!(mode, "ReadWriteOnce" | "ReadWriteOncePod"),
            "a local volume is on one node, so it cannot be {mode}; use ReadWriteOnce, which pods on one node can share"
        );
    }
    ensure!(
        spec["dataSource"].is_null() && spec["dataSourceRef"].is_null(),
        "a local volume starts empty, and cannot be filled from a data source"
    );
    ensure!(
        spec["selector"].is_null(),
        "a claim with a selector binds only to a volume that exists; remove the selector"
    );
    Ok(())
}

/// kubelet applies `fsGroup` to a `local` volume, and refuses to start a pod if its directory is missing.
/// With a `hostPath` it would do neither.
fn volume_for(claim: &Value, class: &Value, directory: &VolumeDirectoryName, node: &str) -> Value {
    let on_node = json!({"matchExpressions": [{"key": HOSTNAME_LABEL, "operator": "In", "values": [node]}]});
    json!({
        "apiVersion": "v1",
        "kind": "PersistentVolume",
        "metadata": {
            "name": directory.name(),
            "labels": {NODE_LABEL: node},
            "annotations": {PROVISIONED_BY: PROVISIONER},
            "finalizers": [FINALIZER],
        },
        "spec": {
            "local": {"path": directory.path()},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [on_node]}},
            "claimRef": events::reference(claim),
            "capacity": {"storage": claim["spec"]["resources"]["requests"]["storage"]},
            "accessModes": claim["spec"]["accessModes"],
            "volumeMode": "Filesystem",
            "storageClassName": name(class),
            "persistentVolumeReclaimPolicy": class["reclaimPolicy"],
            "mountOptions": class["mountOptions"],
        },
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_claim_concerns_its_own_node_until_it_is_bound() {
        let concerns = |provisioner: &str, node: Option<&str>, volume: &str| {
            let annotations = json!({
                "volume.kubernetes.io/storage-provisioner": provisioner,
                "volume.kubernetes.io/selected-node": node,
            });
            let object = json!({"metadata": {"annotations": annotations}, "spec": {"volumeName": volume}});
            VolumeClaim::deserialize(&object).unwrap().concerns("own")
        };
        assert!(concerns(PROVISIONER, Some("own"), "") && concerns(PROVISIONER, None, ""));
        assert!(!concerns(PROVISIONER, Some("other"), ""));
        assert!(!concerns(PROVISIONER, Some("own"), "pvc-1"));
        assert!(!concerns("example.com/nfs", Some("own"), ""));
        assert!(!VolumeClaim::deserialize(&json!({"metadata": {}})).unwrap().concerns("own"));
    }

    #[test]
    fn what_a_directory_cannot_offer_is_refused_with_the_reason() {
        check_claim(&json!({"spec": {"accessModes": ["ReadWriteOncePod"], "volumeMode": "Filesystem"}})).unwrap();
        for (spec, reason) in [
            (json!({"volumeMode": "Block"}), "Filesystem"),
            (json!({"accessModes": ["ReadWriteOnce", "ReadWriteMany"]}), "cannot be ReadWriteMany"),
            (json!({"dataSource": {"kind": "PersistentVolumeClaim", "name": "old"}}), "data source"),
            (json!({"selector": {"matchLabels": {"a": "b"}}}), "selector"),
        ] {
            let error = check_claim(&json!({"spec": spec})).unwrap_err().to_string();
            assert!(error.contains(reason), "{error}");
        }

        let mut class = json!({"provisioner": PROVISIONER, "volumeBindingMode": "Immediate"});
        assert!(check_class(&class).unwrap_err().to_string().contains("WaitForFirstConsumer"));
        class["volumeBindingMode"] = json!("WaitForFirstConsumer");
        check_class(&class).unwrap();
        class["parameters"] = json!({"path": "/etc"});
        assert!(check_class(&class).unwrap_err().to_string().contains("parameter path"));
    }
}
