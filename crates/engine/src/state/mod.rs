//! The stored state of each cluster: versioned documents in a directory or a bucket, behind a lock.

mod backend;
mod bucket;
mod copies;
mod directory;
mod document;
mod files;
mod format;
mod lock;
mod secret;
mod store;

pub use bucket::Bucket;
pub use document::Document;
pub use format::Damaged;
pub use lock::{Holder, Lock, Locked};
pub use secret::PassphraseError;
pub use store::{ClusterState, Store};
