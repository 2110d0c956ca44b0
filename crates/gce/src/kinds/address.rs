//! A reserved address, internal or public.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::backend_service::scheme;
use super::{Listing, Subnet};
use crate::Gce;
use crate::api::{Labels, Link, Meta, without_google_labels};
use crate::terraform::{Exporter, NETWORK_FILE};

#[derive(Clone, Debug, Serialize)]
pub struct Address {
    #[serde(skip)]
    pub name: String,
    /// `None` for a public address.
    pub subnet: Option<String>,
    /// Google picks a public address itself.
    pub address: Option<Ipv4Addr>,
    pub labels: Labels,
}

#[derive(Deserialize)]
pub struct AddressReply {
    #[serde(flatten)]
    pub meta: Meta,
    pub subnetwork: Option<Link>,
    /// It is absent while it is being reserved.
    address: Option<IpAddr>,
    #[serde(default)]
    labels: Labels,
}

impl AddressReply {
    pub fn ipv4(&self) -> Option<Ipv4Addr> {
        match self.address? {
            IpAddr::V4(address) => Some(address),
            IpAddr::V6(_) => None,
        }
    }
}

impl Address {
    pub const TERRAFORM_TYPE: &str = "google_compute_address";

    /// The name under which this address is reserved, or the address itself if the cluster has not reserved it.
    pub fn name_of(listing: &Listing, address: &str) -> String {
        let is_match = |reply: &&AddressReply| reply.ipv4().is_some_and(|own| own.to_string() == address);
        listing.addresses.iter().find(is_match).map_or(address, |reply| &reply.meta.name).to_owned()
    }
}

impl ResourceKind for Address {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "address";
    const UPDATABLE: &'static [&'static str] = &["labels"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.subnet.iter().map(|name| Subnet::key(name)).collect()
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "address" && self.address.is_none()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.addresses {
            let address = Self {
                name: reply.meta.name.clone(),
                subnet: reply.subnetwork.as_ref().map(|subnet| subnet.name().to_owned()),
                address: reply.ipv4(),
                labels: without_google_labels(&reply.labels),
            };
            found.add_owned_by(reply.meta.owner(), address, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = json!({
            "addressType": scheme(self.subnet.is_some()),
            "subnetwork": self.subnet.as_ref().map(|name| gce.project.subnet_path(name)),
            "address": self.address,
        });
        let handle = gce.insert(gce.project.regional("addresses"), &self.name, body).await?;
        gce.set_labels(&handle.id, &self.labels).await?;
        Ok(handle)
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.set_labels(&current.id, &self.labels).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, subnet, address, labels } = self;
        let block = exporter
            .block(Self::TERRAFORM_TYPE, name)
            .set("address_type", scheme(subnet.is_some()))
            .set("subnetwork", subnet.as_ref().map(|_| exporter.subnet()))
            .set("address", address)
            .set("labels", labels);
        exporter.add(NETWORK_FILE, block, import);
    }
}
