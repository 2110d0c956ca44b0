//! Server-side apply, stage by stage.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use keelyard_kube::object::{condition, holds, is_being_deleted, text};
use keelyard_kube::{Kind, Refusal, Scope, Write, is_transient};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::diff::{changed_fields, unmet_fields};
use crate::failure::{all_or_errors, explain, is_immutable, lacks_namespace, unknown_kind};
use crate::kinds::{is_built_in_group, served};
use crate::wanted::{Stage, Wanted, is_marked};
use crate::{Action, Addon, Change, FIELD_MANAGER, Manager};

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
        if is_early || is_transient(&error) { Self::NotYet(error) } else { Self::Fatal(error) }
    }
}

impl Manager {
    /// Makes the cluster hold these add-ons' objects, and returns what changed. It neither prunes nor awaits rollouts.
    ///
    /// For up to `within`, it retries an object whose webhook, aggregated API or operator-made CRD is not up yet.
    pub async fn apply(&self, addons: &[Addon], within: Duration) -> Result<Vec<Change>> {
        let deadline = Instant::now() + within;
        let mut survey = self.survey(addons).await?;
        // Recorded first, so that an interrupted run makes nothing that a later prune does not know.
        while let Err(error) = survey.record(&self.api, addons).await {
            // A new API server makes kube-system a moment after it starts to answer.
            if !(lacks_namespace(&error) || is_transient(&error)) || Instant::now() >= deadline {
                return Err(error);
            }
            sleep(Duration::from_millis(50)).await;
        }

        let mut changes: Vec<Change> = Vec::new();
        for stage in survey.wanted.chunk_by(|a, b| a.stage() == b.stage()) {
            let schema_changed = stage[0].stage() == Stage::CustomResources
                && changes.iter().any(|change| change.object.is(&Kind::CUSTOM_RESOURCE_DEFINITION));
            let lag = if schema_changed { SCHEMA_LAG } else { Duration::ZERO };
            let applied = join_all(stage.iter().map(|wanted| self.apply_by(wanted, deadline, lag))).await;
            changes.extend(all_or_errors(applied)?.into_iter().flatten());
        }
        Ok(changes)
    }

    async fn apply_by(&self, wanted: &Wanted, deadline: Instant, lag: Duration) -> Result<Option<Change>, String> {
        // This loop does the retrying, against the caller's deadline.
        let impatient = Self::new(self.api.with_retries_for(Duration::ZERO));
        let (started, mut replaced) = (Instant::now(), None);
        loop {
            match impatient.try_to_apply(wanted, deadline, &mut replaced).await {
                Ok(change) => return Ok(replaced.or(change)),
                Err(Failure::Fatal(error)) if started.elapsed() >= lag => return Err(explain(wanted, &error)),
                Err(Failure::NotYet(error)) if Instant::now() >= deadline => {
                    let context = format!("gave up after {:.0?}", started.elapsed());
                    return Err(explain(wanted, &error.context(context)));
                }
                Err(_) => {
                    sleep((started.elapsed() / 10).clamp(Duration::from_millis(20), Duration::from_secs(1))).await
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
        let id = &wanted.id;
        let Some(kind) = served(&self.api, id).await? else {
            let failure = if is_built_in_group(id) { Failure::Fatal } else { Failure::NotYet };
            return Err(failure(unknown_kind(wanted)));
        };
        let live = self.api.get(&kind, &id.namespace, &id.name).await?;
        if live.as_ref().is_some_and(is_being_deleted) {
            return Err(Failure::NotYet(anyhow!("{id} is still being deleted; look at its finalizers")));
        }

        let body = wanted.body(live.as_ref());
        if let Some(step) = live.as_ref().and_then(|live| step_towards_recreate(wanted, live)) {
            self.api.apply(&step, FIELD_MANAGER, Write::Store).await?;
        }
        let applied = match (self.api.apply(&body, FIELD_MANAGER, Write::Store).await, &live) {
            (Err(error), Some(live)) if needs_replacing(wanted, live, &error) => {
                self.api.delete_exactly(live).await?;
                *replaced = Some(wanted.change(Action::Replace, unmet_fields(live, &body)));
                return Err(Failure::NotYet(error));
            }
            // The server makes the `default` namespace itself, just after it starts.
            (Err(error), _) if lacks_namespace(&error) && id.namespace == "default" => {
                return Err(Failure::NotYet(error));
            }
            (applied, _) => applied?,
        };
        if id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) && !holds(&applied, "Established") {
            self.await_established(&id.name, deadline).await?;
        }

        let Some(live) = live else { return Ok(Some(wanted.change(Action::Create, Vec::new()))) };
        let fields = changed_fields(&live, &applied);
        Ok((!fields.is_empty()).then(|| wanted.change(Action::Update, fields)))
    }

    async fn await_established(&self, name: &str, deadline: Instant) -> Result<()> {
        let within = deadline.saturating_duration_since(Instant::now());
        let (scope, what) = (Scope::all().named(name), format!("CustomResourceDefinition {name} to be established"));
        let established = |found: &[Value]| match found.first() {
            Some(crd) if holds(crd, "Established") => Ok(()),
            Some(crd) => {
                Err(condition(crd, "NamesAccepted").map_or("no status", |names| text(&names["message"])).into())
            }
            None => Err("it was deleted".to_owned()),
        };
        self.api.wait_for(&Kind::CUSTOM_RESOURCE_DEFINITION, &scope, within, &what, established).await
    }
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

pub(crate) fn needs_replacing(wanted: &Wanted, live: &Value, error: &Error) -> bool {
    wanted.is_rerun_when_changed() && is_marked(live) && is_immutable(error)
}
