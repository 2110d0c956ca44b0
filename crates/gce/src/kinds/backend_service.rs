//! The backends of a passthrough network load balancer.

use std::collections::BTreeSet;

use anyhow::{Context, Result};
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{HealthCheck, InstanceGroup, Listing};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::project::Project;
use crate::terraform::{BALANCERS_FILE, Exporter};

const DRAINING_SECONDS: u32 = 30;

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendService {
    #[serde(skip)]
    pub name: String,
    pub internal: bool,
    pub health_check: String,
    /// Each as `zone/name`.
    pub groups: BTreeSet<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BackendServiceReply {
    #[serde(flatten)]
    meta: Meta,
    fingerprint: String,
    load_balancing_scheme: Option<String>,
    #[serde(default)]
    health_checks: Vec<Link>,
    #[serde(default)]
    pub backends: Vec<BackendReply>,
}

#[derive(Deserialize)]
pub struct BackendReply {
    pub group: Link,
}

pub fn scheme(is_internal: bool) -> &'static str {
    if is_internal { "INTERNAL" } else { "EXTERNAL" }
}

impl BackendService {
    pub const TERRAFORM_TYPE: &str = "google_compute_region_backend_service";

    fn body(&self, project: &Project) -> Value {
        let backends = self.groups.iter().filter_map(|group| group.split_once('/')).map(|(zone, name)| {
            json!({"group": project.zonal(zone, &format!("instanceGroups/{name}")), "balancingMode": "CONNECTION"})
        });
        json!({
            "loadBalancingScheme": scheme(self.internal),
            "protocol": "TCP",
            "healthChecks": [project.regional(&format!("healthChecks/{}", self.health_check))],
            "backends": Vec::from_iter(backends),
            "connectionDraining": {"drainingTimeoutSec": DRAINING_SECONDS},
        })
    }
}

impl ResourceKind for BackendService {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "backend-service";
    const UPDATABLE: &'static [&'static str] = &["healthCheck", "groups"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.groups.iter().map(|name| InstanceGroup::key(name)).chain([HealthCheck::key(&self.health_check)]).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.backend_services {
            let name = &reply.meta.name;
            let health_check = reply.health_checks.first().with_context(|| format!("{name} has no `healthChecks`"))?;
            let group = |backend: &BackendReply| Ok(format!("{}/{}", backend.group.zone()?, backend.group.name()));
            let service = Self {
                name: name.clone(),
                internal: reply.load_balancing_scheme.as_deref() == Some(scheme(true)),
                health_check: health_check.name().to_owned(),
                groups: reply.backends.iter().map(group).collect::<Result<_>>()?,
            };
            found.add_owned_by(reply.meta.owner(), service, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.insert(gce.project.regional("backendServices"), &self.name, self.body(&gce.project)).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let present: BackendServiceReply = gce.api.send(Compute.get(&current.id)).await?;
        let mut body = gce.named_body(&self.name, self.body(&gce.project));
        body["fingerprint"] = json!(present.fingerprint);
        gce.api.run_operation(Compute.patch(&current.id).body(body)).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, internal, health_check, groups } = self;
        let backends = groups.iter().filter_map(|group| group.split_once('/')).map(|(zone, _)| {
            let group = attribute(InstanceGroup::TERRAFORM_TYPE, zone, "self_link");
            Block::new("backend").set("group", group).set("balancing_mode", "CONNECTION")
        });
        let block = exporter
            .block(Self::TERRAFORM_TYPE, name)
            .set("load_balancing_scheme", scheme(*internal))
            .set("protocol", "TCP")
            .set("connection_draining_timeout_sec", DRAINING_SECONDS)
            .set("health_checks", [exporter.refer(HealthCheck::TERRAFORM_TYPE, health_check, "id")])
            .nest_all(backends);
        exporter.add(BALANCERS_FILE, block, import);
    }
}
