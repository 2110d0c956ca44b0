//! Checks that the machine can be a node.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use keelyard_model::node_files::metadata;
use keelyard_poll::Poller;
use keelyard_spec::Cni;

use super::run::PhaseRun;
use crate::machine::{is_installed, runtime};

const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
const FIRST_BOOT_ADVICE: &str = "The machine should have installed that at its first boot; \
    /var/log/cloud-init-output.log says why it did not. It needs egress and a DNS server, which on OpenStack may \
    have to be named in `provider.openstack.dnsServers`.";

/// Checks what only the running machine can tell. Providers check the rest before they create anything.
pub async fn check(run: &mut PhaseRun<'_>) -> Result<()> {
    // A local node gets its first request within milliseconds of its boot, when systemd may not be up yet.
    let mut poller = Poller::every(Duration::from_millis(5)).with_timeout(Duration::from_secs(30));
    while !run.is_dry_run() && !runtime::is_listening("/run/systemd/private") {
        ensure!(!poller.has_timed_out(), "systemd is not running; a node needs it as its first process");
        poller.wait().await;
    }

    let mut problems = Vec::new();
    let delegated = std::fs::read_to_string("/sys/fs/cgroup/cgroup.controllers").ok();
    for controller in CONTROLLERS {
        let present = match &delegated {
            Some(all) => all.split_whitespace().any(|name| name == controller),
            None => Path::new("/sys/fs/cgroup").join(controller).exists(),
        };
        if !present {
            problems.push(format!(
                "the cgroup controller `{controller}` is missing; turn it on in the kernel's command line"
            ));
        }
    }
    let mut tools = Vec::new();
    if run.setup.firewall.is_some() || run.setup.builtin_port.is_some() || metadata::of(&run.setup.node).is_some() {
        tools.push(("nft", "nftables"));
    }
    if run.setup.node.network.cni != Cni::None {
        tools.push(("iptables", "iptables"));
    }
    tools.retain(|(tool, _)| !is_installed(tool));
    problems.extend(tools.iter().map(|(tool, package)| format!("`{tool}` is missing; install the package {package}")));
    if !tools.is_empty() && run.setup.node.cloud.is_some() {
        problems.push(FIRST_BOOT_ADVICE.to_owned());
    }
    let address = run.setup.node.address;
    if std::net::UdpSocket::bind((address, 0)).is_err() {
        problems
            .push(format!("no network interface has the node's address {address}; give the host's `internalAddress`"));
    }
    ensure!(problems.is_empty(), "{}", problems.join("\n"));
    Ok(())
}
