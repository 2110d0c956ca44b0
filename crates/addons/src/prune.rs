//! Deletes what add-ons no longer have, and removes the add-ons that have left the spec.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use keelyard_kube::object::{full_name, items, name};
use keelyard_kube::{Kind, Scope};
use serde_json::Value;

use crate::failure::all_or_errors;
use crate::inventory::Inventory;
use crate::order::{self, Graph};
use crate::release::Transition;
use crate::run_hooks::{HookRunner, working_network};
use crate::survey::Survey;
use crate::verdicts::{Dropped, InventoryChange, uid};
use crate::wait::pods_of;
use crate::wanted::Stage;
use crate::{Addon, Change, Changes, Manager};

impl Manager {
    /// Deletes objects dropped from these add-ons, and removes every add-on that is not in the list.
    ///
    /// An add-on is removed between its delete hooks, and before those that it depends on.
    /// `within` is the time for each hook, and for an object to go if something else has to wait for that.
    pub async fn prune(&self, addons: &[Addon], within: Duration) -> Result<Changes> {
        let mut survey = self.survey(addons).await?;
        // An object that moved must be in its new inventory before the old one forgets it.
        let inventories = survey.before_prune(addons);
        survey.record(&self.api, &inventories).await?;
        let verdicts = self.judge_dropped(&survey).await?;
        let removals = survey.removals()?;

        let mut changes = Vec::new();
        let waves = order::removal_waves(&recorded_dependencies(&survey));
        for wave in &waves {
            let mut to_delete = verdicts.to_delete();
            to_delete.retain(|dropped| wave.contains(dropped.addon.as_str()) && !dropped.goes_last);
            changes.extend(self.remove_wave(wave, &to_delete, &survey, &removals, within).await?);
        }

        // A hook may have put something into a namespace.
        let has_run_hooks = removals.iter().any(Transition::awaits_hooks);
        let revised = if has_run_hooks { Some(self.judge_dropped(&survey).await?) } else { None };
        let last_verdicts = revised.as_ref().unwrap_or(&verdicts);
        let mut last = last_verdicts.to_delete();
        last.retain(|dropped| dropped.goes_last);
        changes.extend(self.delete_all(&last, within).await?);

        let mut inventory_changes = verdicts.inventory_changes(&survey);
        inventory_changes.extend(revised.iter().flat_map(|revised| revised.inventory_changes(&survey)));
        for change in inventory_changes {
            match change {
                InventoryChange::Write(inventory) => inventory.write(&self.api).await?,
                InventoryChange::Delete(inventory) => inventory.delete(&self.api).await?,
            }
        }
        Ok(Changes { changes, kept: last_verdicts.summary().kept })
    }

    async fn remove_wave(
        &self,
        wave: &BTreeSet<&str>,
        to_delete: &[&Dropped],
        survey: &Survey,
        removals: &[Transition],
        within: Duration,
    ) -> Result<Vec<Change>> {
        let runners: Vec<_> = (removals.iter())
            .filter(|removal| wave.contains(removal.addon.as_str()))
            .map(|transition| HookRunner { manager: self, transition, network: working_network(), within })
            .collect();
        let mut changes = flatten(join_all(runners.iter().map(HookRunner::run_pre_hooks).collect::<Vec<_>>()).await)?;
        changes.extend(self.delete_all(to_delete, within).await?);
        for dropped in to_delete {
            if must_be_gone(&dropped.addon, survey, removals) {
                self.await_gone(dropped, within).await?;
                self.await_pods_gone(dropped, within).await?;
            }
        }
        changes.extend(flatten(join_all(runners.iter().map(HookRunner::run_post_hooks).collect::<Vec<_>>()).await)?);
        Ok(changes)
    }

    /// Deletes what one add-on has dropped, ahead of [`Manager::prune`]. `addons` is the whole list.
    pub(crate) async fn prune_dropped_from(
        &self,
        addon: &str,
        addons: &[Addon],
        within: Duration,
    ) -> Result<Vec<Change>> {
        if Inventory::read(&self.api, addon).await?.dropped.is_empty() {
            return Ok(Vec::new());
        }
        let verdicts = self.judge_dropped(&self.survey(addons).await?).await?;
        let mut to_delete = verdicts.to_delete();
        to_delete.retain(|dropped| dropped.addon == addon && !dropped.goes_last);
        let changes = self.delete_all(&to_delete, within).await?;
        let forget =
            |inventory: &mut Inventory| inventory.dropped.retain(|id| to_delete.iter().all(|gone| gone.id != *id));
        Inventory::update(&self.api, addon, forget).await?;
        Ok(changes)
    }

    async fn delete_all(&self, to_delete: &[&Dropped], within: Duration) -> Result<Vec<Change>> {
        for stage in to_delete.chunk_by(|a, b| Stage::of(&a.id) == Stage::of(&b.id)).collect::<Vec<_>>() {
            try_join_all(stage.iter().map(|dropped| self.delete(dropped, within)).collect::<Vec<_>>()).await?;
        }
        Ok(to_delete.iter().filter_map(|dropped| dropped.deletion()).collect())
    }

    async fn delete(&self, dropped: &Dropped, within: Duration) -> Result<()> {
        let Dropped { addon, id, live, .. } = dropped;
        self.api.delete_exactly(live).await.with_context(|| format!("add-on {addon}"))?;
        // The operator that runs the finalizers is deleted next.
        if Stage::of(id) == Stage::CustomResources {
            self.await_gone(dropped, within).await?;
        }
        Ok(())
    }

    async fn await_gone(&self, Dropped { addon, id, kind, live, .. }: &Dropped, within: Duration) -> Result<()> {
        if items(&live["metadata"]["finalizers"]).is_empty() && !id.is(&Kind::POD) {
            return Ok(());
        }
        let (scope, what) = (Scope::namespace(&id.namespace).named(&id.name), format!("{id} of add-on {addon} to go"));
        let is_gone = |found: &[Value]| match found.iter().find(|object| uid(object) == uid(live)) {
            None => Ok(()),
            Some(object) if items(&object["metadata"]["finalizers"]).is_empty() => Err(format!("{id} is terminating")),
            Some(object) => Err(format!("{id} still has the finalizers {}", object["metadata"]["finalizers"])),
        };
        self.api.wait_for(kind, &scope, within, &what, is_gone).await
    }

    /// A workload's pods outlive it by their grace period.
    async fn await_pods_gone(&self, Dropped { addon, id, live, .. }: &Dropped, within: Duration) -> Result<()> {
        let Some(scope) = pods_of(id, live).filter(|_| id.is_workload()) else { return Ok(()) };
        // The selector may match another workload's pods too.
        let prefix = format!("{}-", id.name);
        let are_gone = |found: &[Value]| match found.iter().find(|pod| name(pod).starts_with(&prefix)) {
            Some(pod) => Err(format!("pod {} is still there", full_name(pod))),
            None => Ok(()),
        };
        self.api.wait_for(&Kind::POD, &scope, within, &format!("the pods of add-on {addon} to go"), are_gone).await
    }
}

/// Every add-on that the cluster remembers, with those of its dependencies that are removed.
fn recorded_dependencies(survey: &Survey) -> Graph<'_> {
    let mut graph = Graph::new();
    for (name, inventory) in &survey.inventories {
        let names = inventory.depends_on.iter().map(String::as_str);
        let is_removed = |name: &&str| survey.inventories.contains_key(*name) && !survey.is_asked_for(name);
        graph.insert(name, names.filter(is_removed).collect());
    }
    graph
}

/// Whether the removal of a dependency, or a post-delete hook, has to wait for this add-on's objects to go.
fn must_be_gone(addon: &str, survey: &Survey, removals: &[Transition]) -> bool {
    let has_post_hooks = removals.iter().any(|removal| removal.addon == addon && !removal.due_post_hooks().is_empty());
    has_post_hooks || !order::reachable(&recorded_dependencies(survey), addon).is_empty()
}

fn flatten(results: Vec<Result<Vec<Change>>>) -> Result<Vec<Change>> {
    let results = results.into_iter().map(|result| result.map_err(|error| format!("{error:#}")));
    Ok(all_or_errors(results)?.concat())
}
