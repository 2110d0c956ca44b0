//! Carries out the reclaim policy of this node's volumes, and reports those whose directory is gone.

use std::sync::atomic::Ordering;
use std::time::Duration;

use anyhow::{Result, bail};
use keelyard_kube::object::{is_being_deleted, items, name, text};
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_model::storage::{FINALIZER, NODE_LABEL, PROVISIONER, VolumeDirectoryName};
use serde_json::Value;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep_until};

use super::state::{LocalProvisioner, PROVISIONED_BY};
use super::{directories, events};
use crate::services::agent::WatchErrors;

/// This is also how soon a failed deletion is retried.
const CHECK_INTERVAL: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
enum ReclaimAction {
    Keep,
    /// The volume is bound, so its directory must exist.
    ExpectDirectory(VolumeDirectoryName),
    DeleteWithData(VolumeDirectoryName),
    /// Someone has deleted the object, and its data stays.
    RemoveFinalizer,
    /// The volume is due for deletion, but its path does not match its name.
    RefuseForeignPath,
}

fn action_for(volume: &Value) -> ReclaimAction {
    if volume["metadata"]["annotations"][PROVISIONED_BY] != PROVISIONER {
        return ReclaimAction::Keep;
    }
    let directory = VolumeDirectoryName::at(text(&volume["spec"]["local"]["path"]));
    let own_directory = directory.filter(|directory| directory.name() == name(volume));
    let phase = text(&volume["status"]["phase"]);
    if phase == "Bound" {
        return own_directory.map_or(ReclaimAction::Keep, ReclaimAction::ExpectDirectory);
    }

    let is_due = phase == "Released" && volume["spec"]["persistentVolumeReclaimPolicy"] == "Delete";
    let has_finalizer = items(&volume["metadata"]["finalizers"]).iter().any(|finalizer| finalizer == FINALIZER);
    match own_directory {
        Some(directory) if is_due => ReclaimAction::DeleteWithData(directory),
        _ if is_being_deleted(volume) && has_finalizer => ReclaimAction::RemoveFinalizer,
        None if is_due && !is_being_deleted(volume) => ReclaimAction::RefuseForeignPath,
        _ => ReclaimAction::Keep,
    }
}

pub async fn run(storage: &LocalProvisioner, api: &Api) -> Result<()> {
    let scope = ListScope::all().labels(&format!("{NODE_LABEL}={}", storage.node_name));
    let mut watch = api.watch(&Kind::PERSISTENT_VOLUME, &scope);
    let mut watch_errors = WatchErrors::default();
    let mut actions: Vec<(Value, ReclaimAction)> = Vec::new();
    let mut due = Instant::now();
    loop {
        tokio::select! {
            listed = watch.next() => {
                let Some(volumes) = watch_errors.check(listed)? else { continue };
                actions = volumes.iter().map(|volume| (volume.clone(), action_for(volume))).collect();
            }
            () = sleep_until(due), if !actions.is_empty() => {}
        }
        let mut missing = 0;
        for (volume, action) in &actions {
            if let ReclaimAction::ExpectDirectory(directory) = action {
                if report_if_missing(storage, api, volume, directory).await {
                    missing += 1;
                }
            } else if let Err(error) = reclaim(storage, api, volume, action).await {
                storage.counts.failures.fetch_add(1, Ordering::Relaxed);
                events::warn(api, &events::reference(volume), "VolumeFailedDelete", &format!("{error:#}")).await;
            }
        }
        storage.counts.volumes.store(actions.len() as u64, Ordering::Relaxed);
        storage.counts.missing.store(missing, Ordering::Relaxed);
        due = Instant::now() + CHECK_INTERVAL;
    }
}

/// The directory is never recreated, since a pod would mistake an empty one for its data.
async fn report_if_missing(
    storage: &LocalProvisioner,
    api: &Api,
    volume: &Value,
    directory: &VolumeDirectoryName,
) -> bool {
    let is_missing = !storage.root.join(directory.name()).exists();
    if is_missing {
        let message = format!(
            "the directory {} is gone from {}. Put it back, or give the volume up with `keelyard apply \
             --delete-volumes`",
            directory.path(),
            storage.node_name
        );
        events::warn(api, &volume["spec"]["claimRef"], "VolumeMissing", &message).await;
    }
    is_missing
}

async fn reclaim(storage: &LocalProvisioner, api: &Api, volume: &Value, action: &ReclaimAction) -> Result<()> {
    match action {
        ReclaimAction::Keep | ReclaimAction::ExpectDirectory(_) => Ok(()),
        ReclaimAction::RemoveFinalizer => api.remove_finalizer(volume, FINALIZER).await,
        ReclaimAction::RefuseForeignPath => {
            bail!("its path is not the directory that {PROVISIONER} gives a volume of this name, so nothing is deleted")
        }
        ReclaimAction::DeleteWithData(directory) => {
            // The watch may lag behind a change of the policy, or behind a restore.
            let current = api.get(&Kind::PERSISTENT_VOLUME, "", name(volume)).await?;
            let Some(current) = current.filter(|current| action_for(current) == *action) else { return Ok(()) };
            let root = storage.root.clone();
            let directory = directory.clone();
            spawn_blocking(move || directories::remove(&root, &directory)).await??;
            api.remove_finalizer(&current, FINALIZER).await?;
            if !is_being_deleted(&current) {
                api.delete_if_same_uid(&current).await?;
                eprintln!("deleted the volume {} with its data", name(volume));
            }
            Ok(())
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn own() -> VolumeDirectoryName {
        VolumeDirectoryName::named("pvc-1").unwrap()
    }

    fn volume(phase: &str, policy: &str) -> Value {
        json!({
            "metadata": {"name": "pvc-1", "annotations": {PROVISIONED_BY: PROVISIONER}, "finalizers": [FINALIZER]},
            "spec": {"local": {"path": own().path()}, "persistentVolumeReclaimPolicy": policy},
            "status": {"phase": phase},
        })
    }

    fn deleted(mut volume: Value) -> Value {
        volume["metadata"]["deletionTimestamp"] = json!("2026-01-01T00:00:00Z");
        volume
    }

    #[test]
    fn data_goes_only_when_the_volume_is_released_and_its_policy_is_delete() {
        for phase in ["Pending", "Available", "Bound", "Released", "Failed"] {
            for policy in ["Delete", "Retain"] {
                let is_due = phase == "Released" && policy == "Delete";
                for volume in [volume(phase, policy), deleted(volume(phase, policy))] {
                    assert_eq!(action_for(&volume) == ReclaimAction::DeleteWithData(own()), is_due, "{volume}");
                }
            }
        }
    }

    #[test]
    fn a_deleted_volume_is_held_for_as_long_as_it_is_bound() {
        assert_eq!(action_for(&deleted(volume("Bound", "Delete"))), ReclaimAction::ExpectDirectory(own()));
        assert_eq!(action_for(&deleted(volume("Released", "Retain"))), ReclaimAction::RemoveFinalizer);
        assert_eq!(action_for(&volume("Released", "Retain")), ReclaimAction::Keep);
    }

    #[test]
    fn no_path_but_the_volumes_own_is_deleted() {
        let root = keelyard_model::node_files::paths::VOLUMES;
        for path in ["/etc".to_owned(), root.to_owned(), format!("{root}/pvc-2"), format!("{root}/pvc-1/../../etcd")] {
            let mut volume = volume("Released", "Delete");
            volume["spec"]["local"]["path"] = json!(path);
            assert_eq!(action_for(&volume), ReclaimAction::RefuseForeignPath, "{path}");
            assert_eq!(action_for(&deleted(volume)), ReclaimAction::RemoveFinalizer, "{path}");
        }
        let mut foreign = volume("Released", "Delete");
        foreign["metadata"]["annotations"] = json!({});
        assert_eq!(action_for(&foreign), ReclaimAction::Keep);
    }
}
