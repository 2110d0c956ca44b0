//! Reads a Node.

use std::net::Ipv4Addr;

use k8s_openapi::api::core::v1::NodeCondition;
use k8s_openapi::jiff::Timestamp;

use crate::Node;

/// The annotation that distinguishes keelyard's cordon from an operator's, even in a later run.
pub(crate) const CORDON_ANNOTATION: &str = "keelyard.io/cordoned";
/// The label that keeps a node out of the load balancers of Services.
pub const EXCLUSION_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";
/// The annotation with the time at which keelyard set [`EXCLUSION_LABEL`]. An operator's label does not have it.
pub const EXCLUSION_ANNOTATION: &str = "keelyard.io/excluded-from-load-balancers";

pub fn name(node: &Node) -> &str {
    node.metadata.name.as_deref().unwrap_or_default()
}

fn ready_condition(node: &Node) -> Option<&NodeCondition> {
    node.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == "Ready")
}

pub fn is_ready(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status == "True")
}

/// Whether Ready is Unknown, which means that the kubelet has stopped reporting.
pub fn is_ready_unknown(node: &Node) -> bool {
    ready_condition(node).is_some_and(|ready| ready.status == "Unknown")
}

/// Why the node is not Ready, or `None` if it is.
pub fn not_ready_reason(node: &Node) -> Option<String> {
    if is_ready(node) {
        return None;
    }
    let Some(ready) = ready_condition(node) else { return Some("it has no status".to_owned()) };
    let explanation = non_empty(&ready.message).or(non_empty(&ready.reason));
    Some(explanation.map_or_else(|| format!("Ready is {}", ready.status), str::to_owned))
}

/// The kubelet's version, such as `1.34.3`, without the `v` or a suffix. `None` until the kubelet has reported it.
pub fn kubelet_version(node: &Node) -> Option<&str> {
    let reported = &node.status.as_ref()?.node_info.as_ref()?.kubelet_version;
    reported.trim_start_matches('v').split(['-', '+']).next().filter(|version| !version.is_empty())
}

pub fn pod_cidr(node: &Node) -> Option<&str> {
    non_empty(&node.spec.as_ref()?.pod_cidr)
}

pub fn provider_id(node: &Node) -> Option<&str> {
    non_empty(&node.spec.as_ref()?.provider_id)
}

/// The first InternalIP that is an IPv4 address.
pub fn internal_address(node: &Node) -> Option<Ipv4Addr> {
    let addresses = node.status.as_ref()?.addresses.as_ref()?;
    addresses.iter().filter(|entry| entry.type_ == "InternalIP").find_map(|entry| entry.address.parse().ok())
}

/// Whether the node is unschedulable, whoever made it so.
pub fn is_cordoned(node: &Node) -> bool {
    node.spec.as_ref().is_some_and(|spec| spec.unschedulable == Some(true))
}

/// Whether the node has a cordon that [`crate::Api::uncordon`] would undo.
pub fn is_cordoned_by_keelyard(node: &Node) -> bool {
    node.metadata.annotations.as_ref().is_some_and(|annotations| annotations.contains_key(CORDON_ANNOTATION))
}

/// Whether the node has [`EXCLUSION_LABEL`], whoever set it.
pub fn is_excluded_from_load_balancers(node: &Node) -> bool {
    node.metadata.labels.as_ref().is_some_and(|labels| labels.contains_key(EXCLUSION_LABEL))
}

/// When keelyard took the node out of the load balancers, if it did.
pub fn excluded_since(node: &Node) -> Option<Timestamp> {
    node.metadata.annotations.as_ref()?.get(EXCLUSION_ANNOTATION)?.parse().ok()
}

/// Whether keelyard has cordoned the node or taken it out of the load balancers, and has not put it back.
pub fn is_cordoned_or_excluded_by_keelyard(node: &Node) -> bool {
    is_cordoned_by_keelyard(node) || excluded_since(node).is_some()
}

pub fn has_attached_volumes(node: &Node) -> bool {
    node.status.as_ref().and_then(|status| status.volumes_attached.as_ref()).is_some_and(|volumes| !volumes.is_empty())
}

fn non_empty(field: &Option<String>) -> Option<&str> {
    field.as_deref().filter(|text| !text.is_empty())
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn with_status(status: Value) -> Node {
        serde_json::from_value(json!({"status": status})).unwrap()
    }

    #[test]
    fn a_version_has_no_prefix_or_suffix_and_is_absent_until_reported() {
        let reporting = |version: &str| with_status(json!({"nodeInfo": {"kubeletVersion": version}}));
        assert_eq!(kubelet_version(&reporting("v1.34.3-eks+abc")), Some("1.34.3"));
        assert_eq!(kubelet_version(&reporting("")), None);
        assert_eq!(kubelet_version(&Node::default()), None);
    }

    #[test]
    fn an_unknown_ready_condition_differs_from_a_false_one() {
        let with =
            |status: &str| with_status(json!({"conditions": [{"type": "Ready", "status": status, "message": "why"}]}));
        assert_eq!(not_ready_reason(&with("True")), None);
        assert_eq!(not_ready_reason(&with("False")).as_deref(), Some("why"));
        assert_eq!(not_ready_reason(&Node::default()).as_deref(), Some("it has no status"));
        assert!(is_ready_unknown(&with("Unknown")));
        assert!(!is_ready_unknown(&with("False")));
        assert!(!is_ready_unknown(&Node::default()));
    }

    #[test]
    fn the_internal_address_is_the_ipv4_one() {
        let node = with_status(json!({"addresses": [
            {"type": "ExternalIP", "address": "192.0.2.1"},
            {"type": "InternalIP", "address": "fd00::1"},
            {"type": "InternalIP", "address": "10.0.0.2"},
        ]}));
        assert_eq!(internal_address(&node), Some(Ipv4Addr::new(10, 0, 0, 2)));
    }
}
