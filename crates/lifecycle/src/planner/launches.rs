//! Refuses to terminate a machine while its cloud cannot launch a replacement.

use anyhow::Result;

use super::context::PlanContext;
use super::schedule::Schedule;
use crate::describe::abbreviate_list;
use crate::intent::Intent;
use crate::refuse;
use crate::snapshot::{MemberAction, NodeAction, NodeSnapshot};

/// This check runs first, so that an upgrade does not begin if it cannot be finished.
pub fn require_possible(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    // A restore is needed whether or not every pool can be filled afterwards.
    let is_restore = matches!(cx.intent, Intent::Restore { .. });
    for (pool, cause) in &cx.snapshot.machines.survey.cannot_launch {
        let replaced = replaced_in(cx, pool);
        if !replaced.is_empty() && !is_restore {
            refuse!(
                "{} cannot be replaced, since pool {pool} can get no new machine: {cause}",
                abbreviate_list(&replaced)
            );
        }
        schedule.warn(format!("pool {pool} can get no new machine: {cause}"));
    }
    Ok(())
}

/// The nodes of this pool that the command would give a new machine.
fn replaced_in<'a>(cx: &PlanContext<'a>, pool: &str) -> Vec<&'a str> {
    let snapshot = cx.snapshot;
    let is_replaced = |node: &&NodeSnapshot| {
        let is_rebuilt = node.action == NodeAction::Rebuild;
        if cx.intent.applies_spec() {
            is_rebuilt || snapshot.machines.survey.outdated.contains(node.name())
        } else {
            is_rebuilt && cx.intent.replaces(node.name())
        }
    };
    let singles = snapshot.nodes.iter().filter(|node| node.pool() == pool).filter(is_replaced);
    let members = snapshot.group_members.iter().filter(|member| member.pool() == pool);
    let members = members.filter(|member| matches!(member.action, MemberAction::Replace(_)));
    singles.map(NodeSnapshot::name).chain(members.map(|member| member.name())).collect()
}
