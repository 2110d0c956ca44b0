//! The steps that the planner returns and the executor runs.

use jiff::Timestamp;
use keelyard_protocol::{PhaseSelection, etcd};
use keelyard_provider::ScalingGroupMember;
use keelyard_spec::Version;

use crate::intent::FormerCluster;
use crate::reboot::RebootChange;
use crate::record::{ClusterRecord, NodeStage, Upgrade};
use crate::snapshot::CaRotationStep;
use crate::volume::Volume;

/// One action. Every step may be interrupted at any moment, and is safe to run again.
#[derive(Clone, Debug, PartialEq)]
pub enum Step {
    // State.
    Save(RecordChange),
    EncryptSecrets,
    /// Stores the cluster's keys, and generates them first if there are none.
    StoreKeys,
    /// Stores copies of the files that the spec names.
    StoreFiles,
    /// Advances the stored CAs to this step of their rotation. `None` finishes the rotation.
    AdvanceCaRotation(Option<CaRotationStep>),

    // Machines.
    FetchBundle,
    /// Creates, claims or starts these machines, and creates the infrastructure that they need.
    EnsureMachines {
        nodes: Vec<String>,
    },
    /// Shuts a local machine down. Its disk stays.
    PowerOff {
        node: String,
    },
    /// Removes a local cluster's network, and stops its remaining processes.
    StopNetwork,
    /// Creates a cloud's resources, without waiting for any machine.
    BuildInfrastructure,
    /// Deletes the cloud resources that the spec no longer needs.
    PruneInfrastructure,
    Wipe {
        node: String,
    },
    /// Takes a member out of its scaling group, which then starts another.
    Detach {
        member: ScalingGroupMember,
    },
    /// Terminates a member of a scaling group. With `shrink`, the group starts no replacement.
    Terminate {
        member: ScalingGroupMember,
        shrink: bool,
    },
    /// Lets the cluster use the cloud volumes of the cluster whose backup it restores.
    AdoptVolumes {
        from: FormerCluster,
    },
    /// A placeholder in a forecast, for members that do not exist yet and so cannot be named. It is never run.
    ReplaceLateMembers,
    DestroyCluster,

    // Nodes.
    Upload {
        node: String,
    },
    Configure {
        node: String,
        phases: PhaseSelection,
        mode: ConfigureMode,
    },
    /// Starts the runtime and kubelet with the settings that they have.
    RestartKubelet {
        node: String,
    },
    /// Reboots the node unless its boot id has changed already, and returns once it reports a new boot id.
    Reboot {
        node: String,
        boot_id: String,
    },
    /// Stops the node's API server gracefully, and transfers etcd's leadership to another member.
    StopApiServer {
        node: String,
    },
    StopControlPlane {
        node: String,
    },

    /// Stops kubelet and all pods except those that [`Self::StopSystemPods`] stops. The next boot starts them again.
    StopWorkloads {
        node: String,
    },
    /// Stops cluster DNS, the API server and etcd.
    StopSystemPods {
        node: String,
    },

    // etcd. `via` is the member that takes the request.
    /// Fails if etcd would lose quorum without the node's member.
    CheckQuorum {
        node: String,
        change: etcd::MemberChange,
        via: String,
    },
    /// Adds the node to etcd as a learner, and starts its member.
    JoinEtcd {
        node: String,
        via: String,
    },
    PromoteEtcdMember {
        node: String,
        via: String,
    },
    RemoveEtcdMember {
        node: String,
        via: String,
    },
    /// Stops the node's control plane, and moves etcd's data to another directory.
    SetEtcdDataAside {
        node: String,
    },
    RestoreEtcdSnapshot {
        node: String,
    },
    /// Makes the node's member the only one, with all that it has in its log.
    ForceNewEtcdCluster {
        node: String,
    },
    /// Writes the cached default objects of this Kubernetes version into a new etcd, if there are any.
    PrefillEtcd {
        node: String,
    },
    CompactEtcd {
        via: String,
    },
    DefragmentEtcd {
        node: String,
    },
    DisarmEtcdAlarms {
        via: String,
    },
    /// Fails unless etcd has a quorum and no alarm.
    CheckEtcdWritable {
        via: String,
    },
    Backup {
        via: String,
    },
    /// Like `Backup`, to a new destination. It retries while new permissions propagate.
    FirstBackup {
        via: String,
    },

    // The Kubernetes API.
    /// Creates or updates these Nodes, with their pod ranges, labels and taints.
    SyncNodeObjects {
        nodes: Vec<String>,
    },
    DeleteNodeObject {
        node: String,
    },
    Cordon {
        node: String,
    },
    /// Has the cloud's controllers take the node out of the load balancers of Services.
    ExcludeFromLoadBalancers {
        node: String,
    },
    /// Also puts the node back into the load balancers.
    Uncordon {
        node: String,
    },
    /// Evicts the node's pods. A dead kubelet cannot stop its pods, so then they are not waited for.
    Drain {
        node: String,
        is_kubelet_alive: bool,
    },
    /// Deletes and updates the add-ons' own admission webhooks, before any other object.
    UpdateWebhooks,
    /// Fails if an admission webhook cannot be called.
    CheckWebhooks,
    /// Releases the leases of a controller-manager and a scheduler that no longer run.
    /// With `None`, no holder is running.
    ReleaseLeases {
        renewed_before: Option<Timestamp>,
    },
    ApplySystemObjects,
    /// Applies the add-ons that wait for no pod.
    ApplyAddons,
    /// Creates the objects that the first pods need, and lets these nodes' kubelets reach an API server that is not ready.
    PrepareFirstPods {
        nodes: Vec<String>,
    },
    /// Creates the first pods of kube-proxy, the node agent and CoreDNS, unless the controller-manager may be running.
    CreateFirstPods {
        nodes: Vec<String>,
        /// The nodes that may run CoreDNS, in order of preference.
        dns_on: Vec<String>,
    },
    /// Applies the others: those with hooks to run, and those that depend on another.
    ApplyAddonsInOrder {
        /// A hook that uses the pod network starts once cluster DNS answers on these nodes.
        dns_on: Vec<String>,
    },
    PruneAddons,
    /// Copies the new cluster's default objects into the cache, unless it has those of this version.
    CacheDefaultObjects,

    // Local volumes.
    /// Fails if the node has a PersistentVolume besides these.
    CheckVolumes {
        node: String,
        known: Vec<String>,
    },
    /// Deletes these PersistentVolumes of a node that has been wiped, with their claims.
    DeleteVolumes {
        node: String,
        volumes: Vec<String>,
    },
    /// Deletes volumes whose data was gone before the command began. It fails if a directory exists after all.
    DeleteLostVolumes {
        volumes: Vec<Volume>,
    },

    /// Writes the kubeconfig and kubectl for the user of a local cluster.
    WriteUserFiles,
    Await(WaitCondition, Timeout),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ConfigureMode {
    /// Starts components without waiting for them.
    Start,
    /// Like `Start`, and it bootstraps a new etcd cluster on this node.
    Bootstrap,
    /// Waits for each component that it restarts, and rolls back to the previous settings if one fails.
    Roll,
}

#[derive(Clone, Debug, PartialEq)]
pub enum WaitCondition {
    /// The API server can store objects.
    Api,
    ControlPlane {
        node: String,
    },
    /// kubelet is healthy, as seen on the node itself.
    Kubelet {
        node: String,
    },
    /// kubelet answers through the API server.
    Node {
        node: String,
        must_be_ready: bool,
        must_be_current: bool,
    },
    NodesRegistered {
        nodes: Vec<String>,
    },
    NodesReady {
        nodes: Vec<String>,
    },
    Available(Availability),
    /// The drained node has no volume attached, but for those of the pods that stay on it.
    VolumesDetached {
        node: String,
    },
    /// The load balancers have had time to stop sending connections to a node that was excluded from them.
    Deregistered {
        node: String,
    },
    /// The DaemonSets' pods that were ready when this command rebooted the node have started again, and are ready.
    DaemonPods {
        node: String,
    },
    /// These pools' groups have all their members, and those that stay are Ready.
    Pools {
        pools: Vec<String>,
        ignoring: Vec<String>,
        detached: Option<String>,
    },
    Addons,
    /// Like `Addons`, but for the add-ons that are installed in the cluster, whatever the spec says.
    InstalledAddons,
    /// No controller counts a pod as ready because of a status from before these nodes booted.
    CurrentStatuses {
        nodes: Vec<String>,
        since: Timestamp,
    },
    /// The node agent is ready, in a cluster where it is a service.
    Agent {
        node: String,
    },
    Dns {
        node: String,
    },
    /// Cluster DNS answers on the members of scaling groups that have joined since the snapshot.
    DnsOnNewMembers,
}

/// Every control-plane node is Ready, and so are enough nodes of one pool.
#[derive(Clone, Debug, PartialEq)]
pub struct Availability {
    pub pool: String,
    /// The nodes that the plan counts as out of service already.
    pub ignoring: Vec<String>,
    /// How many other nodes of the pool may be down.
    pub spare: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Timeout {
    /// The user's `--timeout`.
    Full,
    /// A short timeout for a node that was down before the command began, so that it does not delay the others.
    Short,
}

/// A step that terminates pods or loses data. It runs only if the confirmed plan lists it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Destruction {
    Drain(String),
    Reboot(String),
    Wipe(String),
    Terminate(String),
    /// The local volumes of this node.
    Volumes(String),
    /// The objects of local volumes whose data is gone already.
    LostVolumes,
    /// Draining and terminating members of scaling groups that start after the plan was made.
    LateMembers,
    ReplaceEtcdData,
    DestroyCluster,
}

impl Step {
    pub fn destruction(&self) -> Option<Destruction> {
        match self {
            Self::Drain { node, .. } => Some(Destruction::Drain(node.clone())),
            Self::Reboot { node, .. } => Some(Destruction::Reboot(node.clone())),
            Self::Wipe { node } => Some(Destruction::Wipe(node.clone())),
            Self::Terminate { member, .. } => Some(Destruction::Terminate(member.place.node.name.clone())),
            Self::RestoreEtcdSnapshot { .. } | Self::ForceNewEtcdCluster { .. } => Some(Destruction::ReplaceEtcdData),
            Self::DeleteVolumes { node, .. } => Some(Destruction::Volumes(node.clone())),
            Self::DeleteLostVolumes { .. } => Some(Destruction::LostVolumes),
            Self::ReplaceLateMembers => Some(Destruction::LateMembers),
            Self::DestroyCluster => Some(Destruction::DestroyCluster),
            _ => None,
        }
    }
}

impl WaitCondition {
    pub fn awaited(self) -> Step {
        Step::Await(self, Timeout::Full)
    }
}

/// A change to the stored record.
#[derive(Clone, Debug, PartialEq)]
pub enum RecordChange {
    /// Stores the snapshot's target: the new nodes, and what the command has set out to do.
    Begin,
    /// The API has answered on this node, or it has been given the data of a backup.
    Initialized {
        node: String,
    },
    BeginRecovery,
    /// This node's member is now the whole of etcd.
    Recovered {
        node: String,
    },
    SetStage {
        nodes: Vec<String>,
        stage: NodeStage,
    },
    RemoveNode {
        node: String,
    },
    /// These nodes, and no others, are being restarted.
    Restarting(Vec<String>),
    Reboot(RebootChange),
    /// From here on an API server may run this version, so the upgrade can no longer be reverted.
    CommitUpgrade(Version),
    /// The first API server has rolled back, so none runs the new version.
    RevertUpgrade,
    UpgradeFinished,
    CertificatesRenewed,
    /// Every kubelet of an adopted cluster is keelyard's.
    KubeletsTakenOver,
    /// The attempted spec becomes the applied one.
    Succeeded,
}

impl RecordChange {
    pub fn apply(&self, record: &mut ClusterRecord, target: &ClusterRecord) {
        match self {
            Self::Begin => record.clone_from(target),
            Self::Initialized { node } => {
                record.initialized = true;
                record.restoring = false;
                record.set_stage(node, NodeStage::Joined);
            }
            Self::BeginRecovery => record.recovering = true,
            Self::Recovered { node } => {
                record.recovering = false;
                for other in record.nodes.iter_mut().filter(|other| other.is_control_plane() && other.name() != node) {
                    if other.stage == NodeStage::Joined {
                        other.stage = NodeStage::Joining;
                    }
                }
            }
            Self::SetStage { nodes, stage } => {
                let names: std::collections::BTreeSet<_> = nodes.iter().map(String::as_str).collect();
                for node in record.nodes.iter_mut().filter(|node| names.contains(node.name())) {
                    node.stage = *stage;
                }
                if *stage == NodeStage::Removing {
                    record.pending_replacements.retain(|name| !names.contains(name.as_str()));
                    record.restarting.retain(|name| !names.contains(name.as_str()));
                    if let Some(reboot) = &mut record.reboot {
                        reboot.in_progress.retain(|name, _| !names.contains(name.as_str()));
                    }
                }
            }
            Self::RemoveNode { node } => record.nodes.retain(|known| known.name() != node),
            Self::Restarting(nodes) => record.restarting = nodes.iter().cloned().collect(),
            Self::Reboot(change) => change.apply(&mut record.reboot),
            Self::CommitUpgrade(version) => {
                record.upgrade = Some(Upgrade { from: record.spec.kubernetes.version });
                record.spec.kubernetes.version = *version;
            }
            Self::RevertUpgrade => {
                if let Some(Upgrade { from }) = record.upgrade.take() {
                    record.spec.kubernetes.version = from;
                }
            }
            Self::UpgradeFinished => record.upgrade = None,
            Self::CertificatesRenewed => record.renew_before = None,
            Self::KubeletsTakenOver => {
                record.adopting = false;
                record.restarting.clear();
            }
            Self::Succeeded => {
                if let Some(mut spec) = record.attempted_spec.take() {
                    // With the control plane's phases left out, a new version has reached no API server.
                    spec.kubernetes.version = record.spec.kubernetes.version;
                    record.spec = spec;
                }
                record.has_succeeded = true;
            }
        }
    }
}
