//! `plan` and `apply`.

use anyhow::{Result, ensure};
use keelyard_engine::ClusterState;
use keelyard_protocol::{Phase, PhaseSelection};
use keelyard_spec::Spec;

use crate::describe::PlanSummary;
use crate::intent::Intent;
use crate::operation::Operation;
use crate::record::ClusterRecord;
use crate::runner::ApplyOutcome;
use crate::{CommandContext, LoadPurpose, LoadedSpec, artifacts, load, refuse};

#[derive(Clone, Debug, Default)]
pub struct ApplyOptions {
    /// Phases to leave out, with their sub-phases.
    pub skip_phases: Vec<String>,
    /// Stops before any machine is touched.
    pub only_infrastructure: bool,
    /// Allows the loss of local volumes.
    pub delete_volumes: bool,
    /// The pools that move to the newest image that their spec allows.
    pub update_images: Vec<String>,
}

impl ApplyOptions {
    /// What the spec must be loaded for.
    pub fn purpose(&self) -> LoadPurpose {
        let skips_addons =
            PhaseSelection::skipping(&self.skip_phases).is_ok_and(|phases| !phases.has(Phase::ListedAddons));
        if self.only_infrastructure || skips_addons { LoadPurpose::BuildWithoutAddons } else { LoadPurpose::Build }
    }
}

/// Returns what [`apply`] would do.
/// It takes no lock, and writes only to the cache and the nodes' copy of keelyard-node.
pub async fn plan(tools: &CommandContext, loaded: &LoadedSpec, options: &ApplyOptions) -> Result<PlanSummary> {
    let state = state_of(tools, loaded)?;
    operation(tools, &state, loaded, options)?.plan(record_for(&state, loaded).await?).await
}

/// Converges the cluster to its spec, and returns when it is Ready.
pub async fn apply(tools: &CommandContext, loaded: &LoadedSpec, options: &ApplyOptions) -> Result<ApplyOutcome> {
    let state = state_of(tools, loaded)?;
    let operation = operation(tools, &state, loaded, options)?;
    let _lock = state.lock("apply").await?;
    let question = format!("Apply this to {}?", loaded.blueprint.spec().name);
    operation.run(record_for(&state, loaded).await?, Some(&question)).await
}

/// Refuses a spec that has a pool for whose architecture there is no `keelyard-node`. It contacts no machine.
pub fn require_node_binaries(tools: &CommandContext, loaded: &LoadedSpec, options: &ApplyOptions) -> Result<()> {
    if options.only_infrastructure {
        return Ok(());
    }
    let nodes = artifacts::sample_nodes(loaded.blueprint.spec());
    nodes.iter().try_for_each(|node| artifacts::node_binary(tools, node.arch).map(drop))
}

pub(crate) fn state_of(tools: &CommandContext, loaded: &LoadedSpec) -> Result<ClusterState> {
    let spec = loaded.blueprint.spec();
    load::state(&spec.state, &spec.name, tools.passphrase.clone())
}

pub(crate) fn operation<'a>(
    tools: &'a CommandContext,
    state: &'a ClusterState,
    loaded: &'a LoadedSpec,
    options: &ApplyOptions,
) -> Result<Operation<'a>> {
    let phases = match PhaseSelection::skipping(&options.skip_phases) {
        Ok(phases) => phases,
        Err(unknown) => refuse!("{unknown}"),
    };
    let needs_secrets = options.purpose() == LoadPurpose::Build;
    ensure!(!(needs_secrets && loaded.may_have_placeholders), "the spec was not loaded with its secret values");
    require_cloud_pools(loaded.blueprint.spec(), &options.update_images)?;
    let intent = if options.only_infrastructure { Intent::Infrastructure } else { Intent::Apply };
    Ok(Operation {
        tools,
        state,
        blueprint: &loaded.blueprint,
        files: &loaded.files,
        phases,
        intent,
        may_delete_volumes: options.delete_volumes,
        update_images: options.update_images.iter().cloned().collect(),
        backup: None,
    })
}

fn require_cloud_pools(spec: &Spec, pools: &[String]) -> Result<()> {
    let provider = spec.provider.kind();
    if !pools.is_empty() && !provider.is_cloud() {
        refuse!("`--update-image` is for clouds, and provider `{provider}` has no machine images; leave it out");
    }
    if let Some(unknown) = pools.iter().find(|name| spec.pool(name).is_none()) {
        let known: Vec<_> = spec.pools.iter().map(|pool| pool.name.as_str()).collect();
        refuse!(
            "`--update-image` names the pool `{unknown}`, which is not in the spec; its pools are {}",
            known.join(", ")
        );
    }
    Ok(())
}

/// Returns the record in state, or a new one. Fails if the record has changed since the spec was loaded.
pub(crate) async fn record_for(state: &ClusterState, loaded: &LoadedSpec) -> Result<ClusterRecord> {
    let record = state.read::<ClusterRecord>().await?;
    let spec = loaded.blueprint.spec();
    // The state may have been moved, so its location is left out of the comparison.
    let with_current_location = |other: Spec| Spec { state: spec.state.clone(), ..other };
    let stored_now = record.as_ref().map(ClusterRecord::baseline_spec).map(with_current_location);
    let stored_at_load = loaded.previous.clone().map(with_current_location);
    if stored_now != stored_at_load {
        refuse!("another command changed {} while this one read the spec; run it again", state.name());
    }
    record.map_or_else(|| ClusterRecord::new(spec), Ok)
}
