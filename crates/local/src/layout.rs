//! Where a cluster's files are, and what its parts are called. Every name carries the cluster's id.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::files;

/// The directory of runtime state, which is meaningless after a reboot.
pub const RUN: &str = "/run/keelyard";
pub const NAMESPACES: &str = "/run/netns";
const BACKUPS: &str = "backups";
const DATA_LINK: &str = "data";
/// With the id, this keeps a directory's name under the limit of 255 bytes.
const MAX_NAME_LENGTH: usize = 200;

/// The directory that holds the disks of all local clusters.
#[derive(Clone, Debug)]
pub struct DataDir(pub PathBuf);

impl DataDir {
    pub fn from_env() -> Result<Self> {
        let configured = std::env::var_os("KEELYARD_DATA").filter(|value| !value.is_empty());
        Self::at(configured.unwrap_or_else(|| "/var/lib/keelyard".into()))
    }

    pub fn at(directory: impl AsRef<Path>) -> Result<Self> {
        let directory = std::path::absolute(directory).context("KEELYARD_DATA is not a usable path")?;
        ensure!(
            directory.to_str().is_some(),
            "{} is not UTF-8: set KEELYARD_DATA to another directory",
            directory.display()
        );
        Ok(Self(directory))
    }

    pub fn clusters(&self) -> PathBuf {
        self.0.join("clusters")
    }

    /// The backup directory is keyed by name and not by id, so that a new cluster of the same name can be restored from
    /// it.
    pub fn backups(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        Ok(self.0.join(BACKUPS).join(name))
    }

    /// The image cache keeps the directory name that the first release gave it.
    pub fn image_cache(&self) -> PathBuf {
        self.0.join("seeds")
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub data: DataDir,
    pub id: String,
    pub name: String,
    pub directory: PathBuf,
    pub run: PathBuf,
}

impl Layout {
    pub fn new(data: DataDir, name: &str, id: &str) -> Result<Self> {
        // Cleanup deletes the paths that are built from the id and the name, so neither may escape its directory.
        let is_id = id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_id, "{id:?} is not a cluster's id of twelve hexadecimal digits");
        check_name(name)?;
        let run = Path::new(RUN).join(id);
        // sudo drops KEELYARD_DATA, and running nodes must not be mistaken for lost ones and recreated.
        let data = std::fs::read_link(run.join(DATA_LINK)).ok().filter(|used| used.is_dir()).map_or(data, DataDir);
        let directory = data.clusters().join(format!("{name:.MAX_NAME_LENGTH$}-{id}"));
        Ok(Self { data, id: id.to_owned(), name: name.to_owned(), directory, run })
    }

    /// Until the next reboot, later runs use this data directory, whichever they are given.
    pub fn record_data_dir(&self) -> Result<()> {
        let link = self.run.join(DATA_LINK);
        if std::fs::read_link(&link).ok().as_ref() != Some(&self.data.0) {
            files::remove(&link)?;
            fs_err::os::unix::fs::symlink(&self.data.0, link)?;
        }
        Ok(())
    }

    /// The name of the switch's namespace and of the cluster's cgroup.
    pub fn tag(&self) -> String {
        format!("keelyard-{}", self.id)
    }

    /// The machine's end of its link to the switch.
    pub fn link(&self) -> String {
        format!("ky{}", self.id)
    }

    pub fn claim(&self) -> PathBuf {
        self.directory.join(CLAIM)
    }

    pub fn user_dir(&self) -> PathBuf {
        self.directory.join("user")
    }

    pub fn backups(&self) -> PathBuf {
        self.data.0.join(BACKUPS).join(&self.name)
    }

    pub fn runc_root(&self) -> PathBuf {
        self.run.join("runc")
    }

    pub fn disks(&self) -> PathBuf {
        self.directory.join("nodes")
    }

    /// The nodes that have a disk, even an incomplete one.
    pub fn nodes(&self) -> Vec<NodeLayout> {
        files::names(&self.disks()).iter().filter_map(|name| self.node(name).ok()).collect()
    }

    pub fn node(&self, name: &str) -> Result<NodeLayout> {
        check_name(name)?;
        Ok(NodeLayout {
            name: name.to_owned(),
            disk: self.disks().join(name),
            run: self.run.join("nodes").join(name),
            namespace: format!("{}-{name}", self.tag()),
            cgroup: format!("{}/{name}", self.tag()),
            runc_root: self.runc_root(),
        })
    }
}

/// The file in a cluster's directory that holds its address range.
pub const CLAIM: &str = "cluster.json";

#[derive(Clone, Debug)]
pub struct NodeLayout {
    pub name: String,
    pub disk: PathBuf,
    /// runc's bundle, and the record of the current boot.
    pub run: PathBuf,
    pub namespace: String,
    pub cgroup: String,
    pub runc_root: PathBuf,
}

fn check_name(name: &str) -> Result<()> {
    let is_plain = name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-".contains(&byte));
    ensure!(is_plain && name.starts_with(char::is_alphanumeric), "{name:?} is not a DNS name");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn layout(name: &str, id: &str) -> Result<Layout> {
        Layout::new(DataDir::at("/data")?, name, id)
    }

    #[test]
    fn names_fit_the_kernels_limits() {
        let layout = layout(&"a".repeat(253), "0123456789ab").unwrap();
        assert!(layout.link().len() <= 15 && layout.directory.file_name().unwrap().len() <= 255);
        assert!(layout.directory.to_str().unwrap().ends_with("a-0123456789ab"));
    }

    #[test]
    fn no_name_escapes_its_directory() {
        for id in ["", "0123", "../456789abc"] {
            assert!(layout("demo", id).is_err(), "{id}");
        }
        for name in ["", "..", "a/b", "a b", "a\nb"] {
            assert!(layout(name, "0123456789ab").is_err(), "{name}");
            assert!(layout("demo", "0123456789ab").unwrap().node(name).is_err(), "{name}");
        }
    }
}
