//! Reads, applies, awaits and prunes add-ons.
//!
//! The usual order is [`AddonManager::update_webhooks`], then [`AddonManager::apply`] in one call or several, then
//! [`AddonManager::apply_in_order`] once pods can run, then [`AddonManager::prune`] with the whole list, then
//! [`AddonManager::wait`].
//! Pruning comes before waiting because a dropped workload may hold a port that a new one needs.
//!
//! [`sources`] reads manifests, kustomizations and charts without a cluster. For the rest, start reading at `snapshot`,
//! which compares the add-ons with their inventories in the cluster, and then at `apply`.

mod addon;
mod apply;
mod change;
mod crash_loop;
mod desired;
mod diff;
mod digest;
mod errors;
mod generated;
mod hook;
mod immutable;
mod in_order;
mod inventory;
mod jobs;
mod kinds;
mod manager;
mod order;
mod plan;
mod prune;
mod prune_plan;
mod release;
mod restart;
mod role;
mod rollout;
mod run_hooks;
pub mod secrets;
mod snapshot;
pub mod sources;
mod wait;
mod webhooks;

pub use addon::{Addon, may_be_deferred};
pub use change::{AddonChanges, KeptObject, ObjectAction, ObjectChange, ObjectFieldChange, ObjectRef};
pub use manager::AddonManager;
use manager::FIELD_MANAGER;
pub use plan::{AddonPlan, DryRunResult};
pub use prune_plan::is_prunable;
pub use role::HookEvent;
pub use rollout::AddonStatus;
