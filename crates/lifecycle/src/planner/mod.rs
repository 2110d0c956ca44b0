//! Decides every change to a cluster. Nothing in here does I/O, waits or reads a clock.
//!
//! Start at [`plan`], and then read `converge`, which gives the order of a whole run.
//! Each of the other files adds one part of that run to the `Schedule`.

mod backups;
mod batches;
mod bootstrap;
mod context;
mod control_plane;
mod etcd;
mod etcd_alarms;
mod eviction;
mod group_members;
mod groups;
mod health;
mod kubelets;
mod launches;
mod machines;
mod node_object;
mod objects;
mod power;
mod preconditions;
mod ready;
mod reboot;
mod recovery;
mod removal;
mod removed_apis;
mod repair;
mod rotation;
mod schedule;
mod single_phase;
mod takeover;
mod volumes;
mod zones;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::{Action, Change};

use self::context::PlanContext;
pub use self::context::UpgradeState;
pub use self::etcd::{check_quorum, check_writable};
pub use self::group_members::{MemberRules, check_pool_complete, stalled_members};
pub use self::node_object::{is_managed, labels_and_taints_of_member, node_object_change, unmanaged_nodes};
pub use self::preconditions::{check_preconditions, target};
use self::schedule::Schedule;
use crate::intent::{Desired, Intent};
use crate::plan::{Plan, PlanOutcome, RunProgress};
use crate::refuse;
use crate::snapshot::Snapshot;
use crate::step::Step;

/// The steps that take a cluster from `snapshot` to `desired`, as far as `intent` allows.
///
/// `progress` tells what this command has done in earlier rounds. The error may be a [`Refused`](crate::Refused).
pub fn plan(
    desired: &Desired,
    snapshot: &Snapshot,
    intent: &Intent,
    progress: &RunProgress,
    now: Timestamp,
) -> Result<Plan> {
    let cx = &PlanContext::new(desired, snapshot, intent, progress, now);
    let mut schedule = Schedule::new(cx);
    match intent {
        Intent::Apply | Intent::Restore { .. } | Intent::Recover => converge(cx, &mut schedule)?,
        Intent::Replace(node) => {
            removal::require_replaceable(cx, node)?;
            converge(cx, &mut schedule)?;
        }
        Intent::RotateCertificates { .. } => {
            rotation::require_no_other_changes(cx)?;
            converge(cx, &mut schedule)?;
        }
        Intent::RotateCa { keep_old } => {
            rotation::require_no_other_changes(cx)?;
            rotation::require_every_node(cx)?;
            rotation::announce_step(cx, &mut schedule);
            converge(cx, &mut schedule)?;
            rotation::advance(cx, &mut schedule, *keep_old)?;
        }
        Intent::Infrastructure => machines::infrastructure_only(cx, &mut schedule),
        Intent::RunPhase { node } => single_phase::run(cx, &mut schedule, node.as_deref())?,
        Intent::AllowUnmanagedNodes => single_phase::allow_unmanaged_nodes(&mut schedule),
        Intent::Reboot(selection) => reboot::plan(cx, &mut schedule, selection)?,
        Intent::Stop => power::stop(cx, &mut schedule)?,
        Intent::Start => power::start(cx, &mut schedule)?,
        Intent::Delete => delete(cx, &mut schedule)?,
    }
    let plan = schedule.finish();
    Ok(Plan { refusal: volumes::refusal(cx, &plan), ..plan })
}

/// The order of a whole run. Each part adds nothing where the cluster needs nothing, or the intent excludes it.
fn converge(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    preconditions::require_feasible(cx)?;
    takeover::require_feasible(cx)?;
    launches::require_possible(cx, schedule)?;
    removed_apis::warn(cx, schedule);
    recovery::back_up_before_restore(cx, schedule);
    machines::begin(cx, schedule);
    machines::upload(cx, schedule);
    recovery::restore(cx, schedule)?;
    recovery::recover(cx, schedule)?;
    if !cx.snapshot.stored.initialized && !schedule.has_replaced_etcd() {
        return bootstrap::create(cx, schedule);
    }

    // First comes everything that the API needs in order to accept writes.
    etcd::require_enough_members(cx, schedule)?;
    machines::configure(cx, schedule);
    takeover::kubelets(cx, schedule)?;
    repair::control_plane(cx, schedule)?;
    etcd_alarms::clear(cx, schedule)?;
    repair::await_api(cx, schedule);
    objects::webhooks(cx, schedule)?;

    removal::rebuild_nodes(cx, schedule)?;
    control_plane::change(cx, schedule)?;
    if let Some(why) = cx.why_kubelets_must_wait() {
        schedule.set_outcome(PlanOutcome::Failed(why));
        return Ok(());
    }
    repair::workers(cx, schedule);
    objects::apply(cx, schedule)?;
    groups::update_join_service(cx, schedule);
    kubelets::start(cx, schedule);
    volumes::reconcile(cx, schedule);
    // No DaemonSet counts as rolled out while the Node of a dead machine is there.
    removal::remove_dead_nodes(cx, schedule)?;
    kubelets::roll(cx, schedule)?;
    groups::roll(cx, schedule)?;
    // A node that leaves is drained under the add-ons' new budgets and placement.
    objects::apply_in_order(cx, schedule);
    removal::remove_live_nodes(cx, schedule)?;
    ready::finish_run(cx, schedule)
}

fn delete(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let spec = cx.snapshot.stored.latest_spec();
    if spec.deletion_protection {
        refuse!("{} has `deletionProtection: true`; apply it with `false` first", spec.name);
    }
    if cx.snapshot.stored.adopting {
        schedule.warn("the nodes that keelyard has not taken over yet are not wiped, and keep running as kubeadm's");
    }
    let backups = &spec.backups.to;
    let backups_are_on_the_disks = matches!(backups, keelyard_spec::Location::Directory(_));
    if cx.snapshot.stored.initialized && spec.provider.kind().is_cloud() && backups_are_on_the_disks {
        schedule
            .warn(format!("the backups in {backups} go with the machines' disks; `keelyard backup` makes one here"));
    }
    schedule.list(cx.snapshot.nodes.iter().map(|node| Change::new(Action::Delete, "node", node.name())));
    schedule.run_titled(format!("deleting {}", spec.name), [Step::DestroyCluster]);
    Ok(())
}
