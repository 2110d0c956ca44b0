//! The public address of the API's load balancer, or of a control-plane node.

use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use keelyard_cloud::reply::empty_as_none;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{API, Listing, LoadBalancer, Network, Port, neutron, router_keys};
use crate::Openstack;
use crate::api::CommonFields;
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "floatingips";

#[derive(Clone, Debug, Serialize)]
pub struct FloatingIp {
    #[serde(skip)]
    pub logical_name: String,
    pub labels: Labels,
    /// The external network's id.
    pub network: String,
    pub target: Option<FloatingIpTarget>,
    /// A floating IP works only while its subnet has a router.
    #[serde(skip)]
    pub waits_for: Vec<ResourceKey>,
}

#[derive(Clone, Debug, Serialize)]
#[serde(into = "String")]
pub enum FloatingIpTarget {
    Port(String),
    LoadBalancer,
}

impl FloatingIpTarget {
    fn key(&self) -> ResourceKey {
        match self {
            Self::Port(logical_name) => Port::key(logical_name),
            Self::LoadBalancer => LoadBalancer::key(API),
        }
    }

    fn read(found: &FoundResources, port_id: &str) -> Option<Self> {
        if let Some(logical_name) = found.name_of(port_id) {
            return Some(Self::Port(logical_name.to_owned()));
        }
        let mut load_balancers = found.all::<LoadBalancer>();
        load_balancers.any(|one| one.attributes.port_id.as_deref() == Some(port_id)).then_some(Self::LoadBalancer)
    }
}

impl From<FloatingIpTarget> for String {
    fn from(target: FloatingIpTarget) -> Self {
        target.key().to_string()
    }
}

#[derive(Deserialize)]
pub struct FloatingIpReply {
    #[serde(flatten)]
    pub common: CommonFields,
    pub floating_ip_address: Ipv4Addr,
    floating_network_id: String,
    #[serde(default, deserialize_with = "empty_as_none")]
    pub port_id: Option<String>,
}

impl FloatingIpReply {
    fn handle(&self) -> Handle<Ipv4Addr> {
        Handle::new(&self.common.id).with(self.floating_ip_address)
    }
}

impl FloatingIp {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_floatingip_v2";

    fn port_id(&self, dependencies: &Dependencies<'_>) -> Result<Option<String>> {
        match &self.target {
            Some(FloatingIpTarget::Port(logical_name)) => Ok(Some(dependencies.id::<Port>(logical_name)?.to_owned())),
            Some(FloatingIpTarget::LoadBalancer) => {
                let port_id = dependencies.get::<LoadBalancer>(API)?.attributes.port_id.clone();
                port_id.context("Octavia has given the load balancer no port").map(Some)
            }
            None => Ok(None),
        }
    }
}

impl ResourceKind for FloatingIp {
    type Cloud = Openstack;
    /// The address.
    type Attributes = Ipv4Addr;

    const KIND: &'static str = "floating-ip";
    const UPDATABLE: &'static [&'static str] = &["labels", "target"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.target.iter().map(FloatingIpTarget::key).chain(self.waits_for.iter().cloned()).collect()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if self.waits_for.contains(dependency) { ChangeEffect::Nothing } else { ChangeEffect::Update }
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.floating_ips {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let floating_ip = Self {
                logical_name,
                labels: ownership::labels(&reply.common),
                network: reply.floating_network_id.clone(),
                target: reply.port_id.as_deref().and_then(|port_id| FloatingIpTarget::read(found, port_id)),
                waits_for: router_keys(),
            };
            found.add(floating_ip, reply.handle())?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Ipv4Addr>, ProviderError> {
        let fields = json!({"port_id": self.port_id(dependencies)?, "floating_network_id": self.network});
        let reply: FloatingIpReply =
            neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, fields).await?;
        Ok(reply.handle())
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<Ipv4Addr>, ProviderError> {
        let fields = json!({"port_id": self.port_id(dependencies)?});
        let reply: FloatingIpReply = neutron::update(cloud, COLLECTION, &current.id, &self.labels, fields).await?;
        Ok(reply.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, labels, network, target, waits_for } = self;
        let port_id = target.as_ref().map(|target| match target {
            FloatingIpTarget::Port(logical_name) => attribute(Port::TERRAFORM_TYPE, logical_name, "id"),
            FloatingIpTarget::LoadBalancer => attribute(LoadBalancer::TERRAFORM_TYPE, API, "vip_port_id"),
        });
        let lookup = Block::data(Network::TERRAFORM_TYPE, "floating").set("network_id", network);
        let pool = exporter.module.look_up(lookup, "name");
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, "", waits_for)
            .set("pool", pool)
            .set("port_id", port_id)
            .set("tags", ownership::tags(labels));
        exporter.add(file::NETWORK, block, import);
    }
}
