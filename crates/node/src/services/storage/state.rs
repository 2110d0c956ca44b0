//! The settings and counters that provisioning and reclaiming share.

use std::path::PathBuf;
use std::sync::atomic::AtomicU64;

/// This annotation on a PersistentVolume tells Kubernetes who carries out the reclaim policy.
pub const PROVISIONED_BY: &str = "pv.kubernetes.io/provisioned-by";

#[derive(Debug)]
pub struct LocalProvisioner {
    pub(super) node_name: String,
    /// Where the node's directory of volumes is mounted.
    pub(super) root: PathBuf,
    pub(super) counts: Counts,
}

impl LocalProvisioner {
    pub fn new(node_name: String, root: PathBuf) -> Self {
        Self { node_name, root, counts: Counts::default() }
    }
}

#[derive(Debug, Default)]
pub struct Counts {
    pub volumes: AtomicU64,
    pub missing: AtomicU64,
    pub failures: AtomicU64,
}
