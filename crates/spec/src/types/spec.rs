//! The top level of the spec.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Addon, ApiDns, ApiVersion, Backups, Certificates, DesiredNode, EtcdMaintenance, Firewall, Kubernetes, LocalMount,
    LocalPort, LocalStorage, Location, Monitoring, Network, NodeAgent, Pool, ProviderSpec, Role, ServiceAccountRole,
    SpecKind,
};
use crate::release::Release;

/// A Kubernetes cluster, as keelyard builds it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Spec {
    /// The version of this file's format. Default: `keelyard/v1`.
    pub api_version: ApiVersion,
    /// What this file describes. Default: `Cluster`.
    pub kind: SpecKind,
    /// The cluster's name. It must be a lower-case DNS name, and may contain dots.
    pub name: String,
    /// Where keelyard stores the applied spec and the cluster's keys: a directory, `s3://bucket/prefix` or
    /// `gs://bucket/prefix`. Default: `$KEELYARD_STATE`, or else `~/.local/state/keelyard`.
    pub state: Location,
    /// Where the nodes run. Set exactly one provider. Default: `local`.
    pub provider: ProviderSpec,
    /// Tags (or labels, on GCE) to put on every cloud resource.
    pub cloud_labels: BTreeMap<String, String>,
    /// Whether `keelyard delete` refuses to delete the cluster. Default: `false`.
    pub deletion_protection: bool,
    /// The Kubernetes version and its settings.
    pub kubernetes: Kubernetes,
    /// The pod network and the cluster's address ranges. Only IPv4 is supported.
    pub network: Network,
    /// The firewall. keelyard opens the ports that the cluster and its add-ons need, and those that you list here. All
    /// other ports are closed.
    pub firewall: Firewall,
    /// PersistentVolumes on the nodes' own disks.
    #[serde(default)]
    pub storage: LocalStorage,
    /// How the [node agent](architecture.md#the-node-agent) runs: as a `daemonSet`, or as a systemd `service`, which
    /// starts sooner and is available only on `local`. It cannot change after the cluster is created. Default:
    /// `service` for a new local cluster, otherwise `daemonSet`.
    #[serde(default = "NodeAgent::default_value")]
    pub node_agent: NodeAgent,
    /// The node pools. All nodes of a pool have the same settings. Default: a pool `control` with one control-plane
    /// node, and a pool `workers` with two workers.
    pub pools: Vec<Pool>,
    /// Container image archives in OCI or Docker format, uncompressed or compressed with gzip or zstd. They are loaded
    /// onto every node before the add-ons are applied.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub images: Vec<PathBuf>,
    /// The add-ons to install, in addition to DNS, kube-proxy and the pod network.
    pub addons: Vec<Addon>,
    /// Scheduled backups of the control plane.
    pub backups: Backups,
    /// The lifetime and renewal of the nodes' certificates.
    #[serde(default)]
    pub certificates: Certificates,
    /// Automatic maintenance of etcd's database.
    #[serde(default)]
    pub etcd: EtcdMaintenance,
}

impl Spec {
    /// Every node, in the order of the pools.
    pub fn nodes(&self) -> Vec<DesiredNode> {
        self.pools.iter().flat_map(Pool::nodes).collect()
    }

    /// The pool of this name.
    pub fn pool(&self, name: &str) -> Option<&Pool> {
        self.pools.iter().find(|pool| pool.name == name)
    }

    /// The address of the metadata server, if this pool's nodes conceal it from their pods.
    pub fn concealed_metadata(&self, pool: &Pool) -> Option<Ipv4Addr> {
        let ProviderSpec::Gce(gce) = &self.provider else { return None };
        (pool.metadata_concealment == Some(true)).then_some(gce.metadata_address)
    }

    /// Whether any pool has workers, or may be scaled to have some.
    pub fn has_workers(&self) -> bool {
        self.pools.iter().any(|pool| pool.role == Role::Worker && pool.max_nodes() > 0)
    }

    /// How many nodes have this role.
    pub fn node_count(&self, role: Role) -> u32 {
        self.pools.iter().filter(|pool| pool.role == role).fold(0, |sum, pool| sum.saturating_add(pool.count))
    }

    /// The versions of the components in the cluster's bundle.
    pub fn release(&self) -> Release {
        Release::new(self.kubernetes.source, self.kubernetes.version)
    }

    /// The directories that local nodes share with this machine.
    pub fn mounts(&self) -> &[LocalMount] {
        if let ProviderSpec::Local(local) = &self.provider { &local.mounts } else { &[] }
    }

    /// Whether add-ons get IAM roles through their service accounts.
    pub fn uses_irsa(&self) -> bool {
        matches!(&self.provider, ProviderSpec::Aws(aws) if aws.irsa)
    }

    /// Whether kubelet logs in to the cloud's own registry, ECR or Artifact Registry, with its machine's identity.
    pub fn pulls_from_cloud_registry(&self) -> bool {
        match &self.provider {
            ProviderSpec::Aws(aws) => aws.ecr,
            ProviderSpec::Gce(gce) => gce.artifact_registry,
            ProviderSpec::Local(_) | ProviderSpec::Hosts(_) | ProviderSpec::Openstack(_) => false,
        }
    }

    /// Whether `backups.to` is a bucket of the cluster's own cloud, to which keelyard gives the control plane access.
    pub fn backs_up_to_own_cloud(&self) -> bool {
        matches!(
            (&self.provider, &self.backups.to),
            (ProviderSpec::Aws(_), Location::S3 { .. }) | (ProviderSpec::Gce(_), Location::Gs { .. })
        )
    }

    /// The user's DNS name for a cloud cluster's API.
    pub fn api_dns(&self) -> Option<&ApiDns> {
        self.provider.cloud()?.api_dns.as_ref()
    }

    /// The IAM roles of the user's own workloads. Empty anywhere but on AWS.
    pub fn service_account_roles(&self) -> &[ServiceAccountRole] {
        if let ProviderSpec::Aws(aws) = &self.provider { &aws.service_account_roles } else { &[] }
    }

    /// The virtual IP of the API, which the control-plane nodes share.
    pub fn api_vip(&self) -> Option<Ipv4Addr> {
        if let ProviderSpec::Hosts(hosts) = &self.provider { hosts.api_vip } else { None }
    }

    /// The ports of this machine that are forwarded into a local cluster.
    pub fn local_ports(&self) -> &[LocalPort] {
        if let ProviderSpec::Local(local) = &self.provider { &local.ports } else { &[] }
    }

    /// The options of the built-in add-on, if the cluster has it.
    pub fn monitoring(&self) -> Option<&Monitoring> {
        self.addons.iter().find_map(|addon| addon.options.as_ref())
    }

    /// Like [`Network::prefix_length_for`], by the pool's name.
    pub fn pod_prefix_length(&self, pool: &str) -> u8 {
        self.pool(pool).map_or(self.network.mask_size(), |pool| self.network.prefix_length_for(pool))
    }
}
