//! The format of a backup file, the key that decrypts it, and a node's record of its scheduled backups.

pub mod archive;
mod key;
mod status;

pub use archive::{DecryptedBackup, open, peek, verify};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
pub use key::{BackupSecretKey, Recipient};
use serde::{Deserialize, Serialize};
pub use status::{BackupFailure, NodeBackupStatus, StoredBackup};

/// The extension of a backup's file name.
pub const EXTENSION: &str = "kybackup";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// The file name, under `backups.to`, of a backup that was created at this time.
pub fn file_name(created: Timestamp) -> String {
    format!("{}.{EXTENSION}", created.strftime(TIME_FORMAT))
}

/// The inverse of [`file_name`].
pub fn created_at(file_name: &str) -> Option<Timestamp> {
    let time = file_name.strip_suffix(EXTENSION)?.strip_suffix('.')?;
    TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()
}

/// The cluster that a backup was taken from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupSource {
    pub name: String,
    pub id: String,
    pub kubernetes_version: String,
}

/// The unencrypted description of a backup, which can be read without the key.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackupMetadata {
    pub cluster: BackupSource,
    pub created: Timestamp,
    pub etcd_version: String,
    /// etcd's revision just before the snapshot. The snapshot holds at least this revision.
    pub revision: u64,
}
