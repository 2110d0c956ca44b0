//! Sends requests to etcd's JSON gateway, and tells transient errors from permanent ones.

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use keelyard_poll::Poller;
use reqwest::{Certificate, Identity, RequestBuilder, Response};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(2);
/// A little over the time after which etcd gives up on a request itself.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(8);
/// etcd refuses membership changes for some seconds after a member connects, and gives no sign when that ends.
const RETRY_INTERVAL: Duration = Duration::from_millis(50);

/// gRPC's codes for cancelled, deadline exceeded and unavailable.
const TRANSIENT_CODES: [i32; 3] = [1, 4, 14];
/// Errors that waiting resolves, or that mean that an earlier attempt succeeded, which the next attempt will see.
const TRANSIENT_MESSAGES: [&str; 11] = [
    "unhealthy cluster",
    "not enough started members",
    "can only promote a learner",
    "too many learner members",
    "not supported for learner",
    "Peer URLs already exists",
    "member not found",
    "not leader",
    "no leader",
    "timed out",
    "server stopped",
];

/// How to reach etcd.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct EtcdAccess {
    /// Client URLs such as `https://127.0.0.1:2379`, tried in order.
    pub endpoints: Vec<String>,
    pub ca_file: PathBuf,
    pub cert_file: PathBuf,
    pub key_file: PathBuf,
}

impl EtcdAccess {
    /// Uses the health check's client certificate, from a directory laid out like `/etc/kubernetes/pki/etcd`.
    pub fn from_pki(endpoints: Vec<String>, directory: &Path) -> Self {
        Self {
            endpoints,
            ca_file: directory.join("ca.crt"),
            cert_file: directory.join("healthcheck-client.crt"),
            key_file: directory.join("healthcheck-client.key"),
        }
    }
}

#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    endpoints: Vec<String>,
}

/// A failure that another endpoint, or a later attempt, may not have.
#[derive(Debug)]
pub struct TransientError(pub String);

impl fmt::Display for TransientError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for TransientError {}

/// A gRPC error, in the gateway's JSON form.
#[derive(Deserialize)]
pub struct GrpcError {
    #[serde(default)]
    code: i32,
    pub message: String,
}

impl Client {
    /// Reads the certificates. It does not connect yet.
    pub fn new(access: &EtcdAccess) -> Result<Self> {
        ensure!(!access.endpoints.is_empty(), "no etcd endpoint was given");
        let authorities = Certificate::from_pem_bundle(&fs_err::read(&access.ca_file)?).unwrap_or_default();
        ensure!(!authorities.is_empty(), "{} holds no certificate", access.ca_file.display());
        let pair = [fs_err::read(&access.cert_file)?, fs_err::read(&access.key_file)?].join(&b'\n');
        let builder = reqwest::Client::builder().no_proxy().http1_only().tls_certs_only(authorities);
        let builder = builder.connect_timeout(CONNECT_TIMEOUT);
        let http = Identity::from_pem(&pair).and_then(|identity| builder.identity(identity).build());
        let http = http.with_context(|| {
            format!(
                "{} and {} are not a certificate and its key",
                access.cert_file.display(),
                access.key_file.display()
            )
        })?;
        Ok(Self { http, endpoints: access.endpoints.clone() })
    }

    /// The first endpoint, which on a control-plane node is its own member.
    pub fn endpoint(&self) -> &str {
        &self.endpoints[0]
    }

    pub(super) async fn call_any<T: DeserializeOwned>(&self, method: &str, request: &Value) -> Result<T> {
        let mut failures = Vec::new();
        for endpoint in &self.endpoints {
            match self.call(endpoint, method, request).await {
                Err(error) if error.is::<TransientError>() => failures.push(error.to_string()),
                outcome => return outcome,
            }
        }
        Err(TransientError(failures.join("; ")).into())
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, endpoint: &str, method: &str, request: &Value) -> Result<T> {
        self.call_with_timeout(REQUEST_TIMEOUT, endpoint, method, request).await
    }

    pub(super) async fn call_with_timeout<T: DeserializeOwned>(
        &self,
        timeout: Duration,
        endpoint: &str,
        method: &str,
        request: &Value,
    ) -> Result<T> {
        let request = self.post(endpoint, method).json(request).timeout(timeout);
        decode(endpoint, send(endpoint, request).await?).await
    }

    pub(super) async fn get(&self, endpoint: &str, path: &str) -> Result<String> {
        let request = self.http.get(format!("{}/{path}", endpoint.trim_end_matches('/'))).timeout(REQUEST_TIMEOUT);
        send(endpoint, request).await?.text().await.map_err(|error| transport_error(endpoint, error))
    }

    pub(super) fn post(&self, endpoint: &str, method: &str) -> RequestBuilder {
        self.http.post(format!("{}/v3/{method}", endpoint.trim_end_matches('/')))
    }
}

pub async fn send(endpoint: &str, request: RequestBuilder) -> Result<Response> {
    let response = request.send().await.map_err(|error| transport_error(endpoint, error))?;
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    let body = response.text().await.map_err(|error| transport_error(endpoint, error))?;
    let GrpcError { code, message } = serde_json::from_str(&body)
        .unwrap_or_else(|_| GrpcError { code: 0, message: format!("{status}: {:.200}", body.trim()) });
    let is_transient =
        TRANSIENT_CODES.contains(&code) || TRANSIENT_MESSAGES.iter().any(|known| message.contains(known));
    let message = format!("etcd at {endpoint} says: {message}");
    if is_transient { Err(TransientError(message).into()) } else { Err(anyhow!(message)) }
}

async fn decode<T: DeserializeOwned>(endpoint: &str, response: Response) -> Result<T> {
    let body = response.bytes().await.map_err(|error| transport_error(endpoint, error))?;
    serde_json::from_slice(&body).with_context(|| format!("{endpoint} returned a response that is not etcd's"))
}

pub fn transport_error(endpoint: &str, error: reqwest::Error) -> anyhow::Error {
    if error.is_builder() {
        return anyhow!("{endpoint:?} is not an etcd endpoint like https://127.0.0.1:2379");
    }
    TransientError(format!("etcd at {endpoint} does not answer: {}", anyhow::Error::from(error).root_cause())).into()
}

/// Repeats `attempt` while it fails with a transient error, until the timeout.
pub async fn retry<T, F: Future<Output = Result<T>>>(
    goal: &str,
    timeout: Duration,
    attempt: impl Fn() -> F,
) -> Result<T> {
    let mut poller = Poller::every(RETRY_INTERVAL).with_timeout(timeout);
    let mut last_seen = "no answer".to_owned();
    while !poller.has_timed_out() {
        match tokio::time::timeout(timeout.saturating_sub(poller.elapsed()), attempt()).await {
            Ok(Err(error)) if error.is::<TransientError>() => last_seen = error.to_string(),
            Ok(outcome) => return outcome.with_context(|| format!("cannot {goal}")),
            Err(_) => break,
        }
        poller.wait().await;
    }
    bail!("cannot {goal} within {timeout:?}; last seen: {last_seen}")
}
