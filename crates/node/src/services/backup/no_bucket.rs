//! Takes the place of `bucket.rs` in a build without the clouds, which keeps backups only in directories.

use std::io::Write;
use std::path::Path;

use anyhow::Result;

/// The type has no values, so only [`Bucket::of`] can be called.
pub enum Bucket {}

impl Bucket {
    /// `None` for a path, and an error for a URL.
    pub async fn of(url: &str, _aws_region: Option<&str>) -> Result<Option<Self>> {
        if url.contains("://") && !url.starts_with('/') {
            return Err(crate::cloud::not_compiled_in("a backup in a bucket"));
        }
        Ok(None)
    }

    pub async fn list(&self, _directory: &str) -> Result<Vec<(String, u64)>> {
        match *self {}
    }

    pub async fn head(&self, _url: &str, _bytes: u64) -> Result<Vec<u8>> {
        match *self {}
    }

    pub async fn delete(&self, _url: &str) -> Result<()> {
        match *self {}
    }

    pub async fn upload_verified(&self, _file: &Path, _url: &str) -> Result<()> {
        match *self {}
    }

    pub async fn download_verified(&self, _url: &str, _to: impl Write) -> Result<()> {
        match *self {}
    }
}
