//! Runs the planner's steps. It holds no policy: what to do, in which order and what a failure means are in the plan.

use std::collections::BTreeSet;
use std::sync::Arc;

use anyhow::{Result, anyhow, bail, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use keelyard_engine::Change;
use tokio::sync::Mutex;

use crate::approval::Approval;
use crate::backend::{Performer, Reader, RolledBack};
use crate::intent::{Desired, Intent};
use crate::observe::observe;
use crate::plan::{OnFailure, Plan, PlanOutcome, RunProgress, Sequence, StepBatch};
use crate::record::ClusterRecord;
use crate::snapshot::Snapshot;
use crate::step::{RecordChange, Step};
use crate::{Refused, Reporter, all_or_errors, describe, planner, refuse};

/// The limit exists because each sequence usually holds an SSH session open.
const CONCURRENT_SEQUENCES: usize = 64;

/// The result of a command that did not fail.
#[derive(Clone, Debug, Default)]
pub struct RunOutcome {
    /// Why the cluster is not Ready, as a sentence. `None` if it is.
    pub not_ready_reason: Option<String>,
    pub changed_anything: bool,
    /// What the steps reported.
    pub changes: Vec<Change>,
}

/// Observes, plans and executes, in as many rounds as the plans ask for. `confirm` is called with the first plan.
pub async fn run(
    backend: &mut (impl Reader + Performer),
    desired: &Desired,
    intent: &Intent,
    record: ClusterRecord,
    observer: &dyn Reporter,
    confirm: impl FnOnce(&Plan) -> Result<()>,
) -> Result<RunOutcome> {
    let mut progress = RunProgress::default();
    let mut snapshot = observe(backend, desired, intent, record, &progress, None).await?;
    let mut plan = planner::plan(desired, &snapshot, intent, &progress, backend.now())?;
    let mut execution = Execution::new(&plan, &snapshot, observer);
    execution.show_warnings(&plan);
    require_allowed(&plan)?;
    confirm(&plan)?;

    loop {
        execution.run_round(backend, &plan, &snapshot).await?;
        let Some(checkpoint) = plan.round().1.cloned() else { return execution.finish(plan) };
        let machines = if checkpoint.needs_survey() { None } else { Some(snapshot.machines) };
        ensure!(
            progress.advance(checkpoint.clone()),
            "keelyard stops, since its last round of steps changed nothing: {}. `keelyard status` says more",
            checkpoint.why_repeated()
        );
        let record = execution.record().await;
        snapshot = observe(backend, desired, intent, record, &progress, machines).await.map_err(into_ordinary_error)?;
        plan = planner::plan(desired, &snapshot, intent, &progress, backend.now()).map_err(into_ordinary_error)?;
        execution.show_warnings(&plan);
        require_allowed(&plan).map_err(into_ordinary_error)?;
    }
}

fn require_allowed(plan: &Plan) -> Result<()> {
    match &plan.refusal {
        Some(why) => refuse!("{why}"),
        None => Ok(()),
    }
}

/// Turns a [`Refused`] into an ordinary error.
/// A refusal promises that nothing was changed, which holds only before the first step.
fn into_ordinary_error(error: anyhow::Error) -> anyhow::Error {
    if error.is::<Refused>() { anyhow!("{error:#}") } else { error }
}

/// The state of one command across its rounds.
pub struct Execution<'a> {
    approval: Approval,
    /// The record as state holds it. The mutex serializes the writes of concurrent sequences.
    record: Mutex<Arc<ClusterRecord>>,
    observer: &'a dyn Reporter,
    warnings_shown: BTreeSet<String>,
    outcome: RunOutcome,
}

impl<'a> Execution<'a> {
    /// `confirmed` is the plan that the user saw. No destructive step runs that it does not list.
    pub fn new(confirmed: &Plan, snapshot: &Snapshot, observer: &'a dyn Reporter) -> Self {
        Self {
            approval: Approval::of(confirmed, snapshot),
            record: Mutex::new(Arc::new(snapshot.stored.clone())),
            observer,
            warnings_shown: BTreeSet::new(),
            outcome: RunOutcome::default(),
        }
    }

    /// Runs a plan up to its first checkpoint.
    pub async fn run_round(&mut self, performer: &impl Performer, plan: &Plan, snapshot: &Snapshot) -> Result<()> {
        let (batches, _) = plan.round();
        let destructions = batches.iter().flat_map(|batch| batch.steps()).filter_map(Step::destruction);
        let unlisted: Vec<_> =
            destructions.filter(|one| !self.approval.covers(one)).map(|one| one.to_string()).collect();
        if !unlisted.is_empty() {
            bail!(
                "to go on, keelyard would have to {}, which the confirmed plan did not list; run the command again to \
                 see the new plan",
                unlisted.join(", and ")
            );
        }
        if !plan.is_empty() || !plan.destructions().is_empty() {
            performer.pause_maintenance(snapshot).await;
        }
        self.outcome.changed_anything |= !plan.is_empty();
        for batch in batches {
            let changes = self.run_batch(performer, batch, snapshot).await?;
            self.outcome.changed_anything |= !changes.is_empty();
            self.outcome.changes.extend(changes);
        }
        Ok(())
    }

    async fn run_batch(
        &self,
        performer: &impl Performer,
        batch: &StepBatch,
        snapshot: &Snapshot,
    ) -> Result<Vec<Change>> {
        if let Some(title) = &batch.title {
            self.observer.step(title);
        }
        let results = stream::iter(&batch.sequences)
            .map(|sequence| self.run_sequence(performer, sequence, snapshot))
            .buffer_unordered(CONCURRENT_SEQUENCES);
        let changes: Vec<_> = if batch.fails_fast {
            results.try_collect().await?
        } else {
            all_or_errors(results.collect::<Vec<_>>().await)?
        };
        Ok(changes.concat())
    }

    async fn run_sequence(
        &self,
        performer: &impl Performer,
        sequence: &Sequence,
        snapshot: &Snapshot,
    ) -> Result<Vec<Change>> {
        let error = match self.run_steps(performer, &sequence.steps, snapshot).await {
            Ok(changes) => return Ok(changes),
            Err(error) => error,
        };
        if error.is::<RolledBack>()
            && let Err(second) = self.run_steps(performer, &sequence.after_rollback, snapshot).await
        {
            self.observer.warn(&format!("{second:#}"));
        }
        match &sequence.on_failure {
            OnFailure::Stop => Err(error),
            OnFailure::StopWith(advice) => Err(anyhow!("{error:#}\n{advice}")),
            OnFailure::Warn(text) => {
                self.observer.warn(&format!("{text}: {error:#}"));
                Ok(Vec::new())
            }
        }
    }

    async fn run_steps(&self, performer: &impl Performer, steps: &[Step], snapshot: &Snapshot) -> Result<Vec<Change>> {
        let mut changes = Vec::new();
        for step in steps {
            describe::log_start(step);
            if let Step::Save(change) = step {
                self.save(performer, change, snapshot).await?;
            } else {
                let record = self.record.lock().await.clone();
                changes.extend(performer.perform(step, &record, snapshot).await?);
            }
        }
        Ok(changes)
    }

    async fn save(&self, performer: &impl Performer, change: &RecordChange, snapshot: &Snapshot) -> Result<()> {
        let mut stored = self.record.lock().await;
        let mut record = ClusterRecord::clone(&stored);
        change.apply(&mut record, &snapshot.target);
        if record != **stored {
            performer.save(&record).await?;
            *stored = Arc::new(record);
        }
        Ok(())
    }

    async fn record(&self) -> ClusterRecord {
        ClusterRecord::clone(&*self.record.lock().await)
    }

    fn show_warnings(&mut self, plan: &Plan) {
        for warning in &plan.warnings {
            if self.warnings_shown.insert(warning.clone()) {
                self.observer.warn(warning);
            }
        }
    }

    fn finish(self, last_plan: Plan) -> Result<RunOutcome> {
        match last_plan.outcome {
            PlanOutcome::Ready => Ok(self.outcome),
            PlanOutcome::NotReady(why) => Ok(RunOutcome { not_ready_reason: Some(why), ..self.outcome }),
            PlanOutcome::Failed(why) => bail!(why),
        }
    }
}
