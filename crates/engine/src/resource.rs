//! The traits that a provider implements, and the types that they use.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use async_trait::async_trait;
use serde::Serialize;
use serde_json::Value;

use crate::{Action, ResourceKey};

/// What a changed field or a replaced dependency does to an existing resource.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ChangeEffect {
    Nothing,
    Update,
    Replace,
}

/// A desired resource. Its serialized form is its set of fields, so an enum usually has `#[serde(untagged)]`.
///
/// A field that refers to another resource holds that resource's name, never its id, and is observed as absent once
/// that resource is gone. This lets the next run finish a replacement that was killed halfway.
pub trait Resource: Serialize + Send + Sync {
    fn key(&self) -> ResourceKey;

    /// The resources that must be created before this one, and deleted after it.
    fn depends_on(&self) -> Vec<ResourceKey>;

    /// The effect of changing the field at this dotted path.
    fn on_change(&self, path: &str) -> ChangeEffect;

    /// The effect on this resource when `dependency` is replaced.
    fn on_replaced(&self, dependency: &ResourceKey) -> ChangeEffect;

    /// Whether plans must hide this field, and all below it. A list counts as one field.
    fn is_secret(&self, _path: &str) -> bool {
        false
    }

    /// Whether the resource is pre-existing: the user has created it, and keelyard never changes it.
    fn is_pre_existing(&self) -> bool {
        false
    }

    /// Whether resources of this kind are deleted only by the plan that deletes the cluster.
    fn is_kept_when_unused(_kind: &str) -> bool {
        false
    }

    /// Whether the resource's replacement is held until [`PlanExecution::release`](crate::Work::release) is called.
    fn is_replaced_by_lifecycle(&self) -> bool {
        false
    }

    /// The nodes that this action on the resource disrupts.
    fn disrupted_nodes(&self, _action: Action) -> Vec<String> {
        Vec::new()
    }
}

/// A resource that exists.
#[derive(Clone)]
pub struct ObservedResource<O> {
    pub key: ResourceKey,
    /// The cluster id that the resource is tagged with.
    pub owner: Option<String>,
    /// The resource's fields, in the form in which its [`Resource`] serializes.
    pub fields: Value,
    pub depends_on: Vec<ResourceKey>,
    pub outputs: O,
    /// Whether the resource is pre-existing, and so is never changed or deleted, whatever its owner tag says.
    pub pre_existing: bool,
    /// The nodes that deleting the resource disrupts.
    pub disrupted_nodes: Vec<String>,
}

impl<O> ObservedResource<O> {
    /// Describes an existing resource by the desired resource that matches it exactly.
    pub fn from_resource(resource: &impl Resource, owner: Option<String>, outputs: O) -> serde_json::Result<Self> {
        Ok(Self {
            key: resource.key(),
            owner,
            fields: serde_json::to_value(resource)?,
            depends_on: resource.depends_on(),
            outputs,
            pre_existing: resource.is_pre_existing(),
            disrupted_nodes: resource.disrupted_nodes(Action::Delete),
        })
    }

    pub fn belongs_to(&self, owner: &str) -> bool {
        !self.pre_existing && !owner.is_empty() && self.owner.as_deref() == Some(owner)
    }
}

// The fields and outputs are left out, because they may hold secrets.
impl<O> fmt::Debug for ObservedResource<O> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Observed").field("key", &self.key).field("owner", &self.owner).finish_non_exhaustive()
    }
}

/// What creating or updating a resource needs besides its own fields.
pub struct ResourceInputs<O> {
    /// The cluster id. The call that creates the resource must already tag it with this.
    pub owner: String,
    pub dependencies: BTreeMap<ResourceKey, O>,
}

impl<O> ResourceInputs<O> {
    /// The outputs of one of the resource's dependencies.
    pub fn get(&self, key: &ResourceKey) -> anyhow::Result<&O> {
        self.dependencies.get(key).ok_or_else(|| anyhow::anyhow!("{key} is not among its dependencies"))
    }
}

/// Why a call to the provider failed, which decides whether it is retried. `?` makes any error [`Fatal`](Self::Fatal).
#[derive(Debug)]
pub enum ProviderError {
    /// The call had no effect, and may succeed later. It is retried until the timeout.
    NotYet { last_seen: String },
    /// The call was rate-limited and had no effect. It is retried after at least `retry_after`.
    Throttled { retry_after: Duration, reason: String },
    /// The call may have taken effect, so the engine observes before it retries.
    Uncertain(anyhow::Error),
    /// The call is not retried. The changes that depend on it are skipped, and the others continue.
    Fatal(anyhow::Error),
}

impl<E: Into<anyhow::Error>> From<E> for ProviderError {
    fn from(error: E) -> Self {
        Self::Fatal(error.into())
    }
}

/// Reads and changes the resources of one cluster. Calls share a task, so they must not block.
#[async_trait]
pub trait ResourceProvider: Send + Sync {
    type Resource: Resource;
    /// What is known only once a resource exists, such as its id.
    type Outputs: Clone + Send + Sync;

    /// Lists every resource that has the cluster's id, even if only partly created, the pre-existing resources, and any
    /// other resource with a name that the cluster needs.
    async fn observe(&self) -> Result<Vec<ObservedResource<Self::Outputs>>, ProviderError>;

    /// Returns once the resource's dependants can be created.
    async fn create(
        &self,
        desired: &Self::Resource,
        inputs: &ResourceInputs<Self::Outputs>,
    ) -> Result<Self::Outputs, ProviderError>;

    /// Must be idempotent.
    async fn update(
        &self,
        desired: &Self::Resource,
        current: &ObservedResource<Self::Outputs>,
        inputs: &ResourceInputs<Self::Outputs>,
    ) -> Result<Self::Outputs, ProviderError>;

    /// Returns once the resource is gone, and succeeds if it was gone already.
    async fn delete(&self, current: &ObservedResource<Self::Outputs>) -> Result<(), ProviderError>;
}
