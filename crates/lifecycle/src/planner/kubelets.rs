//! Starts kubelets all at once, and restarts them in batches.

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::node;
use keelyard_protocol::{Phase, PhaseLayer, PhaseSelection, PhaseTrait, etcd as member};

use super::batches::{Budgets, NodeBatch, cordon_together};
use super::context::{PlanContext, UpgradeState, names, owned_names};
use super::health::HealthCheck;
use super::schedule::Schedule;
use super::{control_plane, etcd, objects};
use crate::plan::{OnFailure, Sequence};
use crate::record::NodeStage;
use crate::snapshot::NodeSnapshot;
use crate::step::{ConfigureMode, RecordChange, Step, WaitCondition};

fn all_phases(cx: &PlanContext) -> PhaseSelection {
    cx.layers(&[PhaseLayer::Runtime, PhaseLayer::Credentials, PhaseLayer::Kubelet, PhaseLayer::NodeServices])
}

pub fn roll_failure_advice(node: &NodeSnapshot) -> String {
    let name = node.name();
    format!(
        "So the roll stops here, and the other nodes stay as they are. Correct the spec and apply again; if {name} \
         itself is at fault, `keelyard replace {name}` rebuilds it."
    )
}

/// Sets up new nodes, and applies the changes that restart nothing on the others.
pub fn start(cx: &PlanContext, schedule: &mut Schedule) {
    let phases = all_phases(cx);
    let restarting = cx.layers(&[PhaseLayer::Runtime, PhaseLayer::Kubelet]);
    let is_due = |node: &&NodeSnapshot| {
        let is_new = node.record.stage == NodeStage::Joining || node.facts().is_some_and(|facts| !facts.has_kubelet);
        let is_non_disruptive = cx.rolls() && !schedule.is_disrupted_by(node, restarting);
        (is_new || is_non_disruptive) && schedule.needs(node, phases)
    };
    let due: Vec<_> = cx.active.iter().copied().filter(is_due).collect();
    let learns_socket = cx.desired.phases.only(&[Phase::AnnotateCriSocket]);
    let annotated = owned_names(due.iter().copied().filter(|node| schedule.needs(node, learns_socket)));

    let mut sequences = Vec::new();
    for node in &due {
        let starts_kubelet = schedule.needs(node, cx.layers(&[PhaseLayer::Kubelet]));
        let mut steps = vec![schedule.configure(node, phases, ConfigureMode::Start)];
        if starts_kubelet && cx.desired.phases.covers_trait(PhaseTrait::NeededForNodes) {
            steps.push(WaitCondition::Kubelet { node: node.name().to_owned() }.awaited());
        }
        sequences.push(Sequence::of(steps));
    }
    schedule.in_parallel(Some(format!("setting up {}", names(due))), sequences);
    // A node learns its runtime's socket only as it is set up, which is after its Node was created.
    if !annotated.is_empty() {
        schedule.run([Step::SyncNodeObjects { nodes: annotated }]);
    }
    schedule.run(mark_as_joined(cx, cx.active.iter().copied().filter(|node| !node.is_control_plane())));
}

/// Records these nodes as joined. From then on they may run pods, so their kubelets are restarted only in a roll.
pub fn mark_as_joined<'a>(cx: &PlanContext, set_up: impl Iterator<Item = &'a NodeSnapshot>) -> Option<Step> {
    let nodes = owned_names(set_up.filter(|node| node.record.stage == NodeStage::Joining));
    let is_due = !nodes.is_empty() && cx.desired.phases.covers_trait(PhaseTrait::NeededForNodes);
    is_due.then_some(Step::Save(RecordChange::SetStage { nodes, stage: NodeStage::Joined }))
}

/// Restarts the kubelets that need it, batch by batch. A node that does not come back healthy stops the roll.
pub fn roll(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if !cx.rolls() {
        return Ok(());
    }
    let phases = all_phases(cx);
    let is_due = |node: &&NodeSnapshot| {
        schedule.needs(node, phases)
            || changes_version(cx, schedule, node)
            || is_uncordoned_now(cx, node)
            || cx.has_unfinished_restart(node)
    };
    let due: Vec<_> = cx.active.iter().copied().filter(is_due).collect();
    if due.is_empty() {
        if !cx.snapshot.target.restarting.is_empty() {
            schedule.run([record_restart(Vec::new())]);
        }
        return Ok(());
    }
    let down: Vec<_> = cx.skipped_nodes.iter().map(|(node, _)| *node).collect();
    let budgets = Budgets::new(cx, &down);
    let is_out_of_service = |node: &&NodeSnapshot| {
        cx.has_unfinished_restart(node) || is_uncordoned_now(cx, node) || !is_serving(cx, schedule, node)
    };
    let (out_of_service, serving): (Vec<_>, Vec<_>) = due.into_iter().partition(is_out_of_service);
    if !schedule.is_forecast() {
        budgets.require_room(&serving)?;
    }
    // Nodes that an earlier run left half done come first, because the cluster cannot be healthy until they are back.
    let (unfinished, others): (Vec<_>, Vec<_>) =
        out_of_service.into_iter().partition(|node| cx.has_unfinished_restart(node));
    let mut first = budgets.split(unfinished, cx);
    first.extend(budgets.split(others, cx));
    let rest = budgets.split(serving, cx);
    schedule.list_batches(first.iter().chain(&rest).filter(|batch| batch.has_limit).map(NodeBatch::summary).collect());
    for batch in &first {
        roll_batch(cx, schedule, batch)?;
    }

    // No DaemonSet counts as rolled out while a node is down.
    let all_are_up = down.is_empty() && cx.snapshot.group_members.iter().all(|member| member.is_ready);
    let awaits_addons = cx.upgrade_state != UpgradeState::NotUpgrading && all_are_up && cx.desired.has_pod_network;
    if awaits_addons && !rest.is_empty() {
        objects::apply_in_order(cx, schedule);
        schedule.run([WaitCondition::Addons.awaited()]);
    }
    let has_pod_network = !cx.lacks_pod_network();
    let health = HealthCheck {
        down: &down,
        has_pod_network,
        has_dns: has_pod_network && cx.desired.phases.has(Phase::Coredns),
        addons: awaits_addons.then_some(WaitCondition::Addons),
    };
    let mut previous = first.last();
    for batch in &rest {
        if batch.has_limit {
            health.add(cx, schedule, previous, batch)?;
        }
        roll_batch(cx, schedule, batch)?;
        previous = Some(batch);
    }
    schedule.run([record_restart(Vec::new())]);
    Ok(())
}

fn record_restart(nodes: Vec<String>) -> Step {
    Step::Save(RecordChange::Restarting(nodes))
}

fn is_serving(cx: &PlanContext, schedule: &Schedule, node: &NodeSnapshot) -> bool {
    let is_ready = cx.snapshot.node_object(node.name()).is_some_and(node::is_ready);
    schedule.is_forecast() || cx.started.contains(node.name()) || is_ready
}

/// Whether keelyard took the node out of service for a change that did not follow, and this command puts it back.
fn is_uncordoned_now(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    cx.intent.applies_spec()
        && cx.snapshot.node_object(node.name()).is_some_and(node::is_cordoned_or_excluded_by_keelyard)
}

/// Whether a kubelet that may run pods gets another version.
fn changes_version(cx: &PlanContext, schedule: &Schedule, node: &NodeSnapshot) -> bool {
    let kubelet = cx.layers(&[PhaseLayer::Kubelet]);
    if !cx.intent.applies_spec() || kubelet.is_empty() || node.record.stage == NodeStage::Joining {
        return false;
    }
    let Some(facts) = node.facts() else { return schedule.needs(node, kubelet) };
    let has_other_binary = facts.has_kubelet && !facts.has_wanted_kubelet;
    if schedule.is_forecast() {
        return has_other_binary;
    }
    let reported = cx.snapshot.node_object(node.name()).and_then(node::kubelet_version);
    has_other_binary && schedule.needs(node, kubelet) && reported != Some(&cx.spec().kubernetes.version.to_string())
}

/// The part of a roll that concerns one node.
struct NodeRoll {
    drain: Option<Step>,
    /// Whether the roll restarts a component on the node.
    restarts: bool,
    /// Whether the change is the likely cause if the node is down afterwards.
    is_at_risk: bool,
    /// The steps after the drain.
    sequence: Sequence,
}

fn roll_batch(cx: &PlanContext, schedule: &mut Schedule, batch: &NodeBatch) -> Result<()> {
    match batch.nodes[..] {
        [node] => roll_alone(cx, schedule, node),
        _ => roll_together(cx, schedule, batch),
    }
}

fn roll_alone(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot) -> Result<()> {
    let NodeRoll { drain, restarts, is_at_risk, mut sequence } = plan_node(cx, schedule, node)?;
    schedule.run_titled(format!("draining {}", node.name()), drain);
    if is_at_risk {
        sequence.steps.insert(0, record_restart(vec![node.name().to_owned()]));
    }
    schedule.in_parallel(restarts.then(|| format!("updating kubelet on {}", node.name())), vec![sequence]);
    Ok(())
}

/// No node waits for the drain of another, since a disruption budget may hold that back until this one is uncordoned.
fn roll_together(cx: &PlanContext, schedule: &mut Schedule, batch: &NodeBatch) -> Result<()> {
    let mut drained = Vec::new();
    let mut restarted = Vec::new();
    let mut at_risk = Vec::new();
    let mut sequences = Vec::new();
    for &node in &batch.nodes {
        let NodeRoll { drain, restarts, is_at_risk, mut sequence } = plan_node(cx, schedule, node)?;
        if let Some(drain) = drain {
            drained.push(node.name().to_owned());
            sequence.steps.insert(0, drain);
        }
        if restarts {
            restarted.push(node);
        }
        if is_at_risk {
            at_risk.push(node.name().to_owned());
        }
        sequences.push(sequence.on_failure(OnFailure::StopWith(batch_failure_advice(node))));
    }
    let verb = if drained.is_empty() { "updating" } else { "draining and updating" };
    let title = (!restarted.is_empty()).then(|| format!("{verb} kubelet on {}", names(restarted)));
    cordon_together(schedule, drained);
    if !at_risk.is_empty() {
        schedule.run([record_restart(at_risk)]);
    }
    schedule.in_parallel(title, sequences);
    Ok(())
}

fn batch_failure_advice(node: &NodeSnapshot) -> String {
    let name = node.name();
    format!(
        "So the roll stops after this batch. Remove the cause, and run the command again; if {name} itself is at \
         fault, `keelyard replace {name}` rebuilds it."
    )
}

fn plan_node(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot) -> Result<NodeRoll> {
    let name = || node.name().to_owned();
    let object = cx.snapshot.node_object(node.name());
    let is_serving = is_serving(cx, schedule, node);
    let is_upgraded = changes_version(cx, schedule, node) && is_serving;
    let is_drained = is_upgraded && cx.has_several_nodes();
    let drain = is_drained.then(|| Step::Drain { node: name(), is_kubelet_alive: true });
    if is_uncordoned_now(cx, node) {
        let fields = vec![FieldChange::new("unschedulable", true, false)];
        schedule.list([Change { fields, ..Change::new(Action::Update, "Node", node.name()) }]);
    }

    let mut steps = Vec::new();
    let mut after_rollback = Vec::new();
    // A node that was not Ready before cannot show whether the change is good.
    let has_pod_network = cx.desired.has_pod_network || object.is_some_and(node::is_ready);
    let must_be_ready = has_pod_network && (is_serving || cx.has_unfinished_restart(node));
    let restart = schedule.configure_if_needed(node, all_phases(cx), ConfigureMode::Roll);
    let restarts = restart.is_some();
    // A kubelet of another version may restart all static pods at once, so the API server is stopped before it loses
    // its etcd.
    let others_serve = cx.active_control_plane().any(|other| other.name() != node.name());
    let stops_api_server = is_upgraded && node.is_control_plane() && others_serve;
    if stops_api_server {
        steps.push(etcd::guard(cx, schedule, node, member::MemberChange::Stop, node)?);
        steps.push(Step::StopApiServer { node: name() });
    }
    steps.extend(restart);
    let must_be_current = cx.intent.applies_spec() && cx.desired.phases.has(Phase::KubeletStart);
    let has_object = object.is_some() || cx.desired.phases.has(Phase::RegisterNode) && cx.intent.applies_spec();
    if has_object || schedule.is_forecast() {
        steps.push(WaitCondition::Node { node: name(), must_be_ready, must_be_current }.awaited());
    }
    if stops_api_server {
        let start = schedule.configure(node, cx.desired.phases.only(&[Phase::ApiServer]), ConfigureMode::Start);
        after_rollback.push(start.clone());
        steps.push(start);
    }
    if node.is_control_plane() {
        steps.extend(control_plane::await_ready(cx, node));
    }
    if is_drained || is_uncordoned_now(cx, node) {
        after_rollback.push(Step::Uncordon { node: name() });
        steps.push(Step::Uncordon { node: name() });
    }
    let sequence = Sequence { steps, after_rollback, on_failure: OnFailure::StopWith(roll_failure_advice(node)) };
    Ok(NodeRoll { drain, restarts, is_at_risk: restarts && is_serving, sequence })
}
