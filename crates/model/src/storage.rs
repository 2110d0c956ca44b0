//! The names on which the agent that creates local volumes and the commands that wipe nodes agree.

use crate::node_files::paths;

pub const CLASS: &str = "local";
pub const PROVISIONER: &str = "keelyard.io/local";
/// On a PersistentVolume, this label names the node whose agent manages the volume.
pub const NODE_LABEL: &str = "keelyard.io/node";
/// Keeps a PersistentVolume until the agent has carried out its reclaim policy.
pub const FINALIZER: &str = "keelyard.io/reclaim";
/// The label of a Node by which a volume's node affinity selects it.
pub const HOSTNAME_LABEL: &str = "kubernetes.io/hostname";

/// The name of a directory that lies directly in [`paths::VOLUMES`]. It is validated, so it cannot point anywhere else.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct VolumeDirectoryName(String);

impl VolumeDirectoryName {
    pub fn named(name: &str) -> Option<Self> {
        let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
        let is_valid = name.starts_with(|first: char| first.is_ascii_alphanumeric()) && name.bytes().all(is_plain);
        is_valid.then(|| Self(name.to_owned()))
    }

    /// Parses a PersistentVolume's `spec.local.path`.
    pub fn at(path: &str) -> Option<Self> {
        Self::named(path.strip_prefix(paths::VOLUMES)?.strip_prefix('/')?)
    }

    pub fn name(&self) -> &str {
        &self.0
    }

    /// The directory's path on the node.
    pub fn path(&self) -> String {
        format!("{}/{}", paths::VOLUMES, self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_path_directly_below_the_volumes_is_a_directory() {
        let below = |rest: &str| VolumeDirectoryName::at(&format!("{}{rest}", paths::VOLUMES));
        assert_eq!(below("/pvc-1").unwrap().path(), "/var/lib/keelyard-volumes/pvc-1");
        for rest in ["", "/", "/.", "/..", "/../etcd", "/pvc-1/..", "/pvc-1/data", "//etc", "-other/pvc-1", "/a\0"] {
            assert_eq!(below(rest), None, "{rest}");
        }
        assert_eq!(VolumeDirectoryName::at("/etc"), None);
    }
}
