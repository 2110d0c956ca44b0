//! Files and directories with exact modes, whatever the umask, and versioned records.

use std::fs::Permissions;
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
pub use keelyard_bundle::remove_if_present as remove;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

pub const PUBLIC_DIR: u32 = 0o755;
pub const PRIVATE_DIR: u32 = 0o700;
const RECORD_VERSION: u64 = 1;

/// Creates the directory with this mode, and any missing parents as world-readable. Existing directories are not
/// changed.
pub fn create_dir(path: &Path, mode: u32) -> Result<()> {
    if let Some(parent) = path.parent().filter(|parent| !parent.exists()) {
        create_dir(parent, PUBLIC_DIR)?;
    }
    match std::fs::DirBuilder::new().mode(mode).create(path) {
        Ok(()) => set_mode(path, mode),
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(()),
        Err(error) => Err(error).with_context(|| format!("cannot create {}", path.display())),
    }
}

pub fn set_mode(path: &Path, mode: u32) -> Result<()> {
    Ok(fs_err::set_permissions(path, Permissions::from_mode(mode))?)
}

/// Writes a world-readable file. An existing file keeps its inode, so a bind mount of it shows the new text.
pub fn write(path: &Path, text: &str) -> Result<()> {
    fs_err::write(path, text)?;
    set_mode(path, 0o644)
}

/// Lists the names in a directory, sorted. The list is empty if the directory cannot be read.
pub fn names(directory: &Path) -> Vec<String> {
    let entries = directory.read_dir().into_iter().flatten().flatten();
    let mut names: Vec<_> = entries.filter_map(|entry| entry.file_name().into_string().ok()).collect();
    names.sort();
    names
}

pub fn last_lines(text: &[u8], count: usize) -> String {
    let text = String::from_utf8_lossy(text);
    let lines: Vec<_> = text.trim().lines().collect();
    lines[lines.len().saturating_sub(count)..].join("\n  ")
}

pub fn log_tail(path: &Path) -> String {
    last_lines(&std::fs::read(path).unwrap_or_default(), 12)
}

fn encode(record: &impl Serialize) -> Result<String> {
    let mut value = serde_json::to_value(record)?;
    value["version"] = RECORD_VERSION.into();
    Ok(format!("{value:#}\n"))
}

/// Writes a record durably, so that it survives a power failure.
pub fn save(path: &Path, record: &impl Serialize) -> Result<()> {
    keelyard_engine::write_atomically(path, encode(record)?, 0o644)
}

pub fn load<T: DeserializeOwned>(path: &Path) -> Result<Option<T>> {
    let bytes = match fs_err::read(path) {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => return Ok(None),
        bytes => bytes?,
    };
    let damaged = || format!("{} is damaged: restore it, or delete its cluster", path.display());
    let value: Value = serde_json::from_slice(&bytes).with_context(damaged)?;
    let version = value["version"].as_u64().with_context(damaged)?;
    ensure!(version <= RECORD_VERSION, "{} was written by a newer keelyard: upgrade keelyard", path.display());
    serde_json::from_value(value).with_context(damaged)
}

/// Writes a record without syncing it. This is for runtime state, which is meaningless after a power failure.
pub fn save_volatile(path: &Path, record: &impl Serialize) -> Result<()> {
    let temporary = path.with_extension("unfinished");
    fs_err::write(&temporary, encode(record)?)?;
    Ok(fs_err::rename(temporary, path)?)
}

/// Reads a record, and treats a damaged one as missing. If /run is on disk, a power failure can truncate what
/// [`save_volatile`] wrote, but the process that it described is then gone too.
pub fn load_volatile<T: DeserializeOwned>(path: &Path) -> Option<T> {
    serde_json::from_slice(&std::fs::read(path).ok()?).ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn loading_distinguishes_missing_valid_damaged_and_newer_records() {
        let dir = tempfile::tempdir().unwrap();
        let path = dir.path().join("record.json");
        assert_eq!(load::<Value>(&path).unwrap(), None);
        save(&path, &json!({"a": 1})).unwrap();
        assert_eq!(load::<Value>(&path).unwrap(), Some(json!({"a": 1, "version": 1})));
        for (text, message) in [("{", "record.json is damaged"), ("[]", "damaged"), (r#"{"version": 2}"#, "newer")] {
            std::fs::write(&path, text).unwrap();
            assert!(load::<Value>(&path).unwrap_err().to_string().contains(message), "{text}");
        }
    }

    #[test]
    fn only_the_last_directory_is_private() {
        let dir = tempfile::tempdir().unwrap();
        create_dir(&dir.path().join("a/b"), PRIVATE_DIR).unwrap();
        let mode = |path| dir.path().join(path).metadata().unwrap().permissions().mode() & 0o777;
        assert_eq!(["a", "a/b"].map(mode), [PUBLIC_DIR, PRIVATE_DIR]);
    }
}
