//! `rehearse` and `verify`.

use std::process::ExitCode;

use anyhow::Result;
use keelyard_lifecycle::{CheckResult, CheckVerdict, LoadPurpose};

use crate::arguments::{CommonOptions, OutputOptions};
use crate::environment::{invocation, tools};
use crate::target::{Target, default_state, open_cluster};
use crate::terminal::{self, Table};

pub async fn run(keep: bool, output: OutputOptions, common: &CommonOptions) -> Result<ExitCode> {
    let loaded = Target::resolve(common).await?.load(LoadPurpose::Describe, common).await?;
    let rehearsal = keelyard_lifecycle::rehearse(&tools(common)?, &loaded, &default_state()?, keep).await?;
    if output.is_json() {
        terminal::print_json(&rehearsal)?;
    } else {
        terminal::print_advice(describe(&rehearsal.checks, &rehearsal.notes))?;
    }
    if keep {
        terminal::eprint_line(format_args!(
            "The twin is still running. To delete it: {} delete --name {}",
            invocation(),
            rehearsal.twin
        ));
    }
    Ok(if rehearsal.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

pub async fn verify(output: OutputOptions, common: &CommonOptions) -> Result<ExitCode> {
    let verification = open_cluster(common).await?.verify().await?;
    if output.is_json() {
        terminal::print_json(&verification)?;
    } else {
        terminal::print_advice(describe(&verification.checks, &[]))?;
    }
    Ok(if verification.passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn label(verdict: CheckVerdict) -> &'static str {
    match verdict {
        CheckVerdict::Passed => "passed",
        CheckVerdict::Failed => "failed",
        CheckVerdict::NotRun => "not run",
    }
}

fn describe(checks: &[CheckResult], notes: &[String]) -> String {
    // A detail of several lines, such as a pod's log, gets a row for each.
    let rows = checks.iter().flat_map(|check| {
        let mut lines = check.detail.lines().map(str::to_owned);
        let first = [check.name.clone(), label(check.verdict).to_owned(), lines.next().unwrap_or_default()];
        [first].into_iter().chain(lines.map(|line| [" ".to_owned(), " ".to_owned(), line]))
    });
    let notes: String = notes.iter().map(|note| format!("note: {note}\n")).collect();
    let count =
        |verdict| format!("{} {}", checks.iter().filter(|check| check.verdict == verdict).count(), label(verdict));
    let counts = [CheckVerdict::Passed, CheckVerdict::Failed, CheckVerdict::NotRun].map(count).join(", ");
    format!("{}\n\n{notes}Checks: {counts}.", Table::new(["check", "result", "detail"], rows))
}
