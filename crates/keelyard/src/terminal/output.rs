//! Writes results to standard output, and errors, warnings and progress to standard error.

use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use keelyard_addons::secrets::redact;
use keelyard_spec::Report;
use serde::Serialize;

use super::{advice, screen};

/// Writes a result. A closed pipe, as after `| head`, is not an error.
pub fn print(text: impl AsRef<[u8]>) -> Result<()> {
    let mut out = io::stdout().lock();
    match out.write_all(text.as_ref()).and_then(|()| out.flush()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(()),
        other => other.context("cannot write to standard output"),
    }
}

pub fn print_line(text: impl std::fmt::Display) -> Result<()> {
    print(format!("{text}\n"))
}

/// Writes a result that may recommend a command.
pub fn print_advice(text: impl std::fmt::Display) -> Result<()> {
    print_line(advice::with_files(&text.to_string()))
}

pub fn print_json(value: &impl Serialize) -> Result<()> {
    print_line(serde_json::to_string_pretty(value)?)
}

/// Writes a line to standard error, above any progress bars. A failure to write does not stop the command.
///
/// Errors, warnings, progress and the log all pass through here, so this is where secret values are redacted.
pub fn eprint_line(text: impl std::fmt::Display) {
    let line = redact(&format!("{text}\n"));
    let _ = screen::suspend(|| io::stderr().write_all(line.as_bytes()));
}

pub fn error(text: impl std::fmt::Display) {
    eprint_line(format_args!("{}: {}", heading("error", AnsiColor::BrightRed), advice::with_files(&text.to_string())));
}

pub fn warning(text: impl std::fmt::Display) {
    eprint_line(format_args!("{}: {}", heading("warning", AnsiColor::Yellow), advice::with_files(&text.to_string())));
}

/// Shows errors and warnings with their source lines.
pub fn print_diagnostics(report: &Report) {
    let mut report = report.clone();
    for finding in &mut report.findings {
        finding.message = advice::with_files(&finding.message);
        finding.fix = finding.fix.as_deref().map(advice::with_files);
    }
    if !report.is_empty() {
        eprint_line(report.render(has_colour()));
    }
}

fn heading(word: &str, colour: AnsiColor) -> String {
    let style = if has_colour() { colour.on_default().bold() } else { Style::new() };
    format!("{style}{word}{style:#}")
}

fn has_colour() -> bool {
    screen::can_redraw() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}
