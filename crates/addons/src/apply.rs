//! Server-side apply, stage by stage.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use keelyard_kube::object::{condition, holds, is_being_deleted, text};
use keelyard_kube::{Kind, Refusal, Scope, Write, is_transient, unreachable_webhook};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::diff::changed_fields;
use crate::failure::{all_or_errors, explain, is_immutable, lacks_namespace, unknown_kind};
use crate::inventory::Inventory;
use crate::kinds::{is_built_in_group, served};
use crate::restart::add_restarts;
use crate::survey::Survey;
use crate::wanted::{Stage, Wanted, is_marked};
use crate::{Action, Addon, Change, FIELD_MANAGER, Manager, ObjectRef};

/// The server validates against a CRD's old schema for a moment after storing the new one.
const SCHEMA_LAG: Duration = Duration::from_secs(3);

enum Failure {
    NotYet(Error),
    Fatal(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        // A namespace that is still terminating, or a pod's service account that a controller has yet to make.
        let is_early = Refusal::of(&error).is_some_and(|no| {
            no.code == 409
                || ["being terminated", "error looking up service account"]
                    .iter()
                    .any(|words| no.message.contains(words))
        });
        let may_pass = is_early || is_transient(&error) || unreachable_webhook(&error).is_some();
        if may_pass { Self::NotYet(error) } else { Self::Fatal(error) }
    }
}

impl Manager {
    /// Makes the cluster hold these add-ons' objects, and returns what changed. It neither prunes nor awaits rollouts.
    ///
    /// It needs no node, so it defers every add-on that has to wait for pods to [`Manager::apply_in_order`].
    /// An object that would not change is not written.
    /// For up to `within`, it retries an object whose webhook, aggregated API or operator-made CRD is not up yet.
    pub async fn apply(&self, addons: &[Addon], within: Duration) -> Result<Vec<Change>> {
        let mut survey = self.survey(addons).await?;
        let deferred = survey.deferred(addons);
        if deferred.is_empty() {
            return self.apply_objects(addons, survey, within).await;
        }
        let (later, now): (Vec<_>, Vec<_>) =
            addons.iter().cloned().partition(|addon| deferred.contains(addon.name.as_str()));
        // Other add-ons may have objects in these namespaces.
        let mut changes = self.create_missing(&mut survey, &later, |id| id.is(&Kind::NAMESPACE), within).await?;
        changes.extend(self.apply_objects(&now, self.survey(&now).await?, within).await?);
        Ok(changes)
    }

    /// Announces these add-ons in their inventories, and makes those of the chosen objects that do not exist.
    pub(crate) async fn create_missing(
        &self,
        survey: &mut Survey,
        addons: &[Addon],
        is_chosen: fn(&ObjectRef) -> bool,
        within: Duration,
    ) -> Result<Vec<Change>> {
        let announced = survey.during_apply(addons);
        self.record_within(survey, &announced, within).await?;
        let mut missing = Vec::new();
        for wanted in &survey.wanted {
            if !is_chosen(&wanted.id) || addons.iter().all(|addon| !wanted.addons.contains(&addon.name)) {
                continue;
            }
            if self.live(&wanted.id).await?.is_none_or(|live| is_being_deleted(&live)) {
                missing.push(wanted.clone());
            }
        }
        let mut changes = Vec::new();
        self.apply_stages(&missing, within, &mut changes).await?;
        Ok(changes)
    }

    /// Applies all that a survey of these add-ons wants, with no regard for hooks or dependencies.
    pub(crate) async fn apply_objects(
        &self,
        addons: &[Addon],
        mut survey: Survey,
        within: Duration,
    ) -> Result<Vec<Change>> {
        self.note_restarts(&mut survey).await?;
        let mut unfinished = survey.during_apply(addons);
        self.record_within(&mut survey, &unfinished, within).await?;

        let mut changes = Vec::new();
        let extensions = survey.wanted.partition_point(|wanted| wanted.stage() < Stage::Extensions);
        self.apply_stages(&survey.wanted[..extensions], within, &mut changes).await?;
        for workload in add_restarts(&survey, &mut changes) {
            self.restart(workload).await?;
        }
        // The inventories are completed now, because a webhook that is about to be registered could block that.
        let finished = survey.after_apply(addons);
        self.record_within(&mut survey, &finished, within).await?;

        let remaining = async {
            self.await_backends(&survey.wanted, within).await?;
            self.apply_stages(&survey.wanted[extensions..], within, &mut changes).await
        };
        if let Err(error) = remaining.await {
            unfinished.iter_mut().for_each(|inventory| inventory.needs_restart = false);
            // The failure of the apply is the one to report, and the next apply corrects the inventories anyway.
            let _ = survey.record(&self.api.with_retries_for(Duration::ZERO), &unfinished).await;
            return Err(error);
        }
        Ok(changes)
    }

    async fn apply_stages(&self, wanted: &[Wanted], within: Duration, changes: &mut Vec<Change>) -> Result<()> {
        for stage in wanted.chunk_by(|a, b| a.stage() == b.stage()).collect::<Vec<_>>() {
            let schema_changed = stage[0].stage() == Stage::CustomResources
                && changes.iter().any(|change| change.object.is(&Kind::CUSTOM_RESOURCE_DEFINITION));
            let lag = if schema_changed { SCHEMA_LAG } else { Duration::ZERO };
            let deadline = Instant::now() + within;
            let applied = join_all(stage.iter().map(|wanted| self.apply_by(wanted, deadline, lag))).await;
            changes.extend(all_or_errors(applied)?.into_iter().flatten());
        }
        Ok(())
    }

    async fn record_within(&self, survey: &mut Survey, inventories: &[Inventory], within: Duration) -> Result<()> {
        let api = self.api.without_webhook_retries();
        let started = Instant::now();
        let waiting = self.api.waiting();
        while let Err(error) = survey.record(&api, inventories).await {
            // A new API server makes kube-system a moment after it starts to answer.
            let may_pass = lacks_namespace(&error) || is_transient(&error) || unreachable_webhook(&error).is_some();
            if !may_pass || started.elapsed() >= within {
                return Err(error);
            }
            waiting.report(&format!("{error:#}"));
            sleep(retry_delay(started)).await;
        }
        Ok(())
    }

    pub(crate) async fn apply_by(
        &self,
        wanted: &Wanted,
        deadline: Instant,
        lag: Duration,
    ) -> Result<Option<Change>, String> {
        // This loop waits for webhooks itself, against the caller's deadline.
        let manager = Self::new(self.api.without_webhook_retries());
        let started = Instant::now();
        let waiting = self.api.waiting();
        let mut replaced = None;
        loop {
            match manager.try_to_apply(wanted, deadline, &mut replaced).await {
                Ok(change) => return Ok(replaced.or(change)),
                Err(Failure::Fatal(error)) if started.elapsed() >= lag => return Err(explain(wanted, &error)),
                Err(Failure::NotYet(error)) if Instant::now() >= deadline => {
                    let context = format!("gave up after {:.0?}", started.elapsed());
                    return Err(explain(wanted, &error.context(context)));
                }
                Err(Failure::Fatal(error) | Failure::NotYet(error)) => {
                    waiting.report(&explain(wanted, &error));
                    sleep(retry_delay(started)).await;
                }
            }
        }
    }

    async fn try_to_apply(
        &self,
        wanted: &Wanted,
        deadline: Instant,
        replaced: &mut Option<Change>,
    ) -> Result<Option<Change>, Failure> {
        if wanted.has_completed {
            return Ok(None);
        }
        let id = &wanted.id;
        let Some(kind) = served(&self.api, id).await? else {
            let failure = if is_built_in_group(id) { Failure::Fatal } else { Failure::NotYet };
            return Err(failure(unknown_kind(wanted)));
        };
        let live = self.api.get(&kind, &id.namespace, &id.name).await?;
        if live.as_ref().is_some_and(is_being_deleted) {
            return Err(Failure::NotYet(anyhow!("{id} is still being deleted; look at its finalizers")));
        }

        if let Some(live) = &live
            && let Ok(preview) = self.preview_update(wanted, live.clone()).await
        {
            let Some(change) = preview.change else {
                self.await_established(id, live, deadline).await?;
                return Ok(None);
            };
            if change.action == Action::Replace {
                self.api.delete_exactly(live).await?;
                *replaced = Some(change);
                return Err(Failure::NotYet(anyhow!("{id} is being replaced")));
            }
        }

        let body = wanted.body(live.as_ref());
        if let Some(step) = live.as_ref().and_then(|live| step_towards_recreate(wanted, live)) {
            self.api.apply(&step, FIELD_MANAGER, Write::Store).await?;
        }
        let applied = match self.api.apply(&body, FIELD_MANAGER, Write::Store).await {
            // The server makes the `default` namespace itself, just after it starts.
            Err(error) if lacks_namespace(&error) && id.namespace == "default" => return Err(Failure::NotYet(error)),
            // The dry run could not tell this, and the next one will.
            Err(error) if live.as_ref().is_some_and(|live| needs_replacing(wanted, live, &error)) => {
                return Err(Failure::NotYet(error));
            }
            applied => applied?,
        };
        self.await_established(id, &applied, deadline).await?;

        let Some(live) = live else { return Ok(Some(wanted.change(Action::Create, Vec::new()))) };
        let fields = changed_fields(&live, &applied);
        Ok((!fields.is_empty()).then(|| wanted.change(Action::Update, fields)))
    }

    /// Returns at once for an object that is no CustomResourceDefinition.
    async fn await_established(&self, id: &ObjectRef, stored: &Value, deadline: Instant) -> Result<()> {
        if !id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) || holds(stored, "Established") {
            return Ok(());
        }
        let within = deadline.saturating_duration_since(Instant::now());
        let scope = Scope::all().named(&id.name);
        let what = format!("{id} to be established");
        let established = |found: &[Value]| match found.first() {
            Some(crd) if holds(crd, "Established") => Ok(()),
            Some(crd) => {
                let status = condition(crd, "NamesAccepted").map_or("no status", |names| text(&names["message"]));
                Err(format!("{} is not established: {status}", id.name))
            }
            None => Err("it was deleted".to_owned()),
        };
        self.api.wait_for(&Kind::CUSTOM_RESOURCE_DEFINITION, &scope, within, &what, established).await
    }
}

fn retry_delay(started: Instant) -> Duration {
    (started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))
}

/// `Recreate` forbids the rolling-update settings that the server filled in, and apply removes only fields of our own.
/// So a first apply makes them ours, paused, so that no pod is yet replaced by the old strategy.
pub(crate) fn step_towards_recreate(wanted: &Wanted, live: &Value) -> Option<Value> {
    let strategy = &live["spec"]["strategy"];
    let wants_recreate = wanted.id.is(&Kind::DEPLOYMENT) && wanted.object["spec"]["strategy"]["type"] == "Recreate";
    (wants_recreate && strategy["rollingUpdate"].is_object()).then(|| {
        let mut step = wanted.body(Some(live));
        (step["spec"]["strategy"], step["spec"]["paused"]) = (strategy.clone(), Value::Bool(true));
        step
    })
}

/// Most of a Job cannot be changed, and a changed Job is meant to run again.
pub(crate) fn needs_replacing(wanted: &Wanted, live: &Value, error: &Error) -> bool {
    wanted.id.is(&Kind::JOB) && is_marked(live) && is_immutable(error)
}
