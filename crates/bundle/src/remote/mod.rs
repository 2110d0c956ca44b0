//! Add-ons' charts and manifests, downloaded and kept by digest.
//!
//! A chart's archive is stored as it came, and never unpacked.

mod client;
mod index;
mod registry;

use anyhow::Result;
use keelyard_spec::{Pin, RemoteSource, VersionRange};

pub use self::client::RemoteAccess;
use self::client::{Client, FetchedFile};
use crate::digest::Sha256;
use crate::job::Job;
use crate::net::Http;
use crate::store::{BlobRef, CacheRecord, Store, remove_if_present};
use crate::types::Blob;

/// The name of the record that lists a file of this digest.
pub fn key(sha256: &Sha256) -> String {
    format!("pinned-{sha256}")
}

/// The file, if the cache has it undamaged.
pub fn cached(store: &Store, sha256: &Sha256) -> Option<Blob> {
    let record = store.complete(&key(sha256))?;
    let blob = store.blob(record.blobs().next()?);
    let found = Sha256::of_stream(std::fs::File::open(&blob.path).ok()?).ok()?;
    (found == *sha256).then_some(blob)
}

/// Downloads the pinned version, or else the newest that matches, and keeps it unless it differs from the pin.
pub fn download(job: &Job, remote: &RemoteSource, pinned: Option<&Pin>, access: &RemoteAccess) -> Result<(Pin, Blob)> {
    let _task = job.task(&format!("downloading {remote}"), None);
    let client = Client { http: Http::with_timeout(access.timeout), access };
    let range =
        |requested: &str| pinned.and_then(|pin| pin.version.as_deref()).unwrap_or(requested).parse::<VersionRange>();
    let FetchedFile { version, content } = match remote {
        RemoteSource::File { url } => client.file(url)?,
        RemoteSource::Chart { repository, name, version } => index::pull(&client, repository, name, &range(version)?)?,
        RemoteSource::Oci { address, version } => registry::pull(&client, address, &range(version)?)?,
    };
    let sha256 = Sha256::of(&content);
    let requested = remote.requested_version().map(str::to_owned);
    let pin = Pin { source: remote.source(), requested, version, digest: sha256.prefixed() };
    if let Some(pinned) = pinned.filter(|pinned| pinned.digest != pin.digest) {
        return Err(DigestChanged { pinned: pinned.digest.clone(), found: pin.digest }.into());
    }
    let stored = keep(job, &sha256, &content)?;
    Ok((pin, job.store.blob(&stored)))
}

/// The server's content differs from the pinned digest.
#[derive(Debug)]
pub struct DigestChanged {
    pub pinned: String,
    pub found: String,
}

impl std::fmt::Display for DigestChanged {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "its digest has changed: it is pinned as {}, and the server now has {}", self.pinned, self.found)
    }
}

impl std::error::Error for DigestChanged {}

fn keep(job: &Job, sha256: &Sha256, content: &[u8]) -> Result<BlobRef> {
    let _lock = job.store.lock(&key(sha256))?;
    let path = job.store.blob_path(sha256);
    if std::fs::read(&path).is_ok_and(|present| present != content) {
        remove_if_present(&path)?;
    }
    let stored = job.store.add(content)?;
    job.store.save(&key(sha256), &CacheRecord::of_file("download", stored.clone()))?;
    Ok(stored)
}
