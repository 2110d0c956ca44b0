//! A thin client for the APIs that a cluster needs.

mod credentials;
mod errors;
mod reply;
mod request;
mod transport;

use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::Duration;

use anyhow::{Context, anyhow};
use keelyard_cloud::CallTable;
use keelyard_engine::ProviderError;
use keelyard_poll::Poller;
use reqwest::{Client, Method};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::Value;

use self::credentials::Credentials;
pub use self::credentials::SCOPE;
use self::errors::classify_in_use;
pub use self::errors::{
    ApiError, ErrorList, ROLE_LIMIT_ADVICE, advice_on_constraint, ignore_forbidden, ignore_not_found,
    is_denied_or_missing,
};
pub use self::reply::{Labels, Link, Meta, is_google_label, without_google_labels};
pub use self::request::Request;
pub use self::request::Service::{Compute, Dns, Iam, ResourceManager, Storage};
use self::transport::exchange;

pub struct Api {
    http: OnceLock<Client>,
    credentials: Credentials,
    calls: CallTable,
}

/// Access tokens from the application default credentials, for a client of the caller's own.
#[derive(Default)]
pub struct GoogleAccessTokens(Credentials);

impl GoogleAccessTokens {
    pub async fn current(&self) -> anyhow::Result<String> {
        Ok(self.0.token().await?.text)
    }
}

/// One page of any listing, or the part of an aggregated one that is in one zone.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase", bound = "T: DeserializeOwned")]
struct Page<T> {
    #[serde(default = "Vec::new")]
    #[serde(alias = "accounts", alias = "disks", alias = "instanceGroupManagers", alias = "instanceGroups")]
    #[serde(alias = "instances", alias = "managedInstances", alias = "roles", alias = "rrsets")]
    items: Vec<T>,
    next_page_token: Option<String>,
    warning: Option<Warning>,
}

#[derive(Deserialize)]
struct Warning {
    code: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct AggregatedPage {
    /// By scope, such as `zones/us-east1-b`. Only the cluster's zones are read further.
    #[serde(default)]
    items: BTreeMap<String, Value>,
    #[serde(default)]
    unreachables: Vec<String>,
    next_page_token: Option<String>,
}

/// The resources of one kind in the zones of one region.
pub struct ZonalListing<T> {
    pub items: Vec<T>,
    /// The zones that did not answer.
    pub unreachable: Vec<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Operation {
    status: String,
    self_link: Option<Link>,
    error: Option<ErrorList>,
    http_error_status_code: Option<u16>,
}

impl Api {
    pub fn new(calls: CallTable) -> Self {
        Self { http: OnceLock::new(), credentials: Credentials::default(), calls }
    }

    fn http(&self) -> reqwest::Result<&Client> {
        if let Some(http) = self.http.get() {
            return Ok(http);
        }
        // A wait for an operation is answered after two minutes at the latest.
        let builder = Client::builder().connect_timeout(Duration::from_secs(10)).timeout(Duration::from_secs(150));
        let http = builder.user_agent(concat!("keelyard/", env!("CARGO_PKG_VERSION"))).build()?;
        Ok(self.http.get_or_init(|| http))
    }

    pub async fn send<T: DeserializeOwned>(&self, request: Request) -> Result<T, ProviderError> {
        let body = self.send_for_bytes(&request).await?;
        Ok(keelyard_cloud::reply::read_json(&request.name(), &body)?)
    }

    /// Sends a request, and ignores the body of the reply.
    pub async fn execute(&self, request: Request) -> Result<(), ProviderError> {
        self.send::<IgnoredAny>(request).await.map(drop)
    }

    /// `None` if there is no such thing.
    pub async fn find<T: DeserializeOwned>(&self, request: Request) -> Result<Option<T>, ProviderError> {
        ignore_not_found(self.send(request).await)
    }

    async fn send_for_bytes(&self, request: &Request) -> Result<Vec<u8>, ProviderError> {
        self.calls.authorize(&request.name())?;
        let http = self.http()?;
        let token = self.credentials.token().await?;
        let mut builder = http.request(request.method.clone(), request.url()).query(&request.query);
        if let Some(project) = token.quota_project {
            builder = builder.header("x-goog-user-project", project);
        }
        builder = match &request.body {
            Some(body) => builder.json(body),
            // Google's front end refuses a POST of unknown length.
            None if request.method == Method::POST => builder.header("content-length", 0),
            None => builder,
        };
        exchange(builder.bearer_auth(token.text)).await
    }

    /// The items of all pages.
    pub async fn list<T: DeserializeOwned>(&self, request: Request) -> Result<Vec<T>, ProviderError> {
        let mut items = Vec::new();
        let mut next = Some(request.clone());
        while let Some(page_request) = next {
            let page: Page<T> = self.send(page_request).await?;
            items.extend(page.items);
            next = next_page(&request, page.next_page_token);
        }
        Ok(items)
    }

    /// An aggregated listing, cut down to the zones of one region.
    pub async fn list_zonal<T: DeserializeOwned>(
        &self,
        request: Request,
        region: &str,
    ) -> Result<ZonalListing<T>, ProviderError> {
        let zone_prefix = format!("{region}-");
        let mut listing = ZonalListing { items: Vec::new(), unreachable: Vec::new() };
        let mut next = Some(request.clone());
        while let Some(page_request) = next {
            let page: AggregatedPage = self.send(page_request).await?;
            for (scope, content) in page.items {
                let Some(zone) = scope.strip_prefix("zones/").filter(|zone| zone.starts_with(&zone_prefix)) else {
                    continue;
                };
                let part: Page<T> = keelyard_cloud::reply::read(&request.name(), content)?;
                if part.warning.is_some_and(|warning| warning.code == "UNREACHABLE") {
                    listing.unreachable.push(zone.to_owned());
                }
                listing.items.extend(part.items);
            }
            for scope in page.unreachables {
                let name = scope.split('/').find(|step| *step == region || step.starts_with(&zone_prefix));
                listing.unreachable.extend(name.map(str::to_owned));
            }
            next = next_page(&request, page.next_page_token);
        }
        Ok(listing)
    }

    /// Deletes something in Compute Engine. Succeeds if it is gone already.
    pub async fn delete(&self, path: &str, cluster_id: &str) -> Result<(), ProviderError> {
        let deleted = ignore_not_found(self.run_operation(Compute.delete(path)).await);
        deleted.map(drop).map_err(|failure| classify_in_use(failure, cluster_id))
    }

    /// Changes something in Compute Engine, and waits for the operation to finish.
    pub async fn run_operation(&self, request: Request) -> Result<(), ProviderError> {
        let path = request.path.clone();
        // With a request id, a request whose reply was lost is not carried out twice.
        let mut operation: Operation = self.send(request.query("requestId", uuid()?)).await?;
        let mut poller = Poller::exponential(Duration::from_millis(100), 2.0, Duration::from_secs(2));
        while operation.status != "DONE" {
            let link = operation.self_link.with_context(|| format!("the operation on {path} has no `selfLink`"))?;
            operation = match self.find(Compute.post(format!("{}/wait", link.path()))).await {
                Ok(Some(operation)) => operation,
                Err(ProviderError::Fatal(error)) => return Err(error.context("cannot follow the operation").into()),
                _ => return Err(ProviderError::Uncertain(anyhow!("the operation on {path} could not be followed"))),
            };
            if operation.status != "DONE" {
                poller.wait().await;
            }
        }
        match operation.error {
            None => Ok(()),
            Some(errors) => {
                Err(ApiError::from_list(operation.http_error_status_code.unwrap_or(400), &errors).into_failure())
            }
        }
    }
}

fn next_page(request: &Request, token: Option<String>) -> Option<Request> {
    let token = token.filter(|token| !token.is_empty())?;
    Some(request.clone().query("pageToken", token))
}

fn uuid() -> anyhow::Result<String> {
    let mut bytes = [0; 16];
    aws_lc_rs::rand::fill(&mut bytes).context("cannot generate random numbers")?;
    let hex = hex::encode(bytes);
    Ok(format!("{}-{}-4{}-a{}-{}", &hex[..8], &hex[8..12], &hex[13..16], &hex[17..20], &hex[20..]))
}
