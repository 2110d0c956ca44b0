//! An unmanaged instance group: the control-plane machines of one zone.

use std::collections::BTreeSet;

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{Instance, Listing, Network};
use crate::Gce;
use crate::api::{Compute, Link, Meta, ignore_not_found};
use crate::project::API_SERVERS;
use crate::terraform::{BALANCERS_FILE, Exporter};

#[derive(Clone, Debug, Serialize)]
pub struct InstanceGroup {
    #[serde(skip)]
    pub name: String,
    #[serde(skip)]
    pub zone: String,
    pub network: String,
    pub instances: BTreeSet<String>,
}

#[derive(Deserialize)]
struct MemberReply {
    instance: Link,
}

/// The control plane's groups, each with the names of its instances. The groups that come with managed groups have
/// other names.
pub async fn list(gce: &Gce) -> Result<Vec<(Meta, BTreeSet<String>)>, ProviderError> {
    let groups: Vec<Meta> = gce.list_zonal("instanceGroups", Some(&gce.project.name(API_SERVERS))).await?;
    let listings: Vec<_> = groups.iter().map(|group| instances_in(gce, group.self_link.path())).collect();
    let instances = try_join_all(listings).await?;
    Ok(groups.into_iter().zip(instances).collect())
}

async fn instances_in(gce: &Gce, path: &str) -> Result<BTreeSet<String>, ProviderError> {
    let request = Compute.post(format!("{path}/listInstances")).body(json!({"instanceState": "ALL"}));
    let members: Vec<MemberReply> = ignore_not_found(gce.api.list(request).await)?.unwrap_or_default();
    Ok(members.iter().map(|member| member.instance.name().to_owned()).collect())
}

impl InstanceGroup {
    pub const TERRAFORM_TYPE: &str = "google_compute_instance_group";

    async fn set_instances(&self, gce: &Gce, path: &str) -> Result<(), ProviderError> {
        let present = instances_in(gce, path).await?;
        let changes = [("addInstances", &self.instances - &present), ("removeInstances", &present - &self.instances)];
        for (verb, names) in changes {
            let entry = |name: String| json!({"instance": gce.project.zonal(&self.zone, &format!("instances/{name}"))});
            let entries: Vec<Value> = names.into_iter().map(entry).collect();
            if !entries.is_empty() {
                gce.api
                    .run_operation(Compute.post(format!("{path}/{verb}")).body(json!({"instances": entries})))
                    .await?;
            }
        }
        Ok(())
    }
}

impl ResourceKind for InstanceGroup {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "instance-group";
    const UPDATABLE: &'static [&'static str] = &["instances"];
    /// Google derives the network from the instances.
    const IGNORED: &'static [&'static str] = &["network"];

    fn name(&self) -> String {
        format!("{}/{}", self.zone, self.name)
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        self.instances.iter().map(|name| Instance::key(name)).chain([Network::key(&self.network)]).collect()
    }

    fn on_replaced(&self, _: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Update
    }

    fn read(gce: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for (meta, instances) in &listing.instance_groups {
            let group = Self {
                name: meta.name.clone(),
                zone: meta.self_link.zone()?.to_owned(),
                network: gce.project.network(),
                instances: instances.clone(),
            };
            found.add_owned_by(meta.owner(), group, meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        let body = json!({"network": gce.project.network_path(&self.network)});
        let handle = gce.insert(gce.project.zonal(&self.zone, "instanceGroups"), &self.name, body).await?;
        self.set_instances(gce, &handle.id).await?;
        Ok(handle)
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        self.set_instances(gce, &current.id).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, zone, network: _, instances } = self;
        let instances = instances.iter().map(|name| exporter.refer(Instance::TERRAFORM_TYPE, name, "self_link"));
        let block = Block::resource(Self::TERRAFORM_TYPE, zone)
            .set("name", name)
            .set("description", exporter.project.owner_tag())
            .set("zone", zone)
            .set("network", exporter.network())
            .set("instances", Vec::from_iter(instances));
        exporter.add(BALANCERS_FILE, block, import);
    }
}
