//! A thin client for the four APIs that a cluster needs.

mod credentials;
mod transport;

use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use keelyard_engine::{Failure, Limits, retrying};
use reqwest::{Client, Method};
use serde_json::Value;

pub use self::credentials::SCOPE;
use self::credentials::{Credentials, variable};
pub use self::transport::unless_missing;
use self::transport::{Fault, awaiting_own_users, exchange};
use crate::json::{items, link, text};

#[derive(Clone, Copy)]
pub enum Service {
    Compute,
    Iam,
    Projects,
    Storage,
}

impl Service {
    /// gcloud's override includes the version for some APIs, and not for others.
    fn base(self) -> String {
        let (name, usual, version) = match self {
            Self::Compute => ("COMPUTE", "https://compute.googleapis.com/compute/v1", ""),
            Self::Iam => ("IAM", "https://iam.googleapis.com", "/v1"),
            Self::Projects => ("CLOUDRESOURCEMANAGER", "https://cloudresourcemanager.googleapis.com", "/v1"),
            Self::Storage => ("STORAGE", "https://storage.googleapis.com/storage/v1", ""),
        };
        let given = variable(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{name}"));
        format!("{}{version}", given.as_deref().unwrap_or(usual).trim_end_matches('/'))
    }
}

pub type Query<'a> = &'a [(&'a str, &'a str)];

/// Paths start after the version, as in `projects/p/global/networks/n`.
#[derive(Default)]
pub struct Api {
    http: OnceLock<Client>,
    credentials: Credentials,
}

/// Access tokens from the application default credentials, for a client of the caller's own.
#[derive(Default)]
pub struct Tokens(Api);

impl Tokens {
    pub async fn current(&self) -> anyhow::Result<String> {
        let limits = Limits { deadline: Duration::from_secs(60), ..Limits::default() };
        let http = self.0.http()?;
        Ok(retrying(&limits, || self.0.credentials.token(http)).await?.text)
    }
}

impl Api {
    fn http(&self) -> reqwest::Result<&Client> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        // A wait for an operation is answered after two minutes at the latest.
        let builder = Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(150));
        let http = builder.user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION"))).build()?;
        Ok(self.http.get_or_init(|| http))
    }

    pub async fn call(
        &self,
        service: Service,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Result<Value, Failure> {
        let http = self.http()?;
        let token = self.credentials.token(http).await?;
        let mut request = http.request(method.clone(), format!("{}/{path}", service.base())).query(query);
        if let Some(project) = token.quota_project {
            request = request.header("x-goog-user-project", project);
        }
        request = match body {
            Some(body) => request.json(body),
            // Google's front end refuses a POST of unknown length.
            None if method == Method::POST => request.header("content-length", 0),
            None => request,
        };
        exchange(request.bearer_auth(token.text)).await
    }

    pub async fn get(&self, path: &str) -> Result<Value, Failure> {
        self.call(Service::Compute, Method::GET, path, &[], None).await
    }

    /// What `pick` takes from each page. The rest of a page is dropped before the next is asked for.
    pub async fn pages(
        &self,
        service: Service,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
        pick: impl Fn(Value) -> Result<Vec<Value>, Failure>,
    ) -> Result<Vec<Value>, Failure> {
        let (mut found, mut token) = (Vec::new(), String::new());
        loop {
            let turn = (!token.is_empty()).then_some(("pageToken", token.as_str()));
            let query: Vec<_> = query.iter().copied().chain(turn).collect();
            let page = self.call(service, method.clone(), path, &query, body).await?;
            token = text(&page["nextPageToken"]);
            found.extend(pick(page)?);
            if token.is_empty() {
                return Ok(found);
            }
        }
    }

    /// With `named`, only what has a name that matches this regular expression as a whole.
    pub async fn list(&self, collection: &str, named: Option<&str>) -> Result<Vec<Value>, Failure> {
        self.filtered(collection, named, items_of("items")).await
    }

    /// Lists a kind in all zones of the region at once, so that a zone that has left the spec is not forgotten.
    /// `trim` cuts each item down to what is needed.
    pub async fn list_zonal(
        &self,
        project: &str,
        region: &str,
        kind: &str,
        named: Option<&str>,
        trim: fn(Value) -> Value,
    ) -> Result<Vec<Value>, Failure> {
        let (path, ours) = (format!("projects/{project}/aggregated/{kind}"), format!("zones/{region}-"));
        let pick = |mut page: Value| {
            let mut is_partial = items(&page["unreachables"]).filter_map(Value::as_str).any(|at| at.contains(region));
            let (scopes, mut found) = (page.get_mut("items").and_then(Value::as_object_mut), Vec::new());
            for (_, scope) in scopes.into_iter().flatten().filter(|(name, _)| name.starts_with(&ours)) {
                is_partial |= scope["warning"]["code"] == "UNREACHABLE";
                found.extend(take_items(scope, kind).into_iter().map(trim));
            }
            if is_partial {
                return Err(Failure::NotYet { last_seen: format!("a zone of {region} does not list its {kind}") });
            }
            Ok(found)
        };
        self.filtered(&path, named, pick).await
    }

    async fn filtered(
        &self,
        path: &str,
        named: Option<&str>,
        pick: impl Fn(Value) -> Result<Vec<Value>, Failure>,
    ) -> Result<Vec<Value>, Failure> {
        let filter = named.map(|pattern| format!("name eq {pattern}"));
        let query: Vec<_> = filter.iter().map(|filter| ("filter", filter.as_str())).collect();
        self.pages(Service::Compute, Method::GET, path, &query, None, pick).await
    }

    pub async fn post(&self, path: &str, body: &Value) -> Result<(), Failure> {
        self.operate(Method::POST, path, &[], Some(body)).await
    }

    /// Succeeds if it is gone already. `id` is the cluster's.
    pub async fn delete(&self, path: &str, id: &str) -> Result<(), Failure> {
        let deleted = unless_missing(self.operate(Method::DELETE, path, &[], None).await);
        deleted.map(drop).map_err(|failure| awaiting_own_users(failure, id))
    }

    /// Changes something in Compute Engine, and waits for the operation to end.
    pub async fn operate(
        &self,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Result<(), Failure> {
        // With this, a request whose reply was lost is not carried out twice.
        let request_id = uuid()?;
        let query = [query, &[("requestId", request_id.as_str())]].concat();
        let mut operation = self.call(Service::Compute, method, path, &query, body).await?;
        let wait = format!("{}/wait", link(&operation["selfLink"]));
        let mut pause = Duration::ZERO;
        while operation["status"] != "DONE" {
            tokio::time::sleep(pause).await;
            pause = (pause * 2).clamp(Duration::from_millis(100), Duration::from_secs(2));
            operation = match unless_missing(self.call(Service::Compute, Method::POST, &wait, &[], None).await) {
                Ok(Some(operation)) => operation,
                Err(Failure::Fatal(error)) => return Err(error.context("cannot follow the operation").into()),
                _ => return Err(Failure::Uncertain(anyhow!("the operation on {path} could not be followed"))),
            };
        }
        match operation.get("error") {
            None => Ok(()),
            Some(_) => {
                Err(Fault::new(operation["httpErrorStatusCode"].as_u64().unwrap_or(400), &operation).into_failure())
            }
        }
    }
}

/// For [`Api::pages`]: all items of this list.
pub fn items_of(list: &str) -> impl Fn(Value) -> Result<Vec<Value>, Failure> {
    move |mut page| Ok(take_items(&mut page, list))
}

fn take_items(owner: &mut Value, list: &str) -> Vec<Value> {
    owner.get_mut(list).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

fn uuid() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).context("there are no random numbers")?;
    let hex = hex::encode(bytes);
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]))
}
