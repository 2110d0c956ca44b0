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
use crate::json::{items, link};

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

    pub async fn pages(
        &self,
        service: Service,
        method: Method,
        path: &str,
        query: Query<'_>,
        body: Option<&Value>,
    ) -> Result<Vec<Value>, Failure> {
        let mut pages: Vec<Value> = Vec::new();
        loop {
            let token = pages.last().and_then(|page| page["nextPageToken"].as_str()).filter(|token| !token.is_empty());
            if token.is_none() && !pages.is_empty() {
                return Ok(pages);
            }
            let query: Vec<_> = query.iter().copied().chain(token.map(|token| ("pageToken", token))).collect();
            let page = self.call(service, method.clone(), path, &query, body).await?;
            pages.push(page);
        }
    }

    /// With `named`, only what has a name that matches this regular expression as a whole.
    pub async fn list(&self, collection: &str, named: Option<&str>) -> Result<Vec<Value>, Failure> {
        let pages = self.filtered(collection, named).await?;
        Ok(pages.iter().flat_map(|page| items(&page["items"]).cloned()).collect())
    }

    /// Lists a kind in all zones of the region at once, so that a zone that has left the spec is not forgotten.
    pub async fn list_zonal(
        &self,
        project: &str,
        region: &str,
        kind: &str,
        named: Option<&str>,
    ) -> Result<Vec<Value>, Failure> {
        let path = format!("projects/{project}/aggregated/{kind}");
        let pages = self.filtered(&path, named).await?;
        let (ours, mut found) = (format!("zones/{region}-"), Vec::new());
        for page in &pages {
            let scopes = page["items"].as_object().into_iter().flatten().filter(|(scope, _)| scope.starts_with(&ours));
            let mut is_partial = items(&page["unreachables"]).filter_map(Value::as_str).any(|at| at.contains(region));
            for (_, scope) in scopes {
                is_partial |= scope["warning"]["code"] == "UNREACHABLE";
                found.extend(items(&scope[kind]).cloned());
            }
            if is_partial {
                return Err(Failure::NotYet { last_seen: format!("a zone of {region} does not list its {kind}") });
            }
        }
        Ok(found)
    }

    async fn filtered(&self, path: &str, named: Option<&str>) -> Result<Vec<Value>, Failure> {
        let filter = named.map(|pattern| format!("name eq {pattern}"));
        let query: Vec<_> = filter.iter().map(|filter| ("filter", filter.as_str())).collect();
        self.pages(Service::Compute, Method::GET, path, &query, None).await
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

fn uuid() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).context("there are no random numbers")?;
    let hex = hex::encode(bytes);
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]))
}
