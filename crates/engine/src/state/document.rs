//! The values that state stores.

use anyhow::Result;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A value that is stored once for each cluster.
pub trait StateDocument: Serialize + DeserializeOwned + Send + Sync {
    /// The stem of the document's file name: lower-case letters, digits and dashes.
    const NAME: &'static str;
    /// The format's version. Raise it with any change that an older keelyard would misread.
    const VERSION: u32;
    /// Whether the document is encrypted when a passphrase is set.
    const SECRET: bool = false;
    /// Whether the document is kept after the cluster is deleted. Such a document alone is not listed as a cluster.
    const OUTLIVES_CLUSTER: bool = false;

    /// Migrates data of an older format version to the current one.
    fn upgrade(_version: u32, data: Value) -> Result<Value> {
        Ok(data)
    }
}

/// Wraps stored data with the version of its format.
#[derive(Serialize, Deserialize)]
pub(super) struct Envelope<T> {
    pub version: u32,
    pub data: T,
}
