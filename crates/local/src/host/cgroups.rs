//! The cgroups that hold a cluster's processes, on cgroup v1 or v2. A cgroup is named by its path below the root.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use anyhow::Result;

use super::mounts::{self, MountInfo};
use super::{files, processes, wait_until};

const ROOT: &str = "/sys/fs/cgroup";

pub fn is_v2() -> bool {
    Path::new(ROOT).join("cgroup.controllers").exists()
}

fn hierarchies() -> Result<Vec<MountInfo>> {
    let is_hierarchy = |mount: &MountInfo| mount.kind.starts_with("cgroup") && mount.path.starts_with(ROOT);
    Ok(mounts::all()?.into_iter().filter(is_hierarchy).collect())
}

/// The controllers that nodes can get.
pub fn controllers() -> Result<Vec<String>> {
    let lists = if is_v2() {
        vec![fs_err::read_to_string(Path::new(ROOT).join("cgroup.controllers"))?]
    } else {
        hierarchies()?.into_iter().map(|mount| mount.options).collect()
    };
    Ok(lists.iter().flat_map(|list| list.split([' ', ',', '\n'])).map(str::to_owned).collect())
}

pub fn are_writable() -> Result<bool> {
    let cgroup_mounts = hierarchies()?;
    let is_writable = |mount: &MountInfo| rustix::fs::access(&mount.path, rustix::fs::Access::WRITE_OK).is_ok();
    Ok(!cgroup_mounts.is_empty() && cgroup_mounts.iter().all(is_writable))
}

/// Moves a process out of its login session or service, which systemd may terminate as a whole.
pub fn adopt(group: &str, pid: u32) -> Result<()> {
    for mount in hierarchies()? {
        if mount.kind == "cgroup2" || mount.options.contains("name=systemd") {
            let directory = mount.path.join(group);
            files::create_dir(&directory, files::PUBLIC_DIR)?;
            fs_err::write(directory.join("cgroup.procs"), pid.to_string())?;
        }
    }
    Ok(())
}

/// Kills every process in the group and below it, and removes them all.
pub fn remove(group: &str) -> Result<()> {
    let roots: Vec<_> = hierarchies()?.iter().map(|mount| mount.path.join(group)).collect();
    wait_until(&format!("the processes in the cgroup {group} to exit"), 120, || {
        let directories: Vec<_> = roots.iter().flat_map(|top| deepest_first(top)).collect();
        directories.iter().rev().for_each(|directory| kill_processes(directory));
        let mut is_gone = true;
        for directory in directories {
            match fs_err::remove_dir(directory) {
                Err(error) if error.kind() == ErrorKind::ResourceBusy => is_gone = false,
                Err(error) if error.kind() != ErrorKind::NotFound => return Err(error.into()),
                _ => {}
            }
        }
        Ok(is_gone)
    })
}

fn deepest_first(directory: &Path) -> Vec<PathBuf> {
    let Ok(entries) = directory.read_dir() else { return Vec::new() };
    let children = entries.flatten().filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()));
    children.flat_map(|entry| deepest_first(&entry.path())).chain([directory.to_owned()]).collect()
}

fn kill_processes(directory: &Path) {
    let pids = std::fs::read_to_string(directory.join("cgroup.procs")).unwrap_or_default();
    pids.lines().filter_map(|pid| pid.parse().ok()).for_each(processes::kill);
    // On cgroup v1, a frozen process does not act on SIGKILL until it is thawed.
    let freezer = directory.join("freezer.state");
    if !pids.is_empty() && freezer.exists() {
        let _ = std::fs::write(freezer, "THAWED");
    }
}
