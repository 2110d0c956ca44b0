//! Boots and stops the system container of a node.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::settings::NodeSettings;
use super::{disk, oci, supervisor, systemd};
use crate::host::files::{self, PRIVATE_DIR};
use crate::host::lock::FileLock;
use crate::host::processes::{self, Process};
use crate::host::{cgroups, mounts, tool, wait_until};
use crate::layout::{Layout, NodeLayout};
use crate::network::switch::{self, Switch};
use crate::network::uplink;

/// glibc's SIGRTMIN+4, on which systemd powers off.
const POWER_OFF_SIGNAL: &str = "38";
/// systemd may wait once for its units, and once more for the processes that are left.
const SHUTDOWN_TIMEOUT_SECONDS: u64 = 2 * systemd::STOP_TIMEOUT_SECONDS + 10;
const CAP_SYS_BOOT: u32 = 22;

/// Describes the current boot of a node.
#[derive(Serialize, Deserialize)]
pub struct BootRecord {
    pub init: Process,
    /// A node that the first release booted has none.
    pub supervisor: Option<Process>,
    pub settings: NodeSettings,
}

impl BootRecord {
    fn is_supervised(&self) -> bool {
        self.supervisor.as_ref().is_some_and(Process::is_alive)
    }

    pub fn why_not_rebootable(&self) -> Option<&'static str> {
        if !self.is_supervised() {
            return Some(
                "it has no supervisor process to boot it again; run `keelyard stop` and `keelyard start` to get one",
            );
        }
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.init.pid)).ok()?;
        let may_reboot = processes::capabilities(&status, "CapBnd")? & (1 << CAP_SYS_BOOT) != 0;
        (!may_reboot).then_some("it lacks CAP_SYS_BOOT; use `keelyard stop` and `keelyard start`")
    }
}

fn record(node: &NodeLayout) -> PathBuf {
    node.run.join("boot.json")
}

/// Returns `None` unless the node has booted and still runs.
pub fn running(node: &NodeLayout) -> Option<BootRecord> {
    let mut boot = files::load_volatile::<BootRecord>(&record(node))?;
    if !boot.init.is_alive() && boot.is_supervised() {
        // The node has rebooted since the record was written.
        boot.init = supervisor::init(node).filter(systemd::has_started)?;
    }
    (boot.init.is_alive() && !boot.init.is_exiting()).then_some(boot)
}

/// Whether the node is shutting down, or has shut down for a reboot and not booted yet.
pub fn is_in_transition(node: &NodeLayout) -> bool {
    match running(node) {
        Some(boot) => systemd::is_shutting_down(&boot.init),
        None => files::load_volatile::<BootRecord>(&record(node)).is_some_and(|boot| boot.is_supervised()),
    }
}

/// Waits until each node either runs or is off. A timeout is not an error.
pub fn await_transitions(nodes: &[NodeLayout]) {
    let are_stable = || Ok(!nodes.iter().any(is_in_transition));
    let _ = wait_until("the nodes to shut down", SHUTDOWN_TIMEOUT_SECONDS, are_stable);
}

/// Applies new settings to a running node. Returns false if they need a restart.
pub fn update_in_place(node: &NodeLayout, settings: &NodeSettings) -> Result<bool> {
    let Some(boot) = running(node) else { return Ok(false) };
    let without_restart = NodeSettings { uplink: settings.uplink, ..boot.settings.clone() };
    if without_restart != *settings {
        return Ok(false);
    }
    files::write(&disk::resolv_conf(node), &uplink::resolv_conf(settings.uplink))?;
    files::save_volatile(&record(node), &BootRecord { settings: settings.clone(), ..boot })?;
    Ok(true)
}

/// Returns once systemd accepts connections. The node must have been [stopped](stop).
pub fn boot(
    layout: &Layout,
    lock: &FileLock,
    switch: &Switch,
    node: &NodeLayout,
    address: Ipv4Addr,
    settings: &NodeSettings,
) -> Result<()> {
    switch::connect(layout, lock, switch, node, address)?;
    files::write(&disk::resolv_conf(node), &uplink::resolv_conf(settings.uplink))?;
    let backups = layout.backups();
    if settings.backups.is_some() {
        files::create_dir(&backups, PRIVATE_DIR)?;
    }
    let status = fs_err::read_to_string("/proc/self/status")?;
    let capabilities = processes::capabilities(&status, "CapBnd").context("cannot read our own capabilities")?;
    let config = oci::config(node, settings, capabilities, &backups);
    files::create_dir(&node.run, PRIVATE_DIR)?;
    files::write(&node.run.join("config.json"), &config.to_string())?;
    systemd::configure(node)?;

    let supervisor = supervisor::start(layout, switch, node, address)?;
    let exit_message = || format!("the node exited while it was starting: {}", files::log_tail(&supervisor::log(node)));
    let mut init = None;
    wait_until("systemd to start", 60, || {
        ensure!(supervisor.is_alive(), exit_message());
        init = supervisor::init(node).filter(systemd::accepts_connections);
        Ok(init.is_some())
    })?;
    let init = init.with_context(exit_message)?;
    files::save_volatile(&record(node), &BootRecord { init, supervisor: Some(supervisor), settings: settings.clone() })
}

/// Asks the node to power off, and waits for that. Whether or not it does, [`stop`] must follow.
pub fn shut_down(node: &NodeLayout) {
    let Some(boot) = running(node) else { return };
    let mut runc = tool::command("runc");
    runc.arg("--root").arg(&node.runc_root).args(["kill", &node.name, POWER_OFF_SIGNAL]);
    if runc.output().is_ok_and(|output| output.status.success()) {
        let _ = wait_until("the node to shut down", SHUTDOWN_TIMEOUT_SECONDS, || Ok(!boot.init.is_alive()));
    }
}

/// Kills the node's init process, and its supervisor. It does not wait for the node's other processes.
pub fn kill(node: &NodeLayout) -> Result<()> {
    if let Some(boot) = running(node) {
        // The kernel then kills all other processes, and systemd restarts none.
        processes::kill(boot.init.pid);
    }
    files::remove(&record(node))?;
    supervisor::kill(node)
}

/// Kills the node, whatever state it is in, and removes everything but its disk.
pub fn stop(layout: &Layout, lock: &FileLock, node: &NodeLayout, address: Option<Ipv4Addr>) -> Result<()> {
    kill(node)?;
    cgroups::remove(&node.cgroup)?;
    switch::disconnect(layout, lock, node, address)?;
    mounts::remove_dir_all(&node.runc_root.join(&node.name))?;
    mounts::remove_dir_all(&node.run)
}
