//! Asks the server what an apply would do, without storing anything.

use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use keelyard_kube::object::{is_being_deleted, text};
use keelyard_kube::{Kind, Refusal, Write};
use serde_json::{Value, json};

use crate::apply::{needs_replacing, step_towards_recreate};
use crate::diff::{changed_fields, unmet_fields};
use crate::failure::{all_or_errors, explain, is_malformed, lacks_namespace, unknown_kind};
use crate::kinds::{is_built_in_group, served};
use crate::wanted::{Stage, Wanted};
use crate::{Action, Addon, Change, Changes, FIELD_MANAGER, Manager, ObjectRef};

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

impl Manager {
    /// What applying and pruning with this whole list would do, drift included.
    ///
    /// It fails, with every reason at once, if the server would refuse an object.
    pub async fn plan(&self, addons: &[Addon]) -> Result<Changes> {
        let survey = self.survey(addons).await?;
        let planned = survey.wanted.iter().map(|wanted| self.plan_one(wanted));
        let (planned, verdicts) = tokio::join!(join_all(planned), self.judge_dropped(addons, &survey));

        let changed_groups: Vec<_> = (survey.wanted.iter().zip(&planned))
            .filter(|(wanted, plan)| wanted.id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) && !matches!(plan, Ok(None)))
            .map(|(crd, _)| text(&crd.object["spec"]["group"]))
            .collect();
        let mut results = Vec::new();
        for (wanted, mut plan) in survey.wanted.iter().zip(planned) {
            // The schema that refused it is about to change.
            if plan.is_err() && wanted.stage() == Stage::CustomResources && changed_groups.contains(&wanted.id.group())
            {
                plan = self.live(&wanted.id).await.map(|live| estimate(wanted, live.as_ref()));
            }
            results.push(plan.map_err(|error| explain(wanted, &error)));
        }

        let mut plan = verdicts?.summary();
        plan.changes.splice(0..0, all_or_errors(results)?.into_iter().flatten());
        Ok(plan)
    }

    async fn plan_one(&self, wanted: &Wanted) -> Result<Option<Change>> {
        let mut rereads = 0..REREADS;
        loop {
            let Some(live) = self.live(&wanted.id).await?.filter(|live| !is_being_deleted(live)) else {
                self.validate(wanted).await?;
                return Ok(estimate(wanted, None));
            };
            if step_towards_recreate(wanted, &live).is_some() {
                return Ok(estimate(wanted, Some(&live)));
            }
            let body = wanted.body(Some(&live));
            let next = match self.try_out(&body).await {
                Ok(next) => next,
                Err(error) if needs_replacing(wanted, &live, &error) => {
                    return Ok(Some(wanted.change(Action::Replace, unmet_fields(&live, &body))));
                }
                Err(error) if is_malformed(&error) => return Err(error),
                // A webhook that is down, say, which the apply may be about to repair.
                Err(_) => return Ok(estimate(wanted, Some(&live))),
            };
            let fields = changed_fields(&live, &next);
            let is_stale = live["metadata"]["resourceVersion"] != next["metadata"]["resourceVersion"];
            if fields.is_empty() || !is_stale || rereads.next().is_none() {
                return Ok((!fields.is_empty()).then(|| wanted.change(Action::Update, fields)));
            }
        }
    }

    /// Has the server validate an add-on strictly, and stores nothing. The error lists every object refused.
    pub async fn dry_run(&self, addon: &Addon) -> Result<DryRun> {
        let wanted = self.survey(std::slice::from_ref(addon)).await?.wanted;
        let results = join_all(wanted.iter().map(|wanted| self.validate(wanted))).await;
        let results = wanted.iter().zip(results).map(|(wanted, result)| match result {
            Ok(obstacle) => Ok(obstacle.map(|obstacle| (wanted.id.clone(), obstacle))),
            Err(error) => Err(explain(wanted, &error)),
        });
        let unchecked: Vec<_> = all_or_errors(results)?.into_iter().flatten().collect();
        Ok(DryRun { accepted: wanted.len() - unchecked.len(), unchecked })
    }

    /// `Some` says why the server could not judge the object.
    async fn validate(&self, wanted: &Wanted) -> Result<Option<String>> {
        if served(&self.api, &wanted.id).await?.is_none() {
            return match is_built_in_group(&wanted.id) {
                true => Err(unknown_kind(wanted)),
                false => Ok(Some("its CustomResourceDefinition is not installed".to_owned())),
            };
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
            Err(error) if Refusal::of(&error).is_some() => Ok(Some(explain(wanted, &error))),
            Err(error) => Err(error),
        }
    }

    async fn try_out(&self, body: &Value) -> Result<Value> {
        // Long enough for a dropped connection, but not for a webhook to come up.
        self.api.with_retries_for(Duration::from_secs(1)).apply(body, FIELD_MANAGER, Write::DryRun).await
    }
}

/// The change as far as it can be told without the server.
fn estimate(wanted: &Wanted, live: Option<&Value>) -> Option<Change> {
    let Some(live) = live else { return Some(wanted.change(Action::Create, Vec::new())) };
    let fields = unmet_fields(live, &wanted.body(Some(live)));
    (!fields.is_empty()).then(|| wanted.change(Action::Update, fields))
}
