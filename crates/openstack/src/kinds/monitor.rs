//! The load balancer's health check, which opens a TCP connection to each API server.

use anyhow::Result;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::octavia::{ParentLoadBalancer, ProvisioningState};
use super::{API, Listing, LoadBalancerPool, merged};
use crate::Openstack;
use crate::api::{CommonFields, Id};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "lbaas/healthmonitors";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthMonitor {
    /// The logical name of its pool, since a monitor has no description to hold its own.
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub every_seconds: u64,
    pub timeout_seconds: u64,
    pub tries: u64,
    #[serde(flatten)]
    pub condition: ProvisioningState,
}

#[derive(Deserialize)]
pub struct MonitorReply {
    #[serde(flatten)]
    common: CommonFields,
    provisioning_status: String,
    delay: u64,
    timeout: u64,
    max_retries: u64,
    pools: Vec<Id>,
}

impl HealthMonitor {
    fn updatable_fields(&self) -> Value {
        json!({"name": self.name, "delay": self.every_seconds, "timeout": self.timeout_seconds, "max_retries": self.tries})
    }
}

impl ResourceKind for HealthMonitor {
    type Cloud = Openstack;
    type Attributes = ParentLoadBalancer;

    const KIND: &'static str = "load-balancer-monitor";
    const UPDATABLE: &'static [&'static str] = &["name", "everySeconds", "timeoutSeconds", "tries", "status"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![LoadBalancerPool::key(API)]
    }

    fn read(_: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let pools: Vec<Existing<LoadBalancerPool>> = found.all().cloned().collect();
        for reply in &listing.octavia.monitors {
            let Some(pool) = pools.iter().find(|pool| reply.pools.iter().any(|one| one.id == pool.id)) else {
                continue;
            };
            let monitor = Self {
                logical_name: pool.resource.logical_name.clone(),
                name: reply.common.name.clone(),
                every_seconds: reply.delay,
                timeout_seconds: reply.timeout,
                tries: reply.max_retries,
                condition: ProvisioningState::read(&reply.provisioning_status),
            };
            let parent = ParentLoadBalancer::new(&pool.attributes.load_balancer_id, COLLECTION);
            found.add(monitor, Handle::new(&reply.common.id).with(parent))?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let pool = dependencies.get::<LoadBalancerPool>(API)?;
        let parent = ParentLoadBalancer::new(&pool.attributes.load_balancer_id, COLLECTION);
        let fields = merged(self.updatable_fields(), json!({"pool_id": pool.id, "type": "TCP"}));
        let id = parent.create_child(cloud, fields).await?;
        Ok(Handle::new(id).with(parent))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        current.attributes.update_child(cloud, &current.id, self.updatable_fields()).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        current.attributes.delete_child(cloud, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, every_seconds, timeout_seconds, tries, condition: _ } = self;
        let block = Block::resource("openstack_lb_monitor_v2", logical_name)
            .set("name", name)
            .set("pool_id", attribute(LoadBalancerPool::TERRAFORM_TYPE, API, "id"))
            .set("type", "TCP")
            .set("delay", every_seconds)
            .set("timeout", timeout_seconds)
            .set("max_retries", tries);
        exporter.add(file::LOAD_BALANCER, block, import);
    }
}
