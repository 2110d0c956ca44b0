//! Replaces etcd's data: with a backup for `restore`, and with the most up-to-date member's data for `recover`. Both
//! leave one member with data and no control plane running. The rest of the run repairs and grows that cluster.

use anyhow::Result;
use keelyard_engine::{Action, Change};
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait};

use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use crate::intent::Intent;
use crate::plan::{Checkpoint, OnFailure, Sequence};
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::{MachineState, NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, Timeout, WaitCondition};

/// A backup of another cluster brings its own keys, which cannot decrypt the current data, so that data is backed up
/// first.
pub fn back_up_before_restore(cx: &PlanContext, schedule: &mut Schedule) {
    let changes_keys = matches!(cx.intent, Intent::Restore { changes_keys: true, .. });
    if !changes_keys || !cx.progress.is_empty() || cx.snapshot.stored.restoring {
        return;
    }
    if let Some(node) = cx.snapshot.control_plane().find(|node| has_quorum(node)) {
        let warning = OnFailure::Warn("the present data could not be backed up first".to_owned());
        let backup = Sequence::of([Step::Backup { via: node.name().to_owned() }]).on_failure(warning);
        schedule.in_parallel(None, vec![backup]);
    }
}

fn has_quorum(node: &NodeSnapshot) -> bool {
    node.facts().and_then(|facts| facts.etcd.as_ref()).is_some_and(|etcd| etcd.has_quorum)
}

pub fn restore(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if !matches!(cx.intent, Intent::Restore { .. }) || cx.progress.has_passed(&Checkpoint::EtcdReplaced) {
        return Ok(());
    }
    if let Some((node, reason)) = cx.skipped_nodes.iter().find(|(node, _)| node.is_control_plane()) {
        refuse!(
            "{reason}\nA restore needs every control-plane node; bring {} back, or name another host in the spec.",
            node.name()
        );
    }
    adopt_volumes(cx, schedule);
    schedule.list(cx.active_control_plane().map(|node| Change::new(Action::Replace, "etcd-data", node.name())));
    schedule.announce("stopping the control plane, and setting its data aside");
    let set_aside = |node: &NodeSnapshot| Step::SetEtcdDataAside { node: node.name().to_owned() };
    // A node that is being removed stops first, because the other nodes would keep using its API server.
    // In an upgrade all stop first, because a new kubelet must not talk to an old API server.
    let is_upgraded = cx
        .active_control_plane()
        .any(|node| node.facts().is_some_and(|facts| facts.has_kubelet && !facts.has_wanted_kubelet));
    let stops_first = |node: &&NodeSnapshot| {
        let runs = node.facts().is_some_and(|facts| facts.kubelet_healthy);
        runs && (is_upgraded || node.action != NodeAction::Keep)
    };
    let early = cx.snapshot.control_plane().filter(stops_first).map(|node| Sequence::of([set_aside(node)]));
    schedule.in_parallel(None, early.collect());

    let on_node = cx.desired.phases.with_trait(PhaseTrait::RunsOnNode);
    let below = on_node
        .minus(cx.layers(&[PhaseLayer::StaticPods, PhaseLayer::JoinService, PhaseLayer::Tidy]))
        .without(&[Phase::Backups]);
    let prepare = |node| Sequence::of([schedule.configure(node, below, ConfigureMode::Start), set_aside(node)]);
    let sequences = cx.active_control_plane().map(prepare).collect();
    schedule.in_parallel(None, sequences);

    let node = cx.first_control_plane()?.name().to_owned();
    let title = format!("restoring etcd on {node}");
    schedule.run_titled(
        title,
        [Step::RestoreEtcdSnapshot { node: node.clone() }, Step::Save(RecordChange::Initialized { node })],
    );
    schedule.observe(Checkpoint::EtcdReplaced);
    Ok(())
}

/// This runs before etcd's data is replaced.
/// Until then only `restore`, which knows the former cluster, can resume the run.
fn adopt_volumes(cx: &PlanContext, schedule: &mut Schedule) {
    let Intent::Restore { former: Some(former), .. } = cx.intent else { return };
    if !cx.snapshot.machines.kind.is_cloud() {
        return;
    }
    let mut warning = format!(
        "the backup is of another cluster, {} with the id {}. This one has its own API address, so fetch a new kubeconfig",
        former.name, former.id
    );
    if cx.spec().uses_irsa() {
        warning += ". It also has its own OIDC issuer, so update each IAM role of yours that trusts the former one";
    }
    schedule.warn(warning);
    schedule.run([Step::AdoptVolumes { from: former.clone() }]);
}

pub fn recover(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if *cx.intent != Intent::Recover || cx.progress.has_passed(&Checkpoint::EtcdReplaced) {
        return Ok(());
    }
    let is_stopped = cx.progress.has_passed(&Checkpoint::EtcdStopped);
    let has_begun = cx.snapshot.stored.recovering;
    if !has_begun && cx.snapshot.etcd().is_some_and(|etcd| etcd.has_quorum) {
        schedule.warn("etcd has a quorum, so none of its data is replaced");
        return Ok(());
    }
    let is_unreadable = |node: &NodeSnapshot| {
        node.is_control_plane()
            && node.record.stage == NodeStage::Joined
            && matches!(node.machine, MachineState::InspectionFailed(_))
    };
    if let Some((node, reason)) = cx.skipped_nodes.iter().find(|(node, _)| is_unreadable(node)) {
        refuse!(
            "{reason}\n{} answers, and may hold the newest writes. Try again; if its data is damaged, move \
             /var/lib/etcd/member aside there first.",
            node.name()
        );
    }
    let may_have_data = |node: &&NodeSnapshot| {
        node.has_etcd_data() || node.record.stage == NodeStage::Joined && matches!(node.machine, MachineState::Absent)
    };
    let survivors: Vec<_> = cx.active_control_plane().filter(may_have_data).collect();
    // The member with the latest term, and in it the longest log, holds every acknowledged write that any survivor
    // holds.
    let freshest = survivors.iter().rev().max_by_key(|node| node.inspection().and_then(|found| found.etcd_log));
    let Some(freshest) = freshest else {
        refuse!(
            "no control-plane node of {} that answers has etcd's data; `keelyard restore FILE` brings the cluster back \
             from a backup",
            cx.spec().name
        );
    };
    for (node, _) in cx.skipped_nodes.iter().filter(|(node, _)| node.is_control_plane()) {
        schedule.warn(format!(
            "writes that only {0} holds are lost. Make sure that {0} is really down: if it still serves with other \
             members, there will be two clusters",
            node.name()
        ));
    }
    schedule.list(survivors.iter().map(|node| Change::new(Action::Replace, "etcd-data", node.name())));
    if !is_stopped {
        stop_etcd(cx, schedule, &survivors);
    }
    let node = freshest.name().to_owned();
    let title = format!("recovering etcd from {node}");
    schedule.run_titled(
        title,
        [Step::ForceNewEtcdCluster { node: node.clone() }, Step::Save(RecordChange::Recovered { node })],
    );
    schedule.observe(Checkpoint::EtcdReplaced);
    Ok(())
}

/// Stops etcd, because the members' logs can be compared only once none of them grows.
fn stop_etcd(cx: &PlanContext, schedule: &mut Schedule, survivors: &[&NodeSnapshot]) {
    // Machines that were only stopped may find their quorum again by themselves.
    let rebooted: Vec<_> = survivors
        .iter()
        .copied()
        .filter(|node| cx.started.contains(node.name()) && !cx.repaired.contains(node.name()))
        .collect();
    if !rebooted.is_empty() && !cx.snapshot.stored.recovering {
        let wait = |node: &&NodeSnapshot| {
            let warning = OnFailure::Warn(format!("{} has not found a quorum by itself", node.name()));
            let condition = WaitCondition::ControlPlane { node: node.name().to_owned() };
            Sequence::of([Step::Await(condition, Timeout::Short)]).on_failure(warning)
        };
        schedule.in_parallel(None, rebooted.iter().map(wait).collect());
        schedule.observe(Checkpoint::Repaired(owned_names(rebooted)));
    }

    schedule.run([Step::Save(RecordChange::BeginRecovery)]);
    let stop = |node: &NodeSnapshot| {
        let name = || node.name().to_owned();
        let mut steps = Vec::new();
        // Only a running kubelet stops a static pod.
        if node.facts().is_some_and(|facts| !facts.kubelet_healthy) {
            steps.push(Step::RestartKubelet { node: name() });
        }
        steps.push(Step::StopControlPlane { node: name() });
        Sequence::of(steps)
    };
    let has_run = |node: &&NodeSnapshot| node.facts().is_some_and(|facts| facts.has_kubelet);
    let sequences = cx.snapshot.control_plane().filter(has_run).map(stop).collect();
    schedule
        .in_parallel(Some(format!("stopping the control plane on {}", names(survivors.iter().copied()))), sequences);
    schedule.observe(Checkpoint::EtcdStopped);
}
