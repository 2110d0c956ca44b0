//! Each provider's settings.

use std::net::Ipv4Addr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{ExtraPolicies, LocalPort, ManagedBy, ProviderKind, Role, ServiceAccountRole, ServiceAccounts};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderSpec {
    /// Nodes are containers on this machine.
    Local(LocalProvider),
    /// Nodes are existing machines, which keelyard reaches over SSH.
    Hosts(HostsProvider),
    /// Nodes are Amazon EC2 instances.
    Aws(AwsProvider),
    /// Nodes are Google Compute Engine instances.
    Gce(GceProvider),
    /// Nodes are OpenStack servers.
    Openstack(OpenstackProvider),
}

impl ProviderSpec {
    /// Which provider this is.
    pub fn kind(&self) -> ProviderKind {
        match self {
            Self::Local(_) => ProviderKind::Local,
            Self::Hosts(_) => ProviderKind::Hosts,
            Self::Aws(_) => ProviderKind::Aws,
            Self::Gce(_) => ProviderKind::Gce,
            Self::Openstack(_) => ProviderKind::Openstack,
        }
    }

    /// The settings that every cloud has; `None` on `local` and `hosts`.
    pub fn cloud(&self) -> Option<&CloudSettings> {
        match self {
            Self::Local(_) | Self::Hosts(_) => None,
            Self::Aws(aws) => Some(&aws.common),
            Self::Gce(gce) => Some(&gce.common),
            Self::Openstack(openstack) => Some(&openstack.common),
        }
    }

    /// The zones that the cluster spans, where the provider lists them.
    pub fn zones(&self) -> &[String] {
        match self {
            Self::Aws(aws) => &aws.zones,
            Self::Gce(gce) => &gce.zones,
            Self::Local(_) | Self::Hosts(_) | Self::Openstack(_) => &[],
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LocalProvider {
    /// Loopback ports of this machine that are forwarded to Services of type LoadBalancer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub ports: Vec<LocalPort>,
    /// Whether the nodes have outbound network access. With `false`, they reach only each other and this machine.
    /// Default: `true`.
    pub uplink: bool,
    /// The MTU of the nodes' links, from 1280 to 9216. Default: `1500`.
    pub mtu: u32,
    /// Directories of this machine to mount in every node. Changing them restarts the nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub mounts: Vec<LocalMount>,
}

impl Default for LocalProvider {
    fn default() -> Self {
        Self { ports: Vec::new(), uplink: true, mtu: 1500, mounts: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct LocalMount {
    /// The directory on this machine. It must exist.
    pub from: PathBuf,
    /// The absolute path on the nodes, which a pod names in a `hostPath` volume.
    pub path: PathBuf,
    /// Whether the mount is read-only. Default: `false`.
    pub read_only: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostsProvider {
    /// The SSH user: root, or a user with passwordless sudo. Default: from your SSH config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The SSH port. Default: from your SSH config.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The SSH private key file. Default: from your SSH config and agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_file: Option<PathBuf>,
    /// The `known_hosts` file with the hosts' public keys.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub known_hosts_file: Option<PathBuf>,
    /// An SSH config file to use instead of `~/.ssh/config`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ssh_config: Option<PathBuf>,
    /// Jump hosts, as for `ssh -J`: a comma-separated list of `[user@]host[:port]`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jump: Option<String>,
    /// The `host` or `host:port` at which clients reach the API, such as your own load balancer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub api_endpoint: Option<String>,
    /// A virtual IP for the API. It must be an unused address on the control-plane hosts' network, and one of those
    /// hosts holds it at a time.
    #[serde(rename = "apiVIP", skip_serializing_if = "Option::is_none")]
    pub api_vip: Option<Ipv4Addr>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct AwsProvider {
    /// The region, such as `eu-west-1`.
    pub region: String,
    /// The availability zones, such as `eu-west-1a`.
    pub zones: Vec<String>,
    /// An existing VPC to use. keelyard never deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vpc_id: Option<String>,
    /// Existing subnets of `vpcId` to use.
    pub subnet_ids: Vec<String>,
    /// Whether to enable IAM roles for service accounts (IRSA), through which add-ons then get their permissions.
    /// Default: `false`.
    pub irsa: bool,
    /// IAM roles for your own workloads, each for one service account. They require `irsa`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub service_account_roles: Vec<ServiceAccountRole>,
    /// Whether nodes pull images from ECR with their instance role, which gets read-only access for that. Changing it
    /// restarts every kubelet. Default: `true` for a new cluster, otherwise the last applied value.
    #[serde(default)]
    pub ecr: bool,
    /// Additional policies for the machines' IAM roles.
    #[serde(default, skip_serializing_if = "ExtraPolicies::is_empty")]
    pub extra_policies: ExtraPolicies,
    /// The ARN of a managed policy to set as the permissions boundary of every role that keelyard creates.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub permissions_boundary: Option<String>,
    /// The ids of additional security groups in `vpcId` to attach to the machines. keelyard never changes their rules.
    #[serde(default, skip_serializing_if = "SecurityGroups::is_empty")]
    pub security_groups: SecurityGroups,
    #[serde(flatten)]
    pub common: CloudSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct GceProvider {
    /// The project's id.
    pub project: String,
    /// The region, such as `us-central1`.
    pub region: String,
    /// The zones, such as `us-central1-a`.
    pub zones: Vec<String>,
    /// An existing network to use. keelyard never deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network: Option<String>,
    /// An existing subnet of `network` to use. Its range must be `network.nodeCIDR`. keelyard never deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet: Option<String>,
    /// The address of the metadata server. Change it only for an emulator. Default: `169.254.169.254`.
    pub metadata_address: Ipv4Addr,
    /// Whether nodes pull images from Artifact Registry with their machine's service account, which gets read-only
    /// access in the project for that. Changing it restarts every kubelet. Default: `true` for a new cluster, otherwise
    /// the last applied value.
    #[serde(default)]
    pub artifact_registry: bool,
    /// Existing service accounts for the machines, instead of those that keelyard would create. keelyard never deletes
    /// them.
    #[serde(default, skip_serializing_if = "ServiceAccounts::is_empty")]
    pub service_accounts: ServiceAccounts,
    /// Whether every machine is a Shielded VM, with Secure Boot, a vTPM and integrity monitoring. Default: `false`.
    #[serde(rename = "shieldedVM", default, skip_serializing_if = "std::ops::Not::not")]
    pub shielded_vm: bool,
    #[serde(flatten)]
    pub common: CloudSettings,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct OpenstackProvider {
    /// The name of the entry in `clouds.yaml`. Without it, the `OS_*` environment variables are used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cloud: Option<String>,
    /// The external network that floating IPs are allocated from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub external_network: Option<String>,
    /// An existing network to use. keelyard never deletes it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub network_id: Option<String>,
    /// The subnet of `networkId` to use. Default: the network's only IPv4 subnet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub subnet_id: Option<String>,
    /// The DNS servers of the subnet that keelyard creates. Default: the cloud's own.
    #[serde(default)]
    pub dns_servers: Vec<std::net::Ipv4Addr>,
    /// Whether keelyard creates the security groups. Default: `true`.
    pub managed_security_groups: bool,
    /// Existing security groups to attach to the servers, by name or id. keelyard never changes their rules. Default:
    /// none, or `default` if `managedSecurityGroups` is `false`.
    #[serde(default)]
    pub security_groups: SecurityGroups,
    /// Octavia's settings, for the load balancers of the API and of Services. A single value is shorthand for
    /// `provider`.
    #[serde(default, skip_serializing_if = "OctaviaSettings::is_default")]
    pub load_balancer: OctaviaSettings,
    /// Whether servers get their user data from a config drive. Default: `true` on a subnet that has no router or no
    /// DHCP.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub config_drive: Option<bool>,
    /// Whether a Cinder volume is created in its node's zone, which then keeps its pod in that zone. Default: `true`
    /// for a new cluster if Cinder has each of the cluster's zones.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub volume_topology: Option<bool>,
    #[serde(flatten)]
    pub common: CloudSettings,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct OctaviaSettings {
    /// The Octavia provider, such as `amphora` or `ovn`, or `none` for no load balancers at all. By default, keelyard
    /// chooses from those that the cloud lists.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider: Option<String>,
    /// The Octavia flavor, by name or id. Default: the cloud's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub flavor: Option<String>,
    /// The Octavia availability zone. Default: the cloud's default.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}

impl OctaviaSettings {
    /// The `provider` that stands for no load balancers.
    pub const NONE: &str = "none";

    /// Whether the cluster does without load balancers, even if the cloud has them.
    pub fn is_disabled(&self) -> bool {
        self.provider.as_deref() == Some(Self::NONE)
    }

    fn is_default(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SecurityGroups {
    /// The security groups for the control-plane machines.
    pub control_plane: Vec<String>,
    /// The security groups for the workers.
    pub workers: Vec<String>,
}

impl SecurityGroups {
    /// The security groups of the machines with this role.
    pub fn of(&self, role: Role) -> &[String] {
        match role {
            Role::ControlPlane => &self.control_plane,
            Role::Worker => &self.workers,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.control_plane.is_empty() && self.workers.is_empty()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudSettings {
    /// Whether the API has only a private address. Default: `false`.
    #[serde(rename = "privateAPI")]
    pub private_api: bool,
    /// Your own DNS name for the API. It is added to the API server's certificate and used in kubeconfigs. A single
    /// value is shorthand for `name`.
    #[serde(rename = "apiDNS", skip_serializing_if = "Option::is_none")]
    pub api_dns: Option<ApiDns>,
    /// Whether keelyard or Terraform creates the cloud resources. Default: `keelyard`.
    pub managed_by: ManagedBy,
    /// SSH access to the machines.
    pub ssh: CloudSsh,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CloudSsh {
    /// The public keys that may log in, each as a line of `authorized_keys`.
    pub authorized_keys: Vec<String>,
    /// Jump hosts, as for `ssh -J`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jump: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct ApiDns {
    /// The fully qualified name, such as `api.example.com`.
    pub name: String,
    /// The existing DNS zone in which keelyard manages the record: a Route 53 hosted zone's id, a Cloud DNS managed
    /// zone's name, or a Designate zone's name or id. Without it, you create the record yourself.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub zone: Option<String>,
}
