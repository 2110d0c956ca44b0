//! The local provider, which runs nodes as system containers on this machine.
//!
//! [`Local`] implements `MachineProvider`. Start with `survey`, which compares the spec with what exists, and `create`,
//! which applies the difference; `cleanup` deletes it again. They build on `node` (disks and runc containers),
//! `network` (a bridge in a network namespace), `image_cache` (images that are unpacked once for all nodes) and `host`
//! (files, processes and cgroups). `layout` names every path.

mod cleanup;
mod context;
mod create;
mod discovery;
mod host;
mod image_cache;
mod layout;
mod network;
mod node;
mod power;
mod preflight;
mod resources;
mod shared_dirs;
mod survey;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use keelyard_bundle::{Cache, Progress};
use keelyard_provider::{Machine, MachineProvider, NodeEndpoint, NodePreload, PowerControl, ProviderConfig, Survey};

use crate::context::LocalContext;
pub use crate::discovery::LocalCluster;
use crate::host::blocking;
use crate::image_cache::ImageCache;
use crate::layout::{DataDir, Layout};
use crate::node::machine::NodeContainer;
pub use crate::shared_dirs::require_shareable;

/// The nodes of one cluster on this machine.
pub struct Local(Arc<LocalContext>);

impl Local {
    /// Changes nothing on this machine. The nodes' disks are in `$KEELYARD_DATA` (by default /var/lib/keelyard).
    pub fn new(cluster: ProviderConfig, cache: Cache) -> Result<Self> {
        Self::in_data_dir(cluster, cache, &DataDir::from_env()?.0)
    }

    /// Like [`Self::new`], with the nodes' disks in `data`.
    pub fn in_data_dir(cluster: ProviderConfig, cache: Cache, data: &Path) -> Result<Self> {
        let layout = Layout::new(DataDir::at(data)?, &cluster.spec.name, &cluster.id)?;
        Ok(Self(Arc::new(LocalContext { cluster, cache, layout, reservation: Mutex::default() })))
    }
}

/// The directory that holds the backups of the local clusters of this name. It outlasts them.
pub fn backups_dir(name: &str, id: Option<&str>) -> Result<PathBuf> {
    let data = DataDir::from_env()?;
    match id {
        Some(id) => Ok(Layout::new(data, name, id)?.backups()),
        None => data.backups(name),
    }
}

/// Builds the node root, and unpacks the images of each of `contents`, ahead of the first cluster.
pub async fn prepare(cache: &Cache, contents: &[NodePreload], progress: Arc<dyn Progress>) -> Result<()> {
    anyhow::ensure!(preflight::is_root(), preflight::NOT_ROOT);
    let data = DataDir::from_env()?;
    let root = cache.node_root(progress.clone()).await?;
    let contents = contents.to_vec();
    blocking(move || ImageCache::ensure(&data, &root, &Vec::from_iter(&contents), &*progress).map(drop)).await
}

#[async_trait]
impl MachineProvider for Local {
    async fn survey(&self) -> Result<Survey> {
        let local = self.0.clone();
        blocking(move || survey::survey(&local)).await
    }

    async fn create(
        &self,
        survey: &Survey,
        contents: &BTreeMap<String, NodePreload>,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        create::create(self.0.clone(), survey, contents, progress).await
    }

    async fn remove(&self, place: &NodeEndpoint) -> Result<Vec<String>> {
        let layout = self.0.layout.clone();
        let name = place.node.name.clone();
        blocking(move || cleanup::node(&layout, &cleanup::lock(&layout)?, &name)).await?;
        Ok(Vec::new())
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        let layout = self.0.layout.clone();
        blocking(move || cleanup::cluster(&layout)).await?;
        Ok(Vec::new())
    }

    fn machine(&self, place: &NodeEndpoint) -> Result<Arc<dyn Machine>> {
        Ok(Arc::new(NodeContainer(self.0.layout.node(&place.node.name)?)))
    }

    fn power(&self) -> Option<&dyn PowerControl> {
        Some(self)
    }

    fn user_directory(&self) -> Option<PathBuf> {
        Some(self.0.layout.user_dir())
    }
}

#[cfg(test)]
mod testing {
    use keelyard_spec::{SourceFile, Spec, SpecContext};

    use super::*;

    pub const ID: &str = "0123456789ab";

    /// Reads a spec, given without its name.
    pub fn spec(text: &str) -> Spec {
        let file = SourceFile::new("cluster.yaml", format!("name: demo\n{text}"));
        keelyard_spec::parse(&file, &SpecContext::new("/srv/demo", "/home/ada"), None).unwrap().spec
    }

    pub fn layout(data: &Path) -> Layout {
        Layout::new(DataDir::at(data).unwrap(), "demo", ID).unwrap()
    }
}
