//! What a node keeps while it is stopped: its changes to the shared root, and its data directories.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::os::unix::fs::symlink;
use keelyard_model::node_files::paths;
use keelyard_provider::NodePreload;
use serde::{Deserialize, Serialize};

use crate::host::files::{self, PRIVATE_DIR, PUBLIC_DIR};
use crate::host::lock::FileLock;
use crate::host::mounts;
use crate::image_cache::ImageCache;
use crate::layout::{Layout, NodeLayout};

/// The directories of the disk that are bind-mounted into the node, with their mount points. They bypass the overlay,
/// since overlayfs can neither be nested nor share files by hard link.
pub const BIND_MOUNTS: [(&str, &str); 3] =
    [("opt", "/opt"), ("containerd", "/var/lib/containerd"), ("kubelet", paths::KUBELET_DATA)];

/// Units that a node does not need and that would slow its boot. All generators are masked too, since they also slow
/// every `daemon-reload`.
const MASKED_UNITS: [&str; 7] = [
    "systemd-machine-id-commit.service",
    "systemd-remount-fs.service",
    "systemd-tmpfiles-setup-dev-early.service",
    "systemd-tmpfiles-setup-dev.service",
    "systemd-update-done.service",
    "systemd-ask-password-console.path",
    "systemd-ask-password-wall.path",
];
const GENERATORS: &str = "usr/lib/systemd/system-generators";

/// The record is written last, so a disk that has it is complete.
#[derive(Serialize, Deserialize)]
struct DiskRecord {
    address: Ipv4Addr,
}

fn record(node: &NodeLayout) -> PathBuf {
    node.disk.join("node.json")
}

/// Returns `None` unless the disk is complete.
pub fn address(node: &NodeLayout) -> Result<Option<Ipv4Addr>> {
    Ok(files::load::<DiskRecord>(&record(node))?.map(|record| record.address))
}

pub fn store(node: &NodeLayout) -> PathBuf {
    node.disk.join(paths::STORE.trim_start_matches('/'))
}

pub fn resolv_conf(node: &NodeLayout) -> PathBuf {
    node.disk.join("resolv.conf")
}

/// What a new disk is filled from.
pub struct DiskSources<'a> {
    pub root: &'a Path,
    pub image_cache: &'a ImageCache,
    pub contents: &'a NodePreload,
}

pub fn create(
    layout: &Layout,
    lock: &FileLock,
    node: &NodeLayout,
    address: Ipv4Addr,
    from: &DiskSources,
) -> Result<()> {
    remove(node)?;
    // The directory is private, since nodes hold keys and setuid binaries.
    files::create_dir(&layout.disks(), PRIVATE_DIR)?;
    for directory in ["root", "work", "kubelet", "upper/etc/systemd/system", "upper/etc/systemd/system-generators"] {
        files::create_dir(&node.disk.join(directory), PUBLIC_DIR)?;
    }
    let etc = node.disk.join("upper/etc");
    for unit in MASKED_UNITS {
        symlink("/dev/null", etc.join("systemd/system").join(unit))?;
    }
    for generator in files::names(&from.root.join(GENERATORS)) {
        symlink("/dev/null", etc.join("systemd/system-generators").join(generator))?;
    }
    let name = &node.name;
    let machine_id = fs_err::read_to_string("/proc/sys/kernel/random/uuid")?.replace('-', "");
    let hosts = format!("127.0.0.1 localhost\n::1 localhost ip6-localhost ip6-loopback\n{address} {name}\n");
    for (file, text) in [("machine-id", machine_id), ("hostname", format!("{name}\n")), ("hosts", hosts)] {
        keelyard_engine::write_atomically(etc.join(file), text, 0o644)?;
    }

    files::create_dir(&store(node), PUBLIC_DIR)?;
    for binary in from.contents.binaries.values() {
        from.image_cache.link_binary(binary, &store(node).join(&binary.sha256))?;
    }
    from.image_cache.clone_images(lock, from.contents, &node.disk.join("containerd"))?;
    set_root(node, from.root)?;
    files::save(&record(node), &DiskRecord { address })
}

/// Whether the root that the node was created on is still in its cache.
pub fn has_root(node: &NodeLayout) -> bool {
    node.disk.join("lower").is_dir()
}

pub fn set_root(node: &NodeLayout, root: &Path) -> Result<()> {
    files::remove(&node.disk.join("lower"))?;
    Ok(symlink(root, node.disk.join("lower"))?)
}

pub fn remove(node: &NodeLayout) -> Result<()> {
    // Remove the record first, so that a partly deleted disk never passes for a complete one.
    files::remove(&record(node))?;
    mounts::remove_dir_all(&node.disk)
}
