//! The maintenance service's configuration file.

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_model::node_files::ControlPlaneComponent;
use keelyard_protocol::files::parse_versioned;
use keelyard_spec::{Lifetime, Role};
use serde::{Deserialize, Serialize};

/// The newest format of the service's files.
pub const FORMAT_VERSION: u32 = 1;

const MAX_CHECK_INTERVAL: Duration = Duration::from_secs(30);

/// The service's settings, stored as JSON.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Config {
    pub version: u32,
    pub node: String,
    pub role: Role,
    /// The lifetime of the certificates. If it is `None`, the node renews none.
    pub lifetime: Option<Lifetime>,
    /// etcd's quota in bytes. If it is `None`, the node does not defragment.
    pub etcd_quota: Option<u64>,
    /// The static pods that a renewal restarts, each with the files that its fingerprint covers.
    pub static_pod_inputs: BTreeMap<ControlPlaneComponent, Vec<String>>,
}

impl Config {
    pub(super) fn read(path: &Path) -> Result<Self> {
        parse_versioned(&fs_err::read(path)?, FORMAT_VERSION).with_context(|| format!("cannot use {}", path.display()))
    }

    pub(super) fn check_interval(&self) -> Duration {
        self.lifetime.map_or(MAX_CHECK_INTERVAL, |lifetime| MAX_CHECK_INTERVAL.min(lifetime.duration() / 24))
    }
}
