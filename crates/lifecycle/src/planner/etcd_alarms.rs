//! Makes etcd writable again after it has run out of space.

use anyhow::Result;
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_protocol::etcd;

use super::context::{PlanContext, UpgradeState};
use super::control_plane;
use super::schedule::Schedule;
use crate::intent::Intent;
use crate::refuse;
use crate::snapshot::NodeSnapshot;
use crate::step::Step;

/// etcd stays read-only after it has run out of space, until it has room again and its alarm is disarmed.
pub(super) fn clear(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    let is_out_of_space = cx.snapshot.etcd().is_some_and(|etcd| etcd.is_out_of_space);
    let is_in_scope = cx.intent.applies_spec() || *cx.intent == Intent::Recover;
    if !is_out_of_space || !is_in_scope || schedule.has_replaced_etcd() {
        return Ok(());
    }
    if cx.upgrade_state == UpgradeState::Starting {
        let version = cx.snapshot.stored.spec.kubernetes.version;
        refuse!("etcd is out of space, and an upgrade needs to write; apply `version: {version}` first");
    }
    // The roll brings the new quota, if the spec has one.
    control_plane::roll(cx, schedule)?;

    let via = cx.pick_etcd_member(None)?.name().to_owned();
    let quota = etcd::quota(&cx.spec().kubernetes.extra_args.etcd);
    let is_nearly_full = |node: &&NodeSnapshot| {
        node.facts()
            .and_then(|facts| facts.etcd.as_ref())
            .is_some_and(|etcd| etcd.db_size > quota / 10 * 8 || !etcd::has_space_for_writes(etcd.db_size, quota))
    };
    let nearly_full: Vec<_> = cx.snapshot.control_plane().filter(is_nearly_full).collect();
    let mut steps = Vec::new();
    if !nearly_full.is_empty() {
        steps.push(Step::CompactEtcd { via: via.clone() });
        steps.extend(nearly_full.iter().map(|node| Step::DefragmentEtcd { node: node.name().to_owned() }));
    }
    steps.push(Step::DisarmEtcdAlarms { via });
    let fields = vec![FieldChange::new("alarm", "NOSPACE", serde_json::Value::Null)];
    schedule.list([Change { fields, ..Change::new(Action::Update, "etcd", &cx.spec().name) }]);
    schedule.run_titled("making etcd writable again".to_owned(), steps);
    Ok(())
}
