//! Node pools and their nodes.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Arch, Os, PoolFile, Role, Rollout, Taint};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pool {
    /// The pool's name, in lower-case letters, digits and `-`. Local nodes are named `<pool>-<n>`, counting from 1.
    pub name: String,
    /// The nodes' role. A cluster has 1, 3 or 5 control-plane nodes. Default: `worker`.
    pub role: Role,
    /// The number of nodes. Default: 1 for the control plane and 2 for workers; on `hosts`, the number of hosts listed.
    pub count: u32,
    /// Clouds only. The minimum number of nodes for the autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_count: Option<u32>,
    /// Clouds only. The maximum number of nodes for the autoscaler.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_count: Option<u32>,
    /// How many of the pool's workers are changed at once in an upgrade, a reboot or any other rolling update.
    #[serde(default, skip_serializing_if = "Rollout::is_default")]
    pub rollout: Rollout,
    /// The CPU architecture. Default: `amd64`; on `local`, that of this machine.
    pub arch: Arch,
    /// The operating system. It is always `debian` on `local`. Default: `debian`.
    pub os: Os,
    /// Labels to put on the Nodes.
    pub labels: BTreeMap<String, String>,
    /// Taints to put on the Nodes, each as `key=value:Effect` or `key:Effect`.
    pub taints: Vec<Taint>,
    /// Fields of KubeletConfiguration, such as `maxPods`. See [pools.md](pools.md).
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub kubelet: serde_json::Map<String, serde_json::Value>,
    /// Sysctls to set on the nodes. Each is a name, such as `net.core.somaxconn`, with its value.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub sysctls: BTreeMap<String, String>,
    /// Kernel modules to load, immediately and at each boot.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub kernel_modules: Vec<String>,
    /// Files to copy to the nodes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub files: Vec<PoolFile>,
    /// Packages to install with the nodes' own package manager.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub packages: Vec<String>,
    /// Clouds only. The instance type, machine type or flavor. AWS and GCE have a default for each `arch`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub machine_type: Option<String>,
    /// AWS and GCE only. Additional machine types that a spot pool may launch. Choose the same size as `machineType`,
    /// since the autoscaler assumes that all nodes of a pool are alike.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub extra_machine_types: Vec<String>,
    /// Clouds only. The machine image. Default on AWS and GCE: the newest image of `os`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub image: Option<String>,
    /// AWS and GCE only. Whether to use spot machines, which is allowed only for workers. Default: `false`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub spot: bool,
    /// Clouds only. The zones that the pool spans. Default: all of the provider's zones.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub zones: Vec<String>,
    /// Clouds only. Additional tags or labels for this pool's resources.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub cloud_labels: BTreeMap<String, String>,
    /// Clouds only. The boot disk. On OpenStack it is a volume, and without it servers boot from their flavor's disk.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub disk: Option<BootDiskSpec>,
    /// GCE only. Whether to hide the instance's identity and metadata from pods. Default: `true`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub metadata_concealment: Option<bool>,
    /// Provider `hosts` only. The pool's machines. List them instead of setting `count`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub hosts: Vec<Host>,
}

impl Pool {
    /// The most nodes that the pool can have.
    pub fn max_nodes(&self) -> u32 {
        self.max_count.unwrap_or(self.count).max(self.count)
    }

    /// The sizes that its scaling group may have. A bound that is left out is `count`.
    pub fn size_range(&self) -> std::ops::RangeInclusive<u32> {
        self.min_count.unwrap_or(self.count).min(self.count)..=self.max_nodes()
    }

    /// The size that its scaling group should have: the current size, clamped to the allowed range.
    pub fn desired_size(&self, current: Option<u32>) -> u32 {
        let range = self.size_range();
        current.unwrap_or(self.count).clamp(*range.start(), *range.end())
    }

    /// Every machine type that the pool may launch, with `machineType` first.
    pub fn machine_types(&self) -> impl Iterator<Item = &str> {
        self.machine_type.iter().chain(&self.extra_machine_types).map(String::as_str)
    }

    /// The pool's nodes, in order.
    pub fn nodes(&self) -> impl Iterator<Item = DesiredNode> + '_ {
        (1..=self.count).map(|number| {
            let host = self.hosts.get(number as usize - 1).cloned();
            let name = host.as_ref().map_or_else(|| format!("{}-{number}", self.name), |host| host.name.clone());
            DesiredNode { name, pool: self.name.clone(), role: self.role, arch: self.arch, host }
        })
    }

    /// `kubelet.maxPods`, if it is set.
    pub fn max_pods(&self) -> Option<u64> {
        self.kubelet.get("maxPods")?.as_u64()
    }

    /// Whether the autoscaler may choose its size.
    pub fn is_autoscaled(&self) -> bool {
        self.min_count.or(self.max_count).is_some()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct BootDiskSpec {
    /// The volume type. Default: `gp3` on AWS, and the cloud's default on OpenStack. On GCE it is `pd-balanced`, or
    /// `hyperdisk-balanced` for a machine series that does not support Persistent Disk.
    #[serde(rename = "type", skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The disk's size in GiB. Default: `30`.
    #[serde(rename = "sizeGB")]
    pub size_gb: u32,
    /// The provisioned IOPS. Default: `3000` for `gp3`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub iops: Option<u32>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Host {
    /// The address that SSH connects to: an IP address, a DNS name or an alias from your SSH config.
    pub address: String,
    /// The Node's name, in lower case. Default: `address`, where an IP address such as `192.0.2.11` becomes
    /// `host-192-0-2-11`.
    pub name: String,
    /// The SSH user for this host. Default: `provider.hosts.user`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub user: Option<String>,
    /// The SSH port of this host. Default: `provider.hosts.port`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub port: Option<u16>,
    /// The SSH private key file for this host. Default: `provider.hosts.keyFile`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_file: Option<PathBuf>,
    /// The jump hosts for this host. Default: `provider.hosts.jump`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub jump: Option<String>,
    /// The IPv4 address at which the other nodes reach this one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub internal_address: Option<Ipv4Addr>,
    /// The container runtime's socket, as `unix:///path` or `/path`. Default: detected on the host.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cri_socket: Option<String>,
}

/// One node that a spec asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DesiredNode {
    /// The Node's name.
    pub name: String,
    /// The name of the node's pool.
    pub pool: String,
    pub role: Role,
    pub arch: Arch,
    /// The node's entry, on the provider `hosts`. The provider's `user`, `port`, `keyFile` and `jump` are not merged
    /// in.
    pub host: Option<Host>,
}
