//! What a node keeps while it is stopped: its changes to the shared root, and its data folders.

use std::net::Ipv4Addr;
use std::path::{Path, PathBuf};

use anyhow::Result;
use fs_err::os::unix::fs::symlink;
use keelyard_model::node_files::paths;
use keelyard_provider::Contents;
use serde::{Deserialize, Serialize};

use crate::host::files::{self, CLOSED, OPEN};
use crate::host::lock::Lock;
use crate::host::mounts;
use crate::layout::{Layout, NodeLayout};
use crate::seeds::Seeds;

/// Folders of the disk, and where the node sees them. overlayfs cannot stack on itself, nor share files by hard link.
pub const BOUND: [(&str, &str); 3] =
    [("opt", "/opt"), ("containerd", "/var/lib/containerd"), ("kubelet", paths::KUBELET_DATA)];

/// What a node has no use for. Each would cost time at boot, and a generator also at every `daemon-reload`.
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

/// Written last, so a disk that has it is whole.
#[derive(Serialize, Deserialize)]
struct Record {
    address: Ipv4Addr,
}

fn record(node: &NodeLayout) -> PathBuf {
    node.disk.join("node.json")
}

/// `None` unless the disk is whole.
pub fn address(node: &NodeLayout) -> Result<Option<Ipv4Addr>> {
    Ok(files::load::<Record>(&record(node))?.map(|record| record.address))
}

pub fn store(node: &NodeLayout) -> PathBuf {
    node.disk.join(paths::STORE.trim_start_matches('/'))
}

pub fn resolv_conf(node: &NodeLayout) -> PathBuf {
    node.disk.join("resolv.conf")
}

/// What a new disk is filled from.
pub struct Filling<'a> {
    pub root: &'a Path,
    pub seeds: &'a Seeds,
    pub contents: &'a Contents,
}

pub fn make(layout: &Layout, lock: &Lock, node: &NodeLayout, address: Ipv4Addr, from: &Filling) -> Result<()> {
    remove(node)?;
    // Closed, since nodes hold keys and setuid programs.
    files::folder(&layout.disks(), CLOSED)?;
    for folder in ["root", "work", "kubelet", "upper/etc/systemd/system", "upper/etc/systemd/system-generators"] {
        files::folder(&node.disk.join(folder), OPEN)?;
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

    files::folder(&store(node), OPEN)?;
    for program in from.contents.programs.values() {
        from.seeds.link_program(program, &store(node).join(&program.sha256))?;
    }
    from.seeds.clone_images(lock, from.contents, &node.disk.join("containerd"))?;
    set_root(node, from.root)?;
    files::save(&record(node), &Record { address })
}

/// Whether the root that the node was made on is still in its cache.
pub fn has_root(node: &NodeLayout) -> bool {
    node.disk.join("lower").is_dir()
}

pub fn set_root(node: &NodeLayout, root: &Path) -> Result<()> {
    files::remove(&node.disk.join("lower"))?;
    Ok(symlink(root, node.disk.join("lower"))?)
}

pub fn remove(node: &NodeLayout) -> Result<()> {
    // First, so that half a disk never passes for a whole one.
    files::remove(&record(node))?;
    mounts::remove_folder(&node.disk)
}
