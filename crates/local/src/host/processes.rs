//! Finds and kills processes.

use std::path::Path;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::files;

/// Identifies a process by its PID, start time and boot id, so that a reused PID is not mistaken for it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    started: u64,
    boot: String,
}

impl Process {
    /// Returns `None` if the process has exited.
    pub fn find(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The command name in parentheses can contain anything, so the fields are counted from its end.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        let state = fields.next()?;
        if matches!(state, "Z" | "X") {
            return None;
        }
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        Some(Self { pid, started: fields.nth(18)?.parse().ok()?, boot })
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    /// A killed init process leaves its namespaces at once, but lives on until the rest of its PID namespace has
    /// exited.
    pub fn is_exiting(&self) -> bool {
        std::fs::read_link(format!("/proc/{}/ns/mnt", self.pid))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::NotFound)
    }
}

/// One of the capability sets in the text of /proc/PID/status.
pub fn capabilities(status: &str, set: &str) -> Option<u64> {
    let bits = status.lines().find_map(|line| line.strip_prefix(set)?.strip_prefix(':'))?;
    u64::from_str_radix(bits.trim(), 16).ok()
}

pub fn kill(pid: i32) {
    if let Some(pid) = Pid::from_raw(pid.max(0)) {
        // The process may have just exited. If it cannot be killed, the caller's wait times out.
        let _ = kill_process(pid, Signal::KILL);
    }
}

/// Kills the processes whose last arguments are exactly these.
pub fn kill_by_last_args(args: &[&str]) -> Result<()> {
    let suffix = format!("\0{}\0", args.join("\0"));
    let has_suffix =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(suffix.as_bytes()));
    let pids = files::names(Path::new("/proc")).into_iter().filter_map(|name| name.parse().ok());
    let matching: Vec<_> = pids.filter(has_suffix).filter_map(Process::find).collect();
    matching.iter().for_each(|process| kill(process.pid));
    super::wait_until("a killed process to exit", 30, || Ok(!matching.iter().any(Process::is_alive)))
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_killed_by_its_exact_args_and_a_zombie_is_not_alive() {
        let dir = tempfile::tempdir().unwrap();
        let marker = dir.path().to_str().unwrap();
        let mut child = Command::new("cat").args(["-", marker]).stdin(Stdio::piped()).spawn().unwrap();
        let process = Process::find(child.id() as i32).unwrap();
        assert!(!Process { started: process.started + 1, ..process.clone() }.is_alive());
        let has_arguments = || Ok(!std::fs::read(format!("/proc/{}/cmdline", process.pid))?.is_empty());
        crate::host::wait_until("the child's command line", 30, has_arguments).unwrap();

        kill_by_last_args(&[&marker[1..]]).unwrap();
        assert!(process.is_alive());
        kill_by_last_args(&["-", marker]).unwrap();
        assert!(!process.is_alive());
        child.wait().unwrap();
    }
}
