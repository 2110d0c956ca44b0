//! What a node does by itself, with no keelyard running: it renews its certificates, and defragments etcd.
//!
//! A control-plane node holds the CAs, so it signs its own certificates (`control_plane`) and the workers' (`signer`).
//! A worker asks for its own (`worker`).

mod certificate_files;
mod config;
mod control_plane;
mod coordination;
mod defragment;
mod job;
mod restart;
mod signer;
mod state;
mod worker;

use std::collections::BTreeMap;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use keelyard_spec::Role;

pub use self::config::{Config, FORMAT_VERSION};
pub use self::coordination::pause;
use self::defragment::Defragmenter;
use self::job::JobOutcome;
use self::state::RenewalState;

/// Runs the maintenance service. It returns only if its settings cannot be read.
pub async fn run(config_file: &Path) -> Result<()> {
    let mut log = JobLog::default();
    let mut defragmenter = Defragmenter::default();
    loop {
        let config = Config::read(config_file)?;
        // This comes first, since a machine that was off for long can do nothing else until it has renewed.
        if let Some(lifetime) = config.lifetime {
            log.report("renewal", renew(&config, lifetime.duration()).await);
        }
        tokio::time::sleep(config.check_interval()).await;

        let config = Config::read(config_file)?;
        if let Some(lifetime) = config.lifetime
            && config.role == Role::ControlPlane
        {
            log.report("signing", signer::process_requests(lifetime.duration()).await);
        }
        if let Some(quota) = config.etcd_quota {
            log.report("defragmentation", defragmenter.check(&config.node, quota).await);
        }
    }
}

/// Why the last attempt at a renewal failed, if it did.
pub fn renewal_failure() -> Option<String> {
    RenewalState::read().failure
}

async fn renew(config: &Config, lifetime: Duration) -> Result<JobOutcome> {
    let outcome = match config.role {
        Role::ControlPlane => control_plane::renew(config, lifetime).await,
        Role::Worker => worker::renew(config, lifetime).await,
    };
    let failure = outcome.as_ref().err().map(|error| format!("{error:#}"));
    let recorded = RenewalState::update(|state| state.failure = failure);
    let outcome = outcome?;
    recorded?;
    Ok(outcome)
}

/// The last problem of each job. A problem that repeats at every check is logged once.
#[derive(Default)]
struct JobLog(BTreeMap<&'static str, String>);

impl JobLog {
    fn report(&mut self, job: &'static str, outcome: Result<JobOutcome>) {
        let previous = self.0.remove(job);
        let problem = match outcome {
            Ok(JobOutcome::NothingDue) => return,
            Ok(JobOutcome::Done(what)) => return eprintln!("{what}"),
            Ok(JobOutcome::Postponed(reason)) => format!("{job} is postponed: {reason}"),
            Err(error) => format!("{job} failed: {error:#}"),
        };
        if previous.as_ref() != Some(&problem) {
            eprintln!("{problem}");
        }
        self.0.insert(job, problem);
    }
}
