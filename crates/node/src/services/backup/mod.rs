//! Backups of a cluster: its etcd and its keys, in one encrypted file.
//!
//! Nodes hold only the public key. They can make a backup and check that it is whole, but cannot read one.

mod archive;
mod bucket;
mod key;
mod schedule;
mod store;

use std::io::Write;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

pub use archive::{Opened, open, peek, verify};
pub use key::{Identity, Recipient};
pub use schedule::{CONFIG_VERSION, Config, Failure, Outcome, Status, run_now, run_scheduled};
pub use store::{Store, Stored, fetch};

use super::etcd;

/// The extension of a backup's file name.
pub const EXTENSION: &str = "kybackup";

/// The cluster that a backup is of.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Cluster {
    pub name: String,
    pub id: String,
    pub kubernetes_version: String,
}

/// What a backup says of itself, also to those who lack the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Metadata {
    pub cluster: Cluster,
    pub created: Timestamp,
    pub etcd_version: String,
    /// etcd's revision just before the snapshot, which holds at least that.
    pub revision: u64,
}

/// Streams a backup of the client's first endpoint to `out`. `keys` is stored as it is, for [`open`] to return.
///
/// After a failure `out` holds a torso, which [`verify`] and [`open`] refuse.
pub async fn write(
    etcd: &etcd::Client,
    cluster: &Cluster,
    keys: &[u8],
    recipient: &Recipient,
    out: impl Write,
) -> Result<Metadata> {
    let etcd::Status { version, revision, .. } = etcd.status(etcd.endpoint()).await?;
    let metadata = Metadata { cluster: cluster.clone(), created: Timestamp::now(), etcd_version: version, revision };
    let mut writer = archive::begin(&metadata, keys, recipient, out).context("cannot write the backup")?;
    etcd.snapshot(etcd.endpoint(), &mut writer).await?;
    archive::finish(writer).context("cannot write the backup")?;
    Ok(metadata)
}
