//! The `firewall` section.

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{FirewallPeer, PortRange, Protocol};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Firewall {
    /// Whether the firewall is enforced. Default: `false` on `hosts`, otherwise `true`.
    pub enabled: bool,
    /// The address ranges that may reach the Kubernetes API. Default: `0.0.0.0/0`.
    #[schemars(with = "Vec<String>")]
    pub api_access: Vec<Ipv4Net>,
    /// The address ranges that may reach NodePorts. Default: none for a new cloud cluster, otherwise the same as
    /// `apiAccess`.
    #[schemars(with = "Vec<String>")]
    pub node_port_access: Vec<Ipv4Net>,
    /// Whether `nodePortAccess` also applies to the control-plane nodes of a cluster that has workers. Default: `false`
    /// for a new cloud cluster, `true` for any other new cluster, otherwise the last applied value.
    #[serde(default = "Firewall::released_control_plane_node_ports")]
    pub control_plane_node_ports: bool,
    /// The address ranges that may reach the control plane by SSH. Required on clouds.
    #[schemars(with = "Vec<String>")]
    pub ssh_access: Vec<Ipv4Net>,
    /// Whether to allow all traffic between the cluster's nodes. This allows nothing more from outside. Default:
    /// `false`.
    pub allow_all_in_cluster_traffic: bool,
    /// Additional rules that allow inbound traffic.
    pub rules: Vec<FirewallRule>,
}

impl Firewall {
    /// A spec from before the field existed opens NodePorts on every node.
    fn released_control_plane_node_ports() -> bool {
        true
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct FirewallRule {
    /// A name that is shown as the reason for the rule. Default: `custom`.
    pub name: String,
    /// The source of the traffic: a pool, a role or an address range.
    pub from: FirewallPeer,
    /// The destination of the traffic: a pool or a role.
    pub to: FirewallPeer,
    /// The IP protocol. Default: `tcp`.
    pub protocol: Protocol,
    /// A port (`5432`) or a range (`8000-8010`). Required for protocols that have ports.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ports: Option<PortRange>,
}
