//! Server-side apply, stage by stage.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use keelyard_kube::object::{condition, is_being_deleted, is_condition_true, text};
use keelyard_kube::{Kind, ListScope, StatusError, WriteMode, is_transient, unreachable_webhook};
use keelyard_poll::Poller;
use serde_json::Value;
use tokio::time::Instant;

use crate::desired::{ApplyStage, DesiredObject};
use crate::diff::changed_fields;
use crate::errors::{all_or_errors, explain, lacks_namespace, unknown_kind};
use crate::immutable::{needs_replacing, recreate_strategy_step};
use crate::inventory::Inventory;
use crate::kinds::{is_built_in_group, served};
use crate::restart::add_restarts;
use crate::snapshot::AddonSnapshot;
use crate::{Addon, AddonManager, FIELD_MANAGER, ObjectAction, ObjectChange, ObjectRef};

/// The server validates against a CRD's old schema for a moment after storing the new one.
const SCHEMA_LAG: Duration = Duration::from_secs(3);

enum ApplyError {
    Transient(Error),
    Fatal(Error),
}

impl From<Error> for ApplyError {
    fn from(error: Error) -> Self {
        // The namespace may still be terminating, or a controller may not have created the pod's service account yet.
        let is_early = StatusError::of(&error).is_some_and(|status| {
            status.code == 409
                || ["being terminated", "error looking up service account"]
                    .iter()
                    .any(|phrase| status.message.contains(phrase))
        });
        let is_retryable = is_early || is_transient(&error) || unreachable_webhook(&error).is_some();
        if is_retryable { Self::Transient(error) } else { Self::Fatal(error) }
    }
}

impl AddonManager {
    /// Makes the cluster hold these add-ons' objects, and returns what changed. It neither prunes nor awaits rollouts.
    ///
    /// It needs no node, so it defers every add-on that has to wait for pods to [`AddonManager::apply_in_order`].
    /// An object that would not change is not written.
    /// For up to `timeout`, it retries an object whose webhook, aggregated API or operator-created CRD is not up yet.
    pub async fn apply(&self, addons: &[Addon], timeout: Duration) -> Result<Vec<ObjectChange>> {
        let mut snapshot = self.observe(addons).await?;
        let deferred = snapshot.deferred(addons);
        if deferred.is_empty() {
            return self.apply_objects(addons, snapshot, timeout).await;
        }
        let (later, now): (Vec<_>, Vec<_>) =
            addons.iter().cloned().partition(|addon| deferred.contains(addon.name.as_str()));
        // Other add-ons may have objects in these namespaces.
        let mut changes = self.create_missing(&mut snapshot, &later, |id| id.is(&Kind::NAMESPACE), timeout).await?;
        changes.extend(self.apply_objects(&now, self.observe(&now).await?, timeout).await?);
        Ok(changes)
    }

    /// Records these add-ons' objects as pending in their inventories, and creates the selected objects that do not
    /// exist.
    pub(crate) async fn create_missing(
        &self,
        snapshot: &mut AddonSnapshot,
        addons: &[Addon],
        include: fn(&ObjectRef) -> bool,
        timeout: Duration,
    ) -> Result<Vec<ObjectChange>> {
        let pending = snapshot.during_apply(addons);
        self.record_with_retries(snapshot, &pending, timeout).await?;
        let mut missing = Vec::new();
        for desired in &snapshot.desired {
            if !include(&desired.id) || addons.iter().all(|addon| !desired.addons.contains(&addon.name)) {
                continue;
            }
            if self.live(&desired.id).await?.is_none_or(|live| is_being_deleted(&live)) {
                missing.push(desired.clone());
            }
        }
        let mut changes = Vec::new();
        self.apply_stages(&missing, timeout, &mut changes).await?;
        Ok(changes)
    }

    /// Applies all desired objects of a snapshot of these add-ons, with no regard for hooks or dependencies.
    pub(crate) async fn apply_objects(
        &self,
        addons: &[Addon],
        mut snapshot: AddonSnapshot,
        timeout: Duration,
    ) -> Result<Vec<ObjectChange>> {
        self.flag_restarts(&mut snapshot).await?;
        let mut unfinished = snapshot.during_apply(addons);
        self.record_with_retries(&mut snapshot, &unfinished, timeout).await?;

        let mut changes = Vec::new();
        let extensions = snapshot.desired.partition_point(|desired| desired.stage() < ApplyStage::Extensions);
        self.apply_stages(&snapshot.desired[..extensions], timeout, &mut changes).await?;
        for workload in add_restarts(&snapshot, &mut changes) {
            self.restart(workload).await?;
        }
        // The inventories are completed now, because a webhook that is about to be registered could block that.
        let finished = snapshot.after_apply(addons);
        self.record_with_retries(&mut snapshot, &finished, timeout).await?;

        let remaining = async {
            self.await_backends(&snapshot.desired, timeout).await?;
            self.apply_stages(&snapshot.desired[extensions..], timeout, &mut changes).await
        };
        if let Err(error) = remaining.await {
            for inventory in &mut unfinished {
                inventory.needs_restart = false;
            }
            // The failure of the apply is the one to report, and the next apply corrects the inventories anyway.
            let _ = snapshot.record(&self.api.with_retry_timeout(Duration::ZERO), &unfinished).await;
            return Err(error);
        }
        Ok(changes)
    }

    async fn apply_stages(
        &self,
        desired: &[DesiredObject],
        timeout: Duration,
        changes: &mut Vec<ObjectChange>,
    ) -> Result<()> {
        for stage in desired.chunk_by(|a, b| a.stage() == b.stage()).collect::<Vec<_>>() {
            let schema_changed = stage[0].stage() == ApplyStage::CustomResources
                && changes.iter().any(|change| change.object.is(&Kind::CUSTOM_RESOURCE_DEFINITION));
            let schema_lag = if schema_changed { SCHEMA_LAG } else { Duration::ZERO };
            let deadline = Instant::now() + timeout;
            let applied =
                join_all(stage.iter().map(|desired| self.apply_with_retries(desired, deadline, schema_lag))).await;
            changes.extend(all_or_errors(applied)?.into_iter().flatten());
        }
        Ok(())
    }

    async fn record_with_retries(
        &self,
        snapshot: &mut AddonSnapshot,
        inventories: &[Inventory],
        timeout: Duration,
    ) -> Result<()> {
        let api = self.api.without_webhook_retries();
        let mut poller = retry_poller().with_timeout(timeout);
        let waiting = self.api.waiting();
        while let Err(error) = snapshot.record(&api, inventories).await {
            // A new API server creates kube-system a moment after it starts to answer.
            let is_retryable = lacks_namespace(&error) || is_transient(&error) || unreachable_webhook(&error).is_some();
            if !is_retryable || poller.has_timed_out() {
                return Err(error);
            }
            waiting.report(&format!("{error:#}"));
            poller.wait().await;
        }
        Ok(())
    }

    pub(crate) async fn apply_with_retries(
        &self,
        desired: &DesiredObject,
        deadline: Instant,
        schema_lag: Duration,
    ) -> Result<Option<ObjectChange>, String> {
        // This loop waits for webhooks itself, against the caller's deadline.
        let manager = Self::new(self.api.without_webhook_retries());
        let mut poller = retry_poller();
        let waiting = self.api.waiting();
        let mut replaced = None;
        loop {
            match manager.try_to_apply(desired, deadline, &mut replaced).await {
                Ok(change) => return Ok(replaced.or(change)),
                Err(ApplyError::Fatal(error)) if poller.elapsed() >= schema_lag => {
                    return Err(explain(desired, &error));
                }
                Err(ApplyError::Transient(error)) if Instant::now() >= deadline => {
                    let context = format!("gave up after {:.0?}", poller.elapsed());
                    return Err(explain(desired, &error.context(context)));
                }
                Err(ApplyError::Fatal(error) | ApplyError::Transient(error)) => {
                    waiting.report(&explain(desired, &error));
                    poller.wait().await;
                }
            }
        }
    }

    async fn try_to_apply(
        &self,
        desired: &DesiredObject,
        deadline: Instant,
        replaced: &mut Option<ObjectChange>,
    ) -> Result<Option<ObjectChange>, ApplyError> {
        if desired.has_completed {
            return Ok(None);
        }
        let id = &desired.id;
        let Some(kind) = served(&self.api, id).await? else {
            let error = unknown_kind(desired);
            // Only a custom kind can still appear.
            return Err(if is_built_in_group(id) { ApplyError::Fatal(error) } else { ApplyError::Transient(error) });
        };
        let live = self.api.get(&kind, &id.namespace, &id.name).await?;
        if live.as_ref().is_some_and(is_being_deleted) {
            return Err(ApplyError::Transient(anyhow!("{id} is still being deleted; look at its finalizers")));
        }

        if let Some(live) = &live
            && let Ok(preview) = self.preview_update(desired, live.clone()).await
        {
            let Some(change) = preview.change else {
                self.await_established(id, live, deadline).await?;
                return Ok(None);
            };
            if change.action == ObjectAction::Replace {
                self.api.delete_if_same_uid(live).await?;
                *replaced = Some(change);
                return Err(ApplyError::Transient(anyhow!("{id} is being replaced")));
            }
        }

        let body = desired.body(live.as_ref());
        if let Some(step) = live.as_ref().and_then(|live| recreate_strategy_step(desired, live)) {
            self.api.apply(&step, FIELD_MANAGER, WriteMode::Persist).await?;
        }
        let applied = match self.api.apply(&body, FIELD_MANAGER, WriteMode::Persist).await {
            // The server creates the `default` namespace itself, just after it starts.
            Err(error) if lacks_namespace(&error) && id.namespace == "default" => {
                return Err(ApplyError::Transient(error));
            }
            // The dry run did not show that the object must be replaced, but the next attempt's will.
            Err(error) if live.as_ref().is_some_and(|live| needs_replacing(desired, live, &error)) => {
                return Err(ApplyError::Transient(error));
            }
            applied => applied?,
        };
        self.await_established(id, &applied, deadline).await?;

        let Some(live) = live else { return Ok(Some(desired.change(ObjectAction::Create, Vec::new()))) };
        let fields = changed_fields(&live, &applied);
        Ok(desired.change_if_any(ObjectAction::Update, fields))
    }

    /// Returns at once for an object that is not a CustomResourceDefinition.
    async fn await_established(&self, id: &ObjectRef, stored: &Value, deadline: Instant) -> Result<()> {
        if !id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) || is_condition_true(stored, "Established") {
            return Ok(());
        }
        let timeout = deadline.saturating_duration_since(Instant::now());
        let scope = ListScope::all().named(&id.name);
        let what = format!("{id} to be established");
        let established = |found: &[Value]| match found.first() {
            Some(crd) if is_condition_true(crd, "Established") => Ok(()),
            Some(crd) => {
                let status = condition(crd, "NamesAccepted").map_or("no status", |names| text(&names["message"]));
                Err(format!("{} is not established: {status}", id.name))
            }
            None => Err("it was deleted".to_owned()),
        };
        self.api.wait_for(&Kind::CUSTOM_RESOURCE_DEFINITION, &scope, timeout, &what, established).await
    }
}

fn retry_poller() -> Poller {
    Poller::proportional(10, Duration::from_millis(20), Duration::from_secs(1))
}
