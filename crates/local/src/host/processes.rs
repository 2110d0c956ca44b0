//! Finds and ends processes.

use std::path::Path;

use anyhow::Result;
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use super::files;

/// One process, told apart from a later one that gets its id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    pub pid: i32,
    started: u64,
    boot: String,
}

impl Process {
    /// `None` if it has ended.
    pub fn find(pid: i32) -> Option<Self> {
        let stat = std::fs::read(format!("/proc/{pid}/stat")).ok()?;
        let stat = String::from_utf8_lossy(&stat);
        // The name before the bracket is the program's own choice.
        let mut fields = stat.rsplit_once(") ")?.1.split(' ');
        fields.next().filter(|state| !matches!(*state, "Z" | "X"))?;
        let boot = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?.trim().to_owned();
        Some(Self { pid, started: fields.nth(18)?.parse().ok()?, boot })
    }

    pub fn is_alive(&self) -> bool {
        Self::find(self.pid).as_ref() == Some(self)
    }

    /// A first process that was killed leaves its namespaces at once, and then waits for all the others to end.
    pub fn is_ending(&self) -> bool {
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
    // One that has just ended is no fault, and one that cannot be ended shows as a missed deadline.
    let _ = Pid::from_raw(pid.max(0)).map(|pid| kill_process(pid, Signal::KILL));
}

/// Ends the processes whose last arguments are exactly these.
pub fn end_by_last_arguments(arguments: &[&str]) -> Result<()> {
    let ending = format!("\0{}\0", arguments.join("\0"));
    let has_ending =
        |pid: &i32| std::fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|line| line.ends_with(ending.as_bytes()));
    let pids = files::names(Path::new("/proc")).into_iter().filter_map(|name| name.parse().ok());
    let found: Vec<_> = pids.filter(has_ending).filter_map(Process::find).collect();
    found.iter().for_each(|process| kill(process.pid));
    super::wait_until("a killed process ended", 30, || Ok(!found.iter().any(Process::is_alive)))
}

#[cfg(test)]
mod tests {
    use std::process::{Command, Stdio};

    use super::*;

    #[test]
    fn a_process_is_ended_by_its_exact_arguments_and_a_zombie_is_not_alive() {
        let dir = tempfile::tempdir().unwrap();
        let mark = dir.path().to_str().unwrap();
        let mut child = Command::new("cat").args(["-", mark]).stdin(Stdio::piped()).spawn().unwrap();
        let process = Process::find(child.id() as i32).unwrap();
        assert!(!Process { started: process.started + 1, ..process.clone() }.is_alive());
        let has_arguments = || Ok(!std::fs::read(format!("/proc/{}/cmdline", process.pid))?.is_empty());
        crate::host::wait_until("it has arguments", 30, has_arguments).unwrap();

        end_by_last_arguments(&[&mark[1..]]).unwrap();
        assert!(process.is_alive());
        end_by_last_arguments(&["-", mark]).unwrap();
        assert!(!process.is_alive());
        child.wait().unwrap();
    }
}
