//! Repairs nodes that are down, from the bottom up: runtime, kubelet, static pods. Each node gets one attempt.

use anyhow::{Result, bail};
use keelyard_protocol::{Phase, PhaseLayer};

use super::context::{PlanContext, UpgradeState, names, owned_names};
use super::schedule::Schedule;
use super::{control_plane, etcd, kubelets};
use crate::intent::Intent;
use crate::plan::{Checkpoint, OnFailure, Sequence};
use crate::refuse;
use crate::snapshot::NodeSnapshot;
use crate::step::{ConfigureMode, Step, Timeout, WaitCondition};

pub fn awaits_repair(cx: &PlanContext, node: &NodeSnapshot) -> bool {
    cx.is_down(node) && !cx.repaired.contains(node.name())
}

pub fn control_plane(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let down: Vec<_> = cx.active_control_plane().filter(|node| awaits_repair(cx, node)).collect();
    if down.is_empty() {
        return if schedule.is_forecast() { Ok(()) } else { require_health(cx, schedule) };
    }
    let title = format!("waiting for the control plane on {}", names(down.iter().copied()));
    if cx.upgrade_state == UpgradeState::Starting {
        // A repair would bring the new version with no backup, so these nodes must come up as they are.
        let advice = OnFailure::StopWith(upgrade_needs_health(cx));
        let wait = |node: &&NodeSnapshot| {
            let steps = restart_kubelet(node).into_iter().chain(control_plane::await_ready(cx, node));
            Sequence::of(steps).on_failure(advice.clone())
        };
        schedule.in_parallel(Some(title), down.iter().map(wait).collect());
    } else {
        schedule.announce(&title);
        // Members whose etcd is down have nothing to lose, and may need each other for a quorum, so they start
        // together.
        let (voting, unreachable): (Vec<&NodeSnapshot>, _) =
            down.iter().partition(|node| node.facts().is_some_and(|facts| facts.etcd_ready));
        let together = unreachable.iter().map(|node| repair_member(cx, schedule, node, None)).collect();
        schedule.in_parallel(None, together);
        for node in voting {
            // Until the others are back, the snapshot cannot tell whether this guard will hold.
            let guard = etcd::guard_restart_later(cx, schedule, node);
            let sequence = repair_member(cx, schedule, node, guard);
            schedule.in_parallel(None, vec![sequence]);
        }
    }
    schedule.observe(Checkpoint::Repaired(owned_names(down)));
    Ok(())
}

fn repair_member(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot, guard: Option<Step>) -> Sequence {
    let may_upgrade = cx.outdated_api_servers().next().is_none();
    let mut steps = Vec::from_iter(guard);
    steps.extend(repair_kubelet(cx, schedule, node, may_upgrade));
    let static_pods = cx.layers(&[PhaseLayer::StaticPods]);
    if !static_pods.is_empty() {
        steps.push(schedule.configure(node, static_pods, ConfigureMode::Roll));
    }
    let name = node.name();
    let on_failure = match cx.on_failure_of(node) {
        OnFailure::Stop => OnFailure::StopWith(format!(
            "If the spec is at fault, correct it and apply again. If {name} is beyond repair, `keelyard replace \
             {name}` rebuilds it; if etcd has lost quorum, {}.",
            etcd::RECOVER
        )),
        other => other,
    };
    Sequence::of(steps).on_failure(on_failure)
}

/// Repairs the credentials, the runtime and kubelet. A kubelet that must not be upgraded yet is only restarted.
fn repair_kubelet(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot, may_upgrade: bool) -> Vec<Step> {
    let credentials = schedule.configure_if_needed(node, cx.layers(&[PhaseLayer::Credentials]), ConfigureMode::Start);
    let mut steps = Vec::from_iter(credentials);
    let Some(facts) = node.facts() else { return steps };
    // A healthy kubelet gets its new version in the roll, after a drain.
    let may_configure = facts.has_wanted_kubelet || may_upgrade && !facts.kubelet_healthy;
    let phases = cx.layers(&[PhaseLayer::Runtime, PhaseLayer::Kubelet]);
    let images = cx.desired.phases.only(&[Phase::Images]);
    if may_configure && schedule.needs(node, phases) {
        steps.push(schedule.configure(node, phases.union(images), ConfigureMode::Roll));
    } else if !phases.is_empty() {
        steps.extend(restart_kubelet(node));
        steps.extend(schedule.configure_if_needed(node, images, ConfigureMode::Start));
    }
    steps
}

fn restart_kubelet(node: &NodeSnapshot) -> Vec<Step> {
    if node.facts().is_some_and(|facts| facts.kubelet_healthy) {
        return Vec::new();
    }
    let node = node.name().to_owned();
    vec![Step::RestartKubelet { node: node.clone() }, Step::Await(WaitCondition::Kubelet { node }, Timeout::Short)]
}

/// Requires a healthy control plane, after any repairs.
fn require_health(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if cx.snapshot.etcd().is_none_or(|etcd| !etcd.has_quorum) {
        // A busy machine may miss one health check, so keelyard observes twice.
        if !cx.progress.recent().contains(&Checkpoint::ApiAvailable) {
            let warning = OnFailure::Warn("etcd may have lost quorum".to_owned());
            schedule.in_parallel(
                None,
                vec![Sequence::of([Step::Await(WaitCondition::Api, Timeout::Short)]).on_failure(warning)],
            );
            schedule.observe(Checkpoint::ApiAvailable);
            return Ok(());
        }
        bail!(
            "etcd has lost quorum. Bring its members back, or let them reach each other; otherwise {}",
            etcd::RECOVER
        );
    }
    let unreachable = cx.skipped_nodes.iter().find(|(node, _)| node.is_control_plane());
    if let Some((_, reason)) = unreachable
        && cx.upgrade_state == UpgradeState::Starting
    {
        refuse!("{reason}\n{}", upgrade_needs_health(cx));
    }
    Ok(())
}

fn upgrade_needs_health(cx: &PlanContext) -> String {
    let version = cx.snapshot.stored.spec.kubernetes.version;
    format!("An upgrade needs a healthy control plane; apply `version: {version}` first.")
}

/// Waits for the API, because all further steps are planned from its objects.
pub fn await_api(cx: &PlanContext, schedule: &mut Schedule) {
    if cx.snapshot.api.is_some() {
        return;
    }
    if cx.progress.is_empty() && *cx.intent == Intent::Apply {
        schedule.warn("the Kubernetes API does not answer yet, so the plan leaves out Nodes and add-ons");
    }
    if !schedule.is_forecast() {
        schedule.run([WaitCondition::Api.awaited()]);
        schedule.observe(Checkpoint::ApiAvailable);
    }
}

/// Repairs the workers. This follows the control plane's roll, so a kubelet may get the new version here.
pub fn workers(cx: &PlanContext, schedule: &mut Schedule) {
    let down: Vec<_> =
        cx.active.iter().copied().filter(|node| !node.is_control_plane() && awaits_repair(cx, node)).collect();
    if down.is_empty() {
        return;
    }
    let mut sequences = Vec::new();
    for node in &down {
        let name = node.name();
        let mut steps = repair_kubelet(cx, schedule, node, true);
        let (timeout, on_failure) = match cx.on_failure_of(node) {
            OnFailure::Stop => (Timeout::Full, OnFailure::StopWith(kubelets::roll_failure_advice(node))),
            other => (Timeout::Short, other),
        };
        if cx.snapshot.node_object(name).is_some() {
            let must_be_ready = cx.desired.has_pod_network;
            let condition = WaitCondition::Node { node: name.to_owned(), must_be_ready, must_be_current: false };
            steps.push(Step::Await(condition, timeout));
        }
        sequences.push(Sequence::of(steps).on_failure(on_failure));
    }
    schedule.in_parallel(Some(format!("repairing {}", names(down.iter().copied()))), sequences);
    schedule.observe(Checkpoint::Repaired(owned_names(down)));
}
