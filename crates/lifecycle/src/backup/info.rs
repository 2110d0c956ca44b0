//! Describes one backup, and recognises backups by their paths.

use jiff::Timestamp;
use keelyard_protocol::backup::created_at;
use serde::Serialize;

/// One line of `backup list`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct BackupInfo {
    pub name: String,
    pub created: Timestamp,
    pub bytes: u64,
    /// A path or a bucket's URL.
    pub location: String,
    /// The node that the path is on. It is `None` for this machine and for a bucket.
    pub node: Option<String>,
}

impl BackupInfo {
    /// Returns `None` unless the location ends in `<cluster>-<id>/<time>.kybackup`.
    /// The id may be that of a former cluster.
    pub(super) fn at(location: &str, bytes: u64, node: Option<&str>, cluster: &str) -> Option<Self> {
        let (directory, name) = directory_and_name(location);
        if !is_directory_of(cluster, directory?) {
            return None;
        }
        Some(Self {
            name: name.to_owned(),
            created: created_at(name)?,
            bytes,
            location: location.to_owned(),
            node: node.map(str::to_owned),
        })
    }

    /// The location with its node, as in `control-1:/var/backups/…`.
    pub fn place(&self) -> String {
        match &self.node {
            Some(node) => format!("{node}:{}", self.location),
            None => self.location.clone(),
        }
    }
}

pub(super) fn directory_and_name(location: &str) -> (Option<&str>, &str) {
    match location.rsplit_once('/') {
        Some((directories, name)) => (directories.rsplit('/').next(), name),
        None => (None, location),
    }
}

pub(super) fn is_directory_of(cluster: &str, directory: &str) -> bool {
    let is_id = |id: &str| id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    directory.rsplit_once('-').is_some_and(|(name, id)| name == cluster && is_id(id))
}
