//! Takes nodes out of the cluster, permanently or to rebuild them.

use anyhow::Result;
use keelyard_engine::{Action, Change};
use keelyard_kube::node;
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait, etcd as member};

use super::batches::cordon_together;
use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use super::{etcd, eviction, volumes};
use crate::plan::{Checkpoint, OnFailure, Sequence};
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::{MachineState, NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step};

/// Checks the preconditions of `replace`, before any other node is repaired.
pub fn require_replaceable(cx: &PlanContext, name: &str) -> Result<()> {
    let Some(node) = cx.snapshot.nodes.iter().find(|node| node.name() == name && !node.is_in_group) else {
        return Ok(());
    };
    if node.action == NodeAction::Remove {
        refuse!("{name} is not in the spec that was last applied successfully; `keelyard apply` adds or removes it");
    }
    if node.action != NodeAction::Rebuild {
        return Ok(());
    }
    let may_hold_data = |other: &NodeSnapshot| {
        let is_stopped = matches!(other.machine, MachineState::Absent) && other.record.stage == NodeStage::Joined;
        other.name() != name && (other.has_etcd_data() || is_stopped)
    };
    if !cx.snapshot.control_plane().any(may_hold_data) {
        if node.has_etcd_data() && cx.snapshot.control_plane().count() > 1 {
            refuse!("{name} is the only node that answers and has etcd's data; {}", etcd::RECOVER);
        }
        refuse!("no other running control-plane node has etcd's data; `keelyard restore FILE` rebuilds from a backup");
    }
    let others_are_stopped = cx.active_control_plane().any(|other| matches!(other.machine, MachineState::Absent));
    if let Some(health) = cx.snapshot.etcd()
        && !others_are_stopped
        && let Err(refusal) =
            etcd::check_quorum(&health.membership, node.record.place.address, member::MemberChange::Remove)
    {
        refuse!("{refusal}");
    }
    Ok(())
}

/// Rebuilds the node that `replace` names. `apply` also finishes a replacement that had got past its drain.
pub fn rebuild_nodes(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    for node in cx.nodes_with_action(NodeAction::Rebuild) {
        if cx.intent.applies_spec() || cx.intent.replaces(node.name()) {
            list(schedule, node, Action::Replace);
            rebuild(cx, schedule, &[node])?;
        }
    }
    Ok(())
}

/// Wipes one control-plane node or a batch of workers, and leaves them as new nodes for the next round.
pub fn rebuild(cx: &PlanContext, schedule: &mut Schedule, nodes: &[&NodeSnapshot]) -> Result<()> {
    let all = || owned_names(nodes.iter().copied());
    let via = cx.pick_etcd_member(nodes.first().copied())?;
    cordon_together(schedule, all());
    evict(cx, schedule, nodes, via)?;
    for node in nodes {
        let rejoin = RecordChange::SetStage { nodes: vec![node.name().to_owned()], stage: NodeStage::Joining };
        wipe(cx, schedule, node, via, rejoin);
    }
    schedule.observe(Checkpoint::Wiped(all()));

    let phases = cx.desired.phases.with_trait(PhaseTrait::RunsOnNode).minus(cx.layers(&[PhaseLayer::Tidy]));
    let mut forecast = vec![Step::EnsureMachines { nodes: all() }];
    for node in nodes {
        let name = || node.name().to_owned();
        forecast.push(Step::Configure { node: name(), phases, mode: ConfigureMode::Start });
        if node.is_control_plane() {
            forecast.push(Step::JoinEtcd { node: name(), via: via.name().to_owned() });
        }
    }
    schedule.run(forecast);
    Ok(())
}

pub fn remove_dead_nodes(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    remove(cx, schedule, |node| !is_alive(node))
}

pub fn remove_live_nodes(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    remove(cx, schedule, is_alive)
}

fn is_alive(node: &NodeSnapshot) -> bool {
    node.facts().is_some_and(|facts| facts.kubelet_healthy)
}

fn remove(cx: &PlanContext, schedule: &mut Schedule, is_due: impl Fn(&NodeSnapshot) -> bool) -> Result<()> {
    let mut leaving: Vec<_> = cx.nodes_with_action(NodeAction::Remove).filter(|node| is_due(node)).collect();
    if leaving.is_empty() || !cx.intent.applies_spec() {
        return Ok(());
    }
    leaving.sort_by_key(|node| node.is_control_plane());
    // Cordon all of them first, so that evicted pods do not land on a node that is drained next.
    let cordon = |node: &&NodeSnapshot| Sequence::of([Step::Cordon { node: node.name().to_owned() }]);
    schedule.in_parallel(None, leaving.iter().map(cordon).collect());
    for &node in &leaving {
        if let MachineState::InspectionFailed(cause) = &node.machine {
            schedule.warn(format!("{} cannot be inspected, so it is removed like a dead node: {cause}", node.name()));
        }
        list(schedule, node, Action::Delete);
        let via = cx.first_control_plane()?;
        evict(cx, schedule, &[node], via)?;
        wipe(cx, schedule, node, via, RecordChange::RemoveNode { node: node.name().to_owned() });
    }
    volumes::renew_claims(cx, schedule, &leaving);

    // The join service hands out the API servers' addresses, and a backup holds the nodes' pod ranges.
    let on_workers = cx.desired.phases.with_trait(PhaseTrait::FollowsMembership);
    let on_control_plane = on_workers.union(cx.desired.phases.only(&[Phase::JoinService, Phase::Backups]));
    let mut sequences = Vec::new();
    for node in &cx.active {
        let phases = if node.is_control_plane() { on_control_plane } else { on_workers };
        sequences.push(Sequence::of([schedule.configure(node, phases, ConfigureMode::Start)]));
    }
    schedule.in_parallel(None, sequences);
    Ok(())
}

pub fn list(schedule: &mut Schedule, node: &NodeSnapshot, action: Action) {
    let name = node.name();
    schedule.list([Change { disrupted_nodes: vec![name.to_owned()], ..Change::new(action, "Node", name) }]);
    if node.is_control_plane() {
        schedule.list([Change::new(action, "etcd-member", name)]);
    }
}

fn is_serving(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    is_alive(node) && cx.snapshot.node_object(node.name()).is_some_and(node::is_ready)
}

/// Until their drains have succeeded the nodes have lost nothing, and state does not mark them.
fn evict(cx: &PlanContext, schedule: &mut Schedule, nodes: &[&NodeSnapshot], via: &NodeSnapshot) -> Result<()> {
    let mut sequences = Vec::new();
    for node in nodes {
        let mut steps = Vec::new();
        if node.is_control_plane() {
            steps.push(etcd::guard(cx, schedule, node, member::MemberChange::Remove, via)?);
        }
        steps.extend(eviction::before_termination(cx, node.name(), is_serving(cx, node)));
        steps.extend(volumes::check_before_wipe(cx, node));
        let on_failure = if cx.intent.replaces(node.name()) && node.record.stage != NodeStage::Removing {
            OnFailure::StopWith(format!(
                "{0} has lost nothing. `keelyard replace {0}` tries again; `keelyard apply` cancels the replacement.",
                node.name()
            ))
        } else {
            OnFailure::Stop
        };
        sequences.push(Sequence::of(steps).on_failure(on_failure));
    }
    schedule.in_parallel(Some(format!("removing {}", names(nodes.iter().copied()))), sequences);
    Ok(())
}

fn wipe(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot, via: &NodeSnapshot, afterwards: RecordChange) {
    let name = || node.name().to_owned();
    schedule.run([Step::Save(RecordChange::SetStage { nodes: vec![name()], stage: NodeStage::Removing })]);
    if node.is_control_plane() {
        if is_serving(cx, node) {
            let warning = OnFailure::Warn(format!("{} leaves without handing over", node.name()));
            schedule.in_parallel(None, vec![Sequence::of([Step::StopApiServer { node: name() }]).on_failure(warning)]);
        }
        schedule.run([Step::RemoveEtcdMember { node: name(), via: via.name().to_owned() }]);
        schedule.etcd_changes.insert(name());
    }
    let mut steps = vec![Step::DeleteNodeObject { node: name() }, Step::Wipe { node: name() }];
    steps.extend(volumes::delete_after_wipe(cx, schedule, node));
    steps.push(Step::Save(afterwards));
    schedule.run(steps);
}
