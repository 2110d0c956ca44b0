//! The commands that change a cluster without a new spec. They use the last spec that was applied successfully.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::Change;
use keelyard_model::{Blueprint, BlueprintOptions, UserObjects};
use keelyard_protocol::{Phase, PhaseSelection};
use keelyard_spec::Spans;

use crate::files::SpecFiles;
use crate::intent::Intent;
use crate::operation::Operation;
use crate::reboot::NodeSelection;
use crate::runner::ApplyOutcome;
use crate::{Cluster, Downloader, load, refuse};

impl Cluster {
    /// Gives every node new certificates, whether or not the old ones have expired.
    pub async fn rotate_certificates(mut self) -> Result<ApplyOutcome> {
        let _lock = self.lock("rotate certs").await?;
        // A certificate's timestamps have whole seconds, so wait for the next second to tell new certificates from old
        // ones.
        let now = Timestamp::now();
        let elapsed_in_second = Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        tokio::time::sleep(Duration::from_secs(1) - elapsed_in_second).await;
        let intent = Intent::RotateCertificates { issued_before: Timestamp::from_second(now.as_second() + 1)? };
        self.maintain(intent, &format!("Renew the certificates of {}?", self.spec().name)).await
    }

    /// Replaces all three CAs: every node first trusts the new ones, then uses them, and then stops trusting the old
    /// ones. With `keep_old` it stops before the last step, so that users can fetch new kubeconfigs. A second call
    /// finishes the rotation.
    pub async fn rotate_cas(mut self, keep_old: bool) -> Result<ApplyOutcome> {
        let _lock = self.lock("rotate ca").await?;
        let ending = if keep_old { "" } else { " Kubeconfigs that were made before will stop working." };
        self.maintain(Intent::RotateCa { keep_old }, &format!("Replace the CAs of {}?{ending}", self.spec().name)).await
    }

    /// Removes a node from the cluster, whether or not it is reachable, wipes it, and joins it again.
    pub async fn replace(mut self, given: &str, delete_volumes: bool) -> Result<ApplyOutcome> {
        let _lock = self.lock("replace").await?;
        let name = self.named(given)?.name();
        let question = match self.record.node(name) {
            Some(_) => format!("Wipe {name}, and rebuild it?"),
            None => format!("Have the group of {name} start another machine, and terminate this one?"),
        };
        self.run_allowing(Intent::Replace(name.to_owned()), maintenance_phases(), Some(&question), delete_volumes).await
    }

    /// Recovers a cluster that has lost etcd's quorum, from its most up-to-date member.
    pub async fn recover(mut self) -> Result<ApplyOutcome> {
        let _lock = self.lock("recover").await?;
        self.maintain(Intent::Recover, &format!("Recover {} from its most up-to-date etcd member?", self.spec().name))
            .await
    }

    /// Drains, reboots and awaits these nodes and the nodes of these pools, or all nodes if both lists are empty.
    pub async fn reboot(mut self, nodes: &[String], pools: &[String]) -> Result<ApplyOutcome> {
        let _lock = self.lock("reboot").await?;
        let selection = self.select(nodes, pools)?;
        if let Some(power) = self.provider.power() {
            for node in self.nodes().filter(|node| selection.includes(&node.place.node)) {
                if let Some(why) = power.why_not_rebootable(node.name())? {
                    refuse!("{} would not come back from a reboot: {why}", node.name());
                }
            }
        }
        let question = format!("Reboot these nodes of {}?", self.spec().name);
        self.run(Intent::Reboot(selection), PhaseSelection::default(), Some(&question)).await
    }

    fn select(&self, nodes: &[String], pools: &[String]) -> Result<NodeSelection> {
        let spec = self.record.spec_for_repairs();
        if let Some(unknown) = pools.iter().find(|name| spec.pool(name).is_none()) {
            let known: Vec<_> = spec.pools.iter().map(|pool| pool.name.as_str()).collect();
            refuse!("cluster {} has no pool `{unknown}`; it has {}", spec.name, known.join(", "));
        }
        let nodes = nodes.iter().map(|given| Ok(self.named(given)?.name().to_owned())).collect::<Result<_>>()?;
        Ok(NodeSelection { nodes, pools: pools.iter().cloned().collect() })
    }

    /// Runs one phase, on one node or on all, and returns what it changed.
    pub async fn run_phase(mut self, phase: &str, node: Option<&str>) -> Result<Vec<Change>> {
        let phases = match PhaseSelection::named(phase) {
            Ok(phases) => phases,
            Err(unknown) => refuse!("{unknown}"),
        };
        let node = node.map(|given| self.named(given)).transpose()?.map(|node| node.name().to_owned());
        let _lock = self.lock("phase run").await?;
        Ok(self.run(Intent::RunPhase { node }, phases, None).await?.changes)
    }

    pub(crate) async fn allow_unmanaged_nodes(&mut self) -> Result<()> {
        let _lock = self.lock("token").await?;
        self.run(Intent::AllowUnmanagedNodes, PhaseSelection::all().only(&[Phase::KubeProxy]), None).await.map(drop)
    }

    async fn maintain(&self, intent: Intent, question: &str) -> Result<ApplyOutcome> {
        self.run(intent, maintenance_phases(), Some(question)).await
    }

    pub(crate) fn blueprint_without_addons(&self) -> Result<Blueprint> {
        let options = if self.record.rehearsal { BlueprintOptions::REHEARSAL } else { BlueprintOptions::default() };
        let spec = self.record.spec_for_repairs();
        let blueprint = Blueprint::with_options(&spec, &Spans::none(), UserObjects::new(), options)?;
        Ok(blueprint.with_addon_flows(&self.record.addon_flows))
    }

    pub(crate) async fn run(
        &self,
        intent: Intent,
        phases: PhaseSelection,
        question: Option<&str>,
    ) -> Result<ApplyOutcome> {
        self.run_allowing(intent, phases, question, false).await
    }

    async fn run_allowing(
        &self,
        intent: Intent,
        phases: PhaseSelection,
        question: Option<&str>,
        may_delete_volumes: bool,
    ) -> Result<ApplyOutcome> {
        let blueprint = if phases.has(Phase::ListedAddons) {
            let downloader = Downloader::of(&self.tools);
            load::load_stored(&self.spec().state, &self.spec().name, load::LoadPurpose::Build, &downloader)
                .await?
                .blueprint
        } else {
            self.blueprint_without_addons()?
        };
        let files: SpecFiles = self.state.read().await?.unwrap_or_default();
        let operation = Operation {
            tools: &self.tools,
            state: &self.state,
            blueprint: &blueprint,
            files: &files,
            phases,
            intent,
            may_delete_volumes,
            update_images: Default::default(),
            backup: None,
        };
        operation.run(self.record.clone(), question).await
    }
}

/// The add-ons that the spec lists are left alone, because their files may not be on this machine.
fn maintenance_phases() -> PhaseSelection {
    PhaseSelection::all().without(&[Phase::ListedAddons])
}
