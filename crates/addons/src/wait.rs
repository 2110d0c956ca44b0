//! Waits for rollouts, reports why they are pending, and ends early for a container that keeps exiting.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use futures::future::{join_all, try_join_all};
use keelyard_kube::{Kind, ListScope, Pod, WaitHandle, pod};
use keelyard_model::load_balancer;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::crash_loop::{CrashLoopDetector, Health, WorkloadProfile, current_revision};
use crate::desired::DesiredObject;
use crate::errors::all_or_errors;
use crate::rollout::{NotReady, Rollout, pods_of};
use crate::{Addon, AddonManager, ObjectRef};

/// How often the pods of pending rollouts are read.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
const MAX_REASONS: usize = 2;

/// What a rollout's watch has last seen.
#[derive(Clone)]
enum RolloutProgress {
    Unseen,
    Pending {
        reason: String,
        live: Option<Value>,
    },
    /// `since` is `None` if it was never seen pending.
    Ended {
        since: Option<Instant>,
    },
}

struct AwaitedRollout<'a> {
    rollout: Rollout<'a>,
    /// `None` for a kind that runs no pods.
    profile: Option<WorkloadProfile>,
    progress: watch::Sender<RolloutProgress>,
}

impl<'a> AwaitedRollout<'a> {
    fn new(rollout: Rollout<'a>, DesiredObject { id, object, .. }: &DesiredObject) -> Self {
        let pod_spec = if id.is(&Kind::POD) { &object["spec"] } else { &object["spec"]["template"]["spec"] };
        let profile = pod_spec.is_object().then(|| WorkloadProfile::of(&id.namespace, pod_spec));
        Self { rollout, profile, progress: watch::Sender::new(RolloutProgress::Unseen) }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum OnCrashLoop {
    Fail,
    /// For a wait that does not see all the workloads that a container may depend on.
    KeepWaiting,
}

/// A rollout at one moment.
struct Inspection<'a> {
    awaited: &'a AwaitedRollout<'a>,
    progress: RolloutProgress,
    /// The pods of its current revision that are not ready, with the most informative first.
    stuck: Vec<Pod>,
}

impl AddonManager {
    /// Watches until every workload, budget and aggregated API of these add-ons is rolled out.
    ///
    /// The error names each one that is not, with its stuck pods, their reasons and their last log lines.
    /// It comes early if a container keeps exiting although all that it may depend on is up.
    /// Once all is rolled out, Jobs get their `ttlSecondsAfterFinished`.
    pub async fn wait(&self, addons: &[Addon], timeout: Duration) -> Result<()> {
        let desired = self.observe(addons).await?.desired;
        self.await_rollouts(&desired, timeout).await?;
        self.record_completed_jobs(&desired).await
    }

    pub(crate) async fn await_rollouts(&self, desired: &[DesiredObject], timeout: Duration) -> Result<()> {
        self.await_all(&awaited(desired, self.has_load_balancers), timeout, OnCrashLoop::Fail).await
    }

    pub(crate) async fn await_dependencies(&self, addons: &[Addon], timeout: Duration) -> Result<()> {
        let desired = self.observe(addons).await?.desired;
        self.await_all(&awaited(&desired, self.has_load_balancers), timeout, OnCrashLoop::KeepWaiting).await
    }

    pub(crate) async fn await_hook(&self, hook: &DesiredObject, timeout: Duration) -> Result<()> {
        let awaited = Rollout::of_hook(hook.addon(), hook.id.clone()).map(|rollout| AwaitedRollout::new(rollout, hook));
        self.await_all(awaited.as_slice(), timeout, OnCrashLoop::KeepWaiting).await
    }

    async fn await_all(
        &self,
        awaited: &[AwaitedRollout<'_>],
        timeout: Duration,
        on_crash_loop: OnCrashLoop,
    ) -> Result<()> {
        // A rollout's own reason is only a count of replicas, so the inspection reports in its place.
        let non_reporting = Self::new(self.api.without_reporting());
        let rollouts =
            join_all(awaited.iter().map(|item| non_reporting.await_rollout(item, timeout)).collect::<Vec<_>>());
        tokio::select! {
            biased;
            results = rollouts => all_or_errors(results).map(drop),
            error = non_reporting.inspect_until_crash_loop(awaited, self.api.waiting(), on_crash_loop) => Err(error),
        }
    }

    async fn await_rollout(&self, awaited: &AwaitedRollout<'_>, timeout: Duration) -> Result<(), String> {
        let Rollout { addon, id, kind, .. } = &awaited.rollout;
        let scope = ListScope::namespace(&id.namespace).named(&id.name);
        let mut last_seen = None;
        let check = |found: &[Value]| {
            last_seen = found.first().cloned();
            let failure = match awaited.rollout.check(found.first()) {
                Ok(()) => None,
                Err(NotReady::Failed(reason)) => Some(reason),
                Err(NotReady::Pending(reason)) => {
                    awaited
                        .progress
                        .send_replace(RolloutProgress::Pending { reason: reason.clone(), live: last_seen.clone() });
                    return Err(reason);
                }
            };
            let was_pending = matches!(*awaited.progress.borrow(), RolloutProgress::Pending { .. });
            awaited.progress.send_replace(RolloutProgress::Ended { since: was_pending.then(Instant::now) });
            Ok(failure)
        };
        let mut report = match self.api.wait_for(kind, &scope, timeout, &id.to_string(), check).await {
            Ok(None) => return Ok(()),
            Ok(Some(reason)) => format!("add-on {addon}: {id}: {reason}"),
            Err(error) => format!("add-on {addon}: {error:#}"),
        };
        if let Some(live) = last_seen {
            for cause in self.causes(id, &live).await {
                report += &format!("\n  {cause}");
            }
        }
        Err(report)
    }

    /// Collects the causes of a failed rollout. Errors are ignored, since the rollout's own failure is reported either
    /// way.
    async fn causes(&self, id: &ObjectRef, live: &Value) -> Vec<String> {
        if id.is(&Kind::SERVICE) {
            return self.api.last_warning(live).await.into_iter().collect();
        }
        let Some(scope) = pods_of(id, live) else { return Vec::new() };
        let pods = self.api.explain_stuck_pods(&scope).await.unwrap_or_default();
        if pods.is_empty() {
            // Pods that admission refuses never exist, and only an event reports them.
            return self.api.last_warning(live).await.into_iter().collect();
        }
        pods.iter().map(ToString::to_string).collect()
    }

    async fn inspect_until_crash_loop(
        &self,
        awaited: &[AwaitedRollout<'_>],
        waiting: WaitHandle,
        on_crash_loop: OnCrashLoop,
    ) -> Error {
        let mut detector = CrashLoopDetector::default();
        let mut interval = INSPECTION_INTERVAL;
        loop {
            sleep(interval).await;
            let started = Instant::now();
            let inspections = try_join_all(awaited.iter().map(|item| self.inspect(item)).collect::<Vec<_>>()).await;
            // The pods of a large cluster take long to list, and the server has other work.
            interval = (started.elapsed() * 2).clamp(INSPECTION_INTERVAL, INSPECTION_INTERVAL * 5);
            let inspections = match inspections {
                Ok(inspections) => inspections,
                Err(error) => {
                    // Containers that need the API have a good reason to exit while it is unavailable.
                    detector = CrashLoopDetector::default();
                    waiting.report(&format!("{error:#}"));
                    continue;
                }
            };
            let workloads: Vec<_> = inspections.iter().filter(|item| item.awaited.profile.is_some()).collect();
            let healths: Vec<_> =
                workloads.iter().filter_map(|item| Some((item.awaited.profile?, item.health()))).collect();
            let mut reports = Vec::new();
            if on_crash_loop == OnCrashLoop::Fail {
                for position in detector.observe(&healths, Instant::now()) {
                    reports.push(self.describe_crash_loop(workloads[position]).await);
                }
            }
            if !reports.is_empty() {
                return anyhow!("{}", reports.join("\n"));
            }
            waiting.report(&self.current_reason(&inspections).await);
        }
    }

    async fn inspect<'a>(&self, awaited: &'a AwaitedRollout<'a>) -> Result<Inspection<'a>> {
        let progress = awaited.progress.borrow().clone();
        let mut stuck = Vec::new();
        if awaited.profile.is_some()
            && let RolloutProgress::Pending { live: Some(live), .. } = &progress
            && let Some(scope) = pods_of(&awaited.rollout.id, live)
        {
            stuck = current_revision(self.api.with_retry_timeout(Duration::ZERO).list_typed(&scope).await?);
            stuck.retain(pod::is_stuck);
            stuck.sort_by_key(StuckReason::of);
        }
        Ok(Inspection { awaited, progress, stuck })
    }

    async fn describe_crash_loop(&self, inspection: &Inspection<'_>) -> String {
        let Rollout { addon, id, .. } = &inspection.awaited.rollout;
        let mut report = format!("add-on {addon}: {id}: a container keeps exiting");
        if let Some(pod) = inspection.stuck.first() {
            report += &format!("\n  {}", self.api.explain_stuck_pod(pod).await);
        }
        report
    }

    async fn current_reason(&self, inspections: &[Inspection<'_>]) -> String {
        let mut pending: Vec<_> =
            inspections.iter().filter(|item| !matches!(item.progress, RolloutProgress::Ended { .. })).collect();
        pending.sort_by_key(|item| (item.stuck_reason(), item.awaited.profile.map(|profile| profile.tier)));
        let reasons = pending.iter().take(MAX_REASONS).map(|item| self.reason(item));
        let mut reasons = join_all(reasons.collect::<Vec<_>>()).await;
        if pending.len() > MAX_REASONS {
            reasons.push(format!("and {} more", pending.len() - MAX_REASONS));
        }
        reasons.join("; ")
    }

    async fn reason(&self, inspection: &Inspection<'_>) -> String {
        let id = &inspection.awaited.rollout.id;
        if let Some(pod) = inspection.stuck.first() {
            return format!("{id}: {}", self.api.explain_stuck_pod(pod).await.summary());
        }
        let RolloutProgress::Pending { reason, live } = &inspection.progress else {
            return format!("{id}: the API server has not answered yet");
        };
        if let Some(live) = live
            && let Some(warning) = self.api.last_warning(live).await
        {
            return format!("{id}: {reason}; {warning}");
        }
        format!("{id}: {reason}")
    }
}

impl Inspection<'_> {
    fn health(&self) -> Health {
        match self.progress {
            RolloutProgress::Ended { since } => Health::RolledOut { since },
            RolloutProgress::Unseen | RolloutProgress::Pending { .. } => Health::of(&self.stuck),
        }
    }

    fn stuck_reason(&self) -> StuckReason {
        self.stuck.first().map_or(StuckReason::NoStuckPod, StuckReason::of)
    }
}

/// Why a pod is not ready, from the most to the least informative.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum StuckReason {
    Exits,
    /// For example, its image cannot be pulled.
    CannotStart,
    Unschedulable,
    Slow,
    NoStuckPod,
}

impl StuckReason {
    fn of(pod: &Pod) -> Self {
        let mut reasons = pod::unready_containers(pod).filter_map(pod::waiting_reason);
        if Health::of(std::slice::from_ref(pod)) != Health::Starting {
            Self::Exits
        } else if reasons.any(|reason| !matches!(reason, "ContainerCreating" | "PodInitializing")) {
            Self::CannotStart
        } else if pod::scheduling_failure(pod).is_some() {
            Self::Unschedulable
        } else {
            Self::Slow
        }
    }
}

fn awaited(desired: &[DesiredObject], has_load_balancers: bool) -> Vec<AwaitedRollout<'_>> {
    let mut all = Vec::new();
    for item in desired.iter().filter(|item| !item.has_completed) {
        let needs_address = has_load_balancers && load_balancer::serves(&item.object);
        if item.id.is(&Kind::SERVICE) && !needs_address {
            continue;
        }
        if let Some(rollout) = Rollout::of(item.addon(), item.id.clone()) {
            all.push(AwaitedRollout::new(rollout, item));
        }
    }
    all
}
