//! Encodes a document as JSON, in an envelope that has its format's version.

use std::fmt::{self, Display};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::document::{Envelope, StateDocument};

/// The secret documents that were released before envelopes were marked as secret.
const UNMARKED_SECRETS: [&str; 4] = ["keys.state.json", "files.state.json", "cloud.state.json", "backup-key.kept.json"];

/// A document cannot be read, and has no good copy. Find it with `error.is::<Damaged>()`.
#[derive(Debug)]
pub struct DamagedDocument {
    pub address: String,
    pub cause: Option<String>,
}

impl Display for DamagedDocument {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} is damaged", self.address)?;
        if let Some(cause) = &self.cause {
            write!(f, " ({cause})")?;
        }
        write!(f, "; put back a good copy of it")
    }
}

impl std::error::Error for DamagedDocument {}

#[derive(Debug, thiserror::Error)]
#[error("{address} was written by a newer keelyard (format {found}; this one reads up to {known}); upgrade keelyard")]
pub(super) struct NewerFormat {
    address: String,
    found: u64,
    known: u32,
}

pub(super) fn encode<D: StateDocument>(document: &D) -> Result<Vec<u8>> {
    #[derive(Serialize)]
    struct MarkedEnvelope<'a, D> {
        version: u32,
        #[serde(skip_serializing_if = "std::ops::Not::not")]
        secret: bool,
        data: &'a D,
    }
    let mut bytes =
        serde_json::to_vec_pretty(&MarkedEnvelope { version: D::VERSION, secret: D::SECRET, data: document })?;
    bytes.push(b'\n');
    Ok(bytes)
}

pub(super) fn decode<D: StateDocument>(bytes: &[u8], address: &str) -> Result<D> {
    let damaged = |error: &dyn Display| {
        // The parser's message is hidden for a secret document, because it may quote a value.
        let cause = if D::SECRET { None } else { Some(format!("{error:#}")) };
        DamagedDocument { address: address.to_owned(), cause }
    };
    let envelope: Value = serde_json::from_slice(bytes).map_err(|error| damaged(&error))?;
    let found = envelope["version"].as_u64().unwrap_or_default();
    if found > D::VERSION.into() {
        return Err(NewerFormat { address: address.to_owned(), found, known: D::VERSION }.into());
    }
    let Envelope::<Value> { version, mut data } = serde_json::from_value(envelope).map_err(|error| damaged(&error))?;
    if version < D::VERSION {
        data = D::upgrade(version, data).map_err(|error| damaged(&error))?;
    }
    Ok(serde_json::from_value(data).map_err(|error| damaged(&error))?)
}

#[derive(Deserialize)]
struct Header {
    #[serde(default)]
    secret: bool,
}

/// Whether the bytes are an unencrypted document that is not truncated.
pub(super) fn is_plaintext_document(bytes: &[u8]) -> bool {
    serde_json::from_slice::<Header>(bytes).is_ok()
}

/// Whether an unencrypted document is a secret one.
pub(super) fn is_secret(file: &str, bytes: &[u8]) -> bool {
    UNMARKED_SECRETS.contains(&file) || serde_json::from_slice(bytes).is_ok_and(|header: Header| header.secret)
}
