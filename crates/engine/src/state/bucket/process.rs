//! Whether a lock's holder still runs, where this machine can tell.

use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// What makes a process id unambiguous. A host's name does not: containers and cloned machines share theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Process {
    boot: String,
    pid_namespace: u64,
    /// In ticks since the boot.
    started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Life {
    Running,
    Dead,
    Unknown,
}

impl Process {
    /// `None` on a system without `/proc`.
    pub fn this() -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        Some(Self {
            boot,
            pid_namespace: std::fs::metadata("/proc/self/ns/pid").ok()?.ino(),
            started: status("self")?.1,
        })
    }

    pub fn life(&self, pid: u32) -> Life {
        let is_here =
            Self::this().is_some_and(|this| this.boot == self.boot && this.pid_namespace == self.pid_namespace);
        let Some(id) = i32::try_from(pid).ok().and_then(Pid::from_raw).filter(|_| is_here) else {
            return Life::Unknown;
        };
        match status(&pid.to_string()) {
            Some((has_ended, started)) if has_ended || started != self.started => Life::Dead,
            Some(_) => Life::Running,
            // `/proc` may hide other users' processes.
            None if test_kill_process(id) == Err(Errno::SRCH) => Life::Dead,
            None => Life::Unknown,
        }
    }
}

/// Whether it has ended and awaits its parent, and when it started.
fn status(process: &str) -> Option<(bool, u64)> {
    let line = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = line.rsplit_once(") ")?.1.split(' ');
    Some((matches!(fields.next()?, "Z" | "X"), fields.nth(18)?.parse().ok()?))
}
