//! Rolls scaling groups, one member or one batch at a time: surge, wait, evict, terminate.

use anyhow::Result;
use keelyard_engine::{Action, Change};
use keelyard_protocol::{Phase, PhaseLayer};
use keelyard_spec::{Pool, Role};

use super::batches::{cordon_together, refuse_to_exceed};
use super::context::{PlanContext, UpgradeState, owned_names};
use super::schedule::Schedule;
use super::{eviction, zones};
use crate::describe::abbreviate_list;
use crate::plan::{Checkpoint, OnFailure, RollBatch, Sequence};
use crate::snapshot::{GroupMember, MachineKind, MemberAction};
use crate::step::{ConfigureMode, Step, WaitCondition};

/// Updates what the join service gives new members.
/// This follows the API servers' upgrade, because no kubelet may be newer than they are.
pub fn update_join_service(cx: &PlanContext, schedule: &mut Schedule) {
    let phases = cx.layers(&[PhaseLayer::JoinService]);
    let is_renewed = cx.active_control_plane().any(|node| schedule.needs(node, phases));
    let renew = |node| Sequence::of(schedule.configure_if_needed(node, phases, ConfigureMode::Start));
    let sequences = cx.active_control_plane().map(renew).collect();
    schedule.in_parallel(None, sequences);
    // Members have kept joining with the previous version while the control plane was upgraded.
    let is_upgrade = cx.upgrade_state != UpgradeState::NotUpgrading && cx.intent.applies_spec();
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    if has_groups && is_upgrade && is_renewed && !cx.progress.recent().contains(&Checkpoint::JoinServiceUpdated) {
        schedule.observe(Checkpoint::JoinServiceUpdated);
    }
}

/// The wait until these pools have all their members.
pub fn await_pools(cx: &PlanContext, pools: Vec<String>) -> Step {
    WaitCondition::Pools { pools, ignoring: skipped_members(cx), detached: None }.awaited()
}

/// Members that were down before the command must not block the others.
fn skipped_members(cx: &PlanContext) -> Vec<String> {
    owned_names(cx.skipped_nodes.iter().map(|(node, _)| *node).filter(|node| node.is_in_group))
}

pub fn worker_pools(cx: &PlanContext) -> Vec<String> {
    cx.spec().pools.iter().filter(|pool| pool.role == Role::Worker).map(|pool| pool.name.clone()).collect()
}

pub fn roll(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    // A member that starts before the next observation joins with the previous version, or with the previous data.
    let is_upgrade = cx.upgrade_state != UpgradeState::NotUpgrading && cx.intent.applies_spec();
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    if has_groups && schedule.is_forecast() && (is_upgrade || schedule.has_replaced_etcd() && cx.intent.applies_spec())
    {
        schedule.run([Step::ReplaceLateMembers]);
    }

    let due: Vec<_> = cx.snapshot.group_members.iter().filter(|member| member.action != MemberAction::Keep).collect();
    if due.is_empty() || !cx.desired.phases.has(Phase::KubeletStart) {
        return Ok(());
    }
    zones::warn_of_stranded_volumes(cx, schedule);
    if due.iter().any(|member| cx.desired.pool(member.pool()).is_none()) {
        // A pool that replaces the removed one may still be booting.
        let mut others = worker_pools(cx);
        others.retain(|pool| due.iter().all(|member| member.pool() != pool));
        let advice = OnFailure::StopWith("No pool is removed until the others have all their nodes.".to_owned());
        schedule.in_parallel(None, vec![Sequence::of([await_pools(cx, others)]).on_failure(advice)]);
    }
    // Cordon the whole surplus first, so that evicted pods do not land on a node that is drained next.
    let (surplus, due): (Vec<_>, Vec<_>) = due.into_iter().partition(|member| member.action == MemberAction::Remove);
    let cordon = |member: &&GroupMember| Sequence::of([Step::Cordon { node: member.name().to_owned() }]);
    schedule.in_parallel(None, surplus.iter().map(cordon).collect());
    remove_surplus(cx, schedule, surplus);

    let ignoring = skipped_members(cx);
    let is_batched = |member: &&GroupMember| {
        let has_rollout = cx.spec().pool(member.pool()).is_some_and(|pool| !pool.rollout.is_default());
        has_rollout && member.is_ready
    };
    let (batched, single): (Vec<_>, Vec<_>) = due.into_iter().partition(is_batched);
    for member in single {
        replace_alone(cx, schedule, member, &ignoring);
    }
    for pool in &cx.spec().pools {
        let mut members: Vec<_> = batched.iter().copied().filter(|member| member.pool() == pool.name).collect();
        zones::interleave(cx, &mut members);
        if !members.is_empty() {
            replace_in_batches(cx, schedule, pool, &members)?;
        }
    }
    Ok(())
}

/// Removes as many members at once as `maxUnavailable` allows, or one at a time if their pool has left the spec.
fn remove_surplus(cx: &PlanContext, schedule: &mut Schedule, mut surplus: Vec<&GroupMember>) {
    surplus.sort_by(|member, other| member.pool().cmp(other.pool()));
    for of_one_pool in surplus.chunk_by(|member, next| member.pool() == next.pool()) {
        let pool = cx.spec().pool(of_one_pool[0].pool());
        let limit = pool.map_or(1, |pool| pool.rollout.restart_budget(size_without_surplus(cx, pool)));
        for batch in of_one_pool.chunks(limit) {
            batch.iter().for_each(|member| list(schedule, member));
            let sequences = batch.iter().map(|member| stopping_the_roll(evict_and_terminate(cx, member))).collect();
            schedule.in_parallel(Some(title("removing", batch)), sequences);
        }
    }
}

fn replace_alone(cx: &PlanContext, schedule: &mut Schedule, member: &GroupMember, ignoring: &[String]) {
    list(schedule, member);
    let mut steps = Vec::new();
    if member.is_ready {
        steps.extend(detach(member));
        steps.push(await_successor(member, ignoring));
    }
    steps.extend(evict_and_terminate(cx, member));
    schedule.in_parallel(Some(title("replacing", &[member])), vec![stopping_the_roll(steps)]);
}

fn size_without_surplus(cx: &PlanContext, pool: &Pool) -> usize {
    let is_counted = |member: &&GroupMember| {
        member.pool() == pool.name && !member.instance.is_detached && member.action != MemberAction::Remove
    };
    cx.snapshot.group_members.iter().filter(is_counted).count()
}

fn title(verb: &str, members: &[&GroupMember]) -> String {
    format!("{verb} {}", abbreviate_list(&members.iter().map(|member| member.name()).collect::<Vec<_>>()))
}

/// Of each batch, `maxSurge` members get their successors before the drain, and `maxUnavailable` after it.
fn replace_in_batches(cx: &PlanContext, schedule: &mut Schedule, pool: &Pool, members: &[&GroupMember]) -> Result<()> {
    let size = size_without_surplus(cx, pool);
    let down: Vec<_> = cx.skipped_nodes.iter().map(|(node, _)| *node).filter(|node| node.pool() == pool.name).collect();
    let surge = pool.rollout.surge(size);
    let limit = pool.rollout.replacement_budget(size);
    let batch_size = surge + limit.saturating_sub(down.len());
    if batch_size == 0 && !down.is_empty() && !schedule.is_forecast() {
        return refuse_to_exceed(&pool.name, limit, &down);
    }

    let batches: Vec<_> = members.chunks(batch_size.max(1)).collect();
    let summary = |batch: &&[&GroupMember]| RollBatch { pool: pool.name.clone(), nodes: member_names(batch) };
    schedule.list_batches(batches.iter().map(summary).collect());
    let ignoring = skipped_members(cx);
    for batch in batches {
        batch.iter().for_each(|member| list(schedule, member));
        let (surging, unavailable) = batch.split_at(surge.min(batch.len()));
        let mut before = vec![Step::CheckEtcdWritable { via: cx.first_control_plane()?.name().to_owned() }];
        before.extend(surging.iter().copied().filter_map(detach));
        before.extend(surging.iter().map(|member| await_successor(member, &ignoring)));
        if surging.is_empty() {
            before.push(await_pools(cx, vec![pool.name.clone()]));
        }
        schedule.in_parallel(Some(title("replacing", batch)), vec![stopping_the_roll(before)]);
        cordon_together(schedule, member_names(batch));
        schedule
            .in_parallel(None, batch.iter().map(|member| stopping_the_roll(evict_and_terminate(cx, member))).collect());
        let after = unavailable.iter().map(|member| await_successor(member, &ignoring));
        schedule.in_parallel(None, vec![stopping_the_roll(after)]);
    }
    Ok(())
}

fn member_names(members: &[&GroupMember]) -> Vec<String> {
    members.iter().map(|member| member.name().to_owned()).collect()
}

fn list(schedule: &mut Schedule, member: &GroupMember) {
    let (action, fields) = match &member.action {
        MemberAction::Replace(field) => (Action::Replace, vec![field.clone()]),
        MemberAction::Remove | MemberAction::Keep => (Action::Delete, Vec::new()),
    };
    let disrupted_nodes = vec![member.name().to_owned()];
    schedule.list([Change { fields, disrupted_nodes, ..Change::new(action, "Node", member.name()) }]);
}

fn detach(member: &GroupMember) -> Option<Step> {
    (!member.instance.is_detached).then(|| Step::Detach { member: member.instance.clone() })
}

/// The wait until the group no longer counts this member, and has its full size without it.
fn await_successor(member: &GroupMember, ignoring: &[String]) -> Step {
    let pools = vec![member.pool().to_owned()];
    WaitCondition::Pools { pools, ignoring: ignoring.to_vec(), detached: Some(member.name().to_owned()) }.awaited()
}

fn evict_and_terminate(cx: &PlanContext, member: &GroupMember) -> Vec<Step> {
    let mut steps = eviction::before_termination(cx, member.name(), member.is_ready);
    steps.push(Step::Terminate { member: member.instance.clone(), shrink: member.action == MemberAction::Remove });
    steps.push(Step::DeleteNodeObject { node: member.name().to_owned() });
    steps
}

fn stopping_the_roll(steps: impl IntoIterator<Item = Step>) -> Sequence {
    let advice = "So the roll stops here, and the other members stay as they are.";
    Sequence::of(steps).on_failure(OnFailure::StopWith(advice.to_owned()))
}
