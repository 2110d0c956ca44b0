//! The preconditions of a command, and the record that it aims for.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use ipnet::Ipv4Net;
use keelyard_kube::node;
use keelyard_protocol::Phase;
use keelyard_provider::NodeEndpoint;
use keelyard_spec::Role;

use super::context::{PlanContext, UpgradeState};
use super::node_object;
use crate::intent::{Desired, Intent};
use crate::plan::{Checkpoint, RunProgress};
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::refuse;
use crate::snapshot::{MachineKind, MachineState, Machines, NodeAction, NodeObjects, NodeSnapshot};

/// Checks the preconditions that need only the spec and the stored record.
pub fn check_preconditions(desired: &Desired, intent: &Intent, stored: &ClusterRecord) -> Result<()> {
    let name = &desired.spec.name;
    super::takeover::check_preconditions(desired, intent, stored)?;
    if matches!(intent, Intent::Restore { .. }) {
        return Ok(());
    }
    if stored.restoring {
        refuse!("a restore of {name} was interrupted; run `keelyard restore` again");
    }
    if stored.recovering && *intent != Intent::Recover {
        refuse!("a recovery of {name} was interrupted; run `keelyard recover` again");
    }
    let needs_a_running_cluster =
        intent.rotates() || matches!(intent, Intent::Replace(_) | Intent::Recover | Intent::Start | Intent::Reboot(_));
    if needs_a_running_cluster && !stored.initialized {
        refuse!("{name} has never been up; `keelyard apply` finishes it");
    }
    if let Some(upgrade) = &stored.upgrade
        && UpgradeState::of(desired, stored) == UpgradeState::Starting
    {
        let version = stored.spec.kubernetes.version;
        refuse!("the upgrade from {} to {version} is not finished; apply `version: {version}` first", upgrade.from);
    }
    if let Intent::Replace(node) = intent
        && desired.is_managed_by_terraform()
        && stored.node(node).is_some()
    {
        refuse!("{node} is Terraform's: replace its machine with `apply -replace=…` there, then run `keelyard apply`");
    }
    Ok(())
}

/// Returns the record as the command's first write leaves it. `objects` are the Nodes, if they are needed and known.
pub fn target(
    desired: &Desired,
    intent: &Intent,
    stored: &ClusterRecord,
    machines: &Machines,
    objects: Option<&NodeObjects>,
    progress: &RunProgress,
) -> Result<ClusterRecord> {
    let mut record = stored.clone();
    if let Some(objects) = objects
        && record.allows_unmanaged_nodes
    {
        record.unmanaged_nodes = node_object::unmanaged_nodes(objects, stored);
    }
    let mut places = machines.survey.node_endpoints.clone();
    if intent.applies_spec() {
        record_attempt(&mut record, desired, machines);
    } else {
        let known: BTreeSet<_> = stored.nodes.iter().map(NodeRecord::name).collect();
        places.retain(|place| known.contains(place.node.name.as_str()));
    }
    let in_use = objects.into_iter().flat_map(|objects| objects.values());
    let group_ranges: Vec<Ipv4Net> = in_use.filter_map(|object| node::pod_cidr(object)?.parse().ok()).collect();
    record
        .add_or_update_nodes(&places, (machines.kind == MachineKind::CloudWithGroups).then_some(&group_ranges[..]))?;

    match intent {
        Intent::Apply => {
            record.pending_replacements.clear();
            record.reboot = None;
        }
        // The machines that the spec lacks are deleted with the other resources, since nothing has run on them.
        Intent::Infrastructure if machines.kind.is_cloud() && !stored.initialized => {
            let wanted: BTreeSet<_> = places.iter().map(|place| place.node.name.as_str()).collect();
            record.nodes.retain(|node| wanted.contains(node.name()));
        }
        Intent::RotateCertificates { issued_before } => record.renew_before = Some(*issued_before),
        Intent::Replace(name) if !progress.has_wiped(name) => {
            let is_before_drain = record.node(name).is_some_and(|node| node.stage != NodeStage::Removing);
            if is_before_drain {
                record.pending_replacements.insert(name.clone());
            }
        }
        Intent::Restore { pod_ranges, .. } if !progress.has_passed(&Checkpoint::EtcdReplaced) => {
            begin_restore(&mut record, desired, &places);
            if stored.nodes.is_empty() || machines.kind.is_cloud() && !stored.initialized {
                record.restore_pod_ranges(pod_ranges);
            }
        }
        Intent::AllowUnmanagedNodes => record.allows_unmanaged_nodes = true,
        _ => {}
    }
    Ok(record)
}

fn record_attempt(record: &mut ClusterRecord, desired: &Desired, machines: &Machines) {
    record.addon_flows.clone_from(&desired.addon_flows);
    let mut spec = desired.spec.clone();
    spec.network.node_cidr = spec.network.node_cidr.or(record.spec.network.node_cidr).or(machines.survey.node_cidr);
    if !record.initialized {
        record.spec = spec;
        return;
    }
    record.spec.network.node_cidr = spec.network.node_cidr;
    // After a return to the applied spec, some nodes may still have the settings of the attempt.
    if spec != record.spec || record.attempted_spec.is_some() {
        record.attempted_spec = Some(spec.clone());
    }
    if !record.has_succeeded {
        spec.kubernetes.version = record.spec.kubernetes.version;
        record.spec = spec;
    }
}

/// A restore replaces etcd's data, so it cancels every unfinished operation on the old data.
fn begin_restore(record: &mut ClusterRecord, desired: &Desired, places: &[NodeEndpoint]) {
    record.restoring = true;
    record.recovering = false;
    record.upgrade = None;
    record.restarting.clear();
    record.reboot = None;
    record.pending_replacements.clear();
    record.spec.kubernetes.version = desired.spec.kubernetes.version;
    for node in record.nodes.iter_mut().filter(|node| node.is_control_plane()) {
        // A cloud treats a joining node as still booting, so a node that is being removed would never be inspected and
        // stopped.
        let stays = places.iter().any(|place| place.node.name == node.name());
        node.stage = if stays { NodeStage::Joining } else { NodeStage::Removing };
    }
}

/// Checks the preconditions of the whole run that depend on the snapshot.
pub(super) fn require_feasible(cx: &PlanContext) -> Result<()> {
    require_new_nodes_answer(cx)?;
    require_last_restarted_node_answers(cx)?;
    if cx.upgrade_state != UpgradeState::NotUpgrading {
        require_api_servers_come_first(cx)?;
        require_same_control_plane(cx)?;
    }
    let survey = &cx.snapshot.machines.survey;
    let control_plane: Vec<_> =
        survey.node_endpoints.iter().filter(|place| place.node.role == Role::ControlPlane).collect();
    if let [only] = control_plane[..]
        && survey.outdated.contains(&only.node.name)
    {
        refuse!(
            "this change needs a new machine for {}, which holds etcd's only copy of the cluster. Apply it with \
             `count: 3` for the control plane, and then go back to 1",
            only.node.name
        );
    }
    Ok(())
}

/// Only a node that has been part of a running cluster may be skipped. The command must set up all others.
fn require_new_nodes_answer(cx: &PlanContext) -> Result<()> {
    // A new node may be the replacement of one that is being removed.
    let some_node_leaves = cx.nodes_with_action(NodeAction::Remove).next().is_some();
    let is_first_apply = !cx.snapshot.stored.initialized && *cx.intent == Intent::Apply;
    let is_needed = |node: &NodeSnapshot| {
        let is_in_scope = cx.intent.applies_spec() || cx.intent.replaces(node.name());
        let answers = matches!(node.machine, MachineState::InspectionFailed(_));
        let is_successor = some_node_leaves && cx.intent.applies_spec();
        is_first_apply || node.record.stage == NodeStage::Joining && is_in_scope && (answers || is_successor)
    };
    let reasons: Vec<_> =
        cx.skipped_nodes.iter().filter(|(node, _)| is_needed(node)).map(|(_, why)| why.as_str()).collect();
    if !reasons.is_empty() {
        bail!("{}\nFix that, or take the node out of the spec.", reasons.join("\n"));
    }
    Ok(())
}

/// If the last roll broke a node, each retry would otherwise break one more.
fn require_last_restarted_node_answers(cx: &PlanContext) -> Result<()> {
    if let Some((node, reason)) = cx.skipped_nodes.iter().find(|(node, _)| cx.has_unfinished_restart(node))
        && cx.rolls()
    {
        let name = node.name();
        bail!(
            "{reason}\nThe last roll restarted {name} and did not see it healthy again, so no other node is changed. \
             Bring it back, or run `keelyard replace {name}`."
        );
    }
    Ok(())
}

pub(super) fn require_api_servers_come_first(cx: &PlanContext) -> Result<()> {
    let phases = cx.desired.phases;
    let upgrades_api_servers = cx.intent.applies_spec() && phases.covers(&[Phase::Etcd, Phase::ControlPlane]);
    let chooses_phases = cx.intent.applies_spec() || matches!(cx.intent, Intent::RunPhase { .. });
    let is_too_early = cx.upgrade_state == UpgradeState::Starting || cx.outdated_api_servers().next().is_some();
    if chooses_phases && phases.has(Phase::KubeletStart) && !upgrades_api_servers && is_too_early {
        refuse!("during an upgrade, kubelet cannot change without etcd and the control plane; run a whole `apply`");
    }
    Ok(())
}

fn require_same_control_plane(cx: &PlanContext) -> Result<()> {
    let version = cx.snapshot.stored.spec.kubernetes.version;
    let is_changing = |node: &NodeSnapshot| node.record.stage != NodeStage::Joined || node.action != NodeAction::Keep;
    if cx.upgrade_state == UpgradeState::Starting && cx.snapshot.control_plane().any(is_changing) {
        refuse!(
            "the control plane cannot gain or lose nodes during an upgrade; apply its nodes with `version: {version}` \
             first"
        );
    }
    // Such a node would be removed last, so its old API server would still run when the kubelets are upgraded.
    let leaves_alive = |node: &&NodeSnapshot| {
        node.action == NodeAction::Remove && !matches!(node.machine, MachineState::Unreachable(_))
    };
    if cx.intent.applies_spec()
        && let Some(node) = cx.outdated_api_servers().find(leaves_alive)
        && node.facts().is_some_and(|facts| facts.etcd_ready)
    {
        refuse!("{} cannot leave the control plane during an upgrade; finish the upgrade with it first", node.name());
    }
    Ok(())
}
