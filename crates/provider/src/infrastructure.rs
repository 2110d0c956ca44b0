//! What a cloud offers beyond machines.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use async_trait::async_trait;
use keelyard_bundle::Progress;
use keelyard_model::cloud::{CloudSite, Names};
use keelyard_pki::Authority;

use crate::{Place, Survey};

/// A cluster's scaling groups at one moment.
#[derive(Clone, Debug, Default)]
pub struct Groups {
    pub members: Vec<Member>,
    /// How many members each pool's group is set to keep.
    pub sizes: BTreeMap<String, u32>,
}

/// A worker that a scaling group created. State does not record it, because it comes and goes without keelyard.
#[derive(Clone, Debug, PartialEq)]
pub struct Member {
    pub place: Place,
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
    async fn locate(&self) -> Result<()>;

    /// Creates and updates the resources that a survey lists, without waiting for any machine.
    async fn build(&self, survey: &Survey, progress: Arc<dyn Progress>) -> Result<()>;

    /// Deletes the resources that the spec no longer needs. Call this once the cluster has stopped using them.
    async fn tidy(&self, progress: Arc<dyn Progress>) -> Result<()>;

    fn site(&self) -> CloudSite;

    /// A Node's `spec.providerID`, if its machine exists.
    fn provider_id(&self, node: &str) -> Option<String>;

    /// The name of the Node for a name from the spec, such as `control-1`.
    fn node_called(&self, name: &str) -> Option<String>;

    /// The CA that signs the join service's certificate, and that workers' user data pins. `None` without scaling
    /// groups.
    fn join_authority(&self) -> Option<Authority>;

    fn groups(&self) -> Groups;

    /// Reads the scaling groups from the cloud again.
    async fn groups_now(&self) -> Result<Groups>;

    /// Detaches a member, so that its group starts a replacement while the member keeps running.
    async fn detach(&self, member: &Member) -> Result<()>;

    /// Terminates a member. With `shrink`, its group starts no replacement.
    async fn terminate(&self, member: &Member, shrink: bool) -> Result<()>;

    /// Lets this cluster use the volumes that the `former` one left. Returns warnings about those that it must not
    /// take.
    async fn adopt_volumes(&self, former: Names<'_>) -> Result<Vec<String>>;
}
