//! NetworkPolicy, enforced by nftables on the node of each pod that a policy selects.
//!
//! `resolve` decides what this node's pods may do, `tables` renders that for nft, and `loader` gives it to the kernel.
//! The rules name what is allowed, so a pod that they do not know yet has no network.

mod attachments;
mod controller;
mod enforcer;
mod loader;
mod objects;
mod ranges;
mod resolve;
mod tables;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_model::node_files::paths;
use keelyard_protocol::files::unless_missing;

pub(super) use self::controller::run;
pub use self::enforcer::Enforcer;
use self::loader::Loader;
pub use self::objects::{Namespace, NetworkPolicy, Pod};
pub use self::resolve::ClusterObjects;
use super::netlink::Netlink;
use super::settings::{BRIDGE, DEVICE};

/// Runs before each start of kubelet, which after a reboot starts pods as soon as it starts the agent.
pub(super) async fn deny_all_after_boot() -> Result<()> {
    let Some(text) = unless_missing(fs_err::read_to_string(paths::NETWORK_POLICY))? else { return Ok(()) };
    let pod_cidr = text.trim().parse();
    let pod_cidr = pod_cidr.with_context(|| format!("{} is damaged; run `keelyard apply`", paths::NETWORK_POLICY))?;
    deny_all_if_unused(pod_cidr).await
}

/// Keeps pods off the network until the agent has read the policies. It leaves alone a node whose network is in use.
pub async fn deny_all_if_unused(pod_cidr: Ipv4Net) -> Result<()> {
    let netlink = Netlink::open()?;
    for name in [DEVICE, BRIDGE] {
        if netlink.link_named(name).await?.is_some() {
            return Ok(());
        }
    }
    Loader::default().load(tables::deny_all(pod_cidr)).await
}

/// Removes the rules, if there are any.
pub async fn remove() -> Result<()> {
    Loader::default().load(Vec::new()).await
}
