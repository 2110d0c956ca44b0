//! Takes nodes out of the cluster.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use keelyard_kube::object::holds;
use keelyard_kube::{Api, Kind, Kubelet, Scope};
use keelyard_node::phases::JOIN_SERVICE;
use keelyard_node::protocol::{Mode, Request};
use keelyard_node::services::etcd;

use super::run::{Node, Run, WIRING};
use crate::access::Connection;
use crate::record::Stage;
use crate::together;

impl Run<'_> {
    /// Removes the dead ones or the live ones, one at a time.
    pub async fn remove_leaving(&self, api: &Api, which: Kubelet) -> Result<()> {
        let mut leaving: Vec<_> =
            self.leaving.iter().filter(|node| node.is_seen() == (which == Kubelet::Alive)).collect();
        if leaving.is_empty() {
            return Ok(());
        }
        leaving.sort_by_key(|node| node.is_control_plane());
        // Or a pod would move from one of them to the next.
        together(leaving.iter().map(|node| api.cordon(node.name()))).await?;
        for node in leaving {
            self.evict(api, node, self.founder()?).await?;
            self.forget(node).await?;
        }
        // Workers that join are told the API servers' addresses too.
        let phases = self.only(&[WIRING, &[JOIN_SERVICE]].concat());
        let rewire = |node| self.carry_out(node, phases.clone(), Mode::Start, None);
        together(self.nodes.iter().map(rewire)).await.map(drop)
    }

    /// Leaves them as new nodes, for the next pass to make.
    pub async fn retire_condemned(&self) -> Result<()> {
        let anchor = self.anchor()?;
        let api = Connection::open(&*anchor.remote.machine, self.keys()?).await?;
        for node in self.leaving.iter().filter(|node| node.record.stage == Stage::Condemned) {
            self.evict(&api, node, anchor).await?;
            self.wipe(node).await?;
            self.note(|record| record.set_stage(node.name(), Stage::Joining)).await?;
        }
        Ok(())
    }

    async fn evict(&self, api: &Api, node: &Node, through: &Node) -> Result<()> {
        let name = node.name();
        if node.is_control_plane() {
            self.require_quorum_without(node, etcd::Change::Remove, through).await?;
        }
        self.step(format!("removing {name}"));
        let is_ready = api.get(&Kind::NODE, "", name).await?.is_some_and(|object| holds(&object, "Ready"));
        let kubelet = if node.is_seen() && is_ready { Kubelet::Alive } else { Kubelet::Dead };
        self.drain(api, name, kubelet).await?;
        if node.is_control_plane() {
            if kubelet == Kubelet::Alive
                && let Err(error) = node.remote.call::<()>(&Request::StandDown).await
            {
                self.goal.tools.warn(format!("{name} leaves without handing over: {error:#}"));
            }
            self.remove_member(node, through).await?;
        }
        api.delete(&Kind::NODE, "", name).await
    }

    pub async fn drain(&self, api: &Api, name: &str, kubelet: Kubelet) -> Result<()> {
        if kubelet == Kubelet::Alive {
            await_controllers(api).await;
        }
        let lost = api.pods_without_controller(name).await?;
        if !lost.is_empty() {
            self.goal
                .tools
                .warn(format!("these pods on {name} have no controller, and end for good: {}", lost.join(", ")));
        }
        self.goal.timeline.time(format!("drain {name}"), api.drain(name, self.goal.tools.patience, kubelet)).await
    }

    async fn wipe(&self, node: &Node) -> Result<()> {
        let removed = self.provider.remove(&node.record.place);
        let warnings = self.goal.timeline.time(format!("remove {}", node.name()), removed).await?;
        warnings.iter().for_each(|warning| self.goal.tools.warn(warning));
        Ok(())
    }

    pub async fn forget(&self, node: &Node) -> Result<()> {
        self.wipe(node).await?;
        self.note(|record| record.nodes.retain(|known| known.name() != node.name())).await
    }
}

/// After a restart the controller-manager has no leader for some 15 seconds, and Services would go on calling evicted
/// pods. Two renewals of its lease show one that has had time to start its controllers.
async fn await_controllers(api: &Api) {
    let (scope, mut renewals) = (Scope::namespace("kube-system").named("kube-controller-manager"), BTreeSet::new());
    let is_led = |found: &[serde_json::Value]| {
        renewals.extend(found.iter().map(|lease| lease["spec"]["renewTime"].to_string()));
        if found.is_empty() || renewals.len() > 2 { Ok(()) } else { Err(String::new()) }
    };
    // With leader election switched off, an old lease is never renewed.
    let _ = api.wait_for(&Kind::LEASE, &scope, Duration::from_secs(45), "a leader", is_led).await;
}
