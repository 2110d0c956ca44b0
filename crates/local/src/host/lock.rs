//! File locks, which the kernel releases when their last holder dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::process::Stdio;

use anyhow::Result;

use super::{files, wait_until};

/// The timeout must outlast the slowest holder, which is another run that unpacks images.
const TIMEOUT_SECONDS: u64 = 600;

pub struct FileLock(File);

impl FileLock {
    pub fn exclusive(path: &Path) -> Result<Self> {
        Self::acquire(path, File::try_lock)
    }

    pub fn shared(path: &Path) -> Result<Self> {
        Self::acquire(path, File::try_lock_shared)
    }

    fn acquire(path: &Path, try_lock: fn(&File) -> Result<(), TryLockError>) -> Result<Self> {
        let open = || -> Result<File> {
            if let Some(parent) = path.parent() {
                files::create_dir(parent, files::PUBLIC_DIR)?;
            }
            let opened = File::options().create(true).append(true).mode(0o600).open(path);
            opened.map_err(|error| anyhow::anyhow!("cannot open {}: {error}", path.display()))
        };
        let mut file = open()?;
        wait_until(&format!("another keelyard to release {}", path.display()), TIMEOUT_SECONDS, || {
            match try_lock(&file) {
                Err(TryLockError::WouldBlock) => return Ok(false),
                result => result?,
            }
            // The last holder may have removed the file, and a lock on an unlinked file excludes nobody.
            let is_current = path.metadata().ok().map(|metadata| metadata.ino()) == Some(file.metadata()?.ino());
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
    fn an_orphan_keeps_the_lock_until_it_exits() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("new/lock");
        let lock = FileLock::exclusive(&path).unwrap();
        let mut child = Command::new("cat").stdin(Stdio::piped()).stdout(lock.for_child().unwrap()).spawn().unwrap();
        drop(lock);
        assert!(File::open(&path).unwrap().try_lock().is_err());
        child.wait().unwrap();
        FileLock::exclusive(&path).unwrap();
    }
}
