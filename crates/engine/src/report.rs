//! What an apply tells its caller.

use std::time::Duration;

use crate::Change;

/// Progress. A change that started ends as finished, failed or, if it is a half-made replacement, skipped.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    Started(&'a Change),
    Retrying { change: &'a Change, reason: &'a str, after: Duration },
    Finished(&'a Change),
    Failed(&'a Change, &'a anyhow::Error),
    Skipped(&'a Change),
}

/// What became of each change that was asked for.
#[derive(Debug, Default)]
pub struct Report {
    pub done: Vec<Change>,
    pub failed: Vec<(Change, anyhow::Error)>,
    /// Not finished, because another failed.
    pub skipped: Vec<Change>,
    /// Not begun: replacements that are left to the lifecycle, and what needs one or a change that was not asked for.
    pub deferred: Vec<Change>,
}

impl Report {
    /// An error that names every failure, if there was one.
    pub fn into_result(self) -> anyhow::Result<Self> {
        if self.failed.is_empty() {
            return Ok(self);
        }
        let mut lines: Vec<_> =
            self.failed.iter().map(|(change, error)| format!("cannot {change}: {error:#}")).collect();
        if !self.skipped.is_empty() {
            let skipped: Vec<_> = self.skipped.iter().map(Change::to_string).collect();
            lines.push(format!("left undone because of that: {}", skipped.join(", ")));
        }
        Err(anyhow::Error::msg(lines.join("\n")))
    }
}
