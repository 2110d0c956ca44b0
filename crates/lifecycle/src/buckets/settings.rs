//! The client settings that S3 and Cloud Storage share.

use std::time::Duration;

use anyhow::{Context, Result};
use object_store::{ClientOptions, RetryConfig};

/// Cloud Storage accepts one write per second to an object, so the retries must span several seconds.
pub(super) fn retries() -> RetryConfig {
    RetryConfig { max_retries: 10, retry_timeout: Duration::from_secs(30), ..RetryConfig::default() }
}

/// The client options for an endpoint that the user chose, which may be plain HTTP. `setting` names where it came from.
pub(super) fn options_for(endpoint: &str, setting: &str) -> Result<(url::Url, ClientOptions)> {
    let url = url::Url::parse(endpoint).ok().filter(|url| ["http", "https"].contains(&url.scheme()));
    let url = url.with_context(|| format!("`{endpoint}` is not an HTTP URL; correct {setting}"))?;
    let options = ClientOptions::new().with_allow_http(url.scheme() == "http");
    Ok((url, options))
}

pub(super) fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

pub(super) fn credential_error(store: &'static str, error: anyhow::Error) -> object_store::Error {
    object_store::Error::Generic { store, source: format!("{error:#}").into() }
}
