//! How a node's systemd shuts down. It is written before each boot, so nodes of an earlier release get it too.

use std::path::Path;

use anyhow::Result;
use fs_err::os::unix::fs::symlink;

use crate::host::files::{self, OPEN};
use crate::host::processes::Process;
use crate::layout::NodeLayout;

/// systemd's own 90 seconds would pass in full for each pod that ignores SIGTERM.
pub const STOP_TIMEOUT_SECONDS: u64 = 10;
const SHUTDOWN_UNIT: &str = "keelyard-shutdown.service";
const SHUTDOWN_MARK: &str = "/run/keelyard-shutdown";
const LOGIND: &str = "systemd-logind.service";

/// The node must be stopped.
pub fn configure(node: &NodeLayout) -> Result<()> {
    let etc = node.disk.join("upper/etc/systemd");
    let units = etc.join("system");
    let timeout = format!("[Manager]\nDefaultTimeoutStopSec={STOP_TIMEOUT_SECONDS}s\n");
    write(&etc.join("system.conf.d/keelyard.conf"), &timeout)?;

    let unit = format!(
        "[Unit]\nDescription=Tell keelyard that the node shuts down\nDefaultDependencies=no\n\n\
         [Service]\nType=oneshot\nExecStart=touch {SHUTDOWN_MARK}\n"
    );
    write(&units.join(SHUTDOWN_UNIT), &unit)?;
    link(&format!("../{SHUTDOWN_UNIT}"), &units.join("shutdown.target.wants").join(SHUTDOWN_UNIT))?;

    // `reboot` and `poweroff` call logind, so it may start on demand. At boot it would only cost time.
    if units.join(LOGIND).is_symlink() {
        fs_err::remove_file(units.join(LOGIND))?;
    }
    link("/dev/null", &units.join("multi-user.target.wants").join(LOGIND))
}

pub fn answers(init: &Process) -> bool {
    std::os::unix::net::UnixStream::connect(format!("/proc/{}/root/run/systemd/private", init.pid)).is_ok()
}

pub fn has_started(init: &Process) -> bool {
    Path::new(&format!("/proc/{}/root/run/systemd/private", init.pid)).exists()
}

pub fn is_shutting_down(init: &Process) -> bool {
    Path::new(&format!("/proc/{}/root{SHUTDOWN_MARK}", init.pid)).exists()
}

/// Whatever the node has put there goes first, since a link of its own would lead to a file of this machine.
fn make_room(path: &Path) -> Result<()> {
    path.parent().map_or(Ok(()), |parent| files::folder(parent, OPEN))?;
    Ok(files::remove(path)?)
}

fn write(path: &Path, text: &str) -> Result<()> {
    make_room(path)?;
    files::write(path, text)
}

fn link(target: &str, path: &Path) -> Result<()> {
    make_room(path)?;
    Ok(symlink(target, path)?)
}
