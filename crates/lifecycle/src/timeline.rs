//! When each step of a run began and ended.

use std::sync::{Arc, Mutex, PoisonError};
use std::time::{Duration, Instant};

use crate::{Activity, CommandContext, Reporter};

/// The timing of one step. Steps may overlap.
#[derive(Clone, Debug)]
pub struct Timing {
    pub name: String,
    /// Measured from the start of the run.
    pub start: Duration,
    pub end: Duration,
    /// Whether the step is on the run's critical path.
    pub critical: bool,
    /// The phases that ran within it on a node, in order.
    pub parts: Vec<(String, Duration)>,
}

pub struct Timeline {
    started: Instant,
    steps: Mutex<Vec<Timing>>,
    observer: Arc<dyn Reporter>,
}

impl Timeline {
    pub fn start(tools: &CommandContext) -> Self {
        Self { started: Instant::now(), steps: Mutex::default(), observer: tools.observer.clone() }
    }

    pub async fn time<T>(&self, name: impl Into<String>, work: impl Future<Output = T>) -> T {
        let _timed = self.begin(name.into());
        work.await
    }

    /// Shows the step as in progress, and records its timing when the returned value is dropped.
    pub fn begin(&self, name: String) -> TimedStep<'_> {
        let activity = self.observer.start_activity(&name);
        TimedStep { timeline: self, name, start: self.started.elapsed(), activity, parts: Vec::new() }
    }

    /// Returns the timings, sorted by start.
    pub fn timings(&self) -> Vec<Timing> {
        let mut steps = self.steps.lock().unwrap_or_else(PoisonError::into_inner).clone();
        mark_critical(&mut steps);
        steps.sort_by_key(|step| step.start);
        steps
    }
}

pub struct TimedStep<'a> {
    timeline: &'a Timeline,
    name: String,
    start: Duration,
    pub activity: Arc<dyn Activity>,
    /// Becomes [`Timing::parts`].
    pub parts: Vec<(String, Duration)>,
}

impl Drop for TimedStep<'_> {
    fn drop(&mut self) {
        let timing = Timing {
            name: std::mem::take(&mut self.name),
            start: self.start,
            end: self.timeline.started.elapsed(),
            critical: false,
            parts: std::mem::take(&mut self.parts),
        };
        self.timeline.steps.lock().unwrap_or_else(PoisonError::into_inner).push(timing);
    }
}

/// Walks backwards from the end, and assumes that each step waited for the last one that finished before it began.
fn mark_critical(steps: &mut [Timing]) {
    let mut before = Duration::MAX;
    while let Some(step) =
        steps.iter_mut().filter(|step| !step.critical && step.end <= before).max_by_key(|step| step.end)
    {
        step.critical = true;
        before = step.start;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn of_steps_that_overlap_the_one_that_ends_last_is_critical() {
        let mut steps = [(0, 2), (0, 1), (2, 4), (3, 5), (5, 6)].map(|(start, end)| {
            let [start, end] = [start, end].map(Duration::from_secs);
            Timing { name: String::new(), start, end, critical: false, parts: Vec::new() }
        });
        mark_critical(&mut steps);
        assert_eq!(steps.map(|step| step.critical), [true, false, false, true, true]);
    }
}
