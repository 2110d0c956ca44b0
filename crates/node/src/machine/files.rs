//! File modes, and helpers that only read files.

use std::path::{Path, PathBuf};

use keelyard_model::node_files::paths;
use keelyard_spec::{SourceFile, yaml};
use serde_json::Value;

pub const PUBLIC: u32 = 0o644;

pub const SECRET: u32 = 0o600;

pub fn link_target(path: impl AsRef<Path>) -> Option<String> {
    Some(std::fs::read_link(path).ok()?.to_string_lossy().into_owned())
}

/// Returns the entries of a directory, sorted by name. The list is empty if the directory cannot be read.
pub fn list_directory(directory: impl AsRef<Path>) -> Vec<PathBuf> {
    let Ok(listing) = std::fs::read_dir(directory) else { return Vec::new() };
    let mut paths: Vec<_> = listing.flatten().map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn parse_yaml(text: &str) -> Option<Value> {
    Some(yaml::parse(&SourceFile::new("", text), &yaml::YamlLimits::SPEC).ok()?.first()?.to_json())
}

pub fn has_etcd_data() -> bool {
    !list_directory(format!("{}/member/wal", paths::ETCD_DATA)).is_empty()
}
