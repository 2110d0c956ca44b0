//! Changes the cloud. Creations and updates come first, and deletions only once the nodes have been drained.

use std::collections::{BTreeMap, BTreeSet};
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use futures::future::try_join_all;
use keelyard_bundle::{NoProgress, Progress};
use keelyard_engine::{Action, ApplyEvent, Change, ObservedResource, ResourceKey, apply_only, observe, plan, retrying};
use keelyard_poll::Poller;
use keelyard_provider::Survey;

use super::CloudDriver;
use crate::Cloud;
use crate::state::CloudState;

const LISTING_INTERVAL: Duration = Duration::from_secs(1);
/// How often `delete` checks for resources that the cloud did not list yet when the deletions began.
const LATE_LISTING_INTERVAL: Duration = Duration::from_secs(10);

impl<C: Cloud> CloudDriver<C> {
    /// Applies the selected changes, and returns whether there were any.
    async fn apply_changes(
        &self,
        desired: &[C::Resource],
        observed: &[ObservedResource<C::Outputs>],
        is_selected: &(dyn Fn(&Change) -> bool + Sync),
        progress: &dyn Progress,
    ) -> Result<bool> {
        let mut work = plan(desired, observed, &self.cluster.id)?;
        // Before the cluster is initialized there is nothing to drain, so any machine can be replaced at once.
        if self.desired_state.as_ref().is_some_and(|desired_state| !desired_state.initialized) {
            for key in work.held().clone() {
                work.release(&key);
            }
        }
        let mut tasks = BTreeMap::new();
        let show = |event: ApplyEvent<'_>| match event {
            ApplyEvent::Started(change) => drop(tasks.insert(change.key(), progress.start(&change.to_string(), None))),
            ApplyEvent::Finished(change) | ApplyEvent::Failed(change, _) | ApplyEvent::Skipped(change) => {
                if let Some(task) = tasks.remove(&change.key()) {
                    task.finish();
                }
            }
            // The engine itself warns when retries go on for long.
            ApplyEvent::Retrying { .. } => {}
        };
        let report = apply_only(&self.cloud, &mut work, is_selected, &self.limits, show).await.into_result()?;
        Ok(!report.done.is_empty())
    }

    async fn converge(
        &self,
        never_shrink: bool,
        is_selected: &(dyn Fn(&Change) -> bool + Sync),
        progress: &dyn Progress,
    ) -> Result<bool> {
        let desired = C::resources(&self.design(never_shrink)?)?;
        let observed = self.observed()?;
        let changed = self.apply_changes(&desired, &observed, is_selected, progress).await?;
        if changed {
            self.observe_cloud().await?;
        }
        Ok(changed)
    }

    pub(super) async fn create_and_update(&self, survey: &Survey, progress: &dyn Progress) -> Result<()> {
        let initialized = self.desired_state()?.initialized;
        self.save_state_with_host_keys().await?;
        if !self.is_managed_by_terraform() {
            // The survey leaves out a node that is about to be wiped, so that its machine is not created first.
            let slots = self.design(initialized)?.choices.slots;
            let surveyed = BTreeSet::from_iter(survey.node_endpoints.iter().map(|endpoint| &endpoint.node.name));
            let left_out = slots.iter().filter(|slot| !surveyed.contains(&slot.name));
            let left_out: BTreeSet<ResourceKey> = left_out.map(C::machine_key).collect();
            let is_selected = |change: &Change| change.action != Action::Delete && !left_out.contains(&change.key());
            let replaces = survey.changes.iter().any(|change| change.action == Action::Replace);
            let changed = self.converge(initialized, &is_selected, progress).await?;
            // Changes to what depends on a replaced machine show only in a second plan.
            if changed && replaces && !initialized {
                self.converge(initialized, &is_selected, progress).await?;
            }
        }
        if !self.desired_state()?.only_infrastructure {
            let known = self.with_view(|view| view.state.secrets.clone())?;
            let issue = || async {
                let mut secrets = known.clone();
                self.cloud.issue_secrets(&mut secrets).await.map(|()| secrets)
            };
            let secrets = retrying(&self.limits, issue).await?;
            self.with_view(|view| view.state.secrets = secrets)?;
        }
        self.save_state_with_host_keys().await
    }

    pub(super) async fn await_machines(&self, survey: &Survey) -> Result<()> {
        let timeout = self.desired_state()?.timeout;
        let mut poller = Poller::every(LISTING_INTERVAL).with_timeout(timeout);
        let names = survey.node_endpoints.iter().map(|endpoint| endpoint.node.name.as_str());
        let starting: Vec<&str> = names.filter(|name| survey.absent.contains(*name)).collect();
        // A cloud may list a new machine only some time after it has created it.
        while let Some(name) = starting.iter().find(|name| !self.is_running(name)) {
            ensure!(
                !self.is_managed_by_terraform(),
                "{name} has no running machine; apply what `keelyard render terraform` writes"
            );
            ensure!(!poller.has_timed_out(), "the cloud lists no running machine for {name} after {timeout:.0?}");
            poller.wait().await;
            self.observe_cloud().await?;
        }
        let ssh = self.ssh()?;
        let boots: Vec<_> = starting.iter().map(|name| ssh.await_boot(name, timeout)).collect();
        try_join_all(boots).await.map(drop)
    }

    pub(super) async fn delete_unneeded(&self, progress: &dyn Progress) -> Result<()> {
        if self.desired_state()?.has_all_addons && !self.is_managed_by_terraform() && self.has_pending_changes()? {
            // Drains may have taken long, and may have changed the groups' sizes.
            self.observe_cloud().await?;
            let is_selected = |change: &Change| matches!(change.action, Action::Delete | Action::Update);
            self.converge(false, &is_selected, progress).await?;
        }
        self.save_state_with_host_keys().await
    }

    fn has_pending_changes(&self) -> Result<bool> {
        let desired = C::resources(&self.design(false)?)?;
        let observed = self.observed()?;
        let is_up_to_date = plan(&desired, &observed, &self.cluster.id)?.plan().is_empty();
        Ok(!is_up_to_date)
    }

    /// Deletes only the machines. Resources that refer to them, such as a load balancer, stay.
    async fn delete_machines(&self, keys: BTreeSet<ResourceKey>) -> Result<()> {
        let observed = self.observed()?;
        let machines: Vec<_> = observed.iter().filter(|item| keys.contains(&item.key)).cloned().collect();
        if self.apply_changes(&[], &machines, &|_| true, &NoProgress).await? {
            self.observe_cloud().await?;
        }
        Ok(())
    }

    fn machine_keys(&self, wanted: impl Fn(&str) -> bool) -> Result<BTreeSet<ResourceKey>> {
        self.with_view(|view| {
            view.state.choices.slots.iter().filter(|slot| wanted(&slot.name)).map(C::machine_key).collect()
        })
    }

    pub(super) async fn remove_machine(&self, node: &str) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        if !self.is_managed_by_terraform() {
            self.delete_machines(self.machine_keys(|name| name == node)?).await?;
        } else if self.instance(node).is_some() {
            warnings.push(format!("{node} has left the cluster; remove its machine with Terraform"));
        }
        Ok(warnings)
    }

    pub(super) async fn remove_all(&self) -> Result<Vec<String>> {
        const MANAGED_BY_TERRAFORM: &str = "Terraform manages this cluster's infrastructure";
        self.load_state().await?;
        self.observe_cloud().await?;
        if self.is_managed_by_terraform() && !self.inventory().instances.is_empty() {
            bail!("{MANAGED_BY_TERRAFORM}; run `tofu destroy` or `terraform destroy`, and then this again");
        }
        // The machines go first, so that no controller is left to recreate a load balancer.
        self.delete_machines(self.machine_keys(|_| true)?).await?;
        let secrets = self.with_view(|view| view.state.secrets.clone())?;
        let mut warnings = retrying(&self.limits, || self.cloud.revoke_secrets(&secrets)).await?;
        warnings.extend(retrying(&self.limits, || self.cloud.sweep()).await?);
        let started = Instant::now();
        // Listings are eventually consistent: one may lack what a killed run created last, or still have what is gone.
        loop {
            self.read_resources().await?;
            let observed = self.observed()?;
            let left =
                plan::<C::Resource, _>(&[], &observed, &self.cluster.id)?.plan().changes.first().map(Change::key);
            let Some(left) = left else { break };
            ensure!(started.elapsed() < self.limits.timeout, "the cloud still lists {left}, which was deleted");
            ensure!(
                !self.is_managed_by_terraform(),
                "{MANAGED_BY_TERRAFORM}. What the cluster's controllers created is now gone; destroy the rest with \
                 Terraform, and run this again"
            );
            tokio::select! {
                done = self.apply_changes(&[], &observed, &|_| true, &NoProgress) => { done?; }
                () = self.await_newly_listed(&observed) => {}
            }
        }
        self.state.remove::<CloudState>().await?;
        Ok(warnings)
    }

    /// Returns once the cloud lists a resource of the cluster that is not in `known`. It may be blocking a deletion.
    async fn await_newly_listed(&self, known: &[ObservedResource<C::Outputs>]) {
        let known = BTreeSet::from_iter(known.iter().map(|item| &item.key));
        loop {
            tokio::time::sleep(LATE_LISTING_INTERVAL).await;
            // A listing that fails is no reason to stop deleting.
            let listed = observe(&self.cloud, &self.limits).await.unwrap_or_default();
            if listed.iter().any(|item| item.belongs_to(&self.cluster.id) && !known.contains(&item.key)) {
                return;
            }
        }
    }
}
