//! One run at a time. A run outlives the keelyard that started it when that is killed, and the next must wait for it.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::machine::wait_reason::{self, WaitReason};

/// Holds the process id of whoever has locked it.
pub const FILE: &str = "/run/keelyard-node.lock";
const LONGEST: Duration = Duration::from_secs(1200);

pub fn take() -> Result<File> {
    wait_for_it(|_| {})
}

/// Ends the run that has the turn, for one that would undo its work anyway.
pub fn seize() -> Result<File> {
    wait_for_it(|holder| _ = kill_process(holder, Signal::KILL))
}

fn wait_for_it(meet: impl Fn(Pid)) -> Result<File> {
    let opened = File::options().create(true).append(true).open(FILE);
    let (mut file, deadline) = (opened.with_context(|| format!("cannot open {FILE}"))?, Instant::now() + LONGEST);
    let mut reason = WaitReason::new(wait_reason::FOLDER);
    while let Err(error) = file.try_lock() {
        ensure!(matches!(error, TryLockError::WouldBlock), "cannot lock {FILE}: {error}");
        let holder = fs_err::read_to_string(FILE)?;
        ensure!(Instant::now() < deadline, "keelyard-node, process {holder}, has held {FILE} for {LONGEST:?}; end it");
        reason.publish(&format!("an earlier run of keelyard-node, process {holder}, has not ended"));
        // The id may still be that of the holder before, and by now another program's.
        let has_it_open = |fd: &std::path::PathBuf| fd.read_link().is_ok_and(|target| target.as_os_str() == FILE);
        let is_other = holder != std::process::id().to_string();
        if let Some(id) = holder.parse().ok().and_then(Pid::from_raw)
            && is_other
            && crate::machine::disk::entries(format!("/proc/{holder}/fd")).iter().any(has_it_open)
        {
            meet(id);
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    file.set_len(0)?;
    write!(file, "{}", std::process::id())?;
    Ok(file)
}
