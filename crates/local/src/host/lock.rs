//! File locks, which the kernel frees when their last holder dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;

use anyhow::Result;

use super::{files, wait_until};

/// Longer than the slowest holder: another run that unpacks images.
const PATIENCE_SECONDS: u64 = 600;

pub struct Lock(File);

impl Lock {
    pub fn exclusive(path: &Path) -> Result<Self> {
        Self::take(path, File::try_lock)
    }

    pub fn shared(path: &Path) -> Result<Self> {
        Self::take(path, File::try_lock_shared)
    }

    fn take(path: &Path, attempt: fn(&File) -> Result<(), TryLockError>) -> Result<Self> {
        let open = || -> Result<File> {
            path.parent().map_or(Ok(()), |parent| files::folder(parent, files::OPEN))?;
            let opened = File::options().create(true).append(true).mode(0o600).open(path);
            opened.map_err(|error| anyhow::anyhow!("cannot open {}: {error}", path.display()))
        };
        let mut file = open()?;
        wait_until(&format!("another keelyard let go of {}", path.display()), PATIENCE_SECONDS, || {
            match attempt(&file) {
                Err(TryLockError::WouldBlock) => return Ok(false),
                outcome => outcome?,
            }
            // The last holder may have removed the file, and a lock on that one keeps nobody out.
            let is_current = path.metadata().ok().map(|found| found.ino()) == Some(file.metadata()?.ino());
            if !is_current {
                file = open()?;
            }
            Ok(is_current)
        })?;
        Ok(Self(file))
    }

    /// A child with this as its standard output holds the lock too, so the next run waits for it if this one is killed.
    pub fn for_child(&self) -> Result<Stdio> {
        Ok(self.0.try_clone()?.into())
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    #[test]
    fn an_orphan_keeps_the_lock_until_it_ends() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/lock");
        let lock = Lock::exclusive(&path).unwrap();
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(lock.for_child().unwrap()).spawn().unwrap();
        drop(lock);
        assert!(File::open(&path).unwrap().try_lock().is_err());
        child.wait().unwrap();
        Lock::exclusive(&path).unwrap();
    }
}
