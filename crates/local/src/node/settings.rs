//! The settings that a node is started with.

use std::path::PathBuf;

use keelyard_spec::{LocalMount, Role};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NodeSettings {
    pub role: Role,
    pub mtu: u32,
    /// Where the cluster's backup directory is mounted in the node, if the node takes backups.
    pub backups: Option<PathBuf>,
    #[serde(default)]
    pub mounts: Vec<LocalMount>,
    /// Whether the node has a DNS resolver. This is the only setting that can change without a restart.
    pub uplink: bool,
}
