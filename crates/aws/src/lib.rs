//! The AWS provider. Control-plane nodes are EC2 instances behind network load balancers, and each pool of workers is
//! an Auto Scaling group.
//!
//! [`keelyard_cloud`] describes the modules that every cloud has. Start with `design/mod.rs`, which lists a cluster's
//! resources, and then read one file in `kinds/`. Besides those, `layout.rs` divides the VPC into subnets, and
//! `volumes.rs` handles the EBS volumes of PersistentVolumes.

mod api;
mod design;
mod groups;
mod inventory;
mod kinds;
mod layout;
mod notes;
mod ownership;
mod permissions;
mod policy_document;
mod preflight;
mod resolve;
mod sweep;
mod terraform;
#[cfg(test)]
mod tests;
mod text;
mod volumes;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, PoisonError};

use anyhow::{anyhow, bail};
use async_trait::async_trait;
use keelyard_cloud::terraform::Module;
use keelyard_cloud::{
    Cloud, CloudChoices, CloudDesign, CloudInstance, CloudInventory, OperatorPolicy, Outputs, ResourceChanges,
    ResourceKind, Slot,
};
use keelyard_engine::{CallLimits, ObservedResource, ProviderError, ResourceKey, retrying};
use keelyard_model::cloud::{CloudNames, POOL_TAG};
use keelyard_spec::{AwsProvider, ProviderSpec, Spec};

use self::api::Client;
pub use self::kinds::Resource;
use self::notes::ManagedReferences;

type Result<T> = std::result::Result<T, ProviderError>;

/// One cluster's view of one region.
pub struct Aws {
    spec: Spec,
    settings: AwsProvider,
    id: String,
    client: Client,
    /// The references in the spec, and those of earlier specs that state has kept.
    managed: Mutex<Arc<ManagedReferences>>,
}

fn settings_of(spec: &Spec) -> anyhow::Result<&AwsProvider> {
    let ProviderSpec::Aws(settings) = &spec.provider else { bail!("the spec is not for AWS") };
    Ok(settings)
}

impl Aws {
    fn names(&self) -> CloudNames<'_> {
        CloudNames::new(&self.spec, &self.id)
    }

    fn managed(&self) -> Arc<ManagedReferences> {
        self.managed.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// In another account no resource would be found, so `apply` would create them all again and `delete` would forget
    /// them.
    async fn check_account(&self, choices: &CloudChoices) -> Result<()> {
        let present = self.client.account().await?;
        match choices.get(&notes::ACCOUNT)?.filter(|own| own != present) {
            None => Ok(()),
            Some(own) => Err(anyhow!(
                "the cluster is in the AWS account {own}, and these credentials are for {present}; check AWS_PROFILE"
            )
            .into()),
        }
    }
}

#[async_trait]
impl Cloud for Aws {
    const HAS_SCALING_GROUPS: bool = true;

    fn new(spec: &Spec, id: &str) -> anyhow::Result<Self> {
        let settings = settings_of(spec)?;
        Ok(Self {
            spec: spec.clone(),
            settings: settings.clone(),
            id: id.to_owned(),
            client: Client::new(&settings.region, permissions::calls(spec))?,
            managed: Mutex::new(Arc::new(ManagedReferences::of(spec, settings))),
        })
    }

    fn load_choices(&self, stored: &CloudChoices) -> anyhow::Result<()> {
        let remembered = stored.get(&notes::MANAGED)?.unwrap_or_default();
        let mut managed = self.managed.lock().unwrap_or_else(PoisonError::into_inner);
        Arc::make_mut(&mut managed).extend(remembered);
        Ok(())
    }

    async fn resolve_choices(&self, choices: &mut CloudChoices) -> anyhow::Result<()> {
        let known = &*choices;
        let attempt = || async {
            let mut choices = known.clone();
            resolve::run(self, &mut choices).await.map(|()| choices)
        };
        *choices = retrying(&CallLimits::default(), attempt).await?;
        Ok(())
    }

    fn resolve_choices_offline(&self, choices: &mut CloudChoices) -> anyhow::Result<bool> {
        resolve::offline(self, choices)
    }

    fn terraform(design: CloudDesign, existing: &[ObservedResource<Outputs>]) -> anyhow::Result<Module> {
        terraform::module(design, existing)
    }

    fn resources(design: &CloudDesign) -> anyhow::Result<Vec<Resource>> {
        design::resources(design)
    }

    fn operator_policy(spec: &Spec) -> anyhow::Result<OperatorPolicy> {
        permissions::operator_policy(spec)
    }

    async fn check_changes(&self, changes: &ResourceChanges<'_, Self>) -> anyhow::Result<Vec<String>> {
        preflight::check(self, changes).await?;
        Ok(preflight::warnings(self, &changes.created()).await)
    }

    async fn missing_images(&self, ids: &BTreeSet<&str>) -> Result<BTreeSet<String>> {
        resolve::image::missing(&self.client, ids).await
    }

    async fn adopt_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>> {
        volumes::adopt(self, former).await
    }

    async fn inventory(
        &self,
        choices: &CloudChoices,
        observed: &[ObservedResource<Outputs>],
    ) -> Result<CloudInventory> {
        self.check_account(choices).await?;
        inventory::take(self, observed).await
    }

    fn pool_outdated_by<'r>(resource: &'r Resource, field: &str) -> Option<&'r str> {
        match resource {
            Resource::LaunchTemplate(template) if field.starts_with("launch") => template.tags.get(POOL_TAG),
            _ => None,
        }
    }

    fn machine_key(slot: &Slot) -> ResourceKey {
        kinds::Instance::key(&slot.node.name)
    }

    async fn detach(&self, member: &CloudInstance) -> Result<()> {
        groups::detach(&self.client, &member.id).await
    }

    async fn terminate(&self, member: &CloudInstance, shrink: bool) -> Result<()> {
        groups::terminate(&self.client, &member.id, shrink).await
    }

    async fn sweep(&self) -> Result<Vec<String>> {
        sweep::run(self).await
    }
}
