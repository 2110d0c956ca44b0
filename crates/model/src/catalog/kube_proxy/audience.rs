//! kube-proxy cannot use a Service to reach the API, and its way there differs on guests.

use keelyard_spec::Role;
use serde_json::{Value, json};

use crate::ports::{API_PROXY, API_SERVER};
use crate::{POOL_LABEL, Site};

/// A name in every API server's certificate, which guests' pods resolve to the control-plane addresses.
const API_NAME: &str = "kubernetes";

/// Whose nodes a DaemonSet is for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Audience {
    Own,
    /// Nodes that `kubeadm join` added. They have no api-proxy.
    Guests,
}

impl Audience {
    pub fn all(site: &Site) -> &'static [Self] {
        if site.guests_invited { &[Self::Own, Self::Guests] } else { &[Self::Own] }
    }

    pub fn name(self, base: &str) -> String {
        if self == Self::Own { base.to_owned() } else { format!("{base}-guests") }
    }

    /// The API's `host:port`.
    pub fn api(self) -> String {
        match self {
            Self::Own => API_PROXY.socket(),
            Self::Guests => format!("{API_NAME}:{}", API_SERVER.port),
        }
    }

    /// The pod's fields that choose its nodes and lead it to the API.
    pub fn pod(self, site: &Site) -> Value {
        let operator = if self == Self::Own { "Exists" } else { "DoesNotExist" };
        let terms = json!({"nodeSelectorTerms": [{"matchExpressions": [{"key": POOL_LABEL, "operator": operator}]}]});
        let mut pod = json!({"affinity": {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": terms}}});
        if self == Self::Guests {
            let servers = site.nodes.iter().filter(|node| node.role == Role::ControlPlane);
            pod["hostAliases"] = servers.map(|node| json!({"ip": node.address, "hostnames": [API_NAME]})).collect();
        }
        pod
    }
}
