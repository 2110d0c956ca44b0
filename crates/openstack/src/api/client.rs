//! Calls, with their token, repeats and pages.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use keelyard_engine::{Failure, log_request, log_retry};
use reqwest::header::{HeaderMap, RETRY_AFTER};
use reqwest::{Certificate, Identity, Method, RequestBuilder, redirect};
use serde_json::{Value, json};
use tokio::sync::Mutex;
use url::Url;

use super::config::{Config, Surroundings, credential_login};
use super::reply::Refusal;
use super::session::Session;
use super::{Fields, Service, Tolerant, into_error, refusal};

/// The last in which a server names its flavor by id.
const NOVA_VERSION: &str = "compute 2.46";
const ATTEMPTS: u32 = 6;
const LONGEST_PAUSE: Duration = Duration::from_secs(5);

/// Pauses that grow.
pub struct Poll(Duration);

impl Poll {
    pub fn new() -> Self {
        Self(Duration::from_millis(200))
    }

    pub async fn pause(&mut self) {
        tokio::time::sleep(self.0).await;
        self.0 = self.0.mul_f32(1.5).min(LONGEST_PAUSE);
    }
}

pub struct Client {
    config: Config,
    http: reqwest::Client,
    keystone: String,
    /// The private CA, as PEM.
    pub ca: Option<String>,
    session: Mutex<Option<Arc<Session>>>,
}

impl Client {
    pub fn new(cloud: Option<&str>, around: &Surroundings) -> Result<Self> {
        let config = Config::load(cloud, around)?;
        let address = config.get("auth_url").unwrap_or_default();
        let is_web = Url::parse(address).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
        ensure!(is_web, "OpenStack's auth_url must be a URL that starts with https:// or http://");
        // A redirect would take the token along.
        let mut http = reqwest::Client::builder()
            .user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION")))
            .redirect(redirect::Policy::none())
            .connect_timeout(Duration::from_secs(15))
            .timeout(Duration::from_secs(180))
            .tls_danger_accept_invalid_certs(!config.verifies());
        let ca = config.file("cacert")?;
        if let Some(pem) = &ca {
            let certificates = Certificate::from_pem_bundle(pem.as_bytes()).unwrap_or_default();
            ensure!(!certificates.is_empty(), "the file that OpenStack's `cacert` names holds no PEM certificate");
            http = http.tls_certs_merge(certificates);
        }
        if let Some(certificate) = config.file("cert")? {
            let both = format!("{certificate}\n{}", config.file("key")?.unwrap_or_default());
            http =
                http.identity(Identity::from_pem(both.as_bytes()).context("cannot use OpenStack's `cert` and `key`")?);
        }
        let keystone = Service::Keystone.root(address, "");
        Ok(Self { http: http.build()?, config, keystone, ca, session: Mutex::default() })
    }

    pub fn interface(&self) -> &str {
        self.config.interface()
    }

    pub async fn session(&self) -> Result<Arc<Session>, Failure> {
        self.session_but(None).await
    }

    /// Logs in, unless there is a session that is fresh and not the one that was just refused.
    async fn session_but(&self, refused: Option<&Arc<Session>>) -> Result<Arc<Session>, Failure> {
        let mut current = self.session.lock().await;
        let is_good =
            |session: &&Arc<Session>| session.is_fresh() && !refused.is_some_and(|bad| Arc::ptr_eq(bad, session));
        if let Some(session) = current.as_ref().filter(is_good) {
            return Ok(session.clone());
        }
        let (headers, body) = self.log_in(&self.config.login()?).await.map_err(|failure| {
            // As text, so that no caller takes it for the answer to its own call.
            anyhow!("cannot log in to OpenStack; check clouds.yaml or the OS_* variables: {:#}", into_error(failure))
        })?;
        let token = headers.get("x-subject-token").and_then(|token| token.to_str().ok()).unwrap_or_default();
        let session = Session::new(&self.config, &self.keystone, token.to_owned(), &body["token"])?;
        Ok(current.insert(Arc::new(session)).clone())
    }

    async fn log_in(&self, body: &Value) -> Result<(HeaderMap, Value), Failure> {
        self.send(self.http.post(format!("{}/auth/tokens", self.keystone)).json(body), true).await
    }

    /// Whether Keystone takes this application credential.
    pub async fn accepts(&self, id: &str, secret: &str) -> Result<bool, Failure> {
        let login = credential_login(json!({"id": id, "secret": secret}));
        Ok(self.log_in(&login).await.unless(&[401, 404])?.is_some())
    }

    async fn send(&self, request: RequestBuilder, is_repeatable: bool) -> Result<(HeaderMap, Value), Failure> {
        let request = request.header("accept", "application/json").build()?;
        let url = request.url();
        let call = format!("{} {}{}", request.method(), url.origin().ascii_serialization(), url.path());
        let logged = format!("OpenStack {call}");
        let (mut poll, mut attempts) = (Poll::new(), 0);
        loop {
            attempts += 1;
            let answer = async {
                let response =
                    self.http.execute(request.try_clone().context("the request cannot be repeated")?).await?;
                anyhow::Ok((response.status(), response.headers().clone(), response.text().await?))
            };
            let started = Instant::now();
            let answer = answer.await;
            let status = answer.as_ref().ok().map(|(status, ..)| status.as_u16());
            log_request(&logged, status, started);
            let (failure, may_repeat) = match answer {
                Ok((status, _, body)) if status.is_success() && body.trim().is_empty() => return Ok(Default::default()),
                Ok((status, headers, body)) if status.is_success() => {
                    return Ok((headers, serde_json::from_str(&body).with_context(|| format!("{call} gave no JSON"))?));
                }
                Ok((status, headers, _)) if status == 429 => {
                    let asked = headers.get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
                    let asked = Duration::from_secs(asked.unwrap_or(0));
                    tokio::time::sleep(asked.min(LONGEST_PAUSE)).await;
                    (Failure::Throttled(asked), true)
                }
                Ok((status, _, body)) => {
                    let refusal = Refusal::new(call.clone(), status.as_u16(), &body);
                    if !status.is_server_error() || status == 501 {
                        return Err(refusal.into());
                    }
                    (Failure::Uncertain(refusal.into()), is_repeatable)
                }
                Err(error) if error.downcast_ref().is_some_and(reqwest::Error::is_connect) => {
                    let cause = error.root_cause().to_string();
                    if cause.contains("certificate") {
                        return Err(anyhow!("{call}: {cause}; name the cloud's CA in `cacert` or OS_CACERT").into());
                    }
                    (anyhow!("{call} cannot connect: {cause}").into(), true)
                }
                Err(error) => (Failure::Uncertain(anyhow!("{call}: {}", error.root_cause())), is_repeatable),
            };
            if !may_repeat || attempts == ATTEMPTS {
                return Err(failure);
            }
            log_retry(&logged, status);
            poll.pause().await;
        }
    }

    /// `finish` adds the query, the body or a header.
    pub async fn call(
        &self,
        method: Method,
        service: Service,
        path: &str,
        finish: impl Fn(RequestBuilder) -> RequestBuilder,
    ) -> Result<Value, Failure> {
        let send = |session: &Session| {
            let mut request = self.http.request(method.clone(), format!("{}/{path}", session.root(service)?));
            if service == Service::Nova {
                request = request.header("openstack-api-version", NOVA_VERSION);
            }
            anyhow::Ok(self.send(finish(request).header("x-auth-token", &session.token), method != Method::POST))
        };
        let session = self.session().await?;
        let answer = match send(&session)?.await {
            Err(failure) if refusal(&failure).is_some_and(|refusal| refusal.status == 401) => {
                let renewed = self.session_but(Some(&session)).await?;
                send(&renewed)?.await
            }
            answer => answer,
        };
        Ok(answer?.1)
    }

    pub async fn get(&self, service: Service, path: &str) -> Result<Value, Failure> {
        self.call(Method::GET, service, path, |request| request).await
    }

    pub async fn post(&self, service: Service, path: &str, body: Value) -> Result<Value, Failure> {
        self.call(Method::POST, service, path, |request| request.json(&body)).await
    }

    pub async fn put(&self, service: Service, path: &str, body: Value) -> Result<Value, Failure> {
        self.call(Method::PUT, service, path, |request| request.json(&body)).await
    }

    /// Succeeds if it is gone already.
    pub async fn delete(&self, service: Service, path: &str) -> Result<(), Failure> {
        self.call(Method::DELETE, service, path, |request| request).await.unless(&[404]).map(drop)
    }

    /// Every page of a collection.
    pub async fn list(&self, service: Service, path: &str, filter: &[(&str, &str)]) -> Result<Vec<Value>, Failure> {
        let name = path.trim_end_matches("/detail").rsplit('/').next().unwrap_or(path).replace('-', "_");
        let (mut all, mut place) = (Vec::new(), Vec::new());
        loop {
            let mut page = self.call(Method::GET, service, path, |request| request.query(filter).query(&place)).await?;
            let links = page.list(&format!("{name}_links")).iter();
            let next = links.filter(|link| link.text("rel") == "next").map(|link| link.text("href")).next();
            // Behind a proxy a link may name the wrong host, so only its place in the list is used.
            let (_, query) = next.unwrap_or(page.text("next")).split_once('?').unwrap_or_default();
            let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
            let next: Vec<(String, String)> = pairs.filter(|(name, _)| name == "marker" || name == "limit").collect();
            let Some(Value::Array(items)) = page.get_mut(&name).map(Value::take) else {
                return Err(anyhow!("the answer of {service:?} for {path} has no list of {name}").into());
            };
            let is_last = items.is_empty() || next.is_empty() || next == place;
            all.extend(items);
            if is_last {
                return Ok(all);
            }
            place = next;
        }
    }

    /// The project's own, without what others share with it or an admin may see.
    pub async fn list_own(&self, service: Service, path: &str) -> Result<Vec<Value>, Failure> {
        let session = self.session().await?;
        self.list(service, path, &[("project_id", &session.project)]).await
    }
}
