//! Removes a node or a cluster by the id that its parts carry, trusting no record to be whole.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::host::lock::Lock;
use crate::host::{cgroups, files, in_parallel, mounts};
use crate::layout::{Layout, NAMESPACES};
use crate::network::{namespace, ports, uplink};
use crate::node::{container, disk};
use crate::preflight;

/// Waits for whoever changes the cluster's machines, which may be the children of a run that was killed.
pub fn lock(layout: &Layout) -> Result<Lock> {
    ensure!(preflight::is_root(), preflight::NOT_ROOT);
    Lock::exclusive(&layout.run.join("lock"))
}

pub fn node(layout: &Layout, lock: &Lock, name: &str) -> Result<()> {
    let node = layout.node(name)?;
    container::stop(layout, lock, &node, disk::address(&node).ok().flatten())?;
    disk::remove(&node)
}

/// Leaves the cluster as a reboot of the machine would: only its files stay.
pub fn all_that_runs(layout: &Layout, lock: &Lock) -> Result<()> {
    in_parallel(&layout.nodes(), container::cut_power)?;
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
    all_that_runs(layout, &lock)?;
    in_parallel(&layout.nodes(), disk::remove)?;
    mounts::remove_folder(&layout.folder)?;
    mounts::remove_folder(&layout.run)?;
    // Only if it is empty.
    let _ = std::fs::remove_dir(layout.backups());
    Ok(())
}
