//! Keeps the files that a roll replaces. Each is saved before it changes, so the log survives a kill.
//!
//! The journal keeps what the machine had before keelyard. The undo log keeps what it had before one roll.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelyard_engine::write_atomically;
use keelyard_protocol::files::{parse_versioned, unless_missing};
use serde::{Deserialize, Serialize};

use super::files::SECRET;
use super::gate::Permit;

const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum PreviousFile {
    Absent,
    File { hex: String, mode: u32 },
    Link { target: String },
}

#[derive(Serialize, Deserialize)]
struct SavedFiles {
    version: u32,
    files: BTreeMap<String, PreviousFile>,
}

/// The log's file exists from a roll's first change until the roll has succeeded or has been rolled back.
pub struct UndoLog {
    file: PathBuf,
    saved: SavedFiles,
}

impl UndoLog {
    /// Continues the log of an interrupted roll, if there is one.
    pub fn open(file: impl Into<PathBuf>) -> Result<Self> {
        let file = file.into();
        let saved = match unless_missing(fs_err::read(&file))? {
            Some(json) => parse_versioned(&json, VERSION).with_context(|| format!("cannot read {}", file.display()))?,
            None => SavedFiles { version: VERSION, files: BTreeMap::new() },
        };
        Ok(Self { file, saved })
    }

    pub fn is_empty(&self) -> bool {
        self.saved.files.is_empty()
    }

    /// Returns the binaries that the previous links point to, which must stay in the store.
    pub fn link_targets(&self) -> impl Iterator<Item = String> {
        self.saved.files.values().filter_map(|previous| match previous {
            PreviousFile::Link { target } => Some(target.clone()),
            PreviousFile::Absent | PreviousFile::File { .. } => None,
        })
    }

    /// Saves what is at `path` now, unless this roll has changed it before.
    pub fn before_writing(&mut self, _: Permit, path: &Path) -> Result<()> {
        let name = path.to_string_lossy().into_owned();
        if self.saved.files.contains_key(&name) {
            return Ok(());
        }
        let previous = match unless_missing(fs_err::symlink_metadata(path))? {
            None => PreviousFile::Absent,
            Some(metadata) if metadata.is_symlink() => {
                PreviousFile::Link { target: fs_err::read_link(path)?.to_string_lossy().into_owned() }
            }
            Some(metadata) => {
                PreviousFile::File { hex: hex::encode(fs_err::read(path)?), mode: metadata.mode() & 0o7777 }
            }
        };
        self.saved.files.insert(name, previous);
        write_atomically(&self.file, serde_json::to_vec(&self.saved)?, SECRET)
    }

    /// Returns each changed path, with what was there before the roll.
    pub fn files(&self) -> &BTreeMap<String, PreviousFile> {
        &self.saved.files
    }

    /// Returns the path of the log's own file.
    pub fn path(&self) -> &Path {
        &self.file
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::machine::disk::Disk;
    use crate::machine::files::{PUBLIC, link_target};
    use crate::machine::gate::Gate;

    #[test]
    fn a_roll_that_was_killed_and_run_again_still_goes_back_to_the_first_files() {
        let root = tempfile::tempdir().unwrap();
        let path = |name: &str| format!("{}/{name}", root.path().display());
        let open_disk = || Disk::with_state_in(Path::new(&path("state")), Gate::Open).unwrap();
        let mut disk = open_disk();
        disk.put(path("config"), "good", SECRET).unwrap();
        disk.put(path("dropped"), "good", PUBLIC).unwrap();
        disk.link(&path("program"), "store/good").unwrap();

        for attempt in ["bad", "worse"] {
            let mut killed = open_disk();
            killed.undo_log = Some(UndoLog::open(path("undo")).unwrap());
            killed.put(path("config"), attempt, PUBLIC).unwrap();
            killed.put(path("added"), attempt, PUBLIC).unwrap();
            killed.remove(path("dropped")).unwrap();
            killed.link(&path("program"), attempt).unwrap();
        }

        let log = UndoLog::open(path("undo")).unwrap();
        assert_eq!(log.link_targets().collect::<Vec<_>>(), ["store/good"]);
        let mut disk = open_disk();
        disk.roll_back(&log).unwrap();
        disk.close_undo_log(log).unwrap();
        assert_eq!(disk.put(path("config"), "good", SECRET).unwrap(), None);
        assert_eq!(disk.put(path("dropped"), "good", PUBLIC).unwrap(), None);
        assert_eq!(link_target(path("program")).as_deref(), Some("store/good"));
        assert!(!Path::new(&path("added")).exists());
        assert!(UndoLog::open(path("undo")).unwrap().is_empty());
    }

    #[test]
    fn a_roll_that_changes_nothing_leaves_no_log() {
        let root = tempfile::tempdir().unwrap();
        let mut disk = Disk::with_state_in(&root.path().join("state"), Gate::Open).unwrap();
        disk.put(root.path().join("config"), "good", PUBLIC).unwrap();
        disk.undo_log = Some(UndoLog::open(root.path().join("undo")).unwrap());
        disk.put(root.path().join("config"), "good", PUBLIC).unwrap();
        assert!(!root.path().join("undo").exists());
    }
}
