//! Scheduled backups. Every control-plane node runs the schedule, and only the one with etcd's leader takes the backup.

use std::io::BufWriter;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_protocol::backup::{BackupFailure, BackupSource, NodeBackupStatus, Recipient, StoredBackup};
use keelyard_protocol::files::{parent_directory, parse_versioned, write_if_changed};
use serde::{Deserialize, Serialize};

use super::store::BackupStore;
use super::writer::write_backup;
use crate::services::etcd;

/// The newest format of [`Config`].
pub const CONFIG_VERSION: u32 = 1;

/// The settings of scheduled backups, stored as JSON.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Config {
    pub version: u32,
    pub cluster: BackupSource,
    /// The first endpoint is this node's own member.
    pub etcd: etcd::EtcdAccess,
    pub recipient: Recipient,
    /// The file with the keys that go into each backup.
    pub keys_file: PathBuf,
    /// An absolute path, `s3://bucket/prefix` or `gs://bucket/prefix`.
    pub to: String,
    /// The cluster's region, on AWS. An S3 bucket is first looked for there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub aws_region: Option<String>,
    pub keep: NonZeroUsize,
    /// Where the [`NodeBackupStatus`] is kept. A backup for a bucket is staged beside it, so this belongs on a real
    /// disk.
    pub status_file: PathBuf,
}

impl Config {
    pub fn read(path: &Path) -> Result<Self> {
        parse_versioned(&fs_err::read(path)?, CONFIG_VERSION).with_context(|| format!("cannot use {}", path.display()))
    }

    pub async fn store(&self) -> Result<BackupStore> {
        BackupStore::open(&self.to, &self.cluster, self.aws_region.as_deref()).await
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum BackupOutcome {
    /// Another node takes this backup.
    NotLeader,
    Written(StoredBackup),
}

/// Takes, verifies and stores one backup if this node's member leads etcd, then applies `keep`.
pub async fn run_scheduled(config: &Config) -> Result<BackupOutcome> {
    // An unreadable record of earlier backups is no reason to go without this one.
    let mut status = NodeBackupStatus::read(&config.status_file).unwrap_or_else(|_| NodeBackupStatus::empty());
    let outcome = attempt(config, &mut status).await;
    status.last_failure =
        outcome.as_ref().err().map(|error| BackupFailure { at: Timestamp::now(), error: format!("{error:#}") });
    let recorded = write_if_changed(&config.status_file, &serde_json::to_vec_pretty(&status)?, 0o644);
    let outcome = outcome?;
    recorded?;
    Ok(outcome)
}

/// Takes, verifies and stores one backup, whoever leads etcd. It fails rather than store stale data.
pub async fn run_now(config: &Config) -> Result<StoredBackup> {
    let etcd = etcd::Client::new(&config.etcd)?;
    let keys = fs_err::read(&config.keys_file)?;
    etcd.await_up_to_date().await?;
    let write = async |file: &mut std::fs::File| {
        write_backup(&etcd, &config.cluster, &keys, &config.recipient, BufWriter::new(file)).await
    };
    config.store().await?.add(parent_directory(&config.status_file), write).await
}

async fn attempt(config: &Config, status: &mut NodeBackupStatus) -> Result<BackupOutcome> {
    let etcd = etcd::Client::new(&config.etcd)?;
    let member = etcd.status(etcd.endpoint()).await?;
    member.leader.context(
        "this etcd member has no leader: it is cut off, or quorum is lost. If most members are lost for good, \
         `keelyard recover` brings the cluster back",
    )?;
    if !member.is_leader() {
        return Ok(BackupOutcome::NotLeader);
    }
    let stored = run_now(config).await?;
    status.last_success = Some(stored.clone());
    crate::services::metrics::publish_backup(&parent_directory(&config.status_file).join("metrics"), Timestamp::now());
    let store = config.store().await?;
    store.retain(config.keep.get(), &stored).await.context("the backup was made, but old ones were not removed")?;
    Ok(BackupOutcome::Written(stored))
}
