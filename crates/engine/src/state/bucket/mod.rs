//! Stores state in a bucket, as `<prefix>/<cluster>/<file>`. The object store must support conditional writes.

mod lock_object;
mod objects;
mod process;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use async_trait::async_trait;
use futures::future::try_join_all;
use tokio::runtime::{Handle, RuntimeFlavor};
use tokio::sync::Mutex;

use self::lock_object::LockVersion;
use self::objects::BucketClient;
pub use self::objects::StateBucket;
use super::backend::Backend;
use super::lock::{LockHolder, StateLock};

/// How long a finished command may take to release its lock.
const RELEASE_TIMEOUT: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct BucketBackend {
    objects: Arc<BucketClient>,
    /// The locks that were acquired through this store, by cluster. The mutex also serializes writes.
    held_locks: Arc<Mutex<BTreeMap<String, LockVersion>>>,
}

impl BucketBackend {
    pub fn new(bucket: Box<dyn StateBucket>) -> Result<Self> {
        Ok(Self { objects: Arc::new(BucketClient::new(bucket)?), held_locks: Arc::default() })
    }

    async fn release(self, cluster: String, version: LockVersion) {
        let mut held_locks = self.held_locks.lock().await;
        if held_locks.get(&cluster) == Some(&version) {
            held_locks.remove(&cluster);
        }
        // A failure is ignored, because a lock that is left behind is treated like that of any dead holder.
        let _ = tokio::time::timeout(RELEASE_TIMEOUT, version.release(&self.objects, &cluster)).await;
    }
}

#[async_trait]
impl Backend for BucketBackend {
    fn address(&self, cluster: &str, file: &str) -> String {
        self.objects.address(cluster, file)
    }

    fn may_keep_versions(&self) -> bool {
        true
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.objects.directories().await
    }

    async fn files(&self, cluster: &str) -> Result<Vec<String>> {
        self.objects.files(cluster).await
    }

    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.objects.get(cluster, file).await?.map(|stored| stored.bytes))
    }

    /// The files' versions are read before the lock is checked, so a delayed write cannot overwrite one by the lock's
    /// next holder.
    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()> {
        let held_locks = self.held_locks.lock().await;
        let versions = try_join_all(files.iter().map(|file| self.objects.get(cluster, file))).await?;
        if let Some(version) = held_locks.get(cluster) {
            version.ensure_held(&self.objects, cluster).await?;
        }
        for (file, stored) in files.iter().zip(versions) {
            let written = self
                .objects
                .compare_and_swap(cluster, file, stored.map(|stored| stored.version), bytes.clone())
                .await?;
            let address = self.address(cluster, file);
            ensure!(written.is_some(), "another command has just changed {address}; run this again");
        }
        Ok(())
    }

    async fn remove(&self, cluster: &str, file: &str) -> Result<()> {
        let held_locks = self.held_locks.lock().await;
        if let Some(version) = held_locks.get(cluster) {
            version.ensure_held(&self.objects, cluster).await?;
        }
        self.objects.delete(cluster, file).await
    }

    async fn lock(&self, cluster: &str, holder: LockHolder) -> Result<StateLock> {
        let mut held_locks = self.held_locks.lock().await;
        let Some(version) = LockVersion::acquire(&self.objects, cluster, holder).await? else {
            bail!("other commands keep taking the lock of cluster {cluster}; try again");
        };
        held_locks.insert(cluster.to_owned(), version.clone());
        let held =
            BucketLockGuard { store: self.clone(), cluster: cluster.to_owned(), version, runtime: Handle::current() };
        Ok(StateLock { _release_on_drop: Box::new(held) })
    }

    async fn unlock(&self, cluster: &str) -> Result<Option<LockHolder>> {
        lock_object::break_lock(&self.objects, cluster).await
    }
}

struct BucketLockGuard {
    store: BucketBackend,
    cluster: String,
    version: LockVersion,
    runtime: Handle,
}

impl Drop for BucketLockGuard {
    fn drop(&mut self) {
        let release = self.store.clone().release(self.cluster.clone(), self.version.clone());
        match self.runtime.runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(|| self.runtime.block_on(release)),
            // A runtime with one thread cannot block on a task of its own.
            _ => drop(self.runtime.spawn(release)),
        }
    }
}
