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

pub use bucket::StateBucket;
pub use document::StateDocument;
pub use format::DamagedDocument;
pub use lock::{ClusterLocked, LockHolder, StateLock};
pub use secret::PassphraseError;
pub use store::{ClusterState, StateStore};
