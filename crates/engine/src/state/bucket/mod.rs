//! State in a bucket: `<prefix>/<cluster>/<file>`. The store must honour conditional writes.

mod claim;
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

use self::claim::Claim;
pub use self::objects::Bucket;
use self::objects::Objects;
use super::{Backend, Holder, Lock};

/// How long a command that has ended waits to give its lock back.
const RELEASE_WITHIN: Duration = Duration::from_secs(20);

#[derive(Clone)]
pub(super) struct InBucket {
    objects: Arc<Objects>,
    /// The locks that were taken through this store, by cluster. Changes take turns at it.
    claims: Arc<Mutex<BTreeMap<String, Claim>>>,
}

impl InBucket {
    pub fn new(bucket: Box<dyn Bucket>) -> Result<Self> {
        Ok(Self { objects: Arc::new(Objects::new(bucket)?), claims: Arc::default() })
    }

    async fn release(self, cluster: String, claim: Claim) {
        let mut claims = self.claims.lock().await;
        if claims.get(&cluster) == Some(&claim) {
            claims.remove(&cluster);
        }
        // A lock that stays behind is a dead holder's.
        let _ = tokio::time::timeout(RELEASE_WITHIN, claim.release(&self.objects, &cluster)).await;
    }
}

#[async_trait]
impl Backend for InBucket {
    fn address(&self, cluster: &str, file: &str) -> String {
        self.objects.address(cluster, file)
    }

    fn may_keep_versions(&self) -> bool {
        true
    }

    async fn names(&self) -> Result<Vec<String>> {
        self.objects.folders().await
    }

    async fn files(&self, cluster: &str) -> Result<Vec<String>> {
        self.objects.files(cluster).await
    }

    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.objects.get(cluster, file).await?.map(|found| found.bytes))
    }

    /// The files' versions are read before the lock is checked. So a write that is held up on its way cannot undo one
    /// by the lock's next holder.
    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()> {
        let claims = self.claims.lock().await;
        let versions = try_join_all(files.iter().map(|file| self.objects.get(cluster, file))).await?;
        if let Some(claim) = claims.get(cluster) {
            claim.confirm(&self.objects, cluster).await?;
        }
        for (file, found) in files.iter().zip(versions) {
            let written = self.objects.swap(cluster, file, found.map(|found| found.version), bytes.clone()).await?;
            let address = self.address(cluster, file);
            ensure!(written.is_some(), "another command has just changed {address}; run this again");
        }
        Ok(())
    }

    async fn remove(&self, cluster: &str, file: &str) -> Result<()> {
        let claims = self.claims.lock().await;
        if let Some(claim) = claims.get(cluster) {
            claim.confirm(&self.objects, cluster).await?;
        }
        self.objects.delete(cluster, file).await
    }

    async fn lock(&self, cluster: &str, holder: Holder) -> Result<Lock> {
        let mut claims = self.claims.lock().await;
        let Some(claim) = Claim::take(&self.objects, cluster, holder).await? else {
            bail!("other commands keep taking the lock of cluster {cluster}; try again");
        };
        claims.insert(cluster.to_owned(), claim.clone());
        let held = Held { store: self.clone(), cluster: cluster.to_owned(), claim, runtime: Handle::current() };
        Ok(Lock { _release_on_drop: Box::new(held) })
    }

    async fn unlock(&self, cluster: &str) -> Result<Option<Holder>> {
        claim::break_lock(&self.objects, cluster).await
    }
}

struct Held {
    store: InBucket,
    cluster: String,
    claim: Claim,
    runtime: Handle,
}

impl Drop for Held {
    fn drop(&mut self) {
        let release = self.store.clone().release(self.cluster.clone(), self.claim.clone());
        match self.runtime.runtime_flavor() {
            RuntimeFlavor::MultiThread => tokio::task::block_in_place(|| self.runtime.block_on(release)),
            // Its only thread cannot wait for itself.
            _ => drop(self.runtime.spawn(release)),
        }
    }
}
