//! An immutable view of a cluster at one moment, as [`observe`](crate::observe::observe) read it.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_engine::{Change, FieldChange};
use keelyard_kube::{DeprecatedApi, Node};
use keelyard_protocol::etcd::{EtcdHealth, LogPosition};
use keelyard_protocol::{ConvergeReply, NodeFacts, Phase, PhaseSelection};
use keelyard_provider::{ScalingGroupMember, Survey};

pub use crate::keys::CaRotationStep;
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::volume::Volume;

#[derive(Clone, Debug)]
pub struct Snapshot {
    /// What state holds.
    pub stored: ClusterRecord,
    /// The record as the command's first write leaves it. The nodes were compared with this one.
    pub target: ClusterRecord,
    pub secrets: StoredSecrets,
    pub machines: Machines,
    /// The spec's nodes in its order, then those that leave, then the members of scaling groups that have joined.
    pub nodes: Vec<NodeSnapshot>,
    /// Every member of a scaling group. Those that must be terminated are in the order of their termination.
    pub group_members: Vec<GroupMember>,
    /// `None` if the Kubernetes API does not answer.
    pub api: Option<ApiSnapshot>,
    /// The objects that the add-ons will create, for a cluster that has no API yet.
    pub first_objects: Vec<AddonChange>,
}

/// Which secrets are in state, and in what condition.
#[derive(Clone, Debug, Default)]
pub struct StoredSecrets {
    pub has_keys: bool,
    pub has_backup_key: bool,
    /// A passphrase is set, and some secret is still stored in the clear.
    pub needs_encryption: bool,
    pub ca_rotation: Option<CaRotationStep>,
}

/// The result of the provider's survey.
#[derive(Clone, Debug, Default)]
pub struct Machines {
    pub survey: Survey,
    pub kind: MachineKind,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum MachineKind {
    /// The user's own hosts, which keelyard does not create.
    #[default]
    Existing,
    /// Containers on this machine.
    Local,
    Cloud,
    /// A cloud whose workers come from scaling groups, and join by themselves.
    CloudWithGroups,
}

impl MachineKind {
    pub fn is_cloud(self) -> bool {
        matches!(self, Self::Cloud | Self::CloudWithGroups)
    }
}

#[derive(Clone, Debug)]
pub struct NodeSnapshot {
    pub record: NodeRecord,
    pub action: NodeAction,
    pub machine: MachineState,
    pub is_in_group: bool,
    /// Its Node's `spec.providerID`, on a cloud.
    pub provider_id: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NodeAction {
    Keep,
    /// The node is in the spec, but must be wiped before it joins again.
    Rebuild,
    /// The node is no longer in the spec.
    Remove,
    /// The node is a member of a scaling group, and must be terminated.
    Terminate,
}

#[derive(Clone, Debug)]
pub enum MachineState {
    /// The machine is stopped or does not exist yet. The provider can start it.
    Absent,
    /// The machine cannot be reached, for this reason.
    Unreachable(String),
    /// The machine is reachable, but its inspection failed with this error.
    InspectionFailed(String),
    Inspected(Box<Inspection>),
}

/// A node's facts, and how it differs from its desired state.
#[derive(Clone, Debug)]
pub struct Inspection {
    pub facts: NodeFacts,
    pub changes: Vec<(Phase, Change)>,
    /// The phases that have something to change.
    pub pending: PhaseSelection,
    /// The pending phases that restart a running component.
    pub disruptive: PhaseSelection,
    pub missing_blobs: Vec<String>,
    /// The end of etcd's log on disk. Only a recovery reads it.
    pub etcd_log: Option<LogPosition>,
    /// Whether cluster DNS was seen to answer on the node. Not every inspection tries it.
    pub dns_answers: bool,
}

impl From<ConvergeReply> for Inspection {
    fn from(ConvergeReply { facts, changes, missing_blobs, .. }: ConvergeReply) -> Self {
        let pending = changes.iter().map(|(phase, _)| *phase).collect();
        let disruptive = changes.iter().filter(|(_, change)| !change.disrupted_nodes.is_empty());
        let disruptive = disruptive.map(|(phase, _)| *phase).collect();
        Self { facts, changes, pending, disruptive, missing_blobs, etcd_log: None, dns_answers: false }
    }
}

#[derive(Clone, Debug)]
pub struct GroupMember {
    pub instance: ScalingGroupMember,
    /// `None` until the member's kubelet has reported its status.
    pub record: Option<NodeRecord>,
    pub is_ready: bool,
    pub action: MemberAction,
}

#[derive(Clone, Debug, PartialEq)]
pub enum MemberAction {
    Keep,
    /// A new member takes its place first, because of this difference.
    Replace(FieldChange),
    /// Its pool has too many members, or is gone.
    Remove,
}

#[derive(Clone, Debug)]
pub struct ApiSnapshot {
    pub nodes: NodeObjects,
    /// The local volumes. `None` if they could not be listed.
    pub volumes: Option<Vec<Volume>>,
    /// The error is why the objects could not be compared.
    pub objects: Result<ObjectChanges, String>,
    /// An admission webhook that cannot be called. The webhooks are tried only when an upgrade is about to begin.
    pub webhook_failure: Option<String>,
    /// Empty unless an upgrade to another minor version is about to begin.
    pub deprecated_requests: DeprecatedApiRequests,
}

/// For each control-plane node, the deprecated APIs that were requested from its API server, or the error of the query.
pub type DeprecatedApiRequests = BTreeMap<String, Result<Vec<DeprecatedApi>, String>>;

/// How the objects that keelyard keeps in the API differ from what they should be.
#[derive(Clone, Debug, Default)]
pub struct ObjectChanges {
    /// kubeadm's ConfigMaps and RBAC.
    pub system: Vec<Change>,
    pub addons: Vec<AddonChange>,
    /// Whether the add-ons need a write.
    /// It may affect only their inventories, which the plan does not show as a change.
    pub addons_need_writing: bool,
    pub changes_webhooks: bool,
    pub warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct AddonChange {
    pub addon: String,
    pub change: Change,
}

/// The Nodes in the API, by name.
pub type NodeObjects = BTreeMap<String, Node>;

/// The members of scaling groups that cannot become Ready: they have lost their Node, as after a restore, or their
/// kubelet has never reported.
pub type Orphans = BTreeSet<String>;

impl Snapshot {
    /// A snapshot of the record alone, for a command that must work while no machine is reachable.
    pub fn of_record(record: ClusterRecord, group_members: Vec<NodeRecord>) -> Self {
        let unobserved = |record: NodeRecord, is_in_group| NodeSnapshot {
            record,
            action: NodeAction::Remove,
            machine: MachineState::Absent,
            is_in_group,
            provider_id: None,
        };
        let singles = record.nodes.iter().map(|node| unobserved(node.clone(), false));
        Self {
            nodes: singles.chain(group_members.into_iter().map(|node| unobserved(node, true))).collect(),
            stored: record.clone(),
            target: record,
            secrets: StoredSecrets::default(),
            machines: Machines::default(),
            group_members: Vec::new(),
            api: None,
            first_objects: Vec::new(),
        }
    }

    pub fn node(&self, name: &str) -> Option<&NodeSnapshot> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &NodeSnapshot> {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    /// The node's object in the API.
    pub fn node_object(&self, name: &str) -> Option<&Node> {
        self.api.as_ref()?.nodes.get(name)
    }

    /// etcd's health as a member reports it. A member that has quorum is preferred.
    pub fn etcd(&self) -> Option<&EtcdHealth> {
        // Before the cluster is initialized no node counts as joined, and none can belong to another etcd cluster.
        let joined =
            self.control_plane().filter(|node| node.record.stage != NodeStage::Joining || !self.stored.initialized);
        joined.filter_map(|node| node.facts()?.etcd.as_ref()).min_by_key(|health| !health.has_quorum)
    }

    /// The first control-plane node that is kept, preferring a healthy one.
    /// A new cluster is bootstrapped on it, and keelyard reaches the API through its proxy.
    pub fn first_control_plane(&self) -> Option<&NodeSnapshot> {
        let mut staying = self.control_plane().filter(|node| node.action == NodeAction::Keep);
        if !self.stored.initialized {
            return staying.next();
        }
        staying.min_by_key(|node| {
            let is_lost = matches!(node.machine, MachineState::Unreachable(_) | MachineState::InspectionFailed(_));
            let is_ready = node.has_etcd_data() && node.facts().is_some_and(|facts| facts.control_plane_ready);
            (is_lost, !is_ready, !node.has_etcd_data())
        })
    }
}

impl NodeSnapshot {
    pub fn name(&self) -> &str {
        self.record.name()
    }

    pub fn pool(&self) -> &str {
        &self.record.place.node.pool
    }

    pub fn is_control_plane(&self) -> bool {
        self.record.is_control_plane()
    }

    pub fn inspection(&self) -> Option<&Inspection> {
        match &self.machine {
            MachineState::Inspected(inspection) => Some(inspection),
            _ => None,
        }
    }

    pub fn facts(&self) -> Option<&NodeFacts> {
        self.inspection().map(|inspection| &inspection.facts)
    }

    /// Whether it holds the cluster's data. What a joining node has on its disk does not count.
    pub fn has_etcd_data(&self) -> bool {
        self.record.stage == NodeStage::Joined && self.facts().is_some_and(|facts| facts.has_etcd_data)
    }
}

impl GroupMember {
    pub fn name(&self) -> &str {
        &self.instance.place.node.name
    }

    pub fn pool(&self) -> &str {
        &self.instance.place.node.pool
    }
}
