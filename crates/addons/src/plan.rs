//! Asks the server what an apply would do, without storing anything.

use std::collections::BTreeSet;

use anyhow::{Error, Result, anyhow};
use futures::future::join_all;
use keelyard_kube::object::{is_being_deleted, text};
use keelyard_kube::{Kind, StatusError, WriteMode, is_transient, unreachable_webhook};
use serde_json::{Value, json};

use crate::desired::{ApplyStage, DesiredObject};
use crate::diff::{changed_fields, unsatisfied_fields};
use crate::errors::{all_or_errors, explain, is_immutable, is_malformed, lacks_namespace, unknown_kind};
use crate::immutable::{needs_replacing, recreate_strategy_step};
use crate::jobs::must_run_again;
use crate::kinds::{is_built_in_group, served};
use crate::prune_plan::PrunePlan;
use crate::release::Transition;
use crate::restart::add_restarts;
use crate::webhooks::{EarlyUpdate, is_webhook_configuration};
use crate::{Addon, AddonManager, FIELD_MANAGER, KeptObject, ObjectAction, ObjectChange, ObjectRef};

/// How often to reread an object that a controller changed between the read and the dry run.
const REREADS: usize = 3;

/// The outcome of validating an add-on in which nothing was found wrong.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct DryRunResult {
    /// How many objects passed strict validation.
    pub accepted: usize,
    /// Objects that the server could not validate before the rest of the add-on exists, and why.
    pub unchecked: Vec<(ObjectRef, String)>,
}

/// What applying and pruning would do.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddonPlan {
    pub changes: Vec<ObjectChange>,
    pub kept: Vec<KeptObject>,
    changes_inventories: bool,
}

impl AddonPlan {
    /// Whether [`AddonManager::apply`] and [`AddonManager::prune`] would write nothing, not even an inventory.
    pub fn is_up_to_date(&self) -> bool {
        self.changes.is_empty() && !self.changes_inventories
    }

    /// Leaves out what [`AddonManager::prune`] would do.
    pub fn remove_pruning(&mut self) {
        self.changes.retain(|change| match change.action {
            ObjectAction::Delete => false,
            ObjectAction::RunHook(event) => !event.is_delete_event(),
            ObjectAction::Create | ObjectAction::Update | ObjectAction::Replace => true,
        });
        self.kept.clear();
    }

    /// Whether a webhook configuration that exists is changed or deleted, which [`AddonManager::update_webhooks`] does
    /// first.
    pub fn changes_webhooks(&self) -> bool {
        let existing =
            self.changes.iter().filter(|change| matches!(change.action, ObjectAction::Update | ObjectAction::Delete));
        existing.map(|change| &change.object).any(is_webhook_configuration)
    }
}

/// A plan, with what it takes to carry out its first part.
pub(crate) struct DetailedPlan {
    planned: AddonPlan,
    pub prune_plan: PrunePlan,
    pub early_updates: Vec<EarlyUpdate>,
    /// The add-ons that must stay as they are until their pre-hooks have succeeded.
    pub held_by_hooks: BTreeSet<String>,
    /// The names of the webhooks that failed a dry run.
    pub unreachable: BTreeSet<String>,
}

/// What an apply would do to one object.
pub(crate) struct Preview {
    pub change: Option<ObjectChange>,
    /// The webhook that could not be called, so that the change is an estimate.
    blocked_by: Option<String>,
}

impl From<Option<ObjectChange>> for Preview {
    fn from(change: Option<ObjectChange>) -> Self {
        Self { change, blocked_by: None }
    }
}

impl AddonManager {
    /// What applying and pruning with this whole list would do, drift included.
    ///
    /// It fails, with every reason at once, if the server would refuse an object.
    pub async fn plan(&self, addons: &[Addon]) -> Result<AddonPlan> {
        Ok(self.plan_in_detail(addons).await?.planned)
    }

    pub(crate) async fn plan_in_detail(&self, addons: &[Addon]) -> Result<DetailedPlan> {
        let mut snapshot = self.observe(addons).await?;
        self.flag_restarts(&mut snapshot).await?;
        let (previews, prune_plan) = tokio::join!(self.preview_all(&snapshot.desired), self.plan_prune(&snapshot));
        let prune_plan = prune_plan?;

        let mut changes = Vec::new();
        let mut unreachable = self.validate_hooks(&snapshot.transitions).await?;
        for preview in previews? {
            changes.extend(preview.change);
            unreachable.extend(preview.blocked_by);
        }
        add_restarts(&snapshot, &mut changes);
        let held = snapshot.transitions.iter().filter(|transition| !transition.due_pre_hooks().is_empty());
        let held_by_hooks: BTreeSet<_> = held.map(|transition| transition.addon.clone()).collect();
        let mut early_updates = self.plan_early_updates(&snapshot.desired, &changes, unreachable.clone()).await?;
        early_updates.retain(|update| update.precedes_hooks() || !held_by_hooks.contains(&update.addon));
        for update in &early_updates {
            update.add_to(&mut changes);
        }

        let pruned = prune_plan.summary();
        let transitions = [snapshot.transitions.clone(), snapshot.removals()?].concat();
        let pre_hooks = transitions.iter().flat_map(Transition::pre_changes);
        let post_hooks = transitions.iter().flat_map(Transition::post_changes);
        let changes = pre_hooks.chain(changes).chain(pruned.changes).chain(post_hooks).collect();
        let changes_inventories = !snapshot.is_recorded(addons) || !prune_plan.inventory_changes(&snapshot).is_empty();
        let planned = AddonPlan { changes, kept: pruned.kept, changes_inventories };
        Ok(DetailedPlan { planned, prune_plan, early_updates, held_by_hooks, unreachable })
    }

    /// Has the server validate the hooks that are due, and returns the webhooks that it could not call for them.
    async fn validate_hooks(&self, transitions: &[Transition]) -> Result<BTreeSet<String>> {
        let due = transitions
            .iter()
            .flat_map(|transition| [transition.due_pre_hooks(), transition.due_post_hooks()].concat());
        let due: Vec<_> = due.map(|hook| &hook.desired).collect();
        let results = join_all(due.iter().map(|hook| self.validate(hook)).collect::<Vec<_>>()).await;
        let results = due.into_iter().zip(results).map(|(hook, result)| match result {
            Ok(blocker) => Ok(blocker.as_ref().and_then(unreachable_webhook).map(str::to_owned)),
            // The object of its last run is still there, and will be deleted first.
            Err(error) if is_immutable(&error) => Ok(None),
            Err(error) => Err(explain(hook, &error)),
        });
        Ok(all_or_errors(results)?.into_iter().flatten().collect())
    }

    pub(crate) async fn preview_all(&self, desired: &[DesiredObject]) -> Result<Vec<Preview>> {
        let previews = join_all(desired.iter().map(|desired| self.preview(desired))).await;
        let is_unchanged = |preview: &Result<Preview>| preview.as_ref().is_ok_and(|preview| preview.change.is_none());
        let mut changed_groups = Vec::new();
        for (desired, preview) in desired.iter().zip(&previews) {
            if desired.id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) && !is_unchanged(preview) {
                changed_groups.push(text(&desired.object["spec"]["group"]));
            }
        }
        let mut results = Vec::new();
        for (desired, mut preview) in desired.iter().zip(previews) {
            let schema_changes =
                desired.stage() == ApplyStage::CustomResources && changed_groups.contains(&desired.id.group());
            if preview.is_err() && schema_changes {
                preview = self.live(&desired.id).await.map(|live| estimate(desired, live.as_ref()).into());
            }
            results.push(preview.map_err(|error| explain(desired, &error)));
        }
        all_or_errors(results)
    }

    async fn preview(&self, desired: &DesiredObject) -> Result<Preview> {
        if desired.has_completed {
            return Ok(None.into());
        }
        match self.live(&desired.id).await?.filter(|live| !is_being_deleted(live)) {
            Some(live) => self.preview_update(desired, live).await,
            None => {
                let blocker = self.validate(desired).await?;
                let blocked_by = blocker.as_ref().and_then(unreachable_webhook).map(str::to_owned);
                Ok(Preview { change: estimate(desired, None), blocked_by })
            }
        }
    }

    /// `apply` asks this too, so it writes no object that a plan leaves out.
    pub(crate) async fn preview_update(&self, desired: &DesiredObject, mut live: Value) -> Result<Preview> {
        let mut rereads = 0..REREADS;
        loop {
            if recreate_strategy_step(desired, &live).is_some() {
                return Ok(estimate(desired, Some(&live)).into());
            }
            let body = desired.body(Some(&live));
            let next = match self.dry_run_apply(&body).await {
                Ok(next) => next,
                Err(error) if needs_replacing(desired, &live, &error) => {
                    return Ok(Some(desired.change(ObjectAction::Replace, unsatisfied_fields(&live, &body))).into());
                }
                Err(error) if is_malformed(&error) || is_transient(&error) => return Err(error),
                // The cause may be a webhook that is down, which the apply may be about to repair.
                Err(error) => {
                    let blocked_by = unreachable_webhook(&error).map(str::to_owned);
                    return Ok(Preview { change: estimate(desired, Some(&live)), blocked_by });
                }
            };
            let fields = changed_fields(&live, &next);
            let is_stale = live["metadata"]["resourceVersion"] != next["metadata"]["resourceVersion"];
            if fields.is_empty() || !is_stale || rereads.next().is_none() {
                let action =
                    if must_run_again(desired, &live, &fields) { ObjectAction::Replace } else { ObjectAction::Update };
                return Ok(desired.change_if_any(action, fields).into());
            }
            match self.live(&desired.id).await? {
                Some(reread) => live = reread,
                None => return Ok(estimate(desired, None).into()),
            }
        }
    }

    /// Has the server validate an add-on strictly, and stores nothing. The error lists every object refused.
    pub async fn dry_run(&self, addon: &Addon) -> Result<DryRunResult> {
        let snapshot = self.observe(std::slice::from_ref(addon)).await?;
        let mut desired = snapshot.desired;
        desired
            .extend(snapshot.transitions.into_iter().flat_map(|transition| transition.hooks).map(|hook| hook.desired));
        let results = join_all(desired.iter().map(|desired| self.validate(desired))).await;
        let results = desired.iter().zip(results).map(|(desired, result)| match result {
            Ok(None) => Ok(None),
            Ok(Some(blocker)) if StatusError::of(&blocker).is_none() => {
                Ok(Some((desired.id.clone(), blocker.to_string())))
            }
            Ok(Some(error)) => Ok(Some((desired.id.clone(), explain(desired, &error)))),
            Err(error) => Err(explain(desired, &error)),
        });
        let unchecked: Vec<_> = all_or_errors(results)?.into_iter().flatten().collect();
        Ok(DryRunResult { accepted: desired.len() - unchecked.len(), unchecked })
    }

    /// Validates an object with a dry run. `Some` says why the server could not validate it yet.
    async fn validate(&self, desired: &DesiredObject) -> Result<Option<Error>> {
        if served(&self.api, &desired.id).await?.is_none() {
            if is_built_in_group(&desired.id) {
                return Err(unknown_kind(desired));
            }
            return Ok(Some(anyhow!("its CustomResourceDefinition is not installed")));
        }
        let mut body = desired.body(None);
        let mut result = self.dry_run_apply(&body).await;
        if result.as_ref().is_err_and(lacks_namespace) {
            // An object is as valid in one namespace as in another, and this one is always there and almost empty.
            body["metadata"]["namespace"] = json!("kube-public");
            result = self.dry_run_apply(&body).await;
        }
        match result {
            Ok(_) => Ok(None),
            Err(error) if is_malformed(&error) => Err(error),
            Err(error) if StatusError::of(&error).is_some() && !is_transient(&error) => Ok(Some(error)),
            Err(error) => Err(error),
        }
    }

    pub(crate) async fn dry_run_apply(&self, body: &Value) -> Result<Value> {
        self.api.without_webhook_retries().apply(body, FIELD_MANAGER, WriteMode::DryRun).await
    }
}

/// The change as far as it can be told without the server.
fn estimate(desired: &DesiredObject, live: Option<&Value>) -> Option<ObjectChange> {
    let Some(live) = live else { return Some(desired.change(ObjectAction::Create, Vec::new())) };
    let fields = unsatisfied_fields(live, &desired.body(Some(live)));
    desired.change_if_any(ObjectAction::Update, fields)
}
