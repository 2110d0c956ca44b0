//! The kernel's inotify limits, which keelyard raises and never lowers.
//!
//! On cgroup v2, containerd takes an instance for each container. The usual limit of 128 allows about 50 pods.

use anyhow::Result;
use keelyard_model::node_files::paths;

use super::disk::Disk;
use super::gate::Permit;
use super::journal::Journal;
use super::sysctl;

const LIMITS: [Limit; 2] = [
    Limit { name: "fs.inotify.max_user_instances", minimum: 8192 },
    Limit { name: "fs.inotify.max_user_watches", minimum: 524_288 },
];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: &'static str,
    pub minimum: u64,
}

impl Limit {
    /// Raises the limit for the whole kernel. It is not namespaced, so a node that is a container must not call this.
    pub fn raise(self, _: Permit, journal: &mut Journal) -> Result<()> {
        sysctl::set_journaled(journal, &self.name.replace('.', "/"), &self.minimum.to_string())
    }

    fn current(self) -> Option<u64> {
        let text = std::fs::read_to_string(format!("/proc/sys/{}", self.name.replace('.', "/"))).ok()?;
        text.trim().parse().ok()
    }

    /// Returns whether the text of a file in `sysctl.d` sets this limit.
    fn is_set_in(self, file: &str) -> bool {
        let mut keys = file.lines().filter_map(|line| Some(line.split_once('=')?.0));
        keys.any(|key| key.trim().trim_start_matches('-').replace('/', ".") == self.name)
    }
}

/// Returns the limits to raise. One that the pool's `sysctls` set is the user's choice, even if it is lower.
pub fn too_low(disk: &Disk) -> Result<Vec<Limit>> {
    let pool_sysctls = disk.text(paths::POOL_SYSCTLS)?.unwrap_or_default();
    Ok(select_too_low(Limit::current, &pool_sysctls))
}

fn select_too_low(current: impl Fn(Limit) -> Option<u64>, pool_sysctls: &str) -> Vec<Limit> {
    let is_low = |limit: &Limit| current(*limit).is_some_and(|value| value < limit.minimum);
    LIMITS.into_iter().filter(is_low).filter(|limit| !limit.is_set_in(pool_sysctls)).collect()
}

/// Renders the file for `sysctl.d`, with the limits that are too low now or that the `previous` file has raised.
///
/// Other limits are left out, because the kernel's default may be higher: the limit on watches grows with memory.
pub fn sysctl_file(too_low: &[Limit], previous: &str) -> Option<String> {
    let raised = LIMITS.into_iter().filter(|limit| too_low.contains(limit) || limit.is_set_in(previous));
    let lines: String = raised.map(|limit| format!("{} = {}\n", limit.name, limit.minimum)).collect();
    (!lines.is_empty()).then(|| format!("# Written by keelyard.\n{lines}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_low_limit_that_the_pool_does_not_set_is_raised() {
        assert_eq!(select_too_low(|_| Some(128), ""), LIMITS);
        assert_eq!(select_too_low(|_| Some(8192), ""), LIMITS[1..]);
        assert_eq!(select_too_low(|_| Some(1_048_576), ""), []);
        assert_eq!(select_too_low(|_| None, ""), []);
        for pool in ["fs.inotify.max_user_watches = 9000", "# note\n-fs/inotify/max_user_watches=9000\n"] {
            assert_eq!(select_too_low(|_| Some(128), pool), LIMITS[..1], "{pool}");
        }
    }

    #[test]
    fn the_file_keeps_what_it_raised_and_names_no_limit_that_was_high_enough() {
        let first = sysctl_file(&LIMITS[..1], "").unwrap();
        assert_eq!(first, "# Written by keelyard.\nfs.inotify.max_user_instances = 8192\n");
        assert_eq!(sysctl_file(&[], &first), Some(first));
        assert_eq!(sysctl_file(&[], ""), None);
    }
}
