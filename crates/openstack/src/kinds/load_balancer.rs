//! The API's load balancer.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::{Result, anyhow};
use keelyard_cloud::reply::empty_as_none;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::octavia::{self, ProvisioningState};
use super::{Listing, Reference, Subnet};
use crate::Openstack;
use crate::api::Service::Octavia;
use crate::api::{Client, CommonFields, Id};
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "lbaas/loadbalancers";

#[derive(Clone, Debug, Serialize)]
pub struct LoadBalancer {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    /// `None` if they are not compared.
    pub labels: Option<Labels>,
    pub subnet: Reference,
    /// The provider by the name that Octavia takes and gives. `None` leaves it to the flavor, or to the cloud.
    #[serde(skip)]
    pub provider_name: Option<String>,
    /// The [driver](Self::driver_of) of the provider that the spec asks for. Only this is compared.
    pub provider: Option<String>,
    /// The flavor's id.
    pub flavor: Option<String>,
    pub zone: Option<String>,
    #[serde(flatten)]
    pub condition: ProvisioningState,
    /// In the user's subnet, the nodes' ports: the load balancer could take an address that is meant for one of them.
    #[serde(skip)]
    pub waits_for: Vec<ResourceKey>,
}

/// A load balancer that is still being created, or has failed, may lack both fields.
#[derive(Clone, Debug)]
pub struct VirtualIp {
    pub port_id: Option<String>,
    pub address: Option<Ipv4Addr>,
}

#[derive(Deserialize)]
pub struct LoadBalancerReply {
    #[serde(flatten)]
    pub common: CommonFields,
    pub(super) provisioning_status: String,
    provider: String,
    vip_address: Option<IpAddr>,
    pub vip_port_id: Option<String>,
    vip_subnet_id: Option<String>,
    #[serde(default, deserialize_with = "empty_as_none")]
    flavor_id: Option<String>,
    #[serde(default, deserialize_with = "empty_as_none")]
    availability_zone: Option<String>,
    pub(super) pools: Vec<Id>,
}

impl LoadBalancerReply {
    fn handle(&self) -> Handle<VirtualIp> {
        let address = if let Some(IpAddr::V4(address)) = self.vip_address { Some(address) } else { None };
        Handle::new(&self.common.id).with(VirtualIp { port_id: self.vip_port_id.clone(), address })
    }
}

impl LoadBalancer {
    pub const TERRAFORM_TYPE: &str = "openstack_lb_loadbalancer_v2";
    /// The provider that filters nothing, but keeps the client's address, so that security groups do.
    pub const OVN: &str = "ovn";

    /// Octavia has several names for its own driver, and may answer with another than it was given.
    pub fn driver_of(provider: &str) -> &str {
        if ["amphorav2", "octavia"].contains(&provider) { "amphora" } else { provider }
    }

    /// The id of the cluster's load balancer, if it is among those that a child refers to.
    pub(super) fn own_among<'i>(found: &FoundResources, parents: &'i [Id]) -> Option<&'i str> {
        parents.iter().map(|parent| parent.id.as_str()).find(|id| found.name_of(id).is_some())
    }
}

async fn await_active(api: &Client, id: &str) -> Result<LoadBalancerReply, ProviderError> {
    match octavia::await_idle(api, id).await? {
        Some(reply) if reply.provisioning_status == "ACTIVE" => Ok(reply),
        _ => Err(anyhow!(
            "the load balancer {id} is in ERROR or gone, and Octavia tells only its operator why. The next apply \
             replaces it. If that fails too, set provider.openstack.loadBalancer to another provider, or to `none`"
        )
        .into()),
    }
}

impl ResourceKind for LoadBalancer {
    type Cloud = Openstack;
    type Attributes = VirtualIp;

    const KIND: &'static str = "load-balancer";
    const UPDATABLE: &'static [&'static str] = &["name", "labels", "status"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.subnet.key::<Subnet>().into_iter().chain(self.waits_for.iter().cloned()).collect()
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        match path.split('.').next() {
            Some("labels") => self.labels.is_none(),
            Some("provider") => self.provider.is_none(),
            Some("flavor") => self.flavor.is_none(),
            Some("zone") => self.zone.is_none(),
            _ => false,
        }
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if dependency.kind == Subnet::KIND { ChangeEffect::Replace } else { ChangeEffect::Nothing }
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.octavia.load_balancers {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let load_balancer = Self {
                logical_name,
                name: reply.common.name.clone(),
                labels: Some(ownership::labels(&reply.common)),
                subnet: Reference::read(found, reply.vip_subnet_id.as_deref()),
                provider_name: Some(reply.provider.clone()),
                provider: Some(Self::driver_of(&reply.provider).to_owned()),
                flavor: reply.flavor_id.clone(),
                zone: reply.availability_zone.clone(),
                condition: ProvisioningState::read(&reply.provisioning_status),
                waits_for: Vec::new(),
            };
            found.add(load_balancer, reply.handle())?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<VirtualIp>, ProviderError> {
        let api = cloud.api()?;
        let mut fields = json!({
            "name": self.name,
            "description": ownership::description(&cloud.id, &self.logical_name),
            "tags": self.labels.as_ref().map(ownership::tags).unwrap_or_default(),
            "vip_subnet_id": self.subnet.id::<Subnet>(dependencies)?,
        });
        // Octavia tells a field that is null from one that is left out.
        let optional =
            [("provider", &self.provider_name), ("flavor_id", &self.flavor), ("availability_zone", &self.zone)];
        for (name, value) in optional {
            if let Some(value) = value {
                fields[name] = json!(value);
            }
        }
        let Id { id } = api.post(Octavia, COLLECTION, json!({"loadbalancer": fields})).await?.field("loadbalancer")?;
        Ok(await_active(api, &id).await?.handle())
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<VirtualIp>, ProviderError> {
        let api = cloud.api()?;
        let now = await_active(api, &current.id).await?.common;
        let changed_tags = self.labels.as_ref().and_then(|labels| ownership::changed_tags(&now, labels));
        let body = json!({"loadbalancer": {"name": self.name, "tags": changed_tags.unwrap_or(now.tags)}});
        let path = format!("{COLLECTION}/{}", current.id);
        octavia::change(cloud, &current.id, || api.put(Octavia, &path, body.clone())).await?;
        Ok(await_active(api, &current.id).await?.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        octavia::delete_load_balancer(cloud, &current.id).await
    }

    /// The Terraform provider's older releases know no tags here, so under Terraform a load balancer has no labels.
    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self {
            logical_name,
            name,
            labels: _,
            subnet,
            provider_name,
            provider: _,
            flavor,
            zone,
            condition: _,
            waits_for,
        } = self;
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, waits_for)
            .set("vip_subnet_id", subnet.exported(Subnet::TERRAFORM_TYPE))
            .set("loadbalancer_provider", provider_name)
            .set("flavor_id", flavor)
            .set("availability_zone", zone)
            .ignore_changes("Octavia has several names for one provider.", &["loadbalancer_provider"]);
        exporter.add(file::LOAD_BALANCER, block, import);
    }
}
