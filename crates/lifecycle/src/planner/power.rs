//! `stop` and `start`, and the restart of local machines. None of them changes a setting, or state.

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_spec::Cni;

use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use crate::plan::{Checkpoint, OnFailure, PlanOutcome, Sequence, StepBatch};
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::{MachineKind, NodeAction, NodeSnapshot};
use crate::step::{Step, WaitCondition};

const MACHINE: &str = "machine";
const REPAIR_ADVICE: &str =
    "`start` changes no setting. `keelyard status` says more, and `keelyard apply` repairs what it can.";

pub fn stop(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    require_local(cx)?;
    let running: Vec<_> = cx.snapshot.nodes.iter().filter(|node| !is_stopped(cx, node)).collect();
    let change = |node: &&NodeSnapshot| Change {
        fields: vec![FieldChange::new("state", "running", "stopped")],
        disrupted_nodes: vec![node.name().to_owned()],
        ..Change::new(Action::Update, MACHINE, node.name())
    };
    schedule.list(running.iter().map(change));
    shut_down(cx, schedule, &running, "stopping");
    schedule.run([Step::StopNetwork]);
    schedule.set_outcome(PlanOutcome::NotReady(format!("Cluster {} is stopped.", cx.spec().name)));
    Ok(())
}

/// The running nodes whose machines get a setting that only a boot can give them, such as a mount.
pub fn nodes_to_restart<'a>(cx: &PlanContext, nodes: &[&'a NodeSnapshot]) -> Vec<&'a NodeSnapshot> {
    let machines = &cx.snapshot.machines;
    // A later round may still have the survey from before the restart.
    let is_done = cx.progress.recent().iter().any(|passed| matches!(passed, Checkpoint::MachinesRunning { .. }));
    if machines.kind != MachineKind::Local || !cx.intent.applies_spec() || is_done {
        return Vec::new();
    }
    let updates = || machines.survey.changes.iter().filter(|change| change.action == Action::Update);
    let is_disturbed =
        |node: &&NodeSnapshot| updates().any(|change| change.disrupted_nodes.iter().any(|name| name == node.name()));
    nodes.iter().copied().filter(|node| !is_stopped(cx, node)).filter(is_disturbed).collect()
}

/// Stops the pods on these nodes, then the API server and etcd, and then the machines. `verb` begins the title.
pub fn shut_down(cx: &PlanContext, schedule: &mut Schedule, nodes: &[&NodeSnapshot], verb: &str) {
    let title = format!("{verb} {}", names(nodes.iter().copied()));
    let on_each = |step: fn(String) -> Step| -> Vec<Sequence> {
        let gracefully = |node: &&NodeSnapshot| {
            let warning = format!("the pods on {} may not have ended gracefully", node.name());
            Sequence::of([step(node.name().to_owned())]).on_failure(OnFailure::Warn(warning))
        };
        nodes.iter().map(gracefully).collect()
    };
    schedule.in_parallel(Some(title), on_each(|node| Step::StopWorkloads { node }));

    let is_included = |member: &NodeSnapshot| nodes.iter().any(|node| node.name() == member.name());
    if cx.snapshot.stored.initialized && cx.snapshot.control_plane().all(is_included) {
        schedule.in_parallel(None, vec![release_leases(Step::ReleaseLeases { renewed_before: None })]);
    }
    schedule.in_parallel(None, on_each(|node| Step::StopSystemPods { node }));
    let power_off = |node: &&NodeSnapshot| Sequence::of([Step::PowerOff { node: node.name().to_owned() }]);
    schedule.in_parallel(None, nodes.iter().map(power_off).collect());
}

pub fn start(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    require_local(cx)?;
    let has_joined = |node: &&NodeSnapshot| node.action == NodeAction::Keep && node.record.stage == NodeStage::Joined;
    let (joined, incomplete): (Vec<_>, Vec<_>) = cx.snapshot.nodes.iter().partition(has_joined);
    if let Some(node) = joined.iter().find(|node| lacks_disk(cx, node)) {
        refuse!(
            "{} has no disk in the data directory, so it cannot start. Set KEELYARD_DATA as it was, or run `keelyard \
             apply` to recreate the node",
            node.name()
        );
    }
    // Even a node that is half added or removed may hold a vote in etcd, or pods.
    let booting: Vec<_> =
        cx.snapshot.nodes.iter().filter(|node| is_stopped(cx, node) && !lacks_disk(cx, node)).collect();
    schedule.run([Step::FetchBundle]);
    boot(cx, schedule, &booting);
    restart_kubelets(schedule, &joined);
    await_control_plane(cx, schedule);
    schedule.run([Step::WriteUserFiles]);
    match why_pods_are_not_awaited(cx, &incomplete) {
        None => await_ready(cx, schedule, &joined, &booting),
        Some(why) => {
            schedule.push(StepBatch { title: None, sequences: await_components(&joined), fails_fast: true });
            schedule.set_outcome(PlanOutcome::NotReady(format!(
                "The nodes run, but keelyard does not wait for pods: {why}."
            )));
        }
    }
    Ok(())
}

/// Returns a reason if the pods may never become ready.
fn why_pods_are_not_awaited(cx: &PlanContext, incomplete: &[&NodeSnapshot]) -> Option<String> {
    if !incomplete.is_empty() {
        let nodes = names(incomplete.iter().copied());
        return Some(format!("an earlier command left {nodes} half added or removed, which `keelyard apply` finishes"));
    }
    (cx.spec().network.cni == Cni::None).then(|| "with `cni: none`, the pod network is yours".to_owned())
}

/// Boots these nodes, and restores the network. A running node is left as it is.
fn boot(cx: &PlanContext, schedule: &mut Schedule, booting: &[&NodeSnapshot]) {
    let is_created = |change: &&Change| {
        let is_for_other_node = change.kind == MACHINE && booting.iter().all(|node| node.name() != change.name);
        change.action != Action::Delete && !is_for_other_node
    };
    let changes: Vec<_> = cx.snapshot.machines.survey.changes.iter().filter(is_created).cloned().collect();
    if changes.is_empty() && booting.is_empty() {
        return;
    }
    schedule.list(changes);
    let title = (!booting.is_empty()).then(|| format!("starting {}", names(booting.iter().copied())));
    // The provider would restart a running node that differs from the spec, so that one is not named.
    let is_as_wanted = |node: &&NodeSnapshot| {
        let mut all = cx.snapshot.machines.survey.changes.iter();
        !is_stopped(cx, node) && !all.any(|change| change.kind == MACHINE && change.name == node.name())
    };
    let nodes = booting.iter().copied().chain(cx.snapshot.nodes.iter().filter(is_as_wanted));
    let ensure = Step::EnsureMachines { nodes: owned_names(nodes) };
    schedule.in_parallel(title, vec![Sequence::of([ensure])]);
}

/// An interrupted `stop` leaves nodes running without their kubelet.
fn restart_kubelets(schedule: &mut Schedule, nodes: &[&NodeSnapshot]) {
    let is_down = |node: &&&NodeSnapshot| node.facts().is_some_and(|facts| facts.has_kubelet && !facts.kubelet_healthy);
    let mut sequences = Vec::new();
    for node in nodes.iter().filter(is_down) {
        let fields = vec![FieldChange::new("kubelet", "stopped", "running")];
        schedule.list([Change { fields, ..Change::new(Action::Update, "node", node.name()) }]);
        sequences.push(Sequence::of([Step::RestartKubelet { node: node.name().to_owned() }]));
    }
    schedule.in_parallel(None, sequences);
}

fn await_control_plane(cx: &PlanContext, schedule: &mut Schedule) {
    let title = schedule.has_changes().then(|| "waiting for the control plane".to_owned());
    schedule.in_parallel(title, vec![awaited(WaitCondition::Api)]);
    // After a power cut or a reboot of this machine, no `stop` has released the leader leases.
    if cx.snapshot.control_plane().all(|node| is_stopped(cx, node)) {
        schedule.in_parallel(None, vec![release_leases(Step::ReleaseLeases { renewed_before: Some(cx.now) })]);
    }
}

/// Each node can report why its components do not start, long before the other waits would time out.
fn await_components(nodes: &[&NodeSnapshot]) -> Vec<Sequence> {
    let members = nodes.iter().filter(|node| node.is_control_plane());
    let control_planes = members.map(|node| WaitCondition::ControlPlane { node: node.name().to_owned() });
    let kubelets = nodes.iter().map(|node| WaitCondition::Kubelet { node: node.name().to_owned() });
    control_planes.chain(kubelets).map(awaited).collect()
}

fn await_ready(cx: &PlanContext, schedule: &mut Schedule, nodes: &[&NodeSnapshot], booting: &[&NodeSnapshot]) {
    let mut sequences = await_components(nodes);
    sequences.extend(nodes.iter().filter_map(|node| cx.await_agent(node)).map(|wait| Sequence::of([wait])));
    if cx.spec().network.dns.is_builtin() {
        sequences.extend(nodes.iter().map(|node| awaited(WaitCondition::Dns { node: node.name().to_owned() })));
    }
    // Until the first of these conditions holds, the API still shows the cluster as it was when it stopped.
    let in_the_api = [
        WaitCondition::CurrentStatuses { nodes: owned_names(booting.iter().copied()), since: cx.now },
        WaitCondition::InstalledAddons,
        WaitCondition::NodesReady { nodes: owned_names(nodes.iter().copied()) },
    ];
    sequences.push(with_advice(Sequence::of(in_the_api.map(WaitCondition::awaited))));
    let title = schedule.has_changes().then(|| "waiting for nodes, add-ons and DNS".to_owned());
    schedule.push(StepBatch { title, sequences, fails_fast: true });
}

fn awaited(condition: WaitCondition) -> Sequence {
    with_advice(Sequence::of([condition.awaited()]))
}

fn with_advice(sequence: Sequence) -> Sequence {
    sequence.on_failure(OnFailure::StopWith(REPAIR_ADVICE.to_owned()))
}

/// If this step fails the cluster still starts, but its controllers wait 15 seconds for their old leases to expire.
fn release_leases(step: Step) -> Sequence {
    Sequence::of([step]).on_failure(OnFailure::Warn("the control plane will be slow to start".to_owned()))
}

fn require_local(cx: &PlanContext) -> Result<()> {
    if cx.snapshot.machines.kind != MachineKind::Local {
        refuse!("only a local cluster can be stopped and started");
    }
    Ok(())
}

fn is_stopped(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    let survey = &cx.snapshot.machines.survey;
    survey.absent.contains(node.name()) || survey.unreachable.contains_key(node.name())
}

fn lacks_disk(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    let survey = &cx.snapshot.machines.survey;
    let creates_machine =
        |change: &Change| change.action == Action::Create && change.kind == MACHINE && change.name == node.name();
    survey.unreachable.contains_key(node.name()) || survey.changes.iter().any(creates_machine)
}
