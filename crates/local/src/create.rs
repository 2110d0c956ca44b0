//! Creates and starts whatever the survey found missing or stopped.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use keelyard_bundle::Progress;
use keelyard_engine::{Action, CallLimits, Change, ObservedResource, ProviderError, ResourceInputs};
use keelyard_provider::{NodePreload, Survey};

use crate::context::LocalContext;
use crate::host::files::{self, PUBLIC_DIR};
use crate::host::lock::FileLock;
use crate::host::{blocking, bridge_filter};
use crate::image_cache::ImageCache;
use crate::network::switch::{self, Switch};
use crate::network::{ports, ranges, uplink};
use crate::node::container;
use crate::node::disk::{self, DiskSources};
use crate::node::settings::NodeSettings;
use crate::resources::{self, LocalResource, NODE, ObservedResources, ResourceState};
use crate::survey::{address_on_disk, leaving};
use crate::{cleanup, discovery};

pub async fn create(
    local: Arc<LocalContext>,
    survey: &Survey,
    contents: &BTreeMap<String, NodePreload>,
    progress: Arc<dyn Progress>,
) -> Result<()> {
    let LocalContext { cluster, layout, cache, .. } = &*local;
    let range = cluster.spec.network.node_cidr.or(survey.node_cidr).context("the survey has no range for the nodes")?;
    let task_layout = layout.clone();
    let (lock, observed) = blocking(move || {
        let lock = cleanup::lock(&task_layout)?;
        let observed = resources::observe(&task_layout)?;
        Ok((lock, observed))
    })
    .await?;
    let has_disk = |name: &str| address_on_disk(&observed, name).is_some();
    let mut places: Vec<_> =
        survey.node_endpoints.iter().filter(|place| !survey.unreachable.contains_key(&place.node.name)).collect();
    places.extend(leaving(cluster).into_iter().filter(|place| has_disk(&place.node.name)));
    let desired = resources::desired(&cluster.spec, range, places.iter().copied());
    let mut plan = keelyard_engine::plan(&desired, &observed, &cluster.id)?;

    let node_binary = contents.values().find_map(|contents| Some(contents.binaries.get("keelyard-node")?.path.clone()));
    let names = || places.iter().map(|place| &place.node.name);
    let new_nodes = names().filter(|name| !has_disk(name));
    let contents: BTreeMap<_, _> =
        new_nodes.map(|name| (name.clone(), contents.get(name).cloned().unwrap_or_default())).collect();
    let lacks_root = |name: &String| {
        layout.node(name).is_ok_and(|node| container::running(&node).is_none() && !disk::has_root(&node))
    };
    let root = if names().any(lacks_root) { Some(cache.node_root(progress.clone()).await?) } else { None };
    let local = local.clone();
    let provisioner = blocking(move || {
        bridge_filter::load()?;
        let wanted: Vec<_> = contents.values().collect();
        let image_cache = match &root {
            Some(root) if !wanted.is_empty() => {
                Some(ImageCache::ensure(&local.layout.data, root, &wanted, &*progress)?)
            }
            _ => None,
        };
        ranges::claim(&local.layout, range)?;
        local.layout.record_data_dir()?;
        discovery::record_owner(&local.layout, &local.cluster.spec)?;
        files::create_dir(&local.layout.user_dir(), PUBLIC_DIR)?;
        Ok(Provisioner(Arc::new(ProvisionContext { local, lock, root, image_cache, contents, node_binary })))
    });
    let provisioner = provisioner.await?;

    // Only `remove` deletes a node. The exception is a node that a killed run created and that is in neither the spec
    // nor the state.
    let nodes = cluster.spec.nodes();
    let is_managed = |name: &str| {
        nodes.iter().chain(cluster.known_nodes.iter().map(|place| &place.node)).any(|node| node.name == name)
    };
    let should_apply =
        |change: &Change| !(change.action == Action::Delete && change.kind == NODE && is_managed(&change.name));
    let limits = CallLimits { concurrency: 16, ..CallLimits::default() };
    keelyard_engine::apply_only(&provisioner, &mut plan, should_apply, &limits, |_| {}).await.into_result().map(drop)
}

struct Provisioner(Arc<ProvisionContext>);

struct ProvisionContext {
    local: Arc<LocalContext>,
    lock: FileLock,
    /// The node root, if any node needs it.
    root: Option<PathBuf>,
    image_cache: Option<ImageCache>,
    /// The path of `keelyard-node` in the cache.
    node_binary: Option<PathBuf>,
    /// The binaries and images of each node that has no disk yet.
    contents: BTreeMap<String, NodePreload>,
}

impl Provisioner {
    async fn bring_up(
        &self,
        desired: &LocalResource,
        previous_state: Option<ResourceState>,
        inputs: &ResourceInputs<LocalResource>,
    ) -> Result<LocalResource, ProviderError> {
        let context = self.0.clone();
        let resource = desired.clone();
        let dependency = inputs.dependencies.values().next().cloned();
        let task = blocking(move || {
            let LocalContext { layout, cluster, .. } = &*context.local;
            let lock = &context.lock;
            match (&resource, &dependency) {
                (LocalResource::Switch { settings: Some(switch), .. }, _) => {
                    let network = &cluster.spec.network;
                    switch::start(layout, lock, switch, &[network.pod_cidr, network.service_cidr])?;
                }
                (LocalResource::Uplink { .. }, _) => uplink::start(layout, lock)?,
                (LocalResource::Ports { ports, .. }, _) => {
                    let binary = context.node_binary.as_deref().context("the bundle has no keelyard-node")?;
                    ports::start(layout, binary, ports)?;
                }
                (
                    LocalResource::Node { name, address: Some(address), settings: Some(settings), .. },
                    Some(LocalResource::Switch { settings: Some(switch), .. }),
                ) => context.start_node(name, *address, settings, switch, previous_state)?,
                _ => bail!("its settings are missing"),
            }
            Ok(resource)
        });
        Ok(task.await?)
    }
}

impl ProvisionContext {
    fn start_node(
        &self,
        name: &str,
        address: Ipv4Addr,
        settings: &NodeSettings,
        switch: &Switch,
        previous_state: Option<ResourceState>,
    ) -> Result<()> {
        let layout = &self.local.layout;
        let lock = &self.lock;
        let node = layout.node(name)?;
        if previous_state == Some(ResourceState::Running) && container::update_in_place(&node, settings)? {
            return Ok(());
        }
        container::stop(layout, lock, &node, Some(address))?;
        match (&self.root, &self.image_cache, self.contents.get(name)) {
            (Some(root), Some(image_cache), Some(contents)) => {
                disk::create(layout, lock, &node, address, &DiskSources { root, image_cache, contents })?;
            }
            (Some(root), ..) if !disk::has_root(&node) => disk::set_root(&node, root)?,
            _ => {}
        }
        container::boot(layout, lock, switch, &node, address, settings)
    }
}

#[async_trait]
impl keelyard_engine::ResourceProvider for Provisioner {
    type Resource = LocalResource;
    type Outputs = LocalResource;

    async fn observe(&self) -> Result<ObservedResources, ProviderError> {
        let local = self.0.local.clone();
        Ok(blocking(move || resources::observe(&local.layout)).await?)
    }

    async fn create(
        &self,
        desired: &LocalResource,
        inputs: &ResourceInputs<LocalResource>,
    ) -> Result<LocalResource, ProviderError> {
        self.bring_up(desired, None, inputs).await
    }

    async fn update(
        &self,
        desired: &LocalResource,
        current: &ObservedResource<LocalResource>,
        inputs: &ResourceInputs<LocalResource>,
    ) -> Result<LocalResource, ProviderError> {
        self.bring_up(desired, Some(current.outputs.state()), inputs).await
    }

    async fn delete(&self, current: &ObservedResource<LocalResource>) -> Result<(), ProviderError> {
        let context = self.0.clone();
        let resource = current.outputs.clone();
        let deleted = blocking(move || match resource {
            LocalResource::Uplink { .. } => uplink::stop(&context.local.layout),
            LocalResource::Ports { .. } => ports::stop(&context.local.layout),
            LocalResource::Node { name, .. } => cleanup::node(&context.local.layout, &context.lock, &name),
            LocalResource::Switch { .. } => bail!("the switch can only be deleted with the whole cluster"),
        });
        Ok(deleted.await?)
    }
}
