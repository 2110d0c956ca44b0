//! The A record of the API's name, in a Cloud DNS zone of the user's.
//!
//! A record has no labels, so a TXT record beside it names the cluster. Both are written in one change.

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use keelyard_spec::Spec;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::address::AddressReply;
use super::{Address, Listing};
use crate::Gce;
use crate::api::{Compute, Dns, ignore_not_found};
use crate::ownership::owner_in;
use crate::project::Project;
use crate::terraform::Exporter;

const TTL_SECONDS: u32 = 60;

/// State keeps it, so its fields are part of the stored format.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct DnsName {
    /// The managed zone's own name.
    zone: String,
    /// With its final dot.
    name: String,
}

#[derive(Clone, Debug, Serialize)]
pub struct DnsRecord {
    #[serde(skip)]
    name: DnsName,
    /// The names of the reserved addresses that it leads to. Only a change by hand makes them more or fewer than one.
    addresses: Vec<String>,
    ttl: Option<u32>,
}

#[derive(Serialize, Deserialize)]
struct RecordReply {
    r#type: String,
    ttl: u32,
    /// A record with a routing policy has none.
    #[serde(default)]
    rrdatas: Vec<String>,
    /// A deletion must repeat the whole record.
    #[serde(flatten)]
    other_fields: Map<String, Value>,
}

/// What a zone holds for one name.
pub struct Records {
    /// The A record, or a CNAME record, beside which there can be none.
    address: Option<RecordReply>,
    owner: Option<RecordReply>,
}

impl Records {
    pub fn owner(&self) -> Option<String> {
        self.owner.as_ref()?.rrdatas.iter().find_map(|text| owner_in(Some(text.trim_matches('"'))))
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct ZoneReply {
    dns_name: String,
}

pub async fn list(gce: &Gce) -> Result<Vec<(DnsName, Records)>, ProviderError> {
    let names = gce.dns_names_in_use();
    let lookups: Vec<_> = names.iter().map(|name| name.records(gce)).collect();
    let records = try_join_all(lookups).await?;
    Ok(names.into_iter().zip(records).collect())
}

impl DnsName {
    /// `None` if the spec has no name for the API, or leaves its record to the user.
    pub fn of(spec: &Spec) -> Option<Self> {
        let dns = spec.api_dns()?;
        Some(Self { zone: dns.zone.clone()?, name: format!("{}.", dns.name.trim_end_matches('.')) })
    }

    fn owner_name(&self) -> String {
        format!("_keelyard.{}", self.name)
    }

    fn zone_path(&self, project: &Project) -> String {
        project.path(&format!("managedZones/{}", self.zone))
    }

    /// Returns the problem if the zone cannot hold this name.
    pub async fn check_zone(&self, gce: &Gce) -> Result<Option<String>, ProviderError> {
        let Self { zone, name } = self;
        let Some(ZoneReply { dns_name }) = gce.api.find(Dns.get(self.zone_path(&gce.project))).await? else {
            let fix = "set `apiDNS.zone` to a name that `gcloud dns managed-zones list` prints";
            return Ok(Some(format!("there is no managed zone {zone}; {fix}")));
        };
        let is_inside = *name == dns_name || name.ends_with(&format!(".{dns_name}"));
        Ok((!is_inside).then(|| format!("the zone {zone} is for {dns_name}, and cannot hold {name}; change `apiDNS`")))
    }

    /// The records at this name. A zone that is gone has none.
    pub async fn records(&self, gce: &Gce) -> Result<Records, ProviderError> {
        let request = Dns.get(format!("{}/rrsets", self.zone_path(&gce.project)));
        let listed = tokio::try_join!(
            gce.api.list::<RecordReply>(request.clone().query("name", &self.name)),
            gce.api.list::<RecordReply>(request.query("name", self.owner_name())),
        );
        let (at_name, at_owner_name) = ignore_not_found(listed)?.unwrap_or_default();
        Ok(Records {
            address: at_name.into_iter().find(|record| matches!(record.r#type.as_str(), "A" | "CNAME")),
            owner: at_owner_name.into_iter().find(|record| record.r#type == "TXT"),
        })
    }

    /// Replaces the cluster's records with `additions`. It fails, and changes nothing, if somebody else's records are
    /// there.
    async fn replace_records(&self, gce: &Gce, additions: Vec<Value>) -> Result<(), ProviderError> {
        let present = self.records(gce).await?;
        let mut deletions = Vec::new();
        if present.owner().as_ref() == Some(&gce.project.cluster_id) {
            deletions.extend(present.address.into_iter().chain(present.owner));
        }
        if additions.is_empty() && deletions.is_empty() {
            return Ok(());
        }
        let request = Dns.post(format!("{}/changes", self.zone_path(&gce.project)));
        let result = gce.api.execute(request.body(json!({"additions": additions, "deletions": deletions}))).await;
        match ignore_not_found(result)? {
            Some(()) => Ok(()),
            None if deletions.is_empty() => Err(anyhow::anyhow!("there is no managed zone {}", self.zone).into()),
            // A request whose reply was lost has deleted them already.
            None => Err(ProviderError::NotYet { last_seen: format!("the records of {} have changed", self.name) }),
        }
    }
}

fn owner_text(project: &Project) -> String {
    format!("\"{}\"", project.owner_tag())
}

impl DnsRecord {
    pub fn new(name: DnsName, address: String) -> Self {
        Self { name, addresses: vec![address], ttl: Some(TTL_SECONDS) }
    }

    async fn put(&self, gce: &Gce, dependencies: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let mut addresses = Vec::new();
        for path in dependencies.ids::<Address>(&self.addresses)? {
            let reserved: AddressReply = gce.api.send(Compute.get(path)).await?;
            addresses.push(reserved.ipv4().with_context(|| format!("{path} has no `address`"))?);
        }
        let additions = vec![
            json!({"name": self.name.name, "type": "A", "ttl": self.ttl, "rrdatas": addresses}),
            json!({"name": self.name.owner_name(), "type": "TXT", "ttl": self.ttl, "rrdatas": [owner_text(&gce.project)]}),
        ];
        self.name.replace_records(gce, additions).await?;
        Ok(Handle::new(self.name()))
    }
}

impl ResourceKind for DnsRecord {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "dns-record";
    const UPDATABLE: &'static [&'static str] = &["addresses", "ttl"];

    fn name(&self) -> String {
        format!("{}/{}", self.name.zone, self.name.name.trim_end_matches('.'))
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.addresses.iter().map(|name| Address::key(name)).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for (name, records) in &listing.dns_records {
            if records.address.is_none() && records.owner.is_none() {
                continue;
            }
            let addresses = records.address.iter().flat_map(|record| &record.rrdatas);
            let record = Self {
                name: name.clone(),
                addresses: addresses.map(|address| Address::name_of(listing, address)).collect(),
                ttl: records.address.as_ref().map(|record| record.ttl),
            };
            let handle = Handle::new(record.name());
            found.add_owned_by(records.owner(), record, handle)?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, dependencies: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.put(gce, dependencies).await
    }

    async fn update(
        &self,
        _: &Existing<Self>,
        gce: &Gce,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle, ProviderError> {
        self.put(gce, dependencies).await
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        current.resource.name.replace_records(gce, Vec::new()).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, addresses, ttl } = self;
        let addresses = addresses.iter().map(|address| exporter.refer(Address::TERRAFORM_TYPE, address, "address"));
        let records = [
            ("api", name.name.clone(), "A", Vec::from_iter(addresses)),
            ("api owner", name.owner_name(), "TXT", vec![owner_text(&exporter.project)]),
        ];
        for (label, record_name, record_type, data) in records {
            let id =
                import.map(|_| format!("{}/rrsets/{record_name}/{record_type}", name.zone_path(&exporter.project)));
            let block = Block::resource("google_dns_record_set", label)
                .set("managed_zone", &name.zone)
                .set("name", record_name)
                .set("type", record_type)
                .set("ttl", ttl)
                .set("rrdatas", data);
            exporter.module.add_resource("dns", block, id);
        }
    }
}
