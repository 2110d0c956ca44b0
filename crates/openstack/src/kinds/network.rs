//! The cluster's own network.

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::Serialize;
use serde_json::json;

use super::{Listing, neutron};
use crate::Openstack;
use crate::api::Id;
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "networks";

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
}

impl Network {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_network_v2";
}

impl ResourceKind for Network {
    type Cloud = Openstack;
    type Attributes = ();

    const KIND: &'static str = "network";
    const UPDATABLE: &'static [&'static str] = &["name", "labels"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.networks {
            let Some(logical_name) = cloud.logical_name_of(reply) else { continue };
            let network = Self { logical_name, name: reply.name.clone(), labels: ownership::labels(reply) };
            found.add(network, Handle::new(&reply.id))?;
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let Id { id } =
            neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, json!({"name": self.name})).await?;
        Ok(Handle::new(id))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle, ProviderError> {
        neutron::update::<Id>(cloud, COLLECTION, &current.id, &self.labels, json!({"name": self.name})).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, labels } = self;
        let block =
            exporter.owned_block(Self::TERRAFORM_TYPE, logical_name, name, &[]).set("tags", ownership::tags(labels));
        exporter.add(file::NETWORK, block, import);
    }
}
