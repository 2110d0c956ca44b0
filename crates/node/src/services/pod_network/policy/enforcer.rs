//! Combines the API's objects with this node's pods, and loads the resulting rules.

use std::path::{Path, PathBuf};

use anyhow::Result;
use ipnet::Ipv4Net;

use super::attachments;
use super::loader::Loader;
use super::resolve::{ClusterObjects, Permissions, resolve};
use super::tables::{self, Bridge};
use crate::services::pod_network::netlink::Netlink;
use crate::services::pod_network::settings::BRIDGE;

/// This sysctl is missing without the module br_netfilter.
const BRIDGE_FILTER: &str = "/proc/sys/net/bridge/bridge-nf-call-iptables";

/// Keeps the rules of the network namespace in which it was created. They stay when it is dropped.
pub struct Enforcer {
    root: PathBuf,
    netlink: Netlink,
    loader: Loader,
}

impl Enforcer {
    /// `root` is where the host's `var/lib/cni/results` is mounted.
    pub fn new(root: &Path) -> Result<Self> {
        Ok(Self { root: root.to_owned(), netlink: Netlink::open()?, loader: Loader::default() })
    }

    /// Returns how many of this node's pods the rules know. A cluster without policies gets no rules.
    pub async fn enforce(&mut self, cluster: ClusterObjects<'_>) -> Result<usize> {
        if cluster.policies.is_empty() {
            self.loader.load(Vec::new()).await?;
            return Ok(0);
        }
        let permissions = resolve(cluster, &attachments::read(&self.root)?);
        self.load(&permissions, cluster.own_range).await?;
        Ok(permissions.devices.len())
    }

    /// Blocks new pods between the cluster's first policy and the first list of pods. Existing rules already do that.
    pub async fn hold_back_new_pods(&mut self, own_range: Ipv4Net) -> Result<()> {
        if !self.loader.has_loaded_nothing() {
            return Ok(());
        }
        self.load(&Permissions::for_present_pods(&attachments::read(&self.root)?), own_range).await
    }

    /// Returns whether the rules were changed from outside. If so, the next [`Self::enforce`] replaces them.
    pub async fn detect_drift(&mut self) -> Result<bool> {
        self.loader.detect_drift().await
    }

    async fn load(&mut self, permissions: &Permissions, range: Ipv4Net) -> Result<()> {
        let is_filtered = std::fs::read_to_string(BRIDGE_FILTER).is_ok_and(|value| value.trim() == "1");
        let unfiltered = if is_filtered { None } else { self.netlink.link_named(BRIDGE).await? };
        let bridge = Bridge { range, unfiltered_at: unfiltered.map(|link| link.mac) };
        self.loader.load(tables::enforcing(permissions, &bridge)).await
    }
}
