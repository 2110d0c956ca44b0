//! etcd's membership, quorum and health.

use std::net::Ipv4Addr;

use anyhow::{Context as _, Result, bail};
use keelyard_model::node_files::etcd_peer_url;
use keelyard_protocol::Phase;
use keelyard_protocol::etcd::{self, EtcdHealth, EtcdMember, Membership};

use super::context::PlanContext;
use super::schedule::Schedule;
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::{MachineState, NodeAction, NodeSnapshot};
use crate::step::{RecordChange, Step};

pub const RECOVER: &str = "`keelyard recover` brings the cluster back from its most up-to-date member";

/// Fails if etcd would lose quorum through this change to the member at this address.
pub fn check_quorum(
    membership: &Membership,
    address: Ipv4Addr,
    change: etcd::MemberChange,
) -> Result<(), etcd::QuorumError> {
    let Some(member) = member_at(membership, address) else { return Ok(()) };
    // With fewer than three members any restart is an outage, which the plan has shown.
    let voters = membership.members.iter().filter(|member| !member.is_learner).count();
    if change == etcd::MemberChange::Stop && voters < 3 {
        return Ok(());
    }
    etcd::check_quorum(&membership.members, &membership.healthy, member.id, change)
}

/// Fails if an alarm keeps etcd from accepting writes although it has quorum.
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

fn member_at(membership: &Membership, address: Ipv4Addr) -> Option<&EtcdMember> {
    let url = etcd_peer_url(address);
    membership.members.iter().find(|member| member.has_peer_url(&url))
}

impl<'a> PlanContext<'a> {
    /// The members, if a quorum agrees on them.
    fn membership(&self) -> Option<&'a Membership> {
        self.snapshot.etcd().filter(|etcd| etcd.has_quorum).map(|etcd| &etcd.membership)
    }

    fn etcd_member(&self, node: &NodeSnapshot) -> Option<&'a EtcdMember> {
        member_at(self.membership()?, node.record.place.address)
    }

    /// Whether the node has joined and is still a member with its data, as far as can be told.
    pub(super) fn is_etcd_member(&self, node: &NodeSnapshot) -> bool {
        let has_data = match node.machine {
            MachineState::Inspected(_) => node.has_etcd_data(),
            _ => node.is_control_plane() && node.record.stage == NodeStage::Joined,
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

    /// Picks the node through whose member etcd is changed. That node may be removed later.
    pub(super) fn pick_etcd_member(&self, other_than: Option<&NodeSnapshot>) -> Result<&'a NodeSnapshot> {
        let is_usable = |node: &&NodeSnapshot| {
            node.inspection().is_some()
                && node.action != NodeAction::Rebuild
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
pub(super) fn require_enough_members(cx: &PlanContext, schedule: &Schedule) -> Result<()> {
    if schedule.is_forecast() || cx.membership().is_some() {
        return Ok(());
    }
    let unreachable = cx.skipped_nodes.iter().filter(|(node, _)| node.is_control_plane());
    let unreachable: String = unreachable.map(|(_, reason)| format!("{reason}\n")).collect();
    if cx.snapshot.control_plane().all(|node| node.inspection().is_none()) {
        bail!(
            "{unreachable}no control-plane node of {} answers, so the fault may be in this machine's way to them. If \
             they are lost for good, `keelyard restore FILE` brings the cluster back on other machines",
            cx.spec().name
        );
    }
    if !cx.snapshot.control_plane().any(NodeSnapshot::has_etcd_data) {
        bail!(
            "{unreachable}no control-plane node of {} that answers has etcd's data. `keelyard restore FILE` brings the \
             cluster back from a backup; `keelyard delete` gives it up",
            cx.spec().name
        );
    }
    let is_voter = |node: &&NodeSnapshot| match cx.snapshot.etcd() {
        Some(etcd) => member_at(&etcd.membership, node.record.place.address).is_some_and(|member| !member.is_learner),
        None => node.record.stage == NodeStage::Joined,
    };
    let voters: Vec<_> = cx.snapshot.control_plane().filter(is_voter).collect();
    let left = voters.iter().filter(|node| node.facts().is_some_and(|facts| facts.has_etcd_data)).count();
    if left <= voters.len() / 2 {
        bail!(
            "{unreachable}etcd has lost quorum: only {left} of its {} members answer and have their data. Bring the \
             others back; if they are lost, {RECOVER}",
            voters.len()
        );
    }
    Ok(())
}

/// Returns the step that checks the quorum before a change to a member.
/// Refuses if the snapshot shows that the check would fail.
pub(super) fn guard(
    cx: &PlanContext,
    schedule: &Schedule,
    node: &NodeSnapshot,
    change: etcd::MemberChange,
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

/// Returns the quorum check for a change of the node's static pods, if that change restarts its etcd member.
pub(super) fn guard_restart(cx: &PlanContext, schedule: &Schedule, node: &NodeSnapshot) -> Result<Option<Step>> {
    match guard_restart_later(cx, schedule, node) {
        Some(_) => guard(cx, schedule, node, etcd::MemberChange::Stop, node).map(Some),
        None => Ok(None),
    }
}

/// Like [`guard_restart`], but it never refuses: the quorum is checked only at the time of the restart.
pub(super) fn guard_restart_later(cx: &PlanContext, schedule: &Schedule, node: &NodeSnapshot) -> Option<Step> {
    let name = node.name();
    let restarts = schedule.is_disrupted_by(node, cx.desired.phases.only(&[Phase::Etcd]));
    restarts.then(|| Step::CheckQuorum {
        node: name.to_owned(),
        change: etcd::MemberChange::Stop,
        via: name.to_owned(),
    })
}

/// Removes lost members and abandoned learners, because etcd accepts no new member while it has either.
pub(super) fn drop_lost_members(cx: &PlanContext, schedule: &mut Schedule) -> Result<()> {
    if cx.intent.rotates() || schedule.has_replaced_etcd() {
        return Ok(());
    }
    for node in cx.snapshot.control_plane() {
        let is_active = cx.active_control_plane().any(|active| active.name() == node.name());
        let has_lost_its_data = is_active && node.record.stage == NodeStage::Joined && !cx.is_etcd_member(node);
        let is_given_up = match cx.etcd_member(node) {
            Some(member) if member.is_learner => !is_active,
            Some(_) => node.action == NodeAction::Remove && cx.intent.applies_spec() && !cx.is_healthy_in_etcd(node),
            None => false,
        };
        if !has_lost_its_data && !is_given_up {
            continue;
        }
        let name = node.name().to_owned();
        let via = cx.pick_etcd_member(Some(node))?.name().to_owned();
        let rejoin = RecordChange::SetStage { nodes: vec![name.clone()], stage: NodeStage::Joining };
        schedule.run([Step::RemoveEtcdMember { node: name.clone(), via }]);
        if node.record.stage == NodeStage::Joined {
            schedule.run([Step::Save(rejoin)]);
        }
        schedule.etcd_changes.insert(name);
    }
    Ok(())
}
