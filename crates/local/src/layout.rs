//! Where a cluster's files are, and what its parts are called. Every name carries the cluster's id.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};

use crate::host::files;

/// What means nothing after a reboot.
pub const RUN: &str = "/run/keelyard";
pub const NAMESPACES: &str = "/run/netns";
const BACKUPS: &str = "backups";
const DATA_LINK: &str = "data";
/// With the id, this keeps a folder's name under the limit of 255 bytes.
const LONGEST_NAME: usize = 200;

/// The folder that holds the disks of all local clusters.
#[derive(Clone, Debug)]
pub struct Data(pub PathBuf);

impl Data {
    pub fn from_env() -> Result<Self> {
        let given = std::env::var_os("KEELYARD_DATA").filter(|value| !value.is_empty());
        Self::at(given.unwrap_or_else(|| "/var/lib/keelyard".into()))
    }

    pub fn at(folder: impl AsRef<Path>) -> Result<Self> {
        let folder = std::path::absolute(folder).context("KEELYARD_DATA is not a usable path")?;
        ensure!(folder.to_str().is_some(), "{} is not UTF-8: set KEELYARD_DATA to another folder", folder.display());
        Ok(Self(folder))
    }

    pub fn clusters(&self) -> PathBuf {
        self.0.join("clusters")
    }

    /// By name alone, so that a new cluster of the same name can be restored from it.
    pub fn backups(&self, name: &str) -> Result<PathBuf> {
        check_name(name)?;
        Ok(self.0.join(BACKUPS).join(name))
    }

    pub fn seeds(&self) -> PathBuf {
        self.0.join("seeds")
    }
}

#[derive(Clone, Debug)]
pub struct Layout {
    pub data: Data,
    pub id: String,
    pub name: String,
    pub folder: PathBuf,
    pub run: PathBuf,
}

impl Layout {
    pub fn new(data: Data, name: &str, id: &str) -> Result<Self> {
        // Sweeping goes by these two, so neither may lead anywhere else.
        let is_id = id.len() == 12 && id.bytes().all(|byte| byte.is_ascii_hexdigit());
        ensure!(is_id, "{id:?} is not a cluster's id of twelve hexadecimal digits");
        check_name(name)?;
        let run = Path::new(RUN).join(id);
        // sudo drops KEELYARD_DATA, and running nodes must not be taken for lost and made anew.
        let data = std::fs::read_link(run.join(DATA_LINK)).ok().filter(|used| used.is_dir()).map_or(data, Data);
        let folder = data.clusters().join(format!("{name:.LONGEST_NAME$}-{id}"));
        Ok(Self { data, id: id.to_owned(), name: name.to_owned(), folder, run })
    }

    /// Until the next reboot, later runs use this data folder, whichever they are given.
    pub fn remember_data(&self) -> Result<()> {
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
        self.folder.join(CLAIM)
    }

    pub fn user_folder(&self) -> PathBuf {
        self.folder.join("user")
    }

    pub fn backups(&self) -> PathBuf {
        self.data.0.join(BACKUPS).join(&self.name)
    }

    pub fn runc_root(&self) -> PathBuf {
        self.run.join("runc")
    }

    pub fn disks(&self) -> PathBuf {
        self.folder.join("nodes")
    }

    /// The nodes that have a disk, even a half-made one.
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

/// The file in a cluster's folder that holds its address range.
pub const CLAIM: &str = "cluster.json";

#[derive(Clone, Debug)]
pub struct NodeLayout {
    pub name: String,
    pub disk: PathBuf,
    /// runc's bundle, and the record of the present boot.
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
        Layout::new(Data::at("/data")?, name, id)
    }

    #[test]
    fn names_fit_the_kernels_limits() {
        let layout = layout(&"a".repeat(253), "0123456789ab").unwrap();
        assert!(layout.link().len() <= 15 && layout.folder.file_name().unwrap().len() <= 255);
        assert!(layout.folder.to_str().unwrap().ends_with("a-0123456789ab"));
    }

    #[test]
    fn no_name_leads_out_of_its_folder() {
        for id in ["", "0123", "../456789abc"] {
            assert!(layout("demo", id).is_err(), "{id}");
        }
        for name in ["", "..", "a/b", "a b", "a\nb"] {
            assert!(layout(name, "0123456789ab").is_err(), "{name}");
            assert!(layout("demo", "0123456789ab").unwrap().node(name).is_err(), "{name}");
        }
    }
}
