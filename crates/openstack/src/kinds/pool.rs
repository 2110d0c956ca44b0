//! The load balancer's pool of API servers.

use anyhow::Result;
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::octavia::{ParentLoadBalancer, ProvisioningState};
use super::{API, Listing, LoadBalancer};
use crate::api::{CommonFields, Id};
use crate::terraform::{Exporter, file};
use crate::{Openstack, ownership};

const COLLECTION: &str = "lbaas/pools";

#[derive(Clone, Debug, Serialize)]
pub struct LoadBalancerPool {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub algorithm: String,
    #[serde(flatten)]
    pub condition: ProvisioningState,
}

#[derive(Deserialize)]
pub struct PoolReply {
    #[serde(flatten)]
    pub common: CommonFields,
    provisioning_status: String,
    lb_algorithm: String,
    pub loadbalancers: Vec<Id>,
}

impl LoadBalancerPool {
    pub const TERRAFORM_TYPE: &str = "openstack_lb_pool_v2";
}

impl ResourceKind for LoadBalancerPool {
    type Cloud = Openstack;
    type Attributes = ParentLoadBalancer;

    const KIND: &'static str = "load-balancer-pool";
    const UPDATABLE: &'static [&'static str] = &["name", "algorithm", "status"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![LoadBalancer::key(API)]
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.octavia.pools {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let Some(load_balancer_id) = LoadBalancer::own_among(found, &reply.loadbalancers) else { continue };
            let pool = Self {
                logical_name,
                name: reply.common.name.clone(),
                algorithm: reply.lb_algorithm.clone(),
                condition: ProvisioningState::read(&reply.provisioning_status),
            };
            found
                .add(pool, Handle::new(&reply.common.id).with(ParentLoadBalancer::new(load_balancer_id, COLLECTION)))?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let parent = ParentLoadBalancer::new(dependencies.id::<LoadBalancer>(API)?, COLLECTION);
        let fields = json!({
            "name": self.name,
            "lb_algorithm": self.algorithm,
            "description": ownership::description(&cloud.id, &self.logical_name),
            "loadbalancer_id": parent.load_balancer_id,
            "protocol": "TCP",
        });
        let id = parent.create_child(cloud, fields).await?;
        Ok(Handle::new(id).with(parent))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let fields = json!({"name": self.name, "lb_algorithm": self.algorithm});
        current.attributes.update_child(cloud, &current.id, fields).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        current.attributes.delete_child(cloud, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, algorithm, condition: _ } = self;
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, &[])
            .set("loadbalancer_id", attribute(LoadBalancer::TERRAFORM_TYPE, API, "id"))
            .set("protocol", "TCP")
            .set("lb_method", algorithm)
            .ignore_changes("An import finds the listener in its place.", &["loadbalancer_id", "listener_id"]);
        exporter.add(file::LOAD_BALANCER, block, import);
    }
}
