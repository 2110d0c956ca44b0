//! What goes on a node's disk: static pods, kubelet's settings and systemd units.

mod control_plane;
pub mod credential_provider;
mod etcd;
pub mod hardening;
mod kubelet;
pub mod metadata;
pub mod network_managers;
pub(crate) mod overrides;
pub mod paths;
mod pool_kubelet;
mod reservations;
mod static_pod;
pub mod units;

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use keelyard_spec::release::Release;
use keelyard_spec::{Kubernetes, Network, Role};
use serde::{Deserialize, Serialize};

pub use control_plane::{DEFAULT_AUDIT_POLICY, api_server, controller_manager, encryption_config, scheduler};
pub use etcd::{EtcdStart, etcd, etcd_client_url, etcd_peer_url, etcd_restore};
pub use kubelet::{kubelet_config, shared_kubelet_config};
pub use pool_kubelet::with_pool_settings;
pub use reservations::Capacity;
pub use static_pod::{ControlPlaneComponent, StaticPod};

/// What the spec and the cluster's facts say about one node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct NodeSettings {
    pub name: String,
    pub role: Role,
    pub address: Ipv4Addr,
    pub pod_range: Ipv4Net,
    pub kubernetes: Kubernetes,
    pub network: Network,
    /// `None` on `local` and `hosts`.
    pub cloud: Option<CloudNode>,
    /// Whether the cluster has the add-on `monitoring`.
    #[serde(default, rename = "shows_metrics")]
    pub exposes_metrics: bool,
}

/// What a node needs because it is on a cloud.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CloudNode {
    pub provider_id: String,
    /// The issuers of service-account tokens. The first signs, and all are accepted.
    pub issuers: Vec<String>,
    /// The address of the metadata server, if pods may reach it only through the proxy.
    #[serde(default)]
    pub concealed_metadata: Option<Ipv4Addr>,
    /// The registry for which kubelet gets credentials with the machine's instance identity.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub registry: Option<credential_provider::CloudRegistry>,
}

impl NodeSettings {
    pub fn release(&self) -> Release {
        Release::new(self.kubernetes.source, self.kubernetes.version)
    }
}

/// The traits of a machine that change its configuration. The default is an ordinary machine.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct MachineTraits {
    pub in_container: bool,
    pub cgroup_v1: bool,
    /// Without `CAP_SYS_RESOURCE`, nothing may lower its OOM score or raise a limit.
    pub lacks_sys_resource: bool,
    pub lacks_hugetlb: bool,
    /// Whether the node's kubelet already runs with [`GC_PERCENT_IN_CONTAINERS`].
    #[serde(default)]
    pub has_gc_percent: bool,
}

/// The `GOGC` of kube-proxy on nodes that are containers. The first release gave it to every component there.
pub const GC_PERCENT_IN_CONTAINERS: &str = "300";

impl MachineTraits {
    /// The `GOGC` of the control plane, kubelet and containerd.
    ///
    /// New nodes keep Go's default, since a higher value costs three idle nodes about 300 MB. A node that has one keeps
    /// it, because a change would restart those components.
    pub fn gc_percent(&self) -> Option<&'static str> {
        self.has_gc_percent.then_some(GC_PERCENT_IN_CONTAINERS)
    }

    /// Inside a container on cgroup v1, systemd does not see the hierarchy that kubelet needs.
    pub fn uses_systemd_cgroups(&self) -> bool {
        !(self.in_container && self.cgroup_v1)
    }
}

#[cfg(test)]
mod tests;
