//! Takes a first backup, to show at once whether a new destination works.

use anyhow::Result;
use keelyard_protocol::{Phase, PhaseTrait};
use keelyard_spec::Location;

use super::context::PlanContext;
use super::schedule::Schedule;
use crate::intent::Intent;
use crate::plan::{OnFailure, Sequence};
use crate::step::Step;

/// Runs in the first `apply` and whenever `backups.to` changes. A directory on the user's own machines needs no test.
pub fn try_new_destination(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let stored = &cx.snapshot.stored;
    let to = &cx.spec().backups.to;
    let is_cloud = cx.snapshot.machines.kind.is_cloud();
    let is_new = !stored.has_succeeded || stored.spec.backups.to != *to;
    let is_bucket = !matches!(to, Location::Directory(_));
    let needs_proof = is_cloud || is_bucket;
    let can_back_up = cx.desired.phases.has(Phase::Backups) && cx.desired.phases.covers_trait(PhaseTrait::NeededForApi);
    if !is_new || !needs_proof || !can_back_up || stored.rehearsal || schedule.ends_in_failure() {
        return Ok(());
    }

    // For any other bucket the user puts credentials on the nodes, which cannot be done before they exist.
    let needs_users_credentials = is_bucket && !cx.spec().backs_up_to_own_cloud();
    let is_scheduled = cx.spec().backups.every != keelyard_spec::Schedule::Never;
    let on_failure = if needs_users_credentials {
        OnFailure::Warn(format!(
            "no backup can be written to {to}, and no upgrade will begin without one; put the bucket's credentials in \
             /etc/keelyard/backup.env on each control-plane node"
        ))
    } else if is_scheduled && *cx.intent == Intent::Apply {
        OnFailure::StopWith(format!(
            "The cluster runs, but cannot write its backups to {to}. Make sure that this exists, or correct \
             `backups.to`, and run the command again."
        ))
    } else {
        OnFailure::Warn(format!("no backup can be written to {to}, and no upgrade will begin without one"))
    };
    let backup = Step::FirstBackup { via: cx.first_control_plane()?.name().to_owned() };
    schedule.in_parallel(None, vec![Sequence::of([backup]).on_failure(on_failure)]);
    Ok(())
}
