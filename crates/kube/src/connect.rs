//! Builds the HTTP client. Proxy variables and kubeconfigs are never read.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::header::{HeaderValue, USER_AGENT};
use http::{Request, Response, Uri};
use hyper_rustls::HttpsConnector;
use hyper_util::client::legacy::{self, connect::HttpConnector};
use hyper_util::rt::{TokioExecutor, TokioTimer};
use kube::client::{Body, ConfigExt};
use kube::{Client, Config};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tower::{BoxError, ServiceBuilder};

use crate::Api;
use crate::api::REQUEST_TIMEOUT;

/// An API server's address, and the client certificate for it. This holds a private key, so it is not `Debug`.
#[derive(Clone, Copy)]
pub struct ApiClientConfig<'a> {
    /// Such as `https://10.0.0.2:6443`.
    pub server: &'a str,
    /// One or more trusted certificates.
    pub ca_pem: &'a str,
    pub cert_pem: &'a str,
    pub key_pem: &'a str,
    /// The name to expect in the server's certificate, when `server` is the local end of a tunnel.
    pub tls_server_name: Option<&'a str>,
}

/// The PEM text of the trusted CAs, and of a client certificate and its key. This is not `Debug` either.
#[derive(PartialEq, Eq)]
pub struct ClientCredentials {
    pub ca_pem: String,
    pub cert_pem: String,
    pub key_pem: String,
}

type HttpClient = legacy::Client<HttpsConnector<HttpConnector>, Body>;

impl Api {
    /// Connects on first use. Must be called inside a Tokio runtime.
    pub fn new(access: ApiClientConfig<'_>) -> Result<Self> {
        from_config(&certificate_config(access)?)
    }

    /// Impersonates `user`, with credentials that may be renewed, or may not exist yet. `read` is called for each request.
    pub fn impersonating(
        server: &str,
        user: &str,
        read: impl Fn() -> Result<ClientCredentials> + Clone + Send + 'static,
    ) -> Result<Self> {
        let mut config = Config::new(parse_server(server)?);
        config.auth_info.impersonate = Some(user.to_owned());
        let server = server.to_owned();
        let latest: Arc<Mutex<Option<(ClientCredentials, HttpClient)>>> = Arc::default();
        with_http_clients(&config, move || {
            let credentials = read()?;
            let mut latest = latest.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some((previous, client)) = &*latest
                && *previous == credentials
            {
                return Ok(client.clone());
            }
            let ClientCredentials { ca_pem, cert_pem, key_pem } = &credentials;
            let access = ApiClientConfig { server: &server, ca_pem, cert_pem, key_pem, tls_server_name: None };
            let client = http_client(&certificate_config(access)?)?;
            *latest = Some((credentials, client.clone()));
            Ok(client)
        })
    }

    /// Uses the pod's service account, and reloads its token when that is rotated.
    ///
    /// `server`, a URL or `host:port`, replaces the `kubernetes` Service, which works only once kube-proxy does.
    pub fn in_cluster(server: Option<&str>) -> Result<Self> {
        let config = match server {
            None => Config::incluster_env(),
            Some(_) => Config::incluster_dns(),
        };
        let mut config = config.context("cannot read the pod's service account")?;
        if let Some(server) = server {
            config.cluster_url = parse_server(server)?;
        }
        from_config(&config)
    }
}

fn parse_server(server: &str) -> Result<Uri> {
    let url = if server.contains("://") { server.to_owned() } else { format!("https://{server}") };
    url.parse().with_context(|| format!("{server:?} is not the address of an API server"))
}

fn certificate_config(access: ApiClientConfig<'_>) -> Result<Config> {
    let roots = CertificateDer::pem_slice_iter(access.ca_pem.as_bytes())
        .map(|certificate| certificate.map(|der| der.to_vec()))
        .collect::<Result<Vec<_>, _>>()
        .context("the cluster's CA certificate is not valid PEM")?;
    ensure!(!roots.is_empty(), "the cluster's CA holds no certificate");

    let mut config = Config::new(parse_server(access.server)?);
    config.root_cert = Some(roots);
    config.tls_server_name = access.tls_server_name.map(str::to_owned);
    config.auth_info.client_certificate_data = Some(BASE64_STANDARD.encode(access.cert_pem));
    config.auth_info.client_key_data = Some(BASE64_STANDARD.encode(access.key_pem).into());
    Ok(config)
}

fn from_config(config: &Config) -> Result<Api> {
    let client = http_client(config)?;
    with_http_clients(config, move || Ok(client.clone()))
}

fn http_client(config: &Config) -> Result<HttpClient> {
    // An error only means that a crypto provider is already installed.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();

    let mut tcp = HttpConnector::new();
    tcp.enforce_http(false);
    tcp.set_nodelay(true);
    tcp.set_connect_timeout(Some(Duration::from_secs(5)));
    // An idle watch on a machine that has died is noticed only through TCP keep-alives.
    tcp.set_keepalive(Some(Duration::from_secs(5)));
    tcp.set_keepalive_interval(Some(Duration::from_secs(2)));
    tcp.set_keepalive_retries(Some(3));

    let tls = config.rustls_https_connector_with_connector(tcp).context("cannot use the API client's certificates")?;
    Ok(legacy::Client::builder(TokioExecutor::new()).pool_timer(TokioTimer::new()).build(tls))
}

/// Sends each request through the client that `next_client` returns for it.
fn with_http_clients(
    config: &Config,
    next_client: impl Fn() -> Result<HttpClient> + Clone + Send + 'static,
) -> Result<Api> {
    let service = ServiceBuilder::new()
        .layer(config.base_uri_layer())
        .layer(config.extra_headers_layer().context("cannot impersonate that user")?)
        .option_layer(config.auth_layer().context("cannot read the API client's token")?)
        .service_fn(move |mut request: Request<Body>| {
            request.headers_mut().insert(USER_AGENT, HeaderValue::from_static("keelyard"));
            let summary = format!("Kubernetes {} {}", request.method(), loggable_path(request.uri()));
            let client = next_client();
            async move { await_and_log(summary, client?.request(request)).await }
        });
    let server = config.cluster_url.to_string();
    Ok(Api::from_client(Client::new(service, "default"), server.trim_end_matches('/')))
}

/// Awaits the response's headers with a timeout, and logs the request. Every request passes through here, including
/// those of `kube`'s watcher, which sets no timeout of its own.
async fn await_and_log<B>(
    summary: String,
    response: impl Future<Output = Result<Response<B>, legacy::Error>>,
) -> Result<Response<B>, BoxError> {
    let started = Instant::now();
    let response = tokio::time::timeout(REQUEST_TIMEOUT, response).await;
    match &response {
        Ok(Ok(response)) => tracing::debug!("{summary}: {} in {:.0?}", response.status().as_u16(), started.elapsed()),
        _ => tracing::debug!("{summary}: no answer in {:.0?}", started.elapsed()),
    }
    Ok(response??)
}

/// The path, with only those parameters that change what kind of request it is.
fn loggable_path(uri: &Uri) -> String {
    let mut parameters = uri.query().unwrap_or_default().split('&');
    match parameters.find(|parameter| matches!(*parameter, "watch=true" | "dryRun=All")) {
        Some(parameter) => format!("{}?{parameter}", uri.path()),
        None => uri.path().to_owned(),
    }
}
