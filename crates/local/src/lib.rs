//! The local provider: nodes as system containers on this machine.

mod create;
mod discovery;
mod host;
mod layout;
mod network;
mod node;
mod power;
mod preflight;
mod resources;
mod seeds;
mod shared_folders;
mod survey;
mod sweep;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use anyhow::Result;
use async_trait::async_trait;
use keelyard_bundle::{Cache, Progress};
use keelyard_provider::{Cluster, Contents, Machine, Place, Power, Provider, Survey};

pub use crate::discovery::LocalCluster;
use crate::host::blocking;
use crate::layout::{Data, Layout};
use crate::network::ranges::Reservation;
use crate::node::machine::Container;
use crate::seeds::Seeds;
pub use crate::shared_folders::require_shareable;

/// The nodes of one cluster on this machine.
pub struct Local(Arc<Inner>);

struct Inner {
    cluster: Cluster,
    cache: Cache,
    layout: Layout,
    /// The range that a survey picked, which no other run may pick while this lives.
    reservation: Mutex<Option<Reservation>>,
}

impl Local {
    /// Touches nothing. The nodes' disks are in `$KEELYARD_DATA`, else /var/lib/keelyard.
    pub fn new(cluster: Cluster, cache: Cache) -> Result<Self> {
        Self::in_folder(cluster, cache, &Data::from_env()?.0)
    }

    /// Like [`Self::new`], with the nodes' disks in `data`.
    pub fn in_folder(cluster: Cluster, cache: Cache, data: &Path) -> Result<Self> {
        let layout = Layout::new(Data::at(data)?, &cluster.spec.name, &cluster.id)?;
        Ok(Self(Arc::new(Inner { cluster, cache, layout, reservation: Mutex::default() })))
    }
}

/// The folder that holds the backups of the local clusters of this name. It outlasts them.
pub fn backups_folder(name: &str, id: Option<&str>) -> Result<PathBuf> {
    let data = Data::from_env()?;
    match id {
        Some(id) => Ok(Layout::new(data, name, id)?.backups()),
        None => data.backups(name),
    }
}

/// Builds the node root, and unpacks the images of each of `contents`, ahead of the first cluster.
pub async fn prepare(cache: &Cache, contents: &[Contents], progress: Arc<dyn Progress>) -> Result<()> {
    anyhow::ensure!(preflight::is_root(), preflight::NOT_ROOT);
    let (data, root, contents) = (Data::from_env()?, cache.node_root(progress.clone()).await?, contents.to_vec());
    blocking(move || Seeds::ensure(&data, &root, &Vec::from_iter(&contents), &*progress).map(drop)).await
}

#[async_trait]
impl Provider for Local {
    async fn survey(&self) -> Result<Survey> {
        let local = self.0.clone();
        blocking(move || survey::survey(&local)).await
    }

    async fn create(
        &self,
        survey: &Survey,
        contents: &BTreeMap<String, Contents>,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        create::create(self.0.clone(), survey, contents, progress).await
    }

    async fn remove(&self, place: &Place) -> Result<Vec<String>> {
        let (layout, name) = (self.0.layout.clone(), place.node.name.clone());
        blocking(move || sweep::node(&layout, &sweep::lock(&layout)?, &name)).await?;
        Ok(Vec::new())
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        let layout = self.0.layout.clone();
        blocking(move || sweep::cluster(&layout)).await?;
        Ok(Vec::new())
    }

    fn machine(&self, place: &Place) -> Result<Arc<dyn Machine>> {
        Ok(Arc::new(Container(self.0.layout.node(&place.node.name)?)))
    }

    fn power(&self) -> Option<&dyn Power> {
        Some(self)
    }

    fn user_folder(&self) -> Option<PathBuf> {
        Some(self.0.layout.user_folder())
    }
}

#[cfg(test)]
mod testing {
    use keelyard_spec::{Context, SourceFile, Spec};

    use super::*;

    pub const ID: &str = "0123456789ab";

    /// Reads a spec, given without its name.
    pub fn spec(text: &str) -> Spec {
        let file = SourceFile::new("cluster.yaml", format!("name: demo\n{text}"));
        keelyard_spec::parse(&file, &Context::new("/srv/demo", "/home/ada"), None).unwrap().spec
    }

    pub fn layout(data: &Path) -> Layout {
        Layout::new(Data::at(data).unwrap(), "demo", ID).unwrap()
    }
}
