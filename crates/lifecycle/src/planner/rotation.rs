//! What `rotate certs` and `rotate ca` add to a run.

use anyhow::{Result, bail};
use keelyard_engine::{Action, Change};
use keelyard_protocol::PhaseLayer;

use super::context::PlanContext;
use super::schedule::Schedule;
use super::{control_plane, kubelets, node_object};
use crate::plan::Checkpoint;
use crate::refuse;
use crate::snapshot::{CaRotationStep, NodeAction, NodeSnapshot};
use crate::step::Step;

/// New certificates restart components with the last applied settings, which must not undo part of an unfinished
/// `apply`.
pub fn require_no_other_changes(cx: &PlanContext) -> Result<()> {
    let stored = &cx.snapshot.stored;
    if stored.upgrade.is_none() && stored.attempted_spec.is_none() {
        return Ok(());
    }
    let settings = cx.layers(&[PhaseLayer::Machine, PhaseLayer::Runtime, PhaseLayer::StaticPods, PhaseLayer::Kubelet]);
    let has_other_settings = |node: &&&NodeSnapshot| {
        let Some(inspection) = node.inspection() else { return false };
        let differs =
            inspection.changes.iter().any(|(phase, change)| settings.has(*phase) && !change.fields.is_empty());
        differs || inspection.facts.has_kubelet && !inspection.facts.has_wanted_kubelet
    };
    if let Some(node) = cx.active.iter().find(has_other_settings) {
        refuse!(
            "the last `apply` did not finish, and has left {} with other settings than the last one that did; apply \
             the new spec or the former one first",
            node.name()
        );
    }
    Ok(())
}

/// A node that misses one step of a CA rotation is shut out by the next.
pub fn require_every_node(cx: &PlanContext) -> Result<()> {
    if let Some((_, reason)) = cx.skipped_nodes.first() {
        bail!(
            "{reason}\nA rotation of the CAs needs every node. Bring it back, replace it or take it out of the spec."
        );
    }
    let going = cx.snapshot.nodes.iter().filter(|node| node.action != NodeAction::Keep).map(NodeSnapshot::name);
    let without_pool = cx.snapshot.group_members.iter().filter(|member| cx.desired.pool(member.pool()).is_none());
    if let Some(name) = going.chain(without_pool.map(|member| member.name())).next() {
        refuse!("an earlier command left {name} half added or removed; run `keelyard apply` first");
    }
    let objects = cx.snapshot.api.iter().flat_map(|api| &api.nodes);
    let mut unmanaged =
        objects.filter(|(name, object)| !node_object::is_managed(object) && cx.snapshot.target.node(name).is_none());
    if let Some((name, _)) = unmanaged.next()
        && cx.snapshot.secrets.ca_rotation.is_none()
    {
        refuse!(
            "keelyard cannot give a new CA to {name}, which it did not add; delete that Node, and join it again \
             afterwards"
        );
    }
    Ok(())
}

fn title(step: CaRotationStep) -> &'static str {
    match step {
        CaRotationStep::TrustNew => "step 1 of 3: every node trusts the new CAs",
        CaRotationStep::SignWithNew => "step 2 of 3: every node gets certificates from the new CAs",
        CaRotationStep::DropOld => "step 3 of 3: no node trusts the old CAs",
    }
}

pub fn announce_step(cx: &PlanContext, schedule: &mut Schedule) {
    if let Some(step) = cx.snapshot.secrets.ca_rotation
        && cx.progress.recent().is_empty()
    {
        schedule.announce(title(step));
    }
}

/// Advances to the next step, but only once a snapshot shows that every node has the current one.
pub fn advance(cx: &PlanContext, schedule: &mut Schedule, keep_old: bool) -> Result<()> {
    if schedule.ends_in_failure() {
        return Ok(());
    }
    let credentials = cx.layers(&[PhaseLayer::Credentials]);
    let lacks_the_step =
        |node: &&NodeSnapshot| node.inspection().is_some_and(|found| found.pending.intersects(credentials));
    if cx.active.iter().any(lacks_the_step) && !schedule.is_forecast() {
        schedule.observe(Checkpoint::Rolled);
    }
    let mut step = cx.snapshot.secrets.ca_rotation;
    let is_last = |step| keep_old && step == Some(CaRotationStep::SignWithNew);
    if !is_last(step) {
        let change = |node: &&NodeSnapshot| Change {
            disrupted_nodes: vec![node.name().to_owned()],
            ..Change::new(Action::Replace, "authorities", node.name())
        };
        schedule.list(cx.active.iter().map(change));
    }
    while !is_last(step) {
        step = CaRotationStep::after(step);
        schedule.run([Step::AdvanceCaRotation(step)]);
        let Some(next) = step else { break };
        schedule.observe(Checkpoint::CaAdvanced(next));
        schedule.announce(title(next));
        schedule.expect_changes(cx.layers(&[PhaseLayer::Credentials, PhaseLayer::StaticPods, PhaseLayer::Kubelet]));
        control_plane::roll(cx, schedule)?;
        kubelets::roll(cx, schedule)?;
    }
    Ok(())
}
