//! A node's desired state, and its reply when it is asked to converge.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;
use keelyard_engine::Change;
use keelyard_model::ProxyEnvironment;
use keelyard_model::catalog::AgentService;
use keelyard_model::node_files::{MachineTraits, NodeSettings};
use keelyard_pki::{Authority, KeyPair};
use keelyard_spec::{Certificates, EtcdMaintenance, Version};
use serde::{Deserialize, Serialize};

use crate::etcd::EtcdHealth;
use crate::image_archive::ImageArchive;
use crate::join::{InstanceIdentityProvider, JoinOffer};
use crate::{Phase, PoolSettings, backup};

pub const CONTAINERD_SOCKET: &str = "unix:///var/run/containerd/containerd.sock";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ConvergeMode {
    /// Changes nothing, and reports what the other modes would change.
    Inspect,
    /// Does not wait for the control plane, which may need other nodes before it can be ready.
    Start,
    /// Restarts one component at a time, and restores the previous files if it is not healthy within the timeout.
    Roll {
        #[serde(rename = "within")]
        timeout: Duration,
    },
}

/// The desired state of one node.
#[derive(Serialize, Deserialize)]
pub struct NodeSetup {
    pub node: NodeSettings,
    /// The SHA-256 of each binary, by name.
    #[serde(rename = "programs")]
    pub binaries: BTreeMap<String, String>,
    /// The SHA-256 of each image's archive, by reference.
    pub images: BTreeMap<String, String>,
    /// The archives that the spec lists under `images`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub image_archives: Vec<ImageArchive>,
    pub runtime: RuntimeChoice,
    pub registries: BTreeMap<String, RegistrySetup>,
    #[serde(default, skip_serializing_if = "PoolSettings::is_empty")]
    pub pool: PoolSettings,
    /// The HTTP proxy for the node's services and its package manager.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub proxy: Option<ProxyEnvironment>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_server_proxy: Option<ProxyEnvironment>,
    /// The script for `nft`, unless the firewall is off.
    pub firewall: Option<String>,
    pub api_servers: Vec<Ipv4Addr>,
    /// The API's virtual IP. It is set only on control-plane nodes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub api_vip: Option<Ipv4Addr>,
    /// The tunnel's port, when the pod network is `builtin`.
    pub builtin_port: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub agent: Option<AgentService>,
    pub credentials: Vec<Credential>,
    /// Certificates that were issued before this time are replaced.
    pub issued_after: Option<Timestamp>,
    #[serde(default, skip_serializing_if = "Certificates::is_default")]
    pub certificates: Certificates,
    #[serde(default, skip_serializing_if = "EtcdMaintenance::is_default")]
    pub etcd: EtcdMaintenance,
    /// The files that the API server reads besides credentials, in base64, by path.
    pub control_plane_files: BTreeMap<String, String>,
    pub backups: Option<BackupSetup>,
    /// The join service's settings. They are set only on the control plane of a cloud with scaling groups.
    pub join: Option<JoinServiceSetup>,
}

impl NodeSetup {
    /// The SHA-256 of every image archive, from both the bundle and the spec.
    pub fn archives(&self) -> impl Iterator<Item = &String> {
        self.images.values().chain(self.image_archives.iter().map(|archive| &archive.sha256))
    }
}

#[derive(Serialize, Deserialize)]
pub struct JoinServiceSetup {
    pub cluster_id: String,
    /// The join CA.
    pub authority: Authority,
    pub cloud: InstanceIdentityProvider,
    pub offer: JoinOffer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RuntimeChoice {
    Bundled,
    /// The runtime that the machine already has, or the bundle's if it has none.
    Detect,
    Socket(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RegistrySetup {
    pub mirror: Option<String>,
    pub ca: Option<String>,
    /// User name and password.
    pub login: Option<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Credential {
    pub phase: Phase,
    pub form: CredentialForm,
}

#[derive(Serialize, Deserialize)]
pub enum CredentialForm {
    /// A file that is written as it is.
    File {
        path: String,
        text: String,
        secret: bool,
    },
    /// A certificate and its key, in `<stem>.crt` and `<stem>.key`.
    Pair {
        stem: String,
        leaf: LeafCertificate,
    },
    Kubeconfig {
        path: String,
        cluster: String,
        server: String,
        user: String,
        trust: String,
        leaf: LeafCertificate,
    },
    /// Kubelet's first client certificate, which it then renews by itself.
    KubeletClient {
        leaf: LeafCertificate,
    },
}

/// A newly issued certificate, which the node installs only if its current one must be replaced.
#[derive(Serialize, Deserialize)]
pub struct LeafCertificate {
    pub pair: KeyPair,
    pub signer: String,
    /// The certificates that are sent after this one, for clients that still trust only a previous CA.
    pub chain: String,
}

#[derive(Serialize, Deserialize)]
pub struct BackupSetup {
    pub every: Option<Duration>,
    pub keep: u32,
    pub to: String,
    /// The cluster's region on AWS, where an S3 bucket is looked up first.
    pub aws_region: Option<String>,
    pub cluster: backup::BackupSource,
    pub recipient: backup::Recipient,
    /// What a restore needs besides etcd's data.
    pub keys: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct ConvergeReply {
    /// Each change, with the phase that makes it.
    pub changes: Vec<(Phase, Change)>,
    /// The SHA-256 of each blob that must be uploaded first.
    pub missing_blobs: Vec<String>,
    pub timings: Vec<(String, Duration)>,
    pub facts: NodeFacts,
    /// Why a roll failed, if the node has restored its previous files. The later phases did not run.
    ///
    /// The text also says whether the component is healthy with those files. A roll that had no file to restore returns
    /// an error instead.
    pub rolled_back: Option<String>,
}

/// The node as it was before any change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct NodeFacts {
    pub conditions: MachineTraits,
    pub no_resolver: bool,
    pub cpus: usize,
    pub memory_bytes: u64,
    /// The same value that [`ReadBootId`](crate::request::ReadBootId) returns.
    #[serde(default)]
    pub boot_id: String,
    pub has_kubelet: bool,
    /// Whether the installed kubelet is the binary that the request's [`NodeSetup`] names.
    pub has_wanted_kubelet: bool,
    pub has_etcd_data: bool,
    /// The version in the API server's manifest, if the node has one.
    pub api_server_version: Option<Version>,
    /// Whether the runtime and kubelet run and kubelet responds. Only [`ConvergeMode::Inspect`] sets this field and the
    /// next two.
    pub kubelet_healthy: bool,
    pub etcd_ready: bool,
    pub control_plane_ready: bool,
    /// Set by [`ConvergeMode::Inspect`] if this node has a voting etcd member that responds.
    pub etcd: Option<EtcdHealth>,
    /// Set by [`ConvergeMode::Inspect`] if the node agent is a service that is not ready.
    #[serde(default)]
    pub agent_is_unready: bool,
    /// The CRI socket that is recorded on the node after the run.
    pub cri_socket: Option<String>,
    /// The directories of the node's local volumes. Only [`ConvergeMode::Inspect`] lists them.
    #[serde(default)]
    pub volume_directories: Vec<VolumeDirectory>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct VolumeDirectory {
    pub name: String,
    pub is_empty: bool,
}
