//! Runs the hooks of an install, an upgrade or a delete, and records how far they have come.

use std::time::Duration;

use anyhow::{Error, Result, anyhow};
use futures::future::{BoxFuture, Shared};
use keelyard_kube::k8s_openapi::jiff::Timestamp;
use keelyard_kube::object::is_being_deleted;
use serde_json::{Value, json};
use tokio::time::Instant;

use crate::hook::{Hook, HookOutcome};
use crate::inventory::{self, Inventory};
use crate::release::{AddonRelease, Operation, ReleasePhase, Transition};
use crate::role::HookEvent;
use crate::rollout::has_failed;
use crate::{AddonManager, ObjectChange};

/// Names the event and the attempt that a hook's object was created for.
const RUN_ANNOTATION: &str = "keelyard.io/hook-run";

/// A future that resolves once pods can reach each other and cluster DNS answers. Its clones wait together.
pub(crate) trait NetworkReady: Future<Output = Result<(), String>> + Clone {}

impl<F: Future<Output = Result<(), String>>> NetworkReady for Shared<F> {}

/// A future that is ready at once, for a cluster that has been up before.
pub(crate) fn ready_network() -> Shared<BoxFuture<'static, Result<(), String>>> {
    use futures::FutureExt;
    std::future::ready(Ok(())).boxed().shared()
}

/// The hooks of one transition. The caller changes the add-on's objects between the two halves.
pub(crate) struct HookRunner<'a, N> {
    pub manager: &'a AddonManager,
    pub transition: &'a Transition,
    pub network: N,
    /// The timeout of each hook.
    pub timeout: Duration,
}

impl<N: NetworkReady> HookRunner<'_, N> {
    pub(crate) async fn run_pre_hooks(&self) -> Result<Vec<ObjectChange>> {
        let transition = self.transition;
        if !transition.awaits_hooks() {
            return Ok(Vec::new());
        }
        let event = transition.operation.pre_event();
        let release = self.record(|release| release.begin(transition, new_run())).await?;
        if transition.phase == ReleasePhase::PreHooks {
            self.run_event(event, release.run()).await?;
            self.record(|release| release.pre_hooks_succeeded(transition)).await?;
        }
        self.clean_up_all(&transition.hooks_of(event), &label(event, release.run())).await?;
        Ok(transition.pre_changes())
    }

    pub(crate) async fn run_post_hooks(&self) -> Result<Vec<ObjectChange>> {
        let transition = self.transition;
        if !transition.awaits_hooks() {
            return Ok(Vec::new());
        }
        let event = transition.operation.post_event();
        let release = Inventory::read(&self.manager.api, &transition.addon).await?.release;
        if transition.phase <= ReleasePhase::PostHooks {
            self.run_event(event, release.run()).await?;
            self.record(|release| release.post_hooks_succeeded(transition)).await?;
        }
        self.clean_up_all(&transition.hooks_of(event), &label(event, release.run())).await?;
        if transition.operation != Operation::Delete {
            self.record(|release| release.complete(transition)).await?;
        }
        Ok(transition.post_changes())
    }

    async fn record(&self, change: impl FnOnce(&mut AddonRelease)) -> Result<AddonRelease> {
        let api = &self.manager.api;
        let inventory = Inventory::update(api, &self.transition.addon, |stored| change(&mut stored.release)).await?;
        Ok(inventory.release)
    }

    /// Nothing is deleted before the last hook has ended, since a later one may use an earlier one's object.
    async fn run_event(&self, event: HookEvent, run: &str) -> Result<()> {
        let hooks = self.transition.hooks_of(event);
        let label = label(event, run);
        for position in 0..hooks.len() {
            let Err(error) = self.run_hook(hooks[position], &label).await else { continue };
            // The hook's failure is the one to report, and the next apply replaces whatever is left.
            let _ = self.record(|release| release.hook_failed(new_run())).await;
            let _ = self.clean_up(hooks[position], &label, HookOutcome::Failed).await;
            let _ = self.clean_up_all(&hooks[..position], &label).await;
            return Err(anyhow!("{error:#}\n{}", consequence(event, &self.transition.addon)));
        }
        Ok(())
    }

    async fn run_hook(&self, hook: &Hook, label: &str) -> Result<()> {
        let manager = self.manager;
        let live = manager.live(&hook.desired.id).await?;
        // An interrupted apply may have started it, and it is neither cut short nor run twice.
        let has_started = live.as_ref().is_some_and(|live| is_of_run(live, label) && !has_failed(live));
        if !has_started {
            if hook.needs_cluster_network() {
                let ready = self.network.clone().await;
                ready.map_err(|why| anyhow!("{} needs the pod network and DNS: {why}", hook.desired.id))?;
            }
            if let Some(live) = live.filter(|live| hook.replaces(live)) {
                manager.api.delete_if_same_uid(&live).await?;
            }
            let mut labelled = hook.desired.clone();
            labelled.object["metadata"]["annotations"][RUN_ANNOTATION] = json!(label);
            let deadline = Instant::now() + self.timeout;
            manager.apply_with_retries(&labelled, deadline, Duration::ZERO).await.map_err(Error::msg)?;
        }
        if hook.runs_to_completion() {
            manager.await_hook(&hook.desired, self.timeout).await?;
        }
        Ok(())
    }

    /// Cleans up hooks that have succeeded, in reverse order.
    async fn clean_up_all(&self, hooks: &[&Hook], label: &str) -> Result<()> {
        for position in (0..hooks.len()).rev() {
            self.clean_up(hooks[position], label, HookOutcome::Succeeded).await?;
        }
        Ok(())
    }

    async fn clean_up(&self, hook: &Hook, label: &str, outcome: HookOutcome) -> Result<()> {
        let Some(live) = self.manager.live(&hook.desired.id).await? else { return Ok(()) };
        if !is_of_run(&live, label) {
            return Ok(());
        }
        if hook.is_deleted_after(outcome) {
            return self.manager.api.delete_if_same_uid(&live).await;
        }
        self.manager.set_ttl(&hook.desired, &live).await
    }
}

fn new_run() -> String {
    Timestamp::now().to_string()
}

fn label(event: HookEvent, run: &str) -> String {
    format!("{event} {run}")
}

fn is_of_run(live: &Value, label: &str) -> bool {
    live["metadata"]["annotations"][RUN_ANNOTATION] == label && !is_being_deleted(live)
}

/// What the failure of a hook means, and what the user can do.
fn consequence(event: HookEvent, addon: &str) -> String {
    let state = match event {
        HookEvent::PreInstall => "is not installed",
        HookEvent::PreUpgrade => "keeps running as it was",
        HookEvent::PostInstall | HookEvent::PostUpgrade => "has its new objects, but is not finished",
        HookEvent::PreDelete => "is not removed",
        HookEvent::PostDelete => "has lost its objects, but is not finished",
    };
    let mut text =
        format!("A {event} hook failed, so add-on {addon} {state}. The next apply runs its {event} hooks again.");
    if event.is_delete_event() {
        text +=
            &format!("\nTo remove it without them, first run `{}`.", inventory::command_to_skip_delete_hooks(addon));
    }
    text
}
