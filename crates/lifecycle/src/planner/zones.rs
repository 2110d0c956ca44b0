//! Keeps a scaling group's members spread over its zones, since a volume can be attached only within its own.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use keelyard_kube::node;
use keelyard_spec::{Pool, ProviderKind};

use super::context::PlanContext;
use super::schedule::Schedule;
use crate::snapshot::{GroupMember, MemberAction};

fn zone(member: &GroupMember) -> Option<&str> {
    member.instance.zone.as_deref()
}

/// The positions of the `count` members that a smaller pool loses.
///
/// Members that are not Ready are removed first, and then those in a zone that the pool has left. Each further one
/// comes from the zone that is fullest by then. Among equals, the first in `members` is removed.
pub fn surplus(pool: &Pool, members: &[&GroupMember], count: usize) -> Vec<usize> {
    let mut sizes: BTreeMap<Option<&str>, usize> = BTreeMap::new();
    for member in members {
        *sizes.entry(zone(member)).or_default() += 1;
    }
    let is_in_a_wanted_zone =
        |member: &GroupMember| zone(member).is_none_or(|own| pool.zones.iter().any(|zone| zone == own));
    let mut left: BTreeSet<usize> = (0..members.len()).collect();
    let mut chosen = Vec::new();
    while chosen.len() < count {
        let priority = |position: &usize| {
            let member = members[*position];
            (member.is_ready, is_in_a_wanted_zone(member), Reverse(sizes[&zone(member)]))
        };
        let Some(position) = left.iter().copied().min_by_key(priority) else { break };
        left.remove(&position);
        sizes.entry(zone(members[position])).and_modify(|size| *size -= 1);
        chosen.push(position);
    }
    chosen
}

/// Orders the members by taking one from each zone in turn, so that a batch takes as few as possible from any one zone.
///
/// Those that an earlier run has begun with stay in front, since they count against the pool's limit already.
pub fn interleave(cx: &PlanContext, members: &mut [&GroupMember]) {
    let mut seen: BTreeMap<Option<String>, usize> = BTreeMap::new();
    let mut ranked = Vec::new();
    for &member in members.iter() {
        let is_withdrawn =
            cx.snapshot.node_object(member.name()).is_some_and(node::is_cordoned_or_excluded_by_keelyard);
        let rank = seen.entry(member.instance.zone.clone()).or_default();
        *rank += 1;
        ranked.push(((!member.instance.is_detached, !is_withdrawn, *rank), member));
    }
    ranked.sort_by_key(|(key, _)| *key);
    for (place, (_, member)) in members.iter_mut().zip(ranked) {
        *place = member;
    }
}

/// Warns of each zone that has volumes in use, and may be left without a member of their pool.
pub fn warn_of_stranded_volumes(cx: &PlanContext, schedule: &mut Schedule) {
    for pool in &cx.spec().pools {
        let mut by_zone: BTreeMap<&str, Vec<&GroupMember>> = BTreeMap::new();
        for member in cx.snapshot.group_members.iter().filter(|member| member.pool() == pool.name) {
            if let Some(zone) = zone(member) {
                by_zone.entry(zone).or_default().push(member);
            }
        }
        // An AWS group starts a successor in a zone that has the fewest members, which may be one that had none.
        let has_empty_zone = pool.zones.iter().any(|zone| !by_zone.contains_key(zone.as_str()));
        let successors_may_move = has_empty_zone && cx.spec().provider.kind() == ProviderKind::Aws;
        for (zone, members) in by_zone {
            let has_left_zone = pool.zones.iter().all(|wanted| wanted != zone);
            let may_leave_zone = |member: &&GroupMember| match member.action {
                MemberAction::Keep => false,
                MemberAction::Remove => true,
                MemberAction::Replace(_) => successors_may_move || has_left_zone,
            };
            let has_volumes =
                |member: &&GroupMember| cx.snapshot.node_object(member.name()).is_some_and(node::has_attached_volumes);
            if members.iter().all(may_leave_zone) && members.iter().any(has_volumes) {
                schedule.warn(format!(
                    "pool {} may be left without a node in {zone}, and pods whose volumes are there would stay \
                     Pending; give it a node for each of its `zones`, or use one pool for each zone",
                    pool.name
                ));
            }
        }
    }
}
