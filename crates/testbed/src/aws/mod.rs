//! AWS for a [`Region`]: moto, whose instances boot, with the metadata service and the checks that moto lacks.

mod account;
mod gate;
mod metadata;
mod read;
mod signature;
mod xml;

use std::sync::Arc;

use anyhow::Result;

use self::account::{Account, RoleCredentials};
pub use self::xml::XmlElement;
use crate::cloud::{METADATA, Region, SERVICES};
use crate::moto::Moto;
use crate::mutex::lock;
use crate::web::{self, HttpReply, HttpRequest, HttpServer};

pub struct Aws {
    account: Arc<Account>,
    /// The proxy through which the user reaches moto.
    proxy: HttpServer,
}

impl Aws {
    /// Starts an empty account, and makes the region boot its instances.
    pub fn start(region: &Region) -> Result<Self> {
        let account = Arc::new(Account::start()?);
        let [for_user, for_machines, for_hops] = [(); 3].map(|()| account.clone());
        let proxy = HttpServer::start(move |request| for_user.forward(&request).ok())?;
        region.serve(SERVICES, 80, web::router(move |request| Some(gate::answer(&for_machines, &request))))?;
        region.serve_with_hop_limit(METADATA, 80, metadata::router(account.clone()), move |instance| {
            lock(&for_hops.identities).get(&instance.id).map(|identity| identity.hop_limit)
        })?;
        region.set_env("AWS_ENDPOINT_URL", &format!("http://{SERVICES}"));
        region.set_env("AWS_EC2_METADATA_SERVICE_ENDPOINT", &format!("http://{METADATA}"));
        region.watch(read::Reader::new(account.clone()));
        Ok(Self { account, proxy })
    }

    /// The environment variables for the user's commands.
    pub fn env(&self) -> Vec<(String, String)> {
        Moto::env_at(self.proxy.origin())
    }

    /// Calls `ec2`, `autoscaling`, `elasticloadbalancing` or `iam` as the user.
    pub fn call(&self, service: &str, action: &str, parameters: &[(&str, &str)]) -> Result<XmlElement> {
        let reply = self.account.read(service, action, parameters);
        self.account.count_write(action);
        reply
    }

    /// A metadata service on loopback that serves this instance's credentials, as if they had been stolen.
    pub fn credentials_server(&self, instance: &str) -> Result<HttpServer> {
        let RoleCredentials { key_id, secret, token } = self.account.credentials(instance);
        let credentials =
            serde_json::json!({"AccessKeyId": key_id, "SecretAccessKey": secret, "Token": token}).to_string();
        HttpServer::start(move |request| {
            Some(HttpReply::new(200, if request.path().ends_with("/role") { &credentials } else { "role" }))
        })
    }

    pub fn create_bucket(&self, name: &str) -> Result<()> {
        lock(&self.account.moto).create_bucket(name)
    }

    /// Publishes a newer image of each operating system.
    pub fn publish_images(&self) -> Result<()> {
        lock(&self.account.moto).publish_images()
    }

    /// The keys of the bucket's objects.
    pub fn objects(&self, bucket: &str) -> Result<Vec<String>> {
        let listing = lock(&self.account.moto).send("s3", HttpRequest::new("GET", format!("/{bucket}?list-type=2")))?;
        Ok(XmlElement::parse(&listing.ok()?)?.texts("Contents/Key"))
    }
}
