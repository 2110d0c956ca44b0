//! Runs this machine's programs.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

use super::files;
use super::lock::Lock;

pub const ROOT_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";

/// The user's `PATH`, then root's, which `su` does not give.
fn search_path() -> OsString {
    let own = std::env::var_os("PATH").unwrap_or_default();
    let folders = std::env::split_paths(&own).filter(|folder| folder.is_absolute());
    std::env::join_paths(folders.chain(std::env::split_paths(ROOT_PATH))).unwrap_or_else(|_| ROOT_PATH.into())
}

pub fn find(program: &str) -> Option<PathBuf> {
    std::env::split_paths(&search_path()).map(|folder| folder.join(program)).find(|path| path.is_file())
}

/// A command that inherits neither the environment, which may hold secrets, nor the current folder.
pub fn command(program: &str) -> Command {
    let mut command = Command::new(find(program).unwrap_or_else(|| program.into()));
    command.env_clear().env("PATH", search_path()).current_dir("/");
    command
}

/// Like [`command`], for a program that outlives us. It leaves our session, and closes what our caller left open.
pub fn detached(program: impl AsRef<OsStr>) -> Command {
    let mut shell = command("sh");
    shell.args(["-c", r#"exec setsid "$@" 3>&- 4>&- 5>&- 6>&- 7>&- 8>&- 9>&-"#, "sh"]).arg(program);
    shell
}

/// Runs it to its end, even after Ctrl-C or our death, and has it hold the lock until then.
pub fn run(command: &mut Command, lock: &Lock, input: &str) -> Result<()> {
    let program = PathBuf::from(command.get_program());
    command.process_group(0).stdin(Stdio::piped()).stdout(lock.for_child()?).stderr(Stdio::piped());
    let mut child = command.spawn().with_context(|| format!("cannot run {}", program.display()))?;
    // If it has already ended, its own words say why.
    let _ = child.stdin.take().map(|mut stdin| stdin.write_all(input.as_bytes()));
    let output = child.wait_with_output()?;
    if !output.status.success() {
        bail!("{} failed ({}): {}", program.display(), output.status, files::last_lines(&output.stderr, 12));
    }
    Ok(())
}
