//! Switches nodes and their network off. Their disks stay.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use async_trait::async_trait;
use keelyard_provider::PowerControl;

use crate::host::blocking;
use crate::node::{container, disk};
use crate::{Local, cleanup, preflight};

#[async_trait]
impl PowerControl for Local {
    fn running_nodes(&self) -> Result<BTreeSet<String>> {
        ensure!(preflight::is_root(), preflight::NOT_ROOT);
        let nodes = self.0.layout.nodes().into_iter();
        let running = nodes.filter(|node| container::running(node).is_some() || container::is_in_transition(node));
        Ok(running.map(|node| node.name).collect())
    }

    async fn power_off(&self, node: &str) -> Result<()> {
        let layout = self.0.layout.clone();
        let node = layout.node(node)?;
        blocking(move || {
            // The lock is taken only after the shutdown, so that nodes shut down in parallel.
            container::shut_down(&node);
            container::stop(&layout, &cleanup::lock(&layout)?, &node, disk::address(&node).ok().flatten())
        })
        .await
    }

    fn why_not_rebootable(&self, node: &str) -> Result<Option<&'static str>> {
        ensure!(preflight::is_root(), preflight::NOT_ROOT);
        Ok(container::running(&self.0.layout.node(node)?).and_then(|boot| boot.why_not_rebootable()))
    }

    async fn stop_network(&self) -> Result<()> {
        let layout = self.0.layout.clone();
        blocking(move || {
            let lock = cleanup::lock(&layout)?;
            cleanup::stop_all(&layout, &lock)
        })
        .await
    }
}
