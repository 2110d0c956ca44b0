//! The VPC network.

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::Serialize;
use serde_json::json;

use super::Listing;
use crate::Gce;
use crate::terraform::{Exporter, NETWORK_FILE};

#[derive(Clone, Debug, Serialize)]
pub struct Network {
    #[serde(skip)]
    pub name: String,
}

impl ResourceKind for Network {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "network";
    const UPDATABLE: &'static [&'static str] = &[];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.networks {
            if gce.project.settings.network.is_some() {
                found.add_pre_existing::<Self>(&reply.name, reply.self_link.path());
            } else {
                found.add_owned_by(reply.owner(), Self { name: reply.name.clone() }, reply.handle())?;
            }
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.insert(gce.project.global("networks"), &self.name, json!({"autoCreateSubnetworks": false})).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name } = self;
        let block = exporter.block("google_compute_network", name).set("auto_create_subnetworks", false);
        exporter.add(NETWORK_FILE, block, import);
    }
}
