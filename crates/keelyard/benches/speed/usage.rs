//! The processor time and memory that a running cluster's nodes have used, read from /proc and their cgroups.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::cost::{cpu_seconds, status_bytes};

/// Each program's time includes that of its children, so containerd's has its shims' and runc's, and kube-proxy's has
/// nft's.
pub const PROGRAMS: [&str; 9] = [
    "kube-apiserver",
    "etcd",
    "kube-controller-manager",
    "kube-scheduler",
    "kubelet",
    "containerd",
    "kube-proxy",
    "coredns",
    "keelyard-node",
];

#[derive(Default)]
pub struct Usage {
    /// The time of all processes, including those that have exited.
    pub cpu_seconds: f64,
    pub cpu_seconds_by_program: BTreeMap<&'static str, f64>,
    /// The proportional set size, which counts a page that processes share once.
    pub pss_mb: f64,
    /// The part of that which no file backs.
    pub anonymous_mb: f64,
}

impl Usage {
    /// `cgroups` are the names of the cgroups that hold the nodes.
    pub fn of(cgroups: &[String]) -> Result<Self> {
        let mut usage = Self::default();
        for name in cgroups {
            let processes = processes_in(name)?;
            let kubelet = processes.iter().find(|process| program_of(process) == Some("kubelet"));
            let kubelet = kubelet.with_context(|| format!("the cgroup {name} has no kubelet"))?;
            usage.cpu_seconds += cgroup_cpu_seconds(kubelet, name)?;
            processes.iter().for_each(|process| usage.add(process));
        }
        Ok(usage)
    }

    /// The time of systemd, and of the commands that set the nodes up.
    pub fn other_cpu_seconds(&self) -> f64 {
        self.cpu_seconds - self.cpu_seconds_by_program.values().sum::<f64>()
    }

    /// A process that has just exited adds nothing.
    fn add(&mut self, process: &Path) {
        let megabytes = |field| status_bytes(&process.join("smaps_rollup"), field).unwrap_or(0) as f64 / 1e6;
        self.pss_mb += megabytes("Pss:");
        self.anonymous_mb += megabytes("Pss_Anon:");
        if let Some(program) = program_of(process)
            && let Some(time) = cpu_seconds(process)
        {
            *self.cpu_seconds_by_program.entry(program).or_default() += time.own + time.children;
        }
    }
}

fn processes_in(cgroup: &str) -> Result<Vec<PathBuf>> {
    let is_member = |process: &PathBuf| {
        let groups = std::fs::read_to_string(process.join("cgroup")).unwrap_or_default();
        groups.split(['/', '\n']).any(|part| part == cgroup)
    };
    Ok(fs_err::read_dir("/proc")?.flatten().map(|entry| entry.path()).filter(is_member).collect())
}

/// The binary may be an argument of the dynamic loader, as in the node agent's image.
fn program_of(process: &Path) -> Option<&'static str> {
    let command_line = std::fs::read_to_string(process.join("cmdline")).ok()?;
    let arguments = command_line.split('\0').filter(|argument| !argument.starts_with('-'));
    let mut file_names = arguments.filter_map(|argument| argument.rsplit('/').next());
    file_names.find_map(|file_name| PROGRAMS.into_iter().find(|program| file_name.starts_with(program)))
}

/// Reads the cgroup `name`, which is an ancestor of the cgroup of `member`.
fn cgroup_cpu_seconds(member: &Path, name: &str) -> Result<f64> {
    let groups = fs_err::read_to_string(member.join("cgroup"))?;
    let path_in = |line: &str| -> Option<String> {
        let (parent, _) = line.splitn(3, ':').nth(2)?.split_once(name)?;
        Some(format!("{parent}{name}"))
    };
    if let Some(path) = groups.lines().filter(|line| line.contains("cpuacct")).find_map(path_in) {
        let nanoseconds = fs_err::read_to_string(format!("/sys/fs/cgroup/cpuacct{path}/cpuacct.usage"))?;
        return Ok(nanoseconds.trim().parse::<f64>()? / 1e9);
    }
    let path = groups.lines().find_map(path_in).with_context(|| format!("cannot find the cgroup {name}"))?;
    let statistics = fs_err::read_to_string(format!("/sys/fs/cgroup{path}/cpu.stat"))?;
    let microseconds = statistics.lines().find_map(|line| line.strip_prefix("usage_usec "));
    Ok(microseconds.context("cpu.stat has no usage_usec")?.parse::<f64>()? / 1e6)
}
