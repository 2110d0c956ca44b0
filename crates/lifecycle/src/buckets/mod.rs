//! Reaches the buckets that hold state, with the credentials and settings of each cloud's own tools.
#![cfg_attr(
    not(any(feature = "aws", feature = "gce")),
    allow(unused, reason = "only the clouds that are left out would use it")
)]

#[cfg(feature = "gce")]
mod gcs;
#[cfg(any(feature = "aws", feature = "gce"))]
mod log;
#[cfg(feature = "aws")]
mod s3;
#[cfg(any(feature = "aws", feature = "gce"))]
mod settings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

use anyhow::Result;
use keelyard_engine::{StateBucket, StateStore};
use keelyard_spec::Location;
use object_store::ObjectStore;

#[cfg(feature = "gce")]
use self::gcs::Gcs;
#[cfg(feature = "aws")]
use self::s3::S3;

static WARNING_SINK: OnceLock<fn(&str)> = OnceLock::new();

/// Sets where warnings about state go, such as that a file is damaged. State is read before a command has an
/// [`Observer`](crate::Observer), so this is set once for the process.
pub fn send_state_warnings_to(sink: fn(&str)) {
    WARNING_SINK.get_or_init(|| sink);
}

/// Warnings are deduplicated, because a command reads the same document several times.
fn warn_once(text: &str) {
    static SENT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let is_new = SENT.lock().unwrap_or_else(PoisonError::into_inner).insert(text.to_owned());
    if is_new && let Some(sink) = WARNING_SINK.get() {
        sink(text);
    }
}

pub fn open(location: &Location) -> Result<StateStore> {
    Ok(store_at(location)?.with_warnings_to(warn_once))
}

/// A bucket is opened once in a process: its store logs in once, and knows which locks the process holds.
fn store_at(location: &Location) -> Result<StateStore> {
    static OPEN: Mutex<BTreeMap<String, StateStore>> = Mutex::new(BTreeMap::new());
    let url = location.to_string();
    let mut open = OPEN.lock().unwrap_or_else(PoisonError::into_inner);
    if let Some(store) = open.get(&url) {
        return Ok(store.clone());
    }
    let store = match location {
        Location::Directory(directory) => return StateStore::open(directory),
        in_bucket => StateStore::in_bucket(bucket_of(in_bucket)?)?,
    };
    Ok(open.entry(url).or_insert(store).clone())
}

/// A client for the whole bucket that `location` is in.
pub async fn connect(location: &Location) -> Result<Arc<dyn ObjectStore>> {
    bucket_of(location)?.connect().await
}

fn bucket_of(location: &Location) -> Result<Box<dyn StateBucket>> {
    let url = location.to_string();
    match location {
        Location::Directory(_) => anyhow::bail!("{url} is in no bucket"),
        #[cfg(feature = "aws")]
        Location::S3 { bucket, .. } => Ok(Box::new(S3 { url, name: bucket.clone() })),
        #[cfg(not(feature = "aws"))]
        Location::S3 { .. } => Err(crate::compiled_in::missing_bucket(&url, keelyard_spec::ProviderKind::Aws)),
        #[cfg(feature = "gce")]
        Location::Gs { bucket, .. } => Ok(Box::new(Gcs { url, name: bucket.clone() })),
        #[cfg(not(feature = "gce"))]
        Location::Gs { .. } => Err(crate::compiled_in::missing_bucket(&url, keelyard_spec::ProviderKind::Gce)),
    }
}
