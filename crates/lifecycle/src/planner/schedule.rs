//! Builds a plan, and tracks what the steps so far will have done.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_engine::Change;
use keelyard_protocol::PhaseSelection;

use super::context::{PlanContext, UpgradeState};
use crate::intent::Intent;
use crate::plan::{Checkpoint, Plan, PlanOutcome, PlanStage, PlannedChange, RollBatch, Sequence, StepBatch};
use crate::record;
use crate::snapshot::{AddonChange, NodeSnapshot};
use crate::step::{ConfigureMode, Step};

pub struct Schedule {
    plan: Plan,
    is_forecast: bool,
    has_replaced_etcd: bool,
    /// The phases that earlier steps run, by node.
    configured: BTreeMap<String, PhaseSelection>,
    /// The phases that will have something to change on every node, whatever the snapshot says.
    expected: PhaseSelection,
    /// Whether a stopped node, which cannot be inspected, is likely to need changes.
    stopped_nodes_will_change: bool,
    /// The nodes that earlier steps make members of etcd, or take out of it.
    pub etcd_changes: BTreeSet<String>,
}

impl Schedule {
    pub fn new(cx: &PlanContext) -> Self {
        let is_restore = matches!(cx.intent, Intent::Restore { .. });
        Self {
            plan: Plan { warnings: cx.snapshot.machines.survey.warnings.clone(), ..Plan::default() },
            is_forecast: false,
            has_replaced_etcd: false,
            configured: BTreeMap::new(),
            expected: PhaseSelection::default(),
            stopped_nodes_will_change: cx.upgrade_state != UpgradeState::NotUpgrading
                || is_restore
                || cx.intent.rotates(),
            etcd_changes: BTreeSet::new(),
        }
    }

    pub fn finish(self) -> Plan {
        self.plan
    }

    /// Whether the steps from here on will be planned again before they run.
    ///
    /// A forecast refuses nothing, because the cluster's state is not known yet.
    /// It lists every destructive step that may be needed.
    pub fn is_forecast(&self) -> bool {
        self.is_forecast
    }

    pub fn has_replaced_etcd(&self) -> bool {
        self.has_replaced_etcd
    }

    pub fn has_changes(&self) -> bool {
        !self.plan.is_empty()
    }

    /// The steps so far, in order.
    pub fn steps(&self) -> impl Iterator<Item = &Step> {
        self.plan.steps()
    }

    pub fn ends_ready(&self) -> bool {
        self.plan.outcome == PlanOutcome::Ready
    }

    pub fn ends_in_failure(&self) -> bool {
        matches!(self.plan.outcome, PlanOutcome::Failed(_))
    }

    pub fn observe(&mut self, checkpoint: Checkpoint) {
        self.is_forecast = true;
        self.has_replaced_etcd |= checkpoint == Checkpoint::EtcdReplaced;
        self.plan.stages.push(PlanStage::Observe(checkpoint));
    }

    pub fn set_outcome(&mut self, outcome: PlanOutcome) {
        self.plan.outcome = outcome;
    }

    pub fn warn(&mut self, text: impl Into<String>) {
        self.plan.warnings.push(text.into());
    }

    /// Shows changes to the user.
    pub fn list(&mut self, changes: impl IntoIterator<Item = Change>) {
        self.plan.changes.extend(changes.into_iter().map(PlannedChange::from));
    }

    pub fn list_of_addons(&mut self, changes: &[AddonChange]) {
        let planned = |one: &AddonChange| PlannedChange { change: one.change.clone(), addon: Some(one.addon.clone()) };
        self.plan.changes.extend(changes.iter().map(planned));
    }

    /// Shows the batches of a roll to the user. A rotation of the CAs repeats its roll, which is shown once.
    pub fn list_batches(&mut self, batches: Vec<RollBatch>) {
        if !self.plan.roll_batches.ends_with(&batches) {
            self.plan.roll_batches.extend(batches);
        }
    }

    /// Adds a batch, unless it has no steps.
    pub fn push(&mut self, mut batch: StepBatch) {
        batch.sequences.retain(|sequence| !sequence.steps.is_empty());
        if !batch.sequences.is_empty() {
            self.plan.stages.push(PlanStage::Run(batch));
        }
    }

    pub fn announce(&mut self, title: &str) {
        self.plan.stages.push(PlanStage::Run(StepBatch { title: Some(title.to_owned()), ..StepBatch::default() }));
    }

    pub fn in_parallel(&mut self, title: Option<String>, sequences: Vec<Sequence>) {
        self.push(StepBatch { title, sequences, fails_fast: false });
    }

    pub fn run(&mut self, steps: impl IntoIterator<Item = Step>) {
        self.in_parallel(None, vec![Sequence::of(steps)]);
    }

    pub fn run_titled(&mut self, title: String, steps: impl IntoIterator<Item = Step>) {
        self.in_parallel(Some(title), vec![Sequence::of(steps)]);
    }

    /// From here on, every node counts as needing these phases again.
    pub fn expect_changes(&mut self, phases: PhaseSelection) {
        self.configured.clear();
        self.expected = phases;
    }

    /// Whether any of these phases will still have something to change on the node.
    pub fn needs(&self, node: &NodeSnapshot, phases: PhaseSelection) -> bool {
        let pending = match node.inspection() {
            Some(inspection) => inspection.pending.union(self.expected),
            None if node.record.stage == record::NodeStage::Joining || self.stopped_nodes_will_change => phases,
            None => self.expected,
        };
        pending.intersects(phases.minus(self.configured_on(node)))
    }

    /// Whether any of these phases will restart a running component on the node.
    pub fn is_disrupted_by(&self, node: &NodeSnapshot, phases: PhaseSelection) -> bool {
        let Some(inspection) = node.inspection() else { return self.needs(node, phases) };
        inspection.disruptive.union(self.expected).intersects(phases.minus(self.configured_on(node)))
    }

    pub fn configured_on(&self, node: &NodeSnapshot) -> PhaseSelection {
        self.configured.get(node.name()).copied().unwrap_or_default()
    }

    /// Returns the step that runs these phases, and lists their changes, so that the plan shows exactly what its steps
    /// do.
    pub fn configure(&mut self, node: &NodeSnapshot, phases: PhaseSelection, mode: ConfigureMode) -> Step {
        let earlier = self.configured_on(node);
        let fresh = phases.minus(earlier);
        let changes = node.inspection().into_iter().flat_map(|inspection| &inspection.changes);
        if self.expected.is_empty() {
            self.list(changes.filter(|(phase, _)| fresh.has(*phase)).map(|(_, change)| change.clone()));
        }
        if let Some(inspection) = node.inspection() {
            self.plan.pending.insert(node.name().to_owned(), inspection.pending.union(self.expected));
        }
        self.configured.insert(node.name().to_owned(), earlier.union(phases));
        Step::Configure { node: node.name().to_owned(), phases, mode }
    }

    pub fn configure_if_needed(
        &mut self,
        node: &NodeSnapshot,
        phases: PhaseSelection,
        mode: ConfigureMode,
    ) -> Option<Step> {
        self.needs(node, phases).then(|| self.configure(node, phases, mode))
    }
}
