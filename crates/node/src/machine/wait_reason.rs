//! Lets a waiting request tell other processes why it waits.
//!
//! Each request has a file, which it keeps locked. The kernel drops the lock when the process dies for any reason.

use std::fs::{File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::files::list_directory;

pub const DIRECTORY: &str = "/run/keelyard-node.waits";

pub struct WaitReason {
    path: PathBuf,
    /// The text, and the locked file that holds it.
    published: Option<(String, File)>,
}

impl WaitReason {
    /// No file is written until a reason is published.
    pub fn new(directory: impl AsRef<Path>) -> Self {
        Self { path: directory.as_ref().join(std::process::id().to_string()), published: None }
    }

    /// A failure is ignored, since the wait matters more than its description.
    pub fn publish(&mut self, reason: &str) {
        let has_changed = self.published.as_ref().is_none_or(|(text, _)| text != reason);
        if has_changed && let Ok(file) = self.write(reason) {
            self.published = Some((reason.to_owned(), file));
        }
    }

    fn write(&self, reason: &str) -> io::Result<File> {
        let directory = keelyard_protocol::files::parent_directory(&self.path);
        std::fs::create_dir_all(directory)?;
        let mut file = NamedTempFile::new_in(directory)?;
        file.write_all(reason.as_bytes())?;
        file.as_file().lock()?;
        Ok(file.persist(&self.path)?)
    }
}

impl Drop for WaitReason {
    fn drop(&mut self) {
        if self.published.is_some() {
            let _ = std::fs::remove_file(&self.path);
        }
    }
}

/// The reasons of all requests that are waiting now.
pub fn current(directory: impl AsRef<Path>) -> Option<String> {
    let mut reasons: Vec<_> = list_directory(directory).iter().filter_map(|path| read_if_locked(path)).collect();
    reasons.dedup();
    (!reasons.is_empty()).then(|| reasons.join("; "))
}

fn read_if_locked(path: &Path) -> Option<String> {
    let file = File::open(path).ok()?;
    match file.try_lock_shared() {
        Err(TryLockError::WouldBlock) => io::read_to_string(file).ok(),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_latest_reason_is_shown_for_as_long_as_the_wait_lasts() {
        let directory = tempfile::tempdir().unwrap();
        let mut reason = WaitReason::new(&directory);
        assert_eq!(current(&directory), None);
        reason.publish("etcd is not ready");
        reason.publish("kubelet does not answer");
        assert_eq!(current(&directory).as_deref(), Some("kubelet does not answer"));
        drop(reason);
        assert_eq!(current(&directory), None);
    }

    #[test]
    fn the_file_of_a_request_that_was_killed_is_ignored() {
        let directory = tempfile::tempdir().unwrap();
        std::fs::write(directory.path().join("1234"), "etcd is not ready").unwrap();
        assert_eq!(current(&directory), None);
    }
}
