//! `render terraform`.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Result;
use keelyard_cloud::Inquiry;
use keelyard_cloud::terraform::Folder;
use keelyard_spec::ManagedBy;

use crate::apply::{record_for, state_of};
use crate::live::{KeyRing, cloud_aim, store_files};
use crate::record::Record;
use crate::{Loaded, Tools, providers, refuse};

/// Writes the cluster's cloud resources to a folder as a Terraform module, and gives the files' names.
///
/// The cluster's id and keys are part of it, so state gets them now. Nothing in the cloud changes.
pub async fn render_terraform(tools: &Tools, loaded: &Loaded, folder: &Path, inquiry: Inquiry) -> Result<Vec<String>> {
    let spec = loaded.blueprint.spec();
    let Some(cloud) = spec.provider.cloud() else {
        refuse!("Terraform files are for clouds; on `{}` there is nothing for them to make", spec.provider.kind());
    };
    if inquiry == Inquiry::Existing && loaded.previous.is_none() {
        refuse!("there is no cluster {} in {} to import; leave `--import` out", spec.name, spec.state);
    }
    let state = state_of(tools, loaded)?;
    let _lock = state.lock("render terraform").await?;
    let record = record_for(&state, loaded).await?;
    require_no_leavers(&record, loaded)?;
    warn_of_dropped_groups(tools, &record, spec);
    let keys = KeyRing::open(&state, &record, None, tools).await?;
    let aim = cloud_aim(tools, &loaded.blueprint, &record, &*keys.get()?);
    let exporter = providers::exporter(&state, spec, &record, aim)?;
    let folder = match Folder::check(folder, &spec.name, &record.id, exporter.export(inquiry).await?) {
        Ok(folder) => folder,
        Err(error) => refuse!("{error:#}"),
    };
    // The spec of a cluster that runs is the one that was last applied.
    if !record.initialized {
        state.write(&Record { spec: spec.clone(), ..record }).await?;
        keys.store(None).await?;
        store_files(&state, &loaded.files).await?;
    }
    exporter.keep_choices().await?;
    if cloud.managed_by != ManagedBy::Terraform {
        let field = format!("provider.{}.managedBy", spec.provider.kind());
        tools.warn(format!(
            "set `{field}: terraform` before you apply these files, or both tools change the same resources"
        ));
    }
    folder.write()
}

fn warn_of_dropped_groups(tools: &Tools, record: &Record, spec: &keelyard_spec::Spec) {
    let former = record.spec_to_follow();
    let groups = former.pools.iter().filter(|pool| pool.role == keelyard_spec::Role::Worker);
    for was in groups.filter(|_| record.initialized && spec.provider.kind().has_groups()) {
        if spec.pool(&was.name).is_none_or(|now| was.zones.iter().any(|zone| !now.zones.contains(zone))) {
            tools.warn(format!(
                "pool {} is gone or has lost a zone, and Terraform ends such workers undrained; add their \
                 successors in an earlier step, and drain them with kubectl",
                was.name
            ));
        }
    }
}

/// Terraform would end their machines undrained, and with them etcd's quorum.
fn require_no_leavers(record: &Record, loaded: &Loaded) -> Result<()> {
    let spec = loaded.blueprint.spec();
    let was = [record.spec.nodes(), record.latest_spec().nodes()].concat();
    let now = spec.nodes();
    let is_single = |role| !spec.provider.kind().has_groups() || role == keelyard_spec::Role::ControlPlane;
    let leavers = was.iter().filter(|node| is_single(node.role) && now.iter().all(|other| other.name != node.name));
    let leavers: BTreeSet<_> = leavers.map(|node| node.name.as_str()).collect();
    if record.initialized && !leavers.is_empty() {
        refuse!(
            "{} must leave the cluster before Terraform ends a machine; run `keelyard apply` first",
            Vec::from_iter(leavers).join(", ")
        );
    }
    Ok(())
}
