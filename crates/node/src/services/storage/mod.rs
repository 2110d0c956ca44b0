//! The part of the agent that provisions local volumes: one directory on this node for each claim.
//!
//! Data is deleted only for a PersistentVolume that the API shows as released, with the reclaim policy `Delete`.
//! A directory that no PersistentVolume names is never touched, since a restore may have taken its volume away.

mod directories;
mod events;
mod provision;
mod reclaim;
mod state;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_kube::Api;

pub use self::directories::list as list_directories;
use self::state::Counts;
pub use self::state::LocalProvisioner;
use super::agent::AgentPart;
use super::metrics;

#[async_trait(?Send)]
impl AgentPart for LocalProvisioner {
    async fn run(&self, api: &Api) -> Result<()> {
        // Both run concurrently, so that deleting a large volume delays no new claim.
        tokio::try_join!(provision::run(self, api), reclaim::run(self, api)).map(drop)
    }

    fn metrics(&self) -> String {
        let Counts { volumes, missing, failures } = &self.counts;
        let all = [
            ("keelyard_storage_volumes", "gauge", "Local volumes on this node.", volumes),
            ("keelyard_storage_missing_volumes", "gauge", "Bound volumes whose directory is gone.", missing),
            ("keelyard_storage_failures_total", "counter", "Failed attempts to make or delete a volume.", failures),
        ];
        all.map(|(name, kind, help, value)| metrics::single(name, kind, help, value)).concat()
    }
}
