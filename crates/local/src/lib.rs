//! The local provider: nodes as system containers on this machine.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::{Result, bail};
use async_trait::async_trait;
use keelyard_bundle::{Cache, Progress};
use keelyard_provider::{Cluster, Contents, Machine, Place, Provider, Survey};

/// The nodes of one cluster on this machine.
pub struct Local {}

impl Local {
    /// Touches nothing.
    pub fn new(_cluster: Cluster, _cache: Cache) -> Result<Self> {
        Ok(Self {})
    }
}

/// Builds the node root, and unpacks the images of each of `contents`, ahead of the first cluster.
pub async fn prepare(_cache: &Cache, _contents: &[Contents], _progress: Arc<dyn Progress>) -> Result<()> {
    bail!("the local provider is not built yet")
}

#[async_trait]
impl Provider for Local {
    async fn survey(&self) -> Result<Survey> {
        bail!("the local provider is not built yet")
    }
    async fn create(&self, _: &Survey, _: &BTreeMap<String, Contents>, _: Arc<dyn Progress>) -> Result<()> {
        bail!("the local provider is not built yet")
    }
    async fn remove(&self, _: &Place) -> Result<Vec<String>> {
        bail!("the local provider is not built yet")
    }
    async fn destroy(&self) -> Result<Vec<String>> {
        bail!("the local provider is not built yet")
    }
    fn machine(&self, _: &Place) -> Result<Arc<dyn Machine>> {
        bail!("the local provider is not built yet")
    }
}
