//! GCE: the worker presents an instance identity token, which Google has signed for this one claim.

use std::net::Ipv4Addr;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_lc_rs::signature::{RSA_PKCS1_2048_8192_SHA256, RsaPublicKeyComponents};
use base64::prelude::{BASE64_URL_SAFE_NO_PAD, Engine};
use jiff::Timestamp;
use keelyard_kube::object::{items, text};
use keelyard_model::cloud::{GCE_CLUSTER_LABEL, GCE_POOL_LABEL};
use keelyard_model::user_data::JOIN_SERVER_NAME;
use reqwest::{Method, RequestBuilder, StatusCode};
use serde_json::Value;
use tokio::sync::Mutex;

use super::identity::{IdentityProof, ScalingGroup, VerifiedInstance, is_dns_label};
use crate::cloud::Environment;
use crate::cloud::http::{HttpClient, HttpResponse, send};
use crate::join::{JoinError, require};

const ISSUER: &str = "https://accounts.google.com";
const COMPUTE: &str = "the Compute API";
const KEYS_MAX_AGE: Duration = Duration::from_secs(3600);
/// An unknown key ID causes a refetch, because the key may be new. This limits how often callers can cause one.
const KEYS_MIN_REFETCH_INTERVAL: Duration = Duration::from_secs(10);

pub struct Gce {
    project: String,
    metadata: String,
    compute: String,
    keys_url: String,
    /// Google's keys, and when they were fetched.
    keys: Mutex<Option<(Instant, Value)>>,
    http: HttpClient,
}

fn audience(binding: &str) -> String {
    format!("https://{JOIN_SERVER_NAME}/{binding}")
}

fn decode(part: &str) -> Vec<u8> {
    BASE64_URL_SAFE_NO_PAD.decode(part.trim_end_matches('=')).unwrap_or_default()
}

fn decode_json(part: &str) -> Value {
    serde_json::from_slice(&decode(part)).unwrap_or_default()
}

/// The base URLs of the services that confirm an instance's identity.
pub struct GceEndpoints {
    pub metadata: String,
    pub compute: String,
    /// The keys that sign identity tokens.
    pub keys: String,
}

impl GceEndpoints {
    /// Google's standard variables may override the metadata and Compute endpoints. The keys' URL is fixed.
    pub fn new(metadata_address: Ipv4Addr, environment: &Environment) -> Self {
        let setting = |name, default: &str| environment.first(&[name]).unwrap_or_else(|| default.to_owned());
        Self {
            metadata: format!("http://{}", setting("GCE_METADATA_HOST", &metadata_address.to_string())),
            compute: setting("CLOUDSDK_API_ENDPOINT_OVERRIDES_COMPUTE", "https://compute.googleapis.com/compute/v1"),
            keys: "https://www.googleapis.com/oauth2/v3/certs".to_owned(),
        }
    }
}

impl Gce {
    pub fn new(project: &str, endpoints: GceEndpoints) -> Result<Self> {
        Ok(Self {
            project: project.to_owned(),
            metadata: format!("{}/computeMetadata/v1/instance", endpoints.metadata),
            compute: endpoints.compute,
            keys_url: endpoints.keys,
            keys: Mutex::default(),
            http: HttpClient::new()?,
        })
    }

    async fn get_metadata(&self, path: &str, query: &[(&str, &str)]) -> Result<HttpResponse> {
        let request = self.http.request(Method::GET, &format!("{}/{path}", self.metadata))?;
        send("the metadata server", request.query(query).header("metadata-flavor", "Google")).await
    }

    async fn key(&self, id: &str) -> Result<Option<RsaPublicKeyComponents<Vec<u8>>>> {
        let find = |keys: &Value| {
            let key = items(&keys["keys"]).iter().find(|key| key["kid"] == id)?;
            Some(RsaPublicKeyComponents { n: decode(text(&key["n"])), e: decode(text(&key["e"])) })
        };
        let mut cache = self.keys.lock().await;
        if let Some((fetched_at, keys)) = &*cache {
            let key = find(keys);
            let max_age = if key.is_some() { KEYS_MAX_AGE } else { KEYS_MIN_REFETCH_INTERVAL };
            if fetched_at.elapsed() < max_age {
                return Ok(key);
            }
        }
        let request = self.http.request(Method::GET, &self.keys_url)?;
        let keys = send("Google's list of keys", request).await?.json()?;
        let key = find(&keys);
        *cache = Some((Instant::now(), keys));
        Ok(key)
    }

    /// Returns the token's claims, if Google signed it for this binding and it has not expired.
    async fn verify_token(&self, token: &str, binding: &str) -> Result<Value, JoinError> {
        let (signed, signature) = token.rsplit_once('.').unwrap_or_default();
        let (header, claims) = signed.split_once('.').unwrap_or_default();
        let header = decode_json(header);
        require!(header["alg"] == "RS256", "the proof is not a token signed with RS256");
        let key = self.key(text(&header["kid"])).await?;
        let signature = decode(signature);
        let is_valid =
            key.is_some_and(|key| key.verify(&RSA_PKCS1_2048_8192_SHA256, signed.as_bytes(), &signature).is_ok());
        require!(is_valid, "the token's signature is not Google's");
        let claims = decode_json(claims);
        require!(claims["iss"] == ISSUER, "the token has another issuer");
        require!(claims["aud"] == audience(binding), "the token is for another audience");
        require!(claims["exp"].as_i64() > Some(Timestamp::now().as_second()), "the token has expired");
        Ok(claims)
    }

    fn compute(&self, method: Method, path: &str, access_token: &str) -> Result<RequestBuilder> {
        let url = format!("{}/projects/{}/{path}", self.compute, self.project);
        Ok(self.http.request(method, &url)?.bearer_auth(access_token))
    }

    /// Membership is read from the group, because whoever creates an instance can set its labels and metadata.
    async fn is_in_group(&self, id: &str, zone: &str, group: &str, access_token: &str) -> Result<bool> {
        let path = format!("zones/{zone}/instanceGroupManagers/{group}/listManagedInstances");
        let mut page_token = String::new();
        loop {
            let mut request = self.compute(Method::POST, &path, access_token)?.header("content-length", "0");
            if !page_token.is_empty() {
                request = request.query(&[("pageToken", &page_token)]);
            }
            let response = send(COMPUTE, request).await?;
            if response.status == StatusCode::NOT_FOUND {
                return Ok(false);
            }
            let page = response.json()?;
            let is_listed = items(&page["managedInstances"]).iter().any(|member| member["id"] == id);
            text(&page["nextPageToken"]).clone_into(&mut page_token);
            if is_listed || page_token.is_empty() {
                return Ok(is_listed);
            }
        }
    }
}

#[async_trait]
impl IdentityProof for Gce {
    async fn node_name(&self) -> Result<String> {
        Ok(self.get_metadata("name", &[]).await?.success()?.trim().to_owned())
    }

    async fn create(&self, binding: &str) -> Result<String> {
        let audience = audience(binding);
        let query = [("audience", audience.as_str()), ("format", "full")];
        Ok(self.get_metadata("service-accounts/default/identity", &query).await?.success()?.trim().to_owned())
    }

    async fn verify(&self, proof: &str, binding: &str, group: ScalingGroup<'_>) -> Result<VerifiedInstance, JoinError> {
        let claims = self.verify_token(proof, binding).await?;
        let [project, zone, name, id] = ["project_id", "zone", "instance_name", "instance_id"]
            .map(|field| text(&claims["google"]["compute_engine"][field]));
        require!([zone, name, id].into_iter().all(is_dns_label), "the token does not identify an instance");
        require!(project == self.project, "the token is from another project, {project:?}");

        let access = self.get_metadata("service-accounts/default/token", &[]).await?.json()?;
        let access_token = text(&access["access_token"]);
        let request = self.compute(Method::GET, &format!("zones/{zone}/instances/{name}"), access_token)?;
        let response = send(COMPUTE, request).await?;
        require!(response.status != StatusCode::NOT_FOUND, "there is no instance {name}");
        let instance = response.json()?;
        require!(instance["id"] == id, "the name {name} belongs to another instance now");
        for (key, value) in [(GCE_CLUSTER_LABEL, group.cluster_id), (GCE_POOL_LABEL, group.pool)] {
            require!(instance["labels"][key] == value, "{name} lacks the label {key}={value}");
        }
        // An instance's name starts with its group's name. The prefix only selects which of the pool's groups to query.
        let extra_name = group.extra_names.iter().find(|extra| name.starts_with(extra.as_str()));
        let group_name = extra_name.map_or(group.name, String::as_str);
        require!(self.is_in_group(id, zone, group_name, access_token).await?, "{name} is not in {group_name}");
        let address = text(&instance["networkInterfaces"][0]["networkIP"]).parse::<Ipv4Addr>();
        Ok(VerifiedInstance {
            id: id.to_owned(),
            name: name.to_owned(),
            address: address.with_context(|| format!("{name} has no address"))?,
            provider_id: format!("gce://{project}/{zone}/{name}"),
        })
    }
}
