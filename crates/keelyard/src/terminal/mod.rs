//! The terminal: results go to standard output, everything else to standard error.

pub mod advice;
mod board;
pub mod log;
mod observer;
pub mod plan;
pub mod progress;
mod question;
mod table;
pub mod timings;

use std::io::{self, ErrorKind, IsTerminal, Write};
use std::time::Duration;

use anyhow::{Context, Result};
use clap::builder::styling::{AnsiColor, Style};
use keelyard_addons::secrets::redact;
use keelyard_spec::Report;
use serde::Serialize;

pub use self::board::awaited;
pub use self::observer::Person;
pub use self::question::{can_ask, give_up_asking};
pub use self::table::Table;

/// Writes a result. A reader that has left, as `head` does, is no failure.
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

/// Writes a line to standard error, above any progress bars. Work goes on if nobody reads it.
///
/// Errors, warnings, progress and the log all pass through here, so this is where secret values are taken out.
pub fn say(text: impl std::fmt::Display) {
    let line = redact(&format!("{text}\n"));
    let _ = progress::suspend(|| io::stderr().write_all(line.as_bytes()));
}

/// A line of progress, after the time since the command began.
fn timed(elapsed: Duration, text: &str) -> String {
    format!("{:5.1} s  {text}", elapsed.as_secs_f64())
}

pub fn error(text: impl std::fmt::Display) {
    say(format_args!("{}: {}", heading("error", AnsiColor::BrightRed), advice::with_files(&text.to_string())));
}

pub fn warning(text: impl std::fmt::Display) {
    say(format_args!("{}: {}", heading("warning", AnsiColor::Yellow), advice::with_files(&text.to_string())));
}

/// Shows errors and warnings with their source lines.
pub fn findings(report: &Report) {
    let mut report = report.clone();
    for finding in &mut report.findings {
        finding.message = advice::with_files(&finding.message);
        finding.fix = finding.fix.as_deref().map(advice::with_files);
    }
    if !report.is_empty() {
        say(report.render(has_colour()));
    }
}

fn heading(word: &str, colour: AnsiColor) -> String {
    let style = if has_colour() { colour.on_default().bold() } else { Style::new() };
    format!("{style}{word}{style:#}")
}

/// Whether standard error can redraw its lines.
fn is_live() -> bool {
    io::stderr().is_terminal() && std::env::var_os("TERM").is_some_and(|name| name != "dumb")
}

fn has_colour() -> bool {
    is_live() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty())
}

/// `1 node`, `2 nodes`.
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// One word of a command that the user can paste into a shell.
pub fn shell_word(word: &str) -> String {
    let is_plain = |character: char| character.is_ascii_alphanumeric() || "/._-+:@,".contains(character);
    if !word.is_empty() && word.chars().all(is_plain) {
        word.to_owned()
    } else {
        format!("'{}'", word.replace('\'', r"'\''"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_shell_reads_each_word_back_as_it_was() {
        for word in ["/var/lib/a.b", "", "two words", "it's $HOME `id` \\ *", "~"] {
            let script = format!("printf %s {}", shell_word(word));
            let output = std::process::Command::new("sh").args(["-c", &script]).output().unwrap();
            assert_eq!(String::from_utf8(output.stdout).unwrap(), word);
        }
    }
}
