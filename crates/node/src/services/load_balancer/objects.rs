//! The few fields of Services, Nodes and EndpointSlices that load balancers need.

use std::collections::BTreeSet;
use std::net::Ipv4Addr;

use keelyard_kube::object::{is_condition_true, items, name, namespace, text};
use keelyard_kube::{Kind, ListScope, TypedObject};
use keelyard_model::load_balancer::{ADDRESS_ANNOTATION, serves};
use serde::Deserialize;
use serde_json::Value;

pub const SERVICE_NAME_LABEL: &str = "kubernetes.io/service-name";
const EXCLUDED_LABEL: &str = "node.kubernetes.io/exclude-from-external-load-balancers";

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(from = "Value")]
pub struct Service {
    pub namespace: String,
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    /// The creation time in RFC 3339, which sorts as text.
    pub created: String,
    /// Whether the Service has keelyard's `loadBalancerClass`, or none.
    pub is_ours: bool,
    /// The requested address, as the user wrote it.
    pub requested: Option<String>,
    /// The address in the Service's status.
    pub address: Option<Ipv4Addr>,
    /// Whether `externalTrafficPolicy` is `Local`.
    pub is_local: bool,
    pub tcp_ports: Vec<u16>,
}

impl Service {
    pub fn full_name(&self) -> String {
        format!("{}/{}", self.namespace, self.name)
    }
}

/// The Services that keelyard serves, the oldest first.
pub fn ours_by_age(services: &[Service]) -> Vec<&Service> {
    let mut ours: Vec<_> = services.iter().filter(|service| service.is_ours).collect();
    ours.sort_by_key(|&service| (&service.created, &service.namespace, &service.name));
    ours
}

impl From<Value> for Service {
    fn from(object: Value) -> Self {
        let metadata = &object["metadata"];
        let spec = &object["spec"];
        let requests = [&metadata["annotations"][ADDRESS_ANNOTATION], &spec["loadBalancerIP"]].map(text);
        let ingress = items(&object["status"]["loadBalancer"]["ingress"]);
        let tcp_ports = items(&spec["ports"]).iter().filter(|port| port["protocol"] == "TCP");
        Self {
            namespace: namespace(&object).to_owned(),
            name: name(&object).to_owned(),
            uid: text(&metadata["uid"]).to_owned(),
            resource_version: text(&metadata["resourceVersion"]).to_owned(),
            created: text(&metadata["creationTimestamp"]).to_owned(),
            is_ours: serves(&object),
            requested: requests.into_iter().find(|request| !request.is_empty()).map(str::to_owned),
            address: ingress.iter().find_map(|entry| text(&entry["ip"]).parse().ok()),
            is_local: spec["externalTrafficPolicy"] == "Local",
            tcp_ports: tcp_ports.filter_map(|port| port["port"].as_u64()?.try_into().ok()).collect(),
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct Node {
    pub name: String,
    /// The Node's InternalIP.
    pub address: Option<Ipv4Addr>,
    /// Whether the Node is not Ready, is cordoned, or is labelled to be excluded from load balancers.
    pub is_degraded: bool,
}

impl From<Value> for Node {
    fn from(object: Value) -> Self {
        let mut internal = items(&object["status"]["addresses"]).iter().filter(|entry| entry["type"] == "InternalIP");
        let is_cordoned = object["spec"]["unschedulable"] == true;
        let is_excluded = !object["metadata"]["labels"][EXCLUDED_LABEL].is_null();
        Self {
            name: name(&object).to_owned(),
            address: internal.find_map(|entry| text(&entry["address"]).parse().ok()),
            is_degraded: !is_condition_true(&object, "Ready") || is_cordoned || is_excluded,
        }
    }
}

#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Value")]
pub struct EndpointSlice {
    /// The Service, as `namespace/name`.
    pub service: String,
    /// The nodes that have a ready endpoint.
    pub ready: BTreeSet<String>,
    /// The nodes that have an endpoint which still answers, although it may be terminating.
    pub serving: BTreeSet<String>,
}

impl From<Value> for EndpointSlice {
    fn from(object: Value) -> Self {
        // Kubernetes asks that a condition which is left out be read as true.
        let nodes_with = |condition: &str| {
            let endpoints = items(&object["endpoints"]).iter();
            let met = endpoints.filter(|endpoint| endpoint["conditions"][condition] != false);
            met.map(|endpoint| text(&endpoint["nodeName"]).to_owned()).collect()
        };
        let service = format!("{}/{}", namespace(&object), text(&object["metadata"]["labels"][SERVICE_NAME_LABEL]));
        Self { service, ready: nodes_with("ready"), serving: nodes_with("serving") }
    }
}

impl TypedObject for Service {
    const KIND: Kind = Kind::SERVICE;
}

impl TypedObject for Node {
    const KIND: Kind = Kind::NODE;
}

impl TypedObject for EndpointSlice {
    const KIND: Kind = Kind::ENDPOINT_SLICE;
}

pub fn load_balancers() -> ListScope {
    ListScope::all().field("spec.type", "LoadBalancer")
}
