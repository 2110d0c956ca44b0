//! The one trait that every kind of resource implements, on every cloud.

mod existing;
mod resources;
#[cfg(test)]
mod tests;

use anyhow::{Result, anyhow};
use keelyard_engine::{ChangeEffect, ProviderError, ResourceKey};
use serde::Serialize;

pub use self::existing::{Dependencies, Existing, FoundResources, Handle, Imports, Outputs, PreExisting};

/// What the kinds of one cloud share. The cloud's own type implements it.
pub trait CloudBackend: Send + Sync + Sized + 'static {
    /// The typed replies of all the listings from which the kinds read.
    type Listing;

    /// Holds the Terraform [`Module`](crate::terraform::Module) that the kinds add their blocks to.
    type Exporter<'a>;

    fn cluster_id(&self) -> &str;

    /// Fetches all listings concurrently, in a number of calls that does not grow with the number of workers.
    fn list(&self) -> impl Future<Output = Result<Self::Listing, ProviderError>> + Send;

    /// Reclassifies the failure of any [`ResourceKind::create`] or [`ResourceKind::update`]. A cloud whose creations
    /// are not idempotent turns each transient failure into [`ProviderError::Uncertain`] here.
    fn classify_write_failure(failure: ProviderError) -> ProviderError {
        failure
    }
}

/// One kind of resource: how it is read, created, updated, deleted and exported.
///
/// The type's serialized fields are what a plan compares and shows. A field that refers to another resource holds that
/// resource's name, never its id.
///
/// **A changed field replaces the resource**, unless it is in [`Self::UPDATABLE`] or [`Self::IGNORED`]. So a field
/// that [`Self::update`] does not know can never be reported as updated while it stays as it was.
pub trait ResourceKind: Clone + Serialize + Send + Sync + 'static {
    type Cloud: CloudBackend;

    /// What is known only once the resource exists, besides its id. `()` for most kinds.
    type Attributes: Clone + Send + Sync + 'static;

    /// The `kind` in plans. Scripts read it, so it never changes.
    const KIND: &'static str;

    /// The fields that [`Self::update`] can change, by their serialized names. `disk` covers every field below it, and
    /// `disk.labels` only that one.
    const UPDATABLE: &'static [&'static str];

    /// The fields that a plan shows when the resource is created, and never compares. This wins over `UPDATABLE`.
    const IGNORED: &'static [&'static str] = &[];

    /// Whether the resource stays until the cluster is deleted, even if the spec no longer needs it.
    const IS_KEPT_WHEN_UNUSED: bool = false;

    fn key(name: &str) -> ResourceKey {
        ResourceKey::new(Self::KIND, name)
    }

    /// The `name` in plans, which is unique among the cluster's resources of this kind.
    fn name(&self) -> String;

    /// The resources that must be created before this one, and deleted after it.
    fn depends_on(&self) -> Vec<ResourceKey> {
        Vec::new()
    }

    /// Whether this resource leaves the field to the cloud, so that it is not compared. For example, a disk's IOPS
    /// when the spec sets none.
    fn leaves_to_cloud(&self, _path: &str) -> bool {
        false
    }

    /// What happens to this resource when that dependency is replaced.
    fn on_replaced(&self, _dependency: &ResourceKey) -> ChangeEffect {
        ChangeEffect::Replace
    }

    /// The name of the Node, if this is a single machine. Only the lifecycle may then start its replacement.
    fn node(&self) -> Option<&str> {
        None
    }

    /// Adds each resource of this kind to `found`, even one whose creation was interrupted. It does no I/O.
    ///
    /// `found` already holds the kinds that come earlier in the list given to [`resources!`](crate::resources).
    fn read(
        cloud: &Self::Cloud,
        listing: &<Self::Cloud as CloudBackend>::Listing,
        found: &mut FoundResources,
    ) -> Result<()>;

    /// Returns once what depends on the resource can be created.
    ///
    /// It may fail with [`ProviderError::NotYet`] only before it has created anything. Whatever it sets after its first
    /// call must be [`Self::UPDATABLE`], so that an update can finish an interrupted creation.
    fn create(
        &self,
        cloud: &Self::Cloud,
        dependencies: &Dependencies<'_>,
    ) -> impl Future<Output = Result<Handle<Self::Attributes>, ProviderError>> + Send;

    /// Must be safe to repeat. A kind with nothing [`Self::UPDATABLE`] need not implement it.
    fn update(
        &self,
        current: &Existing<Self>,
        _cloud: &Self::Cloud,
        _dependencies: &Dependencies<'_>,
    ) -> impl Future<Output = Result<Handle<Self::Attributes>, ProviderError>> + Send {
        let result = match Self::UPDATABLE {
            [] => Ok(current.handle()),
            _ => Err(anyhow!("keelyard cannot update a {}", Self::KIND).into()),
        };
        std::future::ready(result)
    }

    /// Returns once the resource is gone, and succeeds if it was gone already.
    fn delete(current: &Existing<Self>, cloud: &Self::Cloud) -> impl Future<Output = Result<(), ProviderError>> + Send;

    /// Adds the resource's Terraform blocks. `import` is given if Terraform is to take over what exists.
    ///
    /// Destructure `self` with a pattern that names every field, so that a new field does not compile until it is
    /// exported.
    fn export(&self, import: Option<&Existing<Self>>, exporter: &mut <Self::Cloud as CloudBackend>::Exporter<'_>);
}

/// What it takes to change the field at this dotted path. No kind can override this rule.
pub fn effect_of_change<K: ResourceKind>(resource: &K, path: &str) -> ChangeEffect {
    let is_among = |fields: &[&str]| fields.iter().any(|field| is_within(path, field));
    if is_among(K::IGNORED) || resource.leaves_to_cloud(path) {
        ChangeEffect::Nothing
    } else if is_among(K::UPDATABLE) {
        ChangeEffect::Update
    } else {
        ChangeEffect::Replace
    }
}

fn is_within(path: &str, field: &str) -> bool {
    path.strip_prefix(field).is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
}
