//! The subnet of the cluster's own network.

use std::net::{IpAddr, Ipv4Addr};

use anyhow::Result;
use ipnet::IpNet;
use keelyard_cloud::reply::null_as_default;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Listing, NODES, Network, merged, neutron};
use crate::Openstack;
use crate::api::{CommonFields, Id};
use crate::ownership::{self, Labels};
use crate::terraform::{Exporter, file};

const COLLECTION: &str = "subnets";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Subnet {
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
    pub range: IpNet,
    /// The first and the last address of what Neutron hands out by itself. No node's address is among them.
    pub dynamic: Vec<(Ipv4Addr, Ipv4Addr)>,
    pub dns_servers: Vec<IpAddr>,
}

#[derive(Deserialize)]
pub struct SubnetReply {
    #[serde(flatten)]
    pub common: CommonFields,
    pub cidr: IpNet,
    pub enable_dhcp: bool,
    allocation_pools: Vec<AllocationPool>,
    #[serde(default, deserialize_with = "null_as_default")]
    dns_nameservers: Vec<IpAddr>,
}

#[derive(Deserialize)]
struct AllocationPool {
    start: IpAddr,
    end: IpAddr,
}

impl SubnetReply {
    /// The first and the last address of each allocation pool.
    pub fn ipv4_pools(&self) -> Vec<(Ipv4Addr, Ipv4Addr)> {
        let ends = |pool: &AllocationPool| match (pool.start, pool.end) {
            (IpAddr::V4(start), IpAddr::V4(end)) => Some((start, end)),
            _ => None,
        };
        self.allocation_pools.iter().filter_map(ends).collect()
    }
}

impl AsRef<CommonFields> for SubnetReply {
    fn as_ref(&self) -> &CommonFields {
        &self.common
    }
}

impl Subnet {
    pub const TERRAFORM_TYPE: &str = "openstack_networking_subnet_v2";

    fn updatable_fields(&self) -> Value {
        let pools: Vec<Value> = self.dynamic.iter().map(|(start, end)| json!({"start": start, "end": end})).collect();
        json!({"name": self.name, "allocation_pools": pools, "dns_nameservers": self.dns_servers})
    }
}

impl ResourceKind for Subnet {
    type Cloud = Openstack;
    type Attributes = ();

    const KIND: &'static str = "subnet";
    const UPDATABLE: &'static [&'static str] = &["name", "labels", "dnsServers", "dynamic"];

    fn name(&self) -> String {
        self.logical_name.clone()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        vec![Network::key(NODES)]
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.subnets {
            let Some(logical_name) = cloud.logical_name_of(&reply.common) else { continue };
            let subnet = Self {
                logical_name,
                name: reply.common.name.clone(),
                labels: ownership::labels(&reply.common),
                range: reply.cidr,
                dynamic: reply.ipv4_pools(),
                dns_servers: reply.dns_nameservers.clone(),
            };
            found.add(subnet, Handle::new(&reply.common.id))?;
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, dependencies: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let fixed = json!({"network_id": dependencies.id::<Network>(NODES)?, "ip_version": 4, "cidr": self.range});
        let fields = merged(self.updatable_fields(), fixed);
        let Id { id } = neutron::create(cloud, COLLECTION, &self.logical_name, &self.labels, fields).await?;
        Ok(Handle::new(id))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle, ProviderError> {
        neutron::update::<Id>(cloud, COLLECTION, &current.id, &self.labels, self.updatable_fields()).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        neutron::delete(cloud, COLLECTION, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { logical_name, name, labels, range, dynamic, dns_servers } = self;
        let pools =
            dynamic.iter().map(|(start, end)| Block::new("allocation_pool").set("start", start).set("end", end));
        let block = exporter
            .owned_block(Self::TERRAFORM_TYPE, logical_name, name, &[])
            .set("network_id", attribute(Network::TERRAFORM_TYPE, NODES, "id"))
            .set("cidr", range)
            .set("dns_nameservers", dns_servers)
            .set("tags", ownership::tags(labels))
            .nest_all(pools);
        exporter.add(file::NETWORK, block, import);
    }
}
