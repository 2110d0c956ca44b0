//! Host daemons and static pods: the components that are not add-ons.

use super::Component;
use super::Placement::{ControlPlane, EveryNode};
use crate::ports::{
    API_PROXY, API_PROXY_OWN, API_SERVER, CONTROLLER_MANAGER, ETCD_CLIENT, ETCD_METRICS, ETCD_PEER, JOIN, KUBELET,
    KUBELET_HEALTH, SCHEDULER,
};

/// What every cluster runs before any add-on.
pub const SYSTEM: &[Component] = &[
    Component::new("kube-apiserver", ControlPlane, &[API_SERVER]).with_metrics("https", API_SERVER),
    Component::new("etcd", ControlPlane, &[ETCD_CLIENT, ETCD_PEER, ETCD_METRICS]).with_metrics("http", ETCD_METRICS),
    Component::new("kube-controller-manager", ControlPlane, &[CONTROLLER_MANAGER])
        .with_metrics("https", CONTROLLER_MANAGER),
    Component::new("kube-scheduler", ControlPlane, &[SCHEDULER]).with_metrics("https", SCHEDULER),
    Component::new("kubelet", EveryNode, &[KUBELET, KUBELET_HEALTH]).with_metrics("https", KUBELET),
    Component::new("api-proxy", EveryNode, &[API_PROXY]),
    Component::new("api-proxy", ControlPlane, &[API_PROXY_OWN]),
];

/// Runs on clouds whose workers are in scaling groups.
pub const JOIN_SERVICE: &Component = &Component::new("join-service", ControlPlane, &[JOIN]);

/// Runs on hosts with an `apiVIP`.
pub const API_VIP: &Component = &Component::new("api-vip", ControlPlane, &[crate::ports::API_VIP_HEARTBEATS]);
