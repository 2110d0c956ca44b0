//! What keelyard keeps in the Kubernetes API: Nodes, kubeadm's ConfigMaps and RBAC, and the add-ons.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::node;
use keelyard_protocol::{Phase, PhaseLayer};

use super::context::{PlanContext, UpgradeState, owned_names};
use super::node_object::{self, node_object_change};
use super::schedule::Schedule;
use crate::plan::Sequence;
use crate::record::{NodeRecord, NodeStage};
use crate::refuse;
use crate::snapshot::{MachineKind, NodeSnapshot};
use crate::step::Step;

/// An unreachable webhook blocks every other write, so the webhooks that the spec changes or drops are handled first.
pub fn webhooks(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let may_change = cx.object_changes().is_none_or(|objects| objects.changes_webhooks);
    let updates = may_change && cx.intent.applies_spec() && !cx.layers(&[PhaseLayer::Addons]).is_empty();
    if updates {
        schedule.run([Step::UpdateWebhooks]);
    }
    if cx.upgrade_state != UpgradeState::Starting {
        return Ok(());
    }
    let failure = cx.snapshot.api.as_ref().and_then(|api| api.webhook_failure.as_ref());
    if let Some(failure) = failure
        && !updates
        && !schedule.is_forecast()
    {
        refuse!("the upgrade would stop halfway, so it does not begin: {failure}");
    }
    schedule.run([Step::CheckWebhooks]);
    Ok(())
}

pub fn apply(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if let Some(Err(error)) = cx.snapshot.api.as_ref().map(|api| &api.objects) {
        schedule.warn(format!("the plan leaves out the add-ons: {error}"));
    }
    let objects = cx.object_changes();
    if objects.is_none() && cx.intent.applies_spec() && cx.progress.is_empty() {
        // What cannot be shown may still be changed, so the user must be asked.
        let fields = vec![FieldChange::new("objects", "unknown", "as the spec has them; the others are pruned")];
        schedule.list([Change { fields, ..Change::new(Action::Update, "add-ons", &cx.spec().name) }]);
    }
    let mut first = delete_stale_nodes(cx, schedule);
    first.extend(sync_nodes(cx, schedule)?);
    // A cloud may have issued a new credential for an add-on since the snapshot.
    let may_differ = schedule.is_forecast() || cx.snapshot.machines.kind.is_cloud();
    if may_differ || objects.is_none_or(|objects| objects.addons_need_writing) {
        // Add-ons come after the Nodes, because a DaemonSet that is created before them would count as rolled out on
        // none.
        first.push(Step::ApplyAddons);
    }
    let applies_system_objects = objects.is_none_or(|objects| !objects.system.is_empty()) || schedule.is_forecast();
    if let Some(objects) = objects {
        schedule.list(objects.system.iter().cloned());
        schedule.list_of_addons(&objects.addons);
        objects.warnings.iter().for_each(|warning| schedule.warn(warning));
    }
    let mut sequences = vec![Sequence::of(first)];
    if applies_system_objects {
        sequences.push(Sequence::of([Step::ApplySystemObjects]));
    }
    schedule.in_parallel(None, sequences);
    Ok(())
}

/// Applies the add-ons that the last [`Step::ApplyAddons`] has deferred, unless an earlier step does.
///
/// Their hooks and dependencies need pods, so this comes once the nodes are as the spec has them.
pub fn apply_in_order(cx: &PlanContext, schedule: &mut Schedule) {
    if !has_deferred_addons(cx, schedule) || cx.lacks_pod_network() {
        return;
    }
    let runs_dns = cx.spec().network.dns.is_builtin() && cx.desired.phases.has(Phase::Coredns);
    let has_dns = cx.desired.has_pod_network && runs_dns;
    let dns_on = if has_dns { owned_names(cx.active.iter().copied()) } else { Vec::new() };
    schedule.run([Step::ApplyAddonsInOrder { dns_on }]);
}

fn has_deferred_addons(cx: &PlanContext, schedule: &Schedule) -> bool {
    let applies = schedule.steps().filter(|step| matches!(step, Step::ApplyAddons | Step::ApplyAddonsInOrder { .. }));
    cx.desired.has_ordered_addons && applies.last() == Some(&Step::ApplyAddons)
}

pub fn prune(cx: &PlanContext, schedule: &mut Schedule) {
    if has_deferred_addons(cx, schedule) {
        schedule.warn(
            "add-ons that have hooks or dependencies are not applied, and nothing is pruned, until there is a pod \
             network; then apply again",
        );
        return;
    }
    // An add-on whose phase is skipped has not been removed from the spec, and must not be pruned.
    let may_prune = cx.desired.phases.covers(&[Phase::Addons]) && cx.snapshot.stored.initialized;
    let is_needed = cx.object_changes().is_none_or(|objects| objects.addons_need_writing);
    if may_prune && is_needed {
        schedule.run([Step::PruneAddons]);
    }
}

fn sync_nodes(cx: &PlanContext, schedule: &mut Schedule) -> Result<Option<Step>> {
    let is_in_scope = |node: &&&NodeSnapshot| cx.intent.applies_spec() || node.record.stage == NodeStage::Joining;
    let mut nodes = Vec::new();
    for node in cx.active.iter().filter(is_in_scope) {
        if cx.snapshot.api.is_none() {
            nodes.push(node.name().to_owned());
        } else if let Some((change, _)) =
            node_object_change(cx.desired, node, None, cx.snapshot.node_object(node.name()))?
        {
            schedule.list([change]);
            nodes.push(node.name().to_owned());
        }
    }
    Ok((!nodes.is_empty()).then_some(Step::SyncNodeObjects { nodes }))
}

/// Deletes keelyard's Nodes that have no machine, as after a restore or when a scaling group has terminated a member.
fn delete_stale_nodes(cx: &PlanContext, schedule: &mut Schedule) -> Vec<Step> {
    let Some(api) = &cx.snapshot.api else { return Vec::new() };
    if !cx.intent.applies_spec() || !cx.desired.phases.has(Phase::RegisterNode) {
        return Vec::new();
    }
    let recorded: BTreeSet<_> = cx.snapshot.target.nodes.iter().map(NodeRecord::name).collect();
    let members: BTreeSet<_> =
        cx.snapshot.group_members.iter().map(|member| member.instance.provider_id.as_str()).collect();
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    let mut steps = Vec::new();
    for (name, object) in api.nodes.iter().filter(|(_, object)| node_object::is_managed(object)) {
        let is_stale = if has_groups && !node_object::is_control_plane(object) {
            // The cloud's listing may lack a machine that has just started.
            let is_dead = !node::is_ready(object) && node::kubelet_version(object).is_some();
            is_dead && node::provider_id(object).is_some_and(|id| !members.contains(id))
        } else {
            !recorded.contains(name.as_str())
        };
        if is_stale {
            schedule.list([Change::new(Action::Delete, "Node", name)]);
            steps.push(Step::DeleteNodeObject { node: name.clone() });
        }
    }
    steps
}
