//! Implements keelyard's provider traits for any [`Cloud`].
//!
//! `observe.rs` reads state and the cloud, `survey.rs` compares them with the spec, and `change.rs` applies the
//! changes.

mod change;
mod export;
mod groups;
mod images;
mod observe;
mod survey;
mod zones;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Context, Result};
use async_trait::async_trait;
use keelyard_bundle::Progress;
use keelyard_engine::{CallLimits, ClusterState, ObservedResource, retrying};
use keelyard_model::Blueprint;
use keelyard_model::cloud::{CloudFacts, CloudNames};
use keelyard_pki::Authority;
use keelyard_provider::{
    Infrastructure, Machine, MachineProvider, NodeEndpoint, NodePreload, ProviderConfig, ScalingGroupMember,
    ScalingGroups, Survey,
};
use keelyard_spec::{CloudSettings, ManagedBy};

pub use self::export::{ExportLookup, TerraformExport};
use crate::ssh::SshSessions;
use crate::state::CloudState;
use crate::{Cloud, CloudInstance, CloudInventory, lock};

/// What a survey compares the cloud with.
#[derive(Clone)]
pub struct DesiredCloudState {
    pub blueprint: Blueprint,
    /// The public key that verifies service-account tokens, as PEM.
    pub service_account_key: String,
    /// Whether the cluster has been initialized. Until then there is nothing to drain, and any machine can be replaced.
    pub initialized: bool,
    /// The nodes that have not finished joining, whose machines may still be booting.
    pub joining: BTreeSet<String>,
    /// Whether the run changes only cloud resources, and connects to no machine.
    pub only_infrastructure: bool,
    /// Whether the blueprint has all its add-ons. If not, no resource is deleted for being absent from it.
    pub has_all_addons: bool,
    /// The pools whose image is looked up again, in place of the one that state pins.
    pub update_images: BTreeSet<String>,
    /// How long a machine may take to boot.
    pub timeout: Duration,
}

pub struct CloudDriver<C: Cloud> {
    cloud: C,
    cluster: ProviderConfig,
    settings: CloudSettings,
    state: ClusterState,
    desired_state: Option<DesiredCloudState>,
    limits: CallLimits,
    view: Mutex<Option<CloudView<C::Outputs>>>,
}

/// What the driver last read from state and from the cloud.
struct CloudView<O> {
    /// The state document, with this run's changes.
    state: CloudState,
    /// The state document as it is stored, so that it is written only if it has changed.
    stored: Option<CloudState>,
    observed: Arc<Vec<ObservedResource<O>>>,
    /// Its instances are sorted by name.
    inventory: Arc<CloudInventory>,
    ssh: Arc<SshSessions>,
}

impl<C: Cloud> CloudDriver<C> {
    /// Does no I/O. Without a desired state, the driver can find and reach machines and destroy the cluster, but cannot
    /// survey it.
    pub fn new(cluster: ProviderConfig, state: ClusterState, desired_state: Option<DesiredCloudState>) -> Result<Self> {
        let settings = cluster.spec.provider.cloud().context("the cluster's provider is not a cloud")?.clone();
        // Load balancers and NAT gateways take minutes to create, and count against the concurrency limit meanwhile.
        let limits = CallLimits { concurrency: 16, timeout: Duration::from_secs(20 * 60), ..CallLimits::default() };
        let cloud = C::new(&cluster.spec, &cluster.id)?;
        Ok(Self { cloud, cluster, settings, state, desired_state, limits, view: Mutex::default() })
    }

    fn desired_state(&self) -> Result<&DesiredCloudState> {
        self.desired_state.as_ref().context("there is no spec to compare the cloud with")
    }

    fn is_managed_by_terraform(&self) -> bool {
        self.settings.managed_by == ManagedBy::Terraform
    }

    fn with_view<T>(&self, read: impl FnOnce(&mut CloudView<C::Outputs>) -> T) -> Result<T> {
        lock(&self.view).as_mut().map(read).context("the cloud has not been observed yet")
    }

    fn observed(&self) -> Result<Arc<Vec<ObservedResource<C::Outputs>>>> {
        self.with_view(|view| view.observed.clone())
    }

    fn inventory(&self) -> Arc<CloudInventory> {
        self.with_view(|view| view.inventory.clone()).unwrap_or_default()
    }

    fn ssh(&self) -> Result<Arc<SshSessions>> {
        self.with_view(|view| view.ssh.clone())
    }

    fn instance(&self, node: &str) -> Option<CloudInstance> {
        let instances = &self.inventory().instances;
        let first = instances.partition_point(|instance| instance.name.as_str() < node);
        instances.get(first).filter(|instance| instance.name == node).cloned()
    }

    fn is_running(&self, node: &str) -> bool {
        self.instance(node).is_some_and(|instance| !instance.is_stopped)
    }

    /// The caller must hold the state lock.
    async fn save_state_with_host_keys(&self) -> Result<()> {
        let host_keys = self.ssh()?.host_keys()?;
        self.with_view(|view| view.state.host_keys = host_keys)?;
        self.save_state().await
    }

    async fn save_state(&self) -> Result<()> {
        let changed = self.with_view(|view| {
            let has_changed = view.stored.as_ref() != Some(&view.state);
            has_changed.then(|| view.state.clone())
        })?;
        if let Some(state) = changed {
            self.state.write(&state).await?;
            self.with_view(|view| view.stored = Some(state))?;
        }
        Ok(())
    }
}

#[async_trait]
impl<C: Cloud> MachineProvider for CloudDriver<C> {
    async fn survey(&self) -> Result<Survey> {
        self.compare().await
    }

    async fn create(
        &self,
        survey: &Survey,
        _: &BTreeMap<String, NodePreload>,
        progress: Arc<dyn Progress>,
    ) -> Result<()> {
        self.create_resources(survey, progress).await?;
        self.await_machines(survey).await?;
        self.save_state_with_host_keys().await
    }

    async fn remove(&self, place: &NodeEndpoint) -> Result<Vec<String>> {
        self.remove_machine(&place.node.name).await
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        self.remove_all().await
    }

    fn machine(&self, place: &NodeEndpoint) -> Result<Arc<dyn Machine>> {
        Ok(self.ssh()?.machine(&place.node.name))
    }

    fn api_endpoint(&self, _: &NodeEndpoint) -> Option<String> {
        self.inventory().api_host.clone()
    }

    fn extra_api_names(&self, _: &NodeEndpoint) -> Vec<String> {
        self.inventory().other_api_hosts.clone()
    }

    fn infrastructure(&self) -> Option<&dyn Infrastructure> {
        Some(self)
    }
}

#[async_trait]
impl<C: Cloud> Infrastructure for CloudDriver<C> {
    async fn observe_machines(&self) -> Result<()> {
        self.load_state().await?;
        self.observe_cloud().await
    }

    async fn create_resources(&self, survey: &Survey, progress: Arc<dyn Progress>) -> Result<()> {
        self.create_and_update(survey, &*progress).await
    }

    async fn delete_unused_resources(&self, progress: Arc<dyn Progress>) -> Result<()> {
        self.delete_unneeded(&*progress).await
    }

    fn cloud_facts(&self) -> CloudFacts {
        let secrets = self.with_view(|view| view.state.secrets.clone()).unwrap_or_default();
        CloudFacts { id: self.cluster.id.clone(), values: self.inventory().facts.clone(), secrets }
    }

    fn provider_id(&self, node: &str) -> Option<String> {
        Some(self.instance(node)?.provider_id)
    }

    fn resolve_node_name(&self, name: &str) -> Option<String> {
        let find = |view: &mut CloudView<_>| {
            Some(view.state.choices.slots.iter().find(|slot| slot.node.name == name)?.name.clone())
        };
        self.with_view(find).ok()?
    }

    fn join_authority(&self) -> Option<Authority> {
        if !C::HAS_SCALING_GROUPS {
            return None;
        }
        self.with_view(|view| view.state.join_authority.clone()).ok()
    }

    fn groups(&self) -> ScalingGroups {
        groups::from_inventory(&self.cluster.spec, &self.inventory())
    }

    async fn refresh_groups(&self) -> Result<ScalingGroups> {
        self.take_inventory().await?;
        Ok(self.groups())
    }

    async fn detach(&self, member: &ScalingGroupMember) -> Result<()> {
        let name = &member.place.node.name;
        let Some(instance) = self.instance(name) else { return Ok(()) };
        let detached = retrying(&self.limits, || self.cloud.detach(&instance)).await;
        detached.with_context(|| format!("cannot detach {name} from its scaling group"))
    }

    async fn terminate(&self, member: &ScalingGroupMember, shrink: bool) -> Result<()> {
        let name = &member.place.node.name;
        let Some(instance) = self.instance(name) else { return Ok(()) };
        let terminated = retrying(&self.limits, || self.cloud.terminate(&instance, shrink)).await;
        terminated.with_context(|| format!("cannot terminate {name}"))
    }

    async fn adopt_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>> {
        let adopted = retrying(&self.limits, || self.cloud.adopt_volumes(former)).await;
        adopted.context("cannot hand the former cluster's volumes over to this one")
    }
}
