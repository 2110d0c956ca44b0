//! Decides which steps of a plan run, and when. The cost is linear in the number of steps and dependencies.

use std::collections::{BTreeMap, BTreeSet};

use crate::{Change, PlanExecution};

/// The part of a plan that one apply executes.
pub(crate) struct Selection {
    /// The unfinished steps of the selected changes that can run to completion. A replacement is never stopped after
    /// its deletion.
    pub steps: BTreeSet<usize>,
    /// The selected changes that cannot run yet.
    pub deferred: Vec<Change>,
}

pub(crate) fn select<R, O>(work: &PlanExecution<R, O>, is_selected: impl Fn(&Change) -> bool) -> Selection {
    let PlanExecution { plan, steps, finished, held, .. } = work;
    let unfinished = Vec::from_iter((0..steps.len()).filter(|step| !finished.contains(step)));

    // For each change, the changes that depend on it.
    let mut dependants = vec![Vec::new(); plan.changes.len()];
    for step in unfinished.iter().map(|&step| &steps[step]) {
        for &need in step.needs.iter().filter(|need| !finished.contains(need)) {
            dependants[steps[need].change].push(step.change);
        }
    }

    let mut selected = BTreeSet::from_iter(unfinished.iter().map(|&step| steps[step].change));
    selected.retain(|&change| is_selected(&plan.changes[change]));
    let mut runnable = selected.clone();
    runnable.retain(|&change| !held.contains(&plan.changes[change].key()));

    let mut blocked = Vec::from_iter((0..plan.changes.len()).filter(|change| !runnable.contains(change)));
    while let Some(change) = blocked.pop() {
        for &dependant in &dependants[change] {
            if runnable.remove(&dependant) {
                blocked.push(dependant);
            }
        }
    }
    Selection {
        steps: unfinished.into_iter().filter(|&step| runnable.contains(&steps[step].change)).collect(),
        deferred: selected.difference(&runnable).map(|&change| plan.changes[change].clone()).collect(),
    }
}

/// Hands out each step once all of its dependencies have finished.
#[derive(Default)]
pub(crate) struct StepQueue {
    /// For each step, the number of its unfinished dependencies.
    unmet: BTreeMap<usize, usize>,
    /// For each step, the steps that depend on it.
    dependants: BTreeMap<usize, Vec<usize>>,
    ready: BTreeSet<usize>,
}

impl StepQueue {
    pub fn add(&mut self, step: usize, unmet_needs: impl IntoIterator<Item = usize>) {
        for need in unmet_needs {
            self.dependants.entry(need).or_default().push(step);
            *self.unmet.entry(step).or_default() += 1;
        }
        if !self.unmet.contains_key(&step) {
            self.ready.insert(step);
        }
    }

    /// The next step that can start, in the plan's order.
    pub fn pop(&mut self) -> Option<usize> {
        self.ready.pop_first()
    }

    pub fn finish(&mut self, step: usize) {
        for dependant in self.dependants.remove(&step).unwrap_or_default() {
            let unmet = self.unmet.entry(dependant).or_insert(1);
            *unmet -= 1;
            if *unmet == 0 {
                self.ready.insert(dependant);
            }
        }
    }
}
