//! The process that runs a node's container, and boots it again when the node reboots.
//!
//! It is a shell script, so it keeps working when keelyard is moved or replaced.

use std::io::Write;
use std::net::Ipv4Addr;
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result};

use crate::host::processes::Process;
use crate::host::{cgroups, files, tool};
use crate::layout::{Layout, NodeLayout};
use crate::network::namespace;
use crate::network::switch::{self, Switch};

const SCRIPT: &str = include_str!("supervisor.sh");

fn cgroup(node: &NodeLayout) -> String {
    // No node's name has an underscore.
    format!("{}_supervisor", node.cgroup)
}

pub fn log(node: &NodeLayout) -> PathBuf {
    node.run.join("console.log")
}

/// Boots the node, which must be connected to the switch and have its `config.json`. It does not wait.
pub fn start(layout: &Layout, switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> Result<Process> {
    let commands = switch::connect_commands(switch, node, address);
    files::write(&node.run.join("switch.ip"), &commands.in_switch)?;
    files::write(&node.run.join("node.ip"), &commands.in_node)?;
    let script = node.run.join("supervisor.sh");
    files::write(&script, SCRIPT)?;

    let output = std::fs::File::from(fs_err::File::create(log(node))?);
    let mut command = tool::detached("sh");
    command.arg(script).arg(&node.runc_root).arg(&node.run).arg(&node.name);
    command.arg(namespace::path(&layout.tag())).arg(namespace::path(&node.namespace)).arg(switch::port(address));
    command.current_dir(&node.disk).stdin(Stdio::piped()).stdout(output.try_clone()?).stderr(output);
    let mut child = command.spawn().context("cannot run the node's supervisor")?;
    let pid = child.id();
    let mut go_ahead = child.stdin.take().context("the node's supervisor has no input")?;
    // Reap the child, so that it does not stay a zombie if it exits before keelyard.
    std::thread::spawn(move || child.wait());

    let exit_message =
        || format!("the node's supervisor exited while it was starting: {}", files::log_tail(&log(node)));
    let process = Process::find(pid.try_into()?).with_context(exit_message)?;
    cgroups::adopt(&cgroup(node), pid)?;
    go_ahead.write_all(b"\n").with_context(exit_message)?;
    Ok(process)
}

/// The init process of the node's current boot. The PID file is only reliable while the supervisor is alive.
pub fn init(node: &NodeLayout) -> Option<Process> {
    Process::find(std::fs::read_to_string(node.run.join("pid")).ok()?.trim().parse().ok()?)
}

/// Kills the supervisor and its helper commands. A running node keeps running.
pub fn kill(node: &NodeLayout) -> Result<()> {
    cgroups::remove(&cgroup(node))
}
