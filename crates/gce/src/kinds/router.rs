//! A Cloud Router with one Cloud NAT gateway.

use anyhow::{Context, Result};
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, Network, Subnet};
use crate::Gce;
use crate::api::{Compute, Link, Meta};
use crate::project::Project;
use crate::terraform::{Exporter, NETWORK_FILE};

const NAT_NAME: &str = "nodes";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Router {
    #[serde(skip)]
    pub name: String,
    pub network: String,
    /// The subnets whose machines reach the internet through this NAT gateway.
    pub nat_subnets: Vec<String>,
}

#[derive(Deserialize)]
pub struct RouterReply {
    #[serde(flatten)]
    pub meta: Meta,
    /// A router may be attached to a gateway of Network Connectivity Center instead.
    pub network: Option<Link>,
    #[serde(default)]
    pub nats: Vec<Nat>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Nat {
    r#type: Option<String>,
    source_subnetwork_ip_ranges_to_nat: Option<String>,
    #[serde(default)]
    subnetworks: Vec<NatSubnet>,
}

#[derive(Deserialize)]
struct NatSubnet {
    name: Link,
}

impl Nat {
    /// Whether this subnet's machines reach the internet through the gateway.
    pub fn covers(&self, subnet: &str) -> bool {
        let sources = self.source_subnetwork_ip_ranges_to_nat.as_deref();
        let covers_all = sources.is_some_and(|sources| sources.starts_with("ALL_SUBNETWORKS"));
        let is_listed = self.subnetworks.iter().any(|listed| listed.name.name() == subnet);
        self.r#type.as_deref() != Some("PRIVATE") && (covers_all || is_listed)
    }
}

impl Router {
    fn body(&self, project: &Project) -> Value {
        let subnet =
            |name: &String| json!({"name": project.subnet_path(name), "sourceIpRangesToNat": ["ALL_IP_RANGES"]});
        let nat = json!({
            "name": NAT_NAME,
            "type": "PUBLIC",
            "natIpAllocateOption": "AUTO_ONLY",
            "sourceSubnetworkIpRangesToNat": "LIST_OF_SUBNETWORKS",
            "subnetworks": Vec::from_iter(self.nat_subnets.iter().map(subnet)),
            // All pods of a node would otherwise share 64 ports.
            "enableDynamicPortAllocation": true,
            "enableEndpointIndependentMapping": false,
        });
        json!({"network": project.network_path(&self.network), "nats": [nat]})
    }
}

impl ResourceKind for Router {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "router";
    const UPDATABLE: &'static [&'static str] = &["network", "natSubnets"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.nat_subnets.iter().map(|name| Subnet::key(name)).chain([Network::key(&self.network)]).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Nothing
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.routers {
            let network = reply.network.as_ref().with_context(|| format!("{} has no `network`", reply.meta.name))?;
            let subnets = reply.nats.iter().flat_map(|nat| &nat.subnetworks);
            let router = Self {
                name: reply.meta.name.clone(),
                network: network.name().to_owned(),
                nat_subnets: subnets.map(|subnet| subnet.name.name().to_owned()).collect(),
            };
            found.add_owned_by(reply.meta.owner(), router, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.insert(gce.project.regional("routers"), &self.name, self.body(&gce.project)).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = gce.named_body(&self.name, self.body(&gce.project));
        gce.api.run_operation(Compute.patch(&current.id).body(body)).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, network: _, nat_subnets } = self;
        let router = exporter.block("google_compute_router", name).set("network", exporter.network());
        let subnet = |_| {
            Block::new("subnetwork").set("name", exporter.subnet()).set("source_ip_ranges_to_nat", ["ALL_IP_RANGES"])
        };
        let nat = Block::resource("google_compute_router_nat", NAT_NAME)
            .set("name", NAT_NAME)
            .set("router", router.attribute("name"))
            .set("nat_ip_allocate_option", "AUTO_ONLY")
            .set("source_subnetwork_ip_ranges_to_nat", "LIST_OF_SUBNETWORKS")
            .set("enable_dynamic_port_allocation", true)
            .set("enable_endpoint_independent_mapping", false)
            .nest_all(nat_subnets.iter().map(subnet));
        exporter.add(NETWORK_FILE, router, import);
        exporter.module.add_resource(NETWORK_FILE, nat, import.map(|router| format!("{}/{NAT_NAME}", router.id)));
    }
}
