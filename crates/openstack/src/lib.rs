//! The OpenStack provider: every node is a server with a port of its own, behind security groups made from the flows.

mod addresses;
mod api;
mod change;
mod credential;
mod inventory;
mod marks;
mod notes;
mod observe;
mod quota;
mod resources;
mod settle;
mod sweep;
mod terraform;

use std::collections::BTreeMap;
use std::sync::OnceLock;

use anyhow::{Result, bail};
use async_trait::async_trait;
use keelyard_cloud::terraform::Module;
use keelyard_cloud::{Choices, Cloud, Design, Inventory, Slot};
use keelyard_engine::{Failure, Inputs, Key, Observed, Provider};
use keelyard_spec::{OpenstackProvider, Spec};

pub use self::api::Surroundings;
use self::api::{Client, into_error};
pub use self::resources::{Made, Resource};

pub struct Openstack {
    spec: Spec,
    id: String,
    around: Surroundings,
    client: OnceLock<Client>,
    balancer_turn: tokio::sync::Mutex<()>,
}

fn settings(spec: &Spec) -> Result<&OpenstackProvider> {
    match &spec.provider {
        keelyard_spec::Provider::Openstack(settings) => Ok(settings),
        other => bail!("the provider is {}, not openstack", other.kind()),
    }
}

impl Openstack {
    /// Takes its credentials from `around`.
    pub fn within(around: Surroundings, spec: &Spec, id: &str) -> Self {
        Self {
            spec: spec.clone(),
            id: id.to_owned(),
            around,
            client: OnceLock::new(),
            balancer_turn: Default::default(),
        }
    }

    fn api(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let client = Client::new(settings(&self.spec)?.cloud.as_deref(), &self.around)?;
        Ok(self.client.get_or_init(|| client))
    }
}

#[async_trait]
impl Provider for Openstack {
    type Resource = Resource;
    type Outputs = Made;

    async fn observe(&self) -> Result<Vec<Observed<Made>>, Failure> {
        self.find_all().await
    }

    async fn create(&self, desired: &Resource, inputs: &Inputs<Made>) -> Result<Made, Failure> {
        self.make(desired, None, inputs).await
    }

    async fn update(
        &self,
        desired: &Resource,
        current: &Observed<Made>,
        inputs: &Inputs<Made>,
    ) -> Result<Made, Failure> {
        self.make(desired, Some(&current.outputs), inputs).await
    }

    async fn delete(&self, current: &Observed<Made>) -> Result<(), Failure> {
        self.remove(current).await
    }
}

#[async_trait]
impl Cloud for Openstack {
    const HAS_GROUPS: bool = false;

    fn new(spec: &Spec, id: &str) -> Result<Self> {
        Ok(Self::within(Surroundings::of_this_process(), spec, id))
    }

    async fn settle(&self, choices: &mut Choices) -> Result<()> {
        self.choose(choices).await
    }

    fn settle_offline(&self, choices: &mut Choices) -> Result<bool> {
        if settings(&self.spec)?.network_id.is_some() {
            return Ok(choices.lacking(&self.spec, false).is_empty());
        }
        let range = addresses::own_range(&self.spec)?;
        self.give_slots(choices, range, addresses::for_nodes(range)?).map(|()| true)
    }

    fn terraform(design: Design, existing: &[Observed<Made>]) -> Result<Module> {
        terraform::module(design, existing)
    }

    fn resources(design: &Design) -> Result<Vec<Resource>> {
        resources::wanted(design)
    }

    async fn check_room(&self, new: &[&Resource]) -> Result<()> {
        self.check_quotas(new).await.map_err(into_error)
    }

    async fn inventory(&self, choices: &Choices, _: &[Observed<Made>]) -> Result<Inventory, Failure> {
        self.take_inventory(choices).await
    }

    fn machine_key(slot: &Slot) -> Key {
        Key::new(resources::kind::SERVER, &slot.node.name)
    }

    async fn issue_secrets(&self, secrets: &mut BTreeMap<String, String>) -> Result<(), Failure> {
        self.issue_credential(secrets).await
    }

    async fn sweep(&self) -> Result<Vec<String>, Failure> {
        self.sweep_up().await
    }
}
