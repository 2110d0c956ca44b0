//! Deletes what add-ons no longer have, and removes the add-ons that have left the spec.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::{join_all, try_join_all};
use keelyard_kube::object::{full_name, items, name};
use keelyard_kube::{Kind, ListScope};
use serde_json::Value;

use crate::desired::ApplyStage;
use crate::errors::all_or_errors;
use crate::inventory::Inventory;
use crate::order::{self, DependencyGraph};
use crate::prune_plan::{DroppedObject, InventoryChange, uid};
use crate::release::Transition;
use crate::rollout::pods_of;
use crate::run_hooks::{HookRunner, ready_network};
use crate::snapshot::AddonSnapshot;
use crate::{Addon, AddonChanges, AddonManager, ObjectChange};

impl AddonManager {
    /// Deletes objects dropped from these add-ons, and removes every add-on that is not in the list.
    ///
    /// An add-on is removed between its delete hooks, and before those that it depends on.
    /// `timeout` applies to each hook, and to the deletion of an object if something else has to wait for that.
    pub async fn prune(&self, addons: &[Addon], timeout: Duration) -> Result<AddonChanges> {
        let mut snapshot = self.observe(addons).await?;
        // An object that moved must be in its new inventory before the old one forgets it.
        let inventories = snapshot.before_prune(addons);
        snapshot.record(&self.api, &inventories).await?;
        let prune_plan = self.plan_prune(&snapshot).await?;
        let removals = snapshot.removals()?;

        let mut changes = Vec::new();
        let waves = order::removal_waves(&recorded_dependencies(&snapshot));
        for wave in &waves {
            let mut to_delete = prune_plan.to_delete();
            to_delete.retain(|dropped| wave.contains(dropped.addon.as_str()) && !dropped.is_deleted_last);
            changes.extend(self.remove_wave(wave, &to_delete, &snapshot, &removals, timeout).await?);
        }

        // A hook may have put something into a namespace.
        let has_run_hooks = removals.iter().any(Transition::awaits_hooks);
        let revised = if has_run_hooks { Some(self.plan_prune(&snapshot).await?) } else { None };
        let final_plan = revised.as_ref().unwrap_or(&prune_plan);
        let mut last = final_plan.to_delete();
        last.retain(|dropped| dropped.is_deleted_last);
        changes.extend(self.delete_all(&last, timeout).await?);

        let mut inventory_changes = prune_plan.inventory_changes(&snapshot);
        inventory_changes.extend(revised.iter().flat_map(|revised| revised.inventory_changes(&snapshot)));
        for change in inventory_changes {
            match change {
                InventoryChange::Write(inventory) => inventory.write(&self.api).await?,
                InventoryChange::Delete(inventory) => inventory.delete(&self.api).await?,
            }
        }
        Ok(AddonChanges { changes, kept: final_plan.summary().kept })
    }

    async fn remove_wave(
        &self,
        wave: &BTreeSet<&str>,
        to_delete: &[&DroppedObject],
        snapshot: &AddonSnapshot,
        removals: &[Transition],
        timeout: Duration,
    ) -> Result<Vec<ObjectChange>> {
        let runners: Vec<_> = (removals.iter())
            .filter(|removal| wave.contains(removal.addon.as_str()))
            .map(|transition| HookRunner { manager: self, transition, network: ready_network(), timeout })
            .collect();
        let mut changes = flatten(join_all(runners.iter().map(HookRunner::run_pre_hooks).collect::<Vec<_>>()).await)?;
        changes.extend(self.delete_all(to_delete, timeout).await?);
        for dropped in to_delete {
            if must_be_gone(&dropped.addon, snapshot, removals) {
                self.await_gone(dropped, timeout).await?;
                self.await_pods_gone(dropped, timeout).await?;
            }
        }
        changes.extend(flatten(join_all(runners.iter().map(HookRunner::run_post_hooks).collect::<Vec<_>>()).await)?);
        Ok(changes)
    }

    /// Deletes what one add-on has dropped, ahead of [`AddonManager::prune`]. `addons` is the whole list.
    pub(crate) async fn prune_dropped_from(
        &self,
        addon: &str,
        addons: &[Addon],
        timeout: Duration,
    ) -> Result<Vec<ObjectChange>> {
        if Inventory::read(&self.api, addon).await?.dropped.is_empty() {
            return Ok(Vec::new());
        }
        let prune_plan = self.plan_prune(&self.observe(addons).await?).await?;
        let mut to_delete = prune_plan.to_delete();
        to_delete.retain(|dropped| dropped.addon == addon && !dropped.is_deleted_last);
        let changes = self.delete_all(&to_delete, timeout).await?;
        let forget =
            |inventory: &mut Inventory| inventory.dropped.retain(|id| to_delete.iter().all(|gone| gone.id != *id));
        Inventory::update(&self.api, addon, forget).await?;
        Ok(changes)
    }

    async fn delete_all(&self, to_delete: &[&DroppedObject], timeout: Duration) -> Result<Vec<ObjectChange>> {
        for stage in to_delete.chunk_by(|a, b| ApplyStage::of(&a.id) == ApplyStage::of(&b.id)).collect::<Vec<_>>() {
            try_join_all(stage.iter().map(|dropped| self.delete(dropped, timeout)).collect::<Vec<_>>()).await?;
        }
        Ok(to_delete.iter().filter_map(|dropped| dropped.deletion()).collect())
    }

    async fn delete(&self, dropped: &DroppedObject, timeout: Duration) -> Result<()> {
        let DroppedObject { addon, id, live, .. } = dropped;
        self.api.delete_if_same_uid(live).await.with_context(|| format!("add-on {addon}"))?;
        // The operator that runs the finalizers is deleted next.
        if ApplyStage::of(id) == ApplyStage::CustomResources {
            self.await_gone(dropped, timeout).await?;
        }
        Ok(())
    }

    async fn await_gone(
        &self,
        DroppedObject { addon, id, kind, live, .. }: &DroppedObject,
        timeout: Duration,
    ) -> Result<()> {
        if items(&live["metadata"]["finalizers"]).is_empty() && !id.is(&Kind::POD) {
            return Ok(());
        }
        let scope = ListScope::namespace(&id.namespace).named(&id.name);
        let what = format!("{id} of add-on {addon} to be deleted");
        let is_gone = |found: &[Value]| match found.iter().find(|object| uid(object) == uid(live)) {
            None => Ok(()),
            Some(object) if items(&object["metadata"]["finalizers"]).is_empty() => Err(format!("{id} is terminating")),
            Some(object) => Err(format!("{id} still has the finalizers {}", object["metadata"]["finalizers"])),
        };
        self.api.wait_for(kind, &scope, timeout, &what, is_gone).await
    }

    /// A workload's pods outlive it by their grace period.
    async fn await_pods_gone(
        &self,
        DroppedObject { addon, id, live, .. }: &DroppedObject,
        timeout: Duration,
    ) -> Result<()> {
        if !id.is_workload() {
            return Ok(());
        }
        let Some(scope) = pods_of(id, live) else { return Ok(()) };
        // The selector may match another workload's pods too.
        let prefix = format!("{}-", id.name);
        let are_gone = |found: &[Value]| match found.iter().find(|pod| name(pod).starts_with(&prefix)) {
            Some(pod) => Err(format!("pod {} is still there", full_name(pod))),
            None => Ok(()),
        };
        self.api
            .wait_for(&Kind::POD, &scope, timeout, &format!("the pods of add-on {addon} to terminate"), are_gone)
            .await
    }
}

/// Every add-on that the cluster remembers, with those of its dependencies that are removed.
fn recorded_dependencies(snapshot: &AddonSnapshot) -> DependencyGraph<'_> {
    let mut graph = DependencyGraph::new();
    for (name, inventory) in &snapshot.inventories {
        let names = inventory.depends_on.iter().map(String::as_str);
        let is_removed = |name: &&str| snapshot.inventories.contains_key(*name) && !snapshot.is_requested(name);
        graph.insert(name, names.filter(is_removed).collect());
    }
    graph
}

/// Whether the removal of a dependency, or a post-delete hook, has to wait for this add-on's objects to be deleted.
fn must_be_gone(addon: &str, snapshot: &AddonSnapshot, removals: &[Transition]) -> bool {
    let has_post_hooks = removals.iter().any(|removal| removal.addon == addon && !removal.due_post_hooks().is_empty());
    has_post_hooks || !order::reachable(&recorded_dependencies(snapshot), addon).is_empty()
}

fn flatten(results: Vec<Result<Vec<ObjectChange>>>) -> Result<Vec<ObjectChange>> {
    let results = results.into_iter().map(|result| result.map_err(|error| format!("{error:#}")));
    Ok(all_or_errors(results)?.concat())
}
