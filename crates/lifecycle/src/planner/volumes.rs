//! Local volumes. Their data is on one node's disk, so a wipe loses it, and only `--delete-volumes` allows that.

use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::node_files::paths;
use keelyard_protocol::VolumeDirectory;
use serde_json::Value;

use super::context::PlanContext;
use super::node_object;
use super::schedule::Schedule;
use crate::intent::Intent;
use crate::plan::Plan;
use crate::snapshot::{NodeAction, NodeSnapshot};
use crate::step::Step;
use crate::volume::Volume;

/// Returns every local volume, or `None` if the API could not list them.
fn all<'a>(cx: &PlanContext<'a>) -> Option<&'a [Volume]> {
    cx.snapshot.api.as_ref()?.volumes.as_deref()
}

fn volumes_on<'a>(cx: &PlanContext<'a>, node: &str) -> Vec<&'a Volume> {
    all(cx).into_iter().flatten().filter(|volume| volume.node == node).collect()
}

fn names_on(cx: &PlanContext, node: &str) -> Vec<String> {
    volumes_on(cx, node).into_iter().map(|volume| volume.name.clone()).collect()
}

/// The paths of the node's data that no known PersistentVolume names, as after a restore or while the API is down.
fn unclaimed_paths(cx: &PlanContext, node: &NodeSnapshot) -> Vec<String> {
    let volumes = volumes_on(cx, node.name());
    let is_unclaimed = |directory: &&VolumeDirectory| {
        let may_be_in_use = !directory.is_empty || all(cx).is_none();
        may_be_in_use && volumes.iter().all(|volume| volume.directory.name() != directory.name)
    };
    let directories = node.facts().into_iter().flat_map(|facts| &facts.volume_directories);
    directories.filter(is_unclaimed).map(|directory| format!("{}/{}", paths::VOLUMES, directory.name)).collect()
}

/// Returns a check to run after the drain, because the node could get new volumes until it was cordoned.
pub fn check_before_wipe(cx: &PlanContext, node: &NodeSnapshot) -> Option<Step> {
    let check = || Step::CheckVolumes { node: node.name().to_owned(), known: names_on(cx, node.name()) };
    (!cx.snapshot.machines.kind.is_cloud()).then(check)
}

/// Lists all that the node's wipe loses. The step deletes the volumes' objects, so that no pod stays bound to them.
pub fn delete_after_wipe(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot) -> Option<Step> {
    let name = node.name();
    let volumes = volumes_on(cx, name);
    let unclaimed = unclaimed_paths(cx, node);
    let may_find_more = schedule.is_forecast() && (all(cx).is_none() || schedule.has_replaced_etcd());
    let has_loss = !volumes.is_empty() || !unclaimed.is_empty();
    let is_needed = has_loss || may_find_more && cx.desired.may_delete_volumes;
    if !is_needed {
        return None;
    }
    schedule.list(volumes.into_iter().flat_map(changes_for));
    schedule.list(unclaimed.iter().map(|path| Change::new(Action::Delete, "directory", format!("{name}:{path}"))));
    Some(Step::DeleteVolumes { node: name.to_owned(), volumes: names_on(cx, name) })
}

fn changes_for(volume: &Volume) -> Vec<Change> {
    let mut fields = vec![FieldChange::new("node", volume.node.as_str(), Value::Null)];
    fields.extend(volume.claim.as_deref().map(|claim| FieldChange::new("claim", claim, Value::Null)));
    let mut changes = vec![Change { fields, ..Change::new(Action::Delete, "PersistentVolume", &volume.name) }];
    changes.extend(volume.claim.iter().map(|claim| Change::new(Action::Delete, "PersistentVolumeClaim", claim)));
    changes
}

/// Recreates the add-ons' claims, if wiping any of these nodes has deleted a claim.
pub fn renew_claims(cx: &PlanContext, schedule: &mut Schedule, wiped: &[&NodeSnapshot]) {
    let mut volumes = wiped.iter().flat_map(|node| volumes_on(cx, node.name()));
    if volumes.any(|volume| volume.claim.is_some()) {
        schedule.run([Step::ApplyAddons]);
    }
}

/// Why the plan must not run, if it loses data that the user has not given up.
pub fn refusal(cx: &PlanContext, plan: &Plan) -> Option<String> {
    if cx.desired.may_delete_volumes {
        return None;
    }
    let mut lines = Vec::new();
    for step in plan.steps() {
        let Step::DeleteVolumes { node, .. } = step else { continue };
        lines.extend(volumes_on(cx, node).iter().map(|volume| format!("  {node}: {volume}")));
        let unclaimed = cx.snapshot.node(node).map(|node| unclaimed_paths(cx, node));
        lines.extend(unclaimed.iter().flatten().map(|path| format!("  {node}: {path}")));
    }
    (!lines.is_empty()).then(|| {
        format!(
            "this would destroy the data of local volumes, which no backup holds:\n{}\nCopy what you need, and give \
             `--delete-volumes` to allow it.",
            lines.join("\n")
        )
    })
}

/// Whether the volume's data is gone already: with its node, or from its node's disk.
fn is_lost(cx: &PlanContext, volume: &Volume) -> bool {
    let Some(node) = cx.snapshot.node(&volume.node) else {
        // A node that `kubeadm join` added is in the API alone.
        return cx.snapshot.node_object(&volume.node).is_none_or(node_object::is_managed);
    };
    let is_its_own = |directory: &VolumeDirectory| directory.name == volume.directory.name();
    let is_missing = node.facts().is_some_and(|facts| !facts.volume_directories.iter().any(is_its_own));
    is_missing && node.action == NodeAction::Keep
}

/// Handles volumes on which the API and the disks disagree, as after a restore.
/// Data that has no volume is never deleted.
pub fn reconcile(cx: &PlanContext, schedule: &mut Schedule) {
    if !cx.intent.applies_spec() {
        return;
    }
    let may_delete = cx.desired.may_delete_volumes;
    let known_volumes = if schedule.has_replaced_etcd() { None } else { all(cx) };
    let Some(volumes) = known_volumes else {
        // The backup's volumes are known only once it is restored.
        let is_restore = matches!(cx.intent, Intent::Restore { .. });
        let may_find_some = is_restore && may_delete && schedule.is_forecast();
        if may_find_some {
            schedule.run([Step::DeleteLostVolumes { volumes: Vec::new() }]);
        }
        return;
    };
    for node in &cx.active {
        for path in unclaimed_paths(cx, node) {
            schedule.warn(format!("{path} on {} holds data that no PersistentVolume names; it is kept", node.name()));
        }
    }

    let lost: Vec<_> = volumes.iter().filter(|volume| is_lost(cx, volume)).cloned().collect();
    if may_delete && !lost.is_empty() {
        schedule.list(lost.iter().flat_map(changes_for));
        schedule.run([Step::DeleteLostVolumes { volumes: lost }, Step::ApplyAddons]);
        return;
    }
    for volume in &lost {
        schedule.warn(format!(
            "the data of the volume {volume} is gone from {}, so no pod can start with it. Put {} back, or give the \
             volume up with `keelyard apply --delete-volumes`",
            volume.node,
            volume.directory.path()
        ));
    }
}
