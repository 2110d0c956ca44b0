//! Records what the pool's settings have changed on this machine, so that a setting which leaves the spec can be
//! undone.
//!
//! Each change is recorded before it is made.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result};
use keelyard_model::node_files::paths;
use keelyard_protocol::files::parse_versioned;
use serde::{Deserialize, Serialize};

use super::disk::Disk;
use super::files::SECRET;
use super::gate::Permit;
use super::packages::{InstalledByPool, PackageManager};
use super::{modules, sysctl};

const VERSION: u32 = 1;

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolRecord {
    version: u32,
    /// The owner of the pre-existing file at each path. The journal has that file's content and mode.
    pub files: BTreeMap<String, Option<FileOwner>>,
    pub packages: InstalledByPool,
    /// The kernel modules that were not loaded before.
    pub modules: BTreeSet<String>,
    /// The sysctls, by their path below `/proc/sys`.
    pub sysctls: BTreeMap<String, SysctlRecord>,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct FileOwner {
    user: u32,
    group: u32,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SysctlRecord {
    /// The value before the pool set it, unless it cannot be read.
    pub former: Option<String>,
    /// The value that was written. It is `None` until the kernel has accepted one.
    pub written: Option<String>,
    /// How the kernel spells the written value, such as `1-3` for `1,2,3`.
    pub read_back: Option<String>,
}

impl FileOwner {
    pub fn of(path: &str) -> Option<Self> {
        let metadata = fs_err::symlink_metadata(path).ok()?;
        Some(Self { user: metadata.uid(), group: metadata.gid() })
    }
}

impl PoolRecord {
    pub fn read(disk: &Disk) -> Result<Self> {
        let Some(json) = disk.read(paths::POOL_RECORD)? else {
            return Ok(Self { version: VERSION, ..Self::default() });
        };
        parse_versioned(&json, VERSION).with_context(|| format!("cannot read {}", paths::POOL_RECORD))
    }

    pub fn save(&self, disk: &mut Disk) -> Result<()> {
        disk.put(paths::POOL_RECORD, serde_json::to_vec_pretty(self)?, SECRET).map(drop)
    }

    /// Restores what was at `path` before the pool's file. From then on keelyard no longer manages the path.
    pub fn restore_file(&mut self, permit: Permit, disk: &mut Disk, path: &str) -> Result<()> {
        if disk.journal.has_entry(path) {
            disk.journal.undo_files(permit, |known| known == Path::new(path))?;
            if let Some(Some(FileOwner { user, group })) = self.files.get(path)
                && Path::new(path).symlink_metadata().is_ok()
            {
                fs_err::os::unix::fs::lchown(path, Some(*user), Some(*group))?;
            }
            disk.journal.forget(permit, Path::new(path))?;
        }
        self.files.remove(path);
        self.save(disk)
    }
}

/// Does the part of a reset that the journal cannot do. The journal restores the sysctls.
pub fn undo(permit: Permit, disk: &mut Disk) -> Result<()> {
    let mut record = PoolRecord::read(disk)?;
    if !record.packages.is_empty() {
        PackageManager::detect()?.remove_unwanted(permit, &mut record.packages, &[])?;
        record.save(disk)?;
    }
    for module in &record.modules {
        modules::unload_if_unused(permit, module);
    }
    for path in Vec::from_iter(record.files.keys().cloned()) {
        record.restore_file(permit, disk, &path)?;
    }
    Ok(())
}

/// Runs before each start of kubelet. A container's systemd sets no sysctl, and some exist only once a module is
/// loaded.
pub fn reapply_sysctls(permit: Permit, disk: &Disk) -> Result<()> {
    for (path, setting) in PoolRecord::read(disk)?.sysctls {
        if let Some(value) = &setting.written
            && sysctl::read(&path) != setting.read_back
            && let Err(error) = sysctl::write(permit, &path, value)
        {
            // The next plan shows the difference. Failing here would keep kubelet from starting.
            eprintln!("{error:#}");
        }
    }
    Ok(())
}
