//! The hosts provider: Linux machines reached by SSH.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use keelyard_bundle::Progress;
use keelyard_provider::{Cluster, Contents, Machine, Place, Provider, Survey};

/// The hosts of one cluster.
pub struct Hosts {}

impl Hosts {
    /// Touches nothing: hosts are connected to on first use.
    pub fn new(_cluster: Cluster) -> Result<Self> {
        Ok(Self {})
    }
}

#[async_trait]
impl Provider for Hosts {
    async fn survey(&self) -> Result<Survey> {
        bail!("the hosts provider is not built yet")
    }

    async fn create(&self, _: &Survey, _: &BTreeMap<String, Contents>, _: Arc<dyn Progress>) -> Result<()> {
        bail!("the hosts provider is not built yet")
    }

    async fn remove(&self, _: &Place) -> Result<Vec<String>> {
        bail!("the hosts provider is not built yet")
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        bail!("the hosts provider is not built yet")
    }

    fn machine(&self, _: &Place) -> Result<Arc<dyn Machine>> {
        bail!("the hosts provider is not built yet")
    }
}
