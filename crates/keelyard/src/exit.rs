//! Exit codes, which scripts rely on.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;
use keelyard_lifecycle::Refused;
use keelyard_spec::Report;
use tokio::signal::unix::{SignalKind, signal};

use crate::terminal;

/// The command line or the spec was refused, and nothing was touched.
const REFUSED: u8 = 2;
/// Only from `plan --exit-code`.
pub const HAS_CHANGES: u8 = 3;

pub fn refusal(why: impl ToString) -> anyhow::Error {
    Refused(why.to_string()).into()
}

/// Prints the error, and returns its exit code.
pub fn report_error(error: &anyhow::Error) -> ExitCode {
    if let Some(report) = error.downcast_ref::<Report>() {
        terminal::print_diagnostics(report);
        return REFUSED.into();
    }
    terminal::error(format_args!("{error:#}"));
    if error.is::<Refused>() { REFUSED.into() } else { ExitCode::FAILURE }
}

/// The exit code that a shell reports for a process that this signal terminated.
pub fn signal_exit_code(number: i32) -> u8 {
    128_u8.wrapping_add(number as u8)
}

struct Interruption {
    code: u8,
    /// The steps that were running, and what each was waiting for.
    running_steps: Vec<String>,
}

/// Runs the work until Ctrl-C or SIGTERM. Dropping it then kills its child processes and removes its temporary files.
pub async fn run_until_interrupted(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let (sender, mut receiver) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        let code = signal_exit_code(kind.as_raw_value());
        // The board is read first, because dropping the work empties it.
        let _ = sender.send(Interruption { code, running_steps: terminal::running_steps() });
        terminal::cancel_question();
        // Allow time to release a lock in a bucket, unless Ctrl-C comes again. Then exit, since work that blocks
        // cannot be dropped.
        let _ = tokio::time::timeout(Duration::from_secs(5), interrupt.recv()).await;
        std::process::exit(code.into());
    });
    let interruption = tokio::select! {
        biased;
        Ok(interruption) = &mut receiver => interruption,
        outcome = work => match outcome {
            // Ctrl-C also reaches keelyard's child processes, and the failure of one may be noticed before the signal.
            Err(error) if !error.is::<Refused>() && !error.is::<Report>() => {
                match tokio::time::timeout(Duration::from_millis(50), receiver).await {
                    Ok(Ok(interruption)) => interruption,
                    _ => return Err(error),
                }
            }
            outcome => return outcome,
        },
    };
    terminal::screen::clear();
    if !interruption.running_steps.is_empty() {
        terminal::eprint_line(format_args!("still in progress:\n  {}", interruption.running_steps.join("\n  ")));
    }
    terminal::error("interrupted; run the same command again to finish it");
    Ok(interruption.code.into())
}
