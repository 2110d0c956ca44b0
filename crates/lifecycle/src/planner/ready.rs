//! The end of a run. Ready means: etcd takes writes, every node is Ready, every add-on is rolled out, and cluster DNS
//! answers on every node.

use anyhow::Result;
use keelyard_engine::Action;
use keelyard_kube::node;
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait};

use super::batches::{Budgets, NodeBatch};
use super::context::{PlanContext, UpgradeState, owned_names};
use super::schedule::Schedule;
use super::{backups, check_writable, groups, objects, removal};
use crate::intent::Intent;
use crate::plan::{Checkpoint, OnFailure, PlanOutcome, Sequence, StepBatch};
use crate::snapshot::{MachineKind, NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, WaitCondition};

const PHASES_LEFT_OUT: &str = "Phases were left out, so keelyard did not wait until the cluster is Ready.";

pub fn finish_run(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    schedule.run([Step::WriteUserFiles]);
    objects::apply_in_order(cx, schedule);
    objects::prune(cx, schedule);
    let outcome = await_ready(cx, schedule)?;
    schedule.set_outcome(outcome);
    record_finished_work(cx, schedule);
    remove_unused_artifacts(cx, schedule);
    if let Some((_, reason)) = cx.skipped_nodes.iter().find(|(node, _)| cx.intent.replaces(node.name())) {
        schedule.set_outcome(PlanOutcome::Failed(format!(
            "the node has left the cluster, but cannot be rebuilt: {reason}\nBring it back or name another host in \
             the spec, and run `keelyard apply`."
        )));
    }
    // A script that replaces Terraform's machines one by one must not go on to the next.
    if let Some((node, _)) = cx.skipped_nodes.iter().find(|(node, _)| !node.is_in_group)
        && cx.desired.is_managed_by_terraform()
        && *cx.intent == Intent::Apply
    {
        schedule.set_outcome(PlanOutcome::Failed(format!(
            "{} is down, or still booting; replace no other machine until `keelyard apply` has succeeded",
            node.name()
        )));
    }
    if cx.intent.applies_spec() {
        replace_outdated_machines(cx, schedule)?;
        backups::try_new_destination(cx, schedule)?;
        finish_apply(cx, schedule);
    }
    Ok(())
}

/// Waits for all that can become ready.
fn await_ready(cx: &PlanContext, schedule: &mut Schedule) -> Result<PlanOutcome> {
    let phases = cx.desired.phases;
    let not_ready = |why: &str| Ok(PlanOutcome::NotReady(why.to_owned()));
    if !phases.covers_trait(PhaseTrait::NeededForNodes) {
        return not_ready(PHASES_LEFT_OUT);
    }
    let has_changed = schedule.has_changes() || !cx.progress.is_empty();
    let title = has_changed.then(|| "waiting for nodes, add-ons and DNS".to_owned());
    let nodes = || owned_names(cx.active.iter().copied());
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    let mut steps = Vec::new();
    // If this run has changed nothing, the snapshot already shows whether etcd is writable.
    let etcd = cx.snapshot.etcd();
    let is_writable = etcd.is_some_and(|etcd| etcd.has_quorum && check_writable(etcd).is_ok());
    if cx.snapshot.stored.initialized && (has_changed || !is_writable) {
        steps.push(Step::CheckEtcdWritable { via: cx.first_control_plane()?.name().to_owned() });
    }
    steps.push(WaitCondition::NodesRegistered { nodes: nodes() }.awaited());
    schedule.in_parallel(title, vec![Sequence::of(steps)]);
    if has_groups {
        let advice =
            "If the spec is at fault, correct it. The next `apply` replaces workers whose kubelet never reported.";
        let wait = Sequence::of([groups::await_pools(cx, groups::worker_pools(cx))]);
        schedule.in_parallel(None, vec![wait.on_failure(OnFailure::StopWith(advice.to_owned()))]);
    }

    if !cx.desired.lets_pods_run() {
        return not_ready(PHASES_LEFT_OUT);
    }
    let is_ready = |node: &NodeSnapshot| cx.snapshot.node_object(node.name()).is_some_and(node::is_ready);
    if cx.lacks_pod_network() {
        return not_ready("The nodes have registered. With `cni: none` they are Ready once you install a pod network.");
    }
    // The status of a node that has just booted is still the one from before.
    let has_rebooted =
        |node: &&&NodeSnapshot| cx.started.contains(node.name()) && node.facts().is_some_and(|facts| facts.has_kubelet);
    let await_node = |node: &&NodeSnapshot| {
        Sequence::of([WaitCondition::Node {
            node: node.name().to_owned(),
            must_be_ready: true,
            must_be_current: false,
        }
        .awaited()])
    };
    schedule.in_parallel(None, cx.active.iter().filter(has_rebooted).map(await_node).collect());

    let nodes_ready = WaitCondition::NodesReady { nodes: nodes() }.awaited();
    // No DaemonSet is rolled out while a node is down.
    // A group's member that only SSH cannot reach may still be serving.
    let mut missing =
        cx.skipped_nodes.iter().map(|(node, _)| *node).filter(|node| !(node.is_in_group && is_ready(node)));
    let is_left_alone = |node: &&NodeSnapshot| !cx.intent.applies_spec() && !cx.intent.replaces(node.name());
    let is_left_down = |node: &&NodeSnapshot| node.action != NodeAction::Keep && is_left_alone(node) && !is_ready(node);
    if let Some(node) = missing.next().or_else(|| cx.snapshot.nodes.iter().find(is_left_down)) {
        schedule.run([nodes_ready]);
        return not_ready(&format!("The cluster is not Ready while {} is down.", node.name()));
    }
    if !phases.has(Phase::Coredns) {
        schedule.run([nodes_ready, WaitCondition::Addons.awaited()]);
        return not_ready(PHASES_LEFT_OUT);
    }
    let mut waits = vec![nodes_ready, WaitCondition::Addons.awaited()];
    let may_be_unready = |node: &&NodeSnapshot| has_changed || node.facts().is_none_or(|facts| facts.agent_is_unready);
    waits.extend(cx.active.iter().copied().filter(may_be_unready).filter_map(|node| cx.await_agent(node)));
    let has_shown_dns = |node: &NodeSnapshot| !has_changed && node.inspection().is_some_and(|found| found.dns_answers);
    let without_dns = cx.active.iter().filter(|node| !has_shown_dns(node));
    // A user's own cluster DNS may be at any address, and need not be reachable from the nodes themselves.
    if cx.spec().network.dns.is_builtin() {
        waits.extend(without_dns.map(|node| WaitCondition::Dns { node: node.name().to_owned() }.awaited()));
        if has_groups {
            waits.push(WaitCondition::DnsOnNewMembers.awaited());
        }
    }
    let sequences = waits.into_iter().map(|wait| Sequence::of([wait])).collect();
    schedule.push(StepBatch { title: None, sequences, fails_fast: true });
    if cx.snapshot.stored.initialized && has_changed {
        // A controller may not have counted a new or restarted node when it was first asked.
        schedule.run([WaitCondition::Addons.awaited()]);
    }
    Ok(PlanOutcome::Ready)
}

/// Whether the run fully configures every node that state records.
fn reaches_every_recorded_node(cx: &PlanContext) -> bool {
    cx.desired.phases.covers_trait(PhaseTrait::RunsOnNode) && cx.skipped_nodes.iter().all(|(node, _)| node.is_in_group)
}

fn record_finished_work(cx: &PlanContext, schedule: &mut Schedule) {
    if !reaches_every_recorded_node(cx) || !cx.rolls() {
        return;
    }
    if cx.upgrade_state != UpgradeState::NotUpgrading && cx.intent.applies_spec() {
        schedule.run([Step::Save(RecordChange::UpgradeFinished)]);
    }
    if cx.snapshot.target.renew_before.is_some() && cx.skipped_nodes.is_empty() {
        schedule.run([Step::Save(RecordChange::CertificatesRenewed)]);
    }
}

/// Removes the binaries and images of previous versions, once nothing can still need them.
fn remove_unused_artifacts(cx: &PlanContext, schedule: &mut Schedule) {
    let phases = cx.layers(&[PhaseLayer::Tidy]);
    if !cx.intent.applies_spec() || !reaches_every_recorded_node(cx) || !schedule.ends_ready() || phases.is_empty() {
        return;
    }
    // Which nodes an earlier round has changed is no longer known.
    let is_machine_start = |checkpoint: &Checkpoint| matches!(checkpoint, Checkpoint::MachinesRunning { .. });
    let earlier_rounds_changed_nodes = !cx.progress.all().iter().all(is_machine_start);
    let mut sequences = Vec::new();
    for node in cx.active.iter().filter(|node| node.facts().is_some_and(|facts| facts.has_kubelet)) {
        let has_new_binaries =
            schedule.configured_on(node).intersects(cx.layers(&[PhaseLayer::Machine, PhaseLayer::Kubelet]));
        if has_new_binaries || earlier_rounds_changed_nodes || schedule.needs(node, phases) {
            sequences.push(Sequence::of([schedule.configure(node, phases, ConfigureMode::Start)]));
        }
    }
    schedule.in_parallel(None, sequences);
}

/// Each batch begins only in a cluster that is Ready. The control plane's machines come first, one at a time.
fn replace_outdated_machines(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let outdated = &cx.snapshot.machines.survey.outdated;
    let due: Vec<_> = cx.active.iter().copied().filter(|node| outdated.contains(node.name())).collect();
    if let Some(node) = due.iter().find(|node| cx.progress.has_wiped(node.name())) {
        schedule.set_outcome(PlanOutcome::Failed(format!(
            "the cloud reports that the new machine of {} differs from the spec too, so keelyard replaces no other; \
             `keelyard plan` shows the field",
            node.name()
        )));
    }
    if schedule.ends_ready() {
        let batches = Budgets::new(cx, &[]).split(due, cx);
        schedule.list_batches(batches.iter().filter(|batch| batch.has_limit).map(NodeBatch::summary).collect());
        for batch in &batches {
            batch.nodes.iter().for_each(|node| removal::list(schedule, node, Action::Replace));
            removal::rebuild(cx, schedule, &batch.nodes)?;
        }
    }
    Ok(())
}

fn finish_apply(cx: &PlanContext, schedule: &mut Schedule) {
    let snapshot = cx.snapshot;
    let awaits_new_machines = !snapshot.machines.survey.outdated.is_empty();
    if snapshot.machines.kind.is_cloud() && reaches_every_recorded_node(cx) && !awaits_new_machines {
        schedule.run([Step::PruneInfrastructure]);
    }
    if schedule.ends_in_failure() {
        return;
    }
    // Until the first successful apply, the files are stored at the start of a run instead.
    if snapshot.stored.has_succeeded {
        schedule.run([Step::StoreFiles]);
    }
    if snapshot.target.attempted_spec.is_some() || !snapshot.target.has_succeeded {
        schedule.run([Step::Save(RecordChange::Succeeded)]);
    }
}
