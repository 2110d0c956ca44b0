//! The file that holds a backup of a cluster, the key that opens it, and a node's record of the backups that it made.

pub mod archive;
mod key;
mod status;

pub use archive::{Opened, open, peek, verify};
use jiff::Timestamp;
use jiff::civil::DateTime;
use jiff::tz::TimeZone;
pub use key::{Identity, Recipient};
use serde::{Deserialize, Serialize};
pub use status::{Failure, Status, Stored};

/// The extension of a backup's file name.
pub const EXTENSION: &str = "kybackup";
const TIME_FORMAT: &str = "%Y%m%dT%H%M%SZ";

/// The name that a backup from this moment has under `backups.to`.
pub fn file_name(created: Timestamp) -> String {
    format!("{}.{EXTENSION}", created.strftime(TIME_FORMAT))
}

/// The moment in a name that [`file_name`] made.
pub fn created_at(file_name: &str) -> Option<Timestamp> {
    let time = file_name.strip_suffix(EXTENSION)?.strip_suffix('.')?;
    TimeZone::UTC.to_timestamp(DateTime::strptime(TIME_FORMAT, time).ok()?).ok()
}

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
