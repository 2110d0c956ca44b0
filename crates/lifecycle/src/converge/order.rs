//! The order of a run.

use anyhow::{Result, ensure};
use futures::future::try_join3;
use keelyard_kube::Kubelet;
use keelyard_node::phases::{self as phase, ON_NODES};
use keelyard_node::protocol::Mode;

use super::run::{Node, Run, names};
use super::{Applied, Draft};
use crate::access::Connection;
use crate::record::Stage;
use crate::together;

/// Without any of these, a new cluster has no API.
const FOR_AN_API: &[&str] = &[
    phase::INSTALL,
    phase::API_PROXY,
    phase::RUNTIME,
    phase::IMAGES,
    phase::CERTS,
    phase::KUBELET_CONF,
    phase::ETCD,
    phase::API_SERVER,
    phase::KUBELET_START,
];

impl Run<'_> {
    /// Makes every change, and waits until the cluster is Ready.
    pub async fn finish(mut self) -> Result<Applied> {
        self.make_machines().await?;
        self.set_up().await
    }

    /// All that comes after the machines.
    pub async fn set_up(self) -> Result<Applied> {
        self.supply().await?;
        if !self.record().founded {
            return self.found().await;
        }
        self.require_etcd_data()?;
        tokio::join!(self.make_quiet_changes(), self.keep_retiring_alive()).0?;
        self.mend_control_plane().await?;
        if self.leaving.iter().any(|node| node.record.stage == Stage::Condemned) {
            self.retire_condemned().await?;
            return self.look_again().await?.finish_again().await;
        }
        self.change_control_plane().await?;
        if self.roster.is_none() {
            let again = self.look_again().await?;
            ensure!(again.roster.is_some(), "the Kubernetes API does not answer, so the workers are left as they are");
            return again.finish_again().await;
        }

        let api = self.connect().await?;
        let addons = self.configure(&api).await?;
        self.renew_offer().await?;
        self.start_kubelets().await?;
        // No DaemonSet is rolled out while a dead node counts.
        self.remove_leaving(&api, Kubelet::Dead).await?;
        self.annotate_nodes(&api).await?;
        if self.record().upgrade.is_some() {
            self.await_addons(&api, &addons).await?;
        }
        self.roll_kubelets(&api).await?;
        self.roll_groups(&api).await?;
        self.remove_leaving(&api, Kubelet::Alive).await?;
        let applied = self.conclude(&api, &addons).await?;
        match self.next_outdated() {
            // Only from a cluster that is Ready, and so one at a time.
            Some(node) if applied.short_of_ready.is_none() => {
                self.note(|record| record.set_stage(node.name(), Stage::Condemned)).await?;
                self.look_again().await?.finish_again().await
            }
            _ => Ok(applied),
        }
    }

    async fn look_again(&self) -> Result<Self> {
        Draft::look(self.goal.clone(), self.record()).await?.equip().await
    }

    async fn finish_again(self) -> Result<Applied> {
        Ok(Applied { changed_anything: true, ..Box::pin(self.finish()).await? })
    }

    /// The control plane's come first.
    fn next_outdated(&self) -> Option<&Node> {
        self.nodes
            .iter()
            .filter(|node| self.survey.outdated.contains(node.name()))
            .min_by_key(|node| !node.is_control_plane())
    }

    /// Nothing runs yet that could be disturbed, so everything starts at once.
    async fn found(&self) -> Result<Applied> {
        for node in &self.leaving {
            self.forget(node).await?;
        }
        let founder = self.founder()?;
        self.step(format!("setting up {}", names(&self.nodes)));
        let everything = self.only(ON_NODES).without(&[phase::TIDY]);
        // Others are members already if an earlier run failed after they had joined.
        let starts_now = |node: &Node| node.name() == founder.name() || node.is_member();
        let set_up = async |node: &Node| match starts_now(node) {
            true => self.carry_out(node, everything.clone(), Mode::Start, self.first_start(node)).await,
            false => {
                self.carry_out(node, everything.without(&[phase::ETCD, phase::CONTROL_PLANE]), Mode::Start, None).await
            }
        };
        // Containers may share their processors, and everything waits for the first API server.
        let can_wait = |node: &&Node| !starts_now(node) && node.facts().conditions.in_container;
        let (second, first): (Vec<_>, Vec<_>) = self.nodes.iter().partition(can_wait);
        together(first.into_iter().map(set_up)).await?;
        together(second.into_iter().map(set_up)).await?;
        if !self.goal.phases.covers(FOR_AN_API) {
            let why = "The phases that were left out leave the cluster without an API.";
            return Ok(Applied { short_of_ready: Some(why.into()), changed_anything: true, ..Applied::default() });
        }

        self.step("waiting for the control plane");
        let api = Connection::direct(&*founder.remote.machine, self.keys()?).await?;
        let configured = async {
            self.await_api(&api).await?;
            self.note_founded(founder).await?;
            self.configure(&api).await
        };
        // The node can tell why a control plane does not come up, and knows it long before a deadline would.
        let watched =
            together(self.nodes.iter().filter(|node| starts_now(node)).map(|node| self.await_control_plane(node)));
        let (addons, _, ()) = try_join3(configured, watched, self.join_members(founder)).await?;
        self.conclude(&api, &addons).await
    }

    pub async fn note_founded(&self, founder: &Node) -> Result<()> {
        self.note(|record| {
            record.founded = true;
            record.set_stage(founder.name(), Stage::Settled);
        })
        .await
    }

    /// All that interrupts no pod, on every node at once.
    async fn make_quiet_changes(&self) -> Result<()> {
        let quiet = async |node: &Node| {
            let mut phases = self.only(&[phase::PREFLIGHT, phase::MACHINE]);
            if node.is_disturbed_by(&[phase::RUNTIME]) {
                phases = phases.without(&[phase::RUNTIME]);
            }
            match node.pending(&[phase::MACHINE]).is_empty() {
                true => Ok(()),
                false => self.carry_out(node, phases, Mode::Start, None).await,
            }
        };
        // Those that leave must let in whoever takes over from them.
        let rewire = |node| self.change(node, super::run::WIRING, Mode::Start);
        let (staying, _) =
            tokio::join!(together(self.nodes.iter().map(quiet)), together(self.leaving.iter().map(rewire)));
        staying.map(drop)
    }

    pub async fn connect(&self) -> Result<Connection> {
        Connection::open(&*self.founder()?.remote.machine, self.keys()?).await
    }

    async fn configure(&self, api: &Connection) -> Result<Vec<keelyard_addons::Addon>> {
        let addons = self.addons().await?;
        // A DaemonSet that is made before the Nodes would count as rolled out on none.
        let registered = async {
            self.goal.timeline.time("register the nodes", self.register_nodes(api)).await?;
            self.apply_addons(api, &addons).await
        };
        futures::future::try_join(registered, self.apply_system_objects(api)).await?;
        Ok(addons)
    }

    async fn conclude(&self, api: &Connection, addons: &[keelyard_addons::Addon]) -> Result<Applied> {
        let user_files = self.write_user_files()?;
        self.prune_addons(api, addons).await?;
        let short_of_ready = self.await_ready(api, addons).await?;
        let is_whole = self.survey.unreachable.keys().all(|name| self.leaving.iter().any(|node| node.name() == name))
            && self.goal.phases.covers(ON_NODES);
        self.note(|record| {
            for node in self.nodes.iter().filter(|node| !node.is_control_plane()) {
                record.set_stage(node.name(), Stage::Settled);
            }
            if is_whole {
                (record.upgrade, record.renew_before) = (None, None);
            }
        })
        .await?;
        if is_whole && short_of_ready.is_none() {
            let outdated = self.nodes.iter().filter(|node| node.was_changed.get() && node.facts().has_kubelet);
            together(outdated.map(|node| self.carry_out(node, self.only(&[phase::TIDY]), Mode::Start, None))).await?;
        }
        if let Some(cloud) = self.provider.infrastructure().filter(|_| is_whole && self.next_outdated().is_none()) {
            self.goal.timeline.time("delete what is no longer needed", cloud.tidy(self.goal.tools.progress())).await?;
        }
        Ok(Applied { short_of_ready, changed_anything: self.changed_anything.get(), user_files, timings: Vec::new() })
    }
}
