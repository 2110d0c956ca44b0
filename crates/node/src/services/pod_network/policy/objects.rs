//! The fields of NetworkPolicies, Pods and Namespaces that enforcement needs. Every node holds all of these objects.
//!
//! A value that is not understood selects nothing, so that one odd object does not stop the watch of all others.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use keelyard_kube::{Kind, TypedObject};
use serde::Deserialize;

pub type Labels = BTreeMap<String, String>;

/// On a static pod's mirror, the UID under which kubelet runs the pod.
const MIRROR_ANNOTATION: &str = "kubernetes.io/config.mirror";

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NetworkPolicy {
    pub metadata: PolicyMetadata,
    pub spec: PolicySpec,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct PolicyMetadata {
    pub namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicySpec {
    pub pod_selector: Selector,
    policy_types: Vec<String>,
    ingress: Vec<Rule>,
    egress: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Direction {
    Ingress,
    Egress,
}

impl PolicySpec {
    /// Returns `None` if the policy does not isolate its pods in this direction.
    pub fn rules(&self, direction: Direction) -> Option<&[Rule]> {
        let (name, rules, by_default) = match direction {
            Direction::Ingress => ("Ingress", &self.ingress, true),
            Direction::Egress => ("Egress", &self.egress, !self.egress.is_empty()),
        };
        let is_listed = self.policy_types.iter().any(|listed| listed == name);
        let applies = if self.policy_types.is_empty() { by_default } else { is_listed };
        applies.then_some(rules)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Rule {
    /// An empty list matches every peer.
    #[serde(alias = "from", alias = "to")]
    pub peers: Vec<PolicyPeer>,
    /// An empty list matches all traffic.
    pub ports: Vec<PolicyPort>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyPeer {
    pub pod_selector: Option<Selector>,
    pub namespace_selector: Option<Selector>,
    pub ip_block: Option<IpBlock>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
pub struct IpBlock {
    pub cidr: String,
    pub except: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PolicyPort {
    pub protocol: Protocol,
    /// `None` matches every port of the protocol.
    pub port: Option<Port>,
    pub end_port: Option<u16>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(untagged)]
pub enum Port {
    Number(u16),
    Name(String),
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    #[default]
    Tcp,
    Udp,
    Sctp,
    #[serde(other)]
    Unknown,
}

impl Protocol {
    pub fn number(self) -> Option<u8> {
        match self {
            Self::Tcp => Some(6),
            Self::Udp => Some(17),
            Self::Sctp => Some(132),
            Self::Unknown => None,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Selector {
    match_labels: Labels,
    match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(default)]
struct Requirement {
    key: String,
    operator: String,
    values: Vec<String>,
}

impl Selector {
    pub fn matches(&self, labels: &Labels) -> bool {
        self.match_labels.iter().all(|(key, value)| labels.get(key) == Some(value))
            && self.match_expressions.iter().all(|requirement| requirement.is_met_by(labels))
    }
}

impl Requirement {
    fn is_met_by(&self, labels: &Labels) -> bool {
        let value = labels.get(&self.key);
        let is_listed = value.is_some_and(|value| self.values.contains(value));
        match self.operator.as_str() {
            "In" => is_listed,
            "NotIn" => !is_listed,
            "Exists" => value.is_some(),
            "DoesNotExist" => value.is_none(),
            _ => false,
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct Namespace {
    pub metadata: NamespaceMetadata,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
pub struct NamespaceMetadata {
    pub name: String,
    pub labels: Labels,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(from = "PodObject")]
pub struct Pod {
    pub uid: String,
    /// The UID by which the container runtime knows a static pod, in place of `uid`.
    pub static_uid: Option<String>,
    pub namespace: String,
    pub labels: Labels,
    /// The address in the Pod's status. It is `None` in the host network, and once the pod has terminated.
    pub address: Option<Ipv4Addr>,
    named_ports: Vec<ContainerPort>,
}

impl Pod {
    /// Several containers may use one name.
    pub fn ports_named(&self, name: &str, protocol: Protocol) -> impl Iterator<Item = u16> {
        let named = self.named_ports.iter().filter(move |port| port.name == name && port.protocol == protocol);
        named.map(|port| port.container_port)
    }
}

impl From<PodObject> for Pod {
    fn from(PodObject { mut metadata, spec, status }: PodObject) -> Self {
        let is_terminated = matches!(status.phase.as_str(), "Succeeded" | "Failed");
        let has_own_address = !is_terminated && !spec.host_network;
        let sidecars = spec.init_containers.into_iter().filter(|container| container.restart_policy == "Always");
        let ports = spec.containers.into_iter().chain(sidecars).flat_map(|container| container.ports);
        Self {
            uid: metadata.uid,
            static_uid: metadata.annotations.remove(MIRROR_ANNOTATION),
            namespace: metadata.namespace,
            labels: metadata.labels,
            address: if has_own_address { status.pod_ip.parse().ok() } else { None },
            named_ports: ports.filter(|port| !port.name.is_empty()).collect(),
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodObject {
    metadata: PodMetadata,
    spec: PodSpec,
    status: PodStatus,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodMetadata {
    uid: String,
    namespace: String,
    labels: Labels,
    annotations: BTreeMap<String, String>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodSpec {
    host_network: bool,
    containers: Vec<Container>,
    init_containers: Vec<Container>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Container {
    ports: Vec<ContainerPort>,
    restart_policy: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ContainerPort {
    name: String,
    protocol: Protocol,
    container_port: u16,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PodStatus {
    phase: String,
    #[serde(rename = "podIP")]
    pod_ip: String,
}

impl TypedObject for NetworkPolicy {
    const KIND: Kind = Kind::NETWORK_POLICY;
}

impl TypedObject for Namespace {
    const KIND: Kind = Kind::NAMESPACE;
}

impl TypedObject for Pod {
    const KIND: Kind = Kind::POD;
}
