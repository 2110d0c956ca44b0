//! The HTTP client: it logs in, retries, and follows pages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_cloud::CallTable;
use keelyard_engine::{ProviderError, log_request, log_retry};
use keelyard_poll::Poller;
use reqwest::header::RETRY_AFTER;
use reqwest::{Certificate, Identity, Method, RequestBuilder, redirect};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use super::config::{Config, credential_login};
use super::reply::ApiError;
use super::{IgnoreStatus, Reply, Service, Session, api_error, into_error};

/// The last microversion in which a server names its flavor by id.
const NOVA_VERSION: &str = "compute 2.46";
const MAX_ATTEMPTS: u32 = 6;
const MAX_BACKOFF: Duration = Duration::from_secs(5);

pub fn backoff() -> Poller {
    Poller::exponential(Duration::from_millis(200), 1.5, MAX_BACKOFF)
}

pub struct Client {
    pub config: Config,
    /// The private CA, as PEM.
    pub ca: Option<String>,
    calls: CallTable,
    http: reqwest::Client,
    keystone: String,
    session: Mutex<Option<Arc<Session>>>,
}

impl Client {
    pub fn new(config: Config, calls: CallTable) -> Result<Self> {
        let address = config.get("auth_url").unwrap_or_default();
        let is_web = Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(is_web, "OpenStack's auth_url must be a URL that starts with https:// or http://");
        // Redirects are not followed, since they would take the token along.
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(15))
            .timeout(Duration::from_secs(180))
            .tls_danger_accept_invalid_certs(!config.verifies_tls());
        let ca = config.file("cacert")?;
        if let Some(pem) = &ca {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "the file that OpenStack's `cacert` names holds no PEM certificate");
            http = http.tls_certs_merge(certificates);
        }
        if let Some((certificate, key)) = config.client_certificate()? {
            let both = if key == certificate { certificate } else { format!("{certificate}\n{key}") };
            let identity = Identity::from_pem(both.as_bytes()).context("cannot use OpenStack's `cert` and `key`")?;
            http = http.identity(identity);
        }
        let keystone = Service::Keystone.root(address, "");
        Ok(Self { http: http.build()?, config, calls, keystone, ca, session: Mutex::default() })
    }

    pub async fn session(&self) -> Result<Arc<Session>, ProviderError> {
        self.session_other_than(None).await
    }

    /// Logs in, unless there is a session that is fresh and not the one that was just refused.
    async fn session_other_than(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>, ProviderError> {
        let mut current = self.session.lock().await;
        let is_good =
            |session: &&Arc<Session>| session.is_fresh() && !refused.is_some_and(|bad| Arc::ptr_eq(bad, session));
        if let Some(session) = current.as_ref().filter(is_good) {
            return Ok(session.clone());
        }
        let reply = self.log_in(&self.config.login()?).await.map_err(|failure| {
            // The error becomes text, so that no caller takes it for the reply to its own call.
            anyhow!("cannot log in to OpenStack; check clouds.yaml or the OS_* variables: {:#}", into_error(failure))
        })?;
        let session = Session::new(&self.config, &self.keystone, &reply)?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    async fn log_in(&self, body: &Value) -> Result<Reply, ProviderError> {
        self.authorize(&Method::POST, Service::Keystone, "auth/tokens")?;
        self.send(self.http.post(format!("{}/auth/tokens", self.keystone)).json(body), true).await
    }

    /// Whether Keystone accepts this application credential.
    pub async fn accepts(&self, id: &str, secret: &str) -> Result<bool, ProviderError> {
        let login = credential_login(json!({"id": id, "secret": secret}));
        Ok(self.log_in(&login).await.ignore_status(&[401, 404])?.is_some())
    }

    fn authorize(&self, method: &Method, service: Service, path: &str) -> Result<()> {
        let path = path.split_once('?').map_or(path, |(path, _)| path);
        self.calls.authorize(&format!("{} {method} {path}", service.official_type()))
    }

    async fn send(&self, request: RequestBuilder, is_idempotent: bool) -> Result<Reply, ProviderError> {
        let request = request.header("accept", "application/json").build()?;
        let url = request.url();
        let call = format!("{} {}{}", request.method(), url.origin().ascii_serialization(), url.path());
        let logged = format!("OpenStack {call}");
        let mut backoff = backoff();
        let mut attempts = 0;
        loop {
            attempts += 1;
            let result = async {
                let response =
                    self.http.execute(request.try_clone().context("the request cannot be repeated")?).await?;
                anyhow::Ok((response.status(), response.headers().clone(), response.text().await?))
            };
            let started = Instant::now();
            let result = result.await;
            let status = result.as_ref().ok().map(|(status, ..)| status.as_u16());
            log_request(&logged, status, started);
            let (failure, may_retry) = match result {
                Ok((status, headers, body)) if status.is_success() => return Ok(Reply::new(call, headers, &body)?),
                Ok((status, headers, body)) if status == 429 => {
                    let retry_after = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    let retry_after = Duration::from_secs(retry_after.unwrap_or(0));
                    tokio::time::sleep(retry_after.min(MAX_BACKOFF)).await;
                    let reason = ApiError::new(call.clone(), status.as_u16(), &body).to_string();
                    (ProviderError::Throttled { retry_after, reason }, true)
                }
                Ok((status, _, body)) => {
                    let error = ApiError::new(call.clone(), status.as_u16(), &body);
                    if !status.is_server_error() || status == 501 {
                        return Err(error.into());
                    }
                    (ProviderError::Uncertain(error.into()), is_idempotent)
                }
                Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                    let cause = error.root_cause().to_string();
                    if cause.contains("certificate") {
                        return Err(anyhow!("{call}: {cause}; name the cloud's CA in `cacert` or OS_CACERT").into());
                    }
                    (anyhow!("{call} cannot connect: {cause}").into(), true)
                }
                Err(error) => (ProviderError::Uncertain(anyhow!("{call}: {}", error.root_cause())), is_idempotent),
            };
            if !may_retry || attempts == MAX_ATTEMPTS {
                return Err(failure);
            }
            log_retry(&logged, status);
            backoff.wait().await;
        }
    }

    /// `finish` adds the query, the body or a header.
    pub async fn call(
        &self,
        method: Method,
        service: Service,
        path: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Reply, ProviderError> {
        self.authorize(&method, service, path)?;
        let send = |session: &Session| {
            let mut request = self.http.request(method.clone(), format!("{}/{path}", session.root(service)?));
            if service == Service::Nova {
                request = request.header("openstack-api-version", NOVA_VERSION);
            }
            anyhow::Ok(self.send(finish(request).header("x-auth-token", &session.token), method != Method::POST))
        };
        let session = self.session().await?;
        match send(&session)?.await {
            Err(failure) if api_error(&failure).is_some_and(|error| error.status == 401) => {
                let renewed = self.session_other_than(Some(&session)).await?;
                send(&renewed)?.await
            }
            result => result,
        }
    }

    pub async fn get(&self, service: Service, path: &str) -> Result<Reply, ProviderError> {
        self.call(Method::GET, service, path, |request| request).await
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> Result<Reply, ProviderError> {
        self.call(Method::POST, service, path, |request| request.json(&body)).await
    }

    pub async fn put(&self, service: Service, path: &str, body: Value) -> Result<Reply, ProviderError> {
        self.call(Method::PUT, service, path, |request| request.json(&body)).await
    }

    /// Succeeds if it is gone already.
    pub async fn delete(&self, service: Service, path: &str) -> Result<(), ProviderError> {
        self.call(Method::DELETE, service, path, |request| request).await.ignore_status(&[404]).map(drop)
    }

    /// Every page of a collection.
    pub async fn list<T: DeserializeOwned>(
        &self,
        service: Service,
        path: &str,
        filter: &[(&str, &str)],
    ) -> Result<Vec<T>, ProviderError> {
        let name = path.trim_end_matches("/detail").rsplit('/').next().unwrap_or(path).replace('-', "_");
        let mut all = Vec::new();
        let mut position = Vec::new();
        loop {
            let page = self.call(Method::GET, service, path, |request| request.query(filter).query(&position)).await?;
            let items: Vec<T> = page.field(&name)?;
            let next = page.next_page(&name);
            let is_last = items.is_empty() || next.is_empty() || next == position;
            all.extend(items);
            if is_last {
                return Ok(all);
            }
            position = next;
        }
    }

    /// Lists the project's own items, without those that others share with it or that an admin may see.
    pub async fn list_own<T: DeserializeOwned>(&self, service: Service, path: &str) -> Result<Vec<T>, ProviderError> {
        let session = self.session().await?;
        self.list(service, path, &[("project_id", &session.project)]).await
    }
}
