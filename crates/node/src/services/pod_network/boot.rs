//! Sets up what pods need before the agent runs: on a new node, and after a reboot before kubelet starts any pod.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use keelyard_model::node_files::paths;
use keelyard_protocol::files::unless_missing;
use serde::{Deserialize, Serialize};

use super::netlink::Netlink;
use super::settings::{BRIDGE_FILTER, DEVICE, Peer, PodNetworkConfig, enable_sysctl};
use super::setup::prepare;
use super::{policy, rules};
use crate::machine::gate::Permit;
use crate::machine::journal::Journal;
use crate::machine::kernel;

const VERSION: u32 = 1;

/// The content of [`paths::POD_NETWORK`].
#[derive(Serialize, Deserialize)]
pub struct BootConfig {
    version: u32,
    network: PodNetworkConfig,
}

impl BootConfig {
    pub fn new(network: PodNetworkConfig) -> Self {
        Self { version: VERSION, network }
    }
}

/// Runs before each start of kubelet, and leaves alone a node whose network is in use.
///
/// Without the rules, a pod that starts before kube-proxy sends its first request for a Service down the default route.
/// That connection stays in conntrack and hangs, which costs CoreDNS 30 seconds.
pub async fn restore_after_boot() -> Result<()> {
    policy::deny_all_after_boot().await?;
    let Some(text) = unless_missing(fs_err::read_to_string(paths::POD_NETWORK))? else { return Ok(()) };
    if Netlink::open()?.link_named(DEVICE).await?.is_some() {
        return Ok(());
    }
    let advice = || format!("cannot use {}; run `keelyard apply`", paths::POD_NETWORK);
    let config: BootConfig = serde_json::from_str(&text).with_context(advice)?;
    ensure!(config.version == VERSION, "{} has version {}, not {VERSION}", paths::POD_NETWORK, config.version);
    rules::ensure(&config.network, enable_sysctl(BRIDGE_FILTER).is_ok()).await?;
    Ok(())
}

/// Sets up a new node, so that it is Ready as soon as kubelet starts.
pub async fn set_up_node(
    permit: Permit,
    journal: &mut Journal,
    own: Peer,
    network: &PodNetworkConfig,
    enforces_policies: bool,
) -> Result<()> {
    kernel::allow_forwarding(permit, journal)?;
    if enforces_policies {
        policy::deny_all_if_unused(network.pod_cidr).await?;
    }
    prepare(own, &[], network, Path::new("/")).await?;
    Ok(())
}
