//! A private folder for control sockets and config files, which goes when this process ends in any way.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Mutex, PoisonError};

use anyhow::{Context, Result};

/// A socket's whole path has about 100 bytes, and ssh adds to it.
const LONGEST_PARENT: usize = 40;

struct Scratch {
    folder: PathBuf,
    names_given: u64,
    /// Waits for the end of its input, which is the end of this process.
    _sweeper: Child,
}

static SCRATCH: Mutex<Option<Scratch>> = Mutex::new(None);

/// A path at which nothing is yet. It needs no quotes, which matters since ssh puts it into a jump's command line.
pub fn fresh_path() -> Result<PathBuf> {
    let mut guard = SCRATCH.lock().unwrap_or_else(PoisonError::into_inner);
    let scratch = match &mut *guard {
        Some(scratch) => scratch,
        none => none.insert(make()?),
    };
    scratch.names_given += 1;
    Ok(scratch.folder.join(scratch.names_given.to_string()))
}

fn make() -> Result<Scratch> {
    let parent = Some(std::env::temp_dir()).filter(|path| is_plain(path)).unwrap_or_else(|| "/tmp".into());
    let folder = tempfile::Builder::new()
        .prefix("keelyard-ssh-")
        .permissions(PermissionsExt::from_mode(0o700))
        .tempdir_in(&parent)
        .with_context(|| format!("cannot make a folder for SSH's sockets in {}; set TMPDIR", parent.display()))?;
    // The pause is for an ssh that takes this process's place, and has yet to read its config.
    let sweeper = Command::new("/bin/sh")
        .args(["-c", r#"read -r _; sleep 1; rm -rf "$1""#, "sh"])
        .arg(folder.path())
        .current_dir("/")
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .process_group(0)
        .spawn()
        .context("cannot run /bin/sh")?;
    Ok(Scratch { folder: folder.keep(), names_given: 0, _sweeper: sweeper })
}

fn is_plain(path: &Path) -> bool {
    path.to_str().is_some_and(|text| {
        text.starts_with('/')
            && text.len() <= LONGEST_PARENT
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "/-_.".contains(c))
    })
}
