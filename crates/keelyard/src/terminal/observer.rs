use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use keelyard_bundle::{Progress, Task};
use keelyard_lifecycle::{Activity, Observer, PlanSummary};

use super::question::ask;
use super::{board, plan, progress, say, timed, warning};
use crate::exit::refusal;

/// Whoever reads standard error, and answers questions.
pub struct Person {
    wants_questions: bool,
    started: Instant,
}

impl Person {
    pub fn new(wants_questions: bool) -> Self {
        Self { wants_questions, started: Instant::now() }
    }
}

impl Progress for Person {
    fn start(&self, label: &str, total: Option<u64>) -> Box<dyn Task> {
        progress::start(label, total)
    }
}

impl Observer for Person {
    fn step(&self, text: &str) {
        say(timed(self.started.elapsed(), text));
    }

    fn under_way(&self, work: &str) -> Arc<dyn Activity> {
        Arc::new(board::show(work, self.started))
    }

    fn warn(&self, text: &str) {
        warning(text);
    }

    fn asks(&self) -> bool {
        self.wants_questions
    }

    fn confirm(&self, question: &str, changes: &PlanSummary) -> Result<()> {
        if !self.wants_questions {
            return Ok(());
        }
        if !changes.is_empty() {
            say(format_args!("{}\n", plan::describe(changes)));
        }
        if ask(question)? { Ok(()) } else { Err(refusal("the answer was not yes, so nothing was changed")) }
    }
}
