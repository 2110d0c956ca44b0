//! Single requests to the API server, with retries of transient failures.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Method, Request};
use keelyard_poll::Poller;
use kube::client::Body;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::timeout;

use crate::error::{ConnectionError, StatusError, is_transient, loggable_cause, unreachable_webhook};
use crate::kind::{escape, root_path};
use crate::object::{items, name, namespace, text};
use crate::waiting::WaitReporter;
use crate::{Kind, ListScope, Pod, TypedObject, WaitHandle, WaitListener, pod};

/// A little over the 34 seconds that the server allows a write, its admission webhooks included.
pub(crate) const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
pub(crate) const MIN_RETRY_DELAY: Duration = Duration::from_millis(20);
const DEFAULT_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Long enough for a webhook's pod to restart. A webhook that is down for longer needs an operator.
const WEBHOOK_RETRY_TIMEOUT: Duration = Duration::from_secs(30);
/// Each request in flight needs its own connection, and so its own TLS handshake.
const MAX_IN_FLIGHT: usize = 12;
pub(crate) const JSON: &str = "application/json";
pub(crate) const MERGE_PATCH: &str = "application/merge-patch+json";

/// Whether a write is stored, or only validated, defaulted and admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WriteMode {
    Persist,
    DryRun,
}

/// A connection to one cluster. Clones share their connections and what they have discovered.
///
/// Any number of calls may be made at once; those over the concurrency limit are queued. Methods that take a namespace
/// ignore it for cluster-scoped kinds.
#[derive(Clone)]
pub struct Api {
    pub(crate) client: kube::Client,
    pub(crate) server: Arc<str>,
    retry_timeout: Duration,
    webhook_retry_timeout: Duration,
    reporter: Option<Arc<WaitReporter>>,
    in_flight: Arc<Semaphore>,
    discovered: Arc<Mutex<BTreeMap<String, Vec<Kind>>>>,
}

/// A request's content type and body.
type Payload<'a> = Option<(&'a str, &'a Value)>;

impl Api {
    pub(crate) fn from_client(client: kube::Client, server: &str) -> Self {
        Self {
            client,
            server: server.into(),
            retry_timeout: DEFAULT_RETRY_TIMEOUT,
            webhook_retry_timeout: WEBHOOK_RETRY_TIMEOUT,
            reporter: None,
            in_flight: Arc::new(Semaphore::new(MAX_IN_FLIGHT)),
            discovered: Arc::default(),
        }
    }

    /// A clone that retries transient failures for this long, in place of 30 seconds. Zero means one attempt.
    ///
    /// A webhook that cannot be called is retried for 30 seconds at most.
    pub fn with_retry_timeout(&self, retry_timeout: Duration) -> Self {
        Self { retry_timeout, ..self.clone() }
    }

    /// A clone that fails at once if a webhook cannot be called.
    pub fn without_webhook_retries(&self) -> Self {
        Self { webhook_retry_timeout: Duration::ZERO, ..self.clone() }
    }

    /// A clone whose waits and retries report their reasons to `listener`.
    pub fn reporting_to(&self, listener: WaitListener) -> Self {
        Self { reporter: Some(Arc::new(WaitReporter::new(listener))), ..self.clone() }
    }

    /// A clone that reports nothing, for a caller that reports a better reason itself.
    pub fn without_reporting(&self) -> Self {
        Self { reporter: None, ..self.clone() }
    }

    /// Lets the caller report the reason for a wait of its own to the listener, if there is one.
    pub fn waiting(&self) -> WaitHandle {
        WaitHandle::begin(self.reporter.clone())
    }

    /// Reads any path, such as `/readyz` or `/version`. A status other than success is a [`StatusError`].
    pub async fn get_raw(&self, path: &str) -> Result<String> {
        let body = self.send(Method::GET, path, None).await.with_context(|| format!("cannot read {path}"))?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    pub async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let object = self.json(Method::GET, &kind.object_path(namespace, name)?, None).await;
        ignore_not_found(object).with_context(|| format!("cannot read {}", kind.describe(namespace, name)))
    }

    pub async fn get_typed<K: TypedObject>(&self, namespace: &str, name: &str) -> Result<Option<K>> {
        self.get(&K::KIND, namespace, name).await?.map(|object| K::KIND.decode(object)).transpose()
    }

    pub async fn list(&self, kind: &Kind, scope: &ListScope) -> Result<Vec<Value>> {
        self.list_as(kind, scope).await
    }

    pub async fn list_typed<K: TypedObject>(&self, scope: &ListScope) -> Result<Vec<K>> {
        self.list_as(&K::KIND, scope).await
    }

    async fn list_as<K: DeserializeOwned>(&self, kind: &Kind, scope: &ListScope) -> Result<Vec<K>> {
        let mut objects = Vec::new();
        let mut token = String::new();
        loop {
            let url = format!("{}&limit=500&continue={}", scope.url(kind), escape(&token));
            let page = self.json(Method::GET, &url, None).await;
            let mut page = page.with_context(|| format!("cannot list {}", kind.plural))?;
            if let Some(Value::Array(listed)) = page.get_mut("items").map(Value::take) {
                for object in listed.into_iter().filter(Value::is_object) {
                    objects.push(kind.decode(object)?);
                }
            }
            token = text(&page["metadata"]["continue"]).to_owned();
            if token.is_empty() {
                return Ok(objects);
            }
        }
    }

    /// Server-side apply, which takes over fields that others have set and refuses unknown ones.
    /// Returns the object as the server has it, or would have it.
    pub async fn apply(&self, object: &Value, manager: &str, write: WriteMode) -> Result<Value> {
        let kind = self.kind_of(object).await?;
        let namespace = namespace(object);
        let name = name(object);
        let url = format!(
            "{}?fieldManager={}&force=true&fieldValidation=Strict{}",
            kind.object_path(namespace, name)?,
            escape(manager),
            if write == WriteMode::DryRun { "&dryRun=All" } else { "" },
        );
        let applied = self.json(Method::PATCH, &url, Some(("application/apply-patch+yaml", object))).await;
        applied.with_context(|| format!("cannot apply {}", kind.describe(namespace, name)))
    }

    /// Fails with the reason `AlreadyExists` if the object exists, unless an earlier attempt of this call created it.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let kind = self.kind_of(object).await?;
        let namespace = match namespace(object) {
            "" => "default",
            given => given,
        };
        let url = format!("{}?fieldValidation=Strict", kind.collection_path(namespace));
        let mut attempts = 0;
        let created = self.send_counting_attempts(Method::POST, &url, Some((JSON, object)), &mut attempts).await;
        let exists =
            |error: &anyhow::Error| StatusError::of(error).is_some_and(|status| status.reason == "AlreadyExists");
        // An attempt that timed out, or whose response was lost, may still have been stored.
        if attempts > 1
            && created.as_ref().is_err_and(exists)
            && let Some(live) = self.get(&kind, namespace, name(object)).await?
            && matches_sent(&live, object)
        {
            return Ok(live);
        }
        let created = created.and_then(|body| parse(&body));
        created.with_context(|| format!("cannot create {}", kind.describe(namespace, name(object))))
    }

    /// A JSON merge patch: `null` removes a field, and a list is replaced whole.
    /// With `metadata.resourceVersion` in it, it fails with code 409 if the object has changed since.
    pub async fn merge_patch(&self, kind: &Kind, namespace: &str, name: &str, patch: &Value) -> Result<Value> {
        self.patch_at(kind, namespace, name, "", patch).await
    }

    /// A JSON merge patch of a subresource, such as `status` or `approval`.
    pub async fn merge_patch_subresource(&self, object: &Value, subresource: &str, patch: &Value) -> Result<Value> {
        let kind = self.kind_of(object).await?;
        self.patch_at(&kind, namespace(object), name(object), &format!("/{}", escape(subresource)), patch).await
    }

    async fn patch_at(&self, kind: &Kind, namespace: &str, name: &str, suffix: &str, patch: &Value) -> Result<Value> {
        let url = kind.object_path(namespace, name)? + suffix;
        let patched = self.json(Method::PATCH, &url, Some((MERGE_PATCH, patch))).await;
        patched.with_context(|| format!("cannot change {}", kind.describe(namespace, name)))
    }

    /// Deletes an object and its dependents in the background. A missing object is not an error.
    pub async fn delete(&self, kind: &Kind, namespace: &str, name: &str) -> Result<()> {
        self.delete_with(kind, namespace, name, Value::Null).await
    }

    /// Deletes an object that was read before. The UID precondition protects a newer object of the same name.
    pub async fn delete_if_same_uid(&self, object: &Value) -> Result<()> {
        let kind = self.kind_of(object).await?;
        self.delete_by_uid(&kind, namespace(object), name(object), object["metadata"]["uid"].as_str()).await
    }

    pub(crate) async fn delete_by_uid(
        &self,
        kind: &Kind,
        namespace: &str,
        name: &str,
        uid: Option<&str>,
    ) -> Result<()> {
        match self.delete_with(kind, namespace, name, json!({"uid": uid})).await {
            Err(error) if StatusError::has_code(&error, 409) => Ok(()),
            result => result,
        }
    }

    async fn delete_with(&self, kind: &Kind, namespace: &str, name: &str, preconditions: Value) -> Result<()> {
        // Without a propagation policy, a Job's pods would be orphaned.
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let deleted = self.send(Method::DELETE, &kind.object_path(namespace, name)?, Some((JSON, &options))).await;
        ignore_not_found(deleted).map(drop).with_context(|| format!("cannot delete {}", kind.describe(namespace, name)))
    }

    pub(crate) async fn evict(&self, pod: &Pod) -> Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": pod::namespace(pod), "name": pod::name(pod)},
            "deleteOptions": {"preconditions": {"uid": pod.metadata.uid}},
        });
        let url = Kind::POD.object_path(pod::namespace(pod), pod::name(pod))? + "/eviction";
        ignore_not_found(self.send(Method::POST, &url, Some((JSON, &eviction))).await).map(drop)
    }

    /// The last lines of a container's log. The container need not be named if the pod has only one.
    pub async fn logs(&self, namespace: &str, pod: &str, container: Option<&str>, lines: usize) -> Result<String> {
        let path = Kind::POD.object_path(namespace, pod)?;
        let container = escape(container.unwrap_or_default());
        let log = self.send(Method::GET, &format!("{path}/log?tailLines={lines}&container={container}"), None).await;
        let log = log.with_context(|| format!("cannot read the log of pod {namespace}/{pod}"))?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// Returns `None` if the server does not serve the kind now. Only kinds that were found are cached.
    pub async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        if let Some(built_in) = Kind::built_in(api_version, kind) {
            return Ok(Some(built_in));
        }
        let pick = |kinds: &Vec<Kind>| kinds.iter().find(|known| known.kind == kind).cloned();
        if let Some(known) = self.discovered.lock().await.get(api_version).and_then(pick) {
            return Ok(Some(known));
        }
        let kinds = self.kinds_in(api_version).await?;
        let matching = pick(&kinds);
        self.discovered.lock().await.insert(api_version.to_owned(), kinds);
        Ok(matching)
    }

    pub(crate) async fn kind_of(&self, object: &Value) -> Result<Kind> {
        let api_version = text(&object["apiVersion"]);
        let kind = text(&object["kind"]);
        let matching = self.find_kind(api_version, kind).await?;
        matching.with_context(|| format!("the cluster has no kind {kind:?} in {api_version:?}"))
    }

    /// The kinds that are stored under one `apiVersion`. This bypasses the discovery cache.
    pub async fn kinds_in(&self, api_version: &str) -> Result<Vec<Kind>> {
        let list = ignore_not_found(self.json(Method::GET, &root_path(api_version), None).await);
        let list = list.with_context(|| format!("cannot discover the kinds of {api_version}"))?;
        Ok(list.as_ref().map(Kind::from_discovery).unwrap_or_default())
    }

    /// Every `apiVersion` that the server serves, each group's preferred one first.
    pub async fn api_versions(&self) -> Result<Vec<String>> {
        let groups = self.json(Method::GET, "/apis", None).await.context("cannot discover the API's groups")?;
        let mut api_versions = vec!["v1".to_owned()];
        for group in items(&groups["groups"]) {
            for version in items(&group["versions"]) {
                api_versions.push(text(&version["groupVersion"]).to_owned());
            }
        }
        Ok(api_versions)
    }

    pub(crate) async fn json(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Value> {
        parse(&self.send(method, url, payload).await?)
    }

    async fn send(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Vec<u8>> {
        self.send_counting_attempts(method, url, payload, &mut 0).await
    }

    async fn send_counting_attempts(
        &self,
        method: Method,
        url: &str,
        payload: Payload<'_>,
        attempts: &mut u32,
    ) -> Result<Vec<u8>> {
        let waiting = self.waiting();
        let mut poller = None;
        let mut last_logged = String::new();
        loop {
            let permit = self.in_flight.acquire().await?;
            // The time spent in the queue before the first attempt does not count towards the retry timeout.
            let poller = poller.get_or_insert_with(|| retry_poller(MIN_RETRY_DELAY));
            *attempts += 1;
            let response = timeout(REQUEST_TIMEOUT, self.attempt(method.clone(), url, payload)).await;
            drop(permit);
            let error = match response.unwrap_or_else(|elapsed| Err(self.unreachable(&elapsed))) {
                Err(error) if poller.elapsed() < self.retry_timeout_for(&error) => error,
                response => return response,
            };
            waiting.report(&format!("{error:#}"));
            let cause = loggable_cause(&error);
            if cause != last_logged {
                tracing::info!("retrying Kubernetes {method} {}: {cause}", url.split('?').next().unwrap_or_default());
                last_logged = cause;
            }
            poller.wait().await;
        }
    }

    fn retry_timeout_for(&self, error: &anyhow::Error) -> Duration {
        if is_transient(error) {
            self.retry_timeout
        } else if unreachable_webhook(error).is_some() {
            self.retry_timeout.min(self.webhook_retry_timeout)
        } else {
            Duration::ZERO
        }
    }

    async fn attempt(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Vec<u8>> {
        let request = Request::builder().method(method).uri(url);
        let request = match payload {
            Some((content_type, value)) => {
                request.header("content-type", content_type).body(encode(value).into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        let response = self.client.send(request?).await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        let body = response.into_body().collect_bytes().await.map_err(|error| self.unreachable(&error))?;
        if status.is_success() { Ok(body.into()) } else { Err(StatusError::from_body(status.as_u16(), &body).into()) }
    }

    pub(crate) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
        ConnectionError::new(&self.server, error).into()
    }
}

fn parse(body: &[u8]) -> Result<Value> {
    serde_json::from_slice(body).context("the API server's answer is not JSON")
}

/// Whether a stored object has every field that was sent, which shows that it is not someone else's of the same name.
fn matches_sent(live: &Value, sent: &Value) -> bool {
    sent.as_object().into_iter().flatten().all(|(field, value)| match field.as_str() {
        "status" => true,
        "stringData" => {
            let mut entries = value.as_object().into_iter().flatten();
            entries.all(|(key, plain)| live["data"][key] == BASE64_STANDARD.encode(text(plain)))
        }
        _ => includes(&live[field], value),
    })
}

/// Whether `live` contains `sent`, given that the server adds defaults and list items, and omits empty values.
fn includes(live: &Value, sent: &Value) -> bool {
    match sent {
        Value::Null => true,
        Value::Object(fields) => fields.iter().all(|(field, value)| includes(&live[field], value)),
        Value::Array(values) => values.iter().all(|value| items(live).iter().any(|item| includes(item, value))),
        _ if live.is_null() => *sent == "" || *sent == false || *sent == 0,
        _ => live == sent,
    }
}

/// Encodes JSON that has the same meaning as YAML, because the server parses a server-side apply as YAML. YAML rejects
/// some raw characters that JSON allows, and treats others as line breaks.
fn encode(value: &Value) -> String {
    let json = value.to_string();
    let mut encoded = String::with_capacity(json.len());
    for character in json.chars() {
        match character {
            '\u{7f}'..='\u{9f}' | '\u{2028}' | '\u{2029}' | '\u{feff}' | '\u{fffe}' | '\u{ffff}' => {
                encoded += &format!("\\u{:04x}", u32::from(character));
            }
            _ => encoded.push(character),
        }
    }
    encoded
}

/// The delay is a twentieth of the outage so far, so that a server that is starting is noticed almost at once.
pub(crate) fn retry_poller(min_delay: Duration) -> Poller {
    Poller::proportional(20, min_delay, Duration::from_secs(1))
}

fn ignore_not_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if StatusError::has_code(&error, 404) => Ok(None),
        result => result.map(Some),
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use http::Response;

    use super::*;

    /// A server that returns these responses in order, and fails the test on any further request.
    fn fake_server(responses: Vec<(u16, Value)>) -> Api {
        let mut responses = VecDeque::from(responses);
        let service = tower::service_fn(move |_: Request<Body>| {
            let (status, body) = responses.pop_front().expect("one request too many");
            std::future::ready(Response::builder().status(status).body(Body::from(body.to_string().into_bytes())))
        });
        Api::from_client(kube::Client::new(service, "default"), "test")
    }

    fn refusal(code: u16, reason: &str, message: &str) -> (u16, Value) {
        (code, json!({"kind": "Status", "reason": reason, "message": message}))
    }

    fn secret(field: &str, value: &str) -> Value {
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "s"}, field: {"key": value}})
    }

    #[tokio::test]
    async fn a_retried_create_accepts_its_own_object_and_no_other() {
        let timed_out = refusal(500, "", "etcdserver: request timed out");
        let exists = refusal(409, "AlreadyExists", "it exists");
        let sent = secret("stringData", "one");

        let (sender, received) = std::sync::mpsc::channel();
        let api = fake_server(vec![timed_out.clone(), exists.clone(), (200, secret("data", "b25l"))]);
        let api = api.reporting_to(Arc::new(move |reason| sender.send(reason.to_owned()).unwrap()));
        assert_eq!(api.create(&sent).await.unwrap(), secret("data", "b25l"));
        assert_eq!(received.try_iter().collect::<Vec<_>>(), ["etcdserver: request timed out", ""]);

        let foreign = fake_server(vec![timed_out, exists.clone(), (200, secret("data", "dHdv"))]);
        assert!(StatusError::has_code(&foreign.create(&sent).await.unwrap_err(), 409));
        assert!(StatusError::has_code(&fake_server(vec![exists]).create(&sent).await.unwrap_err(), 409));
    }
}
