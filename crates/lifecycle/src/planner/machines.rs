//! The start of a run: writes state, starts machines, and makes the changes on nodes that disrupt no pod.

use std::collections::BTreeSet;

use keelyard_engine::{Action, Change, FieldChange, diff};
use keelyard_kube::{Node, node};
use keelyard_model::cloud::TERMINATION_HANDLER;
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait};
use keelyard_provider::is_placeholder;
use serde_json::json;

use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use super::{power, repair};
use crate::intent::Intent;
use crate::plan::{Checkpoint, OnFailure, PlanOutcome, Sequence};
use crate::record::NodeStage;
use crate::snapshot::{MachineKind, MachineState, NodeAction, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, Timeout, WaitCondition};

/// Stores the target record, and starts every machine.
pub fn begin(cx: &PlanContext, schedule: &mut Schedule) {
    warn_of_what_is_left_alone(cx, schedule);
    let singles: Vec<_> = cx.active.iter().copied().filter(|node| !node.is_in_group).collect();
    let mut starting: Vec<_> =
        singles.iter().copied().filter(|node| matches!(node.machine, MachineState::Absent)).collect();
    if !starting.is_empty() {
        // Fetch before state is written, so that a failed download leaves nothing behind.
        schedule.run([Step::FetchBundle]);
    }
    store_target(cx, schedule);

    let is_running = |checkpoint: &Checkpoint| matches!(checkpoint, Checkpoint::MachinesRunning { .. });
    let has_been_done = cx.progress.recent().iter().any(is_running) && starting.is_empty();
    if has_been_done {
        return;
    }
    if !cx.intent.applies_spec() && starting.is_empty() {
        // On a cloud, making the new machine also converges every other resource.
        if cx.nodes_with_action(NodeAction::Rebuild).any(|node| cx.intent.replaces(node.name())) {
            schedule.list(provider_changes(cx, &singles));
        }
        return;
    }
    let changes = provider_changes(cx, &singles);
    let adds_resources = changes.iter().any(|change| change.action != Action::Delete);
    schedule.list(changes);
    list_cluster_settings(cx, schedule);
    let restarting = power::nodes_to_restart(cx, &singles);
    power::shut_down(cx, schedule, &restarting, "shutting down");
    starting.extend(restarting);
    let rebooting: Vec<_> = starting.iter().copied().filter(|node| node.record.stage == NodeStage::Joined).collect();
    // A recovery takes the other members out of etcd, and must succeed whether or not they can join again.
    let dispensable = if *cx.intent == Intent::Recover { &starting } else { &rebooting };
    let may_fail_to_start =
        cx.snapshot.machines.kind.is_cloud() && cx.snapshot.stored.initialized && !dispensable.is_empty();
    if may_fail_to_start {
        ensure_machines_allowing_failures(cx, schedule, &singles, dispensable);
    } else {
        ensure_machines(cx, schedule, &singles, &starting);
    }
    if starting.is_empty() && !adds_resources {
        return;
    }

    // A node that is still booting would be taken for one that is down.
    let await_boot = |node: &&NodeSnapshot| {
        let name = node.name().to_owned();
        let warning = OnFailure::Warn(format!("{name} has not come up by itself"));
        Sequence::of([Step::Await(WaitCondition::Kubelet { node: name }, Timeout::Short)]).on_failure(warning)
    };
    schedule.in_parallel(None, rebooting.iter().map(await_boot).collect());
    let may_start_removed_nodes =
        cx.nodes_with_action(NodeAction::Remove).any(|node| matches!(node.machine, MachineState::Absent));
    // A new firewall rule may allow SSH again.
    // A new machine must also be seen to match the spec before the next one is replaced.
    let survey = &cx.snapshot.machines.survey;
    let may_be_stale = !survey.unreachable.is_empty() || !survey.outdated.is_empty();
    let lacks_addresses = survey.node_endpoints.iter().any(|place| is_placeholder(place.address));
    let needs_survey = may_start_removed_nodes || may_fail_to_start || may_be_stale || lacks_addresses;
    schedule.observe(Checkpoint::MachinesRunning { started: owned_names(starting), needs_survey });
}

fn warn_of_what_is_left_alone(cx: &PlanContext, schedule: &mut Schedule) {
    for (node, reason) in &cx.skipped_nodes {
        let name = node.name();
        let mut warning = format!("{reason}; keelyard skips it. Run `keelyard apply` when it is back");
        if node.is_in_group || !cx.desired.is_managed_by_terraform() {
            warning += &format!(", or `keelyard replace {name}`");
        }
        schedule.warn(warning);
    }
    let is_left_alone = |node: &&NodeSnapshot| {
        node.action != NodeAction::Keep && !cx.intent.applies_spec() && !cx.intent.replaces(node.name())
    };
    for node in cx.snapshot.nodes.iter().filter(is_left_alone) {
        schedule.warn(format!(
            "an earlier command left {} half added or removed; `keelyard apply` finishes that",
            node.name()
        ));
    }
    warn_of_the_termination_handlers_cordons(cx, schedule);
    let secrets = &cx.snapshot.secrets;
    if secrets.has_keys && !secrets.has_backup_key && *cx.intent == Intent::Apply {
        schedule.warn(
            "state has lost the key that opens this cluster's backups; put back backup-key.kept.json, or keep the \
             copy that `keelyard backup --print-key` gave for `restore --key`",
        );
    }
}

/// The handler cordons a machine that stops, and does not uncordon it when it runs again.
fn warn_of_the_termination_handlers_cordons(cx: &PlanContext, schedule: &mut Schedule) {
    if cx.spec().addons.iter().all(|addon| addon.name != TERMINATION_HANDLER) {
        return;
    }
    let is_cordoned_by_another = |object: &Node| node::is_cordoned(object) && !node::is_cordoned_by_keelyard(object);
    for name in cx.active_control_plane().map(NodeSnapshot::name) {
        if cx.snapshot.node_object(name).is_some_and(is_cordoned_by_another) {
            schedule.warn(format!(
                "{name} is cordoned, which {TERMINATION_HANDLER} does to a machine that stops; unless the cordon is \
                 yours, run `kubectl uncordon {name}`"
            ));
        }
    }
}

fn store_target(cx: &PlanContext, schedule: &mut Schedule) {
    let snapshot = cx.snapshot;
    if snapshot.secrets.needs_encryption && cx.intent.applies_spec() {
        let fields = vec![FieldChange::new("encrypted", false, true)];
        schedule.list([Change { fields, ..Change::new(Action::Update, "state", &cx.spec().name) }]);
        schedule.run([Step::EncryptSecrets]);
    }
    for name in snapshot.stored.pending_replacements.difference(&snapshot.target.pending_replacements) {
        let fields = vec![FieldChange::new("replacement", "begun", "called off")];
        schedule.list([Change { fields, ..Change::new(Action::Update, "node", name) }]);
    }
    if snapshot.stored.reboot.is_some() && snapshot.target.reboot.is_none() {
        let fields = vec![FieldChange::new("reboot", "unfinished", "called off")];
        schedule.list([Change { fields, ..Change::new(Action::Update, "cluster", &cx.spec().name) }]);
    }
    if snapshot.target != snapshot.stored {
        schedule.run([Step::Save(RecordChange::Begin)]);
    }
}

/// Lists the changed settings that belong to no node or object.
fn list_cluster_settings(cx: &PlanContext, schedule: &mut Schedule) {
    let stored = &cx.snapshot.stored;
    let desired = cx.spec();
    if stored.nodes.is_empty() || !cx.intent.applies_spec() {
        return;
    }
    let was = json!({"deletionProtection": stored.latest_spec().deletion_protection, "version": stored.spec.kubernetes.version});
    let now = json!({"deletionProtection": desired.deletion_protection, "version": desired.kubernetes.version});
    let mut fields = diff(&was, &now);
    if stored.initialized && (stored.attempted_spec.is_some() || !stored.has_succeeded) {
        fields.push(FieldChange::new("lastApply", "unfinished", "finished"));
    }
    if !fields.is_empty() {
        schedule.list([Change { fields, ..Change::new(Action::Update, "cluster", &desired.name) }]);
    }
}

/// Only `apply` deletes a machine, or creates one that state does not record.
fn provider_changes(cx: &PlanContext, ensured: &[&NodeSnapshot]) -> Vec<Change> {
    let survey = &cx.snapshot.machines.survey;
    if cx.intent.applies_spec() {
        return survey.changes.clone();
    }
    let ensured: BTreeSet<_> = ensured.iter().map(|node| node.name()).collect();
    let others =
        survey.node_endpoints.iter().map(|place| place.node.name.as_str()).filter(|name| !ensured.contains(name));
    let others: BTreeSet<_> = others.collect();
    let is_created = |change: &&Change| change.action != Action::Delete && !others.contains(change.name.as_str());
    survey.changes.iter().filter(is_created).cloned().collect()
}

fn ensure_machines(cx: &PlanContext, schedule: &mut Schedule, all: &[&NodeSnapshot], starting: &[&NodeSnapshot]) {
    let title = (!starting.is_empty()).then(|| format!("starting {}", names(starting.iter().copied())));
    let ensure = Step::EnsureMachines { nodes: owned_names(all.iter().copied()) };
    let secrets = store_secrets(cx);
    // Some cloud resources carry a public key. Elsewhere the keys are generated while the machines start.
    if cx.snapshot.machines.kind.is_cloud() {
        schedule.in_parallel(title, vec![Sequence::of(secrets.into_iter().chain([ensure]))]);
    } else {
        schedule.in_parallel(title, vec![Sequence::of(secrets), Sequence::of([ensure])]);
    }
}

/// A cloud may fail to start a stopped machine, as during a zone's outage. That must not block the other nodes.
fn ensure_machines_allowing_failures(
    cx: &PlanContext,
    schedule: &mut Schedule,
    all: &[&NodeSnapshot],
    rebooting: &[&NodeSnapshot],
) {
    let is_other = |node: &&NodeSnapshot| rebooting.iter().all(|one| one.name() != node.name());
    let others: Vec<_> = all.iter().copied().filter(is_other).collect();
    let new: Vec<_> = others.iter().copied().filter(|node| matches!(node.machine, MachineState::Absent)).collect();
    ensure_machines(cx, schedule, &others, &new);

    let stopped = names(rebooting.iter().copied());
    let start = Sequence::of([Step::EnsureMachines { nodes: owned_names(all.iter().copied()) }]);
    let warning = OnFailure::Warn(format!("not all of {stopped} could be started"));
    schedule.in_parallel(Some(format!("starting {stopped}")), vec![start.on_failure(warning)]);
}

fn store_secrets(cx: &PlanContext) -> Vec<Step> {
    let mut steps = Vec::new();
    if !cx.progress.is_empty() || !cx.intent.applies_spec() {
        return steps;
    }
    if !cx.snapshot.secrets.has_keys || matches!(cx.intent, Intent::Restore { .. }) {
        steps.push(Step::StoreKeys);
    }
    // Afterwards, the copies are those of the spec that last succeeded.
    if !cx.snapshot.stored.has_succeeded {
        steps.push(Step::StoreFiles);
    }
    steps
}

/// Uploads the binaries and images that each node lacks.
pub fn upload(cx: &PlanContext, schedule: &mut Schedule) {
    let lacks_blobs = |node: &&NodeSnapshot| node.inspection().is_some_and(|found| !found.missing_blobs.is_empty());
    let upload = |node: &NodeSnapshot| {
        Sequence::of([Step::Upload { node: node.name().to_owned() }]).on_failure(cx.on_failure_of(node))
    };
    let nodes = cx.active.iter().copied().chain(nodes_being_removed(cx));
    schedule.in_parallel(None, nodes.filter(lacks_blobs).map(upload).collect());
}

/// Makes the changes that interrupt no pod, on every node at once.
pub fn configure(cx: &PlanContext, schedule: &mut Schedule) {
    let runtime = cx.layers(&[PhaseLayer::Runtime]);
    let machine = cx.layers(&[PhaseLayer::Preflight, PhaseLayer::Machine]);
    let mut sequences = Vec::new();
    for node in &cx.active {
        let phases = if repair::awaits_repair(cx, node) {
            // Images need the runtime, which may be what is down.
            machine.without(&[Phase::Images])
        } else if schedule.is_disrupted_by(node, runtime) {
            machine
        } else {
            machine.union(runtime)
        };
        let step = schedule.configure_if_needed(node, phases, ConfigureMode::Start);
        sequences.push(Sequence::of(step).on_failure(cx.on_failure_of(node)));
    }
    // A node that is being removed must accept connections from its replacement, and its DaemonSet pods must keep
    // working.
    let until_gone = cx.desired.phases.with_trait(PhaseTrait::FollowsMembership);
    let until_terminated = cx.desired.phases.with_trait(PhaseTrait::KeepsOutdatedNodeWorking);
    for node in nodes_being_removed(cx) {
        let phases = if node.action == NodeAction::Terminate { until_terminated } else { until_gone };
        let step = schedule.configure_if_needed(node, phases, ConfigureMode::Start);
        sequences.push(Sequence::of(step).on_failure(cx.on_failure_of(node)));
    }
    schedule.in_parallel(None, sequences);
}

fn nodes_being_removed<'a>(cx: &PlanContext<'a>) -> impl Iterator<Item = &'a NodeSnapshot> {
    cx.snapshot.nodes.iter().filter(|node| node.action != NodeAction::Keep && node.inspection().is_some())
}

/// Plans everything that can be created without connecting to a machine.
pub fn infrastructure_only(cx: &PlanContext, schedule: &mut Schedule) {
    schedule.set_outcome(PlanOutcome::NotReady("Only infrastructure was asked for.".to_owned()));
    let snapshot = cx.snapshot;
    let mut changes = snapshot.machines.survey.changes.clone();
    match snapshot.machines.kind {
        MachineKind::Existing => return,
        // A node must leave the cluster before its machine goes, and that takes a connection to it.
        MachineKind::Local => changes.retain(|change| change.action != Action::Delete),
        MachineKind::Cloud | MachineKind::CloudWithGroups => {}
    }
    if snapshot.stored.initialized && changes.is_empty() {
        return;
    }
    schedule.list(changes);
    let mut steps = Vec::new();
    if snapshot.machines.kind == MachineKind::Local {
        steps.push(Step::FetchBundle);
    }
    if snapshot.target != snapshot.stored {
        steps.push(Step::Save(RecordChange::Begin));
    }
    if snapshot.machines.kind == MachineKind::Local {
        schedule.run(steps);
        let survey = &snapshot.machines.survey;
        let starting: Vec<_> = cx.active.iter().copied().filter(|node| survey.absent.contains(node.name())).collect();
        ensure_machines(cx, schedule, &cx.active, &starting);
    } else {
        steps.extend(store_secrets(cx));
        steps.push(Step::BuildInfrastructure);
        if !snapshot.stored.initialized {
            steps.push(Step::PruneInfrastructure);
        }
        schedule.run(steps);
    }
}
