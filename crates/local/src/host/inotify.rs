//! Warns when inotify instances run low. All nodes share root's limit with the rest of this machine.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use super::files;

const SYSCTL: &str = "fs.inotify.max_user_instances";
/// The limit that keelyard sets on SSH hosts. If this machine's limit is as high, its usage is not counted.
const RECOMMENDED: u64 = 8192;
/// Three nodes without a workload were measured to use 86 on cgroup v2.
const PER_NODE: u64 = 29;
/// On cgroup v2, containerd takes one for a pod's sandbox and one for each of its containers.
const PER_POD: u64 = 2;
/// The warning comes while there is still room for almost this many pods.
const SPARE_PODS: u64 = 32;

/// Warns if the instances would run low once these nodes have started.
pub fn warning(nodes_to_start: u64) -> Option<String> {
    let text = std::fs::read_to_string(Path::new("/proc/sys").join(SYSCTL.replace('.', "/"))).ok()?;
    let limit = text.trim().parse().ok().filter(|limit| *limit < RECOMMENDED)?;
    describe_shortage(limit, count_in_use(), nodes_to_start)
}

fn describe_shortage(limit: u64, in_use: u64, nodes_to_start: u64) -> Option<String> {
    let for_nodes = nodes_to_start * PER_NODE;
    let pods = limit.saturating_sub(in_use + for_nodes) / PER_POD;
    if pods >= SPARE_PODS {
        return None;
    }
    let nodes = if for_nodes == 0 { String::new() } else { format!(", and the nodes to start take about {for_nodes}") };
    Some(format!(
        "{in_use} of this machine's {limit} inotify instances are in use{nodes}. That leaves room for about {pods} \
         more pods, after which programs fail with \"too many open files\". Raise the limit: \
         `echo {SYSCTL}={RECOMMENDED} | sudo tee /etc/sysctl.d/90-inotify.conf && sudo sysctl -w {SYSCTL}={RECOMMENDED}`"
    ))
}

/// The kernel does not publish its count, so this counts the open files of root's processes.
fn count_in_use() -> u64 {
    let ids = files::names(Path::new("/proc")).into_iter().filter(|name| name.parse::<u32>().is_ok());
    let processes = ids.map(|id| Path::new("/proc").join(id));
    let of_root = processes.filter(|process| process.metadata().is_ok_and(|metadata| metadata.uid() == 0));
    of_root.map(|process| count_held_by(&process)).sum()
}

fn count_held_by(process: &Path) -> u64 {
    let descriptors = process.join("fd").read_dir().into_iter().flatten().flatten();
    let targets = descriptors.filter_map(|descriptor| descriptor.path().read_link().ok());
    targets.filter(|target| target.as_os_str() == "anon_inode:inotify").count() as u64
}

#[cfg(test)]
mod tests {
    use rustix::fs::inotify::{CreateFlags, init};

    use super::*;

    #[test]
    fn the_warning_counts_what_is_in_use_and_gives_the_command() {
        let before_the_start = describe_shortage(128, 9, 3).unwrap();
        for fragment in ["9 of this machine's 128", "about 87", "about 16 more pods", "max_user_instances=8192"] {
            assert!(before_the_start.contains(fragment), "{before_the_start}");
        }
        assert!(describe_shortage(128, 86, 0).unwrap().contains("in use. That leaves room for about 21 more"));
        assert!(describe_shortage(1024, 1000, 1).unwrap().contains("about 0 more"));
        assert_eq!(describe_shortage(128, 9, 1), None);
        assert_eq!(describe_shortage(1024, 86, 3), None);
    }

    #[test]
    fn the_instances_of_a_process_are_counted() {
        let own = Path::new("/proc/self");
        let before = count_held_by(own);
        let _instances = [(); 2].map(|()| init(CreateFlags::CLOEXEC).unwrap());
        assert_eq!(count_held_by(own), before + 2);
    }
}
