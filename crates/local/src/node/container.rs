//! Boots and stops the system container of a node.

use std::net::Ipv4Addr;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
use keelyard_spec::Role;
use serde::{Deserialize, Serialize};

use super::{disk, oci};
use crate::host::files::{self, CLOSED};
use crate::host::lock::Lock;
use crate::host::processes::{self, Process};
use crate::host::{cgroups, mounts, tool, wait_until};
use crate::layout::{Layout, NodeLayout};
use crate::network::switch::{self, Switch};
use crate::network::uplink;

/// Runs in a mount namespace of its own, so the root is mounted nowhere else, and goes when the node does. Its paths
/// are relative, since overlayfs would split a path at a comma or colon.
/// The shell stays, to hold the lock until runc is done.
const BOOT: &str = r#"set -e
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,index=off overlay root
runc --root "$1" run --detach --bundle "$2" --pid-file "$2/pid" "$3" </dev/null >"$2/console.log" 2>&1 ||
    { cat "$2/console.log" >&2; exit 1; }"#;

/// What a node is started with.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    pub role: Role,
    pub mtu: u32,
    /// Where the node sees the cluster's backups, if it makes any.
    pub backups: Option<PathBuf>,
    /// Whether it has a resolver. Only this can change while it runs.
    pub uplink: bool,
}

#[derive(Serialize, Deserialize)]
pub struct Boot {
    pub init: Process,
    pub settings: Settings,
}

fn record(node: &NodeLayout) -> PathBuf {
    node.run.join("boot.json")
}

/// `None` unless it has booted and still runs.
pub fn running(node: &NodeLayout) -> Option<Boot> {
    files::recall::<Boot>(&record(node)).filter(|boot| boot.init.is_alive() && !boot.init.is_ending())
}

/// Gives a running node new settings, and tells whether that was possible.
pub fn adjust(node: &NodeLayout, settings: &Settings) -> Result<bool> {
    let Some(boot) = running(node) else { return Ok(false) };
    if (Settings { uplink: settings.uplink, ..boot.settings }) != *settings {
        return Ok(false);
    }
    files::write(&disk::resolv_conf(node), &uplink::resolv_conf(settings.uplink))?;
    files::note(&record(node), &Boot { init: boot.init, settings: settings.clone() })?;
    Ok(true)
}

/// Returns once systemd answers. The node must have been [stopped](stop).
pub fn boot(
    layout: &Layout,
    lock: &Lock,
    switch: &Switch,
    node: &NodeLayout,
    address: Ipv4Addr,
    settings: &Settings,
) -> Result<()> {
    switch::plug(layout, lock, switch, node, address)?;
    files::write(&disk::resolv_conf(node), &uplink::resolv_conf(settings.uplink))?;
    let backups = layout.backups();
    if settings.backups.is_some() {
        files::folder(&backups, CLOSED)?;
    }
    let status = fs_err::read_to_string("/proc/self/status")?;
    let capabilities = processes::capabilities(&status, "CapBnd").context("cannot read our own capabilities")?;
    let bound_backups = settings.backups.as_deref().map(|to| (backups.as_path(), to));
    let config = oci::config(node, settings.role, capabilities, bound_backups);
    files::folder(&node.run, CLOSED)?;
    files::write(&node.run.join("config.json"), &config.to_string())?;

    let mut command = tool::command("unshare");
    command.args(["--mount", "--propagation=private", "sh", "-c", BOOT, "sh"]);
    tool::run(command.arg(&node.runc_root).arg(&node.run).arg(&node.name).current_dir(&node.disk), lock, "")?;
    let pid = fs_err::read_to_string(node.run.join("pid"))?.trim().parse().context("runc gave no process id")?;
    let ended = || format!("systemd ended as it started: {}", files::end_of_log(&node.run.join("console.log")));
    let Some(init) = Process::find(pid) else { bail!(ended()) };
    wait_until("systemd answered", 60, || {
        ensure!(init.is_alive(), ended());
        Ok(UnixStream::connect(format!("/proc/{pid}/root/run/systemd/private")).is_ok())
    })?;
    files::note(&record(node), &Boot { init, settings: settings.clone() })
}

/// Cuts the node's power, and removes all of it but its disk, from whatever state it is in.
pub fn stop(layout: &Layout, lock: &Lock, node: &NodeLayout, address: Option<Ipv4Addr>) -> Result<()> {
    if let Some(boot) = running(node) {
        // The kernel then ends all the others, and systemd restarts none.
        processes::kill(boot.init.pid);
    }
    files::remove(&record(node))?;
    cgroups::remove(&node.cgroup)?;
    switch::unplug(layout, lock, node, address)?;
    mounts::remove_folder(&node.runc_root.join(&node.name))?;
    mounts::remove_folder(&node.run)
}
