//! The requests that `keelyard-node` reads as JSON on standard input, and its replies on standard output.
//!
//! Both ends always come from one build, so none of this is a stored format.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Result;
use keelyard_model::node_files::{EtcdStart, NodeSettings};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::backup::StoredBackup;
use crate::etcd::{EtcdHealth, LogPosition, Membership, SnapshotFreshness};
use crate::{ConvergeMode, ConvergeReply, NodeSetup, PhaseSelection};

/// A request, with the type of its reply.
pub trait NodeRequest: Serialize {
    const NAME: &'static str;
    type Reply: Serialize + DeserializeOwned;

    /// The request as [`Request::parse`] reads it.
    fn encode(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&BTreeMap::from([(Self::NAME, self)]))
    }
}

/// Handles one kind of request. [`Request::dispatch`] takes only a type that handles all of them.
pub trait Handler<C: NodeRequest> {
    fn handle(&self, request: C) -> impl Future<Output = Result<C::Reply>>;
}

macro_rules! requests {
    ($($name:ident -> $reply:ty,)*) => {
        $(impl NodeRequest for $name {
            const NAME: &'static str = stringify!($name);
            type Reply = $reply;
        })*

        /// Any request, as a node receives it.
        #[derive(Deserialize)]
        pub enum Request {
            $($name(Box<$name>),)*
        }

        impl Request {
            pub async fn dispatch<H>(self, handler: &H) -> Result<Value>
            where
                $(H: Handler<$name>,)*
            {
                match self {
                    $(Self::$name(request) => Ok(serde_json::to_value(handler.handle(*request).await?)?),)*
                }
            }
        }
    };
}

requests! {
    Converge -> ConvergeReply,
    AwaitControlPlane -> (),
    AwaitKubelet -> (),
    AwaitAgent -> (),
    AwaitDns -> (),
    CurrentWait -> Option<String>,
    RestartKubelet -> (),
    ReadBootId -> String,
    Reboot -> (),
    StopWorkloads -> (),
    StopSystemPods -> (),
    Members -> Membership,
    AddMember -> EtcdStart,
    PromoteMember -> (),
    RemoveMember -> (),
    StopApiServer -> (),
    SetDataAside -> (),
    RestoreSnapshot -> (),
    ReadEtcdHealth -> EtcdHealth,
    ReadEtcdFreshness -> SnapshotFreshness,
    PrefillEtcd -> (),
    CompactEtcd -> (),
    DefragmentEtcd -> (),
    DisarmEtcdAlarms -> (),
    ReadEtcdLog -> Option<LogPosition>,
    StopControlPlane -> (),
    ForceNewEtcdCluster -> (),
    PauseMaintenance -> (),
    StoreBackup -> String,
    ListBackups -> Vec<StoredBackup>,
    DownloadBackup -> String,
    Report -> crate::NodeReport,
    Diagnose -> BTreeMap<String, String>,
    LoadImages -> (),
    Logs -> String,
}

impl Request {
    /// Reads `{"Name": fields}`. A request without fields may also be its bare name, as in `"Members"`.
    pub fn parse(json: &[u8]) -> serde_json::Result<Self> {
        match serde_json::from_slice::<String>(json) {
            Ok(name) => serde_json::from_str(&json!({name: null}).to_string()),
            Err(_) => serde_json::from_slice(json),
        }
    }
}

/// Runs phases, or reports what they would change.
#[derive(Serialize, Deserialize)]
pub struct Converge {
    pub setup: NodeSetup,
    pub phases: PhaseSelection,
    pub mode: ConvergeMode,
    /// How etcd starts, if the node's member has no data yet.
    pub etcd: Option<EtcdStart>,
    /// Whether to detect the runtime's socket again, even if one is recorded.
    #[serde(rename = "detect_afresh")]
    pub redetect_cri_socket: bool,
}

/// Waits until the control plane on this node runs as its manifests say and is ready.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitControlPlane {
    #[serde(rename = "within")]
    pub timeout: Duration,
}

/// Waits until the runtime and kubelet run, and kubelet responds on the node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitKubelet {
    #[serde(rename = "within")]
    pub timeout: Duration,
}

/// Waits until the node agent is ready, if it is a service on this node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitAgent {
    pub timeout: Duration,
}

/// Waits until cluster DNS resolves the API's Service to the expected address.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AwaitDns {
    pub server: Ipv4Addr,
    pub name: String,
    pub expected: Ipv4Addr,
    #[serde(rename = "within")]
    pub timeout: Duration,
}

impl AwaitDns {
    pub fn of(spec: &keelyard_spec::Spec, timeout: Duration) -> Self {
        Self {
            server: spec.network.dns_address(),
            name: spec.kubernetes.api_service_name(),
            expected: spec.network.api_service_address(),
            timeout,
        }
    }
}

/// Asks what another request on this node is waiting for, if any. The node replies at once.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CurrentWait;

/// Restarts the runtime and then kubelet as they are configured, each only if it does not respond. No file changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestartKubelet;

/// Reads the node's boot id, which changes at each boot.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadBootId;

/// Reboots the node through systemd, unless its boot id has already changed. The shutdown may cut the reply off.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reboot {
    pub boot_id: String,
}

/// Stops kubelet, and gracefully terminates every pod except those of [`StopSystemPods`]. No file changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopWorkloads;

/// Gracefully terminates cluster DNS and the API server, and then etcd. kubelet must be stopped. No file changes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopSystemPods;

/// Lists etcd's members, and which of them are healthy.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Members;

/// Adds an etcd learner, replacing any member that had its name or address and lost its data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AddMember {
    pub name: String,
    pub address: Ipv4Addr,
}

/// Promotes a learner to a voting member, unless it is one already.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PromoteMember {
    pub address: Ipv4Addr,
}

/// Removes a member from etcd. The request goes to a member that stays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RemoveMember {
    pub name: String,
    pub address: Ipv4Addr,
}

/// Stops this node's API server gracefully, and transfers etcd's leadership to another member.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopApiServer;

/// Stops the control plane, and moves etcd's data directory aside.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SetDataAside;

/// Makes the uploaded snapshot this node's etcd data.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RestoreSnapshot(pub NodeSettings);

/// Asks this node's member about quorum, alarms and size. The request fails if the member does not respond.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadEtcdHealth;

/// Asks how recent a backup from this node's member would be.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadEtcdFreshness;

/// Writes keys into a new cluster's etcd, once it has started. It overwrites none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PrefillEtcd {
    pub entries: BTreeMap<String, String>,
}

/// Drops etcd's history before the current revision, on all members. It works while NOSPACE is raised.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CompactEtcd;

/// Defragments this node's member, which serves no requests meanwhile.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DefragmentEtcd;

/// Clears NOSPACE for every member id that has it. It fails if a member is still full.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DisarmEtcdAlarms;

/// Reads the last entry of the member's write-ahead log, whether or not etcd runs. A member without data has none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReadEtcdLog;

/// Removes the static pod manifests and waits until the pods have stopped. etcd's data stays.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StopControlPlane;

/// Stops the control plane, keeps a copy of etcd's data, and makes this node's member the only one.
///
/// Every entry in its log is kept. The control plane stays stopped.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ForceNewEtcdCluster(pub NodeSettings);

/// Keeps the node from starting a renewal or a defragmentation by itself. It replaces any earlier pause.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PauseMaintenance {
    /// A duration of zero lifts the pause.
    pub duration: Duration,
    /// Whether the node replies only after any running renewal or defragmentation has finished.
    pub awaits_current_work: bool,
}

/// Lists the cluster's backups in a bucket, with the node's own credentials.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ListBackups {
    pub to: String,
}

/// Downloads a backup from a bucket, with the node's own credentials. The reply is a path, which the caller removes.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct DownloadBackup {
    pub url: String,
}

/// Takes a backup now, as the schedule would, and stores it under `to`. The reply is the backup's location.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoreBackup {
    pub to: String,
}

/// Asks about the node's certificates and scheduled backups.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report;

/// Gathers logs and state for a support archive, as text by file name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Diagnose;

/// Imports an archive from the store and pins its images.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LoadImages {
    pub sha256: String,
}

/// Asks for the last lines that kubelet and the runtime logged.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Logs;

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_request_is_read_as_it_was_encoded_or_by_its_bare_name() {
        let encoded = StoreBackup { to: "/backups".into() }.encode().unwrap();
        assert!(matches!(Request::parse(&encoded), Ok(Request::StoreBackup(request)) if request.to == "/backups"));
        assert!(matches!(Request::parse(&Members.encode().unwrap()), Ok(Request::Members(_))));
        assert!(matches!(Request::parse(b"\"Members\"\n"), Ok(Request::Members(_))));
        assert!(Request::parse(b"\"StoreBackup\"").is_err());
    }
}
