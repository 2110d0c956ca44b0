//! Shows the progress of a command on the terminal, and asks for confirmation.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use keelyard_bundle::{Progress, Task};
use keelyard_lifecycle::{Activity, PlanSummary, Refused, Reporter};

use super::format::with_elapsed_time;
use super::output::{eprint_line, warning};
use super::question::ask;
use super::{board, plan, progress};

/// Reports progress on standard error, and reads confirmations from standard input.
pub struct TerminalObserver {
    asks_for_confirmation: bool,
    started: Instant,
}

impl TerminalObserver {
    pub fn new(asks_for_confirmation: bool) -> Self {
        Self { asks_for_confirmation, started: Instant::now() }
    }
}

impl Progress for TerminalObserver {
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task> {
        progress::start(label, total)
    }
}

impl Reporter for TerminalObserver {
    fn step(&self, text: &str) {
        eprint_line(with_elapsed_time(self.started.elapsed(), text));
    }

    fn start_activity(&self, work: &str) -> Arc<dyn Activity> {
        Arc::new(board::show(work, self.started))
    }

    fn warn(&self, text: &str) {
        warning(text);
    }

    fn is_interactive(&self) -> bool {
        self.asks_for_confirmation
    }

    fn confirm(&self, question: &str, changes: &PlanSummary) -> Result<()> {
        if !self.asks_for_confirmation {
            return Ok(());
        }
        if !changes.is_empty() {
            eprint_line(format_args!("{}\n", plan::describe(changes)));
        }
        if !ask(question)? {
            return Err(Refused("the answer was not yes, so nothing was changed".to_owned()).into());
        }
        Ok(())
    }
}
