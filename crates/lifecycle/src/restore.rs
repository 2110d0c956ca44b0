//! Brings a cluster back from a backup, onto whatever machines its spec now names.

use std::path::Path;

use anyhow::{Context, Result};
use keelyard_engine::{ClusterState, DamagedDocument};
use keelyard_protocol::backup::{self, BackupSecretKey, DecryptedBackup};
use keelyard_spec::Version;

use crate::apply::{self, ApplyOptions};
use crate::intent::{FormerCluster, Intent};
use crate::keys::{BackupKey, Keys};
use crate::operation::{Operation, VerifiedBackup};
use crate::runner::ApplyOutcome;
use crate::{CommandContext, LoadedSpec, providers, refuse};

/// Restores a backup. The cluster need not exist. `key_file` holds the backup key, in case state has been lost.
pub async fn restore(
    tools: &CommandContext,
    loaded: &LoadedSpec,
    file: &Path,
    key_file: Option<&Path>,
    delete_volumes: bool,
) -> Result<ApplyOutcome> {
    let spec = loaded.blueprint.spec();
    let state = apply::state_of(tools, loaded)?;
    let _lock = state.lock("restore").await?;
    let scratch = tempfile::tempdir()?;
    let snapshot = scratch.path().join("snapshot.db");
    let identity = identity(&state, key_file).await?;
    let DecryptedBackup { metadata, keys } = match backup::open(file, &identity, Some(&snapshot)) {
        Ok(opened) => opened,
        Err(error) => refuse!("{error:#}"),
    };
    let (keys, pod_ranges) = Keys::from_backup(&keys)?;
    require_compatible_version(metadata.cluster.kubernetes_version.parse()?, spec.kubernetes.version)?;

    let mut record = apply::record_for(&state, loaded).await?;
    // If only state was lost, the spec's hosts still carry the backup's cluster id, so it is reused. Machines that
    // keelyard creates get a new id, because the old one may belong to a cluster that another state still manages.
    if record.nodes.is_empty() && !providers::has_infrastructure(spec) && metadata.cluster.name == spec.name {
        record.id.clone_from(&metadata.cluster.id);
    }
    if loaded.previous.is_none() && spec.network.enforces_policies() {
        tools.warn(
            "state has no record of this cluster, so it gets the defaults of a new one, and the backup's \
             NetworkPolicies are enforced. If they were not before, write `network.policies: false` first",
        );
    }
    let origin = &metadata.cluster;
    let former = (origin.id != record.id).then(|| FormerCluster { name: origin.name.clone(), id: origin.id.clone() });
    let intent = Intent::Restore { pod_ranges, changes_keys: changes_keys(&state, &keys).await?, former };
    let backup = VerifiedBackup { snapshot, keys, identity };
    let options = ApplyOptions { delete_volumes, ..ApplyOptions::default() };
    let operation = Operation { intent, backup: Some(&backup), ..apply::operation(tools, &state, loaded, &options)? };
    let created = metadata.created.strftime("%F %T UTC");
    let question = format!("Put {} back to the backup of {} from {created}?", spec.name, metadata.cluster.name);
    operation.run(record, Some(&question)).await
}

/// Whether the cluster's present data is encrypted or signed with other keys than the backup's.
async fn changes_keys(state: &ClusterState, of_backup: &Keys) -> Result<bool> {
    match state.read::<Keys>().await {
        Err(error) if error.is::<DamagedDocument>() => Ok(false),
        read => Ok(read?.is_some_and(|own| !own.has_same_data_keys(of_backup))),
    }
}

pub(crate) async fn identity(state: &ClusterState, key_file: Option<&Path>) -> Result<BackupSecretKey> {
    let Some(path) = key_file else {
        let Some(stored) = state.read::<BackupKey>().await? else {
            refuse!("state has no key for the backups of {}; give the file with their key as `--key`", state.name());
        };
        return stored.identity.parse();
    };
    let read = fs_err::read_to_string(path).map_err(anyhow::Error::from).and_then(|text| {
        let line = text.lines().map(str::trim).find(|line| !line.is_empty() && !line.starts_with('#'));
        line.unwrap_or_default().parse().with_context(|| format!("{} holds no key for backups", path.display()))
    });
    read.or_else(|error| refuse!("{error:#}"))
}

/// An API server can read only data that its own minor version or the previous one has stored.
fn require_compatible_version(backup: Version, spec: Version) -> Result<()> {
    if spec.minor < backup.minor || spec.minor > backup.minor + 1 {
        refuse!(
            "the backup is of Kubernetes {backup}, which {spec} cannot read; restore it into a new cluster of {backup}"
        );
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_backup_fits_its_own_minor_version_and_the_next() {
        let fits = |minor| require_compatible_version(Version::new(1, 33, 4), Version::new(1, minor, 0)).is_ok();
        assert_eq!([32, 33, 34, 35].map(fits), [false, true, true, false]);
    }
}
