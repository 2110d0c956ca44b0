//! The progress events and the result of an apply.

use std::time::Duration;

use crate::Change;

/// The progress of one change. A change that has started ends as finished or failed, or as skipped if it is a
/// replacement that stopped after its deletion.
#[derive(Clone, Copy, Debug)]
pub enum ApplyEvent<'a> {
    Started(&'a Change),
    Retrying { change: &'a Change, reason: &'a str, after: Duration },
    Finished(&'a Change),
    Failed(&'a Change, &'a anyhow::Error),
    Skipped(&'a Change),
}

/// The result of each selected change.
#[derive(Debug, Default)]
pub struct ApplyReport {
    pub done: Vec<Change>,
    pub failed: Vec<(Change, anyhow::Error)>,
    /// The changes that did not finish because another one failed.
    pub skipped: Vec<Change>,
    /// The changes that were not started: held replacements, and changes that depend on a held or unselected change.
    pub deferred: Vec<Change>,
}

impl ApplyReport {
    /// Returns an error that lists every failed change, if there is any.
    pub fn into_result(self) -> anyhow::Result<Self> {
        if self.failed.is_empty() {
            return Ok(self);
        }
        let mut lines: Vec<_> =
            self.failed.iter().map(|(change, error)| format!("cannot {change}: {error:#}")).collect();
        if !self.skipped.is_empty() {
            let skipped: Vec<_> = self.skipped.iter().map(Change::to_string).collect();
            lines.push(format!("skipped as a result: {}", skipped.join(", ")));
        }
        Err(anyhow::Error::msg(lines.join("\n")))
    }
}
