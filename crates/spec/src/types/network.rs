//! The `network` section.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CiliumVersion, Cni, Dns, KubeProxy, LoadBalancer, Pool, pod_capacity};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Network {
    /// The CNI plugin for the pod network. With `none`, you install one yourself or as an add-on. Default: `builtin`.
    pub cni: Cni,
    /// Cilium's minor version, with `cni: cilium`. Upgrade it one minor at a time. Default: for a new cluster, the
    /// newest version that Cilium tests with its Kubernetes version; otherwise the last applied value.
    #[serde(rename = "ciliumVersion", skip_serializing_if = "Option::is_none")]
    pub cilium_version: Option<CiliumVersion>,
    /// Support for Services of type LoadBalancer on `local` and `hosts`.
    #[serde(rename = "loadBalancer", default)]
    pub load_balancer: LoadBalancer,
    /// Cluster DNS: `builtin` for keelyard's CoreDNS, or `none` if you run your own. It cannot change after the cluster
    /// is created or adopted. Default: `builtin`.
    #[serde(default = "Dns::default_value", skip_serializing_if = "Dns::is_builtin")]
    pub dns: Dns,
    /// Which kube-proxy runs: `builtin` for keelyard's, `kubeadm` for that of an [adopted](adopt.md) cluster, where
    /// keelyard sets only the image, or `none`. It cannot change after the cluster is created or adopted. Default:
    /// `builtin`.
    #[serde(rename = "kubeProxy", default = "KubeProxy::default_value", skip_serializing_if = "KubeProxy::is_builtin")]
    pub kube_proxy: KubeProxy,
    /// The range of the nodes' addresses. It is not used on `hosts`. Default: a free range on `local`, and
    /// `10.0.0.0/16` on clouds.
    #[serde(rename = "nodeCIDR", skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Option<String>")]
    pub node_cidr: Option<Ipv4Net>,
    /// The range of the pods' addresses, from which each node gets its own pod CIDR. Default: `10.244.0.0/16`.
    #[serde(rename = "podCIDR")]
    #[schemars(with = "String")]
    pub pod_cidr: Ipv4Net,
    /// The prefix length of each node's pod CIDR. A node gets a larger range if its pool's `kubelet.maxPods` needs one.
    /// It cannot change after the cluster is created. Default: `24`.
    #[serde(rename = "podCIDRMaskSize", skip_serializing_if = "Option::is_none")]
    pub pod_cidr_mask_size: Option<u8>,
    /// The range of the Services' cluster IPs, from a /12 to a /28. Default: `10.96.0.0/12`.
    #[serde(rename = "serviceCIDR")]
    #[schemars(with = "String")]
    pub service_cidr: Ipv4Net,
    /// Whether the `builtin` pod network enforces NetworkPolicies. Default: `true` for a new cluster, otherwise the
    /// last applied value.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub policies: Option<bool>,
}

impl Network {
    /// Kubernetes' own default for the prefix length of a node's pod range.
    pub const DEFAULT_MASK_SIZE: u8 = 24;

    /// The prefix length of the smallest pod range that a new node gets.
    pub fn mask_size(&self) -> u8 {
        self.pod_cidr_mask_size.unwrap_or(Self::DEFAULT_MASK_SIZE)
    }

    /// The prefix length of the pod range that a new node of this pool gets.
    pub fn prefix_length_for(&self, pool: &Pool) -> u8 {
        // Calico hands out blocks of its own, as many as a node needs.
        let max_pods = if self.cni == Cni::Calico { None } else { pool.max_pods() };
        let has_room = |length: &u8| max_pods.is_none_or(|pods| pod_capacity(*length) >= pods);
        (0..=self.mask_size()).rev().find(has_room).unwrap_or(0)
    }

    /// The version of Cilium, if that is the pod network. A spec from before the field existed has 1.18.
    pub fn cilium(&self) -> CiliumVersion {
        self.cilium_version.unwrap_or(CiliumVersion::V1_18)
    }

    /// Whether keelyard's own agent enforces NetworkPolicies. A spec from before the field existed has them off.
    pub fn enforces_policies(&self) -> bool {
        self.policies == Some(true)
    }

    /// The address of the `kubernetes` Service: the first of the service range.
    pub fn api_service_address(&self) -> Ipv4Addr {
        self.service_address(1)
    }

    /// The address of cluster DNS: the tenth of the service range.
    pub fn dns_address(&self) -> Ipv4Addr {
        self.service_address(10)
    }

    fn service_address(&self, offset: u32) -> Ipv4Addr {
        u32::from(self.service_cidr.network()).saturating_add(offset).into()
    }
}
