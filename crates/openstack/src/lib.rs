//! The OpenStack provider: every node is a server with a port of its own, behind security groups made from the flows.
//!
//! [`keelyard_cloud`] describes the modules that every cloud has. Start with `design/mod.rs`, which lists a cluster's
//! resources, and then read one file in `kinds/`. Besides those, `credential.rs` creates the add-ons' application
//! credential, `quota.rs` checks quotas for `preflight.rs`, and `warnings.rs` has the warnings that every plan shows.

mod api;
mod credential;
mod design;
mod inventory;
mod kinds;
mod notes;
mod ownership;
mod permissions;
mod preflight;
mod quota;
mod resolve;
mod sweep;
mod terraform;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::{Result, bail};
use async_trait::async_trait;
use keelyard_cloud::terraform::Module;
use keelyard_cloud::{
    Cloud, CloudChoices, CloudDesign, CloudInventory, OperatorPolicy, Outputs, ResourceChanges, ResourceKind, Slot,
};
use keelyard_engine::{ObservedResource, ProviderError, ResourceKey};
use keelyard_model::cloud::CloudNames;
use keelyard_spec::{OpenstackProvider, Spec};

pub use self::api::Environment;
use self::api::{Client, CommonFields, Config};
pub use self::kinds::Resource;
use self::kinds::Server;
use self::preflight::PlannedResources;

pub struct Openstack {
    spec: Spec,
    settings: OpenstackProvider,
    id: String,
    environment: Environment,
    client: OnceLock<Client>,
    /// Whether state says that the spec has named a DNS zone at some time.
    has_used_designate: AtomicBool,
    /// A load balancer takes one change at a time.
    load_balancer_lock: tokio::sync::Mutex<()>,
}

fn settings(spec: &Spec) -> Result<&OpenstackProvider> {
    match &spec.provider {
        keelyard_spec::ProviderSpec::Openstack(settings) => Ok(settings),
        other => bail!("the provider is {}, not openstack", other.kind()),
    }
}

fn is_uuid(text: &str) -> bool {
    text.len() == 36 && text.chars().all(|c| c.is_ascii_hexdigit() || c == '-')
}

impl Openstack {
    /// Takes its credentials from `environment`.
    pub fn with_environment(environment: Environment, spec: &Spec, id: &str) -> Result<Self> {
        Ok(Self {
            spec: spec.clone(),
            settings: settings(spec)?.clone(),
            id: id.to_owned(),
            environment,
            client: OnceLock::new(),
            has_used_designate: AtomicBool::new(false),
            load_balancer_lock: Default::default(),
        })
    }

    fn api(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let config = Config::load(self.settings.cloud.as_deref(), &self.environment)?;
        let client = Client::new(config, permissions::calls(&self.spec))?;
        Ok(self.client.get_or_init(|| client))
    }

    /// The item's logical name, if it belongs to this cluster.
    fn logical_name_of(&self, item: &CommonFields) -> Option<String> {
        ownership::logical_name(&self.id, item)
    }
}

#[async_trait]
impl Cloud for Openstack {
    const HAS_SCALING_GROUPS: bool = false;
    const MOVES_EMPTY_SLOTS: bool = true;

    fn new(spec: &Spec, id: &str) -> Result<Self> {
        Self::with_environment(Environment::from_process(), spec, id)
    }

    fn load_choices(&self, choices: &CloudChoices) -> Result<()> {
        self.has_used_designate.store(choices.has(&notes::USED_DESIGNATE), Ordering::Relaxed);
        Ok(())
    }

    async fn resolve_choices(&self, choices: &mut CloudChoices) -> Result<()> {
        self.resolve(choices).await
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
        Ok(permissions::operator_policy(spec))
    }

    async fn check_changes(&self, changes: &ResourceChanges<'_, Self>) -> Result<Vec<String>> {
        let created = changes.created();
        if !created.is_empty() {
            self.preflight(PlannedResources { new: &created, replaced: None }).await?;
        }
        let replacements = changes.replacements();
        if !replacements.is_empty() {
            let servers = changes.replaced().into_iter().filter_map(|item| item.outputs.get::<Server>());
            let replaced = Some(servers.map(|server| &server.resource).collect());
            self.preflight(PlannedResources { new: &replacements, replaced }).await?;
        }
        Ok(Vec::new())
    }

    async fn missing_images(&self, ids: &BTreeSet<&str>) -> Result<BTreeSet<String>, ProviderError> {
        resolve::offerings::missing_images(self.api()?, ids).await
    }

    async fn adopt_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>, ProviderError> {
        self.relabel_volumes(former).await
    }

    async fn inventory(
        &self,
        choices: &CloudChoices,
        observed: &[ObservedResource<Outputs>],
    ) -> Result<CloudInventory, ProviderError> {
        let session = self.api()?.session().await?;
        // `delete` resolves nothing, so check here: in another project it would find nothing, and report success.
        resolve::require_same_project(&session, choices)?;
        Ok(self.take_inventory(&session, choices, observed)?)
    }

    fn machine_key(slot: &Slot) -> ResourceKey {
        Server::key(&slot.node.name)
    }

    async fn check_secrets(&self, secrets: &BTreeMap<String, String>) -> Result<Vec<String>, ProviderError> {
        self.check_credential(secrets).await
    }

    async fn issue_secrets(&self, secrets: &mut BTreeMap<String, String>) -> Result<(), ProviderError> {
        self.issue_credential(secrets).await
    }

    async fn revoke_secrets(&self, secrets: &BTreeMap<String, String>) -> Result<Vec<String>, ProviderError> {
        self.revoke_credential(secrets).await
    }

    async fn sweep(&self) -> Result<Vec<String>, ProviderError> {
        self.sweep_controller_resources().await
    }
}
