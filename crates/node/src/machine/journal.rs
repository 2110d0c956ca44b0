//! A write-ahead record of keelyard's changes to this machine, so that a reset undoes those and nothing else.

use std::io::Write;
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use fs_err::os::unix::fs::OpenOptionsExt;
use keelyard_protocol::files::unless_missing;
use serde::{Deserialize, Serialize};

use super::files::list_directory;
use super::gate::{Gate, Permit};

const VERSION: u32 = 1;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum JournalEntry {
    /// The format's version, which is the first line.
    Version(u32),
    /// A file, link or directory that was not there.
    Created(PathBuf),
    /// A pre-existing directory that was empty, such as a disk mounted for the purpose.
    #[serde(rename = "vacant")]
    EmptyDirectory(PathBuf),
    /// A pre-existing file, with its original content and mode.
    Replaced { path: PathBuf, hex: String, mode: u32 },
    /// A pre-existing link, with its original target.
    Relinked { path: PathBuf, target: PathBuf },
    /// A sysctl, with its original value.
    Sysctl { path: PathBuf, value: String },
    /// A pre-existing systemd unit, and whether it was active.
    #[serde(rename = "borrowed")]
    PreExistingUnit { unit: String, active: bool },
}

impl JournalEntry {
    pub fn path(&self) -> Option<&Path> {
        match self {
            Self::Created(path)
            | Self::EmptyDirectory(path)
            | Self::Replaced { path, .. }
            | Self::Relinked { path, .. }
            | Self::Sysctl { path, .. } => Some(path),
            Self::Version(_) | Self::PreExistingUnit { .. } => None,
        }
    }
}

pub struct Journal {
    file: PathBuf,
    entries: Vec<JournalEntry>,
    gate: Gate,
}

impl Journal {
    pub fn open(directory: &Path, gate: Gate) -> Result<Self> {
        let file = directory.join("journal");
        let text = unless_missing(fs_err::read_to_string(&file))?.unwrap_or_default();
        // A line that a crash truncated is skipped, because the change that it announced never happened.
        let entries: Vec<JournalEntry> = text.lines().filter_map(|line| serde_json::from_str(line).ok()).collect();
        if let Some(JournalEntry::Version(version)) = entries.first() {
            ensure!(
                *version <= VERSION,
                "a newer keelyard set this node up ({} has format {version}); use that one",
                file.display()
            );
        }
        Ok(Self { file, entries, gate })
    }

    pub fn entries(&self) -> &[JournalEntry] {
        &self.entries
    }

    pub fn created(&self, path: impl AsRef<Path>) -> bool {
        self.entries.iter().any(|entry| matches!(entry, JournalEntry::Created(created) if created == path.as_ref()))
    }

    /// Returns whether the directory was missing or empty before keelyard, so that all its content is the cluster's.
    pub fn owns_content_of(&self, directory: &str) -> bool {
        self.created(directory) || self.entries.contains(&JournalEntry::EmptyDirectory(directory.into()))
    }

    /// Whether keelyard has written this path, whatever was there before.
    pub fn has_entry(&self, path: impl AsRef<Path>) -> bool {
        self.entries.iter().any(|entry| entry.path() == Some(path.as_ref()))
    }

    /// Returns the text that the file had before keelyard first changed it, if the file existed.
    pub fn original(&self, file: &str) -> Result<Option<String>> {
        Ok(match self.entries.iter().find(|entry| entry.path() == Some(Path::new(file))) {
            Some(JournalEntry::Replaced { hex, .. }) => Some(String::from_utf8(hex::decode(hex)?)?),
            Some(JournalEntry::Relinked { path, target }) => Some(fs_err::read_to_string(path.with_file_name(target))?),
            Some(_) => None,
            None => unless_missing(fs_err::read_to_string(file))?,
        })
    }

    /// Appends an entry and syncs it to disk. A dry run records nothing.
    pub fn add(&mut self, entry: JournalEntry) -> Result<()> {
        if self.gate.permit().is_none() {
            return Ok(());
        }
        let mut new_entries = vec![entry];
        if self.entries.is_empty() {
            new_entries.insert(0, JournalEntry::Version(VERSION));
            if let Some(directory) = self.file.parent() {
                std::fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
            }
        }
        let mut file = fs_err::OpenOptions::new().append(true).create(true).mode(0o600).open(&self.file)?;
        for entry in new_entries {
            file.write_all(format!("\n{}", serde_json::to_string(&entry)?).as_bytes())?;
            self.entries.push(entry);
        }
        // Without a sync, a power cut could keep the change and lose its entry, and a reset would leave the change
        // behind.
        Ok(file.sync_data()?)
    }

    /// Drops the entries of a path that has been restored, so that a reset leaves alone whatever is there by then.
    pub fn forget(&mut self, _: Permit, path: &Path) -> Result<()> {
        self.entries.retain(|entry| entry.path() != Some(path));
        let lines: serde_json::Result<Vec<_>> = self.entries.iter().map(serde_json::to_string).collect();
        keelyard_engine::write_atomically(&self.file, lines?.join("\n"), 0o600)
    }

    /// Records what is at `path` now, unless the journal already has an entry for it.
    pub fn before_writing(&mut self, path: &Path) -> Result<()> {
        if self.has_entry(path) || self.gate.permit().is_none() {
            return Ok(());
        }
        let path = path.to_owned();
        match unless_missing(fs_err::symlink_metadata(&path))? {
            None => self.add(JournalEntry::Created(path)),
            Some(metadata) if metadata.is_symlink() => {
                self.add(JournalEntry::Relinked { target: fs_err::read_link(&path)?, path })
            }
            Some(metadata) if metadata.is_file() => self.add(JournalEntry::Replaced {
                hex: hex::encode(fs_err::read(&path)?),
                mode: metadata.mode() & 0o7777,
                path,
            }),
            Some(_) => Ok(()),
        }
    }

    /// Records each directory of `path` that does not exist yet, outermost first.
    pub fn before_creating(&mut self, path: &Path) -> Result<()> {
        let missing: Vec<_> = path.ancestors().take_while(|directory| !directory.exists()).collect();
        missing.into_iter().rev().try_for_each(|directory| self.before_writing(directory))
    }

    /// Records a directory that a program of keelyard's will fill, unless it holds something already.
    pub fn before_populating(&mut self, directory: &Path) -> Result<()> {
        self.before_creating(directory)?;
        if !self.has_entry(directory) && list_directory(directory).iter().all(|entry| entry.ends_with("lost+found")) {
            self.add(JournalEntry::EmptyDirectory(directory.to_owned()))?;
        }
        Ok(())
    }

    /// Restores the selected files, and removes those that keelyard created. A directory with other content stays.
    pub fn undo_files(&self, _: Permit, is_selected: impl Fn(&Path) -> bool) -> Result<()> {
        for entry in self.entries.iter().rev().filter(|entry| entry.path().is_some_and(&is_selected)) {
            match entry {
                JournalEntry::Created(path) if path.is_dir() && !path.is_symlink() => drop(fs_err::remove_dir(path)),
                JournalEntry::Created(path) => drop(unless_missing(fs_err::remove_file(path))?),
                JournalEntry::Replaced { path, hex, mode } => {
                    keelyard_engine::write_atomically(path, hex::decode(hex)?, *mode)?
                }
                JournalEntry::Relinked { path, target } => {
                    unless_missing(fs_err::remove_file(path))?;
                    fs_err::os::unix::fs::symlink(target, path)?;
                }
                // Errors are ignored, because some sysctls, such as `kernel.modules_disabled`, revert only at the next
                // boot.
                JournalEntry::Sysctl { path, value } => drop(fs_err::write(path, value)),
                JournalEntry::Version(_) | JournalEntry::EmptyDirectory(_) | JournalEntry::PreExistingUnit { .. } => {}
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn undoing_restores_the_first_state_and_spares_what_others_added() {
        let root = tempfile::tempdir().unwrap();
        let state = root.path().join("state");
        let own = root.path().join("own");
        let created = root.path().join("a/b");
        fs_err::write(&own, "original").unwrap();
        for text in ["first", "second"] {
            let mut journal = Journal::open(&state, Gate::Open).unwrap();
            journal.before_writing(&own).unwrap();
            fs_err::write(&own, text).unwrap();
            journal.before_creating(&created).unwrap();
            fs_err::create_dir_all(&created).unwrap();
        }
        fs_err::write(root.path().join("a/theirs"), "").unwrap();
        Journal::open(&state, Gate::Open).unwrap().undo_files(Permit::for_task(), |_| true).unwrap();
        assert_eq!(fs_err::read_to_string(&own).unwrap(), "original");
        assert!(!created.exists() && root.path().join("a/theirs").exists());
    }

    #[test]
    fn only_a_directory_that_was_missing_or_empty_has_only_our_content() {
        let root = tempfile::tempdir().unwrap();
        fs_err::create_dir_all(root.path().join("disk/lost+found")).unwrap();
        fs_err::create_dir_all(root.path().join("used/theirs")).unwrap();
        let mut journal = Journal::open(&root.path().join("state"), Gate::Open).unwrap();
        for (name, is_ours) in [("missing", true), ("disk", true), ("used", false)] {
            let directory = root.path().join(name);
            journal.before_populating(&directory).unwrap();
            assert_eq!(journal.owns_content_of(directory.to_str().unwrap()), is_ours, "{name}");
        }
    }

    #[test]
    fn every_line_of_the_first_releases_journal_is_read() {
        let text = include_str!("../../../keelyard/tests/released/samples/node/journal");
        let root = tempfile::tempdir().unwrap();
        fs_err::write(root.path().join("journal"), text).unwrap();
        let journal = Journal::open(root.path(), Gate::Open).unwrap();
        assert_eq!(journal.entries().len(), text.lines().filter(|line| !line.is_empty()).count());
        assert!(journal.created("/etc/kubernetes/admin.conf"));
        assert!(journal.original("/etc/containerd/config.toml").unwrap().unwrap().starts_with("version = 2"));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let root = tempfile::tempdir().unwrap();
        fs_err::write(root.path().join("journal"), r#"{"version":2}"#).unwrap();
        assert!(
            Journal::open(root.path(), Gate::Open).is_err_and(|error| error.to_string().contains("newer keelyard"))
        );
    }
}
