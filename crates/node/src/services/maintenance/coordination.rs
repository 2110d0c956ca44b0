//! Keeps a node's maintenance clear of keelyard's commands, and of the other nodes' maintenance.

use std::collections::BTreeSet;
use std::net::SocketAddr;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;
use keelyard_engine::write_atomically;
use keelyard_model::node_files::paths;
use keelyard_pki::RenewalUrgency;
use keelyard_protocol::files::{parse_versioned, unless_missing};
use serde::{Deserialize, Serialize};

use super::config::FORMAT_VERSION;
use super::job::JobOutcome;
use crate::machine::files::PUBLIC;
use crate::machine::gate::Permit;
use crate::machine::node_lock;
use crate::services::etcd::LockAttempt;
use crate::services::{api_proxy, etcd_members};

/// The lock expires only after the sum of any job's timeouts.
const LOCK_EXPIRY: Duration = Duration::from_mins(20);
const PAUSED: &str = "a keelyard command is changing the cluster";

#[derive(Serialize, Deserialize)]
struct Pause {
    version: u32,
    from: Timestamp,
    until: Timestamp,
}

impl Pause {
    /// A pause that lies in the future was written by a clock that has since been set back.
    fn is_active_at(&self, now: Timestamp) -> bool {
        (self.from..self.until).contains(&now)
    }
}

/// Pauses maintenance, or resumes it if `duration` is zero. The pause survives a reboot, which the command that asks
/// for it may cause.
pub fn pause(duration: Duration) -> Result<()> {
    // A machine that has been reset must not get the directory back.
    if duration.is_zero() || !Path::new(paths::NODE_STATE).exists() {
        unless_missing(fs_err::remove_file(paths::MAINTENANCE_PAUSE))?;
        return Ok(());
    }
    let from = Timestamp::now();
    let pause = Pause { version: FORMAT_VERSION, from, until: from.checked_add(duration)? };
    write_atomically(paths::MAINTENANCE_PAUSE, serde_json::to_vec(&pause)?, PUBLIC)
}

pub fn is_paused() -> bool {
    let content = std::fs::read(paths::MAINTENANCE_PAUSE).ok();
    let pause = content.and_then(|json| parse_versioned::<Pause>(&json, FORMAT_VERSION).ok());
    pause.is_some_and(|pause| pause.is_active_at(Timestamp::now()))
}

/// Returns the API server of each control-plane node that the cluster should have, from the proxy's configuration.
pub fn api_servers() -> Result<BTreeSet<SocketAddr>> {
    let proxy = api_proxy::Config::read(Path::new(paths::API_PROXY_CONFIG))?;
    Ok(proxy.listeners.into_iter().flat_map(|listener| listener.backends).collect())
}

/// Runs `work` if no keelyard command and no other node is making changes, and `require_health` passes.
///
/// The more urgent the work, the less it waits for. When it is overdue, it goes on in a cluster that is not healthy.
/// When a certificate is invalid, the node serves nobody and cannot reach the lock, so it waits for nothing.
pub async fn run_exclusively(
    node: &str,
    urgency: RenewalUrgency,
    require_health: impl AsyncFn() -> Result<()>,
    work: impl AsyncFnOnce(Permit) -> Result<JobOutcome>,
) -> Result<JobOutcome> {
    if urgency == RenewalUrgency::Invalid {
        let _node_lock = node_lock::acquire()?;
        return work(Permit::for_task()).await;
    }
    let is_overdue = urgency == RenewalUrgency::Overdue;
    let reason_to_wait = async || {
        if is_paused() {
            return Some(PAUSED.to_owned());
        }
        if is_overdue {
            return None;
        }
        require_health().await.err().map(|error| format!("{error:#}"))
    };
    // This first check spares a cluster that stays unhealthy a write to etcd at every check.
    if let Some(reason) = reason_to_wait().await {
        return Ok(JobOutcome::Postponed(reason));
    }

    // keelyard writes its pause and then waits for this lock, so either keelyard waits or the second check sees the
    // pause.
    let _node_lock = node_lock::acquire()?;
    let attempt = async { etcd_members::client()?.try_lock(node, LOCK_EXPIRY).await };
    let lock = match attempt.await {
        Ok(LockAttempt::Taken(lock)) => Some(lock),
        Ok(LockAttempt::HeldBy(other)) => return Ok(JobOutcome::Postponed(format!("{other} holds the lock"))),
        Err(_) if is_overdue => None,
        Err(error) => return Ok(JobOutcome::Postponed(format!("the lock cannot be taken: {error:#}"))),
    };
    let outcome = match reason_to_wait().await {
        Some(reason) => Ok(JobOutcome::Postponed(reason)),
        None => work(Permit::for_task()).await,
    };
    if let Some(lock) = lock {
        // This is a new client, since the work may have replaced the certificate of the first.
        let release = async { etcd_members::client()?.unlock(lock).await };
        if let Err(error) = release.await {
            eprintln!("the lock stays until it expires: {error:#}");
        }
    }
    outcome
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_ends_by_itself_and_with_a_clock_that_is_set_back() {
        let at = |second| Timestamp::from_second(second).unwrap();
        let pause = Pause { version: FORMAT_VERSION, from: at(1000), until: at(1180) };
        assert_eq!([0, 1000, 1179, 1180].map(|second| pause.is_active_at(at(second))), [false, true, true, false]);
    }
}
