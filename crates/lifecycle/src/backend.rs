//! All the I/O of observing and executing. The real cluster implements it, and so does the simulation.
#![allow(async_fn_in_trait, reason = "no future here is sent to another thread")]

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::Change;
use keelyard_kube::{DeprecatedApi, Node};
use keelyard_protocol::PhaseSelection;
use keelyard_protocol::etcd::LogPosition;
use keelyard_provider::{ScalingGroupMember, ScalingGroups};

use crate::record::{ClusterRecord, NodeRecord};
use crate::snapshot::{AddonChange, Inspection, Machines, ObjectChanges, Snapshot, StoredSecrets};
use crate::step::Step;
use crate::volume::Volume;

/// Reads a cluster without changing it.
pub trait Reader {
    fn now(&self) -> Timestamp;

    /// Begins an observation, and returns which secrets are in state.
    async fn begin(&mut self) -> Result<StoredSecrets>;

    /// Lists the machines through the provider. The methods below use the latest survey.
    async fn survey(&mut self, record: &ClusterRecord) -> Result<Machines>;

    /// Returns the scaling groups: their live state with `refresh`, and otherwise the state that the survey expects
    /// after its changes.
    async fn groups(&self, refresh: bool) -> Result<ScalingGroups>;

    fn provider_id(&self, node: &str) -> Option<String>;

    /// Connects to the API through any of these nodes, and lists the Nodes. `None` if the API does not answer.
    async fn list_nodes(&mut self, through: &[&NodeRecord]) -> Option<Vec<Node>>;

    /// Whether a scaling group's member has joined the cluster before, but has no Node object now.
    async fn is_orphan(&self, member: &ScalingGroupMember) -> bool;

    /// Fetches the bundle that these nodes are compared with. It must be called before [`Self::inspect`].
    async fn prepare(&mut self, nodes: &[&NodeRecord]) -> Result<()>;

    async fn inspect(&self, node: &NodeRecord, target: &ClusterRecord, phases: PhaseSelection) -> Result<Inspection>;

    async fn read_etcd_log(&self, node: &NodeRecord) -> Result<Option<LogPosition>>;

    /// This method and the next two use the connection that [`Self::list_nodes`] opened.
    async fn diff_objects(&self, snapshot: &Snapshot) -> Result<ObjectChanges>;

    async fn check_webhooks(&self) -> Result<()>;

    async fn list_volumes(&self) -> Result<Vec<Volume>>;

    /// Asks the node's own API server which deprecated APIs its clients have requested.
    async fn requested_deprecated_apis(&self, node: &NodeRecord) -> Result<Vec<DeprecatedApi>>;

    /// The add-ons' objects in a cluster that does not exist yet.
    async fn first_objects(&self, target: &ClusterRecord) -> Result<Vec<AddonChange>>;
}

/// Executes steps. All decisions are made by the planner.
pub trait Performer {
    async fn save(&self, record: &ClusterRecord) -> Result<()>;

    /// Keeps the nodes from restarting anything by themselves until the command ends.
    async fn pause_maintenance(&self, _: &Snapshot) {}

    /// Runs one step, and returns what it changed.
    /// `record` is what state holds now, and `snapshot` is what the step was planned from.
    async fn perform(&self, step: &Step, record: &ClusterRecord, snapshot: &Snapshot) -> Result<Vec<Change>>;
}

/// The error of a step whose node failed to run with new settings, and has rolled back to its previous ones.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct RolledBack(pub String);
