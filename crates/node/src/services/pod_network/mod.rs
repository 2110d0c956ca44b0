//! The `builtin` pod network: a bridge on each node, and VXLAN between nodes.
//!
//! Everything about a peer follows from its pod range and its address, so no Node is ever written.

mod agent;
mod boot;
mod cni;
mod members;
pub(crate) mod netlink;
pub mod policy;
mod rules;
mod tunnel;

use std::net::Ipv4Addr;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};

pub use agent::{Options, follow};
pub use boot::{BootConfig, restore_after_boot};
use netlink::Netlink;

pub const BRIDGE: &str = "cni0";
pub const DEVICE: &str = "keelyard.vx";
const BRIDGE_FILTER: &str = "net/bridge/bridge-nf-call-iptables";

/// The settings that all nodes share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Network {
    pub pod_cidr: Ipv4Net,
    pub service_cidr: Ipv4Net,
    /// VXLAN's UDP port.
    pub port: u16,
}

/// A node, as the pod network sees it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Peer {
    /// The node's InternalIP.
    pub address: Ipv4Addr,
    /// The node's own pod range.
    pub pod_cidr: Ipv4Net,
}

/// Sets this node up without the API server, so that it is Ready as soon as kubelet starts. Returns what it changed.
///
/// `peers` may include `own`. Routes to nodes that are not among them stay: only the agent knows of every node.
/// The CNI configuration goes under `root`; putting the plugins in `opt/cni/bin` there is left to the caller.
pub async fn prepare(own: Peer, peers: &[Peer], network: &Network, root: &Path) -> Result<Vec<String>> {
    converge(&Netlink::open()?, own, peers, |_| true, network, root).await
}

/// Removes all that [`prepare`], the agent and the bridge plugin created, except the plugins themselves.
pub async fn remove(root: &Path) -> Result<()> {
    cni::remove(root)?;
    let netlink = Netlink::open()?;
    for name in [DEVICE, BRIDGE] {
        if let Some(link) = netlink.link_named(name).await? {
            netlink.delete_link(&link).await?;
        }
    }
    policy::remove().await?;
    rules::remove().await
}

/// Changes what differs, and lists the changes. `spare` selects the ranges whose routes stay although no peer has them.
async fn converge(
    netlink: &Netlink,
    own: Peer,
    peers: &[Peer],
    spare: impl Fn(Ipv4Net) -> bool,
    network: &Network,
    root: &Path,
) -> Result<Vec<String>> {
    for Peer { address, pod_cidr } in peers.iter().chain([&own]) {
        ensure!(
            network.can_assign(*pod_cidr),
            "{pod_cidr}, the range of {address}, is not within {}",
            network.pod_cidr
        );
    }
    let mut changes = Vec::new();
    if turn_on("net/ipv4/ip_forward").context("cannot turn on forwarding")? {
        changes.push("turned on forwarding".to_owned());
    }
    // The setting is missing without the module br_netfilter. The rules then make up for it.
    let bridge_filter = turn_on(BRIDGE_FILTER);
    if matches!(bridge_filter, Ok(true)) {
        changes.push("turned on filtering of bridged traffic".to_owned());
    }
    if rules::ensure(network, bridge_filter.is_ok()).await? {
        changes.push(format!("wrote the nftables table {}", rules::TABLE));
    }
    let others: Vec<_> = peers.iter().copied().filter(|peer| peer.pod_cidr != own.pod_cidr).collect();
    // The filter is written before the device exists, so that its port is never open to everybody.
    let senders = tunnel::senders(netlink, &others, &spare).await?;
    if rules::ensure_tunnel_filter(own.address, &senders, network.port).await? {
        changes.push(format!("wrote the nftables table {}", rules::TUNNEL_TABLE));
    }
    let device = tunnel::ensure_device(netlink, own, network.port, &mut changes).await?;
    tunnel::ensure_peers(netlink, device.index, &others, spare, &mut changes).await?;
    // The CNI configuration is written last, because it makes the node Ready.
    if cni::write_config(root, own.pod_cidr, device.mtu)? {
        changes.push("wrote the CNI configuration".to_owned());
    }
    Ok(changes)
}

impl Network {
    /// Whether a node can have this range: there must be room for the tunnel, the bridge and a pod.
    pub(super) fn can_assign(&self, range: Ipv4Net) -> bool {
        self.pod_cidr.contains(&range) && range == range.trunc() && range.prefix_len() <= 30
    }
}

/// Sets a sysctl of this network namespace to 1. It reads first, because /proc/sys is read-only in most containers.
pub(crate) fn turn_on(sysctl: &str) -> std::io::Result<bool> {
    let path = Path::new("/proc/sys").join(sysctl);
    let was_off = fs_err::read_to_string(&path)?.trim() != "1";
    if was_off {
        fs_err::write(&path, "1")?;
    }
    Ok(was_off)
}
