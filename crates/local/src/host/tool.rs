//! Runs the system tools of this machine.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::files;
use super::lock::FileLock;

pub const ROOT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The user's `PATH`, then root's, which `su` does not set.
fn search_path() -> OsString {
    let user_path = std::env::var_os("PATH").unwrap_or_default();
    let directories = std::env::split_paths(&user_path).filter(|directory| directory.is_absolute());
    std::env::join_paths(directories.chain(std::env::split_paths(ROOT_PATH))).unwrap_or_else(|_| ROOT_PATH.into())
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|directory| directory.join(program)).find(|path| path.is_file())
}

/// A command that inherits neither the environment, which may hold secrets, nor the current directory.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(find(program).unwrap_or_else(|| program.into()));
    command.env_clear().env("PATH", search_path()).current_dir("/");
    command
}

/// Like [`command`], for a process that outlives keelyard. It starts a new session, and closes inherited file
/// descriptors.
pub fn detached(program: impl AsRef<OsStr>) -> Command {
    let mut shell = command("sh");
    shell.args(["-c", r#"exec setsid "$@" 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-"#, "sh"]).arg(program);
    shell
}

/// Runs the command to completion. It survives Ctrl-C and keelyard's death, and holds the lock until it exits.
pub fn run(command: &mut Command, lock: &FileLock, input: &str) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    command.process_group(0).stdin(Stdio::piped()).stdout(lock.for_child()?).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    if let Some(mut stdin) = child.stdin.take() {
        // The write fails if the child has already exited, and its stderr then explains why.
        let _ = stdin.write_all(input.as_bytes());
    }
    let output = child.wait_with_output()?;
    if !output.status.success() {
        bail!("{} failed ({}): {}", program.display(), output.status, files::last_lines(&output.stderr, 12));
    }
    Ok(())
}
