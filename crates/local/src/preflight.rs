//! Checks that this machine can run the nodes, before anything is created on it.

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};

use crate::host::{cgroups, files, processes, tool};
use crate::layout::DataDir;

pub const NOT_ROOT: &str = "local nodes need root: run this command with sudo";

/// Each required binary, with the package that provides it.
const TOOLS: [(&str, &str); 9] = [
    ("runc", "runc"),
    ("ip", "iproute2"),
    ("mount", "mount"),
    ("unshare", "util-linux"),
    ("nsenter", "util-linux"),
    ("setpriv", "util-linux"),
    ("setsid", "util-linux"),
    ("chroot", "coreutils"),
    ("cp", "coreutils"),
];
/// Each module with its option in the kernel's configuration.
const MODULES: [(&str, &str); 12] = [
    ("overlay", "OVERLAY_FS"),
    ("bridge", "BRIDGE"),
    ("veth", "VETH"),
    ("vxlan", "VXLAN"),
    ("br_netfilter", "BRIDGE_NETFILTER"),
    ("nf_tables", "NF_TABLES"),
    // kube-proxy's rules use these.
    ("nft_nat", "NFT_NAT"),
    ("nft_ct", "NFT_CT"),
    ("nft_fib_ipv4", "NFT_FIB_IPV4"),
    ("nft_masq", "NFT_MASQ"),
    ("nft_numgen", "NFT_NUMGEN"),
    ("nft_reject", "NFT_REJECT"),
];
const CONTROLLERS: [&str; 4] = ["cpu", "cpuset", "memory", "pids"];
const CAPABILITIES: [(&str, u32); 3] = [("CAP_NET_ADMIN", 12), ("CAP_SYS_ADMIN", 21), ("CAP_MKNOD", 27)];
/// The file systems that cannot be the upper layer of an overlay, by their statfs magic number.
const UNSUPPORTED_FILE_SYSTEMS: [(u64, &str); 6] = [
    (0x794c_7630, "overlayfs"),
    (0x6969, "NFS"),
    (0x6573_5546, "FUSE"),
    (0xf15f, "eCryptfs"),
    (0x0102_1997, "9p"),
    (0x4d44, "FAT"),
];
const CONTROL_PLANE_MB: u64 = 700;
const WORKER_MB: u64 = 250;
const DISK_MB: u64 = 2000;

/// What is about to be started.
#[derive(Default)]
pub struct Requirements {
    pub control_planes: u64,
    pub workers: u64,
    pub new_disks: bool,
    pub uplink: bool,
    pub node_root: bool,
}

/// What the machine has. `None` means unknown, and passes the check.
#[derive(Default)]
struct HostFacts {
    is_root: bool,
    capabilities: Option<u64>,
    /// Each required binary that is not installed, with its package.
    missing_tools: Vec<(&'static str, &'static str)>,
    loaded_modules: Vec<String>,
    kernel_config: Option<String>,
    has_tun: bool,
    controllers: Vec<String>,
    cgroups_are_writable: bool,
    memory_mb: Option<u64>,
    data: PathBuf,
    data_is_dir: bool,
    disk_mb: Option<u64>,
    file_system: Option<u64>,
}

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Fails with one error that lists every problem.
pub fn check(data: &DataDir, required: &Requirements, other_problems: Vec<String>) -> Result<()> {
    let facts = gather(data, required)?;
    let problems = [problems(&facts, required), other_problems].concat();
    ensure!(problems.is_empty(), "this machine cannot run the cluster's nodes:\n  - {}", problems.join("\n  - "));
    Ok(())
}

fn gather(data: &DataDir, required: &Requirements) -> Result<HostFacts> {
    let text = |path: &str| std::fs::read_to_string(path).ok();
    let mut tools = TOOLS.to_vec();
    if required.uplink {
        tools.push(("slirp4netns", "slirp4netns"));
    }
    if required.node_root {
        tools.push(("mmdebstrap", "mmdebstrap"));
    }
    let available = |line: &str| line.strip_prefix("MemAvailable:")?.split_whitespace().next()?.parse::<u64>().ok();
    let existing = data.0.ancestors().find(|directory| directory.exists()).unwrap_or(Path::new("/"));
    Ok(HostFacts {
        is_root: is_root(),
        capabilities: text("/proc/self/status").and_then(|status| processes::capabilities(&status, "CapEff")),
        missing_tools: tools.into_iter().filter(|(binary, _)| tool::find(binary).is_none()).collect(),
        loaded_modules: files::names(Path::new("/sys/module")),
        kernel_config: kernel_config(),
        has_tun: Path::new("/dev/net/tun").exists(),
        controllers: cgroups::controllers()?,
        cgroups_are_writable: cgroups::are_writable()?,
        memory_mb: text("/proc/meminfo").and_then(|all| all.lines().find_map(available)).map(|kb| kb / 1024),
        data: data.0.clone(),
        data_is_dir: existing.is_dir(),
        disk_mb: rustix::fs::statvfs(existing).ok().map(|disk| disk.f_bavail.saturating_mul(disk.f_frsize) >> 20),
        file_system: rustix::fs::statfs(existing).ok().map(|disk| disk.f_type as u64),
    })
}

fn kernel_config() -> Option<String> {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    std::fs::read_to_string(format!("/boot/config-{release}")).ok().or_else(|| {
        let mut text = String::new();
        flate2::read::GzDecoder::new(std::fs::File::open("/proc/config.gz").ok()?).read_to_string(&mut text).ok()?;
        Some(text)
    })
}

fn problems(facts: &HostFacts, required: &Requirements) -> Vec<String> {
    let mut problems = Vec::new();
    let lacks = |bit: u32| facts.capabilities.is_some_and(|set| set >> bit & 1 == 0);
    let lacking: Vec<_> = CAPABILITIES.iter().filter(|(_, bit)| lacks(*bit)).map(|(name, _)| *name).collect();
    if !facts.is_root {
        problems.push(NOT_ROOT.to_owned());
    } else if !lacking.is_empty() {
        problems.push(format!("root lacks {} here: in a container, run it privileged", lacking.join(", ")));
    } else if !facts.cgroups_are_writable {
        problems.push("/sys/fs/cgroup is missing or read-only: mount it; in a container, run it privileged".to_owned());
    }
    for (binary, package) in &facts.missing_tools {
        let alternative = match *binary {
            "slirp4netns" => ", or set `provider.local.uplink: false`",
            "mmdebstrap" => ", or use `keelyard bundle import`",
            _ => "",
        };
        problems.push(format!("`{binary}` is missing: install the package {package}{alternative}"));
    }
    problems.extend(kernel_problems(facts, required));

    let wanted = required.control_planes * CONTROL_PLANE_MB + required.workers * WORKER_MB;
    if let Some(free) = facts.memory_mb.filter(|free| *free < wanted) {
        problems.push(format!(
            "the nodes to start need {wanted} MB of memory, and {free} MB are free: free some, or use fewer nodes"
        ));
    }
    let data = facts.data.display();
    let elsewhere = "set KEELYARD_DATA to a directory on";
    if !facts.data_is_dir {
        problems.push(format!("a file is in the way of the directory {data}: remove it, or set KEELYARD_DATA"));
    } else if let Some((_, kind)) = UNSUPPORTED_FILE_SYSTEMS.iter().find(|(magic, _)| facts.file_system == Some(*magic))
    {
        problems.push(format!("{data} is on {kind}, which cannot hold nodes' disks: {elsewhere} ext4, XFS or Btrfs"));
    } else if let Some(free) = facts.disk_mb.filter(|free| required.new_disks && *free < DISK_MB) {
        problems
            .push(format!("{data} has {free} MB free, and needs {DISK_MB} MB: free some, or {elsewhere} another disk"));
    }
    problems
}

fn kernel_problems(facts: &HostFacts, required: &Requirements) -> Vec<String> {
    let mut problems = Vec::new();
    for (module, option) in MODULES {
        let is_disabled = |config: &String| !config.contains(&format!("CONFIG_{option}="));
        if !facts.loaded_modules.iter().any(|name| name == module)
            && facts.kernel_config.as_ref().is_some_and(is_disabled)
        {
            problems.push(format!("the kernel lacks {module}: boot one that is built with CONFIG_{option}"));
        }
    }
    for controller in CONTROLLERS.iter().filter(|name| !facts.controllers.iter().any(|found| found == *name)) {
        problems.push(format!(
            "the cgroup controller `{controller}` is missing: boot the kernel with cgroup_enable={controller}"
        ));
    }
    if required.uplink && !facts.has_tun {
        problems.push("/dev/net/tun is missing: run `modprobe tun`, or set `provider.local.uplink: false`".to_owned());
    }
    problems
}

#[cfg(test)]
mod tests {
    use super::*;

    const REQUIREMENTS: Requirements =
        Requirements { control_planes: 1, workers: 2, new_disks: true, uplink: true, node_root: false };

    fn suitable_host() -> HostFacts {
        HostFacts {
            is_root: true,
            has_tun: true,
            controllers: CONTROLLERS.map(str::to_owned).into(),
            cgroups_are_writable: true,
            data: "/data".into(),
            data_is_dir: true,
            memory_mb: Some(1200),
            ..HostFacts::default()
        }
    }

    #[test]
    fn an_unknown_fact_is_not_a_problem() {
        assert_eq!(problems(&suitable_host(), &REQUIREMENTS), [""; 0]);
    }

    #[test]
    fn all_problems_are_reported_at_once_with_their_fixes() {
        let present = MODULES.iter().filter(|(name, _)| !["vxlan", "bridge", "overlay", "nft_fib_ipv4"].contains(name));
        let facts = HostFacts {
            is_root: false,
            missing_tools: vec![("runc", "runc"), ("slirp4netns", "slirp4netns")],
            loaded_modules: vec!["overlay".into()],
            kernel_config: Some(present.map(|(_, option)| format!("CONFIG_{option}=m\n")).collect()),
            has_tun: false,
            controllers: ["cpu", "cpuset", "pids"].map(str::to_owned).into(),
            memory_mb: Some(1199),
            file_system: Some(0x794c_7630),
            ..suitable_host()
        };
        let fixes = [
            "with sudo",
            "install the package runc",
            "slirp4netns, or set `provider.local.uplink: false`",
            "CONFIG_BRIDGE",
            "CONFIG_VXLAN",
            "CONFIG_NFT_FIB_IPV4",
            "cgroup_enable=memory",
            "modprobe tun",
            "need 1200 MB of memory, and 1199 MB are free",
            "/data is on overlayfs",
        ];
        let problems = problems(&facts, &REQUIREMENTS);
        assert_eq!(problems.len(), fixes.len(), "{problems:#?}");
        assert!(problems.iter().zip(fixes).all(|(problem, fix)| problem.contains(fix)), "{problems:#?}");
    }

    #[test]
    fn an_unprivileged_container_and_a_full_disk_are_named() {
        let facts = HostFacts { capabilities: Some(1 << 27), disk_mb: Some(100), ..suitable_host() };
        let found = problems(&facts, &REQUIREMENTS);
        assert!(found[0].contains("CAP_NET_ADMIN, CAP_SYS_ADMIN here") && found[1].contains("100 MB free"));
        assert_eq!(problems(&facts, &Requirements::default()).len(), 1);
    }
}
