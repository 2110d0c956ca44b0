//! What a renewal still has to do. It is written first, so that the service finishes the job after a power cut.

use anyhow::Result;
use keelyard_engine::write_atomically;
use keelyard_model::node_files::{ControlPlaneComponent, paths};
use keelyard_protocol::files::parse_versioned;
use serde::{Deserialize, Serialize};

use super::config::FORMAT_VERSION;
use crate::machine::files::SECRET;

#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RenewalState {
    version: u32,
    pub must_restart_static_pods: bool,
    pub must_restart_kubelet: bool,
    /// The next manifest of a pod whose current manifest has been removed.
    pub next_manifest: Option<(ControlPlaneComponent, String)>,
    /// Why the last attempt failed.
    pub failure: Option<String>,
}

impl RenewalState {
    /// A file that cannot be read counts as empty, since that is no reason to let certificates expire.
    pub fn read() -> Self {
        let content = std::fs::read(paths::MAINTENANCE_STATE).ok();
        content.and_then(|json| parse_versioned(&json, FORMAT_VERSION).ok()).unwrap_or_default()
    }

    /// Applies a change, and writes the file only if the state differs afterwards.
    pub fn update(change: impl FnOnce(&mut Self)) -> Result<()> {
        let before = Self::read();
        let mut after = before.clone();
        change(&mut after);
        if after == before {
            return Ok(());
        }
        after.version = FORMAT_VERSION;
        write_atomically(paths::MAINTENANCE_STATE, serde_json::to_vec(&after)?, SECRET)
    }

    pub fn has_restarts(&self) -> bool {
        self.must_restart_static_pods || self.must_restart_kubelet
    }
}
