//! Removes a node or a cluster by the id that its parts carry, trusting no record to be whole.

use std::path::Path;

use anyhow::{Result, ensure};

use crate::host::lock::Lock;
use crate::host::{cgroups, files, in_parallel, mounts, processes};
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

pub fn cluster(layout: &Layout) -> Result<()> {
    let lock = lock(layout)?;
    let nodes = layout.nodes();
    nodes.iter().filter_map(container::running).for_each(|boot| processes::kill(boot.init.pid));
    uplink::stop(layout)?;
    ports::stop(layout)?;
    namespace::remove_link(&lock, &layout.link())?;
    cgroups::remove(&layout.tag())?;
    // The other links, and the nodes' nftables tables, go with their namespaces.
    for name in files::names(Path::new(NAMESPACES)).iter().filter(|name| name.starts_with(&layout.tag())) {
        namespace::remove(name)?;
    }
    in_parallel(&nodes, disk::remove)?;
    mounts::remove_folder(&layout.folder)?;
    mounts::remove_folder(&layout.run)?;
    // Only if it is empty.
    let _ = std::fs::remove_dir(layout.backups());
    Ok(())
}
