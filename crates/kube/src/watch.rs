//! Follows a set of objects, and waits for it to reach a state.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use http::Method;
use http_body_util::BodyExt;
use kube::client::Body;
use serde_json::Value;
use tokio::time::{Instant, sleep, timeout};

use crate::api::pause;
use crate::kind::escape;
use crate::object::{name, namespace, text};
use crate::{Api, Kind, Refusal, Scope};

/// The server is asked to end each watch after this long. One that stays quiet for longer is dead.
const WATCH_SECONDS: u64 = 50;
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS + 10);

/// The current objects of a scope, kept up to date across restarts of the API server.
pub struct Watch {
    api: Api,
    kind: Kind,
    scope: Scope,
    /// Sorted by namespace and name.
    objects: Vec<Value>,
    /// Where to resume; `None` when the objects must be listed first.
    version: Option<String>,
    events: Option<Body>,
    unread: Vec<u8>,
    /// Since when no connection has brought an event.
    fruitless_since: Option<Instant>,
}

impl Watch {
    /// The whole set, sorted by namespace and name: at once on the first call, and then whenever it may have changed.
    ///
    /// An error only reports an interruption: call again, and the watch reconnects after a short pause.
    /// Dropping the future loses nothing, so it can be used in `select!`.
    pub async fn next(&mut self) -> Result<&[Value]> {
        let advanced = self.advance().await;
        if advanced.is_err() {
            (self.version, self.events) = (None, None);
        }
        advanced.map(|()| self.objects.as_slice())
    }

    async fn advance(&mut self) -> Result<()> {
        loop {
            let Some(events) = &mut self.events else {
                if let Some(since) = self.fruitless_since {
                    sleep(pause(since)).await;
                }
                match self.version.clone() {
                    None => return self.list().await,
                    Some(version) => self.connect(&version).await?,
                }
                continue;
            };
            let frame = timeout(SILENCE, events.frame()).await.map_err(|late| self.api.unreachable(&late))?;
            match frame.transpose().map_err(|error| self.api.unreachable(&error))? {
                Some(frame) => self.unread.extend(frame.data_ref().into_iter().flatten()),
                None => self.events = None,
            }
            if self.take_events()? {
                return Ok(());
            }
        }
    }

    async fn list(&mut self) -> Result<()> {
        let listed = self.api.list_with_version(&self.kind, &self.scope).await;
        let (mut objects, version) = listed.inspect_err(|_| self.note_fruitless())?;
        objects.sort_by(|a, b| key(a).cmp(&key(b)));
        (self.objects, self.version) = (objects, Some(version));
        Ok(())
    }

    async fn connect(&mut self, version: &str) -> Result<()> {
        let url = format!(
            "{}&watch=true&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            self.scope.url(&self.kind),
            escape(version),
        );
        let response = timeout(SILENCE, self.api.open(Method::GET, &url, None)).await;
        self.note_fruitless();
        let response = response.unwrap_or_else(|late| Err(self.api.unreachable(&late)));
        self.events = Some(response.with_context(|| format!("cannot watch {}", self.kind.plural))?.into_body());
        self.unread.clear();
        Ok(())
    }

    fn note_fruitless(&mut self) {
        self.fruitless_since.get_or_insert_with(Instant::now);
    }

    /// Takes in every complete line received, and says whether the set changed.
    fn take_events(&mut self) -> Result<bool> {
        let mut changed = false;
        while let Some(end) = self.unread.iter().position(|&byte| byte == b'\n') {
            let mut event: Value = serde_json::from_slice(&self.unread[..end]).context("a watch event is not JSON")?;
            self.unread.drain(..=end);
            let object = event.get_mut("object").map(Value::take).unwrap_or_default();
            let change = text(&event["type"]);
            if change == "ERROR" {
                let code = object["code"].as_u64().and_then(|code| code.try_into().ok()).unwrap_or(500);
                return Err(Refusal::from_status(code, &object).into());
            }
            self.fruitless_since = None;
            self.version = Some(text(&object["metadata"]["resourceVersion"]).to_owned());
            match (change, self.objects.binary_search_by(|known| key(known).cmp(&key(&object)))) {
                ("BOOKMARK", _) | ("DELETED", Err(_)) => continue,
                ("DELETED", Ok(index)) => drop(self.objects.remove(index)),
                (_, Ok(index)) => self.objects[index] = object,
                (_, Err(index)) => self.objects.insert(index, object),
            }
            changed = true;
        }
        Ok(changed)
    }
}

fn key(object: &Value) -> (&str, &str) {
    (namespace(object), name(object))
}

impl Api {
    pub fn watch(&self, kind: &Kind, scope: &Scope) -> Watch {
        Watch {
            api: self.with_patience(Duration::ZERO),
            kind: kind.clone(),
            scope: scope.clone(),
            objects: Vec::new(),
            version: None,
            events: None,
            unread: Vec::new(),
            fruitless_since: None,
        }
    }

    /// Watches until `check` returns `Ok`; its `Err` says what is still missing. The server need not be up yet.
    ///
    /// `what` completes "waiting for", as in "3 nodes to be Ready".
    pub async fn wait_for<T>(
        &self,
        kind: &Kind,
        scope: &Scope,
        within: Duration,
        what: &str,
        mut check: impl FnMut(&[Value]) -> Result<T, String>,
    ) -> Result<T> {
        let mut watch = self.watch(kind, scope);
        let (mut pending, mut interruption) = (None, None);
        let watching = async {
            loop {
                match watch.next().await.map(&mut check) {
                    Ok(Ok(done)) => return done,
                    Ok(Err(reason)) => (pending, interruption) = (Some(reason), None),
                    Err(error) => interruption = Some(error),
                }
            }
        };
        if let Ok(done) = timeout(within, watching).await {
            return Ok(done);
        }
        let last_seen = match (pending, interruption) {
            (Some(reason), None) => reason,
            (Some(reason), Some(error)) => format!("{reason}; then {error:#}"),
            (None, Some(error)) => format!("{error:#}"),
            (None, None) => format!("no answer from the API server at {}", self.server),
        };
        bail!("gave up after {within:.0?} waiting for {what}: {last_seen}")
    }
}
