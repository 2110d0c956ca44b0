//! Backups of a cluster: its etcd and its keys, in one encrypted file.
//!
//! Nodes hold only the public key. They can take a backup and verify its checksum, but cannot read one.

#[cfg_attr(not(feature = "clouds"), path = "no_bucket.rs")]
mod bucket;
#[cfg(feature = "clouds")]
mod environment;
#[cfg(feature = "clouds")]
mod s3_region;
mod schedule;
mod store;
mod writer;

pub use keelyard_protocol::backup::{BackupSecretKey, BackupSource, NodeBackupStatus, StoredBackup, open};

pub use self::schedule::{BackupOutcome, CONFIG_VERSION, Config, run_now, run_scheduled};
pub use self::store::{BackupStore, fetch};
pub use self::writer::write_backup;
