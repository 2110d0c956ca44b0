//! `keelyard`: the command line and its terminal output. The crate `keelyard-lifecycle` decides what happens to a
//! cluster.
//!
//! Start at `arguments`, which defines the commands, and at `commands::run`, which dispatches them. `target` finds the
//! spec or cluster that a command acts on, and `terminal` prints plans, progress and errors.

mod arguments;
mod commands;
mod end_of_life;
mod environment;
mod exit;
mod help;
mod target;
mod terminal;

use std::process::ExitCode;

use anyhow::{Context, Result};

use crate::arguments::Arguments;

fn main() -> ExitCode {
    run(Arguments::read()).unwrap_or_else(|error| exit::report_error(&error))
}

fn run(Arguments { command, common }: Arguments) -> Result<ExitCode> {
    terminal::log::start(common.verbose)?;
    terminal::advice::repeat_files(&common.files);
    keelyard_lifecycle::send_state_warnings_to(|text| terminal::warning(text));
    // keelyard mostly waits for other processes, so more threads would only cost memory.
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    let runtime = runtime.context("cannot start")?;
    let outcome = runtime.block_on(exit::run_until_interrupted(Box::pin(commands::run(command, &common))));
    // Do not wait for background downloads, since the next run resumes them.
    runtime.shutdown_background();
    outcome
}
