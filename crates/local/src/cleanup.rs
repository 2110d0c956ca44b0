//! Removes a node or a cluster by the id that its parts carry. It does not rely on any record being complete.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::host::lock::FileLock;
use crate::host::{cgroups, files, in_parallel, mounts};
use crate::layout::{Layout, NAMESPACES};
use crate::network::{namespace, ports, uplink};
use crate::node::{container, disk};
use crate::preflight;

/// Takes the lock on the cluster's machines. The children of a killed run may still hold it.
pub fn lock(layout: &Layout) -> Result<FileLock> {
    ensure!(preflight::is_root(), preflight::NOT_ROOT);
    FileLock::exclusive(&layout.run.join("lock"))
}

pub fn node(layout: &Layout, lock: &FileLock, name: &str) -> Result<()> {
    let node = layout.node(name)?;
    container::stop(layout, lock, &node, disk::address(&node).ok().flatten())?;
    disk::remove(&node)
}

/// Leaves the cluster as a reboot of the machine would: only its files stay.
pub fn stop_all(layout: &Layout, lock: &FileLock) -> Result<()> {
    in_parallel(&layout.nodes(), container::kill)?;
    uplink::stop(layout)?;
    ports::stop(layout)?;
    namespace::remove_link(lock, &layout.link())?;
    cgroups::remove(&layout.tag())?;
    // The other links, and the nodes' nftables tables, go with their namespaces.
    for name in files::names(Path::new(NAMESPACES)).iter().filter(|name| name.starts_with(&layout.tag())) {
        namespace::remove(name)?;
    }
    Ok(())
}

pub fn cluster(layout: &Layout) -> Result<()> {
    let lock = lock(layout)?;
    stop_all(layout, &lock)?;
    in_parallel(&layout.nodes(), disk::remove)?;
    mounts::remove_dir_all(&layout.directory)?;
    mounts::remove_dir_all(&layout.run)?;
    // The backup directory is removed only if it is empty.
    let _ = std::fs::remove_dir(layout.backups());
    Ok(())
}
