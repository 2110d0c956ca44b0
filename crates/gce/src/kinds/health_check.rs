//! The load balancers' check of the API servers, over HTTPS.

use anyhow::Result;
use keelyard_cloud::terraform::Block;
use keelyard_cloud::{Dependencies, Existing, FoundResources, Handle, ResourceKind};
use keelyard_engine::ProviderError;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::Listing;
use crate::Gce;
use crate::api::{Compute, Meta};
use crate::terraform::{BALANCERS_FILE, Exporter};

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheck {
    #[serde(skip)]
    pub name: String,
    /// `None`, like `path`, only if the check was changed to another protocol by hand.
    pub port: Option<u32>,
    pub path: Option<String>,
    /// The interval between checks, which is also the timeout of each.
    pub every_seconds: u32,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HealthCheckReply {
    #[serde(flatten)]
    meta: Meta,
    check_interval_sec: u32,
    #[serde(default)]
    https_health_check: HttpsCheck,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct HttpsCheck {
    port: Option<u32>,
    request_path: Option<String>,
}

impl HealthCheck {
    pub const TERRAFORM_TYPE: &str = "google_compute_region_health_check";

    fn body(&self) -> Value {
        json!({
            "type": "HTTPS",
            "httpsHealthCheck": {"port": self.port, "requestPath": self.path},
            "checkIntervalSec": self.every_seconds,
            "timeoutSec": self.every_seconds,
        })
    }
}

impl ResourceKind for HealthCheck {
    type Cloud = Gce;
    type Attributes = ();

    const KIND: &'static str = "health-check";
    const UPDATABLE: &'static [&'static str] = &["port", "path", "everySeconds"];

    fn name(&self) -> String {
        self.name.clone()
    }

    fn read(_: &Gce, listing: &Listing, found: &mut FoundResources) -> Result<()> {
        for reply in &listing.health_checks {
            let check = Self {
                name: reply.meta.name.clone(),
                port: reply.https_health_check.port,
                path: reply.https_health_check.request_path.clone(),
                every_seconds: reply.check_interval_sec,
            };
            found.add_owned_by(reply.meta.owner(), check, reply.meta.handle())?;
        }
        Ok(())
    }

    async fn create(&self, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.insert(gce.project.regional("healthChecks"), &self.name, self.body()).await
    }

    async fn update(&self, current: &Existing<Self>, gce: &Gce, _: &Dependencies<'_>) -> Result<Handle, ProviderError> {
        gce.api.run_operation(Compute.put(&current.id).body(gce.named_body(&self.name, self.body()))).await?;
        Ok(current.handle())
    }

    async fn delete(current: &Existing<Self>, gce: &Gce) -> Result<(), ProviderError> {
        gce.remove(&current.id).await
    }

    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut Exporter<'_>) {
        let Self { name, port, path, every_seconds } = self;
        let block = exporter
            .block(Self::TERRAFORM_TYPE, name)
            .set("check_interval_sec", every_seconds)
            .set("timeout_sec", every_seconds)
            .nest(Block::new("https_health_check").set("port", port).set("request_path", path));
        exporter.add(BALANCERS_FILE, block, import);
    }
}
