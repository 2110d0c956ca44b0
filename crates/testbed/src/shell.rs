//! Runs commands on this machine.

use std::path::Path;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

/// Returns the command's standard output. If it fails, the error has both of its outputs.
pub fn output(command: &mut Command) -> Result<String> {
    let done = command.output().with_context(|| format!("cannot run {}", command.get_program().display()))?;
    let [stdout, stderr] = [done.stdout, done.stderr].map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    ensure!(done.status.success(), "{command:?} failed ({}):\n{stdout}{stderr}", done.status);
    Ok(stdout)
}

/// Runs a script that stops at its first failure.
pub fn sh(script: &str) -> Result<String> {
    output(Command::new("sh").args(["-ec", script]).stdin(Stdio::null()))
}

/// Creates an SSH key, with its `.pub` file beside it.
pub fn new_key(path: &Path) -> Result<()> {
    output(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f"]).arg(path)).map(drop)
}

/// The SHA-256, in hex.
pub fn sha256(bytes: impl AsRef<[u8]>) -> String {
    hex::encode(aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, bytes.as_ref()))
}
