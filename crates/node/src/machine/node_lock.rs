//! The lock that lets one request at a time change the node.
//!
//! A request keeps running when the keelyard that sent it is killed, so the next request must wait for it.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use keelyard_poll::Poller;
use rustix::process::{Pid, Signal, kill_process};

use super::files::list_directory;
use super::wait_reason::{self, WaitReason};

/// The lock file, which contains the PID of its holder.
pub const FILE: &str = "/run/keelyard-node.lock";
const TIMEOUT: Duration = Duration::from_secs(1200);

/// Waits for the lock. It is released when the file is dropped.
pub fn acquire() -> Result<File> {
    wait_for_lock(|_| {})
}

/// Kills the lock's holder and takes the lock. This is for a reset, which would undo the holder's work anyway.
pub fn acquire_by_force() -> Result<File> {
    wait_for_lock(|holder| _ = kill_process(holder, Signal::KILL))
}

fn wait_for_lock(on_holder: impl Fn(Pid)) -> Result<File> {
    let opened = File::options().create(true).append(true).open(FILE);
    let mut file = opened.with_context(|| format!("cannot open {FILE}"))?;
    let mut poller = Poller::every(Duration::from_millis(20)).with_timeout(TIMEOUT);
    let mut reason = WaitReason::new(wait_reason::DIRECTORY);
    while let Err(error) = file.try_lock() {
        ensure!(matches!(error, TryLockError::WouldBlock), "cannot lock {FILE}: {error}");
        let holder = fs_err::read_to_string(FILE)?;
        ensure!(!poller.has_timed_out(), "keelyard-node, process {holder}, has held {FILE} for {TIMEOUT:?}; kill it");
        reason.publish(&format!("an earlier run of keelyard-node, process {holder}, is still running"));
        // The PID may still be that of the previous holder, and may since have been reused by another process.
        let has_it_open = |fd: &std::path::PathBuf| fd.read_link().is_ok_and(|target| target.as_os_str() == FILE);
        let is_other = holder != std::process::id().to_string();
        if let Some(id) = holder.parse().ok().and_then(Pid::from_raw)
            && is_other
            && list_directory(format!("/proc/{holder}/fd")).iter().any(has_it_open)
        {
            on_holder(id);
        }
        poller.wait_blocking();
    }
    file.set_len(0)?;
    write!(file, "{}", std::process::id())?;
    Ok(file)
}
