//! Asks the server what an apply would do, without storing anything.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use keelyard_kube::object::{is_being_deleted, text};
use keelyard_kube::{Kind, Refusal, Write, is_transient, unreachable_webhook};
use serde_json::{Value, json};

use crate::apply::{needs_replacing, step_towards_recreate};
use crate::diff::{changed_fields, unmet_fields};
use crate::failure::{all_or_errors, explain, is_immutable, is_malformed, lacks_namespace, unknown_kind};
use crate::jobs::must_run_again;
use crate::kinds::{is_built_in_group, served};
use crate::release::Transition;
use crate::restart::add_restarts;
use crate::verdicts::Verdicts;
use crate::wanted::{Stage, Wanted};
use crate::webhooks::{EarlyUpdate, is_webhook_configuration};
use crate::{Action, Addon, Change, FIELD_MANAGER, Kept, Manager, ObjectRef};

/// How often to look again at an object that a controller changed between the read and the dry run.
const REREADS: usize = 3;

/// The outcome of validating an add-on in which nothing was found wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DryRun {
    /// How many objects passed strict validation.
    pub accepted: usize,
    /// Objects that the server could not judge before the rest of the add-on exists, and why.
    pub unchecked: Vec<(ObjectRef, String)>,
}

/// What applying and pruning would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Planned {
    pub changes: Vec<Change>,
    pub kept: Vec<Kept>,
    changes_inventories: bool,
}

impl Planned {
    /// Whether [`Manager::apply`] and [`Manager::prune`] would write nothing, not even an inventory.
    pub fn is_settled(&self) -> bool {
        self.changes.is_empty() && !self.changes_inventories
    }

    /// Leaves out what [`Manager::prune`] would do.
    pub fn leave_out_pruning(&mut self) {
        self.changes.retain(|change| match change.action {
            Action::Delete => false,
            Action::RunHook(event) => !event.is_of_delete(),
            Action::Create | Action::Update | Action::Replace => true,
        });
        self.kept.clear();
    }

    /// Whether a webhook configuration that exists is changed or deleted, which [`Manager::update_webhooks`] does first.
    pub fn changes_webhooks(&self) -> bool {
        let existing = self.changes.iter().filter(|change| matches!(change.action, Action::Update | Action::Delete));
        existing.map(|change| &change.object).any(is_webhook_configuration)
    }
}

/// A plan, with what it takes to carry out its first part.
pub(crate) struct Examined {
    planned: Planned,
    pub verdicts: Verdicts,
    pub early_updates: Vec<EarlyUpdate>,
    /// The add-ons that must stay as they are until their pre-hooks have succeeded.
    pub held_by_hooks: BTreeSet<String>,
    /// The names of the webhooks that failed a dry run.
    pub unreachable: BTreeSet<String>,
}

/// What an apply would do to one object.
pub(crate) struct Preview {
    pub change: Option<Change>,
    /// The webhook that could not be called, so that the change is an estimate.
    blocked_by: Option<String>,
}

impl From<Option<Change>> for Preview {
    fn from(change: Option<Change>) -> Self {
        Self { change, blocked_by: None }
    }
}

impl Manager {
    /// What applying and pruning with this whole list would do, drift included.
    ///
    /// It fails, with every reason at once, if the server would refuse an object.
    pub async fn plan(&self, addons: &[Addon]) -> Result<Planned> {
        Ok(self.examine(addons).await?.planned)
    }

    pub(crate) async fn examine(&self, addons: &[Addon]) -> Result<Examined> {
        let mut survey = self.survey(addons).await?;
        self.note_restarts(&mut survey).await?;
        let (previews, verdicts) = tokio::join!(self.preview_all(&survey.wanted), self.judge_dropped(&survey));
        let verdicts = verdicts?;

        let mut changes = Vec::new();
        let mut unreachable = self.validate_hooks(&survey.transitions).await?;
        for preview in previews? {
            changes.extend(preview.change);
            unreachable.extend(preview.blocked_by);
        }
        add_restarts(&survey, &mut changes);
        let held = survey.transitions.iter().filter(|transition| !transition.due_pre_hooks().is_empty());
        let held_by_hooks: BTreeSet<_> = held.map(|transition| transition.addon.clone()).collect();
        let mut early_updates = self.plan_early_updates(&survey.wanted, &changes, unreachable.clone()).await?;
        early_updates.retain(|update| update.goes_before_hooks() || !held_by_hooks.contains(&update.addon));
        for update in &early_updates {
            update.add_to(&mut changes);
        }

        let pruned = verdicts.summary();
        let transitions = [survey.transitions.clone(), survey.removals()?].concat();
        let pre_hooks = transitions.iter().flat_map(Transition::pre_changes);
        let post_hooks = transitions.iter().flat_map(Transition::post_changes);
        let changes = pre_hooks.chain(changes).chain(pruned.changes).chain(post_hooks).collect();
        let changes_inventories = !survey.is_recorded(addons) || !verdicts.inventory_changes(&survey).is_empty();
        let planned = Planned { changes, kept: pruned.kept, changes_inventories };
        Ok(Examined { planned, verdicts, early_updates, held_by_hooks, unreachable })
    }

    /// Has the server validate the hooks that are due, and returns the webhooks that it could not call for them.
    async fn validate_hooks(&self, transitions: &[Transition]) -> Result<BTreeSet<String>> {
        let due = transitions.iter().flat_map(|one| [one.due_pre_hooks(), one.due_post_hooks()].concat());
        let due: Vec<_> = due.map(|hook| &hook.wanted).collect();
        let results = join_all(due.iter().map(|hook| self.validate(hook)).collect::<Vec<_>>()).await;
        let results = due.into_iter().zip(results).map(|(hook, result)| match result {
            Ok(obstacle) => Ok(obstacle.as_ref().and_then(unreachable_webhook).map(str::to_owned)),
            // The object of its last run is still there, and will be deleted first.
            Err(error) if is_immutable(&error) => Ok(None),
            Err(error) => Err(explain(hook, &error)),
        });
        Ok(all_or_errors(results)?.into_iter().flatten().collect())
    }

    pub(crate) async fn preview_all(&self, wanted: &[Wanted]) -> Result<Vec<Preview>> {
        let previews = join_all(wanted.iter().map(|wanted| self.preview(wanted))).await;
        let is_unchanged = |preview: &Result<Preview>| preview.as_ref().is_ok_and(|preview| preview.change.is_none());
        let changed_groups: Vec<_> = (wanted.iter().zip(&previews))
            .filter(|(wanted, preview)| wanted.id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) && !is_unchanged(preview))
            .map(|(crd, _)| text(&crd.object["spec"]["group"]))
            .collect();
        let mut results = Vec::new();
        for (wanted, mut preview) in wanted.iter().zip(previews) {
            let schema_changes =
                wanted.stage() == Stage::CustomResources && changed_groups.contains(&wanted.id.group());
            if preview.is_err() && schema_changes {
                preview = self.live(&wanted.id).await.map(|live| estimate(wanted, live.as_ref()).into());
            }
            results.push(preview.map_err(|error| explain(wanted, &error)));
        }
        all_or_errors(results)
    }

    async fn preview(&self, wanted: &Wanted) -> Result<Preview> {
        if wanted.has_completed {
            return Ok(None.into());
        }
        match self.live(&wanted.id).await?.filter(|live| !is_being_deleted(live)) {
            Some(live) => self.preview_update(wanted, live).await,
            None => {
                let obstacle = self.validate(wanted).await?;
                let blocked_by = obstacle.as_ref().and_then(unreachable_webhook).map(str::to_owned);
                Ok(Preview { change: estimate(wanted, None), blocked_by })
            }
        }
    }

    /// `apply` asks this too, so it writes no object that a plan leaves out.
    pub(crate) async fn preview_update(&self, wanted: &Wanted, mut live: Value) -> Result<Preview> {
        let mut rereads = 0..REREADS;
        loop {
            if step_towards_recreate(wanted, &live).is_some() {
                return Ok(estimate(wanted, Some(&live)).into());
            }
            let body = wanted.body(Some(&live));
            let next = match self.try_out(&body).await {
                Ok(next) => next,
                Err(error) if needs_replacing(wanted, &live, &error) => {
                    return Ok(Some(wanted.change(Action::Replace, unmet_fields(&live, &body))).into());
                }
                Err(error) if is_malformed(&error) || is_transient(&error) => return Err(error),
                // A webhook that is down, say, which the apply may be about to repair.
                Err(error) => {
                    let blocked_by = unreachable_webhook(&error).map(str::to_owned);
                    return Ok(Preview { change: estimate(wanted, Some(&live)), blocked_by });
                }
            };
            let fields = changed_fields(&live, &next);
            let is_stale = live["metadata"]["resourceVersion"] != next["metadata"]["resourceVersion"];
            if fields.is_empty() || !is_stale || rereads.next().is_none() {
                let action = if must_run_again(wanted, &live, &fields) { Action::Replace } else { Action::Update };
                return Ok((!fields.is_empty()).then(|| wanted.change(action, fields)).into());
            }
            match self.live(&wanted.id).await? {
                Some(reread) => live = reread,
                None => return Ok(estimate(wanted, None).into()),
            }
        }
    }

    /// Has the server validate an add-on strictly, and stores nothing. The error lists every object refused.
    pub async fn dry_run(&self, addon: &Addon) -> Result<DryRun> {
        let survey = self.survey(std::slice::from_ref(addon)).await?;
        let mut wanted = survey.wanted;
        wanted.extend(survey.transitions.into_iter().flat_map(|one| one.hooks).map(|hook| hook.wanted));
        let results = join_all(wanted.iter().map(|wanted| self.validate(wanted))).await;
        let results = wanted.iter().zip(results).map(|(wanted, result)| match result {
            Ok(None) => Ok(None),
            Ok(Some(obstacle)) if Refusal::of(&obstacle).is_none() => {
                Ok(Some((wanted.id.clone(), obstacle.to_string())))
            }
            Ok(Some(refusal)) => Ok(Some((wanted.id.clone(), explain(wanted, &refusal)))),
            Err(error) => Err(explain(wanted, &error)),
        });
        let unchecked: Vec<_> = all_or_errors(results)?.into_iter().flatten().collect();
        Ok(DryRun { accepted: wanted.len() - unchecked.len(), unchecked })
    }

    /// `Some` says why the server could not judge the object.
    async fn validate(&self, wanted: &Wanted) -> Result<Option<Error>> {
        if served(&self.api, &wanted.id).await?.is_none() {
            if is_built_in_group(&wanted.id) {
                return Err(unknown_kind(wanted));
            }
            return Ok(Some(anyhow!("its CustomResourceDefinition is not installed")));
        }
        let mut body = wanted.body(None);
        let mut tried = self.try_out(&body).await;
        if tried.as_ref().is_err_and(lacks_namespace) {
            // An object is as valid in one namespace as in another, and this one is always there and all but empty.
            body["metadata"]["namespace"] = json!("kube-public");
            tried = self.try_out(&body).await;
        }
        match tried {
            Ok(_) => Ok(None),
            Err(error) if is_malformed(&error) => Err(error),
            Err(error) if Refusal::of(&error).is_some() && !is_transient(&error) => Ok(Some(error)),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn try_out(&self, body: &Value) -> Result<Value> {
        self.api.without_webhook_retries().apply(body, FIELD_MANAGER, Write::DryRun).await
    }
}

/// The change as far as it can be told without the server.
fn estimate(wanted: &Wanted, live: Option<&Value>) -> Option<Change> {
    let Some(live) = live else { return Some(wanted.change(Action::Create, Vec::new())) };
    let fields = unmet_fields(live, &wanted.body(Some(live)));
    (!fields.is_empty()).then(|| wanted.change(Action::Update, fields))
}
