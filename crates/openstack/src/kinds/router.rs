//! The router between the cluster's own network and the external one.

use std::net::IpAddr;

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::port::FixedIp;
use super::{Listing, neutron};
use crate::Openstack;
use crate::api::CommonFields;
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "routers";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Router {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
    pub external_network: Option<String>,
}

#[derive(Clone, Debug)]
pub struct RouterAttributes {
    /// The IPv4 addresses that the nodes' outgoing traffic comes from, each as a /32.
    pub(super) source_ranges: Vec<String>,
}

#[derive(Deserialize)]
pub struct RouterReply {
    #[serde(flatten)]
    common: CommonFields,
    external_gateway_info: Option<Gateway>,
}

#[derive(Deserialize)]
struct Gateway {
    network_id: String,
    #[serde(default)]
    external_fixed_ips: Vec<FixedIp>,
}

impl RouterReply {
    fn handle(&self) -> Handle<RouterAttributes> {
        let fixed_ips = self.external_gateway_info.iter().flat_map(|gateway| &gateway.external_fixed_ips);
        let addresses = fixed_ips.map(|fixed_ip| fixed_ip.ip_address).filter(IpAddr::is_ipv4);
        let source_ranges = addresses.map(|address| format!("{address}/32")).collect();
        Handle::new(&self.common.id).with(RouterAttributes { source_ranges })
    }
}

impl Router {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_router_v2";

    fn fields(&self) -> Value {
        let gateway = self.external_network.as_ref().map(|id| json!({"network_id": id}));
        json!({"name": self.name, "external_gateway_info": gateway})
    }
}

impl ResourceKind for Router {
    type Cloud = Openstack;
    type Attributes = RouterAttributes;

    const KIND: &'static str = "router";
    const UPDATABLE: &'static [&'static str] = &["name", "labels", "externalNetwork"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.routers {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let router = Self {
                logical_name,
                name: reply.common.name.clone(),
                labels: ownership::labels(&reply.common),
                external_network: reply.external_gateway_info.as_ref().map(|gateway| gateway.network_id.clone()),
            };
            found.add(router, reply.handle())?;
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, _: &Dependencies<'_>) -> Result<Handle<RouterAttributes>, ProviderError> {
        let reply: RouterReply =
            neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, self.fields()).await?;
        Ok(reply.handle())
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<RouterAttributes>, ProviderError> {
        let reply: RouterReply = neutron::update(cloud, COLLECTION, &current.id, &self.labels, self.fields()).await?;
        Ok(reply.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, labels, external_network } = self;
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, &[])
            .set("external_network_id", external_network)
            .set("tags", ownership::tags(labels));
        exporter.add(file::NETWORK, block, import);
    }
}
