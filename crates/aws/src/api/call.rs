//! Sends one request to AWS, retries it, and reads its reply page by page.

use std::time::Duration;

use anyhow::{Context, anyhow};
use keelyard_cloud::reply;
use keelyard_engine::{ProviderError, RetryWarning, log_retry};
use reqwest::Method;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::decode::Field;
use super::error::{ApiError, IN_USE, NOT_FOUND};
use super::service::{Protocol, Service};
use super::xml::Xml;
use super::{Client, HttpOutcome, Request, backoff};
use crate::Result;

/// AWS is eventually consistent. This is how long a new resource may take to be visible to every call.
const CONSISTENCY_TIMEOUT: Duration = Duration::from_secs(120);
const THROTTLING_TIMEOUT: Duration = Duration::from_secs(300);
/// How many times a request is sent if it gets no reply, or a server error.
const MAX_ATTEMPTS: u32 = 8;
/// A creation whose reply was lost gets this long to appear in listings, before the engine looks for it.
const LISTING_DELAY: Duration = Duration::from_secs(2);

/// The parts of a request to S3 or Route 53.
#[derive(Default)]
pub struct RestRequest {
    pub method: Method,
    pub bucket: Option<String>,
    /// The path and the query, such as `/keys.json` or `?policy`.
    pub path_and_query: String,
    pub headers: Vec<(&'static str, String)>,
    pub body: String,
}

/// The body of a reply, without the protocol's envelope.
enum Body {
    Xml(Xml),
    Json(Value),
}

impl Body {
    fn read<T: DeserializeOwned>(&self, call: &str, path: &str) -> anyhow::Result<T> {
        match self {
            Self::Xml(root) => reply::read(call, Field::at(root, path)),
            Self::Json(root) if path == "." => reply::read(call, root),
            Self::Json(root) => reply::read(call, path.split('/').fold(root, |parent, name| &parent[name])),
        }
    }
}

#[must_use]
pub struct AwsCall<'a> {
    client: &'a Client,
    service: &'static Service,
    action: &'static str,
    /// The parameters, by their names on the wire. Null values are left out.
    parameters: Value,
    rest_request: Option<RestRequest>,
    is_idempotent: bool,
    ignored_errors: Vec<&'static str>,
    transient_errors: Vec<&'static str>,
    blocking_errors: Vec<&'static str>,
    /// The field that holds the name of a listing's item, and the suffix that the name must have.
    name_suffix: Option<(&'static str, &'a str)>,
}

impl<'a> AwsCall<'a> {
    pub(super) fn new(
        client: &'a Client,
        service: &'static Service,
        action: &'static str,
        parameters: Value,
        rest_request: Option<RestRequest>,
    ) -> Self {
        let is_read = ["Describe", "Get", "List", "Simulate"].iter().any(|verb| action.starts_with(verb));
        // A write may refer to a resource that was created a moment ago, and is not visible yet.
        let transient_errors = if is_read { Vec::new() } else { NOT_FOUND.to_vec() };
        Self {
            client,
            service,
            action,
            parameters,
            rest_request,
            is_idempotent: true,
            ignored_errors: Vec::new(),
            transient_errors,
            blocking_errors: Vec::new(),
            name_suffix: None,
        }
    }

    /// Marks a call that must not be retried blindly, so that a lost reply is [`ProviderError::Uncertain`].
    pub fn not_idempotent(mut self) -> Self {
        self.is_idempotent = false;
        self
    }

    /// Treats these errors as a success without a reply.
    pub fn ignore_errors(mut self, patterns: &[&'static str]) -> Self {
        self.ignored_errors.extend(patterns);
        self
    }

    /// Treats a resource that does not exist as a success without a reply.
    pub fn ignore_not_found(self) -> Self {
        self.ignore_errors(NOT_FOUND)
    }

    /// Retries on these errors, which are transient.
    pub fn retry_on(mut self, patterns: &[&'static str]) -> Self {
        self.transient_errors.extend(patterns);
        self
    }

    /// Reports these errors as [`ProviderError::NotYet`].
    pub fn blocked_by(mut self, patterns: &[&'static str]) -> Self {
        self.blocking_errors.extend(patterns);
        self
    }

    /// A listing in XML skips the items whose `field` does not end in `suffix`, before it reads their other fields.
    pub fn with_name_suffix(mut self, field: &'static str, suffix: &'a str) -> Self {
        self.name_suffix = Some((field, suffix));
        self
    }

    /// Sends a deletion. It succeeds if the resource is gone already, and is [`ProviderError::NotYet`] while that is in
    /// use.
    pub async fn execute_delete(self) -> Result<()> {
        self.ignore_not_found().blocked_by(IN_USE).execute().await
    }

    pub async fn execute(self) -> Result<()> {
        self.send().await.map(drop)
    }

    pub async fn text(self) -> Result<Option<String>> {
        self.send().await
    }

    /// Returns what the reply has at `path`. The path `.` is the whole reply.
    pub async fn read<T: DeserializeOwned>(self, path: &str) -> Result<T> {
        let name = self.name();
        Ok(self.read_if_any(path).await?.with_context(|| format!("{name} returned no result"))?)
    }

    /// Like [`Self::read`], but returns `None` after an error that [`Self::ignore_errors`] names.
    pub async fn read_if_any<T: DeserializeOwned>(self, path: &str) -> Result<Option<T>> {
        Ok(self.body().await?.map(|body| body.read(&self.name(), path)).transpose()?)
    }

    /// The items of the list at `path`, from every page.
    pub async fn list<T: DeserializeOwned>(mut self, path: &str) -> Result<Vec<T>> {
        let mut items = Vec::new();
        while let Some(mut page) = self.body().await? {
            if let (Body::Xml(root), Some((field, suffix))) = (&mut page, self.name_suffix) {
                for list in root.children.iter_mut().filter(|child| child.name == path) {
                    list.children.retain(|item| item.find(field).is_some_and(|name| name.text.ends_with(suffix)));
                }
            }
            items.extend(page.read::<Option<Vec<T>>>(&self.name(), path)?.unwrap_or_default());
            let token: Option<String> = page.read(&self.name(), self.service.page_token.0)?;
            if !self.turn_page(token.filter(|token| !token.is_empty()))? {
                break;
            }
        }
        Ok(items)
    }

    /// The one item that was asked for by its id. A first page may be empty.
    pub async fn first<T: DeserializeOwned>(self, path: &str) -> Result<Option<T>> {
        Ok(self.list(path).await?.into_iter().next())
    }

    fn turn_page(&mut self, token: Option<String>) -> Result<bool> {
        let Some(token) = token.map(Value::String) else { return Ok(false) };
        let name = self.service.page_token.1;
        if self.parameters[name] == token {
            return Err(anyhow!("{} returned the same page twice", self.name()).into());
        }
        self.parameters[name] = token;
        Ok(true)
    }

    async fn body(&self) -> Result<Option<Body>> {
        let Some(text) = self.send().await? else { return Ok(None) };
        let unexpected_format =
            || format!("the reply to {} is not in AWS's format; check AWS_ENDPOINT_URL", self.name());
        let protocol = self.service.protocol;
        if let Protocol::Json { .. } = protocol {
            let text = if text.trim().is_empty() { "{}" } else { &text };
            return Ok(Some(Body::Json(serde_json::from_str(text).with_context(unexpected_format)?)));
        }
        let mut root = Xml::parse(&text).with_context(unexpected_format)?;
        // Another root element would be read as an empty list.
        if protocol != Protocol::Rest && root.name != format!("{}Response", self.action) {
            return Err(anyhow!(unexpected_format()).into());
        }
        if protocol == Protocol::Query {
            let result = format!("{}Result", self.action);
            root = root.children.into_iter().find(|child| child.name == result).unwrap_or_default();
        }
        Ok(Some(Body::Xml(root)))
    }

    fn name(&self) -> String {
        format!("{}:{}", self.service.name, self.action)
    }

    async fn send(&self) -> Result<Option<String>> {
        self.client.calls.authorize(&self.name())?;
        let request = self.request();
        let started = Instant::now();
        let mut backoff = backoff();
        let path = request.path_and_query.split('?').next().unwrap_or_default();
        let bucket = request.bucket.as_deref().unwrap_or_default();
        let call = format!("AWS {} {} {bucket}{path}", self.name(), request.method);
        let mut attempts = 0;
        let mut warning = RetryWarning::default();
        loop {
            let outcome = self.client.exchange(self.service, &request, &call).await?;
            let status = outcome.status();
            let (may_have_happened, cause) = match outcome {
                HttpOutcome::NotSent(error) => (false, error),
                HttpOutcome::ReplyLost(error) => (true, error),
                HttpOutcome::Reply(status, body) if status.is_success() => return Ok(Some(body)),
                HttpOutcome::Reply(status, body) => {
                    let api_error = ApiError::read(status, &body);
                    let message = format!("AWS refused {}: {api_error}", self.name());
                    let is_retried = (api_error.is_throttling() && started.elapsed() < THROTTLING_TIMEOUT)
                        || (api_error.matches_any(&self.transient_errors) && started.elapsed() < CONSISTENCY_TIMEOUT);
                    if api_error.matches_any(&self.ignored_errors) {
                        return Ok(None);
                    } else if api_error.matches_any(&self.blocking_errors) {
                        return Err(ProviderError::NotYet { last_seen: message });
                    } else if is_retried {
                        log_retry(&call, Some(status.as_u16()));
                        warning.show_if_due(
                            &format!("call {}", self.name()),
                            started.elapsed(),
                            &api_error.to_string(),
                        );
                        backoff.wait().await;
                        continue;
                    } else if !api_error.is_uncertain() {
                        return Err(anyhow!(message).into());
                    }
                    (true, anyhow!("{api_error}"))
                }
            };
            let error = cause.context(format!("{} failed", self.name()));
            attempts += 1;
            if may_have_happened && !self.is_idempotent {
                sleep(LISTING_DELAY).await;
                return Err(ProviderError::Uncertain(error));
            } else if attempts >= MAX_ATTEMPTS {
                return Err(error.into());
            }
            log_retry(&call, status);
            backoff.wait().await;
        }
    }

    fn request(&self) -> Request {
        let post =
            |headers, body| Request { method: Method::POST, bucket: None, path_and_query: "/".into(), headers, body };
        match (self.service.protocol, &self.rest_request) {
            (_, Some(RestRequest { method, bucket, path_and_query, headers, body })) => Request {
                method: method.clone(),
                bucket: bucket.clone(),
                path_and_query: path_and_query.clone(),
                headers: headers.clone(),
                body: body.clone(),
            },
            (Protocol::Json { version, target }, None) => {
                let headers = vec![
                    ("content-type", format!("application/x-amz-json-{version}")),
                    ("x-amz-target", format!("{target}.{}", self.action)),
                ];
                post(headers, self.parameters.to_string())
            }
            (protocol, None) => {
                let mut form = url::form_urlencoded::Serializer::new(String::new());
                form.append_pair("Action", self.action).append_pair("Version", self.service.version);
                let item = if protocol == Protocol::Query { ".member" } else { "" };
                flatten("", &self.parameters, item, &mut |name, value| _ = form.append_pair(name, value));
                let kind = "application/x-www-form-urlencoded; charset=utf-8".to_owned();
                post(vec![("content-type", kind)], form.finish())
            }
        }
    }
}

/// Turns JSON into a form's fields. `item` is what the protocol puts between a list's name and an item's number.
fn flatten(path: &str, value: &Value, item: &str, add: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::Null => {}
        Value::String(text) => add(path, text),
        Value::Bool(_) | Value::Number(_) => add(path, &value.to_string()),
        Value::Array(items) => {
            for (number, element) in (1..).zip(items) {
                flatten(&format!("{path}{item}.{number}"), element, item, add);
            }
        }
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            for (name, field) in fields {
                flatten(&format!("{path}{dot}{name}"), field, item, add);
            }
        }
    }
}
