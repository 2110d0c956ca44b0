//! The metadata server, and the key with which Google signs instance identity tokens.

use std::sync::Arc;

use anyhow::Result;
use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{KeyPair, RSA_PKCS1_SHA256, RsaKeyPair, RsaPublicKeyComponents};
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::{Extension, Router};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use keelyard_kube::object::text;
use serde_json::{Value, json};

use super::paths::attribute;
use super::{MACHINES_TOKEN, PROJECT, Project};
use crate::cloud::Instance;
use crate::mutex::lock;
use crate::web::HttpRequest;

const KEY_ID: &str = "only";

pub struct Signer(RsaKeyPair);

impl Signer {
    pub fn new() -> Result<Self> {
        Ok(Self(RsaKeyPair::generate(KeySize::Rsa2048)?))
    }

    pub(super) fn keys(&self) -> Value {
        let RsaPublicKeyComponents::<Vec<u8>> { n, e } = self.0.public_key().into();
        json!({"keys": [{"kid": KEY_ID, "kty": "RSA", "n": BASE64_URL_SAFE_NO_PAD.encode(n), "e": BASE64_URL_SAFE_NO_PAD.encode(e)}]})
    }

    /// The claims of an instance's identity token.
    pub fn claims(instance: &Instance, audience: &str) -> Value {
        let machine = json!({"project_id": PROJECT, "zone": instance.zone, "instance_name": instance.hostname, "instance_id": instance.id});
        let now = jiff::Timestamp::now().as_second();
        json!({"iss": "https://accounts.google.com", "aud": audience, "iat": now, "exp": now + 3600, "google": {"compute_engine": machine}})
    }

    pub fn sign(&self, claims: &Value) -> Result<String> {
        let head = json!({"alg": "RS256", "kid": KEY_ID, "typ": "JWT"});
        let signed = [&head, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part.to_string())).join(".");
        let mut signature = vec![0; self.0.public_modulus_len()];
        self.0.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
        Ok(format!("{signed}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature)))
    }
}

pub(super) fn router(project: Arc<Project>) -> Router {
    Router::new().fallback(answer).with_state(project)
}

/// Like the real server, this conceals nothing.
async fn answer(
    State(project): State<Arc<Project>>,
    Extension(caller): Extension<Instance>,
    uri: Uri,
    headers: HeaderMap,
) -> Result<String, StatusCode> {
    if headers.get("metadata-flavor").is_none_or(|flavor| flavor != "Google") || headers.contains_key("x-forwarded-for")
    {
        return Err(StatusCode::FORBIDDEN);
    }
    let item =
        lock(&project.state).compute.all.values().find(|item| item["id"] == caller.id).cloned().unwrap_or_default();
    let email = text(&item["serviceAccounts"][0]["email"]);
    let Some(path) = uri.path().strip_prefix("/computeMetadata/v1/instance/") else {
        let is_directory = "/computeMetadata/v1/".starts_with(uri.path());
        return is_directory.then(|| "instance/\n".to_owned()).ok_or(StatusCode::NOT_FOUND);
    };
    Ok(match path {
        "" | "attributes/" => item["metadata"].to_string(),
        "name" => caller.hostname,
        "tags" => item["tags"]["items"].to_string(),
        "service-accounts/default/" => json!({"email": email}).to_string(),
        "service-accounts/default/token" => {
            json!({"access_token": format!("{MACHINES_TOKEN}{email}"), "expires_in": 3600}).to_string()
        }
        "service-accounts/default/identity" => {
            let audience =
                HttpRequest::new("GET", uri.to_string()).parameter("audience").ok_or(StatusCode::BAD_REQUEST)?;
            project.signer.sign(&Signer::claims(&caller, &audience)).map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?
        }
        _ => path
            .strip_prefix("attributes/")
            .and_then(|key| attribute(&item, key))
            .ok_or(StatusCode::NOT_FOUND)?
            .to_owned(),
    })
}
