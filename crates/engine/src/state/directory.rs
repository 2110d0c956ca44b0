//! Stores state in a directory, as `<root>/<cluster>/<file>`.
//!
//! The file `lock` names the holder, which keeps an `flock` on it. The kernel releases the `flock` when the process
//! dies, so a dead holder on this machine blocks no one. A holder on another machine cannot be probed, and is assumed
//! to be alive.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use fs_err::os::unix::fs::OpenOptionsExt;

use super::backend::{Backend, blocking};
use super::lock::{self, ClusterLocked, LOCK_FILE, LockHolder, StateLock};
use crate::atomic::{TEMP_FILE_PREFIX, sync_directory, write_each_atomically};

pub(super) struct DirectoryBackend {
    pub root: PathBuf,
}

#[async_trait]
impl Backend for DirectoryBackend {
    fn address(&self, cluster: &str, file: &str) -> String {
        self.root.join(cluster).join(file).display().to_string()
    }

    fn may_keep_versions(&self) -> bool {
        false
    }

    async fn names(&self) -> Result<Vec<String>> {
        let root = self.root.clone();
        blocking(move || Ok(list_names(&root)?.into_iter().filter(|name| root.join(name).is_dir()).collect())).await
    }

    async fn files(&self, cluster: &str) -> Result<Vec<String>> {
        let directory = self.root.join(cluster);
        blocking(move || list_names(&directory)).await
    }

    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(cluster).join(file);
        blocking(move || Ok(ignore_not_found(fs_err::read(path))?)).await
    }

    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()> {
        let directory = self.root.join(cluster);
        let paths: Vec<_> = files.iter().map(|file| directory.join(file)).collect();
        blocking(move || {
            create_private(&directory)?;
            write_each_atomically(&directory, &paths, &bytes, 0o600)
        })
        .await
    }

    async fn remove(&self, cluster: &str, file: &str) -> Result<()> {
        let directory = self.root.join(cluster);
        let file = file.to_owned();
        blocking(move || {
            if ignore_not_found(fs_err::remove_file(directory.join(file)))?.is_some() {
                sync_directory(&directory)?;
            }
            Ok(())
        })
        .await
    }

    async fn lock(&self, cluster: &str, holder: LockHolder) -> Result<StateLock> {
        let root = self.root.clone();
        let cluster = cluster.to_owned();
        blocking(move || Ok(StateLock { _release_on_drop: Box::new(acquire(root, cluster, &holder)?) })).await
    }

    async fn unlock(&self, cluster: &str) -> Result<Option<LockHolder>> {
        let root = self.root.clone();
        let cluster = cluster.to_owned();
        blocking(move || break_lock(&root, cluster)).await
    }
}

fn ignore_not_found<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn list_names(directory: &Path) -> Result<Vec<String>> {
    let entries = ignore_not_found(fs_err::read_dir(directory))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Creates a directory and its missing parents, and syncs them so that they survive a power cut.
fn create_durably(directory: &Path) -> Result<()> {
    if directory.is_dir() {
        return Ok(());
    }
    let Some(parent) = directory.parent() else { return Ok(()) };
    create_durably(parent)?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(directory);
    created.with_context(|| format!("cannot create the state directory {}", directory.display()))?;
    Ok(sync_directory(parent)?)
}

fn create_private(directory: &Path) -> Result<()> {
    create_durably(directory)?;
    Ok(fs_err::set_permissions(directory, Permissions::from_mode(0o700))?)
}

/// An `flock`. It is unlocked explicitly, because a child process shares the descriptor between its fork and its exec.
struct Flock(File);

impl Flock {
    /// Locks the state's root while a cluster's lock is acquired, released or broken, so that those steps are atomic.
    fn lock_root(root: &Path) -> Result<Self> {
        let directory = fs_err::File::open(root)?.into_file();
        directory.lock().with_context(|| format!("cannot lock {}", root.display()))?;
        Ok(Self(directory))
    }

    /// Returns `None` if a running process holds the `flock`.
    fn try_acquire(path: &Path) -> Result<Option<Self>> {
        let file =
            fs_err::OpenOptions::new().write(true).create(true).truncate(false).mode(0o600).open(path)?.into_file();
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error).with_context(|| format!("cannot lock {}", path.display())),
        }
    }
}

impl Drop for Flock {
    fn drop(&mut self) {
        let _ = self.0.unlock(); // If this fails, closing the file releases the lock a moment later.
    }
}

struct DirectoryLockGuard {
    root: PathBuf,
    directory: PathBuf,
    flock: Flock,
}

impl Drop for DirectoryLockGuard {
    fn drop(&mut self) {
        let _root_lock = Flock::lock_root(&self.root);
        // If the lock was broken in the meantime, the file now belongs to the next holder.
        if let (Ok(ours), Ok(current)) = (self.flock.0.metadata(), fs_err::metadata(self.directory.join(LOCK_FILE)))
            && (ours.dev(), ours.ino()) == (current.dev(), current.ino())
        {
            let _ = remove_lock(&self.directory); // A leftover file counts as a dead holder's lock.
        }
    }
}

fn acquire(root: PathBuf, cluster: String, new_holder: &LockHolder) -> Result<DirectoryLockGuard> {
    let directory = root.join(&cluster);
    let path = directory.join(LOCK_FILE);
    create_durably(&root)?;
    let _root_lock = Flock::lock_root(&root)?;
    create_private(&directory)?;
    let flock = match (Flock::try_acquire(&path)?, read_holder(&path)?) {
        (Some(flock), None) => flock,
        (Some(flock), Some(holder)) if holder.is_on_this_machine() => flock,
        (_, holder) => return Err(locked_error(cluster, holder)),
    };
    fs_err::write(&path, lock::encode(new_holder)?)?;
    // A holder that was killed during a write may have left keys in a temporary file.
    for name in list_names(&directory)?.iter().filter(|name| name.starts_with(TEMP_FILE_PREFIX)) {
        fs_err::remove_file(directory.join(name))?;
    }
    Ok(DirectoryLockGuard { root, directory, flock })
}

fn break_lock(root: &Path, cluster: String) -> Result<Option<LockHolder>> {
    let directory = root.join(&cluster);
    let path = directory.join(LOCK_FILE);
    if ignore_not_found(fs_err::metadata(root))?.is_none() {
        return Ok(None);
    }
    let _root_lock = Flock::lock_root(root)?;
    if ignore_not_found(fs_err::metadata(&path))?.is_none() {
        return Ok(None);
    }
    let flock = Flock::try_acquire(&path)?;
    let holder = read_holder(&path)?;
    if flock.is_none() && holder.as_ref().is_none_or(LockHolder::is_on_this_machine) {
        return Err(locked_error(cluster, holder));
    }
    remove_lock(&directory)?;
    Ok(holder)
}

fn read_holder(path: &Path) -> Result<Option<LockHolder>> {
    lock::decode(&fs_err::read(path)?, &path.to_string_lossy())
}

fn locked_error(cluster: String, holder: Option<LockHolder>) -> anyhow::Error {
    match holder {
        Some(holder) => ClusterLocked { cluster, is_running_here: holder.is_on_this_machine(), holder }.into(),
        None => anyhow!(
            "cluster {cluster} is locked by a running process that did not identify itself; wait for it to finish"
        ),
    }
}

fn remove_lock(directory: &Path) -> io::Result<()> {
    fs_err::remove_file(directory.join(LOCK_FILE))?;
    let _ = fs_err::remove_dir(directory); // This succeeds only if the directory is empty.
    Ok(())
}
