//! `keelyard reboot`: drains, reboots and awaits nodes, in the batches of a roll. It changes no setting.

use std::collections::BTreeSet;

use anyhow::{Result, bail};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_kube::node;
use keelyard_protocol::etcd as member;
use keelyard_spec::Cni;

use super::batches::{Budgets, NodeBatch, cordon_together};
use super::context::{PlanContext, names, owned_names};
use super::health::HealthCheck;
use super::schedule::Schedule;
use super::{etcd, eviction};
use crate::plan::{Checkpoint, OnFailure, PlanOutcome, Sequence, StepBatch};
use crate::reboot::{NodeSelection, RebootChange};
use crate::refuse;
use crate::snapshot::{MachineKind, MachineState, NodeAction, NodeSnapshot};
use crate::step::{RecordChange, Step, WaitCondition};

/// What the command does with each node.
#[derive(Default)]
struct Triage<'a> {
    /// The nodes to reboot first: those that an earlier run has cordoned, and those that are down and were named.
    out_of_service: Vec<&'a NodeSnapshot>,
    /// The healthy nodes to reboot.
    serving: Vec<&'a NodeSnapshot>,
    /// The nodes that are out of service, and are left as they are.
    down: Vec<&'a NodeSnapshot>,
    /// Why some of the nodes that were asked for are not rebooted.
    skipped: Vec<String>,
}

pub fn plan(cx: &PlanContext, schedule: &mut Schedule, selection: &NodeSelection) -> Result<()> {
    let interrupted = finish_interrupted(cx, schedule)?;
    if cx.snapshot.api.is_none() && !schedule.is_forecast() {
        refuse!("the Kubernetes API does not answer, so no node can be drained; `keelyard status` says more");
    }
    let mut done = BTreeSet::new();
    match cx.snapshot.stored.reboot.as_ref().filter(|earlier| earlier.is_resumed_by(selection, cx.now)) {
        Some(earlier) => {
            done.extend(earlier.done.iter().map(String::as_str));
            done.extend(interrupted.iter().map(|node| node.name()));
            if cx.progress.is_empty() {
                schedule.warn(format!(
                    "this resumes the reboot that began at {}, and reboots no node a second time; \
                     `keelyard apply` cancels it",
                    earlier.began.strftime("%F %R UTC")
                ));
            }
        }
        None => schedule.run([save(RebootChange::Begin(selection.clone(), cx.now))]),
    }

    let Triage { out_of_service, serving, down, skipped } = triage(cx, schedule, selection, &done)?;
    let budgets = Budgets::new(cx, &down);
    if !schedule.is_forecast() {
        budgets.require_room(&serving)?;
    }
    let first = budgets.split(out_of_service, cx);
    let rest = budgets.split(serving, cx);
    schedule.list_batches(first.iter().chain(&rest).map(NodeBatch::summary).collect());
    warn_of_risks(cx, schedule, first.iter().chain(&rest).flat_map(|batch| batch.nodes.iter().copied()).collect());

    let has_pod_network = has_pod_network(cx);
    // No DaemonSet counts as rolled out while a node is down.
    let addons = (has_pod_network && down.is_empty()).then_some(WaitCondition::InstalledAddons);
    let health = HealthCheck { down: &down, has_pod_network, has_dns: has_pod_network, addons };
    for batch in &first {
        reboot_batch(cx, schedule, batch)?;
    }
    let mut previous = first.last();
    for batch in &rest {
        health.add(cx, schedule, previous, batch)?;
        reboot_batch(cx, schedule, batch)?;
        previous = Some(batch);
    }
    finish_run(cx, schedule, &down, &skipped)
}

/// Brings back the nodes that an earlier run has sent into a reboot. No other is touched until they are healthy.
fn finish_interrupted<'a>(cx: &PlanContext<'a>, schedule: &mut Schedule) -> Result<Vec<&'a NodeSnapshot>> {
    let mut nodes = Vec::new();
    let mut sequences = Vec::new();
    for (name, boot_id) in cx.snapshot.stored.reboot.iter().flat_map(|earlier| &earlier.in_progress) {
        let Some(node) = cx.snapshot.node(name) else { continue };
        let has_same_boot = node.facts().is_some_and(|facts| facts.boot_id == *boot_id);
        // The reboot request never reached the node, which may have got pods since.
        // It therefore starts again with its drain.
        if has_same_boot && node.facts().is_some_and(|facts| facts.kubelet_healthy) && cx.snapshot.api.is_some() {
            continue;
        }
        if matches!(node.machine, MachineState::Absent) {
            bail!("{name} has not come back from its reboot, and its machine is off; `keelyard apply` starts it");
        }
        let mut steps = Vec::new();
        if has_same_boot && cx.is_healthy_in_etcd(node) && cx.snapshot.control_plane().count() > 1 {
            steps.push(guard_quorum(cx, schedule, node)?);
        }
        list(schedule, node);
        steps.extend(reboot_and_await(cx, node, boot_id));
        // This run has not seen the node's pods from before, so only DNS shows that they have started again.
        if has_builtin_dns(cx) {
            steps.push(WaitCondition::Dns { node: name.clone() }.awaited());
        }
        steps.extend(finish_node(cx, node));
        sequences.push(stopping_the_reboot(node, steps));
        nodes.push(node);
    }
    if !nodes.is_empty() {
        // The node binary has been fetched only if some node was reachable.
        schedule.run([Step::FetchBundle]);
        schedule.in_parallel(Some(format!("finishing the reboot of {}", names(nodes.iter().copied()))), sequences);
        let started = owned_names(nodes.iter().copied());
        schedule.observe(Checkpoint::MachinesRunning { started, needs_survey: true });
    }
    Ok(nodes)
}

fn triage<'a>(
    cx: &PlanContext<'a>,
    schedule: &mut Schedule,
    selection: &NodeSelection,
    done: &BTreeSet<&str>,
) -> Result<Triage<'a>> {
    let mut triage = Triage::default();
    for node in &cx.snapshot.nodes {
        let name = node.name();
        let is_due = selection.includes(&node.record.place.node) && !done.contains(name);
        if schedule.is_forecast() {
            if is_due {
                triage.serving.push(node);
            }
            continue;
        }
        let is_named = selection.nodes.contains(name);
        let obstacle = why_not_rebootable(cx, node);
        if let Some(why) = &obstacle
            && is_due
            && is_named
        {
            refuse!("{why}, so it cannot be rebooted; `keelyard apply` repairs what it can");
        }
        let is_cordoned = cx.snapshot.node_object(name).is_some_and(node::is_cordoned_or_excluded_by_keelyard);
        let is_unhealthy = is_unhealthy(cx, node);
        let why_down = match obstacle {
            Some(why) => why,
            None if is_due && (is_cordoned || is_unhealthy && is_named) => {
                triage.out_of_service.push(node);
                continue;
            }
            None if is_unhealthy => format!("{name} is not healthy; `keelyard reboot {name}` reboots it all the same"),
            None if is_cordoned => format!("an earlier command left {name} cordoned; `keelyard apply` uncordons it"),
            None => {
                if is_due {
                    triage.serving.push(node);
                }
                continue;
            }
        };
        schedule.warn(&why_down);
        if is_due {
            triage.skipped.push(why_down);
        }
        triage.down.push(node);
    }
    Ok(triage)
}

fn why_not_rebootable(cx: &PlanContext, node: &NodeSnapshot) -> Option<String> {
    if node.action != NodeAction::Keep {
        return Some(format!("an earlier command left {} half added or removed", node.name()));
    }
    cx.skipped_nodes.iter().find(|(other, _)| other.name() == node.name()).map(|(_, why)| why.clone())
}

fn is_unhealthy(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    let is_ready = cx.snapshot.node_object(node.name()).is_some_and(node::is_ready);
    cx.is_down(node) || has_pod_network(cx) && !is_ready
}

/// With `cni: none`, only a node that is Ready shows that the user has installed one.
fn has_pod_network(cx: &PlanContext) -> bool {
    let mut objects = cx.snapshot.api.iter().flat_map(|api| api.nodes.values());
    cx.spec().network.cni != Cni::None || objects.any(node::is_ready)
}

/// A user's own cluster DNS may be at any address, and need not be reachable from the nodes themselves.
fn has_builtin_dns(cx: &PlanContext) -> bool {
    has_pod_network(cx) && cx.spec().network.dns.is_builtin()
}

fn warn_of_risks(cx: &PlanContext, schedule: &mut Schedule, due: Vec<&NodeSnapshot>) {
    if cx.snapshot.control_plane().count() < 3 && due.iter().any(|node| node.is_control_plane()) {
        schedule.warn(
            "the cluster has no spare control-plane node, so the API is unavailable while the control plane reboots",
        );
    }
    let is_container = |node: &&NodeSnapshot| node.facts().is_some_and(|facts| facts.conditions.in_container);
    let containers: Vec<_> = due.into_iter().filter(is_container).collect();
    if cx.snapshot.machines.kind != MachineKind::Local && !containers.is_empty() {
        schedule.warn(format!(
            "these hosts are containers, which come back only if whatever runs them starts them again: {}",
            names(containers)
        ));
    }
}

/// No node waits for the drain of another, since a disruption budget may hold that back until this one is uncordoned.
fn reboot_batch(cx: &PlanContext, schedule: &mut Schedule, batch: &NodeBatch) -> Result<()> {
    let mut sequences = Vec::new();
    for &node in &batch.nodes {
        let name = || node.name().to_owned();
        // Only a forecast lists a node that has not been inspected.
        let boot_id = node.facts().map(|facts| facts.boot_id.clone()).unwrap_or_default();
        let mut steps = Vec::new();
        if cx.has_several_nodes() {
            let is_kubelet_alive = node.facts().is_some_and(|facts| facts.kubelet_healthy)
                && !cx.snapshot.node_object(node.name()).is_some_and(node::is_ready_unknown);
            steps.extend(eviction::before_reboot(cx, node.name(), is_kubelet_alive));
        }
        if node.is_control_plane() && cx.snapshot.control_plane().count() > 1 {
            steps.push(guard_quorum(cx, schedule, node)?);
        }
        steps.push(save(RebootChange::InProgress { node: name(), boot_id: boot_id.clone() }));
        steps.extend(reboot_and_await(cx, node, &boot_id));
        steps.extend(finish_node(cx, node));
        list(schedule, node);
        sequences.push(stopping_the_reboot(node, steps));
    }
    cordon_together(schedule, batch.names());
    schedule.in_parallel(Some(format!("rebooting {}", names(batch.nodes.iter().copied()))), sequences);
    Ok(())
}

fn guard_quorum(cx: &PlanContext, schedule: &Schedule, node: &NodeSnapshot) -> Result<Step> {
    etcd::guard(cx, schedule, node, member::MemberChange::Stop, cx.pick_etcd_member(Some(node))?)
}

fn reboot_and_await(cx: &PlanContext, node: &NodeSnapshot, boot_id: &str) -> Vec<Step> {
    let name = || node.name().to_owned();
    let mut steps = vec![Step::Reboot { node: name(), boot_id: boot_id.to_owned() }];
    steps.push(WaitCondition::Kubelet { node: name() }.awaited());
    if node.is_control_plane() {
        steps.push(WaitCondition::ControlPlane { node: name() }.awaited());
    }
    let must_be_ready = has_pod_network(cx);
    steps.push(WaitCondition::Node { node: name(), must_be_ready, must_be_current: false }.awaited());
    steps.extend(cx.await_agent(node));
    // A DaemonSet's pod may depend on a pod for which only this node has room, so it is awaited afterwards.
    steps.push(Step::Uncordon { node: name() });
    steps.push(WaitCondition::DaemonPods { node: name() }.awaited());
    steps
}

/// Until the node's pods have started, its Ready condition may still be the one from before the reboot.
fn finish_node(cx: &PlanContext, node: &NodeSnapshot) -> Vec<Step> {
    let name = || node.name().to_owned();
    let mut steps = Vec::new();
    if has_pod_network(cx) {
        steps.push(WaitCondition::NodesReady { nodes: vec![name()] }.awaited());
    }
    steps.push(save(RebootChange::Done { node: name() }));
    steps
}

fn stopping_the_reboot(node: &NodeSnapshot, steps: Vec<Step>) -> Sequence {
    Sequence::of(steps).on_failure(OnFailure::StopWith(format!(
        "No further batch is rebooted. The same command resumes with {}; `keelyard apply` cancels the reboot.",
        node.name()
    )))
}

fn finish_run(cx: &PlanContext, schedule: &mut Schedule, down: &[&NodeSnapshot], skipped: &[String]) -> Result<()> {
    if !skipped.is_empty() {
        schedule.set_outcome(PlanOutcome::Failed(format!(
            "these nodes were not rebooted:\n  {}\nOnce they are back, run the command again.",
            skipped.join("\n  ")
        )));
        return Ok(());
    }
    let is_up = |node: &&NodeSnapshot| down.iter().all(|other| other.name() != node.name());
    let up = owned_names(cx.snapshot.nodes.iter().filter(is_up));
    let mut waits = vec![Step::CheckEtcdWritable { via: cx.first_control_plane()?.name().to_owned() }];
    if has_builtin_dns(cx) {
        waits.extend(up.iter().map(|node| WaitCondition::Dns { node: node.clone() }.awaited()));
    }
    if has_pod_network(cx) {
        waits.push(WaitCondition::NodesReady { nodes: up }.awaited());
        if down.is_empty() {
            waits.push(WaitCondition::InstalledAddons.awaited());
        }
    } else {
        schedule.set_outcome(PlanOutcome::NotReady(
            "The nodes run. They are Ready once you install a pod network.".to_owned(),
        ));
    }
    if !down.is_empty() {
        let down = names(down.iter().copied());
        schedule.set_outcome(PlanOutcome::NotReady(format!(
            "The reboot is done, but these nodes are out of service: {down}."
        )));
    }
    let title = Some("waiting for nodes, add-ons and DNS".to_owned());
    let sequences = waits.into_iter().map(|wait| Sequence::of([wait])).collect();
    schedule.push(StepBatch { title, sequences, fails_fast: true });
    schedule.run([save(RebootChange::Finish)]);
    Ok(())
}

fn list(schedule: &mut Schedule, node: &NodeSnapshot) {
    schedule.list([Change {
        fields: vec![FieldChange::new("boot", "this one", "a new one")],
        disrupted_nodes: vec![node.name().to_owned()],
        ..Change::new(Action::Update, "machine", node.name())
    }]);
}

fn save(change: RebootChange) -> Step {
    Step::Save(RecordChange::Reboot(change))
}
