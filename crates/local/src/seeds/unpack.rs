//! Fills a seed, and clones one.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use super::recipe::{Recipe, Record};
use crate::host::files::{self, CLOSED};
use crate::host::lock::Lock;
use crate::host::{mounts, tool};

const CONTENT: &str = "io.containerd.content.v1.content";
/// The folders with a database, which containerd writes in place. It changes no other file that is there.
const DATABASES: [(&str, &str); 2] =
    [("io.containerd.metadata.v1.bolt", "meta.db"), ("io.containerd.snapshotter.v1.overlayfs", "metadata.db")];

/// Fills the folder `seed`, and returns when all of it is on disk.
pub fn build(lock: &Lock, root: &Path, recipe: &Recipe, parent: Option<(&Record, PathBuf)>, seed: &Path) -> Result<()> {
    mounts::remove_folder(seed)?;
    files::folder(&seed.join("root"), CLOSED)?;
    match &parent {
        Some((_, folder)) => clone(lock, folder, &seed.join("containerd"))?,
        None => files::folder(&seed.join("containerd"), CLOSED)?,
    }
    // If keelyard dies, the signal ends the PID namespace, and with it containerd and every mount.
    let mut command = tool::command("setpriv");
    command.args(["--pdeathsig", "KILL", "unshare", "--mount", "--net", "--pid", "--fork", "--kill-child"]);
    command.args(["sh", "-c", include_str!("unpack.sh"), "sh"]).args([root, &recipe.containerd.path, &recipe.ctr.path]);
    for image in recipe.images.iter().filter(|image| !parent.as_ref().is_some_and(|(has, _)| has.holds(image))) {
        command.arg(&image.reference).arg(&image.archive.path);
    }
    tool::run(command.current_dir(seed), lock, "").context("cannot unpack the images")?;
    rustix::fs::syncfs(fs_err::File::open(seed)?.file()).context("cannot write the images to disk")
}

/// Makes `to` a containerd root that shares the seed's files, and so also their place in memory.
pub fn clone(lock: &Lock, seed: &Path, to: &Path) -> Result<()> {
    files::folder(to, 0o711)?;
    let (from, folders) = (seed.join("containerd"), DATABASES.map(|(folder, _)| folder));
    // cp keeps the owners, whiteouts and extended attributes that layers are made of.
    let mut command = tool::command("cp");
    tool::run(command.args(["--archive", "--link", CONTENT]).args(folders).arg(to).current_dir(&from), lock, "")?;
    for (folder, file) in DATABASES {
        let copy = to.join(folder).join(file);
        files::remove(&copy)?;
        fs_err::copy(from.join(folder).join(file), &copy)?;
        fs_err::File::open(&copy)?.sync_data()?;
    }
    Ok(())
}
