//! Follows a set of objects with `kube`'s watcher, and waits for it to reach a state.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use futures::StreamExt;
use futures::stream::BoxStream;
use keelyard_poll::Poller;
use kube::api::{ApiResource, DynamicObject};
use kube::runtime::watcher::{self, Event, watcher};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::time::{self, Instant, sleep_until};

use crate::api::{MIN_RETRY_DELAY, retry_poller};
use crate::error::loggable_cause;
use crate::{Api, Kind, ListScope, StatusError, TypedObject};

/// The server is asked to close each watch after this long, so a watch that is idle for longer is dead.
const WATCH_TIMEOUT_SECONDS: u32 = 50;
/// Events that follow each other this closely are delivered as one batch.
const BATCH_GAP: Duration = Duration::from_millis(2);
const MAX_BATCH_DURATION: Duration = Duration::from_millis(100);

/// A watcher that has run this long ends an outage, so the backoff starts again at the next failure.
const HEALTHY_AFTER: Duration = Duration::from_secs(5);

/// Namespace and name.
type ObjectKey = (String, String);

/// The current objects of a scope, kept up to date across restarts of the API server.
pub struct Watch<K = Value> {
    source: EventSource,
    /// The sorted keys, each at the same index as its object in `objects`.
    keys: Vec<ObjectKey>,
    objects: Vec<K>,
    /// The pages of a list that is not complete yet.
    listed: Vec<(ObjectKey, K)>,
    /// The time of the oldest change that the caller has not seen yet.
    changed_at: Option<Instant>,
}

impl<K: DeserializeOwned> Watch<K> {
    fn new(api: &Api, kind: &Kind, scope: &ListScope) -> Self {
        let source = EventSource {
            api: api.clone(),
            kind: kind.clone(),
            scope: scope.clone(),
            page_size: None,
            events: None,
            retries: None,
            listed_at: None,
            retry_at: None,
            last_logged: String::new(),
        };
        Self { source, keys: Vec::new(), objects: Vec::new(), listed: Vec::new(), changed_at: None }
    }

    /// Lists this many objects at a time, in place of 500. That bounds the memory that a list takes.
    pub fn with_page_size(mut self, objects: u32) -> Self {
        self.source.page_size = Some(objects);
        self
    }

    /// Returns all objects, sorted by namespace and name: after the initial list, and then whenever they may have
    /// changed.
    ///
    /// An error only reports an interruption. Call this again, and the watch reconnects after a short delay. The future
    /// is cancellation-safe, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<&[K]> {
        loop {
            let event = match self.changed_at {
                None => self.source.next().await,
                Some(since) if since.elapsed() >= MAX_BATCH_DURATION => break,
                Some(_) => match time::timeout(BATCH_GAP, self.source.next()).await {
                    Ok(event) => event,
                    Err(_) => break,
                },
            };
            if let Err(error) = event.and_then(|event| self.handle_event(event)) {
                self.source.restart_after(&error);
                return Err(error);
            }
        }
        self.changed_at = None;
        Ok(&self.objects)
    }

    fn handle_event(&mut self, event: Event<DynamicObject>) -> Result<()> {
        match event {
            Event::Init => {
                self.listed.clear();
                return Ok(());
            }
            Event::InitApply(object) => {
                self.listed.push((key(&object), self.source.kind.decode(serde_json::to_value(object)?)?));
                return Ok(());
            }
            Event::InitDone => {
                self.listed.sort_by(|a, b| a.0.cmp(&b.0));
                (self.keys, self.objects) = std::mem::take(&mut self.listed).into_iter().unzip();
            }
            Event::Apply(object) => {
                let key = key(&object);
                let object = self.source.kind.decode(serde_json::to_value(object)?)?;
                match self.keys.binary_search(&key) {
                    Ok(index) => self.objects[index] = object,
                    Err(index) => {
                        self.keys.insert(index, key);
                        self.objects.insert(index, object);
                    }
                }
            }
            Event::Delete(object) => {
                if let Ok(index) = self.keys.binary_search(&key(&object)) {
                    self.keys.remove(index);
                    self.objects.remove(index);
                }
            }
        }
        self.changed_at.get_or_insert_with(Instant::now);
        Ok(())
    }
}

fn key(object: &DynamicObject) -> ObjectKey {
    let metadata = &object.metadata;
    (metadata.namespace.clone().unwrap_or_default(), metadata.name.clone().unwrap_or_default())
}

/// `kube`'s watcher, with a backoff that is short enough to find a starting API server at once.
///
/// It always yields dynamic objects, so that the watcher is compiled once for all kinds.
struct EventSource {
    api: Api,
    kind: Kind,
    scope: ListScope,
    page_size: Option<u32>,
    events: Option<BoxStream<'static, watcher::Result<Event<DynamicObject>>>>,
    /// When the current outage began.
    /// Set while the attempts fail.
    retries: Option<Poller>,
    /// When the current watcher finished its initial list.
    listed_at: Option<Instant>,
    retry_at: Option<Instant>,
    last_logged: String,
}

impl EventSource {
    async fn next(&mut self) -> Result<Event<DynamicObject>> {
        if let Some(retry_at) = self.retry_at {
            sleep_until(retry_at).await;
            self.retry_at = None;
        }
        let events =
            self.events.get_or_insert_with(|| start_watcher(&self.api, &self.kind, &self.scope, self.page_size));
        let event = events.next().await.context("the watch has ended")?;
        let event = event.map_err(|error| convert_error(&self.api, error));
        if matches!(event, Ok(Event::InitDone)) {
            self.listed_at = Some(Instant::now());
        }
        event.with_context(|| format!("cannot watch {}", self.kind.plural))
    }

    /// Restarts with a new list, because a server that was restored from a backup does not know the last resource
    /// version.
    fn restart_after(&mut self, error: &anyhow::Error) {
        if self.listed_at.take().is_some_and(|listed_at| listed_at.elapsed() >= HEALTHY_AFTER) {
            self.retries = None;
            self.last_logged.clear();
        }
        let retries = self.retries.get_or_insert_with(|| retry_poller(MIN_RETRY_DELAY));
        self.retry_at = Some(Instant::now() + retries.next_pause());
        self.events = None;
        let cause = loggable_cause(error);
        if cause != self.last_logged {
            tracing::info!("retrying the watch of {}: {cause}", self.kind.plural);
            self.last_logged = cause;
        }
    }
}

fn start_watcher(
    api: &Api,
    kind: &Kind,
    scope: &ListScope,
    page_size: Option<u32>,
) -> BoxStream<'static, watcher::Result<Event<DynamicObject>>> {
    let version = kind.api_version.rsplit('/').next().unwrap_or_default();
    let gvk = kube::api::GroupVersionKind::gvk(Kind::group_of(&kind.api_version), version, &kind.kind);
    let resource = ApiResource::from_gvk_with_plural(&gvk, &kind.plural);
    let objects = match scope.namespace_for(kind) {
        Some(namespace) => kube::Api::namespaced_with(api.client.clone(), namespace, &resource),
        None => kube::Api::all_with(api.client.clone(), &resource),
    };
    let mut config = watcher::Config::default().labels(&scope.label_selector()).fields(&scope.field_selector());
    config.page_size = page_size.or(config.page_size);
    watcher(objects, config.timeout(WATCH_TIMEOUT_SECONDS)).boxed()
}

/// Converts the watcher's errors to the types that single requests return.
fn convert_error(api: &Api, error: watcher::Error) -> anyhow::Error {
    use watcher::Error::{InitialListFailed, NoResourceVersion, WatchError, WatchFailed, WatchStartFailed};

    let status = match error {
        WatchError(status) => status,
        InitialListFailed(error) | WatchStartFailed(error) | WatchFailed(error) => match error {
            kube::Error::Api(status) => status,
            kube::Error::SerdeError(_) => return anyhow!("the API server's answer is malformed"),
            error => return api.unreachable(&error),
        },
        NoResourceVersion => return anyhow!("the API server's answer has no resource version"),
    };
    StatusError { code: status.code, reason: status.reason, message: status.message, causes: Vec::new() }.into()
}

impl Api {
    pub fn watch(&self, kind: &Kind, scope: &ListScope) -> Watch {
        Watch::new(self, kind, scope)
    }

    pub fn watch_typed<K: TypedObject>(&self, scope: &ListScope) -> Watch<K> {
        Watch::new(self, &K::KIND, scope)
    }

    /// Watches until `check` returns `Ok`; its `Err` says what is still missing. The server need not be up yet.
    ///
    /// `what` completes "waiting for", as in "3 nodes to be Ready".
    pub async fn wait_for<T>(
        &self,
        kind: &Kind,
        scope: &ListScope,
        timeout: Duration,
        what: &str,
        check: impl FnMut(&[Value]) -> Result<T, String>,
    ) -> Result<T> {
        self.wait_on(self.watch(kind, scope), timeout, what, check).await
    }

    /// Like [`Api::wait_for`], for typed objects. They are sorted by namespace and name.
    pub async fn wait_for_typed<K: TypedObject, T>(
        &self,
        scope: &ListScope,
        timeout: Duration,
        what: &str,
        check: impl FnMut(&[K]) -> Result<T, String>,
    ) -> Result<T> {
        self.wait_on(self.watch_typed(scope), timeout, what, check).await
    }

    async fn wait_on<K: DeserializeOwned, T>(
        &self,
        mut watch: Watch<K>,
        timeout: Duration,
        what: &str,
        mut check: impl FnMut(&[K]) -> Result<T, String>,
    ) -> Result<T> {
        let waiting = self.waiting();
        let mut pending = None;
        let mut last_seen = format!("no answer from the API server at {}", self.server);
        let watching = async {
            loop {
                last_seen = match watch.next().await.map(&mut check) {
                    Ok(Ok(done)) => return done,
                    Ok(Err(reason)) => pending.insert(reason).clone(),
                    Err(error) => match &pending {
                        Some(reason) => format!("{reason}; then {error:#}"),
                        None => format!("{error:#}"),
                    },
                };
                waiting.report(&last_seen);
            }
        };
        if let Ok(done) = time::timeout(timeout, watching).await {
            return Ok(done);
        }
        bail!("gave up after {timeout:.0?} waiting for {what}: {last_seen}")
    }
}
