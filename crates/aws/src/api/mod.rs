//! A thin client for the few AWS services that a cluster needs. Credentials and signing are AWS's own code.

mod call;
mod decode;
mod error;
mod service;
mod xml;

use std::collections::BTreeMap;
use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow};
use aws_config::{BehaviorVersion, Region, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::ProvideCredentials;
use aws_sigv4::http_request::{
    PayloadChecksumKind, PercentEncodingMode, SignableBody, SignableRequest, SigningSettings, UriPathNormalizationMode,
    sign,
};
use aws_sigv4::sign::v4;
use keelyard_cloud::CallTable;
use keelyard_engine::log_request;
use keelyard_poll::Poller;
use reqwest::{Method, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{OnceCell, Semaphore};

pub use self::call::{AwsCall, RestRequest};
pub use self::error::DENIED;
use self::service::{Protocol, Service};

/// This is well under the burst that each service allows.
const MAX_CONCURRENT_CALLS: usize = 24;
/// Credentials are renewed this long before they expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);
/// An optional check may use a service that the operator's network does not reach.
const OPTIONAL_CHECK_TIMEOUT: Duration = Duration::from_secs(30);
const NO_CREDENTIALS: &str =
    "no AWS credentials were found: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";

pub struct Client {
    region: String,
    calls: CallTable,
    http: reqwest::Client,
    config: OnceCell<SdkConfig>,
    credentials: tokio::sync::Mutex<Option<Credentials>>,
    caller: OnceCell<Caller>,
    /// The idempotency tokens of creations that have not succeeded yet.
    tokens: Mutex<BTreeMap<String, String>>,
    permits: Semaphore,
}

/// The identity that the credentials belong to.
#[derive(Deserialize)]
pub struct Caller {
    pub account: String,
    pub arn: String,
}

struct Request {
    method: Method,
    bucket: Option<String>,
    path_and_query: String,
    headers: Vec<(&'static str, String)>,
    body: String,
}

enum HttpOutcome {
    Reply(StatusCode, String),
    NotSent(anyhow::Error),
    ReplyLost(anyhow::Error),
}

impl HttpOutcome {
    fn status(&self) -> Option<u16> {
        match self {
            Self::Reply(status, _) => Some(status.as_u16()),
            Self::NotSent(_) | Self::ReplyLost(_) => None,
        }
    }
}

macro_rules! services {
    ($($method:ident: $service:ident),+) => {
        $(pub fn $method(&self, action: &'static str, parameters: Value) -> AwsCall<'_> {
            AwsCall::new(self, &service::$service, action, parameters, None)
        })+
    };
}

impl Client {
    /// The environment and the user's profile are read on first use.
    pub fn new(region: &str, calls: CallTable) -> Result<Self> {
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .connect_timeout(Duration::from_secs(10))
            .read_timeout(Duration::from_secs(120))
            // AWS closes idle connections soon, and a request on a closed one counts as lost.
            .pool_idle_timeout(Duration::from_secs(4));
        if let Some(path) = std::env::var_os("AWS_CA_BUNDLE").filter(|path| !path.is_empty()) {
            let bundle = fs_err::read(path).context("cannot read AWS_CA_BUNDLE")?;
            http = http.tls_certs_merge(reqwest::Certificate::from_pem_bundle(&bundle).context("bad AWS_CA_BUNDLE")?);
        }
        Ok(Self {
            region: region.to_owned(),
            calls,
            http: http.build()?,
            config: OnceCell::new(),
            credentials: tokio::sync::Mutex::default(),
            caller: OnceCell::new(),
            tokens: Mutex::default(),
            permits: Semaphore::new(MAX_CONCURRENT_CALLS),
        })
    }

    services!(ec2: EC2, scaling: SCALING, elb: ELB, classic_elb: CLASSIC_ELB, iam: IAM, sts: STS);
    services!(sqs: SQS, events: EVENTS, quotas: QUOTAS);

    pub fn s3(&self, action: &'static str, request: RestRequest) -> AwsCall<'_> {
        AwsCall::new(self, &service::S3, action, Value::Null, Some(request))
    }

    pub fn s3_control(&self, action: &'static str, request: RestRequest) -> AwsCall<'_> {
        AwsCall::new(self, &service::S3_CONTROL, action, Value::Null, Some(request))
    }

    pub fn route53(&self, action: &'static str, request: RestRequest) -> AwsCall<'_> {
        AwsCall::new(self, &service::ROUTE53, action, Value::Null, Some(request))
    }

    pub fn region(&self) -> &str {
        &self.region
    }

    pub async fn caller(&self) -> crate::Result<&Caller> {
        self.caller.get_or_try_init(|| self.sts("GetCallerIdentity", json!({})).read::<Caller>(".")).await
    }

    /// The id of the account that the credentials belong to.
    pub async fn account(&self) -> crate::Result<&str> {
        Ok(&self.caller().await?.account)
    }

    /// Sends a creation with an idempotency token, which stays the same for `what` until the creation succeeds. Returns
    /// what the reply has at `path`.
    pub async fn create_in_ec2<T: DeserializeOwned>(
        &self,
        action: &'static str,
        what: &str,
        mut parameters: Value,
        path: &str,
    ) -> crate::Result<T> {
        let key = format!("{action} {what}");
        let tokens = || self.tokens.lock().unwrap_or_else(PoisonError::into_inner);
        let fresh = hex::encode(random::<16>()?);
        parameters["ClientToken"] = tokens().entry(key.clone()).or_insert(fresh).clone().into();
        let transient = ["InvalidParameterValue: instance profile", "InvalidIPAddress.InUse"];
        let created = self.ec2(action, parameters).not_idempotent().retry_on(&transient).read(path).await?;
        tokens().remove(&key);
        Ok(created)
    }

    async fn config(&self) -> &SdkConfig {
        let load = || aws_config::defaults(BehaviorVersion::latest()).region(Region::new(self.region.clone())).load();
        self.config.get_or_init(load).await
    }

    async fn credentials(&self) -> Result<Credentials> {
        let mut cached = self.credentials.lock().await;
        let is_fresh =
            |cached: &&Credentials| cached.expiry().is_none_or(|expiry| expiry > SystemTime::now() + RENEWAL_MARGIN);
        if let Some(credentials) = cached.as_ref().filter(is_fresh) {
            return Ok(credentials.clone());
        }
        let provider = self.config().await.credentials_provider().context(NO_CREDENTIALS)?;
        Ok(cached.insert(provider.provide_credentials().await.context(NO_CREDENTIALS)?).clone())
    }

    async fn exchange(&self, service: &Service, request: &Request, call: &str) -> Result<HttpOutcome> {
        let _permit = self.permits.acquire().await?;
        let endpoint = service.endpoint(self.config().await, &self.region, request.bucket.as_deref());
        let url = url::Url::parse(&format!("{endpoint}{}", request.path_and_query)).ok().filter(|url| url.has_host());
        let url = url.with_context(|| format!("`{endpoint}` is not a URL: check AWS_ENDPOINT_URL"))?;
        let signature = self.signature(service, request, url.as_str(), self.credentials().await?)?;
        let mut builder = self.http.request(request.method.clone(), url);
        if request.method == Method::PUT && request.body.is_empty() {
            builder = builder.header("content-length", "0");
        }
        for (name, value) in request.headers.iter().chain(&signature) {
            builder = builder.header(*name, value);
        }
        let started = Instant::now();
        let outcome = match builder.body(request.body.clone()).send().await {
            Err(error) if error.is_connect() || error.is_builder() => HttpOutcome::NotSent(error.into()),
            Err(error) => HttpOutcome::ReplyLost(error.into()),
            Ok(reply) => match (reply.status(), reply.text().await) {
                (status, Ok(body)) => HttpOutcome::Reply(status, body),
                (_, Err(error)) => HttpOutcome::ReplyLost(error.into()),
            },
        };
        log_request(call, outcome.status(), started);
        Ok(outcome)
    }

    fn signature(
        &self,
        service: &Service,
        request: &Request,
        url: &str,
        credentials: Credentials,
    ) -> Result<Vec<(&'static str, String)>> {
        let mut settings = SigningSettings::default();
        if service.protocol == Protocol::Rest {
            settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
            settings.percent_encoding_mode = PercentEncodingMode::Single;
            settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        }
        let identity = credentials.into();
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(service.signing_region(&self.region))
            .name(service.name)
            .time(SystemTime::now())
            .settings(settings)
            .build()?;
        let headers = request.headers.iter().map(|(name, value)| (*name, value.as_str()));
        let body = SignableBody::Bytes(request.body.as_bytes());
        let signed = sign(SignableRequest::new(request.method.as_str(), url, headers, body)?, &parameters.into())?;
        let (headers, _) = signed.into_parts().0.into_parts();
        Ok(headers.iter().map(|header| (header.name(), header.value().to_owned())).collect())
    }
}

/// Talks to an emulator, whatever the environment says.
#[cfg(test)]
impl Client {
    pub fn use_emulator(&mut self, url: &str) {
        use aws_credential_types::provider::SharedCredentialsProvider;

        let credentials = SharedCredentialsProvider::new(Credentials::new("dummy", "dummy", None, None, "test"));
        let config = SdkConfig::builder().endpoint_url(url).credentials_provider(credentials).build();
        self.config = OnceCell::new_with(Some(config));
    }
}

/// Exponential backoff, with jitter so that parallel calls spread out.
pub fn backoff() -> Poller {
    Poller::exponential(Duration::from_millis(100), 2.0, Duration::from_secs(8)).with_jitter()
}

fn random<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    aws_lc_rs::rand::fill(&mut bytes).map_err(|_| anyhow!("cannot generate random numbers"))?;
    Ok(bytes)
}

/// Runs an optional check, and returns `None` if it fails or times out.
pub async fn best_effort<T>(check: impl Future<Output = crate::Result<T>>) -> Option<T> {
    tokio::time::timeout(OPTIONAL_CHECK_TIMEOUT, check).await.ok()?.ok()
}

/// A filter of an EC2 listing.
pub fn filter(name: &str, values: impl serde::Serialize) -> Value {
    json!({"Name": name, "Value": values})
}
