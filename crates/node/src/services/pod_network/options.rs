//! The options of the agent's pod network part.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use super::settings::PodNetworkConfig;
use crate::services::agent::READY_AT;
use crate::services::metrics::NetworkCounts;

#[derive(Clone, Debug)]
pub struct PodNetworkOptions {
    pub node_name: String,
    pub network: PodNetworkConfig,
    /// Whether NetworkPolicies are enforced.
    pub policies: bool,
    /// Where the host's `etc/cni/net.d`, `opt/cni/bin` and `var/lib/cni/results` are mounted.
    pub root: PathBuf,
    /// The plugins to copy to a host that lacks them.
    pub plugins: PathBuf,
    /// The address that accepts connections once the routes are set and the policies are enforced.
    pub ready_at: SocketAddr,
    pub repair_interval: Duration,
    pub counts: Arc<NetworkCounts>,
}

impl PodNetworkOptions {
    /// Returns the default options, with the paths of the DaemonSet's pod.
    pub fn new(node_name: String, network: PodNetworkConfig) -> Self {
        Self {
            node_name,
            network,
            policies: false,
            root: "/host".into(),
            plugins: "/opt/cni/bin".into(),
            ready_at: READY_AT,
            repair_interval: Duration::from_secs(30),
            counts: Arc::default(),
        }
    }
}
