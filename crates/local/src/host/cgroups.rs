//! The cgroups that hold a cluster's processes, in either version. A group is named by its path below the root.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::mounts::{self, Mount};
use super::{files, processes, wait_until};

const ROOT: &str = "/sys/fs/cgroup";

pub fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn hierarchies() -> Result<Vec<Mount>> {
    let is_hierarchy = |mount: &Mount| mount.kind.starts_with("cgroup") && mount.path.starts_with(ROOT);
    Ok(mounts::all()?.into_iter().filter(is_hierarchy).collect())
}

/// The controllers that nodes can get.
pub fn controllers() -> Result<Vec<String>> {
    let lists = match is_v2() {
        true => vec![fs_err::read_to_string(Path::new(ROOT).join("cgroup.controllers"))?],
        false => hierarchies()?.into_iter().map(|mount| mount.options).collect(),
    };
    Ok(lists.iter().flat_map(|list| list.split([' ', ',', '\n'])).map(str::to_owned).collect())
}

pub fn are_writable() -> Result<bool> {
    let found = hierarchies()?;
    let is_writable = |mount: &Mount| rustix::fs::access(&mount.path, rustix::fs::Access::WRITE_OK).is_ok();
    Ok(!found.is_empty() && found.iter().all(is_writable))
}

/// Moves a process out of its login session or service, which systemd may end as a whole.
pub fn adopt(group: &str, pid: u32) -> Result<()> {
    for mount in hierarchies()? {
        if mount.kind == "cgroup2" || mount.options.contains("name=systemd") {
            let folder = mount.path.join(group);
            files::folder(&folder, files::OPEN)?;
            fs_err::write(folder.join("cgroup.procs"), pid.to_string())?;
        }
    }
    Ok(())
}

/// Kills every process in the group and below it, and removes them all.
pub fn remove(group: &str) -> Result<()> {
    let tops: Vec<_> = hierarchies()?.iter().map(|mount| mount.path.join(group)).collect();
    wait_until(&format!("the processes in the cgroup {group} ended"), 120, || {
        let folders: Vec<_> = tops.iter().flat_map(|top| deepest_first(top)).collect();
        folders.iter().rev().for_each(|folder| kill_members(folder));
        let mut is_gone = true;
        for folder in folders {
            match fs_err::remove_dir(folder) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => is_gone = false,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(is_gone)
    })
}

fn deepest_first(folder: &Path) -> Vec<PathBuf> {
    let Ok(entries) = folder.read_dir() else { return Vec::new() };
    let inner = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    inner.flat_map(|entry| deepest_first(&entry.path())).chain([folder.to_owned()]).collect()
}

fn kill_members(folder: &Path) {
    let members = std::fs::read_to_string(folder.join("cgroup.procs")).unwrap_or_default();
    members.lines().filter_map(|pid| pid.parse().ok()).for_each(processes::kill);
    // In version 1, a frozen process does not even die.
    let freezer = folder.join("freezer.state");
    if !members.is_empty() && freezer.exists() {
        let _ = std::fs::write(freezer, "THAWED");
    }
}
