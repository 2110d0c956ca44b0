//! A pool's files and sysctls, and the capacity of a node's pod CIDR.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::InvalidValue;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PoolFile {
    /// The file to copy, on the machine where keelyard runs.
    pub from: PathBuf,
    /// The absolute path of the file on the nodes.
    pub path: PathBuf,
    /// The file's mode, in octal. The file is owned by root. Default: `"0644"`.
    pub mode: FileMode,
}

/// A file's permission bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileMode(pub u32);

impl fmt::Display for FileMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:04o}", self.0)
    }
}

impl FromStr for FileMode {
    type Err = InvalidValue;

    fn from_str(text: &str) -> Result<Self, InvalidValue> {
        let digits = text.strip_prefix("0o").unwrap_or(text);
        let has_right_form = (3..=4).contains(&digits.len()) && !digits.starts_with('+');
        let fix = "write three or four octal digits, as for chmod, such as \"0644\"";
        match u32::from_str_radix(digits, 8) {
            Ok(bits) if has_right_form => Ok(Self(bits)),
            _ => Err(InvalidValue::new(text, "is not a file mode", fix)),
        }
    }
}

/// The sysctls under `net` that act on the whole kernel, or that can make it load a module.
const KERNEL_WIDE_NET_SYSCTLS: &[&str] = &[
    "net/ipv4/tcp_allowed_congestion_control",
    "net/ipv4/tcp_congestion_control",
    "net/ipv4/tcp_low_latency",
    "net/ipv4/tcp_max_orphans",
    "net/ipv4/tcp_mem",
    "net/ipv4/udp_mem",
    "net/netfilter/nf_conntrack_buckets",
    "net/netfilter/nf_conntrack_expect_max",
    "net/netfilter/nf_conntrack_max",
    "net/netfilter/nf_log_all_netns",
    "net/nf_conntrack_max",
];

/// The prefixes of more kernel-wide sysctls, which exist only in the initial network namespace.
const KERNEL_WIDE_NET_PREFIXES: &[&str] = &[
    "net/ipv4/fib_sync_mem",
    "net/ipv4/inet_peer_",
    "net/ipv4/neigh/default/",
    "net/ipv4/route/error_",
    "net/ipv4/route/gc_",
    "net/ipv4/route/max_size",
    "net/ipv4/route/redirect_",
    "net/ipv6/mld_",
    "net/ipv6/neigh/default/",
];

/// The only sysctls under `net/core` that belong to a network namespace.
const NAMESPACED_CORE_SYSCTLS: &[&str] = &["somaxconn", "optmem_max", "txrehash", "rps_default_mask"];

/// The sysctl's file below `/proc/sys`. As in sysctl.d(5), the first separator says how the others are read.
pub fn sysctl_path(name: &str) -> String {
    if name.chars().find(|c| ['.', '/'].contains(c)) == Some('/') {
        return name.to_owned();
    }
    let swap = |c| match c {
        '.' => '/',
        '/' => '.',
        other => other,
    };
    name.chars().map(swap).collect()
}

/// Whether a node that is a container can set this sysctl without changing the machine around it.
pub fn is_namespaced_sysctl(name: &str) -> bool {
    let path = sysctl_path(name);
    match path.strip_prefix("net/core/") {
        Some(setting) => NAMESPACED_CORE_SYSCTLS.contains(&setting),
        None => {
            let is_kernel_wide = KERNEL_WIDE_NET_SYSCTLS.contains(&path.as_str())
                || KERNEL_WIDE_NET_PREFIXES.iter().any(|prefix| path.starts_with(prefix));
            path.starts_with("net/") && !is_kernel_wide
        }
    }
}

/// The values that kubelet gives these sysctls each time it starts. It exits if it cannot.
pub const KUBELET_SYSCTLS: [(&str, &str); 6] = [
    ("vm/overcommit_memory", "1"),
    ("vm/panic_on_oom", "0"),
    ("kernel/panic", "10"),
    ("kernel/panic_on_oops", "1"),
    ("kernel/keys/root_maxkeys", "1000000"),
    ("kernel/keys/root_maxbytes", "25000000"),
];

/// Pods' traffic stops if one of these is off.
pub const NETWORK_SYSCTLS: [&str; 3] =
    ["net/ipv4/ip_forward", "net/ipv4/conf/all/forwarding", "net/bridge/bridge-nf-call-iptables"];

/// How many pods a node's range has room for: 250 in a /24. Its first two addresses and its last are not for pods.
pub fn pod_capacity(prefix_length: u8) -> u64 {
    let addresses = 1u64 << 32u8.saturating_sub(prefix_length);
    addresses.saturating_sub((addresses * 3 / 128).max(3))
}
