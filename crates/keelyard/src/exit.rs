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

/// Shows the error, and gives its code.
pub fn failed(error: &anyhow::Error) -> ExitCode {
    if let Some(report) = error.downcast_ref::<Report>() {
        terminal::findings(report);
        return REFUSED.into();
    }
    terminal::error(format_args!("{error:#}"));
    if error.is::<Refused>() { REFUSED.into() } else { ExitCode::FAILURE }
}

/// What a shell reports for a process that this signal ended.
pub fn by_signal(number: i32) -> u8 {
    128_u8.wrapping_add(number as u8)
}

struct Interruption {
    code: u8,
    /// The work that was under way, with its reasons.
    awaited: Vec<String>,
}

/// On Ctrl-C or SIGTERM, drops the work, which ends its child processes and removes its temporary files.
pub async fn unless_interrupted(work: impl Future<Output = Result<ExitCode>>) -> Result<ExitCode> {
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let (tell, mut told) = tokio::sync::oneshot::channel();
    tokio::spawn(async move {
        let kind = tokio::select! {
            _ = interrupt.recv() => SignalKind::interrupt(),
            _ = terminate.recv() => SignalKind::terminate(),
        };
        let code = by_signal(kind.as_raw_value());
        // The board is read first, because dropping the work empties it.
        let _ = tell.send(Interruption { code, awaited: terminal::awaited() });
        terminal::give_up_asking();
        // Time to release a lock in a bucket, unless the person insists. Work that blocks cannot be dropped at all.
        let _ = tokio::time::timeout(Duration::from_secs(5), interrupt.recv()).await;
        std::process::exit(code.into());
    });
    let interruption = tokio::select! {
        biased;
        Ok(interruption) = &mut told => interruption,
        outcome = work => match outcome {
            // Ctrl-C also reaches the programs that keelyard runs, and the end of one may be noticed first.
            Err(error) if !error.is::<Refused>() && !error.is::<Report>() => {
                let told = tokio::time::timeout(Duration::from_millis(50), told).await;
                told.ok().and_then(Result::ok).ok_or(error)?
            }
            outcome => return outcome,
        },
    };
    terminal::progress::clear();
    if !interruption.awaited.is_empty() {
        terminal::say(format_args!("still under way:\n  {}", interruption.awaited.join("\n  ")));
    }
    terminal::error("interrupted; run the same command again to finish it");
    Ok(interruption.code.into())
}
