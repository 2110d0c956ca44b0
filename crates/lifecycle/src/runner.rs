//! Plans or runs an [`Operation`] against the real cluster. Every command that configures nodes goes through here.

use anyhow::{Result, anyhow};
use keelyard_engine::Change;

use crate::backend::Reader;
use crate::describe::PlanSummary;
use crate::live::{LiveCluster, UserFiles};
use crate::observe::observe;
use crate::operation::Operation;
use crate::plan::{Plan, PlanOutcome, RunProgress};
use crate::record::ClusterRecord;
use crate::timeline::Timing;
use crate::{CommandContext, executor, planner};

/// The result of a command that changes a cluster.
#[derive(Clone, Debug, Default)]
pub struct ApplyOutcome {
    /// Why the command did not wait until the cluster was Ready, as a sentence. `None` if the cluster is Ready.
    pub not_ready_reason: Option<String>,
    pub changed_anything: bool,
    /// What nodes and the API reported as changed.
    pub changes: Vec<Change>,
    /// The kubeconfig and kubectl, if the provider has a directory for them.
    pub user_files: Option<UserFiles>,
    pub timings: Vec<Timing>,
}

impl Operation<'_> {
    /// Returns the plan that [`Self::run`] would ask the user to confirm.
    pub async fn plan(&self, record: ClusterRecord) -> Result<PlanSummary> {
        let desired = self.desired();
        let mut live = LiveCluster::open(self, &desired, &record).await?;
        let progress = RunProgress::default();
        let snapshot = observe(&mut live, &desired, &self.intent, record, &progress, None).await?;
        // Only `plan` fails on this.
        // `apply` continues without the comparison, because it may be about to repair the cause.
        if let Some(Err(error)) = snapshot.api.as_ref().map(|api| &api.objects) {
            return Err(anyhow!("{error}"));
        }
        let plan = planner::plan(&desired, &snapshot, &self.intent, &progress, live.now())?;
        plan.warnings.iter().chain(&plan.refusal).for_each(|warning| self.tools.warn(warning));
        if let PlanOutcome::Failed(why) = &plan.outcome {
            self.tools.warn(why);
        }
        Ok(PlanSummary::from(&plan))
    }

    /// The caller must hold the lock. With a `question`, the user must confirm any plan that changes something.
    pub async fn run(&self, record: ClusterRecord, question: Option<&str>) -> Result<ApplyOutcome> {
        let desired = self.desired();
        let mut live = LiveCluster::open(self, &desired, &record).await?;
        let observer = &*self.tools.observer;
        let confirm = |plan: &Plan| question.map_or(Ok(()), |question| confirm(self.tools, question, plan));
        let pause = live.pause.clone();
        let execution = Box::pin(executor::run(&mut live, &desired, &self.intent, record, observer, confirm));
        let outcome = pause.keep_during(execution).await?;
        Ok(ApplyOutcome {
            not_ready_reason: outcome.not_ready_reason,
            changed_anything: outcome.changed_anything,
            changes: outcome.changes,
            user_files: live.user_files(),
            timings: live.timeline.timings(),
        })
    }
}

pub fn confirm(tools: &CommandContext, question: &str, plan: &Plan) -> Result<()> {
    let is_harmless = plan.is_empty() && plan.destructions().is_empty();
    if is_harmless || !tools.observer.is_interactive() {
        return Ok(());
    }
    tools.observer.confirm(question, &PlanSummary::from(plan))
}
