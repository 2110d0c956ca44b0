//! Waits for rollouts, says why they last, and ends early for a container that keeps exiting.

use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};
use futures::future::{join_all, try_join_all};
use keelyard_kube::{Kind, Pod, Scope, Waiting, pod, selector_text};
use keelyard_model::load_balancer;
use serde_json::Value;
use tokio::sync::watch;
use tokio::time::sleep;

use crate::crash_loop::{Detector, Health, Profile, current_revision};
use crate::failure::all_or_errors;
use crate::rollout::{Rollout, Unready};
use crate::wanted::Wanted;
use crate::{Addon, Manager, ObjectRef};

/// How often the pods of pending rollouts are read.
const INSPECTION_INTERVAL: Duration = Duration::from_secs(2);
const MOST_REASONS: usize = 2;

/// What a rollout's watch has last seen.
#[derive(Clone)]
enum Progress {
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

struct Awaited<'a> {
    rollout: Rollout<'a>,
    /// `None` for a kind that runs no pods.
    profile: Option<Profile>,
    progress: watch::Sender<Progress>,
}

impl<'a> Awaited<'a> {
    fn new(rollout: Rollout<'a>, Wanted { id, object, .. }: &Wanted) -> Self {
        let pod_spec = if id.is(&Kind::POD) { &object["spec"] } else { &object["spec"]["template"]["spec"] };
        let profile = pod_spec.is_object().then(|| Profile::of(&id.namespace, pod_spec));
        Self { rollout, profile, progress: watch::Sender::new(Progress::Unseen) }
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
    awaited: &'a Awaited<'a>,
    progress: Progress,
    /// The pods of its current revision that are not ready, with the most telling first.
    stuck: Vec<Pod>,
}

impl Manager {
    /// Watches until every workload, budget and aggregated API of these add-ons is rolled out.
    ///
    /// The error names each one that is not, with its stuck pods, their reasons and their last log lines.
    /// It comes early if a container keeps exiting although all that it may depend on is up.
    /// Once all is rolled out, Jobs get their `ttlSecondsAfterFinished`.
    pub async fn wait(&self, addons: &[Addon], within: Duration) -> Result<()> {
        let wanted = self.survey(addons).await?.wanted;
        self.await_rollouts(&wanted, within).await?;
        self.retire_completed_jobs(&wanted).await
    }

    pub(crate) async fn await_rollouts(&self, wanted: &[Wanted], within: Duration) -> Result<()> {
        self.await_all(&awaited(wanted, self.has_load_balancers), within, OnCrashLoop::Fail).await
    }

    pub(crate) async fn await_dependencies(&self, addons: &[Addon], within: Duration) -> Result<()> {
        let wanted = self.survey(addons).await?.wanted;
        self.await_all(&awaited(&wanted, self.has_load_balancers), within, OnCrashLoop::KeepWaiting).await
    }

    pub(crate) async fn await_hook(&self, hook: &Wanted, within: Duration) -> Result<()> {
        let awaited = Rollout::of_hook(hook.addon(), hook.id.clone()).map(|rollout| Awaited::new(rollout, hook));
        self.await_all(awaited.as_slice(), within, OnCrashLoop::KeepWaiting).await
    }

    async fn await_all(&self, awaited: &[Awaited<'_>], within: Duration, on_crash_loop: OnCrashLoop) -> Result<()> {
        // A rollout's own reason is only a count of replicas, so the inspection reports in its place.
        let quiet = Self::new(self.api.without_reporting());
        let rollouts = join_all(awaited.iter().map(|one| quiet.await_rollout(one, within)).collect::<Vec<_>>());
        tokio::select! {
            biased;
            results = rollouts => all_or_errors(results).map(drop),
            error = quiet.inspect_until_crash_loop(awaited, self.api.waiting(), on_crash_loop) => Err(error),
        }
    }

    async fn await_rollout(&self, awaited: &Awaited<'_>, within: Duration) -> Result<(), String> {
        let Rollout { addon, id, kind, .. } = &awaited.rollout;
        let scope = Scope::namespace(&id.namespace).named(&id.name);
        let mut last_seen = None;
        let check = |found: &[Value]| {
            last_seen = found.first().cloned();
            let failure = match awaited.rollout.check(found.first()) {
                Ok(()) => None,
                Err(Unready::Failed(reason)) => Some(reason),
                Err(Unready::Pending(reason)) => {
                    awaited
                        .progress
                        .send_replace(Progress::Pending { reason: reason.clone(), live: last_seen.clone() });
                    return Err(reason);
                }
            };
            let was_pending = matches!(*awaited.progress.borrow(), Progress::Pending { .. });
            awaited.progress.send_replace(Progress::Ended { since: was_pending.then(Instant::now) });
            Ok(failure)
        };
        let mut report = match self.api.wait_for(kind, &scope, within, &id.to_string(), check).await {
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

    /// Whatever can be learned; the rollout's own failure is reported either way.
    async fn causes(&self, id: &ObjectRef, live: &Value) -> Vec<String> {
        if id.is(&Kind::SERVICE) {
            return self.api.last_warning(live).await.into_iter().collect();
        }
        let Some(scope) = pods_of(id, live) else { return Vec::new() };
        let pods = self.api.why_pods_are_stuck(&scope).await.unwrap_or_default();
        if pods.is_empty() {
            // Pods that admission refuses never exist, and only an event tells of them.
            return self.api.last_warning(live).await.into_iter().collect();
        }
        pods.iter().map(ToString::to_string).collect()
    }

    async fn inspect_until_crash_loop(
        &self,
        awaited: &[Awaited<'_>],
        waiting: Waiting,
        on_crash_loop: OnCrashLoop,
    ) -> Error {
        let mut detector = Detector::default();
        let mut interval = INSPECTION_INTERVAL;
        loop {
            sleep(interval).await;
            let started = Instant::now();
            let inspections = try_join_all(awaited.iter().map(|one| self.inspect(one)).collect::<Vec<_>>()).await;
            // The pods of a large cluster take long to list, and the server has other work.
            interval = (started.elapsed() * 2).clamp(INSPECTION_INTERVAL, INSPECTION_INTERVAL * 5);
            let inspections = match inspections {
                Ok(inspections) => inspections,
                Err(error) => {
                    // Containers that need the API have a good reason to exit while it is away.
                    detector = Detector::default();
                    waiting.report(&format!("{error:#}"));
                    continue;
                }
            };
            let workloads: Vec<_> = inspections.iter().filter(|one| one.awaited.profile.is_some()).collect();
            let healths: Vec<_> =
                workloads.iter().filter_map(|one| Some((one.awaited.profile?, one.health()))).collect();
            let mut reports = Vec::new();
            if on_crash_loop == OnCrashLoop::Fail {
                for position in detector.observe(&healths, Instant::now()) {
                    reports.push(self.describe_crash_loop(workloads[position]).await);
                }
            }
            if !reports.is_empty() {
                return anyhow!("{}", reports.join("\n"));
            }
            waiting.report(&self.present_reason(&inspections).await);
        }
    }

    async fn inspect<'a>(&self, awaited: &'a Awaited<'a>) -> Result<Inspection<'a>> {
        let progress = awaited.progress.borrow().clone();
        let mut stuck = Vec::new();
        if awaited.profile.is_some()
            && let Progress::Pending { live: Some(live), .. } = &progress
            && let Some(scope) = pods_of(&awaited.rollout.id, live)
        {
            stuck = current_revision(self.api.with_retries_for(Duration::ZERO).list_typed(&scope).await?);
            stuck.retain(pod::is_stuck);
            stuck.sort_by_key(Trouble::of);
        }
        Ok(Inspection { awaited, progress, stuck })
    }

    async fn describe_crash_loop(&self, inspection: &Inspection<'_>) -> String {
        let Rollout { addon, id, .. } = &inspection.awaited.rollout;
        let mut report = format!("add-on {addon}: {id}: a container keeps exiting");
        if let Some(pod) = inspection.stuck.first() {
            report += &format!("\n  {}", self.api.why_stuck(pod).await);
        }
        report
    }

    async fn present_reason(&self, inspections: &[Inspection<'_>]) -> String {
        let mut pending: Vec<_> =
            inspections.iter().filter(|one| !matches!(one.progress, Progress::Ended { .. })).collect();
        pending.sort_by_key(|one| (one.trouble(), one.awaited.profile.map(|profile| profile.tier)));
        let reasons = pending.iter().take(MOST_REASONS).map(|one| self.reason(one));
        let mut reasons = join_all(reasons.collect::<Vec<_>>()).await;
        if pending.len() > MOST_REASONS {
            reasons.push(format!("and {} more", pending.len() - MOST_REASONS));
        }
        reasons.join("; ")
    }

    async fn reason(&self, inspection: &Inspection<'_>) -> String {
        let id = &inspection.awaited.rollout.id;
        if let Some(pod) = inspection.stuck.first() {
            return format!("{id}: {}", self.api.why_stuck(pod).await.summary());
        }
        let Progress::Pending { reason, live } = &inspection.progress else {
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
            Progress::Ended { since } => Health::RolledOut { since },
            Progress::Unseen | Progress::Pending { .. } => Health::of(&self.stuck),
        }
    }

    fn trouble(&self) -> Trouble {
        self.stuck.first().map_or(Trouble::NoStuckPod, Trouble::of)
    }
}

/// From the most to the least telling.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Trouble {
    Exits,
    /// Such as an image that cannot be pulled.
    CannotStart,
    Unschedulable,
    Slow,
    NoStuckPod,
}

impl Trouble {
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

fn awaited(wanted: &[Wanted], has_load_balancers: bool) -> Vec<Awaited<'_>> {
    let mut all = Vec::new();
    for one in wanted.iter().filter(|one| !one.has_completed) {
        let needs_address = has_load_balancers && load_balancer::serves(&one.object);
        if one.id.is(&Kind::SERVICE) && !needs_address {
            continue;
        }
        all.extend(Rollout::of(one.addon(), one.id.clone()).map(|rollout| Awaited::new(rollout, one)));
    }
    all
}

pub(crate) fn pods_of(id: &ObjectRef, live: &Value) -> Option<Scope> {
    let scope = Scope::namespace(&id.namespace);
    if id.is(&Kind::POD) {
        return Some(scope.named(&id.name));
    }
    let selector = &live["spec"]["selector"];
    selector.is_object().then(|| scope.labels(&selector_text(selector)))
}
