//! Creates, updates and removes this node's part of the pod network.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use ipnet::Ipv4Net;

use super::netlink::Netlink;
use super::settings::{BRIDGE, BRIDGE_FILTER, DEVICE, Peer, PodNetworkConfig, enable_sysctl};
use super::{cni, policy, rules, tunnel};

/// Sets this node up without the API server, so that it is Ready as soon as kubelet starts. Returns what it changed.
///
/// `peers` may include `own`. Routes to nodes that are not among them stay: only the agent knows of every node.
/// The CNI configuration goes under `root`; putting the plugins in `opt/cni/bin` there is left to the caller.
pub async fn prepare(own: Peer, peers: &[Peer], network: &PodNetworkConfig, root: &Path) -> Result<Vec<String>> {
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
pub async fn converge(
    netlink: &Netlink,
    own: Peer,
    peers: &[Peer],
    spare: impl Fn(Ipv4Net) -> bool,
    network: &PodNetworkConfig,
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
    if enable_sysctl("net/ipv4/ip_forward").context("cannot turn on forwarding")? {
        changes.push("turned on forwarding".to_owned());
    }
    // The setting is missing without the module br_netfilter. The rules then make up for it.
    let bridge_filter = enable_sysctl(BRIDGE_FILTER);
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
