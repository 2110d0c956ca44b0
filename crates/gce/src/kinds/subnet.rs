//! The subnet of all nodes.

use anyhow::Result;
use ipnet::Ipv4Net;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Listing, Network};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::terraform::{Exporter, NETWORK_FILE};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    #[serde(skip)]
    pub name: String,
    pub network: String,
    pub range: Option<Ipv4Net>,
    /// Lets machines with no public address reach Google's APIs.
    pub private_google_access: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SubnetReply {
    #[serde(flatten)]
    pub meta: Meta,
    pub network: Link,
    /// A subnet may have only IPv6.
    pub ip_cidr_range: Option<Ipv4Net>,
    #[serde(default)]
    private_ip_google_access: bool,
}

impl ResourceKind for Subnet {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "subnet";
    const UPDATABLE: &'static [&'static str] = &["privateGoogleAccess"];
    /// A range can only have been widened, which cannot be undone and does no harm.
    const IGNORED: &'static [&'static str] = &["network", "range"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Network::key(&self.network)]
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.subnets {
            if gce.project.settings.subnet.is_some() {
                found.add_pre_existing::<Self>(&reply.meta.name, reply.meta.self_link.path());
                continue;
            }
            let subnet = Self {
                name: reply.meta.name.clone(),
                network: reply.network.name().to_owned(),
                range: reply.ip_cidr_range,
                private_google_access: reply.private_ip_google_access,
            };
            found.add_owned_by(reply.meta.owner(), subnet, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = json!({
            "network": gce.project.network_path(&self.network),
            "ipCidrRange": self.range,
            "privateIpGoogleAccess": self.private_google_access,
        });
        gce.insert(gce.project.regional("subnetworks"), &self.name, body).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let request = Compute.post(format!("{}/setPrivateIpGoogleAccess", current.id));
        gce.api.run_operation(request.body(json!({"privateIpGoogleAccess": self.private_google_access}))).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, network: _, range, private_google_access } = self;
        let block = exporter
            .block("google_compute_subnetwork", name)
            .set("network", exporter.network())
            .set("ip_cidr_range", range)
            .set("private_ip_google_access", private_google_access);
        exporter.add(NETWORK_FILE, block, import);
    }
}
