//! The pod network's device names, and the settings of the cluster and of each node.

use std::net::Ipv4Addr;
use std::path::Path;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub const BRIDGE: &str = "cni0";

pub const DEVICE: &str = "keelyard.vx";

pub const BRIDGE_FILTER: &str = "net/bridge/bridge-nf-call-iptables";

/// The settings that all nodes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PodNetworkConfig {
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// VXLAN's UDP port.
    pub port: u16,
}

impl PodNetworkConfig {
    /// Whether a node can have this range: there must be room for the tunnel, the bridge and a pod.
    pub(super) fn can_assign(&self, range: Ipv4Net) -> bool {
        self.pod_cidr.contains(&range) && range == range.trunc() && range.prefix_len() <= 30
    }
}

/// A node, as the pod network sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    /// The node's InternalIP.
    pub address: Ipv4Addr,
    /// The node's own pod range.
    pub pod_cidr: Ipv4Net,
}

/// Sets a sysctl of this network namespace to 1. It reads first, because /proc/sys is read-only in most containers.
pub(crate) fn enable_sysctl(sysctl: &str) -> std::io::Result<bool> {
    let path = Path::new("/proc/sys").join(sysctl);
    let was_off = fs_err::read_to_string(&path)?.trim() != "1";
    if was_off {
        fs_err::write(&path, "1")?;
    }
    Ok(was_off)
}
