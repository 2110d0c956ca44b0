//! The interface that a directory and a bucket both offer to the store.

use anyhow::Result;
use async_trait::async_trait;

use super::lock::{LockHolder, StateLock};

/// Where state files are stored. Only `write` and `lock` create anything.
#[async_trait]
pub(super) trait Backend: Send + Sync {
    /// A file's path or URL, for messages.
    fn address(&self, cluster: &str, file: &str) -> String;
    /// Whether overwritten content may remain as an earlier object version.
    fn may_keep_versions(&self) -> bool;
    /// The name of every cluster that may have files.
    async fn names(&self) -> Result<Vec<String>>;
    async fn files(&self, cluster: &str) -> Result<Vec<String>>;
    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>>;
    /// Writes the same bytes to each file, in order.
    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()>;
    async fn remove(&self, cluster: &str, file: &str) -> Result<()>;
    async fn lock(&self, cluster: &str, holder: LockHolder) -> Result<StateLock>;
    async fn unlock(&self, cluster: &str) -> Result<Option<LockHolder>>;
}

pub(super) async fn blocking<T: Send + 'static>(job: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    tokio::task::spawn_blocking(job).await?
}
