//! A private directory for control sockets and config files, which is removed however this process exits.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

/// A Unix socket's path is limited to about 100 bytes, and ssh adds a suffix to it.
const MAX_PARENT_LENGTH: usize = 40;

struct TempDirectory {
    directory: PathBuf,
    paths_created: u64,
    /// Removes the directory once its standard input closes, which happens when this process exits.
    _cleanup: Child,
}

static TEMP_DIRECTORY: Mutex<Option<TempDirectory>> = Mutex::new(None);

/// Returns an unused path. It needs no quoting, which matters because ssh puts it in the command line for a jump host.
pub fn new_temp_path() -> Result<PathBuf> {
    let mut guard = TEMP_DIRECTORY.lock().unwrap_or_else(PoisonError::into_inner);
    let temp = match &mut *guard {
        Some(temp) => temp,
        none => none.insert(create()?),
    };
    temp.paths_created += 1;
    Ok(temp.directory.join(temp.paths_created.to_string()))
}

fn create() -> Result<TempDirectory> {
    let configured = std::env::temp_dir();
    let parent = if is_short_and_shell_safe(&configured) { configured } else { PathBuf::from("/tmp") };
    let directory = tempfile::Builder::new()
        .prefix("keelyard-ssh-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot create a directory for SSH's sockets in {}; set TMPDIR", parent.display()))?;
    // The `sleep` is for an ssh that has replaced this process through exec, and has yet to read its config.
    let cleanup = Command::new("/bin/sh")
        .args(["-c", r#"read -r _; sleep 1; rm -rf "$1""#, "sh"])
        .arg(directory.path())
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run /bin/sh")?;
    Ok(TempDirectory { directory: directory.keep(), paths_created: 0, _cleanup: cleanup })
}

fn is_short_and_shell_safe(path: &Path) -> bool {
    path.to_str().is_some_and(|text| {
        text.starts_with('/')
            && text.len() <= MAX_PARENT_LENGTH
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c))
    })
}
