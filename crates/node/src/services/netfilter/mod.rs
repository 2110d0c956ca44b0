//! Keeps other users of the host's netfilter, such as Docker, ufw and nftables.service, from cutting off pods.
//!
//! It runs on the host and never in a pod, since only the host's own `iptables` is sure to fit the rules there.

pub mod forward_chain;
mod kube_proxy;
mod tables;

use std::time::Duration;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;

use self::tables::nft_tables;
use crate::services::agent::ErrorLog;
use crate::services::pod_network::enable_sysctl;

const CHECK_INTERVAL: Duration = Duration::from_secs(10);

/// Runs until it is killed. Its rules stay then, so that a restart interrupts no traffic.
pub fn run(pod_cidr: Ipv4Net) -> ! {
    let mut kube_proxy = kube_proxy::Watchdog::default();
    let mut chain_errors = ErrorLog::default();
    let mut kube_proxy_errors = ErrorLog::default();
    let mut forwarding_errors = ErrorLog::default();
    loop {
        let tables = nft_tables().ok();
        chain_errors.record(forward_chain::ensure_beside(pod_cidr, tables.as_deref()).map(log_changes));
        if let Some(tables) = &tables {
            kube_proxy_errors.record(kube_proxy.check(tables));
        }
        std::thread::sleep(CHECK_INTERVAL);
        forwarding_errors.record(restore_forwarding());
    }
}

fn log_changes(binaries: Vec<&str>) {
    for binary in binaries {
        eprintln!("wrote the chain {} with {binary}", forward_chain::CHAIN);
    }
}

/// `sysctl --system` reads /etc/sysctl.conf after keelyard's file, and may so turn forwarding off.
fn restore_forwarding() -> Result<()> {
    if enable_sysctl("net/ipv4/ip_forward").context("cannot turn on forwarding")? {
        eprintln!("turned forwarding on again");
    }
    Ok(())
}
