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
use keelyard_engine::{ClusterState, Limits, Observed, retrying};
use keelyard_model::Blueprint;
use keelyard_model::cloud::{CloudSite, Names};
use keelyard_pki::Authority;
use keelyard_provider::{Cluster, Contents, Groups, Infrastructure, Machine, Member, Place, Provider, Survey};
use keelyard_spec::{CloudSettings, ManagedBy};

pub use self::export::{Export, Inquiry};
use crate::ssh::SshSessions;
use crate::state::CloudState;
use crate::{Cloud, CloudInstance, CloudInventory, lock};

/// What a survey compares the cloud with.
#[derive(Clone)]
pub struct Aim {
    pub blueprint: Blueprint,
    /// The public key that verifies service-account tokens, as PEM.
    pub service_account_key: String,
    /// Whether the cluster has been initialized. Until then there is nothing to drain, and any machine can be replaced.
    pub founded: bool,
    /// The nodes that have not finished joining, whose machines may still be booting.
    pub joining: BTreeSet<String>,
    /// Whether the run changes only cloud resources, and connects to no machine.
    pub only_infrastructure: bool,
    /// Whether the blueprint has all its add-ons. If not, no resource is deleted for being absent from it.
    pub is_whole: bool,
    /// The pools whose image is looked up again, in place of the one that state pins.
    pub update_images: BTreeSet<String>,
    /// How long a machine may take to boot.
    pub patience: Duration,
}

pub struct Driver<C: Cloud> {
    cloud: C,
    cluster: Cluster,
    settings: CloudSettings,
    state: ClusterState,
    desired_state: Option<Aim>,
    limits: Limits,
    view: Mutex<Option<CloudView<C::Outputs>>>,
}

/// What the driver last read from state and from the cloud.
struct CloudView<O> {
    /// The state document, with this run's changes.
    state: CloudState,
    /// The state document as it is stored, so that it is written only if it has changed.
    stored: Option<CloudState>,
    observed: Arc<Vec<Observed<O>>>,
    /// Its instances are sorted by name.
    inventory: Arc<CloudInventory>,
    ssh: Arc<SshSessions>,
}

impl<C: Cloud> Driver<C> {
    /// Does no I/O. Without a desired state, the driver can find and reach machines and destroy the cluster, but cannot
    /// survey it.
    pub fn new(cluster: Cluster, state: ClusterState, desired_state: Option<Aim>) -> Result<Self> {
        let settings = cluster.spec.provider.cloud().context("the cluster's provider is not a cloud")?.clone();
        // Load balancers and NAT gateways take minutes to create, and count against the concurrency limit meanwhile.
        let limits = Limits { concurrency: 16, deadline: Duration::from_secs(20 * 60), ..Limits::default() };
        let cloud = C::new(&cluster.spec, &cluster.id)?;
        Ok(Self { cloud, cluster, settings, state, desired_state, limits, view: Mutex::default() })
    }

    fn desired_state(&self) -> Result<&Aim> {
        self.desired_state.as_ref().context("there is no spec to compare the cloud with")
    }

    fn is_managed_by_terraform(&self) -> bool {
        self.settings.managed_by == ManagedBy::Terraform
    }

    fn with_view<T>(&self, read: impl FnOnce(&mut CloudView<C::Outputs>) -> T) -> Result<T> {
        lock(&self.view).as_mut().map(read).context("the cloud has not been observed yet")
    }

    fn observed(&self) -> Result<Arc<Vec<Observed<C::Outputs>>>> {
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
impl<C: Cloud> Provider for Driver<C> {
    async fn survey(&self) -> Result<Survey> {
        self.compare().await
    }

    async fn create(&self, survey: &Survey, _: &BTreeMap<String, Contents>, progress: Arc<dyn Progress>) -> Result<()> {
        self.build(survey, progress).await?;
        self.await_machines(survey).await?;
        self.save_state_with_host_keys().await
    }

    async fn remove(&self, place: &Place) -> Result<Vec<String>> {
        self.remove_machine(&place.node.name).await
    }

    async fn destroy(&self) -> Result<Vec<String>> {
        self.remove_all().await
    }

    fn machine(&self, place: &Place) -> Result<Arc<dyn Machine>> {
        Ok(self.ssh()?.machine(&place.node.name))
    }

    fn api_endpoint(&self, _: &Place) -> Option<String> {
        self.inventory().api_host.clone()
    }

    fn other_names(&self, _: &Place) -> Vec<String> {
        self.inventory().other_api_hosts.clone()
    }

    fn infrastructure(&self) -> Option<&dyn Infrastructure> {
        Some(self)
    }
}

#[async_trait]
impl<C: Cloud> Infrastructure for Driver<C> {
    async fn locate(&self) -> Result<()> {
        self.load_state().await?;
        self.observe_cloud().await
    }

    async fn build(&self, survey: &Survey, progress: Arc<dyn Progress>) -> Result<()> {
        self.create_and_update(survey, &*progress).await
    }

    async fn tidy(&self, progress: Arc<dyn Progress>) -> Result<()> {
        self.delete_unneeded(&*progress).await
    }

    fn site(&self) -> CloudSite {
        let secrets = self.with_view(|view| view.state.secrets.clone()).unwrap_or_default();
        CloudSite { id: self.cluster.id.clone(), facts: self.inventory().facts.clone(), secrets }
    }

    fn provider_id(&self, node: &str) -> Option<String> {
        Some(self.instance(node)?.provider_id)
    }

    fn node_called(&self, name: &str) -> Option<String> {
        let find = |view: &mut CloudView<_>| {
            Some(view.state.choices.slots.iter().find(|slot| slot.node.name == name)?.name.clone())
        };
        self.with_view(find).ok()?
    }

    fn join_authority(&self) -> Option<Authority> {
        if !C::HAS_GROUPS {
            return None;
        }
        self.with_view(|view| view.state.join_authority.clone()).ok()
    }

    fn groups(&self) -> Groups {
        groups::from_inventory(&self.cluster.spec, &self.inventory())
    }

    async fn groups_now(&self) -> Result<Groups> {
        self.take_inventory().await?;
        Ok(self.groups())
    }

    async fn detach(&self, member: &Member) -> Result<()> {
        let name = &member.place.node.name;
        let Some(instance) = self.instance(name) else { return Ok(()) };
        let detached = retrying(&self.limits, || self.cloud.detach(&instance)).await;
        detached.with_context(|| format!("cannot detach {name} from its scaling group"))
    }

    async fn terminate(&self, member: &Member, shrink: bool) -> Result<()> {
        let name = &member.place.node.name;
        let Some(instance) = self.instance(name) else { return Ok(()) };
        let terminated = retrying(&self.limits, || self.cloud.terminate(&instance, shrink)).await;
        terminated.with_context(|| format!("cannot terminate {name}"))
    }

    async fn adopt_volumes(&self, former: Names<'_>) -> Result<Vec<String>> {
        let adopted = retrying(&self.limits, || self.cloud.adopt_volumes(former)).await;
        adopted.context("cannot hand the former cluster's volumes over to this one")
    }
}
