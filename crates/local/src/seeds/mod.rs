//! Seeds: containerd roots with images already unpacked, which nodes get by hard links.
//!
//! The node image changes with each build of keelyard, so a seed grows from the largest one that it contains.

mod programs;
mod recipe;
mod unpack;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use anyhow::Result;
use keelyard_bundle::{Blob, Progress};
use keelyard_provider::Contents;
use recipe::{Recipe, Record};

use crate::host::files::{self, CLOSED};
use crate::host::lock::Lock;
use crate::host::{in_parallel, mounts};
use crate::layout::Data;

/// How many seeds outlast a collection. Each version of Kubernetes in use takes up to four.
const KEPT: usize = 12;
const RECORD: &str = "seed.json";

/// While this lives, no seed is collected.
pub struct Seeds {
    folder: PathBuf,
    _lock: Lock,
}

impl Seeds {
    /// Builds the seeds that these contents lack, with the programs of the node root `root`.
    pub fn ensure(data: &Data, root: &Path, contents: &[&Contents], progress: &dyn Progress) -> Result<Self> {
        let folder = data.seeds();
        files::folder(&folder, CLOSED)?;
        let (lock_file, levels) = (folder.join("lock"), recipe::levels(contents));
        loop {
            let lock = Lock::shared(&lock_file)?;
            if levels.iter().flatten().all(|recipe| mark_as_used(&folder.join(recipe.key()))) {
                return Ok(Self { folder, _lock: lock });
            }
            drop(lock);
            let task = progress.start("unpacking images (once for all nodes)", None);
            let built = Lock::exclusive(&lock_file).and_then(|lock| build(&folder, &lock, root, &levels));
            task.finish();
            built?;
        }
    }

    /// Makes `to` a containerd root that has these images.
    pub fn clone_images(&self, lock: &Lock, contents: &Contents, to: &Path) -> Result<()> {
        match Recipe::of(contents, |_| true) {
            Some(recipe) => unpack::clone(lock, &self.folder.join(recipe.key()), to),
            None => files::folder(to, CLOSED),
        }
    }

    pub fn link_program(&self, program: &Blob, to: &Path) -> Result<()> {
        programs::link(&self.folder.join(programs::FOLDER), program, to)
    }
}

/// Tells whether the seed exists.
fn mark_as_used(seed: &Path) -> bool {
    let Ok(record) = std::fs::File::open(seed.join(RECORD)) else { return false };
    // At worst, it is collected early.
    let _ = record.set_modified(SystemTime::now());
    true
}

fn build(folder: &Path, lock: &Lock, root: &Path, levels: &[Vec<Recipe>]) -> Result<()> {
    let wanted: Vec<_> = levels.iter().flatten().map(Recipe::key).collect();
    collect(folder, &wanted)?;
    for level in levels {
        let record = |name: String| Some((files::recall::<Record>(&folder.join(&name).join(RECORD))?, name));
        let existing: Vec<_> = files::names(folder).into_iter().filter_map(record).collect();
        let missing: Vec<_> = level.iter().filter(|recipe| !mark_as_used(&folder.join(recipe.key()))).collect();
        in_parallel(&missing, |recipe| {
            let (seed, parent) = (folder.join(recipe.key()), recipe.best_parent(&existing));
            unpack::build(lock, root, recipe, parent.map(|(record, name)| (record, folder.join(name))), &seed)?;
            files::save(&seed.join(RECORD), &recipe.record())
        })?;
    }
    Ok(())
}

/// Removes half-made seeds, and those used longest ago. Nodes lose nothing by it, as they have links of their own.
fn collect(folder: &Path, wanted: &[String]) -> Result<()> {
    let used = |name: &String| folder.join(name).join(RECORD).metadata().and_then(|found| found.modified()).ok();
    let mut seeds: Vec<_> = files::names(folder).into_iter().filter(|name| recipe::is_key(name)).collect();
    seeds.retain(|name| !wanted.contains(name) || used(name).is_none());
    seeds.sort_by_cached_key(|name| std::cmp::Reverse(used(name)));
    for (rank, name) in seeds.iter().enumerate() {
        if rank + wanted.len() >= KEPT || used(name).is_none() {
            files::remove(&folder.join(name).join(RECORD))?;
            mounts::remove_folder(&folder.join(name))?;
        }
    }
    programs::collect(&folder.join(programs::FOLDER))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn collecting_spares_the_wanted_and_the_recent_but_no_half_made_seed() {
        let dir = tempfile::tempdir().unwrap();
        let key = |number: usize| format!("seed1-{number:032}");
        for number in 0..20 {
            std::fs::create_dir(dir.path().join(key(number))).unwrap();
            if number != 19 {
                let record = std::fs::File::create(dir.path().join(key(number)).join(RECORD)).unwrap();
                record.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(number as u64)).unwrap();
            }
        }
        std::fs::write(dir.path().join("lock"), "").unwrap();
        collect(dir.path(), &[key(0), key(19)]).unwrap();
        let kept = ["lock".to_owned(), key(0)].into_iter().chain((9..19).map(key));
        assert_eq!(files::names(dir.path()), Vec::from_iter(kept));
    }
}
