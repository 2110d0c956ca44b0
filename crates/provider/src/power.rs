//! What a provider offers if it can power its machines off.

use std::collections::BTreeSet;

use anyhow::Result;
use async_trait::async_trait;

/// Stops a cluster's machines. [`MachineProvider::create`](crate::Provider::create) starts everything again.
#[async_trait]
pub trait PowerControl: Send + Sync {
    /// The nodes that are running or rebooting.
    fn running_nodes(&self) -> Result<BTreeSet<String>>;

    /// Shuts the node down, and cuts its power if that takes too long. Its disk and its address stay.
    async fn power_off(&self, node: &str) -> Result<()>;

    /// Why a running node would stay off if it were told to reboot.
    fn why_not_rebootable(&self, node: &str) -> Result<Option<&'static str>>;

    /// Stops everything else that runs for the cluster, such as its network.
    async fn stop_network(&self) -> Result<()>;
}
