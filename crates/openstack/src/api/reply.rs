//! The services' replies, and what their errors mean.

use std::fmt;

use anyhow::{Context, Result, anyhow};
use keelyard_cloud::reply::{self, empty_as_none, null_as_default};
use keelyard_engine::ProviderError;
use reqwest::header::HeaderMap;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

/// The fields that the items of every service share. Only the id is always there.
#[derive(Clone, Debug, Deserialize)]
pub struct CommonFields {
    pub id: String,
    #[serde(default, deserialize_with = "null_as_default")]
    pub name: String,
    #[serde(default, deserialize_with = "empty_as_none")]
    pub description: Option<String>,
    #[serde(default, deserialize_with = "null_as_default")]
    pub tags: Vec<String>,
}

impl AsRef<Self> for CommonFields {
    fn as_ref(&self) -> &Self {
        self
    }
}

/// How one item refers to another.
#[derive(Clone, Debug, Deserialize)]
pub struct Id {
    pub id: String,
}

/// A successful reply.
pub struct Reply {
    call: String,
    headers: HeaderMap,
    body: Value,
}

impl Reply {
    pub(super) fn new(call: String, headers: HeaderMap, text: &str) -> Result<Self> {
        let body = if text.trim().is_empty() { Value::Null } else { reply::read_json(&call, text.as_bytes())? };
        Ok(Self { call, headers, body })
    }

    pub fn read<T: DeserializeOwned>(&self) -> Result<T> {
        reply::read(&self.call, &self.body)
    }

    /// Most services wrap an item in its kind's name, as in `{"port": {…}}`.
    pub fn field<T: DeserializeOwned>(&self, name: &str) -> Result<T> {
        let field = self.body.get(name).with_context(|| format!("the reply to {} has no `{name}`", self.call))?;
        reply::read(&self.call, field)
    }

    pub(super) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    /// The query that asks for the next page of a collection, or an empty one after the last.
    pub(super) fn next_page(&self, collection: &str) -> Vec<(String, String)> {
        let mut links = self.body[format!("{collection}_links")].as_array().into_iter().flatten();
        let usual = links.find(|link| link["rel"] == "next").and_then(|link| link["href"].as_str());
        let of_glance = self.body["next"].as_str();
        let of_designate = self.body["links"]["next"].as_str();
        let Some((_, query)) = usual.or(of_glance).or(of_designate).and_then(|link| link.split_once('?')) else {
            return Vec::new();
        };
        // Behind a proxy a link may name the wrong host, so only its position in the list is used.
        let pairs = url::form_urlencoded::parse(query.as_bytes()).into_owned();
        pairs.filter(|(name, _)| name == "marker" || name == "limit").collect()
    }
}

/// A reply with an error status.
#[derive(Debug)]
pub struct ApiError {
    pub call: String,
    pub status: u16,
    /// Neutron's name for the error.
    pub kind: Option<String>,
    pub message: String,
}

impl ApiError {
    /// Each service wraps its message in another way, and a proxy in front of it answers in HTML.
    pub fn new(call: String, status: u16, body: &str) -> Self {
        let json: Value = serde_json::from_str(body).unwrap_or_default();
        let mut places = [&json].into_iter().chain(json.as_object().into_iter().flat_map(|fields| fields.values()));
        let message = places.find_map(|place| place["message"].as_str().or(place["faultstring"].as_str()));
        let words: Vec<&str> = message.unwrap_or(body).split_whitespace().take(80).collect();
        let kind = json["NeutronError"]["type"].as_str().map(str::to_owned);
        Self { call, status, kind, message: words.join(" ") }
    }
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} answered {}: {}", self.call, self.status, self.message)
    }
}

impl std::error::Error for ApiError {}

pub fn api_error(failure: &ProviderError) -> Option<&ApiError> {
    if let ProviderError::Fatal(error) = failure { error.downcast_ref() } else { None }
}

/// Turns a failure into a plain error, for a caller that does not retry.
pub fn into_error(failure: ProviderError) -> anyhow::Error {
    match failure {
        ProviderError::Fatal(error) | ProviderError::Uncertain(error) => error,
        ProviderError::NotYet { last_seen } => anyhow!(last_seen),
        ProviderError::Throttled { reason, .. } => {
            anyhow!("OpenStack keeps answering that there are too many requests: {reason}")
        }
    }
}

pub trait IgnoreStatus<T> {
    /// Returns `None` for an error with one of these statuses.
    fn ignore_status(self, statuses: &[u16]) -> Result<Option<T>, ProviderError>;
}

impl<T> IgnoreStatus<T> for Result<T, ProviderError> {
    fn ignore_status(self, statuses: &[u16]) -> Result<Option<T>, ProviderError> {
        match self {
            Err(failure) if api_error(&failure).is_some_and(|error| statuses.contains(&error.status)) => Ok(None),
            other => other.map(Some),
        }
    }
}
