//! Replaces what has worn out: certificates, CAs and nodes. Each notes its aim in state, and then converges.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use jiff::Timestamp;
use keelyard_engine::{Action, Change};
use keelyard_kube::{Kind, Scope};
use keelyard_node::services::etcd;
use keelyard_spec::ManagedBy;

use crate::cluster::Stored;
use crate::converge::{Applied, Draft, Goal, is_ours};
use crate::keys::Rotation;
use crate::record::{NodeRecord, Stage};
use crate::{Cluster, refuse};

impl Cluster {
    /// Gives every node new certificates, whether or not the old ones have expired.
    pub async fn rotate_certificates(mut self) -> Result<Applied> {
        let _lock = self.lock("rotate certs").await?;
        self.require_settled()?;
        self.confirm(&format!("Renew the certificates of {}?", self.spec().name), self.on_every_node("certificates"))?;
        // Certificates tell their age in whole seconds.
        let now = Timestamp::now();
        tokio::time::sleep(
            Duration::from_secs(1) - Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into()),
        )
        .await;
        self.record.renew_before = Some(Timestamp::from_second(now.as_second() + 1)?);
        self.state.write(&self.record).await?;
        let stored = self.stored().await?;
        Draft::look(self.goal(&stored), self.record.clone()).await?.equip().await?.finish().await
    }

    /// Replaces all three CAs: every node trusts the new, then uses it, then stops trusting the old.
    /// With `keep_old` it stops before the last step, so that people can fetch new kubeconfigs; another call ends it.
    pub async fn rotate_authorities(mut self, keep_old: bool) -> Result<Applied> {
        let _lock = self.lock("rotate ca").await?;
        self.require_settled()?;
        let (mut keys, stored) = (self.keys().await?, self.stored().await?);
        // A node that missed a step would be shut out by the next.
        Draft::look(Goal { passes_over_unreachable: false, ..self.goal(&stored) }, self.record.clone()).await?;
        if keys.rotation.is_none() {
            let nodes = self.connect(&keys).await?.list(&Kind::NODE, &Scope::all()).await?;
            if let Some(guest) = nodes.iter().find(|node| !is_ours(node)) {
                let name = keelyard_kube::object::name(guest);
                refuse!(
                    "keelyard cannot give a new CA to {name}, which it did not add; delete that Node, and join it again afterwards"
                );
            }
        }
        let ending = if keep_old { "" } else { " Kubeconfigs that were made before will stop working." };
        self.confirm(&format!("Replace the CAs of {}?{ending}", self.spec().name), self.on_every_node("authorities"))?;
        if keys.rotation.is_none() {
            keys.rotate()?;
        }
        loop {
            let step = keys.rotation.context("no rotation is under way")?;
            self.state.write(&keys).await?;
            self.tools.step(match step {
                Rotation::TrustNew => "step 1 of 3: every node trusts the new CAs",
                Rotation::SignWithNew => "step 2 of 3: every node gets certificates from the new CAs",
                Rotation::DropOld => "step 3 of 3: no node trusts the old CAs",
            });
            let applied = self.converge_all(&stored).await?;
            if keep_old && step == Rotation::SignWithNew {
                return Ok(applied);
            }
            keys.rotate()?;
            if keys.rotation.is_none() {
                return self.state.write(&keys).await.map(|()| applied);
            }
        }
    }

    async fn converge_all(&mut self, stored: &Stored) -> Result<Applied> {
        self.reread().await?;
        let goal = Goal { passes_over_unreachable: false, ..self.goal(stored) };
        Draft::look(goal, self.record.clone()).await?.equip().await?.finish().await
    }

    /// Takes a node out of the cluster, dead or alive, wipes it, and has it join anew.
    pub async fn replace(mut self, given: &str) -> Result<Applied> {
        let _lock = self.lock("replace").await?;
        let node = self.named(given)?;
        let (name, is_control_plane) = (node.name(), node.is_control_plane());
        self.require_settled()?;
        let change = Change { disturbs: vec![name.to_owned()], ..Change::new(Action::Replace, "node", name) };
        if self.record.node(name).is_none() {
            self.confirm(&format!("Have the group of {name} start another machine, and end this one?"), vec![change])?;
            let stored = self.stored().await?;
            let goal = Goal { replacing: Some(name.to_owned()), ..self.goal(&stored) };
            return Draft::look(goal, self.record.clone()).await?.equip().await?.finish().await;
        }
        if self.spec().provider.cloud().is_some_and(|cloud| cloud.managed_by == ManagedBy::Terraform) {
            refuse!(
                "{name} is Terraform's: replace its machine with `apply -replace=…` there, then run `keelyard apply`"
            );
        }
        let (stored, mut condemned) = (self.stored().await?, self.record.clone());
        condemned.set_stage(name, Stage::Condemned);
        let run = Draft::look(self.goal(&stored), condemned.clone()).await?.equip().await?;
        let Ok(anchor) = run.anchor() else {
            refuse!(
                "no other running control-plane node has etcd's data; `keelyard restore FILE` rebuilds from a backup"
            );
        };
        for node in run.leaving.iter().filter(|node| is_control_plane && node.name() == name) {
            run.require_quorum_without(node, etcd::Change::Remove, anchor).await?;
        }
        self.confirm(&format!("Wipe {name}, and build it anew?"), vec![change])?;
        self.state.write(&condemned).await?;
        let silence = run.survey.unreachable.get(name).cloned();
        let applied = run.finish().await?;
        if let Some(cause) = silence.filter(|_| applied.short_of_ready.is_some()) {
            bail!(
                "{name} has left the cluster, but cannot be built anew: {cause}\nBring it back or name another host \
                 in the spec, and run `keelyard apply`."
            );
        }
        Ok(applied)
    }

    fn require_settled(&self) -> Result<()> {
        let name = &self.spec().name;
        if self.record.restoring {
            refuse!("a restore of {name} was cut off; run `keelyard restore` again");
        }
        if !self.record.founded {
            refuse!("{name} has never been up; `keelyard apply` finishes it");
        }
        Ok(())
    }

    fn on_every_node(&self, kind: &str) -> Vec<Change> {
        let change = |node: &NodeRecord| Change {
            disturbs: vec![node.name().to_owned()],
            ..Change::new(Action::Replace, kind, node.name())
        };
        self.nodes().map(change).collect()
    }
}
