//! Writes one backup.

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_protocol::backup::{BackupMetadata, BackupSource, Recipient, archive};

use crate::services::etcd;

/// Streams a backup of the client's first endpoint to `out`. `keys` is stored as it is, and opening the backup returns
/// it.
///
/// After a failure `out` holds a truncated backup, which fails verification.
pub async fn write_backup(
    etcd: &etcd::Client,
    cluster: &BackupSource,
    keys: &[u8],
    recipient: &Recipient,
    out: impl Write,
) -> Result<BackupMetadata> {
    let etcd::MemberStatus { version, revision, .. } = etcd.status(etcd.endpoint()).await?;
    let metadata =
        BackupMetadata { cluster: cluster.clone(), created: Timestamp::now(), etcd_version: version, revision };
    let mut writer = archive::begin(&metadata, keys, recipient, out).context("cannot write the backup")?;
    etcd.snapshot(etcd.endpoint(), &mut writer).await?;
    archive::finish(writer).context("cannot write the backup")?;
    Ok(metadata)
}
