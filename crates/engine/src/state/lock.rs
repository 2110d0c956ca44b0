//! The lock that lets one command at a time change a cluster.

use std::fmt;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::Envelope;

pub(super) const LOCK_FILE: &str = "lock";
const VERSION: u32 = 1;

pub(super) fn encode(holder: &impl Serialize) -> Result<Vec<u8>> {
    Ok(serde_json::to_vec_pretty(&Envelope { version: VERSION, data: holder })?)
}

/// Returns `None` if the file names no holder, or is truncated because its writer was killed.
pub(super) fn decode<T: DeserializeOwned>(bytes: &[u8], address: &str) -> Result<Option<T>> {
    let record: Value = serde_json::from_slice(bytes).unwrap_or_default();
    let is_known = record["version"].as_u64() <= Some(VERSION.into());
    ensure!(is_known, "{address} is the lock of a newer keelyard; upgrade keelyard");
    Ok(serde_json::from_value(record).ok().map(|record: Envelope<T>| record.data))
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LockHolder {
    pub user: String,
    pub host: String,
    pub pid: u32,
    pub command: String,
    pub since: Timestamp,
}

impl LockHolder {
    pub(super) fn this_process(command: &str) -> Self {
        let from_variable = |variable| std::env::var(variable).ok().filter(|name| !name.is_empty());
        let user = ["SUDO_USER", "USER", "LOGNAME"].into_iter().find_map(from_variable);
        Self {
            user: user.unwrap_or_else(|| format!("uid {}", rustix::process::getuid().as_raw())),
            host: this_host(),
            pid: std::process::id(),
            command: command.into(),
            since: Timestamp::now(),
        }
    }

    pub fn is_on_this_machine(&self) -> bool {
        self.host == this_host()
    }
}

fn this_host() -> String {
    rustix::system::uname().nodename().to_string_lossy().into_owned()
}

impl fmt::Display for LockHolder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { user, host, pid, command, since } = self;
        write!(f, "{user} on {host} (`{command}`, pid {pid}, since {since:.0})")
    }
}

/// Another command holds the lock. Find it with `error.downcast_ref::<Locked>()`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ClusterLocked {
    pub cluster: String,
    pub holder: LockHolder,
    /// Whether the holder is known to be running. A holder on another machine cannot be probed.
    pub is_running_here: bool,
}

impl fmt::Display for ClusterLocked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { cluster, holder, is_running_here } = self;
        write!(f, "cluster {cluster} is locked by {holder}; ")?;
        if *is_running_here {
            write!(f, "it is still running, so wait for it or stop it")
        } else {
            write!(f, "wait for it or, if it is dead, run `keelyard unlock --name {cluster}`")
        }
    }
}

impl std::error::Error for ClusterLocked {}

/// A cluster's lock, which is held until this is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct StateLock {
    pub(super) _release_on_drop: Box<dyn Send + Sync>,
}

impl fmt::Debug for StateLock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Lock")
    }
}
