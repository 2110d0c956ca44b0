//! kubelet's image credential provider: it turns the machine's cloud identity into a login for the cloud's registry.
//!
//! kubelet runs it before a pull, with a `CredentialProviderRequest` on standard input, and caches its response.

pub mod artifact_registry;
#[cfg(feature = "clouds")]
pub mod ecr;
#[cfg(not(feature = "clouds"))]
pub mod ecr {
    pub async fn login(_registry: &str, _: &super::Environment) -> anyhow::Result<super::Login> {
        Err(crate::cloud::not_compiled_in("Amazon ECR"))
    }
}

use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_model::node_files::credential_provider::API_VERSION;
use serde::Deserialize;
use serde_json::{Value, json};

pub use crate::cloud::Environment;

#[derive(Deserialize)]
struct Request {
    image: String,
}

pub struct Login {
    username: String,
    password: String,
    valid_for: Duration,
}

/// The host of the registry that kubelet's request is about.
pub fn requested_registry(request: &[u8]) -> Result<String> {
    let Request { image } = serde_json::from_slice(request).context("the input is not a CredentialProviderRequest")?;
    Ok(image.split('/').next().unwrap_or_default().to_owned())
}

impl Login {
    /// The `CredentialProviderResponse`. kubelet keeps it for half of its life, so that no pull begins with a login
    /// that is about to expire.
    pub fn response(&self, registry: &str) -> Value {
        json!({
            "apiVersion": API_VERSION,
            "kind": "CredentialProviderResponse",
            "cacheKeyType": "Registry",
            "cacheDuration": format!("{}s", self.valid_for.as_secs() / 2),
            "auth": {registry: {"username": self.username, "password": self.password}},
        })
    }
}
