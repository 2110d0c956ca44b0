//! The one list of components. Ports, flows, firewalls and manifests are all derived from it.

pub(crate) mod agent;
mod autoscaler;
mod builtin;
mod calico;
mod cilium;
mod cloud_common;
mod cloud_controller;
mod coredns;
mod csi;
mod flannel;
pub mod ingress;
mod k8s;
mod kube_proxy;
mod load_balancer_controller;
mod metadata_proxy;
mod metrics_server;
pub mod monitoring;
mod pod_identity_webhook;
mod system;
mod termination_handler;
mod webhook_common;

use keelyard_spec::{Cni, Protocol, ProviderKind, Spec};
use serde_json::Value;

use crate::cloud::{CloudNames, CloudPermissions};
use crate::{Blueprint, ClusterFacts, ConfigCheck, Listener, ReleaseFile};

pub use agent::AgentService;
pub(crate) use k8s::{NAMESPACE, control_plane_tolerations, merged};
pub use system::SYSTEM;
pub(crate) use system::{API_VIP, JOIN_SERVICE};

pub(crate) const KUBE_PROXY: &BuiltinAddon = &kube_proxy::ADDON;
pub(crate) const DNS: &BuiltinAddon = &coredns::ADDON;
pub(crate) const POD_IDENTITY_WEBHOOK: &BuiltinAddon = &pod_identity_webhook::ADDON;
pub(crate) const BUILTIN: &PodNetwork = &builtin::NETWORK;

/// The add-ons that a spec chooses by name.
pub(crate) const OPTIONAL: &[&BuiltinAddon] = &[
    &metrics_server::ADDON,
    &autoscaler::ADDON,
    &load_balancer_controller::ADDON,
    &termination_handler::ADDON,
    &monitoring::ADDON,
    &ingress::ADDON,
];

/// The add-ons that every cluster of a provider has.
pub(crate) fn of_provider(provider: ProviderKind) -> &'static [&'static BuiltinAddon] {
    match provider {
        ProviderKind::Local | ProviderKind::Hosts => &[],
        ProviderKind::Aws => &[&cloud_controller::aws::ADDON, &csi::ebs::ADDON],
        ProviderKind::Gce => &[&cloud_controller::gce::ADDON, &csi::pd::ADDON, &metadata_proxy::ADDON],
        ProviderKind::Openstack => &[&cloud_controller::openstack::ADDON, &csi::cinder::ADDON],
    }
}

pub(crate) fn pod_network(cni: Cni) -> Option<&'static PodNetwork> {
    match cni {
        Cni::Builtin => Some(BUILTIN),
        Cni::Flannel => Some(&flannel::NETWORK),
        Cni::Cilium => Some(&cilium::NETWORK),
        Cni::Calico => Some(&calico::NETWORK),
        Cni::None => None,
    }
}

/// One process of a cluster, such as etcd or CoreDNS.
#[derive(Debug)]
pub struct Component {
    pub name: &'static str,
    pub placement: Placement,
    pub listeners: &'static [Listener],
    /// What the component must reach on every node, beyond what that listener's own `clients` allow.
    pub egress: &'static [Egress],
    pub metrics: Option<Metrics>,
}

impl Component {
    pub(crate) const fn new(name: &'static str, placement: Placement, listeners: &'static [Listener]) -> Self {
        Self { name, placement, listeners, egress: &[], metrics: None }
    }

    pub(crate) const fn with_egress(self, egress: &'static [Egress]) -> Self {
        Self { egress, ..self }
    }

    /// Declares the metrics of a component that runs on each node of its placement.
    pub(crate) const fn with_metrics(self, scheme: &'static str, listener: Listener) -> Self {
        Self { metrics: Some(Metrics { scheme, listener, pods: None }), ..self }
    }

    /// Declares the metrics of a component whose pods, with this value of `k8s-app`, may run on any node.
    pub(crate) const fn with_metrics_of_pods(self, app: &'static str, listener: Listener) -> Self {
        Self { metrics: Some(Metrics { scheme: "http", listener, pods: Some(app) }), ..self }
    }
}

/// Where a component runs, and so whose ports it takes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Placement {
    /// In the host network of every node, or of whichever the scheduler picks.
    EveryNode,
    /// In the host network of the control-plane nodes.
    ControlPlane,
    /// In a pod with an address of its own, on any node. Such a component takes no host port.
    PodNetwork,
    /// Wherever the component gets cloud credentials: see [`Blueprint::placement`].
    WithCredentials,
}

/// Traffic that a component sends to every node.
#[derive(Clone, Copy, Debug)]
pub struct Egress {
    pub purpose: &'static str,
    pub protocol: Protocol,
    pub port: Option<u16>,
}

impl Egress {
    pub(crate) const fn to(listener: Listener, purpose: &'static str) -> Self {
        Self { purpose, protocol: listener.protocol, port: Some(listener.port) }
    }
}

/// Where a component serves `/metrics`.
#[derive(Clone, Copy, Debug)]
pub struct Metrics {
    pub scheme: &'static str,
    pub listener: Listener,
    /// The value of the pods' label `k8s-app`, or `None` if the component is discovered through its nodes.
    pub pods: Option<&'static str>,
}

/// An add-on that keelyard itself defines.
#[derive(Debug)]
pub(crate) struct BuiltinAddon {
    pub name: &'static str,
    pub components: &'static [Component],
    pub objects: fn(&Blueprint, &ClusterFacts) -> Vec<Value>,
    pub release_files: &'static [ReleaseFile],
    /// Images that `objects` does not name, because the release files or an operator do.
    pub indirect_images: &'static [&'static str],
    /// The API versions that the add-on adds to the cluster, each with its kinds.
    pub apis: &'static [(&'static str, &'static [&'static str])],
    /// Namespaces that `objects` does not have, because the release files or an operator create them.
    pub indirect_namespaces: &'static [&'static str],
    /// Why a spec cannot have this add-on, if it cannot.
    pub unsupported: fn(&Spec) -> Option<Unsupported>,
    /// Set if the add-on calls the cloud's API, which its Deployments do as the service account of the add-on's name.
    pub cloud_permissions: Option<fn(&Spec, CloudNames) -> Vec<CloudPermissions>>,
    /// Whether the add-on serves admission webhooks, for which each run must supply a certificate.
    pub has_webhook: bool,
    pub config_check: Option<fn(&Blueprint) -> Option<ConfigCheck>>,
}

impl BuiltinAddon {
    pub const fn new(
        name: &'static str,
        components: &'static [Component],
        objects: fn(&Blueprint, &ClusterFacts) -> Vec<Value>,
    ) -> Self {
        Self {
            name,
            components,
            objects,
            release_files: &[],
            indirect_images: &[],
            apis: &[],
            indirect_namespaces: &[],
            unsupported: |_| None,
            cloud_permissions: None,
            has_webhook: false,
            config_check: None,
        }
    }
}

/// Why a spec cannot have a built-in add-on.
pub(crate) struct Unsupported {
    pub cause: &'static str,
    pub field: &'static str,
    pub fix: &'static str,
}

fn only_on_aws(spec: &Spec) -> Option<Unsupported> {
    if spec.provider.kind() == ProviderKind::Aws {
        return None;
    }
    Some(Unsupported { cause: "it works only on aws", field: "provider", fix: "remove the add-on" })
}

/// A CNI, and what the firewall must know to tell its pods apart.
#[derive(Debug)]
pub(crate) struct PodNetwork {
    pub addon: BuiltinAddon,
    pub tunnel: Listener,
    /// The devices on which traffic from other nodes' pods arrives. A final `*` matches any ending.
    pub tunnel_devices: &'static [&'static str],
    /// The device on which traffic from the node's own pods arrives.
    pub pod_device: &'static str,
    pub addressing: Addressing,
    /// The mask and value of the packet mark by which the CNI hands pods' traffic to a proxy on the node.
    pub proxy_mark: Option<(u32, u32)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Addressing {
    /// Pods share a bridge and the node's range. The node holds the range's first two addresses, and nothing but
    /// the firewall keeps a pod from forging its source.
    Bridge,
    /// Pods have the node's range, and the CNI checks their sources.
    NodeRange,
    /// The CNI allocates addresses in its own way, so an address does not identify a pod's node.
    Opaque,
}
