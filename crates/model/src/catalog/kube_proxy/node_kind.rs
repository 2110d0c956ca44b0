//! kube-proxy cannot use a Service to reach the API, so managed and unmanaged nodes each need their own DaemonSet.

use keelyard_spec::Role;
use serde_json::{Value, json};

use crate::ClusterFacts;
use crate::catalog::k8s;
use crate::ports::{API_PROXY, API_SERVER};

/// A name in every API server's certificate. On unmanaged nodes, the pods resolve it to the control-plane addresses.
const API_NAME: &str = "kubernetes";

/// The nodes that a DaemonSet is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum NodeKind {
    Managed,
    /// Nodes that `kubeadm join` added. They have no api-proxy.
    Unmanaged,
}

impl NodeKind {
    pub fn all(facts: &ClusterFacts) -> &'static [Self] {
        if facts.allows_unmanaged_nodes { &[Self::Managed, Self::Unmanaged] } else { &[Self::Managed] }
    }

    pub fn name(self, base: &str) -> String {
        match self {
            Self::Managed => base.to_owned(),
            // Clusters of the first release have objects of this name, and another name would replace their pods.
            Self::Unmanaged => format!("{base}-guests"),
        }
    }

    /// The API's `host:port`.
    pub fn api(self) -> String {
        match self {
            Self::Managed => API_PROXY.socket(),
            Self::Unmanaged => format!("{API_NAME}:{}", API_SERVER.port),
        }
    }

    /// The pod's fields that select its nodes and let it resolve the API's name.
    pub fn pod(self, facts: &ClusterFacts) -> Value {
        let operator = match self {
            Self::Managed => "Exists",
            Self::Unmanaged => "DoesNotExist",
        };
        let mut pod = k8s::pool_label_affinity(operator);
        if self == Self::Unmanaged {
            let servers = facts.nodes.iter().filter(|node| node.role == Role::ControlPlane);
            pod["hostAliases"] = servers.map(|node| json!({"ip": node.address, "hostnames": [API_NAME]})).collect();
        }
        pod
    }
}
