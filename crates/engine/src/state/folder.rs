//! State in a folder: `<root>/<cluster>/<file>`.
//!
//! The file `lock` names the holder, who keeps an `flock` on it. The kernel drops that when the process dies, so a
//! dead holder on this machine blocks no one. A holder elsewhere cannot be probed, and is taken to be alive.

use std::fs::{DirBuilder, File, Permissions, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{DirBuilderExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use async_trait::async_trait;
use fs_err::os::unix::fs::OpenOptionsExt;

use super::lock::{self, LOCK};
use super::{Backend, Holder, Lock, Locked, blocking};
use crate::atomic::{UNFINISHED, sync_folder, write_each_atomically};

pub(super) struct Folder {
    pub root: PathBuf,
}

#[async_trait]
impl Backend for Folder {
    fn address(&self, cluster: &str, file: &str) -> String {
        self.root.join(cluster).join(file).display().to_string()
    }

    fn may_keep_versions(&self) -> bool {
        false
    }

    async fn names(&self) -> Result<Vec<String>> {
        let root = self.root.clone();
        blocking(move || Ok(entries(&root)?.into_iter().filter(|name| root.join(name).is_dir()).collect())).await
    }

    async fn files(&self, cluster: &str) -> Result<Vec<String>> {
        let folder = self.root.join(cluster);
        blocking(move || entries(&folder)).await
    }

    async fn read(&self, cluster: &str, file: &str) -> Result<Option<Vec<u8>>> {
        let path = self.root.join(cluster).join(file);
        blocking(move || Ok(if_there(fs_err::read(path))?)).await
    }

    async fn write(&self, cluster: &str, files: &[String], bytes: Vec<u8>) -> Result<()> {
        let folder = self.root.join(cluster);
        let paths: Vec<_> = files.iter().map(|file| folder.join(file)).collect();
        blocking(move || {
            make_private(&folder)?;
            write_each_atomically(&folder, &paths, &bytes, 0o600)
        })
        .await
    }

    async fn remove(&self, cluster: &str, file: &str) -> Result<()> {
        let (folder, file) = (self.root.join(cluster), file.to_owned());
        blocking(move || {
            if if_there(fs_err::remove_file(folder.join(file)))?.is_some() {
                sync_folder(&folder)?;
            }
            Ok(())
        })
        .await
    }

    async fn lock(&self, cluster: &str, holder: Holder) -> Result<Lock> {
        let (root, cluster) = (self.root.clone(), cluster.to_owned());
        blocking(move || Ok(Lock { _release_on_drop: Box::new(take(root, cluster, &holder)?) })).await
    }

    async fn unlock(&self, cluster: &str) -> Result<Option<Holder>> {
        let (root, cluster) = (self.root.clone(), cluster.to_owned());
        blocking(move || break_lock(&root, cluster)).await
    }
}

fn if_there<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

fn entries(folder: &Path) -> Result<Vec<String>> {
    let entries = if_there(fs_err::read_dir(folder))?.into_iter().flatten();
    entries.map(|entry| Ok(entry?.file_name().to_string_lossy().into_owned())).collect()
}

/// Creates what is missing of the path, to last through a power cut.
fn create(folder: &Path) -> Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create(parent)?;
    let created = DirBuilder::new().recursive(true).mode(0o700).create(folder);
    created.with_context(|| format!("cannot create the state folder {}", folder.display()))?;
    Ok(sync_folder(parent)?)
}

fn make_private(folder: &Path) -> Result<()> {
    create(folder)?;
    Ok(fs_err::set_permissions(folder, Permissions::from_mode(0o700))?)
}

/// An `flock`. It is undone by hand, because a child shares the descriptor between its fork and its exec.
struct Flock(File);

impl Flock {
    /// Held for the moment that it takes to take, release or break a lock, so that none sees another's half done.
    fn gate(root: &Path) -> Result<Self> {
        let folder = fs_err::File::open(root)?.into_file();
        folder.lock().with_context(|| format!("cannot lock {}", root.display()))?;
        Ok(Self(folder))
    }

    /// None if a live process has it.
    fn attempt(path: &Path) -> Result<Option<Self>> {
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
        let _ = self.0.unlock(); // Closing it does the same, at worst a moment later.
    }
}

struct Held {
    root: PathBuf,
    folder: PathBuf,
    flock: Flock,
}

impl Drop for Held {
    fn drop(&mut self) {
        let _gate = Flock::gate(&self.root);
        // If the lock was broken meanwhile, the file is its next holder's.
        if let (Ok(ours), Ok(named)) = (self.flock.0.metadata(), fs_err::metadata(self.folder.join(LOCK)))
            && (ours.dev(), ours.ino()) == (named.dev(), named.ino())
        {
            let _ = remove_lock(&self.folder); // A file that stays behind is a dead holder's.
        }
    }
}

fn take(root: PathBuf, cluster: String, taker: &Holder) -> Result<Held> {
    let folder = root.join(&cluster);
    let path = folder.join(LOCK);
    create(&root)?;
    let _gate = Flock::gate(&root)?;
    make_private(&folder)?;
    let flock = match (Flock::attempt(&path)?, holder(&path)?) {
        (Some(flock), None) => flock,
        (Some(flock), Some(holder)) if holder.is_on_this_machine() => flock,
        (_, holder) => return Err(refusal(cluster, holder)),
    };
    fs_err::write(&path, lock::encode(taker)?)?;
    // A holder that was killed while it wrote may have left keys here.
    for name in entries(&folder)?.iter().filter(|name| name.starts_with(UNFINISHED)) {
        fs_err::remove_file(folder.join(name))?;
    }
    Ok(Held { root, folder, flock })
}

fn break_lock(root: &Path, cluster: String) -> Result<Option<Holder>> {
    let folder = root.join(&cluster);
    let path = folder.join(LOCK);
    if if_there(fs_err::metadata(root))?.is_none() {
        return Ok(None);
    }
    let _gate = Flock::gate(root)?;
    if if_there(fs_err::metadata(&path))?.is_none() {
        return Ok(None);
    }
    let (flock, holder) = (Flock::attempt(&path)?, holder(&path)?);
    if flock.is_none() && holder.as_ref().is_none_or(Holder::is_on_this_machine) {
        return Err(refusal(cluster, holder));
    }
    remove_lock(&folder)?;
    Ok(holder)
}

fn holder(path: &Path) -> Result<Option<Holder>> {
    lock::decode(&fs_err::read(path)?, &path.to_string_lossy())
}

fn refusal(cluster: String, holder: Option<Holder>) -> anyhow::Error {
    match holder {
        Some(holder) => Locked { cluster, is_running_here: holder.is_on_this_machine(), holder }.into(),
        None => anyhow!("cluster {cluster} is locked by a running process that left no name; wait for it"),
    }
}

fn remove_lock(folder: &Path) -> io::Result<()> {
    fs_err::remove_file(folder.join(LOCK))?;
    let _ = fs_err::remove_dir(folder); // It goes only if it is empty.
    Ok(())
}
