//! The AWS provider.
//!
//! `design` says which resources a cluster has, `kinds` reads and changes each kind, and `client` talks to AWS.

mod client;
mod design;
mod kinds;
mod layout;
mod members;
mod resource;
mod settle;
mod sweep;
mod tags;
mod terraform;
mod text;

use anyhow::{Context as _, anyhow, bail};
use async_trait::async_trait;
use aws_config::SdkConfig;
use keelyard_cloud::terraform::Module;
use keelyard_cloud::{Choices, Cloud, Design, Instance, Inventory, Slot};
use keelyard_engine::{Failure, Inputs, Key, Limits, Observed, retrying};
use keelyard_model::cloud::Names;
use keelyard_spec::{AwsProvider, Provider, Spec};

use self::client::Client;
use self::layout::note;
use self::resource::{Context, Found, Kind};
pub use self::resource::{Handle, Resource};

type Result<T> = std::result::Result<T, Failure>;

/// One cluster's view of one region.
pub struct Aws {
    spec: Spec,
    settings: AwsProvider,
    id: String,
    client: Client,
}

impl Aws {
    /// Like [`Cloud::new`], with credentials and endpoints from `config` in place of the environment's.
    pub fn with_config(spec: &Spec, id: &str, config: Option<SdkConfig>) -> anyhow::Result<Self> {
        let Provider::Aws(settings) = &spec.provider else { bail!("the spec is not for AWS") };
        let client = Client::new(&settings.region, config)?;
        Ok(Self { spec: spec.clone(), settings: settings.clone(), id: id.to_owned(), client })
    }

    fn names(&self) -> Names<'_> {
        Names::new(&self.spec, &self.id)
    }

    /// In another account nothing would be found: `apply` would make it all again, and `delete` would forget it.
    async fn check_account(&self, choices: &Choices) -> Result<()> {
        let present = self.client.account().await?;
        match choices.notes.get(note::ACCOUNT).filter(|own| *own != present) {
            None => Ok(()),
            Some(own) => Err(anyhow!(
                "the cluster is in the AWS account {own}, and these credentials are for {present}; check AWS_PROFILE"
            )
            .into()),
        }
    }
}

#[async_trait]
impl keelyard_engine::Provider for Aws {
    type Resource = Resource;
    type Outputs = Handle;

    async fn observe(&self) -> Result<Vec<Observed<Handle>>> {
        let (network, firewall, identity, bucket, targets, balancers, instances, templates, groups, events) = tokio::try_join!(
            Box::pin(kinds::network::list(self)),
            Box::pin(kinds::firewall::list(self)),
            Box::pin(kinds::identity::list(self)),
            Box::pin(kinds::bucket::list(self)),
            Box::pin(kinds::target::list(self)),
            Box::pin(kinds::balancer::list(self)),
            Box::pin(kinds::instance::list(self)),
            Box::pin(kinds::template::list(self)),
            Box::pin(kinds::group::list(self)),
            Box::pin(kinds::events::list(self)),
        )?;
        let mut found = Found::new(&self.id);
        network.read(self, &mut found)?;
        firewall.read(&mut found)?;
        identity.read(&mut found)?;
        bucket.read(&mut found)?;
        targets.read(&mut found)?;
        balancers.read(&mut found)?;
        instances.read(self, &mut found)?;
        templates.read(&mut found)?;
        groups.read(&mut found)?;
        events.read(&mut found)?;
        Ok(found.all)
    }

    async fn create(&self, desired: &Resource, inputs: &Inputs<Handle>) -> Result<Handle> {
        desired.create(&Context { client: &self.client, inputs }).await
    }

    async fn update(&self, desired: &Resource, current: &Observed<Handle>, inputs: &Inputs<Handle>) -> Result<Handle> {
        let was = current.outputs.found.as_ref().context("it was not observed")?;
        desired.update(was, &current.outputs, &Context { client: &self.client, inputs }).await
    }

    async fn delete(&self, current: &Observed<Handle>) -> Result<()> {
        current.outputs.found.as_ref().context("it was not observed")?.delete(&current.outputs, &self.client).await
    }
}

#[async_trait]
impl Cloud for Aws {
    const HAS_GROUPS: bool = true;

    fn new(spec: &Spec, id: &str) -> anyhow::Result<Self> {
        Self::with_config(spec, id, None)
    }

    async fn settle(&self, choices: &mut Choices) -> anyhow::Result<()> {
        let known = &*choices;
        let attempt = || async {
            let mut choices = known.clone();
            settle::run(self, &mut choices).await.map(|()| choices)
        };
        *choices = retrying(&Limits::default(), attempt).await?;
        Ok(())
    }

    fn settle_offline(&self, choices: &mut Choices) -> anyhow::Result<bool> {
        settle::without_asking(self, choices)
    }

    fn terraform(design: Design, existing: &[Observed<Handle>]) -> anyhow::Result<Module> {
        let Provider::Aws(settings) = design.spec().provider.clone() else { bail!("the spec is not for AWS") };
        terraform::module(design, &settings.region, existing)
    }

    fn resources(design: &Design) -> anyhow::Result<Vec<Resource>> {
        design::resources(design)
    }

    async fn inventory(&self, choices: &Choices, observed: &[Observed<Handle>]) -> Result<Inventory> {
        self.check_account(choices).await?;
        members::inventory(self, observed).await
    }

    fn pool_outdated_by<'r>(resource: &'r Resource, field: &str) -> Option<&'r str> {
        let Resource::Template(template) = resource else { return None };
        template.tags.get(keelyard_model::cloud::POOL_TAG).filter(|_| field.starts_with("launch"))
    }

    fn machine_key(slot: &Slot) -> Key {
        kinds::Instance::named(&slot.node.name)
    }

    async fn detach(&self, member: &Instance) -> Result<()> {
        members::detach(self, &member.id).await
    }

    async fn terminate(&self, member: &Instance, shrink: bool) -> Result<()> {
        members::terminate(self, &member.id, shrink).await
    }

    async fn sweep(&self) -> Result<Vec<String>> {
        sweep::run(self).await
    }
}
