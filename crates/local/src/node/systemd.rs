//! Configures how a node's systemd shuts down. This happens before each boot, so it also reaches the nodes of an
//! earlier release.

use std::path::Path;

use anyhow::Result;
use fs_err::os::unix::fs::symlink;

use crate::host::files::{self, PUBLIC_DIR};
use crate::host::processes::Process;
use crate::layout::NodeLayout;

/// systemd's default of 90 seconds would pass in full for each pod that ignores SIGTERM.
pub const STOP_TIMEOUT_SECONDS: u64 = 10;
const SHUTDOWN_UNIT: &str = "keelyard-shutdown.service";
const SHUTDOWN_MARKER: &str = "/run/keelyard-shutdown";
const LOGIND: &str = "systemd-logind.service";

/// The node must be stopped.
pub fn configure(node: &NodeLayout) -> Result<()> {
    let etc = node.disk.join("upper/etc/systemd");
    let units = etc.join("system");
    let timeout = format!("[Manager]\nDefaultTimeoutStopSec={STOP_TIMEOUT_SECONDS}s\n");
    write(&etc.join("system.conf.d/keelyard.conf"), &timeout)?;

    let unit = format!(
        "[Unit]\nDescription=Tell keelyard that the node shuts down\nDefaultDependencies=no\n\n\
         [Service]\nType=oneshot\nExecStart=touch {SHUTDOWN_MARKER}\n"
    );
    write(&units.join(SHUTDOWN_UNIT), &unit)?;
    link(&format!("../{SHUTDOWN_UNIT}"), &units.join("shutdown.target.wants").join(SHUTDOWN_UNIT))?;

    // `reboot` and `poweroff` call logind, so it may start on demand. At boot it would only cost time.
    if units.join(LOGIND).is_symlink() {
        fs_err::remove_file(units.join(LOGIND))?;
    }
    link("/dev/null", &units.join("multi-user.target.wants").join(LOGIND))
}

pub fn accepts_connections(init: &Process) -> bool {
    std::os::unix::net::UnixStream::connect(format!("/proc/{}/root/run/systemd/private", init.pid)).is_ok()
}

pub fn has_started(init: &Process) -> bool {
    Path::new(&format!("/proc/{}/root/run/systemd/private", init.pid)).exists()
}

pub fn is_shutting_down(init: &Process) -> bool {
    Path::new(&format!("/proc/{}/root{SHUTDOWN_MARKER}", init.pid)).exists()
}

/// Removes whatever the node has put at the path, since a symlink there would resolve to a file of this machine.
fn clear_path(path: &Path) -> Result<()> {
    if let Some(parent) = path.parent() {
        files::create_dir(parent, PUBLIC_DIR)?;
    }
    Ok(files::remove(path)?)
}

fn write(path: &Path, text: &str) -> Result<()> {
    clear_path(path)?;
    files::write(path, text)
}

fn link(target: &str, path: &Path) -> Result<()> {
    clear_path(path)?;
    Ok(symlink(target, path)?)
}
