//! Finds admission webhooks that cannot be called, by sending dry-run writes.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Result, bail};
use futures::future::join_all;
use http::Method;
use keelyard_poll::Poller;
use serde_json::{Value, json};

use crate::api::{JSON, MERGE_PATCH};
use crate::object::{items, name};
use crate::{Api, Kind, ListScope, StatusError, is_transient, unreachable_webhook};

/// The kinds that an upgrade writes.
const PROBED_KINDS: [Kind; 6] =
    [Kind::CONFIG_MAP, Kind::SECRET, Kind::DEPLOYMENT, Kind::DAEMON_SET, Kind::POD, Kind::NODE];
const PROBE_NAME: &str = "keelyard-webhook-check";
/// An API server keeps calling a webhook for a moment after its configuration was changed or deleted.
const CONFIGURATION_LAG: Duration = Duration::from_secs(3);

impl Api {
    /// Fails if a webhook that an upgrade's writes need cannot be called. A webhook that denies a write counts as
    /// working.
    pub async fn check_webhooks(&self) -> Result<()> {
        let mut poller = Poller::every(Duration::from_millis(500)).with_timeout(CONFIGURATION_LAG);
        let mut unreachable = self.unreachable_webhooks("kube-system").await?;
        while !unreachable.is_empty() && !poller.has_timed_out() {
            poller.wait().await;
            unreachable = self.unreachable_webhooks("kube-system").await?;
        }
        if unreachable.is_empty() {
            return Ok(());
        }
        let mut lines = Vec::new();
        for (webhook, cause) in &unreachable {
            let removal = match self.configuration_of(webhook).await? {
                Some(configuration) => format!("run `kubectl delete {configuration}`"),
                None => "delete its configuration".to_owned(),
            };
            lines.push(format!(
                "the admission webhook {webhook} cannot be called, so writes to the cluster would fail: {cause}\n  \
                 Repair its backend, set its failurePolicy to Ignore, or {removal}. \
                 If it belongs to an add-on, make that change in the spec."
            ));
        }
        bail!("{}", lines.join("\n"))
    }

    /// The webhooks that block writes of Nodes, or of a namespace's workloads, ConfigMaps and Secrets. The keys are the
    /// webhooks' names, and the values are the server's messages.
    pub async fn unreachable_webhooks(&self, namespace: &str) -> Result<BTreeMap<String, String>> {
        let api = self.without_webhook_retries();
        let kinds = PROBED_KINDS;
        let (creates, updates) = tokio::join!(
            join_all(kinds.iter().map(|kind| api.dry_run_create(kind, namespace))),
            join_all(kinds.iter().map(|kind| api.dry_run_update(kind, namespace))),
        );
        let mut unreachable = BTreeMap::new();
        for error in creates.into_iter().chain(updates).filter_map(Result::err) {
            if let Some(webhook) = unreachable_webhook(&error) {
                unreachable.insert(webhook.to_owned(), error.to_string());
            } else if is_transient(&error) || StatusError::of(&error).is_none() {
                return Err(error.context("cannot check the admission webhooks"));
            }
        }
        Ok(unreachable)
    }

    async fn dry_run_create(&self, kind: &Kind, namespace: &str) -> Result<()> {
        let url = format!("{}?dryRun=All", kind.collection_path(namespace));
        self.json(Method::POST, &url, Some((JSON, &probe_object(kind)))).await.map(drop)
    }

    /// A webhook may be registered for updates only, and an empty patch of any object reaches it.
    async fn dry_run_update(&self, kind: &Kind, namespace: &str) -> Result<()> {
        let page = self.json(Method::GET, &format!("{}?limit=1", kind.collection_path(namespace)), None).await?;
        let Some(object) = items(&page["items"]).first() else { return Ok(()) };
        let url = format!("{}?dryRun=All", kind.object_path(namespace, name(object))?);
        self.json(Method::PATCH, &url, Some((MERGE_PATCH, &json!({})))).await.map(drop)
    }

    /// The kind and name of the configuration that has this webhook, as `kubectl` takes them.
    async fn configuration_of(&self, webhook: &str) -> Result<Option<String>> {
        for kind in [Kind::MUTATING_WEBHOOK_CONFIGURATION, Kind::VALIDATING_WEBHOOK_CONFIGURATION] {
            for configuration in self.list(&kind, &ListScope::all()).await? {
                if items(&configuration["webhooks"]).iter().any(|entry| entry["name"] == webhook) {
                    return Ok(Some(format!("{} {}", kind.kind.to_lowercase(), name(&configuration))));
                }
            }
        }
        Ok(None)
    }
}

/// A minimal valid object of this kind. An invalid one would never reach the validating webhooks.
fn probe_object(kind: &Kind) -> Value {
    let mut object = json!({"apiVersion": kind.api_version, "kind": kind.kind, "metadata": {"name": PROBE_NAME}});
    let pod = json!({"containers": [{"name": "check", "image": "check"}]});
    if *kind == Kind::POD {
        object["spec"] = pod;
    } else if *kind == Kind::DEPLOYMENT || *kind == Kind::DAEMON_SET {
        let labels = json!({"app": PROBE_NAME});
        object["spec"] =
            json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    }
    object
}
