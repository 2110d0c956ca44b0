//! Applies a plan's changes in parallel.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use anyhow::{Result, anyhow};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::sync::Semaphore;

use crate::order::{Operation, Step};
use crate::plan::{compare, find_existing};
use crate::retry::Retry;
use crate::schedule::{Selection, StepQueue, select};
use crate::{
    Action, ApplyEvent, ApplyReport, CallLimits, Change, ChangeEffect, PlanExecution, ProviderError, Resource,
    ResourceInputs, ResourceProvider, RetryWarning,
};

/// Applies every unfinished change, each as soon as its dependencies are done.
#[must_use = "changes may have failed: call `into_result`"]
pub async fn apply<P: ResourceProvider + ?Sized>(
    provider: &P,
    work: &mut PlanExecution<'_, P::Resource, P::Outputs>,
    limits: &CallLimits,
    on_event: impl FnMut(ApplyEvent) + Send,
) -> ApplyReport {
    apply_only(provider, work, |_| true, limits, on_event).await
}

/// Like [`apply`], but only for the changes that `is_selected` accepts. Pass the same `work` again for the others.
///
/// Deletions run last, unless they make room for a replacement. When a creation fails, the deletions of the same kind
/// are skipped, since the new resource may have been meant to take over from them.
#[must_use = "changes may have failed: call `into_result`"]
pub async fn apply_only<P: ResourceProvider + ?Sized>(
    provider: &P,
    work: &mut PlanExecution<'_, P::Resource, P::Outputs>,
    is_selected: impl Fn(&Change) -> bool + Send,
    limits: &CallLimits,
    on_event: impl FnMut(ApplyEvent) + Send,
) -> ApplyReport {
    let Selection { steps: mut waiting, deferred } = select(work, is_selected);
    let mut report = ApplyReport { deferred, ..ApplyReport::default() };
    let PlanExecution { owner, plan, steps, finished, outputs, .. } = work;
    let steps = &*steps;
    let changes = &plan.changes;

    let on_event = Mutex::new(on_event);
    let emit = |event: ApplyEvent| on_event.lock().unwrap_or_else(PoisonError::into_inner)(event);
    let permits = Semaphore::new(limits.concurrency.clamp(1, Semaphore::MAX_PERMITS));
    let runner = Runner { provider, limits, permits, emit: &emit, warnings: Mutex::default() };
    let mut failed = BTreeSet::<usize>::new();

    for is_late_pass in [false, true] {
        let mut kinds_not_created = BTreeSet::new();
        if is_late_pass {
            for index in waiting.iter().chain(&failed) {
                let step = &steps[*index];
                if matches!(step.operation, Operation::Create(_)) && !finished.contains(index) {
                    kinds_not_created.insert(changes[step.change].kind.as_str());
                }
            }
        }
        let mut queue = StepQueue::default();
        for &index in &waiting {
            let step = &steps[index];
            if step.is_late == is_late_pass && !kinds_not_created.contains(changes[step.change].kind.as_str()) {
                queue.add(index, step.needs.iter().copied().filter(|need| !finished.contains(need)));
            }
        }
        let mut running = FuturesUnordered::new();
        loop {
            while let Some(index) = queue.pop() {
                waiting.remove(&index);
                let step = &steps[index];
                let mut inputs = ResourceInputs { owner: owner.clone(), dependencies: BTreeMap::new() };
                for key in step.operation.desired().map(Resource::depends_on).unwrap_or_default() {
                    if let Some(of_dependency) = outputs.get(&key) {
                        inputs.dependencies.insert(key, of_dependency.clone());
                    }
                }
                let runner = &runner;
                running.push(async move { (index, runner.run(step, &changes[step.change], inputs).await) });
            }
            let Some((index, result)) = running.next().await else { break };
            let change = &changes[steps[index].change];
            match result {
                Ok(new_outputs) => {
                    finished.insert(index);
                    queue.finish(index);
                    if new_outputs.is_some() || change.action == Action::Delete {
                        emit(ApplyEvent::Finished(change));
                        report.done.push(change.clone());
                    }
                    match new_outputs {
                        Some(new_outputs) => outputs.insert(change.key(), new_outputs),
                        None => outputs.remove(&change.key()),
                    };
                }
                Err(error) => {
                    emit(ApplyEvent::Failed(change, &error));
                    report.failed.push((change.clone(), error));
                    failed.insert(index);
                }
            }
        }
    }

    let changes_of = |indices: BTreeSet<usize>| BTreeSet::from_iter(indices.into_iter().map(|at| steps[at].change));
    for &index in changes_of(waiting).difference(&changes_of(failed)) {
        emit(ApplyEvent::Skipped(&changes[index]));
        report.skipped.push(changes[index].clone());
    }
    report
}

struct Runner<'a, P: ?Sized> {
    provider: &'a P,
    limits: &'a CallLimits,
    permits: Semaphore,
    emit: &'a (dyn Fn(ApplyEvent) + Sync),
    /// Warnings are limited per resource kind, so that a thousand machines that wait for one reason print one line.
    warnings: Mutex<BTreeMap<String, RetryWarning>>,
}

impl<P: ResourceProvider + ?Sized> Runner<'_, P> {
    /// Runs one step, with retries. Returns the resource's outputs, or `None` after a deletion.
    async fn run(
        &self,
        step: &Step<'_, P::Resource, P::Outputs>,
        change: &Change,
        inputs: ResourceInputs<P::Outputs>,
    ) -> Result<Option<P::Outputs>> {
        let mut permit = self.permits.acquire().await?;
        if change.action != Action::Replace || step.operation.desired().is_none() {
            (self.emit)(ApplyEvent::Started(change));
        }
        let mut retry = Retry::new(self.limits);
        let mut is_uncertain = false;
        loop {
            let result = if is_uncertain {
                retry.with_timeout(self.observe_then_call(&step.operation, &inputs)).await?
            } else {
                retry.with_timeout(self.call(&step.operation, &inputs)).await?
            };
            let failure = match result {
                Ok(outputs) => return Ok(outputs),
                Err(failure) => failure,
            };
            is_uncertain |= matches!(failure, ProviderError::Uncertain(_));
            let after = retry.delay_after(failure)?;
            tracing::info!("retrying the change of {} {} in {after:.1?}", change.kind, change.name);
            self.warn_if_due(change, retry.elapsed(), &retry.last_seen);
            (self.emit)(ApplyEvent::Retrying { change, reason: &retry.last_seen, after });
            // Release the permit during the backoff, because this step may be waiting for another that needs one.
            drop(permit);
            tokio::time::sleep(after).await;
            permit = self.permits.acquire().await?;
        }
    }

    fn warn_if_due(&self, change: &Change, elapsed: Duration, reason: &str) {
        let mut warnings = self.warnings.lock().unwrap_or_else(PoisonError::into_inner);
        warnings.entry(change.kind.clone()).or_default().show_if_due(&change.to_string(), elapsed, reason);
    }

    async fn call(
        &self,
        operation: &Operation<'_, P::Resource, P::Outputs>,
        inputs: &ResourceInputs<P::Outputs>,
    ) -> Result<Option<P::Outputs>, ProviderError> {
        match *operation {
            Operation::Create(desired) => self.provider.create(desired, inputs).await.map(Some),
            Operation::Update(desired, current) => self.provider.update(desired, current, inputs).await.map(Some),
            Operation::Delete(current) => self.provider.delete(current).await.map(|()| None),
        }
    }

    /// Finishes an operation whose last attempt may have taken effect.
    async fn observe_then_call(
        &self,
        operation: &Operation<'_, P::Resource, P::Outputs>,
        inputs: &ResourceInputs<P::Outputs>,
    ) -> Result<Option<P::Outputs>, ProviderError> {
        let observed = self.provider.observe().await?;
        let desired = match *operation {
            Operation::Create(desired) | Operation::Update(desired, _) => desired,
            Operation::Delete(current) => {
                let still_exists =
                    observed.iter().any(|item| item.key == current.key && item.belongs_to(&inputs.owner));
                return if still_exists { self.call(operation, inputs).await } else { Ok(None) };
            }
        };
        let Some(current) = find_existing(desired, &observed, &inputs.owner)? else {
            return self.call(operation, inputs).await;
        };
        let (effect, _) = compare(desired, Some(&current.fields))?;
        match (effect, operation) {
            (ChangeEffect::Nothing, Operation::Create(_)) => Ok(Some(current.outputs.clone())),
            (ChangeEffect::Replace, _) => Err(anyhow!("it was only partly created; the next run replaces it").into()),
            _ => self.call(&Operation::Update(desired, current), inputs).await,
        }
    }
}
