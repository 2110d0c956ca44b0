//! What keelyard asks of `keelyard-node`, as JSON on standard input, and what it answers on standard output.
//!
//! Both ends always come from one build, so none of this is a stored format.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use jiff::Timestamp;
use keelyard_engine::Change;
use keelyard_model::node_files::{Conditions, EtcdStart, NodeSettings};
use keelyard_pki::{Authority, KeyPair};
use serde::{Deserialize, Serialize};

use crate::join::{Cloud, Offer};
pub use crate::machine::runtime::CONTAINERD_SOCKET;
use crate::phases::Selection;
use crate::services::backup;
use crate::services::etcd::{Member, MemberId};

/// Each variant names its answer.
#[derive(Serialize, Deserialize)]
pub enum Request {
    /// [`Outcome`].
    Converge(Box<Converge>),
    /// Nothing, once the control plane on this node runs as its manifests say and is ready.
    AwaitControlPlane { within: Duration },
    /// Nothing, once cluster DNS gives this address for the API's Service.
    AwaitDns { server: Ipv4Addr, expected: Ipv4Addr, within: Duration },
    /// [`Membership`].
    Members,
    /// [`EtcdStart`]. Announces a learner, in place of any member that had its name or address and lost its data.
    AddMember { name: String, address: Ipv4Addr },
    /// Nothing. Gives the member its vote, if it has none.
    PromoteMember { address: Ipv4Addr },
    /// Nothing. Asked of a member that stays.
    RemoveMember { name: String, address: Ipv4Addr },
    /// Nothing. Stops this node's API server gently, and hands etcd's leadership on.
    StandDown,
    /// Nothing. Stops the control plane and sets etcd's data aside.
    SetDataAside,
    /// Nothing. Makes the uploaded snapshot this node's etcd data.
    RestoreSnapshot(Box<NodeSettings>),
    /// Text: where it was stored. Makes a backup now, as the schedule would, at this place.
    StoreBackup { to: String },
    /// [`Report`].
    Report,
    /// Text by file name, for a support archive.
    Diagnose,
    /// Nothing. Imports an archive from the store and pins its images.
    LoadImages { sha256: String },
    /// Text: the last lines that kubelet and the runtime logged.
    Logs,
}

#[derive(Serialize, Deserialize)]
pub struct Converge {
    pub setup: Setup,
    pub phases: Selection,
    pub mode: Mode,
    /// For a member that has no data yet.
    pub etcd: Option<EtcdStart>,
    /// Looks for the runtime's socket again, although one is recorded.
    pub detect_afresh: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Mode {
    /// Changes nothing, and reports what the others would.
    Inspect,
    /// Does not wait for the control plane, which may need other nodes before it can be ready.
    Start,
    /// Changes one static pod at a time, and puts the old ones back if a new one does not get ready.
    Roll { within: Duration },
}

/// All that one node should have.
#[derive(Serialize, Deserialize)]
pub struct Setup {
    pub node: NodeSettings,
    /// The SHA-256 of each program, by name.
    pub programs: BTreeMap<String, String>,
    /// The SHA-256 of each image's archive, by reference.
    pub images: BTreeMap<String, String>,
    pub runtime: RuntimeChoice,
    pub registries: BTreeMap<String, Registry>,
    /// The script for `nft`, unless the firewall is off.
    pub firewall: Option<String>,
    pub api_servers: Vec<Ipv4Addr>,
    /// The tunnel's port, when the pod network is `builtin`.
    pub builtin_port: Option<u16>,
    pub credentials: Vec<Credential>,
    /// Certificates from before this moment are replaced.
    pub issued_after: Option<Timestamp>,
    /// What the API server reads besides credentials, in base64, by path.
    pub control_plane_files: BTreeMap<String, String>,
    pub backups: Option<Backups>,
    /// On the control plane of a cloud with scaling groups.
    pub join: Option<Join>,
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    pub cluster_id: String,
    /// The join CA.
    pub authority: Authority,
    pub cloud: Cloud,
    pub offer: Offer,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RuntimeChoice {
    Bundled,
    /// The machine's own, or the bundle's if it has none.
    Detect,
    Socket(String),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Registry {
    pub mirror: Option<String>,
    pub ca: Option<String>,
    /// User name and password.
    pub login: Option<(String, String)>,
}

#[derive(Serialize, Deserialize)]
pub struct Credential {
    pub phase: String,
    pub form: Form,
}

#[derive(Serialize, Deserialize)]
pub enum Form {
    /// Written as it is.
    File {
        path: String,
        text: String,
        secret: bool,
    },
    /// `stem.crt` and `stem.key`.
    Pair {
        stem: String,
        leaf: Leaf,
    },
    Kubeconfig {
        path: String,
        cluster: String,
        server: String,
        user: String,
        trust: String,
        leaf: Leaf,
    },
    /// Kubelet's first client certificate, which it then renews by itself.
    KubeletClient {
        leaf: Leaf,
    },
}

/// A fresh certificate, which the node takes only if the one that it has no longer fits.
#[derive(Serialize, Deserialize)]
pub struct Leaf {
    pub pair: KeyPair,
    pub signer: String,
    /// Sent after the certificate, for clients that still trust only a former CA.
    pub chain: String,
}

#[derive(Serialize, Deserialize)]
pub struct Backups {
    pub every: Option<Duration>,
    pub keep: u32,
    pub to: String,
    pub cluster: backup::Cluster,
    pub recipient: backup::Recipient,
    /// What a restore needs besides etcd's data.
    pub keys: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// With the phase that makes each.
    pub changes: Vec<(String, Change)>,
    /// The SHA-256 of each blob that must be uploaded first.
    pub missing_blobs: Vec<String>,
    pub timings: Vec<(String, Duration)>,
    pub facts: Facts,
}

/// The node as it was before any change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Facts {
    pub conditions: Conditions,
    pub no_resolver: bool,
    pub cpus: usize,
    pub memory_bytes: u64,
    pub has_kubelet: bool,
    pub has_etcd_data: bool,
    /// This and the next are only looked at by [`Mode::Inspect`].
    pub etcd_ready: bool,
    pub control_plane_ready: bool,
    /// As the run left it recorded.
    pub cri_socket: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Membership {
    pub members: Vec<Member>,
    pub healthy: std::collections::BTreeSet<MemberId>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub certificates: Vec<Expiry>,
    pub backups: backup::Status,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expiry {
    pub name: String,
    pub expires: Timestamp,
    pub near_its_end: bool,
}
