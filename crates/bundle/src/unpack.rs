//! Extracts named binaries from a release archive.

use std::collections::BTreeMap;
use std::io::Read;

use anyhow::{Result, bail};

use crate::store::{BlobRef, Store};

/// Calls `handle` with each of the regular files `directory`/`names` in a tar stream, and stops reading once it has
/// them all.
pub fn extract<T>(
    tar: impl Read,
    directory: &str,
    names: &[&str],
    mut handle: impl FnMut(&mut dyn Read) -> Result<T>,
) -> Result<BTreeMap<String, T>> {
    let mut found = BTreeMap::new();
    for entry in tar::Archive::new(tar).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.to_string_lossy().into_owned();
        let name = path.trim_start_matches("./").strip_prefix(directory);
        if let Some(name) = name.filter(|name| names.contains(name) && entry.header().entry_type().is_file()) {
            found.insert(name.to_owned(), handle(&mut entry)?);
        }
        if found.len() == names.len() {
            return Ok(found);
        }
    }
    let missing: Vec<_> = names.iter().copied().filter(|name| !found.contains_key(*name)).collect();
    bail!("the archive holds no {}", missing.join(", "))
}

pub fn into_store(store: &Store, tar: impl Read, directory: &str, names: &[&str]) -> Result<BTreeMap<String, BlobRef>> {
    extract(tar, directory, names, |file| store.add(file))
}
