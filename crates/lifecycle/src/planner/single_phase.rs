//! `phase run`: runs one phase alone.

use anyhow::{Result, bail};
use keelyard_protocol::{Phase, PhaseLayer, PhaseTrait};

use super::context::{PlanContext, UpgradeState, owned_names};
use super::schedule::Schedule;
use super::{etcd, preconditions};
use crate::plan::Checkpoint;
use crate::refuse;
use crate::snapshot::{MachineState, NodeSnapshot};
use crate::step::{ConfigureMode, RecordChange, Step, Timeout, WaitCondition};

pub fn run(cx: &PlanContext, schedule: &mut Schedule, only_node: Option<&str>) -> Result<()> {
    if cx.upgrade_state != UpgradeState::NotUpgrading {
        preconditions::require_api_servers_come_first(cx)?;
    }
    let is_chosen = |node: &NodeSnapshot| only_node.is_none_or(|name| node.name() == name);
    for (node, reason) in cx.skipped_nodes.iter().filter(|(node, _)| is_chosen(node)) {
        if only_node.is_some() || matches!(node.machine, MachineState::InspectionFailed(_)) && !node.is_in_group {
            bail!("{reason}");
        }
        schedule.warn(format!("{reason}; keelyard skips it"));
    }
    let chosen: Vec<_> = cx.active.iter().copied().filter(|node| is_chosen(node)).collect();
    if chosen.is_empty() || chosen.iter().any(|node| node.inspection().is_none()) {
        refuse!("not every node that the phase is for is running; `keelyard apply` starts them");
    }
    if cx.progress.is_empty() && !cx.desired.phases.with_trait(PhaseTrait::RunsOnNode).is_empty() {
        for node in &chosen {
            run_on_node(cx, schedule, node, only_node.is_some())?;
        }
    }
    run_in_the_api(cx, schedule, &chosen)
}

fn run_on_node(cx: &PlanContext, schedule: &mut Schedule, node: &NodeSnapshot, was_named: bool) -> Result<()> {
    let Some(inspection) = node.inspection() else { return Ok(()) };
    let facts = &inspection.facts;
    let is_first = !cx.snapshot.stored.initialized && cx.first_control_plane()?.name() == node.name();
    let mut phases = cx.desired.phases;
    if !(is_first || was_named || facts.has_etcd_data) {
        phases = phases.without(&[Phase::Etcd]);
    }
    // A running component is rolled, so that the next node's turn comes only when this one is back.
    let rolls_static_pods =
        facts.control_plane_ready && (phases.covers(&[Phase::Etcd]) || phases.has(Phase::ControlPlane));
    let rolls_kubelet = facts.kubelet_healthy && phases.has(Phase::KubeletStart);
    let mode = if rolls_static_pods || rolls_kubelet {
        ConfigureMode::Roll
    } else if is_first && !facts.has_etcd_data {
        ConfigureMode::Bootstrap
    } else {
        ConfigureMode::Start
    };
    let mut steps = Vec::new();
    if !inspection.missing_blobs.is_empty() {
        steps.push(Step::Upload { node: node.name().to_owned() });
    }
    if facts.etcd_ready {
        steps.extend(etcd::guard_restart(cx, schedule, node)?);
    }
    steps.push(schedule.configure(node, phases, mode));
    schedule.run(steps);
    Ok(())
}

fn run_in_the_api(cx: &PlanContext, schedule: &mut Schedule, chosen: &[&NodeSnapshot]) -> Result<()> {
    let phases = cx.desired.phases;
    let on_node_objects = phases.with_trait(PhaseTrait::WritesNodeObject);
    let system_objects = cx.layers(&[PhaseLayer::SystemObjects]);
    let addons = cx.layers(&[PhaseLayer::Addons]);
    if on_node_objects.union(system_objects).union(addons).is_empty() {
        return Ok(());
    }
    if cx.snapshot.api.is_none() {
        schedule.run([Step::Await(WaitCondition::Api, Timeout::Short)]);
        if !cx.snapshot.stored.initialized {
            let node = cx.first_control_plane()?.name().to_owned();
            schedule.run([Step::Save(RecordChange::Initialized { node })]);
        }
        schedule.observe(Checkpoint::ApiAvailable);
    }

    let concerns_workers = !on_node_objects.without(&[Phase::MarkControlPlane]).is_empty();
    let is_concerned =
        |node: &&NodeSnapshot| concerns_workers || node.is_control_plane() && !on_node_objects.is_empty();
    let nodes = owned_names(chosen.iter().copied().filter(is_concerned));
    if let Some(name) = nodes.iter().find(|name| cx.snapshot.node_object(name).is_none())
        && !phases.has(Phase::RegisterNode)
        && !schedule.is_forecast()
    {
        bail!("{name} is not registered; run the phase {} first", Phase::RegisterNode);
    }
    if !nodes.is_empty() {
        schedule.run([Step::SyncNodeObjects { nodes }]);
    }
    if !system_objects.is_empty() {
        schedule.run([Step::ApplySystemObjects]);
    }
    if !addons.is_empty() {
        schedule.run([Step::ApplyAddons]);
    }
    if cx.desired.has_ordered_addons {
        schedule.run([Step::ApplyAddonsInOrder { dns_on: Vec::new() }]);
    }
    Ok(())
}

/// Nodes that join with `kubeadm join` have no API proxy of keelyard's, so they need a kube-proxy of their own.
pub fn allow_unmanaged_nodes(schedule: &mut Schedule) {
    schedule.run([Step::ApplyAddons, Step::Save(RecordChange::Begin)]);
}
