//! The load balancer's listener for the API.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::reply::null_as_default;
use keelyard_cloud::terraform::{attribute, function_call, label, raw_expression};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::octavia::{ParentLoadBalancer, ProvisioningState};
use super::{API, Listing, LoadBalancer, LoadBalancerPool, Router, merged};
use crate::api::{CommonFields, Id};
use crate::terraform::{Exporter, file};
use crate::{Openstack, ownership};

const COLLECTION: &str = "lbaas/listeners";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Listener {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub port: u16,
    pub pool: Option<String>,
    /// With no range, the listener is open to all.
    pub allowed_ranges: BTreeSet<String>,
    /// The router whose external address is allowed too. Pods reach the API's floating IP from there.
    pub allowed_router: Option<String>,
    pub idle_milliseconds: u64,
    #[serde(flatten)]
    pub condition: ProvisioningState,
}

#[derive(Deserialize)]
pub struct ListenerReply {
    #[serde(flatten)]
    common: CommonFields,
    provisioning_status: String,
    protocol_port: u16,
    default_pool_id: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    allowed_cidrs: Vec<String>,
    timeout_client_data: Option<u64>,
    timeout_member_data: Option<u64>,
    loadbalancers: Vec<Id>,
}

impl Listener {
    /// Moves the router's addresses from `allowed_ranges` to `allowed_router`, except those that the spec lists.
    fn recognize_router(&mut self, cloud: &Openstack, router: &Existing<Router>) {
        let sources = &router.attributes.source_ranges;
        if sources.is_empty() || !sources.iter().all(|source| self.allowed_ranges.contains(source)) {
            return;
        }
        let listed: Vec<String> = cloud.spec.firewall.api_access.iter().map(ToString::to_string).collect();
        self.allowed_ranges.retain(|range| !sources.contains(range) || listed.contains(range));
        self.allowed_router = Some(router.resource.logical_name.clone());
    }

    fn updatable_fields(&self, dependencies: &Dependencies<'_>) -> Result<Value> {
        let pool_id = self.pool.as_ref().map(|pool| dependencies.id::<LoadBalancerPool>(pool)).transpose()?;
        let mut fields = json!({
            "name": self.name,
            "default_pool_id": pool_id,
            "timeout_client_data": self.idle_milliseconds,
            "timeout_member_data": self.idle_milliseconds,
        });
        let mut allowed = self.allowed_ranges.clone();
        if let Some(router) = &self.allowed_router {
            allowed.extend(dependencies.get::<Router>(router)?.attributes.source_ranges.iter().cloned());
        }
        // A provider that has no such list refuses even an empty one.
        if !allowed.is_empty() {
            fields["allowed_cidrs"] = json!(allowed);
        }
        Ok(fields)
    }
}

impl ResourceKind for Listener {
    type Cloud = Openstack;
    type Attributes = ParentLoadBalancer;

    const KIND: &'static str = "load-balancer-listener";
    const UPDATABLE: &'static [&'static str] =
        &["name", "pool", "allowedRanges", "allowedRouter", "idleMilliseconds", "status"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![LoadBalancer::key(API), LoadBalancerPool::key(API)];
        keys.extend(self.allowed_router.as_deref().map(Router::key));
        keys
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "allowedRouter" && self.allowed_router.is_none() && !self.allowed_ranges.is_empty()
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if dependency.kind == LoadBalancer::KIND { ChangeEffect::Replace } else { ChangeEffect::Update }
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.octavia.listeners {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let Some(load_balancer_id) = LoadBalancer::own_among(found, &reply.loadbalancers) else { continue };
            let mut listener = Self {
                logical_name,
                name: reply.common.name.clone(),
                port: reply.protocol_port,
                pool: reply.default_pool_id.as_deref().and_then(|id| found.name_of(id)).map(str::to_owned),
                allowed_ranges: reply.allowed_cidrs.iter().cloned().collect(),
                allowed_router: None,
                idle_milliseconds: reply.timeout_client_data.min(reply.timeout_member_data).unwrap_or(0),
                condition: ProvisioningState::read(&reply.provisioning_status),
            };
            if let Some(router) = found.all::<Router>().next() {
                listener.recognize_router(cloud, router);
            }
            found.add(
                listener,
                Handle::new(&reply.common.id).with(ParentLoadBalancer::new(load_balancer_id, COLLECTION)),
            )?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let parent = ParentLoadBalancer::new(dependencies.id::<LoadBalancer>(API)?, COLLECTION);
        let fixed = json!({
            "description": ownership::description(&cloud.id, &self.logical_name),
            "loadbalancer_id": parent.load_balancer_id,
            "protocol": "TCP",
            "protocol_port": self.port,
        });
        let id = parent.create_child(cloud, merged(self.updatable_fields(dependencies)?, fixed)).await?;
        Ok(Handle::new(id).with(parent))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ParentLoadBalancer>, ProviderError> {
        let mut fields = self.updatable_fields(dependencies)?;
        let was_restricted = !current.resource.allowed_ranges.is_empty() || current.resource.allowed_router.is_some();
        if was_restricted && self.allowed_ranges.is_empty() {
            fields["allowed_cidrs"] = Value::Null;
        }
        current.attributes.update_child(cloud, &current.id, fields).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        current.attributes.delete_child(cloud, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, port, pool, allowed_ranges, allowed_router, idle_milliseconds, condition: _ } =
            self;
        let allowed = match allowed_router {
            None => json!(allowed_ranges),
            Some(router) => {
                let fixed_ips = format!("{}.{}.external_fixed_ip", Router::TERRAFORM_TYPE, label(router));
                let sources = raw_expression(format!(
                    r#"[for ip in {fixed_ips} : "${{ip.ip_address}}/32" if !can(regex(":", ip.ip_address))]"#
                ));
                // Octavia returns the ranges in this order.
                json!(function_call(
                    "sort",
                    &[json!(function_call("setunion", &[json!(allowed_ranges), json!(sources)]))]
                ))
            }
        };
        let block = exporter
            .owned_block("openstack_lb_listener_v2", logical_name, name, &[])
            .set("loadbalancer_id", attribute(LoadBalancer::TERRAFORM_TYPE, API, "id"))
            .set("default_pool_id", pool.as_ref().map(|pool| attribute(LoadBalancerPool::TERRAFORM_TYPE, pool, "id")))
            .set("protocol", "TCP")
            .set("protocol_port", port)
            .set("timeout_client_data", idle_milliseconds)
            .set("timeout_member_data", idle_milliseconds)
            .set("allowed_cidrs", allowed);
        exporter.add(file::LOAD_BALANCER, block, import);
    }
}
