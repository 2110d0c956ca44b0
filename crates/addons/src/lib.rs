//! Reads, applies, awaits and prunes add-ons.
//!
//! The usual order is [`Manager::update_webhooks`], then [`Manager::apply`] in one call or several, then
//! [`Manager::apply_in_order`] once pods can run, then [`Manager::prune`] with the whole list, then [`Manager::wait`].
//! Pruning comes before waiting because a dropped workload may hold a port that a new one needs.

mod addon;
mod apply;
mod change;
mod crash_loop;
mod diff;
mod failure;
mod generated;
mod hook;
mod in_order;
mod inventory;
mod jobs;
mod kinds;
mod order;
mod plan;
mod prune;
mod release;
mod restart;
mod rollout;
mod run_hooks;
pub mod secrets;
pub mod sources;
mod survey;
mod verdicts;
mod wait;
mod wanted;
mod webhooks;

use keelyard_kube::Api;

pub use addon::{Addon, may_be_deferred};
pub use change::{Action, Change, Changes, FieldChange, Kept, ObjectRef};
pub use hook::Event;
pub use plan::{DryRun, Planned};
pub use rollout::AddonStatus;
pub use verdicts::is_prunable;

/// Converges one cluster's add-ons. All that it remembers is in the cluster.
#[derive(Clone)]
pub struct Manager {
    api: Api,
    has_load_balancers: bool,
}

impl Manager {
    pub fn new(api: Api) -> Self {
        Self { api, has_load_balancers: false }
    }

    /// Where keelyard serves load balancers, such a Service is rolled out only once it has an address.
    pub fn with_load_balancers(self, has_load_balancers: bool) -> Self {
        Self { has_load_balancers, ..self }
    }
}

/// The owner of the fields that add-ons set.
const FIELD_MANAGER: &str = "keelyard";
