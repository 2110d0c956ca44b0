//! Single requests, repeated while they fail for a passing reason.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use http::{Method, Request, Response};
use kube::client::Body;
use serde_json::{Value, json};
use tokio::sync::{Mutex, Semaphore};
use tokio::time::{Instant, sleep, timeout};

use crate::error::{Refusal, Unreachable, is_passing};
use crate::kind::{escape, root_path};
use crate::object::{items, name, namespace, text};
use crate::{Kind, Scope};

/// A little over the longest time that an admission webhook may take.
const REQUEST_TIMEOUT: Duration = Duration::from_secs(35);
const DEFAULT_PATIENCE: Duration = Duration::from_secs(30);
/// Each request in flight needs a connection, and so a handshake, of its own.
const MOST_IN_FLIGHT: usize = 12;
const JSON: &str = "application/json";

/// Whether a write is stored, or only validated, defaulted and admitted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Write {
    Store,
    DryRun,
}

/// A connection to one cluster. Clones share their connections and what they have discovered.
///
/// Any number of calls may be made at once; they take turns.
/// Methods that take a namespace ignore it for kinds that have none.
#[derive(Clone)]
pub struct Api {
    client: kube::Client,
    pub(crate) server: Arc<str>,
    patience: Duration,
    in_flight: Arc<Semaphore>,
    discovered: Arc<Mutex<BTreeMap<String, Vec<Kind>>>>,
}

/// A request's content type and content.
type Payload<'a> = Option<(&'a str, &'a Value)>;

impl Api {
    pub(crate) fn over(client: kube::Client, server: &str) -> Self {
        let in_flight = Arc::new(Semaphore::new(MOST_IN_FLIGHT));
        Self { client, server: server.into(), patience: DEFAULT_PATIENCE, in_flight, discovered: Arc::default() }
    }

    /// A clone that retries passing failures for this long, in place of 30 seconds. Zero means one attempt.
    pub fn with_patience(&self, patience: Duration) -> Self {
        Self { patience, ..self.clone() }
    }

    /// Any path, such as `/readyz` or `/version`. An answer other than a success is a [`Refusal`].
    pub async fn get_raw(&self, path: &str) -> Result<String> {
        let body = self.send(Method::GET, path, None).await.with_context(|| format!("cannot read {path}"))?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    pub async fn get(&self, kind: &Kind, namespace: &str, name: &str) -> Result<Option<Value>> {
        let object = self.json(Method::GET, &kind.object_path(namespace, name)?, None).await;
        unless_missing(object).with_context(|| format!("cannot read {}", kind.describe(namespace, name)))
    }

    pub async fn list(&self, kind: &Kind, scope: &Scope) -> Result<Vec<Value>> {
        Ok(self.list_with_version(kind, scope).await?.0)
    }

    pub(crate) async fn list_with_version(&self, kind: &Kind, scope: &Scope) -> Result<(Vec<Value>, String)> {
        let (mut objects, mut token) = (Vec::new(), String::new());
        loop {
            let url = format!("{}&limit=500&continue={}", scope.url(kind), escape(&token));
            let page = self.json(Method::GET, &url, None).await;
            let mut page = page.with_context(|| format!("cannot list {}", kind.plural))?;
            if let Some(Value::Array(found)) = page.get_mut("items").map(Value::take) {
                // The server leaves these two fields out of a list's items.
                objects.extend(found.into_iter().filter(Value::is_object).map(|mut object| {
                    object["apiVersion"] = json!(kind.api_version);
                    object["kind"] = json!(kind.kind);
                    object
                }));
            }
            token = text(&page["metadata"]["continue"]).to_owned();
            if token.is_empty() {
                return Ok((objects, text(&page["metadata"]["resourceVersion"]).to_owned()));
            }
        }
    }

    /// Server-side apply, which takes over fields that others have set and refuses unknown ones.
    /// Returns the object as the server has it, or would have it.
    pub async fn apply(&self, object: &Value, manager: &str, write: Write) -> Result<Value> {
        let kind = self.kind_of(object).await?;
        let (namespace, name) = (namespace(object), name(object));
        let url = format!(
            "{}?fieldManager={}&force=true&fieldValidation=Strict{}",
            kind.object_path(namespace, name)?,
            escape(manager),
            if write == Write::DryRun { "&dryRun=All" } else { "" },
        );
        let applied = self.json(Method::PATCH, &url, Some(("application/apply-patch+yaml", object))).await;
        applied.with_context(|| format!("cannot apply {}", kind.describe(namespace, name)))
    }

    /// Fails with the reason `AlreadyExists` if the object is there, even if a retried attempt of this call made it.
    pub async fn create(&self, object: &Value) -> Result<Value> {
        let kind = self.kind_of(object).await?;
        let namespace = Some(namespace(object)).filter(|given| !given.is_empty()).unwrap_or("default");
        let url = format!("{}?fieldValidation=Strict", kind.collection_path(namespace));
        let created = self.json(Method::POST, &url, Some((JSON, object))).await;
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
        let patched = self.json(Method::PATCH, &url, Some(("application/merge-patch+json", patch))).await;
        patched.with_context(|| format!("cannot change {}", kind.describe(namespace, name)))
    }

    /// Starts to delete an object and those it owns. One that is missing is fine.
    pub async fn delete(&self, kind: &Kind, namespace: &str, name: &str) -> Result<()> {
        self.delete_with(kind, namespace, name, Value::Null).await
    }

    /// Deletes an object that was read before, but not one that has since taken its name.
    pub async fn delete_exactly(&self, object: &Value) -> Result<()> {
        let kind = self.kind_of(object).await?;
        let same = json!({"uid": object["metadata"]["uid"]});
        match self.delete_with(&kind, namespace(object), name(object), same).await {
            Err(error) if Refusal::has_code(&error, 409) => Ok(()),
            result => result,
        }
    }

    async fn delete_with(&self, kind: &Kind, namespace: &str, name: &str, preconditions: Value) -> Result<()> {
        // Without a policy, a Job's pods would be left behind.
        let options = json!({"propagationPolicy": "Background", "preconditions": preconditions});
        let deleted = self.send(Method::DELETE, &kind.object_path(namespace, name)?, Some((JSON, &options))).await;
        unless_missing(deleted).map(drop).with_context(|| format!("cannot delete {}", kind.describe(namespace, name)))
    }

    pub(crate) async fn evict(&self, pod: &Value) -> Result<()> {
        let eviction = json!({
            "apiVersion": "policy/v1",
            "kind": "Eviction",
            "metadata": {"namespace": namespace(pod), "name": name(pod)},
            "deleteOptions": {"preconditions": {"uid": pod["metadata"]["uid"]}},
        });
        let url = Kind::POD.object_path(namespace(pod), name(pod))? + "/eviction";
        unless_missing(self.send(Method::POST, &url, Some((JSON, &eviction))).await).map(drop)
    }

    /// The last lines of a container's log. The container need not be named if the pod has only one.
    pub async fn logs(&self, namespace: &str, pod: &str, container: Option<&str>, lines: usize) -> Result<String> {
        let (path, container) = (Kind::POD.object_path(namespace, pod)?, escape(container.unwrap_or_default()));
        let log = self.send(Method::GET, &format!("{path}/log?tailLines={lines}&container={container}"), None).await;
        let log = log.with_context(|| format!("cannot read the log of pod {namespace}/{pod}"))?;
        Ok(String::from_utf8_lossy(&log).into_owned())
    }

    /// `None` if the server does not serve the kind now. Only kinds that were found are remembered.
    pub async fn find_kind(&self, api_version: &str, kind: &str) -> Result<Option<Kind>> {
        if let Some(built_in) = Kind::built_in(api_version, kind) {
            return Ok(Some(built_in));
        }
        let pick = |kinds: &Vec<Kind>| kinds.iter().find(|known| known.kind == kind).cloned();
        if let Some(known) = self.discovered.lock().await.get(api_version).and_then(pick) {
            return Ok(Some(known));
        }
        let kinds = self.kinds_in(api_version).await?;
        let found = pick(&kinds);
        self.discovered.lock().await.insert(api_version.to_owned(), kinds);
        Ok(found)
    }

    async fn kind_of(&self, object: &Value) -> Result<Kind> {
        let (api_version, kind) = (text(&object["apiVersion"]), text(&object["kind"]));
        let found = self.find_kind(api_version, kind).await?;
        found.with_context(|| format!("the cluster has no kind {kind:?} in {api_version:?}"))
    }

    /// The kinds that are stored under one `apiVersion`, fresh from the server.
    pub async fn kinds_in(&self, api_version: &str) -> Result<Vec<Kind>> {
        let list = unless_missing(self.json(Method::GET, &root_path(api_version), None).await);
        let list = list.with_context(|| format!("cannot discover the kinds of {api_version}"))?;
        Ok(list.as_ref().map(Kind::discovered).unwrap_or_default())
    }

    /// Every `apiVersion` that the server serves, each group's preferred one first.
    pub async fn api_versions(&self) -> Result<Vec<String>> {
        let groups = self.json(Method::GET, "/apis", None).await.context("cannot discover the API's groups")?;
        let versions = items(&groups["groups"]).iter().flat_map(|group| items(&group["versions"]));
        Ok(["v1"].into_iter().chain(versions.map(|version| text(&version["groupVersion"]))).map(Into::into).collect())
    }

    async fn json(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Value> {
        serde_json::from_slice(&self.send(method, url, payload).await?).context("the API server's answer is not JSON")
    }

    async fn send(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Vec<u8>> {
        let started = Instant::now();
        loop {
            let turn = self.in_flight.acquire().await?;
            let attempt = async { self.read(self.open(method.clone(), url, payload).await?).await };
            let answer = timeout(REQUEST_TIMEOUT, attempt).await.unwrap_or_else(|late| Err(self.unreachable(&late)));
            drop(turn);
            match answer {
                Err(error) if is_passing(&error) && started.elapsed() < self.patience => sleep(pause(started)).await,
                answer => return answer,
            }
        }
    }

    /// One attempt, up to the head of a successful answer.
    pub(crate) async fn open(&self, method: Method, url: &str, payload: Payload<'_>) -> Result<Response<Body>> {
        let request = Request::builder().method(method).uri(url).header("user-agent", "keelyard");
        let request = match payload {
            Some((content_type, value)) => {
                request.header("content-type", content_type).body(encode(value).into_bytes().into())
            }
            None => request.body(Body::empty()),
        };
        let response = self.client.send(request?).await.map_err(|error| self.unreachable(&error))?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        Err(Refusal::from_body(status.as_u16(), &self.read(response).await?).into())
    }

    async fn read(&self, response: Response<Body>) -> Result<Vec<u8>> {
        Ok(response.into_body().collect_bytes().await.map_err(|error| self.unreachable(&error))?.into())
    }

    pub(crate) fn unreachable(&self, error: &(dyn std::error::Error + 'static)) -> anyhow::Error {
        Unreachable::new(&self.server, error).into()
    }
}

/// JSON that also means the same as YAML, which is how the server reads an apply.
/// YAML refuses some raw characters that JSON allows, and takes others for line breaks.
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

/// A twentieth of the time lost so far, so that a server that is starting is found almost at once.
pub(crate) fn pause(failing_since: Instant) -> Duration {
    (failing_since.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

fn unless_missing<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if Refusal::has_code(&error, 404) => Ok(None),
        result => result.map(Some),
    }
}
