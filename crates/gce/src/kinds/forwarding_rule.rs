//! The address and ports of a passthrough network load balancer.

use std::collections::BTreeSet;

use anyhow::Result;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::backend_service::scheme;
use super::{Address, BackendService, Listing, Subnet};
use crate::Gce;
use crate::api::{Labels, Link, Meta, without_google_labels};
use crate::terraform::{BALANCERS_FILE, Exporter};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ForwardingRule {
    #[serde(skip)]
    pub name: String,
    /// `None` for a public load balancer.
    pub subnet: Option<String>,
    /// The name under which its address is reserved.
    pub address: String,
    pub ports: BTreeSet<String>,
    pub backend_service: String,
    pub labels: Labels,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ForwardingRuleReply {
    #[serde(flatten)]
    meta: Meta,
    subnetwork: Option<Link>,
    /// Google answers with the address itself, whatever it was given.
    #[serde(rename = "IPAddress")]
    address: String,
    #[serde(default)]
    ports: BTreeSet<String>,
    backend_service: Link,
    #[serde(default)]
    labels: Labels,
}

impl ResourceKind for ForwardingRule {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "forwarding-rule";
    const UPDATABLE: &'static [&'static str] = &["labels"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![Address::key(&self.address), BackendService::key(&self.backend_service)];
        keys.extend(self.subnet.as_deref().map(Subnet::key));
        keys
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.forwarding_rules {
            let rule = Self {
                name: reply.meta.name.clone(),
                subnet: reply.subnetwork.as_ref().map(|subnet| subnet.name().to_owned()),
                address: Address::name_of(listing, &reply.address),
                ports: reply.ports.clone(),
                backend_service: reply.backend_service.name().to_owned(),
                labels: without_google_labels(&reply.labels),
            };
            found.add_owned_by(reply.meta.owner(), rule, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let project = &gce.project;
        let body = json!({
            "loadBalancingScheme": scheme(self.subnet.is_some()),
            "IPAddress": project.regional(&format!("addresses/{}", self.address)),
            "IPProtocol": "TCP",
            "ports": self.ports,
            "backendService": project.regional(&format!("backendServices/{}", self.backend_service)),
            "network": self.subnet.as_ref().map(|_| project.network_path(&project.network())),
            "subnetwork": self.subnet.as_ref().map(|name| project.subnet_path(name)),
            // For users whose VPN ends in another region.
            "allowGlobalAccess": self.subnet.as_ref().map(|_| true),
        });
        let handle = gce.insert(project.regional("forwardingRules"), &self.name, body).await?;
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
        let Self { name, subnet, address, ports, backend_service, labels } = self;
        let block = exporter
            .block("google_compute_forwarding_rule", name)
            .set("load_balancing_scheme", scheme(subnet.is_some()))
            .set("ip_address", exporter.refer(Address::TERRAFORM_TYPE, address, "address"))
            .set("ip_protocol", "TCP")
            .set("ports", ports)
            .set("backend_service", exporter.refer(BackendService::TERRAFORM_TYPE, backend_service, "id"))
            .set("network", subnet.as_ref().map(|_| exporter.network()))
            .set("subnetwork", subnet.as_ref().map(|_| exporter.subnet()))
            .set("allow_global_access", subnet.as_ref().map(|_| true))
            .set("labels", labels);
        exporter.add(BALANCERS_FILE, block, import);
    }
}
