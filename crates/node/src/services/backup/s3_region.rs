//! Finds an S3 bucket's region. S3 refuses a request that is signed for another, and object_store follows no redirect.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::Result;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::client::{HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use reqwest::Method;

use super::environment::options;
use crate::cloud::aws::domain;

const DEFAULT_REGION: &str = "us-east-1";
const ATTEMPTS: usize = 2;
const TIMEOUT: Duration = Duration::from_secs(10);

/// Points the client at the bucket's region, unless the user's settings name one.
///
/// The lookup goes to the `cluster_region` if there is one, since each partition of AWS knows only its own buckets.
pub async fn locate(
    builder: AmazonS3Builder,
    bucket: &str,
    cluster_region: Option<&str>,
    settings: &BTreeMap<String, String>,
) -> AmazonS3Builder {
    let setting = |key| builder.get_config_value(&key);
    let own_endpoint = setting(AmazonS3ConfigKey::S3Endpoint).or(setting(AmazonS3ConfigKey::Endpoint));
    let region = match (setting(AmazonS3ConfigKey::Region), &own_endpoint) {
        (Some(region), _) => region,
        // An S3-compatible store may report no region, and then accepts S3's default.
        (None, Some(endpoint)) => {
            look_up_region(endpoint, bucket, settings).await.unwrap_or_else(|| DEFAULT_REGION.to_owned())
        }
        (None, None) => {
            let nearest = cluster_region.unwrap_or(DEFAULT_REGION);
            look_up_region(&public_endpoint(nearest), bucket, settings).await.unwrap_or_else(|| nearest.to_owned())
        }
    };
    // object_store knows only the names of the commercial regions.
    let needs_endpoint = own_endpoint.is_none() && domain(&region) != domain(DEFAULT_REGION);
    let builder = if needs_endpoint { builder.with_endpoint(public_endpoint(&region)) } else { builder };
    builder.with_region(region)
}

fn public_endpoint(region: &str) -> String {
    format!("https://s3.{region}.{}", domain(region))
}

/// S3 reports a bucket's region even when it denies the request. If this lookup fails, the first real call shows why.
async fn look_up_region(endpoint: &str, bucket: &str, settings: &BTreeMap<String, String>) -> Option<String> {
    let url = format!("{}/{bucket}", endpoint.trim_end_matches('/'));
    for _ in 0..ATTEMPTS {
        if let Ok(Some(region)) = region_header(&url, settings).await {
            let is_name = !region.is_empty() && region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
            return is_name.then_some(region);
        }
    }
    None
}

async fn region_header(url: &str, settings: &BTreeMap<String, String>) -> Result<Option<String>> {
    let mut client_options = ClientOptions::new();
    for (key, value) in options::<AmazonS3ConfigKey>(settings, "AWS_") {
        if let AmazonS3ConfigKey::Client(key) = key {
            client_options = client_options.with_config(key, value);
        }
    }
    let client_options = client_options.with_allow_http(url.starts_with("http://")).with_timeout(TIMEOUT);
    let mut request = HttpRequest::new(HttpRequestBody::empty());
    *request.method_mut() = Method::HEAD;
    *request.uri_mut() = url.parse()?;
    let response = ReqwestConnector::default().connect(&client_options)?.execute(request).await?;
    let region = response.headers().get("x-amz-bucket-region");
    Ok(region.and_then(|region| region.to_str().ok()).map(str::to_owned))
}
