//! The error of a plan that cannot be made.

use crate::ResourceKey;

/// Why no plan can be made.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum PlanError {
    #[error("{0} is declared twice; give each its own name")]
    DuplicateKey(ResourceKey),
    #[error("{resource} depends on {dependency}, which is not part of the cluster")]
    UnknownDependency { resource: ResourceKey, dependency: ResourceKey },
    #[error("these depend on each other: {}", list(.0))]
    Cycle(Vec<ResourceKey>),
    #[error("the changes to these wait for each other: {}; make them in two separate runs", list(.0))]
    Deadlock(Vec<ResourceKey>),
    #[error("{0} exists but does not belong to this cluster; remove it, or use another name")]
    NotOwned(ResourceKey),
    #[error("{0} exists more than once; remove the one that is not in use")]
    Ambiguous(ResourceKey),
    #[error("{0} was not found; keelyard does not create it, so it must exist already")]
    PreExistingMissing(ResourceKey),
    #[error("the fields of {0} cannot be written as JSON: {1}")]
    Unserializable(ResourceKey, String),
}

fn list(keys: &[ResourceKey]) -> String {
    keys.iter().map(ResourceKey::to_string).collect::<Vec<_>>().join(", ")
}
