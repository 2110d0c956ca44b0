//! One request, and when it is repeated.

use std::time::Duration;

use anyhow::{Context, anyhow};
use keelyard_engine::{Failure, log_retry};
use reqwest::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::refusal::Refusal;
use super::service::{Protocol, Service};
use super::{Client, Outcome, Pauses, Request, Xml};
use crate::Result;

/// How long something new may take to be known everywhere in AWS.
const CONSISTENCY: Duration = Duration::from_secs(120);
const THROTTLING: Duration = Duration::from_secs(300);
/// How often a request may go unanswered.
const TRIES: u32 = 8;
/// A creation whose reply was lost gets this long to show in listings, before anyone looks for it.
const SETTLING: Duration = Duration::from_secs(2);

/// What AWS says of something that does not exist, or not yet.
const UNKNOWN: &[&str] = &["NotFound", "NoSuch", "DoesNotExist", "NonExistent"];
const IN_USE: &[&str] = &["DependencyViolation", "InUse", "DeleteConflict", "ScalingActivityInProgress"];

/// The parts of a request to S3.
pub struct Rest {
    pub method: Method,
    pub bucket: String,
    /// Such as `/keys.json` or `?policy`.
    pub rest: String,
    pub content_type: &'static str,
    pub body: String,
}

#[must_use]
pub struct Call<'a> {
    client: &'a Client,
    service: &'static Service,
    action: &'static str,
    /// By their names on the wire. Null is left out.
    parameters: Value,
    rest: Option<Rest>,
    is_repeatable: bool,
    harmless: Vec<&'static str>,
    passing: Vec<&'static str>,
    blocking: Vec<&'static str>,
}

impl<'a> Call<'a> {
    pub(super) fn new(
        client: &'a Client,
        service: &'static Service,
        action: &'static str,
        parameters: Value,
        rest: Option<Rest>,
    ) -> Self {
        let is_read = ["Describe", "Get", "List"].iter().any(|verb| action.starts_with(verb));
        // A change may name something that was made a moment ago.
        let passing = if is_read { Vec::new() } else { UNKNOWN.to_vec() };
        let (harmless, blocking) = (Vec::new(), Vec::new());
        Self { client, service, action, parameters, rest, is_repeatable: true, harmless, passing, blocking }
    }

    /// It must not be sent twice blindly, so a lost reply is [`Failure::Uncertain`].
    pub fn once(mut self) -> Self {
        self.is_repeatable = false;
        self
    }

    /// These refusals count as an empty reply.
    pub fn unless(mut self, signs: &[&'static str]) -> Self {
        self.harmless.extend(signs);
        self
    }

    /// The reply is empty if what it names does not exist.
    pub fn unless_gone(self) -> Self {
        self.unless(UNKNOWN)
    }

    /// These refusals pass by themselves.
    pub fn awaiting(mut self, signs: &[&'static str]) -> Self {
        self.passing.extend(signs);
        self
    }

    /// These refusals are [`Failure::NotYet`].
    pub fn blocked_by(mut self, signs: &[&'static str]) -> Self {
        self.blocking.extend(signs);
        self
    }

    /// Sends a removal, which succeeds if the thing is gone, and is [`Failure::NotYet`] while that is in use.
    pub async fn remove(self) -> Result<()> {
        self.unless_gone().blocked_by(IN_USE).done().await
    }

    pub async fn done(self) -> Result<()> {
        self.send().await.map(drop)
    }

    pub async fn text(self) -> Result<Option<String>> {
        self.send().await
    }

    pub async fn xml(self) -> Result<Xml> {
        self.read_xml().await
    }

    pub async fn json(self) -> Result<Value> {
        self.read_json().await
    }

    /// The items of this list, from every page.
    pub async fn list(self, list: &str) -> Result<Vec<Xml>> {
        self.list_as(list, |item| [item]).await
    }

    /// What `pick` makes of each item. The rest of a page is dropped before the next is asked for.
    pub async fn list_as<I: IntoIterator>(mut self, list: &str, pick: impl Fn(Xml) -> I) -> Result<Vec<I::Item>> {
        let mut items = Vec::new();
        loop {
            let page = self.read_xml().await?;
            let token = page.optional(self.service.page_token.0);
            items.extend(page.into_child(list).children.into_iter().flat_map(&pick));
            if !self.turn_page(token)? {
                return Ok(items);
            }
        }
    }

    /// The one item that was asked for by its id, or an empty one. A first page may be empty.
    pub async fn only(self, list: &str) -> Result<Xml> {
        Ok(self.list(list).await?.into_iter().next().unwrap_or_default())
    }

    /// Like [`Self::list`], for a service that speaks JSON.
    pub async fn json_list(mut self, list: &str) -> Result<Vec<Value>> {
        let mut items = Vec::new();
        loop {
            let page = self.read_json().await?;
            items.extend(page[list].as_array().into_iter().flatten().cloned());
            let token = page[self.service.page_token.0].as_str().filter(|token| !token.is_empty());
            if !self.turn_page(token.map(str::to_owned))? {
                return Ok(items);
            }
        }
    }

    fn turn_page(&mut self, token: Option<String>) -> Result<bool> {
        let Some(token) = token.map(Value::String) else { return Ok(false) };
        let name = self.service.page_token.1;
        if self.parameters[name] == token {
            return Err(anyhow!("{} gave the same page twice", self.name()).into());
        }
        self.parameters[name] = token;
        Ok(true)
    }

    async fn read_xml(&self) -> Result<Xml> {
        let Some(body) = self.send().await? else { return Ok(Xml::default()) };
        let root = Xml::parse(&body).with_context(|| format!("the reply to {} is not AWS's", self.name()))?;
        // Anything else would read as a list with nothing in it.
        if self.service.protocol != Protocol::Rest && root.name != format!("{}Response", self.action) {
            return Err(anyhow!("the reply to {} is not AWS's: check AWS_ENDPOINT_URL", self.name()).into());
        }
        Ok(match self.service.protocol {
            Protocol::Query => root.into_child(&format!("{}Result", self.action)),
            _ => root,
        })
    }

    async fn read_json(&self) -> Result<Value> {
        let Some(body) = self.send().await?.filter(|body| !body.trim().is_empty()) else { return Ok(Value::Null) };
        Ok(serde_json::from_str(&body).with_context(|| format!("the reply to {} is not AWS's", self.name()))?)
    }

    fn name(&self) -> String {
        format!("{}:{}", self.service.name, self.action)
    }

    async fn send(&self) -> Result<Option<String>> {
        let (request, started, mut pauses) = (self.request(), Instant::now(), Pauses::default());
        let path = request.rest.split('?').next().unwrap_or_default();
        let bucket = request.bucket.as_deref().unwrap_or_default();
        let call = format!("AWS {} {} {bucket}{path}", self.name(), request.method);
        let mut unanswered = 0;
        loop {
            let outcome = self.client.exchange(self.service, &request, &call).await?;
            let status = outcome.status();
            let (may_have_happened, cause) = match outcome {
                Outcome::Unsent(error) => (false, error),
                Outcome::Lost(error) => (true, error),
                Outcome::Reply(status, body) if status.is_success() => return Ok(Some(body)),
                Outcome::Reply(status, body) => {
                    let refusal = Refusal::read(status, &body);
                    let said = format!("AWS refused {}: {refusal}", self.name());
                    if refusal.is_among(&self.harmless) {
                        return Ok(None);
                    } else if refusal.is_among(&self.blocking) {
                        return Err(Failure::NotYet { last_seen: said });
                    } else if (refusal.is_throttling() && started.elapsed() < THROTTLING)
                        || (refusal.is_among(&self.passing) && started.elapsed() < CONSISTENCY)
                    {
                        log_retry(&call, Some(status.as_u16()));
                        pauses.wait().await;
                        continue;
                    } else if !refusal.is_uncertain() {
                        return Err(anyhow!(said).into());
                    }
                    (true, anyhow!("{refusal}"))
                }
            };
            let error = cause.context(format!("{} failed", self.name()));
            unanswered += 1;
            if may_have_happened && !self.is_repeatable {
                sleep(SETTLING).await;
                return Err(Failure::Uncertain(error));
            } else if unanswered >= TRIES {
                return Err(error.into());
            }
            log_retry(&call, status);
            pauses.wait().await;
        }
    }

    fn request(&self) -> Request {
        let post = |headers, body| Request { method: Method::POST, bucket: None, rest: "/".into(), headers, body };
        match (self.service.protocol, &self.rest) {
            (_, Some(Rest { method, bucket, rest, content_type, body })) => {
                let mut headers = Vec::new();
                if !body.is_empty() {
                    headers.push(("content-type", (*content_type).to_owned()));
                    headers.push(("x-amz-sdk-checksum-algorithm", "SHA256".to_owned()));
                    headers.push(("x-amz-checksum-sha256", crate::text::base64(crate::text::sha256(body))));
                }
                let (bucket, rest) = (Some(bucket.clone()), rest.clone());
                Request { method: method.clone(), bucket, rest, headers, body: body.clone() }
            }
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

fn flatten(path: &str, value: &Value, item: &str, add: &mut dyn FnMut(&str, &str)) {
    match value {
        Value::Null => {}
        Value::String(text) => add(path, text),
        Value::Bool(_) | Value::Number(_) => add(path, &value.to_string()),
        Value::Array(items) => {
            (1..).zip(items).for_each(|(number, one)| flatten(&format!("{path}{item}.{number}"), one, item, add));
        }
        Value::Object(fields) => {
            let dot = if path.is_empty() { "" } else { "." };
            fields.iter().for_each(|(name, one)| flatten(&format!("{path}{dot}{name}"), one, item, add));
        }
    }
}
