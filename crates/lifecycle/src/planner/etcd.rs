//! etcd's membership, quorum and alarms.

use std::net::Ipv4Addr;

use anyhow::{Context as _, Result, bail};
use keelyard_engine::{Action, Change, FieldChange};
use keelyard_model::node_files::etcd_peer_url;
use keelyard_protocol::Phase;
use keelyard_protocol::etcd::{self, EtcdHealth, Member, Membership};

use super::context::{Context, Upgrading};
use super::control_plane;
use super::schedule::Schedule;
use crate::intent::Intent;
use crate::record::Stage;
use crate::refuse;
use crate::snapshot::{Disposition, MachineState, NodeSnapshot};
use crate::step::{RecordChange, Step};

pub const RECOVER: &str = "`keelyard recover` brings the cluster back from its freshest member";

/// Says why etcd cannot do without the member at this address.
pub fn check_quorum(membership: &Membership, address: Ipv4Addr, change: etcd::Change) -> Result<(), etcd::Refusal> {
    let Some(member) = member_at(membership, address) else { return Ok(()) };
    // With fewer than three members any restart is an outage, which the plan has shown.
    let voters = membership.members.iter().filter(|member| !member.is_learner).count();
    if change == etcd::Change::Stop && voters < 3 {
        return Ok(());
    }
    etcd::quorum(&membership.members, &membership.healthy, member.id, change)
}

/// Says why a cluster with a quorum still takes no writes.
pub fn check_writable(health: &EtcdHealth) -> Result<()> {
    if health.is_out_of_space {
        bail!("etcd is out of space, and takes no writes; raise `{}`, and run `keelyard apply`", etcd::QUOTA_SETTING);
    }
    if let Some(alarm) = health.other_alarms.first() {
        bail!(
            "etcd has raised the alarm {alarm}; `keelyard replace` rebuilds a member, and `keelyard restore` the cluster"
        );
    }
    Ok(())
}

fn member_at(membership: &Membership, address: Ipv4Addr) -> Option<&Member> {
    let url = etcd_peer_url(address);
    membership.members.iter().find(|member| member.has_peer_url(&url))
}

impl<'a> Context<'a> {
    /// The members, if a quorum agrees on them.
    fn membership(&self) -> Option<&'a Membership> {
        self.snapshot.etcd().filter(|etcd| etcd.has_quorum).map(|etcd| &etcd.membership)
    }

    fn etcd_member(&self, node: &NodeSnapshot) -> Option<&'a Member> {
        member_at(self.membership()?, node.record.place.address)
    }

    /// Whether the node has joined and is still a member with its data, as far as can be told.
    pub(super) fn is_etcd_member(&self, node: &NodeSnapshot) -> bool {
        let has_data = match node.machine {
            MachineState::Inspected(_) => node.has_etcd_data(),
            _ => node.is_control_plane() && node.record.stage == Stage::Joined,
        };
        has_data && (self.membership().is_none() || self.etcd_member(node).is_some())
    }

    /// Whether etcd counts the node's vote, whatever state says of the node.
    pub(super) fn is_etcd_voter(&self, node: &NodeSnapshot) -> bool {
        let has_data = node.facts().is_some_and(|facts| facts.has_etcd_data);
        has_data && self.etcd_member(node).is_some_and(|member| !member.is_learner)
    }

    pub(super) fn is_healthy_in_etcd(&self, node: &NodeSnapshot) -> bool {
        let is_healthy = |membership: &Membership| {
            self.etcd_member(node).is_some_and(|member| !member.is_learner && membership.healthy.contains(&member.id))
        };
        self.membership().is_some_and(is_healthy)
    }

    /// The member through which etcd is changed. It may be one that leaves later.
    pub(super) fn etcd_gateway(&self, other_than: Option<&NodeSnapshot>) -> Result<&'a NodeSnapshot> {
        let is_usable = |node: &&NodeSnapshot| {
            node.inspection().is_some()
                && node.disposition != Disposition::Rebuilt
                && other_than.is_none_or(|other| other.name() != node.name())
                && self.is_etcd_member(node)
        };
        let members = self.snapshot.control_plane().filter(is_usable);
        // In a forecast there may be no member yet.
        let best = members.min_by_key(|node| !self.is_healthy_in_etcd(node)).or(self.snapshot.first_control_plane());
        best.context("no control-plane node answers")
    }
}

/// Fails early if no repair could give etcd a quorum.
pub(super) fn require_enough_members(cx: &Context, schedule: &Schedule) -> Result<()> {
    if schedule.is_forecast() || cx.membership().is_some() {
        return Ok(());
    }
    let silent = cx.passed_over.iter().filter(|(node, _)| node.is_control_plane());
    let silent: String = silent.map(|(_, reason)| format!("{reason}\n")).collect();
    if cx.snapshot.control_plane().all(|node| node.inspection().is_none()) {
        bail!(
            "{silent}no control-plane node of {} answers, so the fault may be in this machine's way to them. If they \
             are lost for good, `keelyard restore FILE` brings the cluster back on other machines",
            cx.spec().name
        );
    }
    if !cx.snapshot.control_plane().any(NodeSnapshot::has_etcd_data) {
        bail!(
            "{silent}no control-plane node of {} that answers has etcd's data. `keelyard restore FILE` brings the \
             cluster back from a backup; `keelyard delete` gives it up",
            cx.spec().name
        );
    }
    let is_voter = |node: &&NodeSnapshot| match cx.snapshot.etcd() {
        Some(etcd) => member_at(&etcd.membership, node.record.place.address).is_some_and(|member| !member.is_learner),
        None => node.record.stage == Stage::Joined,
    };
    let voters: Vec<_> = cx.snapshot.control_plane().filter(is_voter).collect();
    let left = voters.iter().filter(|node| node.facts().is_some_and(|facts| facts.has_etcd_data)).count();
    if left <= voters.len() / 2 {
        bail!(
            "{silent}etcd has lost quorum: only {left} of its {} members answer and have their data. Bring the others \
             back; if they are lost, {RECOVER}",
            voters.len()
        );
    }
    Ok(())
}

/// The step that guards a change to a member. If the snapshot already shows that it would fail, this refuses.
pub(super) fn guard(
    cx: &Context,
    schedule: &Schedule,
    node: &NodeSnapshot,
    change: etcd::Change,
    via: &NodeSnapshot,
) -> Result<Step> {
    let is_still_true = !schedule.is_forecast() && schedule.etcd_changes.is_empty();
    if let Some(etcd) = cx.snapshot.etcd()
        && is_still_true
        && let Err(refusal) = check_quorum(&etcd.membership, node.record.place.address, change)
    {
        refuse!("{refusal}");
    }
    Ok(Step::CheckQuorum { node: node.name().to_owned(), change, via: via.name().to_owned() })
}

/// The guard for a change of the node's static pods, if that restarts its member.
pub(super) fn guard_restart(cx: &Context, schedule: &Schedule, node: &NodeSnapshot) -> Result<Option<Step>> {
    match guard_restart_later(cx, schedule, node) {
        Some(_) => guard(cx, schedule, node, etcd::Change::Stop, node).map(Some),
        None => Ok(None),
    }
}

/// Like [`guard_restart`], but it leaves the verdict to the moment of the restart.
pub(super) fn guard_restart_later(cx: &Context, schedule: &Schedule, node: &NodeSnapshot) -> Option<Step> {
    let name = node.name();
    let restarts = schedule.is_disrupted_by(node, cx.desired.phases.only(&[Phase::Etcd]));
    restarts.then(|| Step::CheckQuorum { node: name.to_owned(), change: etcd::Change::Stop, via: name.to_owned() })
}

/// etcd takes no new member while it cannot reach an old one, or has a learner.
pub(super) fn drop_lost_members(cx: &Context, schedule: &mut Schedule) -> Result<()> {
    if cx.intent.rotates() || schedule.has_replaced_etcd() {
        return Ok(());
    }
    for node in cx.snapshot.control_plane() {
        let is_active = cx.active_control_plane().any(|active| active.name() == node.name());
        let has_lost_its_data = is_active && node.record.stage == Stage::Joined && !cx.is_etcd_member(node);
        let is_given_up = match cx.etcd_member(node) {
            Some(member) if member.is_learner => !is_active,
            Some(_) => {
                node.disposition == Disposition::Leaves && cx.intent.applies_spec() && !cx.is_healthy_in_etcd(node)
            }
            None => false,
        };
        if !has_lost_its_data && !is_given_up {
            continue;
        }
        let name = node.name().to_owned();
        let via = cx.etcd_gateway(Some(node))?.name().to_owned();
        let rejoin = RecordChange::SetStage { nodes: vec![name.clone()], stage: Stage::Joining };
        schedule.run([Step::RemoveEtcdMember { node: name.clone(), via }]);
        schedule.run((node.record.stage == Stage::Joined).then_some(Step::Save(rejoin)));
        schedule.etcd_changes.insert(name);
    }
    Ok(())
}

/// etcd stays read-only after it has run out of space, until it has room again and its alarm is disarmed.
pub(super) fn clear_alarms(cx: &Context, schedule: &mut Schedule) -> Result<()> {
    let is_out_of_space = cx.snapshot.etcd().is_some_and(|etcd| etcd.is_out_of_space);
    let is_its_job = cx.intent.applies_spec() || *cx.intent == Intent::Recover;
    if !is_out_of_space || !is_its_job || schedule.has_replaced_etcd() {
        return Ok(());
    }
    if cx.upgrading == Upgrading::Begins {
        let version = cx.snapshot.stored.spec.kubernetes.version;
        refuse!("etcd is out of space, and an upgrade needs to write; apply `version: {version}` first");
    }
    // The roll brings the new quota, if the spec has one.
    control_plane::roll(cx, schedule)?;

    let via = cx.etcd_gateway(None)?.name().to_owned();
    let quota = etcd::quota(&cx.spec().kubernetes.extra_args.etcd);
    let is_nearly_full = |node: &&NodeSnapshot| {
        node.facts()
            .and_then(|facts| facts.etcd.as_ref())
            .is_some_and(|etcd| etcd.db_size > quota / 10 * 8 || !etcd::has_room(etcd.db_size, quota))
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
