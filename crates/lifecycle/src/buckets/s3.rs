//! S3, and stores that speak its protocol.

use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result};
use async_trait::async_trait;
use aws_config::meta::region::RegionProviderChain;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use aws_types::service_config::ServiceConfigKey;
use keelyard_engine::{StateBucket, log_request};
use keelyard_model::cloud::aws_partition;
use object_store::aws::{AmazonS3Builder, AwsCredential};
use object_store::{Certificate, CredentialProvider, ObjectStore};
use tokio::sync::Mutex;

use super::log::LoggingConnector;
use super::settings::{credential_error, options_for, retries, variable};

const DEFAULT_REGION: &str = "us-east-1";
const NO_CREDENTIALS: &str =
    "there are no AWS credentials: set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY";
/// Credentials are renewed this long before they expire.
const RENEWAL_MARGIN: Duration = Duration::from_secs(120);

pub struct S3 {
    pub url: String,
    pub name: String,
}

#[async_trait]
impl StateBucket for S3 {
    fn url(&self) -> &str {
        &self.url
    }

    fn access_advice(&self) -> &str {
        "check your AWS credentials, and that they allow s3:ListBucket, s3:GetObject, s3:PutObject and s3:DeleteObject"
    }

    async fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let region = RegionProviderChain::default_provider().or_else(DEFAULT_REGION);
        let config = aws_config::defaults(BehaviorVersion::latest()).region(region).load().await;
        let login = CachedCredentials {
            source: config.credentials_provider().context(NO_CREDENTIALS)?,
            cached: Mutex::default(),
        };
        login.current().await?;

        let own_endpoint = configured_endpoint(&config);
        let endpoint = |region: &str| own_endpoint.clone().unwrap_or_else(|| public_endpoint(region));
        let region = config.region().map_or(DEFAULT_REGION, AsRef::as_ref);
        let (_, mut options) = options_for(&endpoint(region), "AWS_ENDPOINT_URL, or the region")?;
        let authorities = variable("AWS_CA_BUNDLE").map(fs_err::read).transpose()?.unwrap_or_default();
        for authority in Certificate::from_pem_bundle(&authorities).context("AWS_CA_BUNDLE is not PEM")? {
            options = options.with_root_certificate(authority);
        }
        let home = self.region(&endpoint(region), &authorities).await;
        let region = home.as_deref().unwrap_or(region);
        let builder = AmazonS3Builder::new().with_bucket_name(&self.name).with_region(region);
        let builder = builder.with_endpoint(endpoint(region)).with_client_options(options).with_retry(retries());
        let builder = builder.with_http_connector(LoggingConnector);
        // Not every store that speaks S3's protocol deletes in bulk.
        Ok(Arc::new(builder.with_credentials(Arc::new(login)).with_disable_bulk_delete(true).build()?))
    }
}

impl S3 {
    /// Finds the bucket's region, which S3 reports even in a response that denies access.
    /// If this fails, the first real request reports why.
    async fn region(&self, endpoint: &str, authorities: &[u8]) -> Option<String> {
        let client = reqwest::Client::builder().redirect(reqwest::redirect::Policy::none());
        let client = client.tls_certs_merge(reqwest::Certificate::from_pem_bundle(authorities).ok()?);
        let client = client.timeout(Duration::from_secs(10)).build().ok()?;
        let ask = || async {
            let started = Instant::now();
            let reply = client.head(format!("{endpoint}/{}", self.name)).send().await;
            let status = reply.as_ref().ok().map(|reply| reply.status().as_u16());
            log_request(&format!("bucket HEAD /{}", self.name), status, started);
            reply
        };
        let reply = match ask().await {
            Ok(reply) if !reply.status().is_server_error() => reply,
            _ => ask().await.ok()?,
        };
        let region = reply.headers().get("x-amz-bucket-region")?.to_str().ok()?;
        let is_name = !region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        is_name.then(|| region.to_owned())
    }
}

fn configured_endpoint(config: &SdkConfig) -> Option<String> {
    let key = ServiceConfigKey::builder().service_id("S3").env("AWS_ENDPOINT_URL").profile("endpoint_url").build();
    let own = config.service_config().zip(key.ok()).and_then(|(settings, key)| settings.load_config(key));
    let url = own.or_else(|| config.endpoint_url().map(str::to_owned)).filter(|url| !url.is_empty())?;
    Some(url.trim_end_matches('/').to_owned())
}

fn public_endpoint(region: &str) -> String {
    format!("https://s3.{region}.amazonaws.com{}", if aws_partition(region) == "aws-cn" { ".cn" } else { "" })
}

#[derive(Debug)]
struct CachedCredentials {
    source: SharedCredentialsProvider,
    cached: Mutex<Option<Credentials>>,
}

impl CachedCredentials {
    async fn current(&self) -> Result<Credentials> {
        let mut cached = self.cached.lock().await;
        match cached
            .as_ref()
            .filter(|cached| cached.expiry().is_none_or(|expiry| expiry > SystemTime::now() + RENEWAL_MARGIN))
        {
            Some(credentials) => Ok(credentials.clone()),
            None => Ok(cached.insert(self.source.provide_credentials().await.context(NO_CREDENTIALS)?).clone()),
        }
    }
}

#[async_trait]
impl CredentialProvider for CachedCredentials {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let found = self.current().await.map_err(|error| credential_error("S3", error))?;
        Ok(Arc::new(AwsCredential {
            key_id: found.access_key_id().into(),
            secret_key: found.secret_access_key().into(),
            token: found.session_token().map(Into::into),
        }))
    }
}
