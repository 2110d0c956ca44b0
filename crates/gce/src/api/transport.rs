//! Sends one request to Google, with retries.

use std::time::{Duration, Instant};

use anyhow::anyhow;
use keelyard_engine::{ProviderError, log_request, log_retry};
use keelyard_poll::Poller;
use reqwest::RequestBuilder;

use super::ApiError;

/// The pauses between the attempts add up to 13 s.
const MAX_ATTEMPTS: u32 = 8;

/// Sends an idempotent request, and retries it while it is throttled, meets a server error or gets no reply.
pub async fn exchange(request: RequestBuilder) -> Result<Vec<u8>, ProviderError> {
    let (client, request) = request.build_split();
    let request = request?;
    let host = request.url().host_str().unwrap_or_default();
    let call = format!("GCE {} {host}{}", request.method(), request.url().path());
    let mut poller = Poller::exponential(Duration::from_millis(100), 2.0, Duration::MAX);
    let mut attempt = 0;
    loop {
        attempt += 1;
        let copy = request.try_clone().ok_or_else(|| anyhow!("the request cannot be repeated"))?;
        let sent = async {
            let response = client.execute(copy).await?;
            reqwest::Result::Ok((response.status(), response.bytes().await?))
        };
        let started = Instant::now();
        let result = sent.await;
        let status = result.as_ref().ok().map(|(status, _)| status.as_u16());
        log_request(&call, status, started);
        let (failure, is_transient) = match result {
            Ok((status, body)) if status.is_success() => return Ok(body.into()),
            Ok((status, body)) => {
                let failure = ApiError::from_body(status.as_u16(), &body).into_failure();
                let is_transient = status.is_server_error() || matches!(failure, ProviderError::Throttled { .. });
                (failure, is_transient)
            }
            Err(error) => {
                let kind = if error.is_connect() { ProviderError::Fatal } else { ProviderError::Uncertain };
                (kind(anyhow::Error::from(error.without_url()).context(format!("{host} does not answer"))), true)
            }
        };
        if !is_transient || attempt == MAX_ATTEMPTS {
            return Err(failure);
        }
        log_retry(&call, status);
        poller.wait().await;
    }
}
