//! The HTTP client for a cloud's APIs and its metadata service.

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reqwest::redirect::Policy;
use reqwest::{Client, ClientBuilder, Method, RequestBuilder, StatusCode};
use serde_json::Value;

const REQUEST_TIMEOUT: Duration = Duration::from_secs(10);

pub struct HttpClient {
    /// The client for `http://` URLs. Only the metadata service has one, and it is never behind a proxy.
    plain_client: Client,
    /// The HTTPS client. It is created on first use, because it needs the machine's trusted CAs.
    tls_client: OnceLock<Client>,
}

pub struct HttpResponse {
    pub status: StatusCode,
    pub text: String,
    service: &'static str,
}

fn builder() -> ClientBuilder {
    Client::builder().redirect(Policy::none()).timeout(REQUEST_TIMEOUT)
}

impl HttpClient {
    pub fn new() -> Result<Self> {
        Ok(Self { plain_client: builder().no_proxy().tls_certs_only([]).build()?, tls_client: OnceLock::new() })
    }

    pub fn request(&self, method: Method, url: &str) -> Result<RequestBuilder> {
        if url.starts_with("http://") {
            return Ok(self.plain_client.request(method, url));
        }
        let client = match self.tls_client.get() {
            Some(client) => client,
            None => {
                let client = builder().build().context("cannot load this machine's trusted CAs")?;
                self.tls_client.get_or_init(|| client)
            }
        };
        Ok(client.request(method, url))
    }
}

/// Sends a request. Errors leave out the URL, because it may hold a session token.
pub async fn send(service: &'static str, request: RequestBuilder) -> Result<HttpResponse> {
    let exchange = async {
        let response = request.send().await?;
        Ok(HttpResponse { status: response.status(), text: response.text().await?, service })
    };
    exchange.await.map_err(reqwest::Error::without_url).with_context(|| format!("{service} does not answer"))
}

impl HttpResponse {
    pub fn success(self) -> Result<String> {
        let Self { status, text, service } = self;
        ensure!(status.is_success(), "{service} returned {status}: {:?}", text.chars().take(400).collect::<String>());
        Ok(text)
    }

    pub fn json(self) -> Result<Value> {
        let service = self.service;
        serde_json::from_str(&self.success()?).with_context(|| format!("the response from {service} is not JSON"))
    }
}
