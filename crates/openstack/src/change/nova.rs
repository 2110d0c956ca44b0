//! Servers and their group.

use anyhow::anyhow;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use keelyard_engine::Failure;
use reqwest::Method;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::Job;
use crate::api::Service::Nova;
use crate::api::{Fields, Poll, Tolerant};
use crate::resources::{Made, Server, ServerGroup, Volume, kind};
use crate::{Openstack, marks};

/// The first in which a boot volume can have a type.
const WITH_VOLUME_TYPES: &str = "compute 2.67";

impl Openstack {
    pub(super) async fn make_server_group(&self, group: &ServerGroup) -> Result<Made, Failure> {
        let ServerGroup { name, policy } = group;
        let body = json!({"server_group": {"name": name, "policies": [policy]}});
        Ok(Made::new(self.api()?.post(Nova, "os-server-groups", body).await?["server_group"].id()))
    }

    pub(super) async fn remove_server_group(&self, id: &str) -> Result<(), Failure> {
        self.api()?.delete(Nova, &format!("os-server-groups/{id}")).await
    }

    pub(super) async fn make_server(&self, job: &Job<'_>, server: &Server) -> Result<Made, Failure> {
        let Some(current) = job.current else {
            let id = match self.earlier_attempt(&job.desired.part, server).await? {
                Some(id) => id,
                None => self.launch(job, server).await?,
            };
            self.await_running(&id).await?;
            return Ok(Made::new(&id));
        };
        let (api, path) = (self.api()?, format!("servers/{}", current.id));
        // Nova changes nothing on a server that it is building.
        self.await_running(&current.id).await?;
        api.put(Nova, &path, json!({"server": {"name": server.name}})).await?;
        let metadata = marks::metadata(&self.id, &job.desired.part, server);
        api.put(Nova, &format!("{path}/metadata"), json!({"metadata": metadata})).await?;
        Ok(current.clone())
    }

    /// The server that a killed run has begun. One that is of no use goes first, since it may hold the port.
    async fn earlier_attempt(&self, node: &str, server: &Server) -> Result<Option<String>, Failure> {
        let namesakes = self.api()?.list(Nova, "servers/detail", &[("name", &server.name)]).await?;
        for earlier in namesakes.iter().filter(|one| marks::node(&self.id, one) == Some(node)) {
            match marks::why_lost(earlier) {
                Some(_) => self.remove_server(earlier.id()).await?,
                None => return Ok(Some(earlier.id().to_owned())),
            }
        }
        Ok(None)
    }

    async fn launch(&self, job: &Job<'_>, server: &Server) -> Result<String, Failure> {
        let Server { name, flavor, image, boot_volume, zone, group, user_data, .. } = server;
        let mut fields = json!({
            "name": name,
            "flavorRef": flavor,
            "networks": [{"port": job.made(kind::PORT, &job.desired.part)?.id}],
            "metadata": marks::metadata(&self.id, &job.desired.part, server),
            "user_data": STANDARD.encode(user_data),
        });
        let mut version = HeaderMap::new();
        match boot_volume {
            None => fields["imageRef"] = json!(image),
            Some(Volume { size_gb, kind }) => {
                let mut device = json!({
                    "boot_index": 0,
                    "source_type": "image",
                    "uuid": image,
                    "destination_type": "volume",
                    "volume_size": size_gb,
                    "delete_on_termination": true,
                });
                if let Some(kind) = kind {
                    device["volume_type"] = json!(kind);
                    version.insert(
                        HeaderName::from_static("openstack-api-version"),
                        HeaderValue::from_static(WITH_VOLUME_TYPES),
                    );
                }
                fields["block_device_mapping_v2"] = json!([device]);
            }
        }
        if let Some(zone) = zone {
            fields["availability_zone"] = json!(zone);
        }
        let mut body = json!({"server": fields});
        if let Some(group) = group {
            body["os:scheduler_hints"] = json!({"group": job.made(kind::SERVER_GROUP, group)?.id});
        }
        let api = self.api()?;
        let answer =
            api.call(Method::POST, Nova, "servers", |request| request.headers(version.clone()).json(&body)).await?;
        Ok(answer["server"].id().to_owned())
    }

    /// Starts it if it is off. One that fails to come up at all is deleted, so that it uses no quota.
    async fn await_running(&self, id: &str) -> Result<(), Failure> {
        let (api, path) = (self.api()?, format!("servers/{id}"));
        let (mut poll, mut was_started) = (Poll::new(), false);
        loop {
            let server = &api.get(Nova, &path).await?["server"];
            let is_busy = !server.text("OS-EXT-STS:task_state").is_empty();
            match server.text("status") {
                "BUILD" => {}
                "ERROR" => {
                    if marks::why_lost(server).is_some() {
                        self.remove_server(id).await?;
                    }
                    return Err(in_error(server));
                }
                "SHUTOFF" if is_busy => {}
                "SHUTOFF" if was_started => return Err(anyhow!("Nova did not start the server {id}").into()),
                "SHUTOFF" => {
                    api.post(Nova, &format!("{path}/action"), json!({"os-start": null})).await?;
                    was_started = true;
                }
                _ => return Ok(()),
            }
            poll.pause().await;
        }
    }

    pub(super) async fn remove_server(&self, id: &str) -> Result<(), Failure> {
        let (api, path) = (self.api()?, format!("servers/{id}"));
        api.delete(Nova, &path).await?;
        let mut poll = Poll::new();
        while let Some(answer) = api.get(Nova, &path).await.unless(&[404])? {
            let server = &answer["server"];
            match (server.text("status"), server.text("OS-EXT-STS:task_state")) {
                ("DELETED", _) => break,
                // A cloud that keeps deleted servers for a while keeps their ports too.
                ("SOFT_DELETED", "") => {
                    api.post(Nova, &format!("{path}/action"), json!({"forceDelete": null})).await.unless(&[404])?;
                }
                ("ERROR", "") if marks::why_lost(server).is_none() => return Err(in_error(server)),
                _ => {}
            }
            poll.pause().await;
        }
        Ok(())
    }
}

fn in_error(server: &Value) -> Failure {
    let fault = server["fault"]["message"].as_str().unwrap_or("it gives no reason");
    anyhow!("Nova put the server {} in ERROR: {}", server.text("name"), fault.trim()).into()
}
