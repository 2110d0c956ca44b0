//! Grows and rolls the control plane, one node at a time.

use anyhow::Result;
use keelyard_engine::{Action, Change};
use keelyard_protocol::{Phase, PhaseLayer};

use super::context::{PlanContext, UpgradeState};
use super::etcd;
use super::schedule::Schedule;
use crate::plan::{OnFailure, Sequence};
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::NodeSnapshot;
use crate::step::{ConfigureMode, RecordChange, Step, WaitCondition};

pub fn change(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    etcd::drop_lost_members(cx, schedule)?;
    // A new member gets the new kubelet, so during an upgrade it joins after the roll.
    // Otherwise it joins first, which makes the roll safer.
    if cx.upgrade_state != UpgradeState::NotUpgrading {
        roll(cx, schedule)?;
    }
    if cx.why_kubelets_must_wait().is_none() {
        grow(cx, schedule)?;
    }
    if cx.upgrade_state == UpgradeState::NotUpgrading {
        roll(cx, schedule)?;
    }
    Ok(())
}

/// Returns the wait for a node's static pods, unless the command skips phases that they need.
pub fn await_ready(cx: &PlanContext, node: &NodeSnapshot) -> Option<Step> {
    let has_all_phases = cx.desired.phases.covers(&[Phase::Certs, Phase::Kubeconfig, Phase::Etcd, Phase::ControlPlane]);
    has_all_phases.then(|| WaitCondition::ControlPlane { node: node.name().to_owned() }.awaited())
}

fn grow(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let via = cx.pick_etcd_member(None)?;
    let is_joining =
        |node: &&NodeSnapshot| node.name() != via.name() && (schedule.has_replaced_etcd() || !cx.is_etcd_member(node));
    let joining: Vec<_> = cx.active_control_plane().filter(is_joining).collect();
    if cx.intent.rotates() || joining.is_empty() {
        return Ok(());
    }
    schedule.list(joining.iter().map(|node| Change::new(Action::Create, "etcd-member", node.name())));
    let is_unreachable_member = |node: &NodeSnapshot| {
        node.record.stage == NodeStage::Joined && cx.is_etcd_member(node) && !cx.is_healthy_in_etcd(node)
    };
    if let Some((node, _)) = cx.skipped_nodes.iter().find(|(node, _)| is_unreachable_member(node))
        && !schedule.is_forecast()
    {
        let name = node.name();
        refuse!(
            "etcd takes no new member while it cannot reach {name}; bring it back, or run `keelyard replace {name}`"
        );
    }
    let steps = join(cx, schedule, &joining, via, false);
    schedule.run(steps);
    Ok(())
}

/// Adds one learner at a time. Each starts its API server while the next one joins.
pub fn join(
    cx: &PlanContext,
    schedule: &mut Schedule,
    joining: &[&NodeSnapshot],
    via: &NodeSnapshot,
    data_is_set_aside: bool,
) -> Vec<Step> {
    let phases = cx.desired.phases;
    let mut steps = Vec::new();
    if !phases.covers(&[Phase::Etcd, Phase::KubeletStart]) {
        return steps;
    }
    let below = cx.layers(&[PhaseLayer::Runtime, PhaseLayer::Credentials, PhaseLayer::Kubelet]);
    for node in joining {
        let name = || node.name().to_owned();
        steps.extend(schedule.configure_if_needed(node, below, ConfigureMode::Start));
        // An earlier run may have been interrupted at any of these steps.
        if cx.is_etcd_voter(node) && !data_is_set_aside && !schedule.has_replaced_etcd() {
            steps.extend(schedule.configure_if_needed(node, phases.only(&[Phase::Etcd]), ConfigureMode::Start));
        } else {
            if node.facts().is_some_and(|facts| facts.has_kubelet || facts.has_etcd_data) {
                steps.push(Step::SetEtcdDataAside { node: name() });
            }
            // `JoinEtcd` runs the phase etcd itself, with the member list that etcd returns, so the phase is only
            // recorded here.
            schedule.configure(node, phases.only(&[Phase::Etcd]), ConfigureMode::Start);
            steps.push(Step::JoinEtcd { node: name(), via: via.name().to_owned() });
            steps.push(Step::PromoteEtcdMember { node: name(), via: via.name().to_owned() });
        }
        steps.push(schedule.configure(node, phases.only(&[Phase::ControlPlane]), ConfigureMode::Start));
        steps.push(Step::Save(RecordChange::SetStage { nodes: vec![name()], stage: NodeStage::Joined }));
        schedule.etcd_changes.insert(name());
    }
    steps.extend(joining.iter().filter_map(|node| await_ready(cx, node)));
    steps
}

/// Gives each member its new certificates and manifests. A node that fails rolls back to its previous ones.
pub fn roll(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if !cx.rolls() {
        return Ok(());
    }
    let phases = cx.layers(&[PhaseLayer::Credentials, PhaseLayer::StaticPods]);
    let mut due: Vec<_> = cx.active_control_plane().filter(|node| cx.is_etcd_member(node)).collect();
    due.retain(|node| schedule.needs(node, phases));
    due.sort_by_key(|node| !cx.has_unfinished_restart(node));
    if let Some(first) = due.first() {
        // Check the quorum before the backup is scheduled, so that a refusal comes before any step.
        etcd::guard_restart(cx, schedule, first)?;
    }
    if cx.upgrade_state == UpgradeState::Starting && cx.desired.phases.has(Phase::ApiServer) {
        begin_upgrade(cx, schedule)?;
    }

    let wanted = Some(cx.spec().kubernetes.version);
    let has_new_version = |node: &NodeSnapshot| node.facts().is_none_or(|facts| facts.api_server_version == wanted);
    let mut can_revert =
        cx.upgrade_state != UpgradeState::NotUpgrading && !cx.snapshot.control_plane().any(has_new_version);
    for node in due {
        let mut steps = Vec::from_iter(etcd::guard_restart(cx, schedule, node)?);
        steps.push(Step::Save(RecordChange::Restarting(vec![node.name().to_owned()])));
        steps.push(schedule.configure(node, phases, ConfigureMode::Roll));
        steps.push(Step::Save(RecordChange::Restarting(Vec::new())));
        let after_rollback = if can_revert { vec![Step::Save(RecordChange::RevertUpgrade)] } else { Vec::new() };
        let title = format!("updating the control plane on {}", node.name());
        schedule.in_parallel(Some(title), vec![Sequence { after_rollback, ..Sequence::of(steps) }]);
        can_revert = false;
    }
    Ok(())
}

fn begin_upgrade(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if cx.desired.phases.has(Phase::Backups) {
        let backup = Step::Backup { via: cx.pick_etcd_member(None)?.name().to_owned() };
        let advice = "The backup before the upgrade failed; correct `backups.to`, or use `--skip-phases backups`.";
        schedule.in_parallel(None, vec![Sequence::of([backup]).on_failure(OnFailure::StopWith(advice.to_owned()))]);
    }
    schedule.run([Step::Save(RecordChange::CommitUpgrade(cx.spec().kubernetes.version))]);
    Ok(())
}
