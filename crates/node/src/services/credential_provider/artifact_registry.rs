//! Google's Artifact Registry, which takes the access token of the machine's service account as a password.

use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::{Context, Result};
use reqwest::Method;
use serde::Deserialize;

use super::{Environment, Login};
use crate::cloud::http::{HttpClient, send};

const USERNAME: &str = "oauth2accesstoken";

#[derive(Deserialize)]
struct Token {
    access_token: String,
    expires_in: u64,
}

pub async fn login(metadata_address: Ipv4Addr, environment: &Environment) -> Result<Login> {
    let host = environment.first(&["GCE_METADATA_HOST"]).unwrap_or_else(|| metadata_address.to_string());
    let url = format!("http://{host}/computeMetadata/v1/instance/service-accounts/default/token");
    let request = HttpClient::new()?.request(Method::GET, &url)?.header("metadata-flavor", "Google");
    let reply = send("the metadata server", request).await?.success()?;
    // serde's error message is left out, because it may quote the token.
    let token: Token = serde_json::from_str(&reply).ok().context("the metadata server's response contains no token")?;
    Ok(Login {
        username: USERNAME.to_owned(),
        password: token.access_token,
        valid_for: Duration::from_secs(token.expires_in),
    })
}
