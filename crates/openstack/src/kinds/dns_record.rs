//! The A record in Designate for the API's DNS name.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use keelyard_cloud::terraform::attribute;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{API, FloatingIp, Listing, LoadBalancer, Port, merged};
use crate::api::Service::Designate;
use crate::api::{CommonFields, Id};
use crate::terraform::{Exporter, file};
use crate::{Openstack, ownership};

#[derive(Clone, Debug, Serialize)]
pub struct DnsRecord {
    /// With its final dot.
    pub name: String,
    /// The zone's id.
    pub zone: String,
    pub targets: BTreeSet<DnsTarget>,
    /// In seconds. `None` for the zone's.
    pub ttl: Option<u32>,
}

/// A resource whose address the record holds.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(into = "String")]
pub enum DnsTarget {
    FloatingIp(String),
    Port(String),
    LoadBalancer,
    /// An address that is not the cluster's, which is only ever observed.
    Other(String),
}

impl DnsTarget {
    fn read(found: &FoundResources, record: &str) -> Self {
        let is_match = |address: Option<Ipv4Addr>| address.is_some_and(|address| address.to_string() == record);
        if let Some(floating_ip) = found.all::<FloatingIp>().find(|one| is_match(Some(one.attributes))) {
            Self::FloatingIp(floating_ip.resource.logical_name.clone())
        } else if let Some(port) = found.all::<Port>().find(|one| is_match(one.attributes.address)) {
            Self::Port(port.resource.logical_name.clone())
        } else if found.all::<LoadBalancer>().any(|one| is_match(one.attributes.address)) {
            Self::LoadBalancer
        } else {
            Self::Other(record.to_owned())
        }
    }

    fn key(&self) -> Option<ResourceKey> {
        match self {
            Self::FloatingIp(logical_name) => Some(FloatingIp::key(logical_name)),
            Self::Port(logical_name) => Some(Port::key(logical_name)),
            Self::LoadBalancer => Some(LoadBalancer::key(API)),
            Self::Other(_) => None,
        }
    }

    fn address(&self, dependencies: &Dependencies<'_>) -> Result<Ipv4Addr> {
        let address = match self {
            Self::FloatingIp(logical_name) => Some(dependencies.get::<FloatingIp>(logical_name)?.attributes),
            Self::Port(logical_name) => dependencies.get::<Port>(logical_name)?.attributes.address,
            Self::LoadBalancer => dependencies.get::<LoadBalancer>(API)?.attributes.address,
            Self::Other(record) => record.parse().ok(),
        };
        address.with_context(|| format!("{} has no IPv4 address", String::from(self.clone())))
    }

    fn exported(&self) -> String {
        match self {
            Self::FloatingIp(logical_name) => attribute(FloatingIp::TERRAFORM_TYPE, logical_name, "address"),
            Self::Port(logical_name) => Port::exported_address(logical_name),
            Self::LoadBalancer => attribute(LoadBalancer::TERRAFORM_TYPE, API, "vip_address"),
            Self::Other(record) => record.clone(),
        }
    }
}

impl From<DnsTarget> for String {
    fn from(target: DnsTarget) -> Self {
        target.key().map_or_else(|| target.exported(), |key| key.to_string())
    }
}

#[derive(Deserialize)]
pub struct RecordSetReply {
    #[serde(flatten)]
    pub common: CommonFields,
    zone_id: String,
    #[serde(rename = "type")]
    pub kind: String,
    records: Vec<String>,
    ttl: Option<u32>,
    action: String,
}

impl RecordSetReply {
    /// Designate lists it until its name servers have dropped it.
    pub fn is_being_deleted(&self) -> bool {
        self.action == "DELETE"
    }
}

impl DnsRecord {
    pub fn collection(&self) -> String {
        format!("zones/{}/recordsets", self.zone)
    }

    fn updatable_fields(&self, dependencies: &Dependencies<'_>) -> Result<Value> {
        let records = self.targets.iter().map(|target| target.address(dependencies)).collect::<Result<Vec<_>>>()?;
        Ok(json!({"records": records, "ttl": self.ttl}))
    }
}

impl ResourceKind for DnsRecord {
    type Cloud = Openstack;
    type Attributes = ();

    const KIND: &'static str = "dns-record";
    const UPDATABLE: &'static [&'static str] = &["targets", "ttl"];

    /// A record for a new name is another resource, so it is created before the old one is deleted.
    fn name(&self) -> String {
        self.name.trim_end_matches('.').to_owned()
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.targets.iter().filter_map(DnsTarget::key).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(cloud: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.record_sets {
            if cloud.logical_name_of(&reply.common).is_none() || reply.is_being_deleted() {
                continue;
            }
            let record = Self {
                name: reply.common.name.clone(),
                zone: reply.zone_id.clone(),
                targets: reply.records.iter().map(|record| DnsTarget::read(found, record)).collect(),
                ttl: reply.ttl,
            };
            found.add(record, Handle::new(&reply.common.id))?;
        }
        Ok(())
    }

    async fn create(&self, cloud: &Openstack, dependencies: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let fixed = json!({"name": self.name, "type": "A", "description": ownership::description(&cloud.id, API)});
        let body = merged(self.updatable_fields(dependencies)?, fixed);
        let Id { id } = cloud.api()?.post(Designate, &self.collection(), body).await?.read()?;
        Ok(Handle::new(id))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle, ProviderError> {
        let path = format!("{}/{}", self.collection(), current.id);
        cloud.api()?.put(Designate, &path, self.updatable_fields(dependencies)?).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        cloud.api()?.delete(Designate, &format!("{}/{}", current.resource.collection(), current.id)).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, zone, targets, ttl } = self;
        let block = exporter
            .owned_block("openstack_dns_recordset_v2", API, name, &[])
            .set("zone_id", zone)
            .set("type", "A")
            .set("ttl", ttl)
            .set("records", Vec::from_iter(targets.iter().map(DnsTarget::exported)));
        let import_id = import.map(|record| format!("{}/{}", record.resource.zone, record.id));
        exporter.module.add_resource(file::NETWORK, block, import_id);
    }
}
