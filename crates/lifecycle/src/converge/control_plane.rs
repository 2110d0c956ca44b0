//! Founds, mends, grows and rolls the control plane, without ever risking etcd's quorum.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelyard_model::node_files::{EtcdStart, etcd_peer_url};
use keelyard_node::phases as phase;
use keelyard_node::protocol::{Membership, Mode, Request};
use keelyard_node::services::etcd::{self, Member};
use keelyard_provider::Exited;

use super::run::{Node, Run, names};
use crate::record::{Stage, Upgrade};
use crate::{refuse, together};

const CREDENTIALS: [&str; 2] = [phase::CERTS, phase::KUBECONFIG];
const STATIC_PODS: [&str; 2] = [phase::ETCD, phase::CONTROL_PLANE];
const ROLLED: [&str; 4] = [phase::CERTS, phase::KUBECONFIG, phase::ETCD, phase::CONTROL_PLANE];

impl Node {
    /// Whether it was a full member of etcd, with its data, when the run began.
    pub fn is_member(&self) -> bool {
        self.is_control_plane() && self.record.stage == Stage::Settled && self.facts().has_etcd_data
    }

    fn member_in<'m>(&self, membership: &'m Membership) -> Option<&'m Member> {
        membership.members.iter().find(|member| member.has_peer_url(&etcd_peer_url(self.record.place.address)))
    }
}

impl Run<'_> {
    /// The first control-plane node that stays: a member, if any is.
    pub fn founder(&self) -> Result<&Node> {
        let control_plane = || self.nodes.iter().filter(|node| node.is_control_plane());
        control_plane()
            .find(|node| node.is_member())
            .or(control_plane().next())
            .context("no control-plane node answers")
    }

    pub fn first_start(&self, founder: &Node) -> Option<EtcdStart> {
        (!founder.facts().has_etcd_data).then(|| EtcdStart::alone(&self.settings(founder)))
    }

    /// The member through which etcd is changed.
    pub fn anchor(&self) -> Result<&Node> {
        self.nodes.iter().chain(&self.leaving).find(|node| node.is_member()).with_context(|| {
            format!(
                "no control-plane node of {} that answers has etcd's data. `keelyard restore FILE` brings the cluster \
                 back from a backup; `keelyard delete` gives it up",
                self.spec().name
            )
        })
    }

    pub fn require_etcd_data(&self) -> Result<()> {
        self.anchor().map(drop)
    }

    fn roll_mode(&self) -> Mode {
        Mode::Roll { within: self.goal.tools.patience }
    }

    pub async fn await_control_plane(&self, node: &Node) -> Result<()> {
        if !self.goal.phases.covers(&ROLLED) {
            return Ok(());
        }
        let request = Request::AwaitControlPlane { within: self.goal.tools.patience };
        self.goal
            .timeline
            .time(format!("wait for the control plane on {}", node.name()), node.remote.call(&request))
            .await
    }

    /// Members whose etcd is down have nothing to lose, and may need each other for a quorum, so they start together.
    pub async fn mend_control_plane(&self) -> Result<()> {
        let down: Vec<_> =
            self.nodes.iter().filter(|node| node.is_member() && !node.facts().control_plane_ready).collect();
        if down.is_empty() {
            return Ok(());
        }
        self.step(format!("waiting for the control plane on {}", names(down.iter().copied())));
        let upgrade = self.record().upgrade;
        if let Some(Upgrade { from, committed: false }) = upgrade {
            let waited = together(down.iter().map(|node| self.await_control_plane(node))).await;
            let hint = || format!("an upgrade needs a healthy control plane; apply `version: {from}` first");
            return waited.map(drop).with_context(hint);
        }
        let mend = async |node: &Node| {
            // In an upgrade, kubelet's turn comes only after the last API server's.
            let kubelet = if upgrade.is_none() { &[phase::RUNTIME, phase::KUBELET_START][..] } else { &[] };
            self.change(node, &[&CREDENTIALS, kubelet].concat(), Mode::Start).await?;
            let rolled = self.carry_out(node, self.only(&STATIC_PODS), self.roll_mode(), None).await;
            rolled.with_context(|| format!("if {0} is beyond repair, `keelyard replace {0}` rebuilds it", node.name()))
        };
        let (voting, silent): (Vec<_>, Vec<_>) = down.into_iter().partition(|node| node.facts().etcd_ready);
        together(silent.into_iter().map(mend)).await?;
        for node in voting {
            self.require_quorum_for_restart(node).await?;
            mend(node).await?;
        }
        Ok(())
    }

    pub async fn change_control_plane(&self) -> Result<()> {
        // A new member brings the new kubelet, so in an upgrade it comes last. Otherwise it makes a roll safer.
        if self.record().upgrade.is_some() {
            self.roll_control_plane().await?;
        }
        self.drop_lost_members().await?;
        self.join_members(self.anchor()?).await?;
        self.roll_control_plane().await
    }

    /// etcd takes no new member while it cannot reach an old one, or has a learner.
    async fn drop_lost_members(&self) -> Result<()> {
        let is_lost =
            |node: &&Node| node.is_control_plane() && node.record.stage == Stage::Settled && !node.is_member();
        let was_given_up = |node: &&Node| node.is_control_plane() && !node.is_member();
        for node in self.nodes.iter().filter(is_lost).chain(self.leaving.iter().filter(was_given_up)) {
            self.remove_member(node, self.anchor()?).await?;
            self.note(|record| record.set_stage(node.name(), Stage::Joining)).await?;
        }
        Ok(())
    }

    pub async fn remove_member(&self, node: &Node, through: &Node) -> Result<()> {
        let (name, address) = (node.name().to_owned(), node.record.place.address);
        through.remote.call(&Request::RemoveMember { name, address }).await
    }

    pub async fn require_quorum_for_restart(&self, node: &Node) -> Result<()> {
        match node.is_disturbed_by(&[phase::ETCD]) {
            true => self.require_quorum_without(node, etcd::Change::Stop, node).await,
            false => Ok(()),
        }
    }

    /// Refuses to stop or remove a member that the others cannot do without.
    pub async fn require_quorum_without(&self, node: &Node, change: etcd::Change, through: &Node) -> Result<()> {
        let membership: Membership = through.remote.call(&Request::Members).await.context(
            "etcd cannot tell who its members are. If most of them are lost, `keelyard restore FILE` brings the \
             cluster back",
        )?;
        let Some(member) = node.member_in(&membership) else { return Ok(()) };
        // With fewer than three, any restart is an outage, which the plan has shown.
        if matches!(change, etcd::Change::Stop) && membership.members.len() < 3 {
            return Ok(());
        }
        match etcd::quorum(&membership.members, &membership.healthy, member.id, change) {
            Err(refusal) if self.changed_anything.get() => bail!(refusal),
            Err(refusal) => refuse!("{refusal}"),
            Ok(()) => Ok(()),
        }
    }

    /// One learner at a time. Each starts its API server while the next one joins.
    pub async fn join_members(&self, anchor: &Node) -> Result<()> {
        let is_joining = |node: &&Node| node.is_control_plane() && !node.is_member() && node.name() != anchor.name();
        let joining: Vec<_> = self.nodes.iter().filter(is_joining).collect();
        if !self.goal.phases.covers(&[phase::ETCD, phase::KUBELET_START]) {
            return Ok(());
        }
        for node in &joining {
            self.step(format!("adding {} to the control plane", node.name()));
            self.goal.timeline.time(format!("join etcd on {}", node.name()), self.join_etcd(node, anchor)).await?;
            self.carry_out(node, self.only(&[phase::CONTROL_PLANE]), Mode::Start, None).await?;
            self.note(|record| record.set_stage(node.name(), Stage::Settled)).await?;
        }
        together(joining.into_iter().map(|node| self.await_control_plane(node))).await.map(drop)
    }

    async fn join_etcd(&self, node: &Node, anchor: &Node) -> Result<()> {
        let (name, address) = (node.name().to_owned(), node.record.place.address);
        let rest = [&CREDENTIALS[..], &[phase::RUNTIME, phase::KUBELET_START, phase::ANNOTATE_CRI_SOCKET]].concat();
        self.change(node, &rest, Mode::Start).await?;
        // An earlier run may have been cut off anywhere in here.
        if node.facts().has_kubelet {
            self.await_control_plane(anchor).await?;
            let membership: Membership = anchor.remote.call(&Request::Members).await?;
            if node.facts().has_etcd_data && node.member_in(&membership).is_some_and(|member| !member.is_learner) {
                return self.change(node, &[phase::ETCD], Mode::Start).await;
            }
            node.remote.call::<()>(&Request::SetDataAside).await?;
        }
        let start = anchor.remote.call(&Request::AddMember { name, address }).await?;
        self.carry_out(node, self.only(&[phase::ETCD]), Mode::Start, Some(start)).await?;
        let promoted = anchor.remote.call::<()>(&Request::PromoteMember { address }).await;
        if promoted.is_err() {
            // The learner knows why it does not run.
            node.remote.call::<()>(&Request::AwaitControlPlane { within: Duration::ZERO }).await?;
        }
        promoted
    }

    async fn roll_control_plane(&self) -> Result<()> {
        for node in self.nodes.iter().filter(|node| node.is_member() && !node.pending(&ROLLED).is_empty()) {
            self.require_quorum_for_restart(node).await?;
            let begins_upgrade = self.record().upgrade.is_some_and(|upgrade| !upgrade.committed);
            if begins_upgrade {
                self.back_up_before_upgrade().await?;
                self.commit_upgrade(true).await?;
            }
            self.step(format!("updating the control plane on {}", node.name()));
            let rolled = self.change(node, &ROLLED, self.roll_mode()).await;
            // If the node itself reports the failure, it has put the old version back.
            if begins_upgrade && rolled.as_ref().is_err_and(|error| error.is::<Exited>()) {
                self.commit_upgrade(false).await?;
            }
            rolled?;
        }
        Ok(())
    }

    async fn commit_upgrade(&self, committed: bool) -> Result<()> {
        self.note(|record| record.upgrade.iter_mut().for_each(|upgrade| upgrade.committed = committed)).await
    }

    async fn back_up_before_upgrade(&self) -> Result<()> {
        if !self.goal.phases.has(phase::BACKUPS) {
            return Ok(());
        }
        let failed = "the backup before the upgrade failed; mend `backups.to`, or use `--skip-phases backups`";
        let anchor = self.anchor()?;
        let location: String = anchor
            .remote
            .call(&Request::StoreBackup { to: self.spec().backups.to.to_string() })
            .await
            .context(failed)?;
        self.step(format!("backed up to {location} on {}", anchor.name()));
        Ok(())
    }
}
