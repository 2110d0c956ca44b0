//! Runs external commands, each with a timeout.

use std::io::Read;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use rustix::process::{Pid, Signal, kill_process};

use super::gate::Permit;

/// This is long enough to import a large image on a slow disk.
const TIMEOUT: Duration = Duration::from_secs(900);

/// Runs a command until it exits, and returns its stdout. The error of a failed command includes its stderr.
pub fn run(_: Permit, binary: &str, arguments: &[&str]) -> Result<String> {
    run_with_timeout(TIMEOUT, binary, arguments)
}

/// Like [`run`], with this stream as the command's stdin.
pub fn run_with_input(
    _: Permit,
    binary: &str,
    arguments: &[&str],
    mut input: impl Read + Send + 'static,
) -> Result<String> {
    let (reader, mut writer) = std::io::pipe()?;
    // If the stream fails, the command sees truncated input and reports the error itself.
    std::thread::spawn(move || std::io::copy(&mut input, &mut writer));
    execute(TIMEOUT, binary, arguments, &[], reader.into())
}

/// Like [`run`], with extra environment variables. They never appear in an error.
pub fn run_with_environment(
    _: Permit,
    binary: &str,
    arguments: &[&str],
    environment: &[(&str, &str)],
) -> Result<String> {
    execute(TIMEOUT, binary, arguments, environment, Stdio::null())
}

/// Like [`run`], for a command that changes nothing.
pub fn query(binary: &str, arguments: &[&str]) -> Result<String> {
    run_with_timeout(TIMEOUT, binary, arguments)
}

pub fn is_installed(binary: &str) -> bool {
    resolve(binary).is_some()
}

/// Finds the binary on `PATH`, and follows its symbolic links.
pub fn resolve(binary: &str) -> Option<PathBuf> {
    let directories = std::env::var_os("PATH").unwrap_or_default();
    std::env::split_paths(&directories).find_map(|directory| directory.join(binary).canonicalize().ok())
}

/// Returns the command's stdout or its error message, for diagnostics.
pub fn output_or_error(binary: &str, arguments: &[&str]) -> String {
    run_with_timeout(Duration::from_secs(20), binary, arguments).unwrap_or_else(|error| format!("{error:#}"))
}

fn run_with_timeout(timeout: Duration, binary: &str, arguments: &[&str]) -> Result<String> {
    execute(timeout, binary, arguments, &[], Stdio::null())
}

fn execute(
    timeout: Duration,
    binary: &str,
    arguments: &[&str],
    environment: &[(&str, &str)],
    input: Stdio,
) -> Result<String> {
    let mut command = Command::new(binary);
    command.args(arguments).envs(environment.iter().copied());
    command.stdin(input).stdout(Stdio::piped()).stderr(Stdio::piped());
    let child = command.spawn().with_context(|| format!("cannot run {binary}"))?;
    let pid = Pid::from_child(&child);
    let (sender, receiver) = mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output()));
    let line = format!("{binary} {}", arguments.join(" "));
    let Ok(output) = receiver.recv_timeout(timeout) else {
        let _ = kill_process(pid, Signal::KILL);
        bail!("`{line}` timed out after {timeout:?}");
    };
    let output = output?;
    if !output.status.success() {
        bail!("`{line}` failed ({}): {}", output.status, String::from_utf8_lossy(&output.stderr).trim());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_timeout_names_the_command() {
        let error = run_with_timeout(Duration::from_millis(50), "sleep", &["600"]).unwrap_err();
        assert!(error.to_string().contains("`sleep 600` timed out"));
    }
}
