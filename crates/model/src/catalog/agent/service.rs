//! The node agent as a systemd service, which saves each node a pod.
//!
//! The service has no token. It authenticates with kubelet's certificate and impersonates the agent's ServiceAccount.
//! That gives a node no more access than the DaemonSet does, since a kubelet can request that pod's token.

use keelyard_spec::{Cni, NodeAgent};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{METRICS, NAME, all_requirements, enabled_features, is_scraped};
use crate::catalog::{BUILTIN, builtin, k8s};
use crate::{Blueprint, ClusterFacts};

/// How a node runs its agent as a service.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentService {
    /// The arguments of `keelyard-node`.
    pub args: Vec<String>,
    /// The directories that must exist before it starts.
    pub directories: Vec<String>,
}

impl AgentService {
    /// Returns `None` if the agent is a DaemonSet, or if the spec enables none of its features.
    pub fn of(blueprint: &Blueprint, facts: &ClusterFacts, node_name: &str) -> Option<Self> {
        let spec = blueprint.spec();
        let has_network = spec.network.cni == Cni::Builtin || blueprint.builtin_replaces_cni();
        let has_features = has_network || enabled_features(blueprint).next().is_some();
        if spec.node_agent != NodeAgent::Service || !has_features {
            return None;
        }
        let (account, network) = if has_network { (BUILTIN.addon.name, Some(&builtin::FEATURE)) } else { (NAME, None) };
        let requirements = all_requirements(network, blueprint, facts, NodeAgent::Service);
        let mut args = requirements.args;
        args.push(format!("--node-name={node_name}"));
        args.push(format!("--as=system:serviceaccount:{}:{account}", k8s::NAMESPACE));
        if is_scraped(blueprint) {
            args.push(format!("--metrics={}", METRICS.socket()));
        }
        let directories = requirements.directories.iter().map(|directory| directory.path.to_owned()).collect();
        Some(Self { args, directories })
    }
}

/// Lets nodes impersonate this ServiceAccount, and no other.
pub(super) fn impersonation(account: &str) -> [Value; 2] {
    let name = format!("keelyard:{account}:impersonator");
    let rule = k8s::merged(k8s::rule("", &["serviceaccounts"], &["impersonate"]), json!({"resourceNames": [account]}));
    let binding = json!({
        "roleRef": {"apiGroup": k8s::RBAC, "kind": "Role", "name": name},
        "subjects": [{"apiGroup": k8s::RBAC, "kind": "Group", "name": "system:nodes"}],
    });
    let api_version = format!("{}/v1", k8s::RBAC);
    [
        k8s::object(&api_version, "Role", &name, json!({"rules": [rule]})),
        k8s::object(&api_version, "RoleBinding", &name, binding),
    ]
}
