//! The provider for Google Compute Engine. Control-plane nodes are instances behind passthrough load balancers, and
//! each pool of workers has a managed instance group in each of its zones.
//!
//! [`keelyard_cloud`] describes the modules that every cloud has. Start with `design/mod.rs`, which lists a cluster's
//! resources, and then read one file in `kinds/`. Besides those, `project.rs` has the resources' names and paths, and
//! `policy.rs` reads and writes IAM policies.

mod api;
mod design;
mod groups;
mod inventory;
mod kinds;
mod notes;
mod ownership;
mod permissions;
mod policy;
mod preflight;
mod project;
mod resolve;
mod sweep;
mod terraform;

use std::collections::BTreeSet;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_cloud::terraform::Module;
use keelyard_cloud::{
    Cloud, CloudChoices, CloudDesign, CloudInstance, CloudInventory, OperatorPolicy, Outputs, ResourceChanges,
    ResourceKind, Slot,
};
use keelyard_engine::{CallLimits, ObservedResource, ProviderError, ResourceKey, retrying};
use keelyard_model::cloud::CloudNames;
use keelyard_spec::Spec;
use tokio::sync::Mutex;

use self::api::Api;
pub use self::api::GoogleAccessTokens;
pub use self::kinds::Resource;
use self::project::Project;
use self::resolve::footprint::Footprint;

/// How often to poll something that has no operation to wait for.
const POLL_INTERVAL: Duration = Duration::from_millis(500);

pub struct Gce {
    api: Api,
    spec: Spec,
    project: Project,
    footprint: OnceLock<Footprint>,
    /// Held from reading an IAM policy until it is written back.
    policy_lock: Mutex<()>,
    /// Held from reading a group's size until it is written back.
    sizing_lock: Mutex<()>,
}

#[async_trait]
impl Cloud for Gce {
    const HAS_SCALING_GROUPS: bool = true;
    const MOVES_EMPTY_SLOTS: bool = true;

    fn new(spec: &Spec, id: &str) -> Result<Self> {
        Ok(Self {
            api: Api::new(permissions::calls(spec)),
            spec: spec.clone(),
            project: Project::new(spec, id)?,
            footprint: OnceLock::new(),
            policy_lock: Mutex::default(),
            sizing_lock: Mutex::default(),
        })
    }

    fn load_choices(&self, choices: &CloudChoices) -> Result<()> {
        let footprint = Footprint::from_state(choices)?;
        self.footprint.get_or_init(|| footprint);
        Ok(())
    }

    async fn resolve_choices(&self, choices: &mut CloudChoices) -> Result<()> {
        let before = choices.clone();
        *choices = retrying(&CallLimits::default(), || self.resolve(before.clone())).await?;
        Ok(())
    }

    fn resolve_choices_offline(&self, choices: &mut CloudChoices) -> Result<bool> {
        self.resolve_offline(choices)
    }

    fn terraform(design: CloudDesign, existing: &[ObservedResource<Outputs>]) -> Result<Module> {
        terraform::module(design, existing)
    }

    fn resources(design: &CloudDesign) -> Result<Vec<Resource>> {
        design::resources(design)
    }

    fn operator_policy(spec: &Spec) -> Result<OperatorPolicy> {
        Ok(permissions::operator_policy(spec, Project::new(spec, "")?.id()))
    }

    async fn check_changes(&self, changes: &ResourceChanges<'_, Self>) -> Result<Vec<String>> {
        if changes.all.is_empty() {
            return Ok(Vec::new());
        }
        retrying(&CallLimits::default(), || self.preflight(&changes.all)).await
    }

    async fn missing_images(&self, ids: &BTreeSet<&str>) -> Result<BTreeSet<String>, ProviderError> {
        self.unusable_images(ids).await
    }

    async fn adopt_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>, ProviderError> {
        self.relabel_volumes(former).await
    }

    async fn inventory(
        &self,
        _: &CloudChoices,
        observed: &[ObservedResource<Outputs>],
    ) -> Result<CloudInventory, ProviderError> {
        self.take_inventory(observed).await
    }

    fn pool_outdated_by<'r>(resource: &'r Resource, field: &str) -> Option<&'r str> {
        let Resource::ManagedGroup(group) = resource else { return None };
        field.starts_with("templates").then_some(&group.pool)
    }

    fn machine_key(slot: &Slot) -> ResourceKey {
        kinds::Instance::key(&slot.name)
    }

    async fn detach(&self, member: &CloudInstance) -> Result<(), ProviderError> {
        self.detach_member(member).await
    }

    async fn terminate(&self, member: &CloudInstance, shrink: bool) -> Result<(), ProviderError> {
        self.terminate_member(member, shrink).await
    }

    async fn sweep(&self) -> Result<Vec<String>, ProviderError> {
        self.sweep_controller_resources().await
    }
}
