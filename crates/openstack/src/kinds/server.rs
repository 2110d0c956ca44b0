//! A node's server.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelyard_cloud::terraform::{Block, attribute};
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderValue};
use serde::Serialize;
use serde_json::{Value, json};

use super::nova::{self, ServerReply};
use super::{CONTROL_PLANE, Listing, Port, ServerGroup};
use crate::Openstack;
use crate::api::Id;
use crate::api::Service::Nova;
use crate::ownership::{Labels, metadata};
use crate::terraform::{self, Exporter, file};

const TERRAFORM_TYPE: &str = "openstack_compute_instance_v2";
/// The first microversion in which a boot volume can have a type.
const VERSION_WITH_VOLUME_TYPES: &str = "compute 2.67";

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Server {
    /// The node's name in the spec, such as `control-1`.
    #[serde(skip)]
    pub logical_name: String,
    pub name: String,
    pub labels: Labels,
    #[serde(skip)]
    pub pool: String,
    pub flavor: String,
    pub image: String,
    pub boot_volume: Option<BootVolume>,
    pub zone: Option<String>,
    pub group: Option<String>,
    pub has_port: bool,
    /// `None` rather than `false`, since a cloud may give every server one.
    pub config_drive: Option<bool>,
    /// Whether the spec asks for the config drive, so that a server without one is replaced.
    #[serde(skip)]
    pub requires_config_drive: bool,
    /// A digest of the inputs of the user data, since only an admin can read the user data back.
    pub login: String,
    #[serde(skip)]
    pub user_data: String,
    /// The status of an observed server, if waiting for it or starting it changes that.
    pub status: Option<String>,
    /// Why an observed server will never be a node.
    #[serde(skip)]
    pub unusable: Option<String>,
    /// The metadata service is reached through the router.
    #[serde(skip)]
    pub waits_for: Vec<ResourceKey>,
}

#[derive(Clone, Debug, Serialize)]
pub struct BootVolume {
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    #[serde(rename = "type")]
    pub kind: Option<String>,
}

#[derive(Clone, Debug)]
pub struct ServerAttributes {
    /// Neither running nor starting.
    pub is_stopped: bool,
    pub address: Option<Ipv4Addr>,
}

fn handle(reply: &ServerReply) -> Handle<ServerAttributes> {
    let is_stopped = !["ACTIVE", "BUILD", "REBOOT", "HARD_REBOOT", "MIGRATING"].contains(&reply.status.as_str());
    Handle::new(&reply.id).with(ServerAttributes { is_stopped, address: reply.fixed_address() })
}

impl Server {
    /// Reads what a server's own record tells. Metadata that was removed by hand reads as a difference from the spec.
    fn from_reply(reply: &ServerReply) -> Result<Self> {
        let value = |key: &str| reply.metadata.get(key).filter(|text| !text.is_empty()).cloned();
        let lacks_node =
            || format!("the server {} lacks the metadata {}; set it, or delete the server", reply.id, metadata::NODE);
        let mut labels = reply.metadata.clone();
        labels.retain(|key, _| !key.starts_with(metadata::PREFIX));
        let volume_size = value(metadata::VOLUME_SIZE).and_then(|size| size.parse().ok());
        Ok(Self {
            logical_name: value(metadata::NODE).with_context(lacks_node)?,
            name: reply.name.clone(),
            labels,
            pool: value(metadata::POOL).unwrap_or_default(),
            flavor: reply.flavor.id.clone(),
            image: reply.image_id().map(str::to_owned).or(value(metadata::VOLUME_IMAGE)).unwrap_or_default(),
            boot_volume: volume_size.map(|size_gb| BootVolume { size_gb, kind: value(metadata::VOLUME_TYPE) }),
            zone: reply.zone.clone(),
            group: None,
            has_port: false,
            config_drive: reply.has_config_drive().then_some(true),
            requires_config_drive: false,
            login: value(metadata::LOGIN).unwrap_or_default(),
            user_data: String::new(),
            status: ["BUILD", "SHUTOFF"].contains(&reply.status.as_str()).then(|| reply.status.clone()),
            unusable: reply.unusable_reason().map(|why| format!("{why}, {}", reply.id)),
            waits_for: Vec::new(),
        })
    }

    /// The labels, and the settings that Nova does not show to a user who is not an admin.
    fn metadata(&self, cluster_id: &str) -> Labels {
        let volume = self.boot_volume.as_ref();
        let own = [
            (metadata::CLUSTER, Some(cluster_id.to_owned())),
            (metadata::NODE, Some(self.logical_name.clone())),
            (metadata::POOL, Some(self.pool.clone())),
            (metadata::LOGIN, Some(self.login.clone())),
            (metadata::VOLUME_IMAGE, volume.map(|_| self.image.clone())),
            (metadata::VOLUME_SIZE, volume.map(|volume| volume.size_gb.to_string())),
            (metadata::VOLUME_TYPE, volume.and_then(|volume| volume.kind.clone())),
        ];
        own.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value?))).chain(self.labels.clone()).collect()
    }

    /// Finds the server that a killed run began to create. An unusable one is deleted, since it may hold the port.
    async fn earlier_attempt(&self, cloud: &Openstack) -> Result<Option<String>, ProviderError> {
        let api = cloud.api()?;
        for earlier in nova::list(api, &cloud.id, &[("name", &self.name)]).await? {
            if earlier.metadata.get(metadata::NODE) != Some(&self.logical_name) {
                continue;
            }
            match earlier.unusable_reason() {
                Some(_) => nova::delete(api, &earlier.id).await?,
                None => return Ok(Some(earlier.id)),
            }
        }
        Ok(None)
    }

    fn launch_request(&self, cluster_id: &str, dependencies: &Dependencies<'_>) -> Result<Value> {
        let mut fields = json!({
            "name": self.name,
            "flavorRef": self.flavor,
            "networks": [{"port": dependencies.id::<Port>(&self.logical_name)?}],
            "metadata": self.metadata(cluster_id),
            "user_data": STANDARD.encode(&self.user_data),
        });
        match &self.boot_volume {
            None => fields["imageRef"] = json!(self.image),
            Some(BootVolume { size_gb, kind }) => {
                let mut device = json!({
                    "boot_index": 0,
                    "source_type": "image",
                    "uuid": self.image,
                    "destination_type": "volume",
                    "volume_size": size_gb,
                    "delete_on_termination": true,
                });
                if let Some(kind) = kind {
                    device["volume_type"] = json!(kind);
                }
                fields["block_device_mapping_v2"] = json!([device]);
            }
        }
        if let Some(zone) = &self.zone {
            fields["availability_zone"] = json!(zone);
        }
        if let Some(config_drive) = self.config_drive {
            fields["config_drive"] = json!(config_drive);
        }
        let mut body = json!({"server": fields});
        if let Some(group) = &self.group {
            body["os:scheduler_hints"] = json!({"group": dependencies.id::<ServerGroup>(group)?});
        }
        Ok(body)
    }

    async fn launch(&self, cloud: &Openstack, dependencies: &Dependencies<'_>) -> Result<String, ProviderError> {
        let body = self.launch_request(&cloud.id, dependencies)?;
        let mut version = HeaderMap::new();
        if self.boot_volume.as_ref().is_some_and(|volume| volume.kind.is_some()) {
            version.insert("openstack-api-version", HeaderValue::from_static(VERSION_WITH_VOLUME_TYPES));
        }
        let api = cloud.api()?;
        let reply =
            api.call(Method::POST, Nova, "servers", |request| request.headers(version.clone()).json(&body)).await?;
        Ok(reply.field::<Id>("server")?.id)
    }
}

impl ResourceKind for Server {
    type Cloud = Openstack;
    type Attributes = ServerAttributes;

    const KIND: &'static str = "server";
    const UPDATABLE: &'static [&'static str] = &["name", "labels", "status"];
    const IGNORED: &'static [&'static str] = &["zone", "group"];

    /// An unusable server gets another name, so that the plan deletes it and creates a new one for its node.
    fn name(&self) -> String {
        match &self.unusable {
            Some(why) => format!("{} ({why})", self.logical_name),
            None => self.logical_name.clone(),
        }
    }

    fn depends_on(&self) -> Vec<ResourceKey> {
        let mut keys = vec![Port::key(&self.logical_name)];
        keys.extend(self.group.as_deref().map(ServerGroup::key));
        keys.extend(self.waits_for.iter().cloned());
        keys
    }

    fn leaves_to_cloud(&self, path: &str) -> bool {
        path == "configDrive" && !self.requires_config_drive
    }

    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect {
        if dependency.kind == Port::KIND { ChangeEffect::Replace } else { ChangeEffect::Nothing }
    }

    fn node(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn read(_: &Openstack, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        let attachments: BTreeSet<(String, String)> = found
            .all::<Port>()
            .map(|port| (port.resource.logical_name.clone(), port.attributes.device_id.clone()))
            .collect();
        let group_members: Vec<String> =
            found.all::<ServerGroup>().flat_map(|group| group.attributes.clone()).collect();
        for reply in &listing.servers {
            let mut server = Self::from_reply(reply)?;
            server.has_port =
                reply.status == "BUILD" || attachments.contains(&(server.logical_name.clone(), reply.id.clone()));
            server.group = group_members.contains(&reply.id).then(|| CONTROL_PLANE.to_owned());
            found.add(server, handle(reply))?;
        }
        Ok(())
    }

    async fn create(
        &self,
        cloud: &Openstack,
        dependencies: &Dependencies<'_>,
    ) -> Result<Handle<ServerAttributes>, ProviderError> {
        let id = match self.earlier_attempt(cloud).await? {
            Some(id) => id,
            None => self.launch(cloud, dependencies).await?,
        };
        Ok(handle(&nova::await_running(cloud.api()?, &id).await?))
    }

    async fn update(
        &self,
        current: &Existing<Self>,
        cloud: &Openstack,
        _: &Dependencies<'_>,
    ) -> Result<Handle<ServerAttributes>, ProviderError> {
        let api = cloud.api()?;
        let path = format!("servers/{}", current.id);
        // Nova changes nothing on a server that it is building.
        let running = nova::await_running(api, &current.id).await?;
        api.put(Nova, &path, json!({"server": {"name": self.name}})).await?;
        api.put(Nova, &format!("{path}/metadata"), json!({"metadata": self.metadata(&cloud.id)})).await?;
        Ok(handle(&running))
    }

    async fn delete(current: &Existing<Self>, cloud: &Openstack) -> Result<(), ProviderError> {
        nova::delete(cloud.api()?, &current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        // The labels, the pool and the login are in the metadata.
        let Self {
            logical_name,
            name,
            flavor,
            image,
            boot_volume,
            zone,
            group,
            config_drive,
            user_data,
            waits_for,
            labels: _,
            pool: _,
            login: _,
            has_port: _,
            requires_config_drive: _,
            status: _,
            unusable: _,
        } = self;
        let volume = boot_volume.as_ref().map(|BootVolume { size_gb, kind }| {
            Block::new("block_device")
                .set("source_type", "image")
                .set("uuid", image)
                .set("boot_index", 0)
                .set("destination_type", "volume")
                .set("volume_size", size_gb)
                .set("volume_type", kind)
                .set("delete_on_termination", true)
        });
        let hints = group.as_ref().map(|group| {
            Block::new("scheduler_hints").set("group", attribute(ServerGroup::TERRAFORM_TYPE, group, "id"))
        });
        let user_data = exporter.module.file(format!("user-data/{logical_name}.txt"), user_data);
        let fixed_metadata = metadata::FIXED_AT_CREATION.map(|key| format!("metadata[\"{key}\"]"));
        let mut ignored = vec!["image_id", "flavor_id", "user_data", "block_device", "network", "scheduler_hints"];
        ignored.push("config_drive");
        ignored.extend(fixed_metadata.iter().map(String::as_str));
        let block = terraform::block(TERRAFORM_TYPE, logical_name, waits_for)
            .set("name", name)
            .set("flavor_id", flavor)
            .set("image_id", volume.is_none().then_some(image))
            .set("availability_zone", zone)
            .set("config_drive", config_drive)
            .set("user_data", user_data)
            .set("metadata", self.metadata(exporter.cluster_id))
            .nest_all(volume)
            .nest(Block::new("network").set("port", attribute(Port::TERRAFORM_TYPE, logical_name, "id")))
            .nest_all(hints)
            .ignore_changes(
                "It is a node. Replace one at a time, with -replace, and run `keelyard apply` in between.",
                &ignored,
            );
        exporter.add(file::MACHINES, block, import);
    }
}
