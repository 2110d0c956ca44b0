//! Writes the node's files only where they differ. A dry run takes the same path, and keeps its writes in memory.

use std::collections::BTreeMap;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use keelyard_engine::{Action, write_atomically};
use keelyard_model::node_files::paths;
use keelyard_protocol::files::{folder_of, unless_missing};

use super::files::link_target;
use super::fingerprint;
use super::gate::Gate;
use super::journal::Journal;
use super::undo::{Former, UndoLog};

pub struct Disk {
    pub journal: Journal,
    /// While this is set, each file is saved in it before the file changes.
    pub undo_log: Option<UndoLog>,
    gate: Gate,
    /// The content that a dry run would have written. `None` stands for a removed file.
    pretended: BTreeMap<PathBuf, Option<Vec<u8>>>,
}

impl Disk {
    pub fn open(gate: Gate) -> Result<Self> {
        Self::with_state_in(Path::new(paths::NODE_STATE), gate)
    }

    pub fn with_state_in(folder: &Path, gate: Gate) -> Result<Self> {
        Ok(Self { journal: Journal::open(folder, gate)?, undo_log: None, gate, pretended: BTreeMap::new() })
    }

    pub fn read(&self, path: impl AsRef<Path>) -> Result<Option<Vec<u8>>> {
        match self.pretended.get(path.as_ref()) {
            Some(content) => Ok(content.clone()),
            None => Ok(unless_missing(fs_err::read(path.as_ref()))?),
        }
    }

    pub fn text(&self, path: impl AsRef<Path>) -> Result<Option<String>> {
        Ok(self.read(path)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
    }

    /// Returns a digest of these files' content. A link into the store contributes its target instead.
    pub fn fingerprint(&self, files: &[impl AsRef<str>]) -> Result<String> {
        let content = |path: &str| match self.pretended.get(Path::new(path)) {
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
        if !self.pretend(path, Some(content)) {
            self.make_room(path)?;
            write_atomically(path, content, mode)?;
        }
        Ok(Some(if old.is_some() { Action::Update } else { Action::Create }))
    }

    pub fn link(&mut self, path: &str, target: &str) -> Result<Option<Action>> {
        let old = link_target(path);
        if old.as_deref() == Some(target) {
            return Ok(None);
        }
        if !self.pretend(Path::new(path), Some(target.as_bytes())) {
            self.make_room(Path::new(path))?;
            let unfinished = format!("{path}.keelyard-unfinished");
            unless_missing(fs_err::remove_file(&unfinished))?;
            fs_err::os::unix::fs::symlink(target, &unfinished)?;
            fs_err::rename(&unfinished, path)?;
        }
        Ok(Some(if old.is_some() { Action::Update } else { Action::Create }))
    }

    pub fn remove(&mut self, path: impl AsRef<Path>) -> Result<Option<Action>> {
        let path = path.as_ref();
        if unless_missing(fs_err::symlink_metadata(path))?.is_none() {
            return Ok(None);
        }
        if !self.pretend(path, None) {
            self.before_writing(path)?;
            fs_err::remove_file(path)?;
        }
        Ok(Some(Action::Delete))
    }

    pub fn folder(&mut self, path: impl AsRef<Path>) -> Result<()> {
        if self.gate.permit().is_some() {
            self.journal.before_making(path.as_ref())?;
            fs_err::create_dir_all(path.as_ref())?;
        }
        Ok(())
    }

    /// Copies a file that is too large to compare. The copy gets its name only once it is complete.
    pub fn copy(&mut self, from: &str, to: &str) -> Result<()> {
        if self.gate.permit().is_some() {
            let (folder, name) = to.rsplit_once('/').with_context(|| format!("{to} has no parent directory"))?;
            let unfinished = format!("{folder}/.{name}.unfinished");
            self.make_room(Path::new(to))?;
            fs_err::copy(from, &unfinished)?;
            fs_err::File::open(&unfinished)?.sync_all()?;
            fs_err::rename(unfinished, to)?;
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
            fs_err::create_dir_all(folder_of(Path::new(path)))?;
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
        for (path, former) in log.files() {
            match former {
                Former::Absent => self.remove(path)?,
                Former::File { hex, mode } => self.put(path, hex::decode(hex)?, *mode)?,
                Former::Link { target } => self.link(path, target)?,
            };
        }
        Ok(())
    }

    pub fn close_undo_log(&mut self, log: UndoLog) -> Result<()> {
        self.remove_unjournaled(log.path())
    }

    /// In a dry run, keeps the change in memory and returns true.
    fn pretend(&mut self, path: &Path, content: Option<&[u8]>) -> bool {
        if self.gate.permit().is_some() {
            return false;
        }
        self.pretended.insert(path.to_owned(), content.map(<[u8]>::to_vec));
        true
    }

    fn make_room(&mut self, path: &Path) -> Result<()> {
        self.folder(path.parent().with_context(|| format!("{} names no file", path.display()))?)?;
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
