//! Writes the node's files only where they differ. A dry run takes the same path, and keeps its writes in memory.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelyard_engine::{Action, write_atomically};
use keelyard_model::node_files::paths;
use keelyard_protocol::files::{parent_directory, unless_missing};

use super::files::link_target;
use super::fingerprint;
use super::gate::Gate;
use super::journal::Journal;
use super::undo::{PreviousFile, UndoLog};

pub struct Disk {
    pub journal: Journal,
    /// While this is set, each file is saved in it before the file changes.
    pub undo_log: Option<UndoLog>,
    gate: Gate,
    /// The content that a dry run would have written. `None` stands for a removed file.
    dry_run_writes: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Disk {
    pub fn open(gate: Gate) -> Result<Self> {
        Self::with_state_in(Path::new(paths::NODE_STATE), gate)
    }

    pub fn with_state_in(directory: &Path, gate: Gate) -> Result<Self> {
        Ok(Self { journal: Journal::open(directory, gate)?, undo_log: None, gate, dry_run_writes: BTreeMap::new() })
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.dry_run_writes.get(path.as_ref()) {
            Some(content) => Ok(content.clone()),
            None => Ok(unless_missing(fs_err::read(path.as_ref()))?),
        }
    }

    /// Replaces invalid UTF-8, so that a damaged file shows as a difference and does not fail the run.
    pub fn text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Returns a digest of these files' content. A link into the store contributes its target instead.
    pub fn fingerprint(&self, files: &[impl AsRef<str>]) -> Result<String> {
        let content = |path: &str| match self.dry_run_writes.get(Path::new(path)) {
            None if path.starts_with(paths::BIN) => Ok(link_target(path).map(String::into_bytes)),
            _ => self.read(path),
        };
        let parts: Result<Vec<_>> = files.iter().map(|path| Ok(content(path.as_ref())?.unwrap_or_default())).collect();
        Ok(fingerprint(parts?))
    }

    /// Writes a file if its content or mode differs, and returns the action that this took.
    pub fn put(&mut self, path: impl AsRef<Path>, content: impl AsRef<[u8]>, mode: u32) -> Result<Option<Action>> {
        let path = path.as_ref();
        let content = content.as_ref();
        let old = self.read(path)?;
        let has_mode = fs_err::metadata(path).map_or(true, |metadata| metadata.permissions().mode() & 0o7777 == mode);
        if old.as_deref() == Some(content) && has_mode {
            return Ok(None);
        }
        if !self.record_if_dry_run(path, Some(content)) {
            self.prepare_write(path)?;
            write_atomically(path, content, mode)?;
        }
        Ok(Some(if old.is_some() { Action::Update } else { Action::Create }))
    }

    pub fn link(&mut self, path: &str, target: &str) -> Result<Option<Action>> {
        let old = link_target(path);
        if old.as_deref() == Some(target) {
            return Ok(None);
        }
        if !self.record_if_dry_run(Path::new(path), Some(target.as_bytes())) {
            self.prepare_write(Path::new(path))?;
            let temporary = format!("{path}.keelyard-unfinished");
            unless_missing(fs_err::remove_file(&temporary))?;
            fs_err::os::unix::fs::symlink(target, &temporary)?;
            fs_err::rename(&temporary, path)?;
        }
        Ok(Some(if old.is_some() { Action::Update } else { Action::Create }))
    }

    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<Option<Action>> {
        let path = path.as_ref();
        if unless_missing(fs_err::symlink_metadata(path))?.is_none() {
            return Ok(None);
        }
        if !self.record_if_dry_run(path, None) {
            self.before_writing(path)?;
            fs_err::remove_file(path)?;
        }
        Ok(Some(Action::Delete))
    }

    pub fn create_directory(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.gate.permit().is_some() {
            self.journal.before_creating(path.as_ref())?;
            fs_err::create_dir_all(path.as_ref())?;
        }
        Ok(())
    }

    /// Copies a file that is too large to compare. The copy gets its name only once it is complete.
    pub fn copy(&mut self, from: &str, to: &str) -> Result<()> {
        if self.gate.permit().is_some() {
            let (directory, name) = to.rsplit_once('/').with_context(|| format!("{to} has no parent directory"))?;
            let temporary = format!("{directory}/.{name}.unfinished");
            self.prepare_write(Path::new(to))?;
            fs_err::copy(from, &temporary)?;
            fs_err::File::open(&temporary)?.sync_all()?;
            fs_err::rename(temporary, to)?;
        }
        Ok(())
    }

    pub fn set_mode(&mut self, path: &str, mode: u32) -> Result<()> {
        if self.gate.permit().is_some() {
            fs_err::set_permissions(path, std::fs::Permissions::from_mode(mode))?;
        }
        Ok(())
    }

    /// Creates a link and its directory without a journal entry, in a place that a reset empties anyway.
    pub fn link_unjournaled(&mut self, path: &str, target: &str) -> Result<()> {
        if self.gate.permit().is_some() {
            fs_err::create_dir_all(parent_directory(Path::new(path)))?;
            fs_err::os::unix::fs::symlink(target, path)?;
        }
        Ok(())
    }

    /// Removes a file of keelyard's own, which a reset must not bring back.
    pub fn remove_unjournaled(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.gate.permit().is_some() {
            unless_missing(fs_err::remove_file(path.as_ref()))?;
        }
        Ok(())
    }

    /// Restores every file in an undo log. The log stays until [`Self::close_undo_log`].
    pub fn roll_back(&mut self, log: &UndoLog) -> Result<()> {
        for (path, previous) in log.files() {
            match previous {
                PreviousFile::Absent => self.remove(path)?,
                PreviousFile::File { hex, mode } => self.put(path, hex::decode(hex)?, *mode)?,
                PreviousFile::Link { target } => self.link(path, target)?,
            };
        }
        Ok(())
    }

    pub fn close_undo_log(&mut self, log: UndoLog) -> Result<()> {
        self.remove_unjournaled(log.path())
    }

    /// In a dry run, keeps the change in memory and returns true.
    fn record_if_dry_run(&mut self, path: &Path, content: Option<&[u8]>) -> bool {
        if self.gate.permit().is_some() {
            return false;
        }
        self.dry_run_writes.insert(path.to_owned(), content.map(<[u8]>::to_vec));
        true
    }

    fn prepare_write(&mut self, path: &Path) -> Result<()> {
        self.create_directory(path.parent().with_context(|| format!("{} names no file", path.display()))?)?;
        self.before_writing(path)
    }

    fn before_writing(&mut self, path: &Path) -> Result<()> {
        if let Some(log) = &mut self.undo_log
            && let Some(permit) = self.gate.permit()
        {
            log.before_writing(permit, path)?;
        }
        self.journal.before_writing(path)
    }
}
