use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// Runs a program to its end, and gives its output. A failure carries the program's own words.
pub fn run(program: &str, arguments: &[&str]) -> Result<String> {
    let output = Command::new(program).args(arguments).stdin(Stdio::null()).output();
    let output = output.with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        bail!("`{program} {}` failed ({}): {}", arguments.join(" "), output.status, said.trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The output, or why there is none, for a person to read.
pub fn transcript(program: &str, arguments: &[&str]) -> String {
    run(program, arguments).unwrap_or_else(|error| format!("{error:#}"))
}
