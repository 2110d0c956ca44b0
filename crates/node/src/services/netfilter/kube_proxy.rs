//! Restarts kube-proxy when its nftables table has been flushed.
//!
//! Left alone, it notices only at the next change of a Service or at its hourly full sync. No Service works until then.

use anyhow::{Context, Result};

use super::tables::has_table;
use crate::machine::gate::Permit;
use crate::machine::{containers, runtime};

const TABLE: &str = "ip kube-proxy";

#[derive(Default)]
pub struct Watchdog {
    /// Whether the table has been seen since kube-proxy was last restarted. Until then, it may be starting.
    has_seen_table: bool,
}

impl Watchdog {
    /// `tables` is nft's listing of the tables.
    pub fn check(&mut self, tables: &str) -> Result<()> {
        if has_table(tables, TABLE) {
            self.has_seen_table = true;
        } else if self.has_seen_table {
            stop_container()
                .with_context(|| format!("the table {TABLE} is gone, and kube-proxy cannot be restarted"))?;
            eprintln!("restarted kube-proxy, since the table {TABLE} was gone");
            self.has_seen_table = false;
        }
        Ok(())
    }
}

/// Stops kube-proxy's container, which kubelet then restarts.
fn stop_container() -> Result<()> {
    let containerd =
        runtime::node_containerd()?.context("the runtime is not containerd; delete this node's kube-proxy pod")?;
    let mut running = containers::running(&containerd)?;
    running.retain(|container| container.namespace == "kube-system" && container.name == "kube-proxy");
    containers::stop(Permit::for_task(), &containerd, &running);
    Ok(())
}
