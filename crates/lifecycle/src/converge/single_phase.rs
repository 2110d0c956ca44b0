//! One phase, alone.

use anyhow::{Result, bail};
use keelyard_engine::Change;
use keelyard_kube::Kind;
use keelyard_node::phases::{self as phase, ON_NODES};
use keelyard_node::protocol::{Converge, Mode};

use super::run::{Node, Run};
use crate::access::Connection;
use crate::{refuse, together};

const ON_NODE_OBJECTS: [&str; 3] = [phase::REGISTER_NODE, phase::MARK_CONTROL_PLANE, phase::ANNOTATE_CRI_SOCKET];
const IN_THE_API: [&str; 4] = [phase::UPLOAD_CONFIG, phase::BOOTSTRAP_TOKEN, phase::CERT_ROTATION, phase::ADDONS];

impl Run<'_> {
    /// Runs the goal's phases, on one node or on all, and gives what they changed.
    pub async fn run_alone(&self, only_node: Option<&str>) -> Result<Vec<Change>> {
        let chosen: Vec<_> =
            self.nodes.iter().filter(|node| only_node.is_none_or(|name| node.name() == name)).collect();
        if chosen.is_empty() || chosen.iter().any(|node| !node.is_seen()) {
            refuse!("not every node that the phase is for is running; `keelyard apply` starts them");
        }
        let mut changes = Vec::new();
        if !self.only(ON_NODES).is_empty() {
            for node in &chosen {
                changes.extend(self.run_on_machine(node, only_node.is_some()).await?);
            }
        }
        if self.only(&ON_NODE_OBJECTS).is_empty() && self.only(&IN_THE_API).is_empty() {
            return Ok(changes);
        }

        let machines = self.nodes.iter().filter(|node| node.is_control_plane()).map(|node| node.remote.machine.clone());
        let api = Connection::to_any(machines, self.keys()?).await?;
        if !self.record().founded {
            self.note_founded(self.founder()?).await?;
        }
        let mark = async |node: &&Node| {
            let live = api.get(&Kind::NODE, "", node.name()).await?;
            if live.is_none() && !self.goal.phases.has(phase::REGISTER_NODE) {
                bail!("{} is not registered; run the phase {} first", node.name(), phase::REGISTER_NODE);
            }
            self.converge_node(&api, node, live).await
        };
        let is_marked = |node: &&&Node| {
            let others = self.only(&ON_NODE_OBJECTS).without(&[phase::MARK_CONTROL_PLANE]);
            !others.is_empty() || node.is_control_plane() && self.goal.phases.has(phase::MARK_CONTROL_PLANE)
        };
        changes.extend(together(chosen.iter().filter(is_marked).map(mark)).await?.into_iter().flatten());
        changes.extend(self.apply_system_objects(&api).await?);
        changes.extend(self.apply_addons(&api, &self.addons().await?).await?);
        Ok(changes)
    }

    async fn run_on_machine(&self, node: &Node, was_named: bool) -> Result<Vec<Change>> {
        self.upload(node).await?;
        let is_founder = !self.record().founded && self.founder()?.name() == node.name();
        let mut phases = self.goal.phases.clone();
        if !(is_founder || was_named || node.facts().has_etcd_data) {
            phases = phases.without(&[phase::ETCD]);
        }
        // A control plane that serves is rolled, so that the next node's turn comes only when this one is back.
        let is_whole = phases.covers(&[phase::ETCD]) || phases.has(phase::CONTROL_PLANE);
        let mode = match node.facts().control_plane_ready && is_whole {
            true => Mode::Roll { within: self.goal.tools.patience },
            false => Mode::Start,
        };
        if node.facts().etcd_ready {
            self.require_quorum_for_restart(node).await?;
        }
        let etcd = self.first_start(node).filter(|_| is_founder);
        self.carry_out_request(node, Converge { etcd, detect_afresh: true, ..self.request(node, phases, mode)? }).await
    }
}
