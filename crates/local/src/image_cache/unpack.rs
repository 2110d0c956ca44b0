//! Builds an entry of the image cache, and clones one for a node.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::recipe::{EntryRecord, Recipe};
use crate::host::files::{self, PRIVATE_DIR};
use crate::host::lock::FileLock;
use crate::host::{mounts, tool};

const CONTENT: &str = "io.containerd.content.v1.content";
/// The directories with a database, which containerd writes in place. It changes no other file that is there.
const DATABASES: [(&str, &str); 2] =
    [("io.containerd.metadata.v1.bolt", "meta.db"), ("io.containerd.snapshotter.v1.overlayfs", "metadata.db")];

/// Fills the directory `entry`, and returns when all of it is on disk.
pub fn build(
    lock: &FileLock,
    root: &Path,
    recipe: &Recipe,
    parent: Option<(&EntryRecord, PathBuf)>,
    entry: &Path,
) -> Result<()> {
    mounts::remove_dir_all(entry)?;
    files::create_dir(&entry.join("root"), PRIVATE_DIR)?;
    match &parent {
        Some((_, directory)) => clone(lock, directory, &entry.join("containerd"))?,
        None => files::create_dir(&entry.join("containerd"), PRIVATE_DIR)?,
    }
    // If keelyard dies, the signal terminates the PID namespace, and with it containerd and every mount.
    let mut command = tool::command("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]);
    command.args(["sh", "-c", include_str!("unpack.sh"), "sh"]).args([root, &recipe.containerd.path, &recipe.ctr.path]);
    let is_in_parent = |image| parent.as_ref().is_some_and(|(record, _)| record.contains(image));
    for image in recipe.images.iter().copied().filter(|image| !is_in_parent(*image)) {
        command.arg(&image.reference).arg(&image.archive.path);
    }
    tool::run(command.current_dir(entry), lock, "").context("cannot unpack the images")?;
    rustix::fs::syncfs(fs_err::File::open(entry)?.file()).context("cannot write the images to disk")
}

/// Makes `to` a containerd root that shares the entry's files, and so also their page cache.
pub fn clone(lock: &FileLock, entry: &Path, to: &Path) -> Result<()> {
    files::create_dir(to, 0o711)?;
    let from = entry.join("containerd");
    let directories = DATABASES.map(|(directory, _)| directory);
    // cp keeps the owners, whiteouts and extended attributes that layers are made of.
    let mut command = tool::command("cp");
    tool::run(command.args(["--archive", "--link", CONTENT]).args(directories).arg(to).current_dir(&from), lock, "")?;
    for (directory, file) in DATABASES {
        let copy = to.join(directory).join(file);
        files::remove(&copy)?;
        fs_err::copy(from.join(directory).join(file), &copy)?;
        fs_err::File::open(&copy)?.sync_data()?;
    }
    Ok(())
}
