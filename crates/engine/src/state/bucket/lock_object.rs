//! The lock in a bucket: an object that names its holder, and that is changed only by conditional writes.
//!
//! A delete cannot be conditional, so a delayed one would release the next holder's lock. While the cluster exists, a
//! released lock is therefore an object that names no holder.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use object_store::UpdateVersion;
use serde::{Deserialize, Serialize};

use super::objects::BucketClient;
use super::process::{Liveness, ProcessIdentity};
use crate::state::files;
use crate::state::lock::{self, ClusterLocked, LOCK_FILE, LockHolder};

/// How often to try for the lock while other commands win the race for it.
const MAX_LOCK_ATTEMPTS: usize = 5;

#[derive(Serialize, Deserialize)]
struct LockRecord {
    #[serde(flatten)]
    holder: LockHolder,
    process: Option<ProcessIdentity>,
    /// Distinguishes two locks that one process has acquired.
    #[serde(default)]
    serial: u64,
}

impl LockRecord {
    fn liveness(&self) -> Liveness {
        self.process.as_ref().map_or(Liveness::Unknown, |process| process.liveness(self.holder.pid))
    }

    fn into_locked_error(self, cluster: &str) -> anyhow::Error {
        ClusterLocked {
            cluster: cluster.into(),
            is_running_here: self.liveness() == Liveness::Running,
            holder: self.holder,
        }
        .into()
    }
}

/// The version of the lock object that this process wrote when it acquired the lock.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct LockVersion(UpdateVersion);

impl LockVersion {
    /// Returns `None` if another command won every attempt, and had released the lock again before the next.
    pub async fn acquire(objects: &BucketClient, cluster: &str, holder: LockHolder) -> Result<Option<Self>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let ours =
            LockRecord { holder, process: ProcessIdentity::current(), serial: SERIAL.fetch_add(1, Ordering::Relaxed) };
        for _ in 0..MAX_LOCK_ATTEMPTS {
            let (version, record) = read_lock(objects, cluster).await?;
            if let Some(record) = record.filter(|record| record.liveness() != Liveness::Dead) {
                return Err(record.into_locked_error(cluster));
            }
            if let Some(version) = objects.compare_and_swap(cluster, LOCK_FILE, version, lock::encode(&ours)?).await? {
                return Ok(Some(Self(version)));
            }
        }
        Ok(None)
    }

    /// Fails if the lock was broken.
    pub async fn ensure_held(&self, objects: &BucketClient, cluster: &str) -> Result<()> {
        let (version, record) = read_lock(objects, cluster).await?;
        let next = record.map(|record| format!(", and {} holds it now", record.holder)).unwrap_or_default();
        ensure!(
            version.as_ref() == Some(&self.0),
            "the lock of cluster {cluster} was broken while this command ran{next}; run it again"
        );
        Ok(())
    }

    pub async fn release(self, objects: &BucketClient, cluster: &str) -> Result<()> {
        if files::has_cluster(&objects.files(cluster).await?) {
            return clear_lock(objects, cluster, Some(self.0)).await.map(drop);
        }
        self.ensure_held(objects, cluster).await?;
        objects.delete(cluster, LOCK_FILE).await
    }
}

pub(super) async fn break_lock(objects: &BucketClient, cluster: &str) -> Result<Option<LockHolder>> {
    let (version, Some(record)) = read_lock(objects, cluster).await? else { return Ok(None) };
    if record.liveness() == Liveness::Running {
        return Err(record.into_locked_error(cluster));
    }
    if !clear_lock(objects, cluster, version).await? {
        bail!("the lock of cluster {cluster} has just changed hands, so it was not broken");
    }
    Ok(Some(record.holder))
}

async fn clear_lock(objects: &BucketClient, cluster: &str, version: Option<UpdateVersion>) -> Result<bool> {
    Ok(objects.compare_and_swap(cluster, LOCK_FILE, version, lock::encode(&None::<LockRecord>)?).await?.is_some())
}

async fn read_lock(objects: &BucketClient, cluster: &str) -> Result<(Option<UpdateVersion>, Option<LockRecord>)> {
    let Some(stored) = objects.get(cluster, LOCK_FILE).await? else { return Ok((None, None)) };
    Ok((Some(stored.version), lock::decode(&stored.bytes, &objects.address(cluster, LOCK_FILE))?))
}
