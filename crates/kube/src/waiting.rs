//! Tells a listener why calls are waiting.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

const MAX_REASONS: usize = 3;

/// Receives the current reason whenever it changes, and an empty string once nothing is waiting.
pub type WaitListener = Arc<dyn Fn(&str) + Send + Sync>;

/// Combines the reasons of concurrent waits, so that they do not overwrite each other.
pub(crate) struct WaitReporter {
    listener: WaitListener,
    state: Mutex<ActiveWaits>,
}

#[derive(Default)]
struct ActiveWaits {
    /// The reasons by wait id, which is the order in which the waits began.
    reasons: BTreeMap<u64, String>,
    last_id: u64,
    reported: String,
}

impl WaitReporter {
    pub(crate) fn new(listener: WaitListener) -> Self {
        Self { listener, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, ActiveWaits> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn set(&self, id: u64, reason: Option<&str>) {
        let mut state = self.state();
        match reason {
            Some(reason) => state.reasons.insert(id, reason.to_owned()),
            None => state.reasons.remove(&id),
        };
        let summary = summarize(state.reasons.values());
        if summary != state.reported {
            (self.listener)(&summary);
            state.reported = summary;
        }
    }
}

fn summarize<'a>(reasons: impl Iterator<Item = &'a String>) -> String {
    let mut distinct: Vec<&str> = Vec::new();
    for reason in reasons {
        if !distinct.contains(&reason.as_str()) {
            distinct.push(reason);
        }
    }
    if distinct.len() <= MAX_REASONS {
        return distinct.join("; ");
    }
    format!("{}; and {} more", distinct[..MAX_REASONS].join("; "), distinct.len() - MAX_REASONS)
}

/// One wait, from [`crate::Api::waiting`]. Its reason is withdrawn when it is dropped.
pub struct WaitHandle {
    reporter: Option<Arc<WaitReporter>>,
    id: u64,
}

impl WaitHandle {
    pub(crate) fn begin(reporter: Option<Arc<WaitReporter>>) -> Self {
        let id = reporter.as_ref().map_or(0, |reporter| {
            let mut state = reporter.state();
            state.last_id += 1;
            state.last_id
        });
        Self { reporter, id }
    }

    pub fn report(&self, reason: &str) {
        if let Some(reporter) = &self.reporter {
            reporter.set(self.id, Some(reason));
        }
    }
}

impl Drop for WaitHandle {
    fn drop(&mut self) {
        if let Some(reporter) = &self.reporter {
            reporter.set(self.id, None);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_that_ends_leaves_the_reasons_of_the_others() {
        let (sender, received) = std::sync::mpsc::channel();
        let reporter = Arc::new(WaitReporter::new(Arc::new(move |reason| sender.send(reason.to_owned()).unwrap())));
        let first = WaitHandle::begin(Some(reporter.clone()));
        let second = WaitHandle::begin(Some(reporter));
        first.report("a");
        first.report("a");
        second.report("b");
        drop(first);
        drop(second);
        assert_eq!(received.iter().collect::<Vec<_>>(), ["a", "a; b", "b", ""]);
    }
}
