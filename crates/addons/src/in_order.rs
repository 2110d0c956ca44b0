//! Applies the add-ons that have to wait: for their hooks, or for the add-ons that they depend on.
//!
//! Each add-on is applied independently and concurrently with the others. So a chart that provides the pod network is
//! never held up by another's hook that waits for this network.

use std::collections::{BTreeMap, BTreeSet};
use std::slice;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use futures::FutureExt;
use futures::future::join_all;
use tokio::sync::watch;

use crate::desired::ApplyStage;
use crate::errors::all_or_errors;
use crate::order::{self, DependencyGraph};
use crate::run_hooks::{HookRunner, NetworkReady};
use crate::snapshot::AddonSnapshot;
use crate::{Addon, AddonManager, ObjectChange};

struct OrderedApply<'a, N> {
    manager: &'a AddonManager,
    addons: &'a [Addon],
    may_prune: bool,
    timeout: Duration,
    network: N,
    deferred: BTreeSet<&'a str>,
    dependencies: DependencyGraph<'a>,
    predecessors: DependencyGraph<'a>,
    /// Whether each add-on has been applied, once that is known.
    results_by_addon: BTreeMap<&'a str, watch::Sender<Option<bool>>>,
}

impl AddonManager {
    /// Applies the add-ons that [`AddonManager::apply`] has deferred, with their hooks, and returns what changed.
    ///
    /// `network` resolves once the pod network and DNS work. It is awaited only if a hook needs them.
    /// `timeout` applies to each hook, and to the rollout of an add-on's dependencies.
    /// If an add-on fails, those that depend on it are left as they are, and the others are still applied.
    pub async fn apply_in_order(
        &self,
        addons: &[Addon],
        may_prune: bool,
        timeout: Duration,
        network: impl Future<Output = Result<()>>,
    ) -> Result<Vec<ObjectChange>> {
        let snapshot = self.observe(addons).await?;
        let run = OrderedApply {
            manager: self,
            addons,
            may_prune,
            timeout,
            network: network.map(|ready| ready.map_err(|error| format!("{error:#}"))).shared(),
            deferred: snapshot.deferred(addons),
            dependencies: order::dependencies(addons),
            predecessors: order::predecessors(addons, &snapshot.installed()),
            results_by_addon: addons.iter().map(|addon| (addon.name.as_str(), watch::Sender::new(None))).collect(),
        };
        let results = join_all(addons.iter().map(|addon| run.apply_and_notify(addon)).collect::<Vec<_>>()).await;
        Ok(all_or_errors(results)?.concat())
    }
}

impl<N: NetworkReady> OrderedApply<'_, N> {
    async fn apply_and_notify(&self, addon: &Addon) -> Result<Vec<ObjectChange>, String> {
        let result = self.apply(addon).await;
        self.results_by_addon[addon.name.as_str()].send_replace(Some(result.is_ok()));
        result.map_err(|error| format!("{error:#}"))
    }

    async fn apply(&self, addon: &Addon) -> Result<Vec<ObjectChange>> {
        let name = addon.name.as_str();
        let mut changes = Vec::new();
        if self.deferred.contains(name) {
            let snapshot = self.manager.observe(slice::from_ref(addon)).await?;
            let has_changes = self.has_changes(&snapshot).await;
            if has_changes {
                self.await_others(name).await?;
            }
            if has_changes || !snapshot.is_recorded(slice::from_ref(addon)) {
                changes = self.apply_with_hooks(addon).await?;
            }
        }
        // A dropped workload may hold a port that a new one needs, and others are about to await that one.
        if self.dependencies.values().any(|names| names.contains(name)) {
            changes.extend(self.prune_dropped(name).await?);
        }
        Ok(changes)
    }

    async fn has_changes(&self, snapshot: &AddonSnapshot) -> bool {
        if snapshot.transitions.iter().any(|transition| transition.awaits_hooks()) {
            return true;
        }
        // The server may accept what it rejects now, once the other add-ons are applied.
        let Ok(previews) = self.manager.preview_all(&snapshot.desired).await else { return true };
        previews.iter().any(|preview| preview.change.is_some())
    }

    async fn await_others(&self, name: &str) -> Result<()> {
        for other in order::reachable(&self.predecessors, name) {
            let succeeded = *self.results_by_addon[other].subscribe().wait_for(Option::is_some).await?;
            ensure!(succeeded == Some(true), "add-on {name} is not applied, since it needs add-on {other}");
        }
        let names = order::reachable(&self.dependencies, name);
        if names.is_empty() {
            return Ok(());
        }
        let needed: Vec<_> = self.addons.iter().filter(|addon| names.contains(addon.name.as_str())).cloned().collect();
        let rolled_out = self.manager.await_dependencies(&needed, self.timeout).await;
        rolled_out
            .with_context(|| format!("add-on {name} is not applied, since one that it depends on is not rolled out"))
    }

    async fn apply_with_hooks(&self, addon: &Addon) -> Result<Vec<ObjectChange>> {
        let manager = self.manager;
        let own = slice::from_ref(addon);
        let mut snapshot = manager.observe(own).await?;
        let transition = snapshot.transitions[0].clone();
        let hooks =
            HookRunner { manager, transition: &transition, network: self.network.clone(), timeout: self.timeout };

        let mut changes = Vec::new();
        if transition.awaits_hooks() {
            // Like Helm, create the namespace and the CRDs first. Those that exist belong to the running version.
            let is_definition = |id: &_| ApplyStage::of(id) == ApplyStage::Definitions;
            changes = manager.create_missing(&mut snapshot, own, is_definition, self.timeout).await?;
        }
        changes.extend(hooks.run_pre_hooks().await?);
        changes.extend(manager.apply_objects(own, manager.observe(own).await?, self.timeout).await?);
        if transition.awaits_hooks() {
            changes.extend(self.prune_dropped(&addon.name).await?);
        }
        changes.extend(hooks.run_post_hooks().await?);
        Ok(changes)
    }

    async fn prune_dropped(&self, name: &str) -> Result<Vec<ObjectChange>> {
        if !self.may_prune {
            return Ok(Vec::new());
        }
        self.manager.prune_dropped_from(name, self.addons, self.timeout).await
    }
}
