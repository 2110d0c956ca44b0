//! The process that runs a node's container, and boots it again when the node reboots.
//!
//! It is a shell script, so it goes on working when keelyard is moved or replaced.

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

/// Boots the node, which must be plugged in and have its `config.json`. It does not wait.
pub fn start(layout: &Layout, switch: &Switch, node: &NodeLayout, address: Ipv4Addr) -> Result<Process> {
    let plug = switch::plug_commands(switch, node, address);
    files::write(&node.run.join("switch.ip"), &plug.in_switch)?;
    files::write(&node.run.join("node.ip"), &plug.in_node)?;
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
    // Should it end while we live, it must not stay a zombie.
    std::thread::spawn(move || child.wait());

    let ended = || format!("the node's supervisor ended as it started: {}", files::end_of_log(&log(node)));
    let process = Process::find(pid.try_into()?).with_context(ended)?;
    cgroups::adopt(&cgroup(node), pid)?;
    go_ahead.write_all(b"\n").with_context(ended)?;
    Ok(process)
}

/// The node's first process in its present boot. Only a supervisor that is alive keeps this true.
pub fn init(node: &NodeLayout) -> Option<Process> {
    Process::find(std::fs::read_to_string(node.run.join("pid")).ok()?.trim().parse().ok()?)
}

/// Ends the supervisor and whatever it is doing. A node that runs goes on running.
pub fn end(node: &NodeLayout) -> Result<()> {
    cgroups::remove(&cgroup(node))
}
