//! File handling that backups and the node's services share.

use std::fs::Permissions;
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tempfile::NamedTempFile;

/// The prefix of a file's name while it is being written.
const PARTIAL_PREFIX: &str = ".keelyard-partial-";
/// A partial file that was not written to for this long has no writer any more.
const ABANDONED_AFTER: Duration = Duration::from_secs(3600);

/// A file that is written under a temporary name, and renamed atomically when it is committed.
pub struct AtomicFile<'a> {
    pub file: NamedTempFile,
    path: &'a Path,
}

impl<'a> AtomicFile<'a> {
    pub fn new(path: &'a Path, mode: u32) -> Result<Self> {
        let directory = parent_directory(path);
        fs_err::create_dir_all(directory)?;
        let file = tempfile::Builder::new().prefix(PARTIAL_PREFIX).tempfile_in(directory)?;
        file.as_file().set_permissions(Permissions::from_mode(mode))?;
        Ok(Self { file, path })
    }

    pub fn commit(self) -> Result<()> {
        let failed = || format!("cannot write {}", self.path.display());
        self.file.as_file().sync_all().with_context(failed)?;
        self.file.persist(self.path).with_context(failed)?;
        Ok(fs_err::File::open(parent_directory(self.path))?.sync_all()?)
    }
}

/// Removes the partial files that killed writers left in a directory.
pub fn remove_stale_partial_files(directory: &Path) -> Result<()> {
    for entry in unless_missing(fs_err::read_dir(directory))?.into_iter().flatten() {
        let entry = entry?;
        let age = || entry.metadata().ok()?.modified().ok()?.elapsed().ok();
        if entry.file_name().to_string_lossy().starts_with(PARTIAL_PREFIX) && age() > Some(ABANDONED_AFTER) {
            unless_missing(fs_err::remove_file(entry.path()))?;
        }
    }
    Ok(())
}

pub fn parent_directory(path: &Path) -> &Path {
    path.parent().filter(|directory| !directory.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// Writes the file atomically unless it already has this content. Returns whether it wrote the file.
pub fn write_if_changed(path: &Path, content: &[u8], mode: u32) -> Result<bool> {
    if fs_err::read(path).is_ok_and(|existing| existing == content) {
        return Ok(false);
    }
    let mut staged = AtomicFile::new(path, mode)?;
    staged.file.write_all(content)?;
    staged.commit()?;
    Ok(true)
}

/// Turns "no such file" into `None`.
pub fn unless_missing<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Parses a JSON document that has a `version`. The version is read first, since a newer format may have any shape.
pub fn parse_versioned<T: DeserializeOwned>(json: &[u8], supported: u32) -> Result<T> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let Versioned { version } = serde_json::from_slice(json)?;
    ensure!(
        version <= supported,
        "it has format version {version}, and this keelyard reads up to {supported}: use a newer keelyard"
    );
    Ok(serde_json::from_slice(json)?)
}
