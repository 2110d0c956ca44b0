//! Sends GET requests, and reads replies of a limited size.

use std::io::Read;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_spec::format_duration;
use reqwest::blocking::{Client, RequestBuilder, Response};
use reqwest::{StatusCode, Url};

use super::auth::RegistryAuth;
use super::retry::{RequestError, check_status, with_retries};
use super::urls::is_loopback;
use crate::digest::BUFFER_SIZE;

/// This timeout applies to each read, not to the whole transfer.
const READ_TIMEOUT: Duration = Duration::from_secs(60);
/// The size limit for what is read into memory: checksums, tokens and manifests.
pub const MAX_DOCUMENT_SIZE: u64 = 4 << 20;

/// The clients are created on first use, since loading the trust store is slow.
#[derive(Default)]
pub struct Http {
    proxied: OnceLock<Client>,
    direct: OnceLock<Client>,
    /// When this client was created, and how long all its requests together may take.
    timeout: Option<(Instant, Duration)>,
}

impl Http {
    /// The limit is checked before each request and each read, and none of those waits longer than the limit.
    pub fn with_timeout(limit: Duration) -> Self {
        Self { timeout: Some((Instant::now(), limit)), ..Self::default() }
    }

    fn require_time_left(&self) -> Result<()> {
        let Some((start, limit)) = self.timeout else { return Ok(()) };
        ensure!(start.elapsed() < limit, "it took longer than {}, which --timeout sets", format_duration(limit));
        Ok(())
    }

    fn request(&self, url: &Url) -> Result<RequestBuilder> {
        self.require_time_left()?;
        // Loopback addresses bypass the proxy, where they would mean the proxy's own machine.
        let is_local = is_loopback(url);
        let slot = if is_local { &self.direct } else { &self.proxied };
        if let Some(client) = slot.get() {
            return Ok(client.get(url.clone()));
        }
        let builder = Client::builder()
            .user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(15))
            .timeout(self.timeout.map_or(READ_TIMEOUT, |(_, limit)| limit.min(READ_TIMEOUT)));
        let builder = if is_local { builder.no_proxy() } else { builder };
        let client = builder.build();
        let client = client.context("cannot set up HTTPS: install ca-certificates, or set SSL_CERT_FILE")?;
        Ok(slot.get_or_init(|| client).get(url.clone()))
    }

    /// One GET, repeated once with credentials if the server asks for them.
    pub fn send(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&RegistryAuth>,
    ) -> Result<Response, RequestError> {
        let once = || {
            let mut request = self.request(url)?;
            for (name, value) in headers {
                request = request.header(*name, *value);
            }
            if let Some(auth) = auth {
                request = auth.authorize(request);
            }
            send(request)
        };
        let response = once()?;
        match auth {
            Some(auth) if response.status() == StatusCode::UNAUTHORIZED => {
                self.fetch_token(auth, &response)?;
                once()
            }
            _ => Ok(response),
        }
    }

    /// Fetches the bearer token that a 401 response asks for, if it asks for one.
    fn fetch_token(&self, auth: &RegistryAuth, unauthorized: &Response) -> Result<(), RequestError> {
        let Some(url) = auth.token_url(unauthorized)? else { return Ok(()) };
        let response = check_status(send(auth.with_login(self.request(&url)?))?)?;
        let body = self.body(response, MAX_DOCUMENT_SIZE)?;
        Ok(auth.store_token(&url, &body)?)
    }

    /// Reads a small document, and passes it to `check` with its headers.
    pub fn read<T>(
        &self,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&RegistryAuth>,
        check: impl Fn(Vec<u8>, &reqwest::header::HeaderMap) -> Result<T>,
    ) -> Result<T> {
        self.read_up_to(MAX_DOCUMENT_SIZE, url, headers, auth, check)
    }

    /// Like [`Self::read`], for a document of at most `limit` bytes.
    pub fn read_up_to<T>(
        &self,
        limit: u64,
        url: &Url,
        headers: &[(&str, &str)],
        auth: Option<&RegistryAuth>,
        check: impl Fn(Vec<u8>, &reqwest::header::HeaderMap) -> Result<T>,
    ) -> Result<T> {
        with_retries(url, || {
            let response = check_status(self.send(url, headers, auth)?)?;
            let headers = response.headers().clone();
            Ok(check(self.body(response, limit)?, &headers)?)
        })
    }

    fn body(&self, mut response: Response, limit: u64) -> Result<Vec<u8>, RequestError> {
        let announced = response.content_length().unwrap_or(0);
        let mut body = Vec::new();
        let mut buffer = vec![0; BUFFER_SIZE];
        while announced.max(body.len() as u64) <= limit {
            match response.read(&mut buffer).map_err(RequestError::transient)? {
                0 => return Ok(body),
                count => body.extend_from_slice(&buffer[..count]),
            }
            self.require_time_left()?;
        }
        Err(anyhow!("the response is larger than {} MiB", limit >> 20).into())
    }

    /// Probes the server once, without credentials. A server that requires TLS replies 400, or closes the connection.
    pub fn speaks_plain_http(&self, url: &Url) -> bool {
        let response = self.request(url).ok().and_then(|request| request.send().ok());
        response.is_some_and(|response| response.status() != StatusCode::BAD_REQUEST)
    }
}

fn send(request: RequestBuilder) -> Result<Response, RequestError> {
    request.send().map_err(|error| match error.without_url() {
        error if error.is_builder() || error.is_redirect() => error.into(),
        error => {
            RequestError::transient(anyhow!(error).context("no answer (check the network, HTTPS_PROXY and any mirror)"))
        }
    })
}
