//! The flags of the node agent. Doc comments here are the text of `--help`.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::Result;
use keelyard_node::services::agent::{self, AgentPart, ApiAccess};
use keelyard_node::services::load_balancer::LoadBalancer;
use keelyard_node::services::storage::LocalProvisioner;
use keelyard_node::services::{netfilter, pod_network};
use keelyard_spec::{AddressRange, Ipv4Net};

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(long, value_name = "NAME", env = "NODE_NAME")]
    node_name: String,
    /// The node's API proxy. Without it, the `kubernetes` Service is used
    #[arg(long, value_name = "HOST:PORT")]
    api: Option<String>,
    /// Run outside a pod: authenticate with kubelet's certificate, and impersonate this user
    #[arg(long = "as", value_name = "USER", requires = "api")]
    user: Option<String>,
    /// Also do the work of the command `netfilter`, for this range of pods
    #[arg(long, value_name = "CIDR", requires = "user")]
    netfilter: Option<Ipv4Net>,
    /// Where to serve metrics
    #[arg(long, value_name = "ADDRESS", env = "METRICS_ADDRESS")]
    metrics: Option<SocketAddr>,

    /// Serve Services of type LoadBalancer
    #[arg(long)]
    load_balancer: bool,
    /// An address range for those Services, such as 192.0.2.200-192.0.2.220. May be repeated
    #[arg(long, value_name = "RANGE", requires = "load_balancer")]
    load_balancer_addresses: Vec<AddressRange>,
    /// The file in which to list those Services for `forward-ports`
    #[arg(long, value_name = "FILE", requires = "load_balancer")]
    load_balancer_table: Option<PathBuf>,

    /// Maintain the routes of the builtin pod network, which has this range
    #[arg(long, value_name = "CIDR", requires_all = ["service_cidr", "port"])]
    pod_cidr: Option<Ipv4Net>,
    #[arg(long, value_name = "CIDR", requires = "pod_cidr")]
    service_cidr: Option<Ipv4Net>,
    /// The tunnel's UDP port
    #[arg(long, requires = "pod_cidr")]
    port: Option<u16>,
    /// Enforce NetworkPolicies in the pod network
    #[arg(long, requires = "pod_cidr")]
    network_policies: bool,

    /// Provision local volumes. This is the node's directory for them, or where it is mounted
    #[arg(long, value_name = "DIRECTORY")]
    volumes: Option<PathBuf>,
}

impl Arguments {
    fn access(&self) -> ApiAccess {
        match (self.api.clone(), self.user.clone()) {
            (Some(proxy), Some(user)) => ApiAccess::Service { proxy, user },
            (proxy, _) => ApiAccess::Pod { proxy },
        }
    }

    fn network(&self) -> Option<pod_network::PodNetworkConfig> {
        Some(pod_network::PodNetworkConfig {
            pod_cidr: self.pod_cidr?,
            service_cidr: self.service_cidr?,
            port: self.port?,
        })
    }
}

pub async fn run(arguments: Arguments) -> Result<()> {
    let node_name = &arguments.node_name;
    let mut parts: Vec<Arc<dyn AgentPart>> = Vec::new();
    if arguments.load_balancer {
        let ranges = arguments.load_balancer_addresses.clone();
        parts.push(Arc::new(LoadBalancer::new(node_name.clone(), ranges, arguments.load_balancer_table.clone())));
    }
    if let Some(network) = arguments.network() {
        let mut options = pod_network::PodNetworkOptions::new(node_name.clone(), network);
        options.policies = arguments.network_policies;
        if arguments.user.is_some() {
            options.root = "/".into();
        }
        parts.push(Arc::new(options));
    }
    if let Some(root) = &arguments.volumes {
        parts.push(Arc::new(LocalProvisioner::new(node_name.clone(), root.clone())));
    }
    if let Some(pod_cidr) = arguments.netfilter {
        std::thread::spawn(move || netfilter::run(pod_cidr));
    }
    agent::run(parts, arguments.access(), arguments.metrics).await
}
