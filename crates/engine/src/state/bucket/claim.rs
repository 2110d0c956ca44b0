//! The file `lock`, which names its holder and changes hands only by conditional writes.
//!
//! A delete has no condition, and a late one would free the next holder's lock. So a free lock is a file that names
//! nobody, for as long as the cluster exists.

use std::sync::atomic::{AtomicU64, Ordering};

use anyhow::{Result, bail, ensure};
use object_store::UpdateVersion;
use serde::{Deserialize, Serialize};

use super::objects::Objects;
use super::process::{Life, Process};
use crate::state::lock::{self, LOCK};
use crate::state::{Holder, Locked, copies};

/// How often a taker looks again after another was first.
const ROUNDS: usize = 5;

#[derive(Serialize, Deserialize)]
struct Entry {
    #[serde(flatten)]
    holder: Holder,
    process: Option<Process>,
    /// Tells two claims of one process apart.
    #[serde(default)]
    serial: u64,
}

impl Entry {
    fn life(&self) -> Life {
        self.process.as_ref().map_or(Life::Unknown, |process| process.life(self.holder.pid))
    }

    fn refusal(self, cluster: &str) -> anyhow::Error {
        Locked { cluster: cluster.into(), is_running_here: self.life() == Life::Running, holder: self.holder }.into()
    }
}

/// A lock that was taken.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct Claim(UpdateVersion);

impl Claim {
    /// `None` if others were first in every round, and had let go again each time.
    pub async fn take(objects: &Objects, cluster: &str, holder: Holder) -> Result<Option<Self>> {
        static SERIAL: AtomicU64 = AtomicU64::new(0);
        let ours = Entry { holder, process: Process::this(), serial: SERIAL.fetch_add(1, Ordering::Relaxed) };
        for _ in 0..ROUNDS {
            let (version, entry) = look(objects, cluster).await?;
            if let Some(entry) = entry.filter(|entry| entry.life() != Life::Dead) {
                return Err(entry.refusal(cluster));
            }
            if let Some(version) = objects.swap(cluster, LOCK, version, lock::encode(&ours)?).await? {
                return Ok(Some(Self(version)));
            }
        }
        Ok(None)
    }

    /// Fails if the lock was broken.
    pub async fn confirm(&self, objects: &Objects, cluster: &str) -> Result<()> {
        let (version, entry) = look(objects, cluster).await?;
        let next = entry.map(|entry| format!(", and {} holds it now", entry.holder)).unwrap_or_default();
        ensure!(
            version.as_ref() == Some(&self.0),
            "the lock of cluster {cluster} was broken while this command ran{next}; run it again"
        );
        Ok(())
    }

    pub async fn release(self, objects: &Objects, cluster: &str) -> Result<()> {
        if copies::has_cluster(&objects.files(cluster).await?) {
            return free(objects, cluster, Some(self.0)).await.map(drop);
        }
        self.confirm(objects, cluster).await?;
        objects.delete(cluster, LOCK).await
    }
}

pub(super) async fn break_lock(objects: &Objects, cluster: &str) -> Result<Option<Holder>> {
    let (version, Some(entry)) = look(objects, cluster).await? else { return Ok(None) };
    if entry.life() == Life::Running {
        return Err(entry.refusal(cluster));
    }
    if !free(objects, cluster, version).await? {
        bail!("the lock of cluster {cluster} has just changed hands, so it was not broken");
    }
    Ok(Some(entry.holder))
}

async fn free(objects: &Objects, cluster: &str, version: Option<UpdateVersion>) -> Result<bool> {
    Ok(objects.swap(cluster, LOCK, version, lock::encode(&None::<Entry>)?).await?.is_some())
}

async fn look(objects: &Objects, cluster: &str) -> Result<(Option<UpdateVersion>, Option<Entry>)> {
    let Some(found) = objects.get(cluster, LOCK).await? else { return Ok((None, None)) };
    Ok((Some(found.version), lock::decode(&found.bytes, &objects.address(cluster, LOCK))?))
}
