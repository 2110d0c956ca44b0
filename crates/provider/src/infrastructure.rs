//! What a cloud offers beyond machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_bundle::Progress;
use keelyard_model::cloud::{CloudFacts, CloudNames};
use keelyard_pki::Authority;

use crate::{NodeEndpoint, Survey};

/// A cluster's scaling groups at one moment.
#[derive(Clone, Debug, Default)]
pub struct ScalingGroups {
    pub members: Vec<ScalingGroupMember>,
    /// How many members each pool's group is set to keep.
    pub sizes: BTreeMap<String, u32>,
}

/// A worker that a scaling group created. State does not record it, because it comes and goes without keelyard.
#[derive(Clone, Debug, PartialEq)]
pub struct ScalingGroupMember {
    pub place: NodeEndpoint,
    pub provider_id: String,
    pub zone: Option<String>,
    /// Whether the member was created from a different template than the group's current one.
    pub is_outdated: bool,
    /// Whether the member has been detached, so that its group no longer counts it.
    pub is_detached: bool,
}

/// A cloud's resources and scaling groups.
///
/// The synchronous methods read the last observation of the cloud, which [`Self::locate`] or a survey makes.
#[async_trait]
pub trait Infrastructure: Send + Sync {
    /// Observes the machines without connecting to them, for a command that makes no survey.
    async fn observe_machines(&self) -> Result<()>;

    /// Creates and updates the resources that a survey lists, without waiting for any machine.
    async fn create_resources(&self, survey: &Survey, progress: Arc<dyn Progress>) -> Result<()>;

    /// Deletes the resources that the spec no longer needs. Call this once the cluster has stopped using them.
    async fn delete_unused_resources(&self, progress: Arc<dyn Progress>) -> Result<()>;

    fn cloud_facts(&self) -> CloudFacts;

    /// A Node's `spec.providerID`, if its machine exists.
    fn provider_id(&self, node: &str) -> Option<String>;

    /// The name of the Node for a name from the spec, such as `control-1`.
    fn resolve_node_name(&self, name: &str) -> Option<String>;

    /// The CA that signs the join service's certificate, and that workers' user data pins. `None` without scaling
    /// groups.
    fn join_authority(&self) -> Option<Authority>;

    fn groups(&self) -> ScalingGroups;

    /// Reads the scaling groups from the cloud again.
    async fn refresh_groups(&self) -> Result<ScalingGroups>;

    /// Detaches a member, so that its group starts a replacement while the member keeps running.
    async fn detach(&self, member: &ScalingGroupMember) -> Result<()>;

    /// Terminates a member. With `shrink`, its group starts no replacement.
    async fn terminate(&self, member: &ScalingGroupMember, shrink: bool) -> Result<()>;

    /// Lets this cluster use the volumes that the `former` one left. Returns warnings about those that it must not
    /// take.
    async fn adopt_volumes(&self, former: CloudNames<'_>) -> Result<Vec<String>>;
}
