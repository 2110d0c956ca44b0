//! Rolls scaling groups, one member at a time: surge, wait, drain, terminate.

use keelyard_engine::{Action, Change};
use keelyard_protocol::{Layer, Phase};
use keelyard_spec::Role;

use super::context::{Context, Upgrading, owned_names};
use super::schedule::Schedule;
use crate::plan::{Checkpoint, OnFailure, Sequence};
use crate::snapshot::{GroupMember, MachineKind, MemberAction};
use crate::step::{Condition, ConfigureMode, Step};

/// What new members are given. It comes after the API servers, since no kubelet may be newer than they are.
pub fn renew_offer(cx: &Context, schedule: &mut Schedule) {
    let phases = cx.layers(&[Layer::JoinService]);
    let is_renewed = cx.active_control_plane().any(|node| schedule.needs(node, phases));
    let renew = |node| Sequence::of(schedule.configure_if_needed(node, phases, ConfigureMode::Start));
    let sequences = cx.active_control_plane().map(renew).collect();
    schedule.in_parallel(None, sequences);
    // Members have gone on joining with the former version while the control plane was upgraded.
    let is_upgrade = cx.upgrading != Upgrading::No && cx.intent.applies_spec();
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    if has_groups && is_upgrade && is_renewed && !cx.progress.recent().contains(&Checkpoint::OfferRenewed) {
        schedule.observe(Checkpoint::OfferRenewed);
    }
}

/// The wait until these pools have all their members.
pub fn await_pools(cx: &Context, pools: Vec<String>) -> Step {
    Condition::Pools { pools, ignoring: members_passed_over(cx), detached: None }.awaited()
}

/// Members that were down before hold up no other.
fn members_passed_over(cx: &Context) -> Vec<String> {
    owned_names(cx.passed_over.iter().map(|(node, _)| *node).filter(|node| node.is_in_group))
}

pub fn worker_pools(cx: &Context) -> Vec<String> {
    cx.spec().pools.iter().filter(|pool| pool.role == Role::Worker).map(|pool| pool.name.clone()).collect()
}

pub fn roll(cx: &Context, schedule: &mut Schedule) {
    // A member that starts before the next look at the cluster joins with the former version, or the former data.
    let is_upgrade = cx.upgrading != Upgrading::No && cx.intent.applies_spec();
    let has_groups = cx.snapshot.machines.kind == MachineKind::CloudWithGroups;
    if has_groups && schedule.is_forecast() && (is_upgrade || schedule.has_replaced_etcd() && cx.intent.applies_spec())
    {
        schedule.run([Step::ReplaceLateMembers]);
    }

    let due: Vec<_> = cx.snapshot.group_members.iter().filter(|one| one.action != MemberAction::Keep).collect();
    if due.is_empty() || !cx.desired.phases.has(Phase::KubeletStart) {
        return;
    }
    if due.iter().any(|one| cx.desired.pool(one.pool()).is_none()) {
        // The successor of a pool may still be booting.
        let mut others = worker_pools(cx);
        others.retain(|pool| due.iter().all(|one| one.pool() != pool));
        let advice = OnFailure::StopWith("No pool is removed until the others are whole.".to_owned());
        schedule.in_parallel(None, vec![Sequence::of([await_pools(cx, others)]).on_failure(advice)]);
    }
    // Cordon the whole surplus first, so that evicted pods do not land on a node that is drained next.
    let surplus = due.iter().filter(|one| one.action == MemberAction::Remove);
    schedule
        .in_parallel(None, surplus.map(|one| Sequence::of([Step::Cordon { node: one.name().to_owned() }])).collect());

    let ignoring = members_passed_over(cx);
    for one in due {
        retire(schedule, one, &ignoring);
    }
}

fn retire(schedule: &mut Schedule, one: &GroupMember, ignoring: &[String]) {
    let name = || one.name().to_owned();
    let (action, verb, fields) = match &one.action {
        MemberAction::Replace(field) => (Action::Replace, "replacing", vec![field.clone()]),
        MemberAction::Remove | MemberAction::Keep => (Action::Delete, "removing", Vec::new()),
    };
    schedule.list([Change { fields, disturbs: vec![name()], ..Change::new(action, "Node", one.name()) }]);

    let mut steps = Vec::new();
    if action == Action::Replace && one.is_ready {
        if !one.member.is_detached {
            steps.push(Step::Detach { member: one.member.clone() });
        }
        steps.push(
            Condition::Pools {
                pools: vec![one.pool().to_owned()],
                ignoring: ignoring.to_vec(),
                detached: Some(name()),
            }
            .awaited(),
        );
    }
    steps.push(Step::Drain { node: name(), is_kubelet_alive: one.is_ready });
    steps.push(Step::Terminate { member: one.member.clone(), shrink: action == Action::Delete });
    steps.push(Step::DeleteNodeObject { node: name() });
    let advice = OnFailure::StopWith("So the roll stops here, and the other members stay as they are.".to_owned());
    schedule.in_parallel(Some(format!("{verb} {}", one.name())), vec![Sequence::of(steps).on_failure(advice)]);
}
