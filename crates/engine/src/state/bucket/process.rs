//! Finds out whether a lock's holder is still running, which is possible only on the same machine.

use std::os::unix::fs::MetadataExt;

use rustix::io::Errno;
use rustix::process::{Pid, test_kill_process};
use serde::{Deserialize, Serialize};

/// Makes a process id unambiguous. A hostname does not, because containers and cloned machines share theirs.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct ProcessIdentity {
    boot: String,
    pid_namespace: u64,
    /// The process's start time, in clock ticks since boot.
    started: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Liveness {
    Running,
    Dead,
    Unknown,
}

impl ProcessIdentity {
    /// `None` on a system without `/proc`.
    pub fn current() -> Option<Self> {
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        Some(Self {
            boot,
            pid_namespace: std::fs::metadata("/proc/self/ns/pid").ok()?.ino(),
            started: read_stat("self")?.started,
        })
    }

    pub fn liveness(&self, pid: u32) -> Liveness {
        let is_here = Self::current()
            .is_some_and(|current| current.boot == self.boot && current.pid_namespace == self.pid_namespace);
        if !is_here {
            return Liveness::Unknown;
        }
        let Some(id) = i32::try_from(pid).ok().and_then(Pid::from_raw) else { return Liveness::Unknown };
        match read_stat(&pid.to_string()) {
            Some(stat) if stat.has_exited || stat.started != self.started => Liveness::Dead,
            Some(_) => Liveness::Running,
            // `/proc` may hide other users' processes.
            None if test_kill_process(id) == Err(Errno::SRCH) => Liveness::Dead,
            None => Liveness::Unknown,
        }
    }
}

/// Two fields of `/proc/<pid>/stat`.
struct ProcessStat {
    /// Whether the process is a zombie or dead.
    has_exited: bool,
    started: u64,
}

fn read_stat(process: &str) -> Option<ProcessStat> {
    let line = std::fs::read_to_string(format!("/proc/{process}/stat")).ok()?;
    let mut fields = line.rsplit_once(") ")?.1.split(' ');
    let has_exited = matches!(fields.next()?, "Z" | "X");
    let started = fields.nth(18)?.parse().ok()?;
    Some(ProcessStat { has_exited, started })
}
