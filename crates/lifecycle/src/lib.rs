//! Creates, changes, backs up, restores and deletes clusters.
//!
//! Every command that changes a cluster takes the same three steps. [`observe`] reads the cluster into a
//! [`snapshot::Snapshot`], [`planner::plan`] turns that into steps, and [`executor::run`] carries them out.
//! Start reading at [`executor::run`]. The I/O is behind the traits of [`backend`], so that tests can simulate it.
//!
//! [`load`] reads a spec. [`plan()`], [`apply()`], [`restore()`], [`rehearse()`] and [`bundles`] act on a spec, and all
//! other commands are methods of an existing [`Cluster`]. If an error is a [`Refused`] or a spec's `Report`, nothing
//! was changed.

mod access;
mod adopt;
mod apply;
mod approval;
mod artifacts;
pub mod backend;
pub mod backup;
mod buckets;
pub mod bundles;
mod checks;
mod cluster;
mod compiled_in;
mod credentials;
mod default_objects;
mod delete;
mod describe;
mod diagnose;
mod downloads;
pub mod executor;
mod files;
mod first_pods;
mod frozen_defaults;
mod images;
pub mod intent;
mod keys;
mod listing;
mod live;
mod load;
#[cfg(not(target_os = "linux"))]
mod local;
mod local_file;
mod maintenance;
pub mod observe;
mod operation;
pub mod plan;
pub mod planner;
mod pool_files;
mod power;
mod providers;
pub mod reboot;
pub mod record;
mod rehearse;
mod remote;
mod restore;
mod runner;
pub mod snapshot;
mod status;
pub mod step;
mod terraform;
mod timeline;
mod token;
mod tunnel;
mod user_data;
mod verify;
pub mod volume;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use keelyard_bundle::{Cache, Progress};
#[cfg(target_os = "linux")]
use keelyard_local as local;

pub use access::KubeconfigUser;
pub use adopt::{AdoptOutcome, BackupKeyChoice, adopt};
pub use apply::{ApplyOptions, apply, plan, require_node_binaries};
pub use buckets::send_state_warnings_to;
pub use checks::{CheckResult, CheckVerdict};
pub use cluster::Cluster;
pub use describe::{PlanSummary, StepSummary, abbreviate_list};
pub use downloads::{Downloader, PinUpdate};
pub use images::ImageSource;
pub use keelyard_cloud::{ExportLookup, OperatorPolicy};
pub use listing::{ClusterListing, ClusterSummary, OrphanedCluster, delete_orphan, list, orphans, unlock};
pub use live::UserFiles;
pub use load::{LoadPurpose, LoadedSpec, load, load_stored, update_pins};
pub use plan::{PlannedChange, RollBatch};
pub use providers::operator_policy;
pub use rehearse::{Rehearsal, rehearse};
pub use restore::restore;
pub use runner::ApplyOutcome;
pub use status::{AddonStatus, CertificateStatus, ClusterStatus, EtcdMemberStatus, EtcdStatus, NodeStatus};
pub use terraform::render_terraform;
pub use timeline::Timing;
pub use token::JoinToken;
pub use tunnel::{ServiceName, Tunnel};
pub use user_data::user_data;
pub use verify::Verification;

/// The settings and services that every command needs.
#[derive(Clone)]
pub struct CommandContext {
    pub cache: Cache,
    /// The path of `keelyard-node`. A `keelyard-node-amd64` or `keelyard-node-arm64` beside it takes precedence.
    pub node_binary: PathBuf,
    /// Encrypts the keys in state.
    pub passphrase: Option<String>,
    /// The uid and gid of the user who ran sudo. Files that are meant for the cluster's user get this owner.
    pub owner: Option<(u32, u32)>,
    /// The timeout of each single wait, such as for a node, a drain or an add-on.
    pub timeout: Duration,
    pub observer: Arc<dyn Reporter>,
}

impl CommandContext {
    pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(300);

    fn step(&self, text: impl AsRef<str>) {
        self.observer.step(text.as_ref());
    }

    fn warn(&self, text: impl AsRef<str>) {
        self.observer.warn(text.as_ref());
    }

    fn progress(&self) -> Arc<dyn Progress> {
        self.observer.clone()
    }
}

/// Shows progress and warnings to the user, and asks for confirmation.
pub trait Reporter: Progress {
    /// Reports that a step begins, such as "upgrading control-1".
    fn step(&self, text: &str);

    /// Shows work as in progress, such as "set up workers-1", until the last clone of the returned value is dropped.
    /// Activities may overlap.
    fn start_activity(&self, _work: &str) -> Arc<dyn Activity> {
        Arc::new(SilentActivity)
    }

    fn warn(&self, text: &str);

    /// Whether [`Self::confirm`] would prompt the user.
    fn is_interactive(&self) -> bool;

    /// Shows the plan, which may be empty, and prompts the user. Any answer but yes is an error.
    fn confirm(&self, question: &str, plan: &PlanSummary) -> Result<()>;
}

/// Work that is in progress.
pub trait Activity: Send + Sync {
    /// Shows why the work is not done yet, in place of the previous reason. An empty reason clears it.
    fn waiting_for(&self, reason: &str);
}

struct SilentActivity;

impl Activity for SilentActivity {
    fn waiting_for(&self, _reason: &str) {}
}

/// The command cannot run as it was given, and nothing was changed.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Refused(pub String);

/// Returns early with a [`Refused`] error.
macro_rules! refuse {
    ($($text:tt)*) => {
        return Err($crate::Refused(format!($($text)*)).into())
    };
}
use refuse;

/// Returns all values or, if any result is an error, one error that combines all of them.
fn all_or_errors<T>(results: impl IntoIterator<Item = Result<T>>) -> Result<Vec<T>> {
    let mut values = Vec::new();
    let mut errors = Vec::new();
    for result in results {
        match result {
            Ok(value) => values.push(value),
            Err(error) => errors.push(error),
        }
    }
    match errors.len() {
        0 => Ok(values),
        1 => Err(errors.remove(0)),
        _ => Err(anyhow::anyhow!(errors.iter().map(|error| format!("{error:#}")).collect::<Vec<_>>().join("\n"))),
    }
}

/// Runs all futures to completion even if one fails, so that one node's failure leaves no other node half configured.
async fn run_all<T>(work: impl IntoIterator<Item = impl Future<Output = Result<T>>>) -> Result<Vec<T>> {
    all_or_errors(futures::future::join_all(work).await)
}
