//! Reads and writes single kernel settings, each named by its path below `/proc/sys`.

use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::gate::Permit;
use super::journal::{Journal, JournalEntry};

pub fn file(path: &str) -> PathBuf {
    Path::new("/proc/sys").join(path)
}

/// Returns the value with normalized whitespace, or `None` if the sysctl does not exist or is write-only.
pub fn read(path: &str) -> Option<String> {
    std::fs::read_to_string(file(path)).ok().as_deref().map(normalized)
}

pub fn normalized(value: &str) -> String {
    value.split_whitespace().collect::<Vec<_>>().join(" ")
}

pub fn write(_: Permit, path: &str, value: &str) -> Result<()> {
    let opened = std::fs::File::options().write(true).open(file(path));
    // Without the newline, an empty value would be no write at all.
    let written = opened.and_then(|mut setting| setting.write_all(format!("{value}\n").as_bytes()));
    written.with_context(|| format!("the kernel does not accept `{value}` for {}", file(path).display()))
}

/// Sets a sysctl if it exists and differs, and records its original value in the journal.
pub fn set_journaled(journal: &mut Journal, name: &str, wanted: &str) -> Result<()> {
    let path = Path::new("/proc/sys").join(name);
    if let Ok(value) = std::fs::read_to_string(&path)
        && value.trim() != wanted
    {
        if !journal.has_entry(&path) {
            journal.add(JournalEntry::Sysctl { path: path.clone(), value })?;
        }
        fs_err::write(&path, wanted)?;
    }
    Ok(())
}
