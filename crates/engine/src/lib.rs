//! Plans and applies changes to a graph of resources, and stores each cluster's state behind a lock.
//!
//! [`observe`] asks a [`ResourceProvider`] which resources exist. [`plan`] compares them with the desired resources,
//! without any I/O, and [`apply`] makes the resulting changes in parallel. The [`StateStore`] keeps what cannot be
//! observed: the cluster's id, its spec and its keys.
//!
//! Start reading at `resource.rs`, which has the traits that a provider implements, then `plan.rs` and `apply.rs`. For
//! state, start at `state/store.rs`.

mod apply;
mod atomic;
mod change;
mod error;
mod key;
mod log;
mod order;
mod plan;
mod report;
mod resource;
mod retry;
mod schedule;
mod state;

pub use apply::{apply, apply_only};
pub use atomic::write_atomically;
pub use change::{Action, Change, FieldChange, Plan, diff};
pub use error::PlanError;
pub use key::ResourceKey;
pub use log::{log_request, log_retry};
pub use plan::{PlanExecution, plan};
pub use report::{ApplyEvent, ApplyReport};
pub use resource::{ChangeEffect, ObservedResource, ProviderError, Resource, ResourceInputs, ResourceProvider};
pub use retry::{CallLimits, RetryWarning, observe, retrying};
pub use state::{
    ClusterLocked, ClusterState, DamagedDocument, LockHolder, PassphraseError, StateBucket, StateDocument, StateLock,
    StateStore,
};
