//! The image cache. Each entry is a containerd root with images already unpacked, which nodes get by hard links.
//!
//! The node image changes with each build of keelyard, so a new entry is built on the largest existing entry whose
//! images it includes.

mod binaries;
mod recipe;
mod unpack;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use keelyard_bundle::{Blob, Progress};
use keelyard_provider::NodePreload;
use recipe::{EntryRecord, Recipe};

use crate::host::files::{self, PRIVATE_DIR};
use crate::host::lock::FileLock;
use crate::host::{in_parallel, mounts};
use crate::layout::DataDir;

/// How many entries garbage collection keeps. Each version of Kubernetes in use takes up to four.
const MAX_ENTRIES: usize = 12;
const RECORD_FILE: &str = "seed.json";

/// A handle on the cache. No entry is garbage-collected while a handle exists.
pub struct ImageCache {
    directory: PathBuf,
    _lock: FileLock,
}

impl ImageCache {
    /// Builds the entries that are missing for these contents, using the tools of the node root `root`.
    pub fn ensure(data: &DataDir, root: &Path, contents: &[&NodePreload], progress: &dyn Progress) -> Result<Self> {
        let directory = data.image_cache();
        files::create_dir(&directory, PRIVATE_DIR)?;
        let lock_file = directory.join("lock");
        let levels = recipe::levels(contents);
        loop {
            let lock = FileLock::shared(&lock_file)?;
            if levels.iter().flatten().all(|recipe| mark_as_used(&directory.join(recipe.key()))) {
                return Ok(Self { directory, _lock: lock });
            }
            drop(lock);
            let task = progress.start("unpacking images (once for all nodes)", None);
            let built = FileLock::exclusive(&lock_file).and_then(|lock| build(&directory, &lock, root, &levels));
            task.finish();
            built?;
        }
    }

    /// Makes `to` a containerd root that has these images.
    pub fn clone_images(&self, lock: &FileLock, contents: &NodePreload, to: &Path) -> Result<()> {
        match Recipe::of(contents, |_| true) {
            Some(recipe) => unpack::clone(lock, &self.directory.join(recipe.key()), to),
            None => files::create_dir(to, PRIVATE_DIR),
        }
    }

    pub fn link_binary(&self, binary: &Blob, to: &Path) -> Result<()> {
        binaries::link(&self.directory.join(binaries::DIRECTORY), binary, to)
    }
}

/// Updates the entry's time of last use. Returns false if the entry does not exist.
fn mark_as_used(entry: &Path) -> bool {
    let Ok(record) = std::fs::File::open(entry.join(RECORD_FILE)) else { return false };
    // If this fails, the entry is only garbage-collected earlier.
    let _ = record.set_modified(SystemTime::now());
    true
}

fn build(directory: &Path, lock: &FileLock, root: &Path, levels: &[Vec<Recipe>]) -> Result<()> {
    let wanted: Vec<_> = levels.iter().flatten().map(Recipe::key).collect();
    collect_garbage(directory, &wanted)?;
    for level in levels {
        let record =
            |name: String| Some((files::load_volatile::<EntryRecord>(&directory.join(&name).join(RECORD_FILE))?, name));
        let existing: Vec<_> = files::names(directory).into_iter().filter_map(record).collect();
        let missing: Vec<_> = level.iter().filter(|recipe| !mark_as_used(&directory.join(recipe.key()))).collect();
        in_parallel(&missing, |recipe| {
            let entry = directory.join(recipe.key());
            let parent = recipe.best_parent(&existing).map(|(record, name)| (record, directory.join(name)));
            unpack::build(lock, root, recipe, parent, &entry)?;
            files::save(&entry.join(RECORD_FILE), &recipe.record())
        })?;
    }
    Ok(())
}

/// Removes incomplete entries and the least recently used ones. Nodes are not affected, since they have their own hard
/// links.
fn collect_garbage(directory: &Path, wanted: &[String]) -> Result<()> {
    let last_used =
        |name: &String| directory.join(name).join(RECORD_FILE).metadata().and_then(|metadata| metadata.modified()).ok();
    let mut entries: Vec<_> = files::names(directory).into_iter().filter(|name| recipe::is_key(name)).collect();
    entries.retain(|name| !wanted.contains(name) || last_used(name).is_none());
    entries.sort_by_cached_key(|name| std::cmp::Reverse(last_used(name)));
    for (rank, name) in entries.iter().enumerate() {
        if rank + wanted.len() >= MAX_ENTRIES || last_used(name).is_none() {
            files::remove(&directory.join(name).join(RECORD_FILE))?;
            mounts::remove_dir_all(&directory.join(name))?;
        }
    }
    binaries::collect_garbage(&directory.join(binaries::DIRECTORY))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn garbage_collection_keeps_wanted_and_recent_entries_but_no_incomplete_one() {
        let dir = tempfile::tempdir().unwrap();
        let key = |number: usize| format!("seed1-{number:032}");
        for number in 0..20 {
            std::fs::create_dir(dir.path().join(key(number))).unwrap();
            if number != 19 {
                let record = std::fs::File::create(dir.path().join(key(number)).join(RECORD_FILE)).unwrap();
                record.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number as u64)).unwrap();
            }
        }
        std::fs::write(dir.path().join("lock"), "").unwrap();
        collect_garbage(dir.path(), &[key(0), key(19)]).unwrap();
        let kept = ["lock".to_owned(), key(0)].into_iter().chain((9..19).map(key));
        assert_eq!(files::names(dir.path()), Vec::from_iter(kept));
    }
}
