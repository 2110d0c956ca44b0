//! Tracks the downloaded files that a job has used, so that they can be deleted once it has succeeded.

use std::collections::BTreeSet;
use std::sync::{Mutex, PoisonError};

use anyhow::Result;

use crate::digest::Sha256;
use crate::store::{Store, remove_if_present};

#[derive(Default)]
pub struct UsedDownloads(Mutex<BTreeSet<Sha256>>);

impl UsedDownloads {
    pub fn add(&self, sha256: Sha256) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).insert(sha256);
    }

    /// Deletes each file, unless another process has locked it.
    pub fn discard(&self, store: &Store) -> Result<()> {
        for sha256 in self.0.lock().unwrap_or_else(PoisonError::into_inner).iter() {
            if let Some(_lock) = store.try_lock(sha256.as_str())? {
                remove_if_present(&store.download_path(sha256))?;
            }
        }
        Ok(())
    }
}
