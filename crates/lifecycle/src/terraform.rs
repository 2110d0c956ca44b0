//! `render terraform`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use keelyard_cloud::ExportLookup;
use keelyard_cloud::terraform::ExportDirectory;
use keelyard_spec::ManagedBy;

use crate::apply::{record_for, state_of};
use crate::live::{KeyRing, desired_cloud_state, store_files};
use crate::record::ClusterRecord;
use crate::{CommandContext, LoadedSpec, providers, refuse};

/// Writes the cluster's cloud resources to a directory as a Terraform module, and returns the files' names.
///
/// The module contains the cluster's id and keys, so they are written to state now. Nothing in the cloud changes.
pub async fn render_terraform(
    tools: &CommandContext,
    loaded: &LoadedSpec,
    directory: &Path,
    lookup: ExportLookup,
) -> Result<Vec<String>> {
    let spec = loaded.blueprint.spec();
    let Some(cloud) = spec.provider.cloud() else {
        refuse!("Terraform files are for clouds; on `{}` there is nothing for them to make", spec.provider.kind());
    };
    if lookup == ExportLookup::Import && loaded.previous.is_none() {
        refuse!("there is no cluster {} in {} to import; leave `--import` out", spec.name, spec.state);
    }
    let state = state_of(tools, loaded)?;
    let _lock = state.lock("render terraform").await?;
    let record = record_for(&state, loaded).await?;
    require_no_removed_nodes(&record, loaded)?;
    warn_of_dropped_groups(tools, &record, spec);
    let keys = KeyRing::open(&state, &record, None, tools).await?;
    let desired = desired_cloud_state(tools, &loaded.blueprint, &record, &*keys.get()?);
    let exporter = providers::exporter(&state, spec, &record, desired)?;
    let directory = match ExportDirectory::check(directory, &spec.name, &record.id, exporter.export(lookup).await?) {
        Ok(directory) => directory,
        Err(error) => refuse!("{error:#}"),
    };
    // An initialized cluster keeps the spec that was last applied.
    if !record.initialized {
        state.write(&ClusterRecord { spec: spec.clone(), ..record }).await?;
        keys.store(None).await?;
        store_files(&state, &loaded.files).await?;
    }
    exporter.save_choices().await?;
    if cloud.managed_by != ManagedBy::Terraform {
        let field = format!("provider.{}.managedBy", spec.provider.kind());
        tools.warn(format!(
            "set `{field}: terraform` before you apply these files, or both tools change the same resources"
        ));
    }
    directory.write()
}

fn warn_of_dropped_groups(tools: &CommandContext, record: &ClusterRecord, spec: &keelyard_spec::Spec) {
    if !record.initialized || !spec.provider.kind().has_scaling_groups() {
        return;
    }
    let former = record.baseline_spec();
    for was in former.pools.iter().filter(|pool| pool.role == keelyard_spec::Role::Worker) {
        if spec.pool(&was.name).is_none_or(|now| was.zones.iter().any(|zone| !now.zones.contains(zone))) {
            tools.warn(format!(
                "pool {} is gone or has lost a zone, and Terraform terminates such workers undrained; add their \
                 successors in an earlier step, and drain them with kubectl",
                was.name
            ));
        }
    }
}

/// Terraform would terminate the machines of removed nodes without a drain, which could also cost etcd its quorum.
fn require_no_removed_nodes(record: &ClusterRecord, loaded: &LoadedSpec) -> Result<()> {
    let spec = loaded.blueprint.spec();
    let was = [record.spec.nodes(), record.latest_spec().nodes()].concat();
    let now = spec.nodes();
    let is_single = |role| !spec.provider.kind().has_scaling_groups() || role == keelyard_spec::Role::ControlPlane;
    let removed = was.iter().filter(|node| is_single(node.role) && now.iter().all(|other| other.name != node.name));
    let removed: BTreeSet<_> = removed.map(|node| node.name.as_str()).collect();
    if record.initialized && !removed.is_empty() {
        refuse!(
            "{} must leave the cluster before Terraform terminates a machine; run `keelyard apply` first",
            Vec::from_iter(removed).join(", ")
        );
    }
    Ok(())
}
