//! A plan: the changes that the user reads, and the steps that make them.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_engine::Change;
use keelyard_protocol::PhaseSelection;
use serde::Serialize;

use crate::snapshot::CaRotationStep;
use crate::step::{Destruction, Step};

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub changes: Vec<PlannedChange>,
    /// The stages run in order. Those after a [`PlanStage::Observe`] are a forecast.
    pub stages: Vec<PlanStage>,
    /// The nodes that are rolled together, in order.
    pub roll_batches: Vec<RollBatch>,
    pub warnings: Vec<String>,
    pub outcome: PlanOutcome,
    /// The phases that have something to change, for each node that was inspected. Steps run more than these.
    pub pending: BTreeMap<String, PhaseSelection>,
    /// If set, the plan may be shown but must not run, for this reason.
    pub refusal: Option<String>,
}

/// The result of the command if every step succeeds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub enum PlanOutcome {
    #[default]
    Ready,
    /// The command succeeds, but the cluster is not Ready. The value is the reason, as a sentence.
    NotReady(String),
    /// The command does what it can, and then fails with this message.
    Failed(String),
}

#[derive(Clone, Debug, Serialize)]
#[serde(into = "PlannedChangeJson")]
pub struct PlannedChange {
    pub change: Change,
    /// The add-on that the object belongs to.
    pub addon: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct PlannedChangeJson {
    #[serde(flatten)]
    change: Change,
    /// Repeats the change's released key `disturbs`.
    disrupted_nodes: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    addon: Option<String>,
}

impl From<PlannedChange> for PlannedChangeJson {
    fn from(PlannedChange { change, addon }: PlannedChange) -> Self {
        Self { disrupted_nodes: change.disrupted_nodes.clone(), change, addon }
    }
}

impl From<Change> for PlannedChange {
    fn from(change: Change) -> Self {
        Self { change, addon: None }
    }
}

/// Nodes of one pool that a roll takes out of service together.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct RollBatch {
    pub pool: String,
    pub nodes: Vec<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum PlanStage {
    Run(StepBatch),
    /// The executor observes the cluster again, and asks for a new plan.
    Observe(Checkpoint),
}

/// Sequences of steps that run concurrently.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct StepBatch {
    /// The progress message that is shown when the batch begins.
    pub title: Option<String>,
    pub sequences: Vec<Sequence>,
    /// Whether the first failure cancels the other sequences.
    /// Otherwise each runs to completion, so that no node is left half configured.
    pub fails_fast: bool,
}

/// Steps that run in order, until one fails.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Sequence {
    pub steps: Vec<Step>,
    pub on_failure: OnFailure,
    /// The steps to run if a node reports that it has rolled back to its previous settings.
    pub after_rollback: Vec<Step>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub enum OnFailure {
    #[default]
    Stop,
    /// Stops, and adds this advice to the error.
    StopWith(String),
    /// Shows this text and the error as a warning, and continues.
    Warn(String),
}

/// Why the executor observes again. The planner is told which checkpoints the command has passed.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Checkpoint {
    MachinesRunning {
        started: Vec<String>,
        /// Whether the machines must be surveyed again, because the provider may have done more than start these.
        needs_survey: bool,
    },
    /// These nodes were down, and have had their one repair attempt.
    Repaired(Vec<String>),
    ApiAvailable,
    /// Every node has this step of the CAs' rotation.
    Rolled,
    /// The join service hands out the new version.
    JoinServiceUpdated,
    EtcdStopped,
    /// etcd has the data of a backup, or of one surviving member.
    EtcdReplaced,
    Wiped(Vec<String>),
    CaAdvanced(CaRotationStep),
}

impl Checkpoint {
    /// Whether the cluster is now so different that all earlier observations and repairs are void.
    fn resets_progress(&self) -> bool {
        matches!(self, Self::EtcdReplaced | Self::Wiped(_) | Self::CaAdvanced(_))
    }

    /// Explains what is wrong if a command reaches this checkpoint twice.
    pub fn why_repeated(&self) -> String {
        match self {
            Self::MachinesRunning { .. } => "the machines that it started do not run".to_owned(),
            Self::Repaired(nodes) => format!("{} went down again", nodes.join(", ")),
            Self::ApiAvailable => "the Kubernetes API does not answer".to_owned(),
            Self::Rolled | Self::CaAdvanced(_) => {
                "some node does not keep the certificates that it is given".to_owned()
            }
            Self::JoinServiceUpdated => "the join service does not keep its settings".to_owned(),
            Self::EtcdStopped | Self::EtcdReplaced => "etcd still has no quorum".to_owned(),
            Self::Wiped(nodes) => format!("{} would have to be wiped again", nodes.join(", ")),
        }
    }

    pub fn needs_survey(&self) -> bool {
        self.resets_progress() || matches!(self, Self::MachinesRunning { needs_survey: true, .. })
    }
}

/// The checkpoints that a command has passed, in order.
#[derive(Clone, Debug, Default)]
pub struct RunProgress(Vec<Checkpoint>);

impl RunProgress {
    /// Adds a checkpoint. Returns false if the command has passed it before, which means that it would loop.
    #[must_use]
    pub fn advance(&mut self, checkpoint: Checkpoint) -> bool {
        let earlier = if checkpoint.resets_progress() { &self.0 } else { self.recent() };
        let is_new = !earlier.contains(&checkpoint);
        self.0.push(checkpoint);
        is_new
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn all(&self) -> &[Checkpoint] {
        &self.0
    }

    pub fn has_passed(&self, checkpoint: &Checkpoint) -> bool {
        self.0.contains(checkpoint)
    }

    pub fn has_wiped(&self, node: &str) -> bool {
        let is_among = |nodes: &[String]| nodes.iter().any(|name| name == node);
        self.0.iter().any(|checkpoint| matches!(checkpoint, Checkpoint::Wiped(nodes) if is_among(nodes)))
    }

    /// The checkpoints since the last one that reset the progress.
    pub fn recent(&self) -> &[Checkpoint] {
        let start = self.0.iter().rposition(Checkpoint::resets_progress).map_or(0, |position| position + 1);
        &self.0[start..]
    }

    /// The machines that run because this command has just started them.
    pub fn recently_started(&self) -> BTreeSet<&str> {
        let started = self.recent().iter().flat_map(|checkpoint| match checkpoint {
            Checkpoint::MachinesRunning { started, .. } => started.as_slice(),
            _ => &[],
        });
        started.map(String::as_str).collect()
    }

    pub fn recently_repaired(&self) -> BTreeSet<&str> {
        let repaired = self.recent().iter().flat_map(|checkpoint| match checkpoint {
            Checkpoint::Repaired(nodes) => nodes.as_slice(),
            _ => &[],
        });
        repaired.map(String::as_str).collect()
    }
}

impl Plan {
    /// An empty plan may still have steps: those that wait until the cluster is Ready, and keep state up to date.
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }

    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.stages.iter().flat_map(PlanStage::steps)
    }

    pub fn destructions(&self) -> BTreeSet<Destruction> {
        self.steps().filter_map(Step::destruction).collect()
    }

    /// The batches to run now, and the checkpoint that follows them unless they finish the command.
    pub fn round(&self) -> (Vec<&StepBatch>, Option<&Checkpoint>) {
        let mut batches = Vec::new();
        for stage in &self.stages {
            match stage {
                PlanStage::Run(batch) => batches.push(batch),
                PlanStage::Observe(checkpoint) => return (batches, Some(checkpoint)),
            }
        }
        (batches, None)
    }
}

impl PlanStage {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        let batch = match self {
            Self::Run(batch) => Some(batch),
            Self::Observe(_) => None,
        };
        batch.into_iter().flat_map(StepBatch::steps)
    }
}

impl StepBatch {
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.sequences.iter().flat_map(|sequence| &sequence.steps)
    }
}

impl Sequence {
    pub fn of(steps: impl IntoIterator<Item = Step>) -> Self {
        Self { steps: steps.into_iter().collect(), ..Self::default() }
    }

    pub fn on_failure(self, on_failure: OnFailure) -> Self {
        Self { on_failure, ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_checkpoint_counts_once_until_the_command_resets_its_progress_and_a_wipe_only_ever_once() {
        let mut progress = RunProgress::default();
        let wiped = || Checkpoint::Wiped(vec!["control-1".into()]);
        let checkpoints =
            [Checkpoint::ApiAvailable, Checkpoint::ApiAvailable, wiped(), Checkpoint::ApiAvailable, wiped()];
        assert_eq!(checkpoints.map(|checkpoint| progress.advance(checkpoint)), [true, false, true, true, false]);
    }

    #[test]
    fn a_change_lists_its_disrupted_nodes_under_the_released_key_too() {
        let change = Change {
            disrupted_nodes: vec!["a".to_owned()],
            ..Change::new(keelyard_engine::Action::Delete, "Node", "a")
        };
        let expected = serde_json::json!({
            "action": "delete", "kind": "Node", "name": "a", "fields": [], "disturbs": ["a"], "disruptedNodes": ["a"],
        });
        assert_eq!(serde_json::json!(PlannedChange::from(change)), expected);
    }
}
