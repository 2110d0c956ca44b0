//! What Nova says about a server, and the calls that wait for one.

use std::collections::BTreeMap;
use std::net::{IpAddr, Ipv4Addr};

use anyhow::anyhow;
use keelyard_cloud::reply::{self, empty_as_none};
use keelyard_engine::ProviderError;
use serde::Deserialize;
use serde_json::{Value, json};

use crate::api::Service::Nova;
use crate::api::{Client, Id, IgnoreStatus, backoff};
use crate::ownership::{Labels, metadata};

#[derive(Deserialize)]
pub struct ServerReply {
    pub id: String,
    pub name: String,
    pub status: String,
    pub metadata: Labels,
    pub flavor: Id,
    image: ImageField,
    /// By the name of the network.
    addresses: BTreeMap<String, Vec<Address>>,
    /// `True` if it has one.
    #[serde(default, deserialize_with = "empty_as_none")]
    config_drive: Option<String>,
    #[serde(rename = "OS-EXT-AZ:availability_zone", default, deserialize_with = "empty_as_none")]
    pub zone: Option<String>,
    #[serde(rename = "OS-EXT-STS:task_state", default, deserialize_with = "empty_as_none")]
    task_state: Option<String>,
    #[serde(rename = "OS-SRV-USG:launched_at", default, deserialize_with = "empty_as_none")]
    launched_at: Option<String>,
    fault: Option<Fault>,
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected an image or an empty text")]
enum ImageField {
    Image(Id),
    /// A server that boots from a volume has an empty text here.
    Text(String),
}

#[derive(Deserialize)]
struct Address {
    addr: IpAddr,
    #[serde(rename = "OS-EXT-IPS:type")]
    kind: Option<String>,
}

#[derive(Deserialize)]
struct Fault {
    message: String,
}

impl ServerReply {
    /// `None` if it boots from a volume.
    pub fn image_id(&self) -> Option<&str> {
        match &self.image {
            ImageField::Image(image) => Some(&image.id),
            ImageField::Text(text) => Some(text.as_str()).filter(|text| !text.is_empty()),
        }
    }

    pub fn has_config_drive(&self) -> bool {
        self.config_drive.as_ref().is_some_and(|text| text.eq_ignore_ascii_case("true"))
    }

    pub fn fixed_address(&self) -> Option<Ipv4Addr> {
        let mut fixed = self.addresses.values().flatten().filter(|one| one.kind.as_deref() != Some("floating"));
        fixed.find_map(|one| if let IpAddr::V4(address) = one.addr { Some(address) } else { None })
    }

    /// Why this server will never be a node, if so.
    pub fn unusable_reason(&self) -> Option<&'static str> {
        let is_deleting = self.task_state.as_ref().is_some_and(|task| task.contains("deleting"));
        if is_deleting || self.status.contains("DELETED") {
            Some("ending")
        } else if self.status == "ERROR" && self.launched_at.is_none() {
            Some("failed")
        } else {
            None
        }
    }

    fn error(&self) -> ProviderError {
        let fault = self.fault.as_ref().map_or("it gives no reason", |fault| fault.message.trim());
        anyhow!("Nova put the server {} in ERROR: {fault}", self.name).into()
    }
}

/// The servers of one cluster. Other servers are not parsed, so that an unexpected field in one cannot stop keelyard.
pub async fn list(api: &Client, cluster_id: &str, filter: &[(&str, &str)]) -> Result<Vec<ServerReply>, ProviderError> {
    let mut servers: Vec<Value> = api.list(Nova, "servers/detail", filter).await?;
    servers.retain(|server| !cluster_id.is_empty() && server["metadata"][metadata::CLUSTER] == cluster_id);
    Ok(reply::read("GET servers/detail", Value::Array(servers))?)
}

/// Starts the server if it is off. One that fails to come up at all is deleted, so that it uses no quota.
pub(super) async fn await_running(api: &Client, id: &str) -> Result<ServerReply, ProviderError> {
    let path = format!("servers/{id}");
    let mut backoff = backoff();
    let mut was_started = false;
    loop {
        let server: ServerReply = api.get(Nova, &path).await?.field("server")?;
        match server.status.as_str() {
            "BUILD" => {}
            "ERROR" => {
                if server.unusable_reason().is_some() {
                    delete(api, id).await?;
                }
                return Err(server.error());
            }
            "SHUTOFF" if server.task_state.is_some() => {}
            "SHUTOFF" if was_started => return Err(anyhow!("Nova did not start the server {id}").into()),
            "SHUTOFF" => {
                api.post(Nova, &format!("{path}/action"), json!({"os-start": null})).await?;
                was_started = true;
            }
            _ => return Ok(server),
        }
        backoff.wait().await;
    }
}

pub(super) async fn delete(api: &Client, id: &str) -> Result<(), ProviderError> {
    let path = format!("servers/{id}");
    api.delete(Nova, &path).await?;
    let mut backoff = backoff();
    while let Some(reply) = api.get(Nova, &path).await.ignore_status(&[404])? {
        let server: ServerReply = reply.field("server")?;
        let is_idle = server.task_state.is_none();
        match server.status.as_str() {
            "DELETED" => break,
            // A cloud that keeps deleted servers for a while keeps their ports too.
            "SOFT_DELETED" if is_idle => {
                api.post(Nova, &format!("{path}/action"), json!({"forceDelete": null})).await.ignore_status(&[404])?;
            }
            "ERROR" if is_idle && server.unusable_reason().is_none() => return Err(server.error()),
            _ => {}
        }
        backoff.wait().await;
    }
    Ok(())
}
