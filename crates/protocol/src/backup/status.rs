//! A node's record of its scheduled backups.

use std::path::Path;

use anyhow::{Context, Result};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::files::{parse_versioned, unless_missing};

const STATUS_VERSION: u32 = 1;

/// A backup in a directory or a bucket.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct StoredBackup {
    /// The path or URL, as `restore` takes it.
    pub location: String,
    pub created: Timestamp,
    pub bytes: u64,
}

/// The results of this node's scheduled backups. The cluster's latest backup is the latest success of any node.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeBackupStatus {
    pub version: u32,
    pub last_success: Option<StoredBackup>,
    /// Cleared by the next run that does not fail.
    pub last_failure: Option<BackupFailure>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BackupFailure {
    pub at: Timestamp,
    pub error: String,
}

impl NodeBackupStatus {
    /// A node that has never tried has no file, and an empty status.
    pub fn read(path: &Path) -> Result<Self> {
        let Some(json) = unless_missing(fs_err::read(path))? else { return Ok(Self::empty()) };
        Self::parse(&json).with_context(|| format!("cannot use {}", path.display()))
    }

    /// Parses the content of a status file.
    pub fn parse(json: &[u8]) -> Result<Self> {
        parse_versioned(json, STATUS_VERSION)
    }

    pub fn empty() -> Self {
        Self { version: STATUS_VERSION, last_success: None, last_failure: None }
    }
}
