//! Pauses the nodes' automatic maintenance while a command runs.
//!
//! A pause expires unless it is extended, so a keelyard that is killed does not block maintenance for long.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures::future::join_all;
use keelyard_protocol::request::PauseMaintenance;
use keelyard_spec::Spec;

use super::{LiveCluster, lock};
use crate::remote::RemoteNode;
use crate::snapshot::{NodeSnapshot, Snapshot};

const PAUSE: Duration = Duration::from_mins(3);
const EXTEND_EVERY: Duration = Duration::from_secs(45);
/// The timeout is short, because the command may have powered a node off or removed it.
const REPLY_TIMEOUT: Duration = Duration::from_secs(10);

/// The paused control-plane nodes, by name. This pauses the workers too, because those nodes sign their certificates.
#[derive(Clone, Default)]
pub struct MaintenancePause(Arc<Mutex<BTreeMap<String, RemoteNode>>>);

impl MaintenancePause {
    /// Returns once no node that answers is in the middle of a renewal or a defragmentation.
    pub(super) async fn begin(&self, live: &LiveCluster<'_>, snapshot: &Snapshot) {
        let specs = [&live.desired.spec, &snapshot.stored.spec];
        if !snapshot.stored.initialized || !specs.into_iter().any(has_maintenance) {
            return;
        }
        let pause = async |node: &NodeSnapshot| {
            let remote = live.remote(&node.record)?;
            lock(&self.0).insert(node.name().to_owned(), remote.clone());
            let call = remote.call(PauseMaintenance { duration: PAUSE, awaits_current_work: true });
            live.timeline.time(format!("pause the maintenance on {}", node.name()), call).await
        };
        let answering = snapshot.control_plane().filter(|node| node.inspection().is_some());
        // The command may be about to repair or replace the very node that fails here.
        for error in join_all(answering.map(pause)).await.into_iter().filter_map(Result::err) {
            live.operation.tools.warn(format!("a node's own maintenance could not be paused: {error:#}"));
        }
    }

    /// Extends every pause that begins while the command runs, and ends them all afterwards.
    pub async fn keep_during<T>(&self, command: impl Future<Output = T>) -> T {
        let result = tokio::select! {
            result = command => result,
            never = self.keep_extending() => match never {},
        };
        self.set(Duration::ZERO).await;
        result
    }

    async fn keep_extending(&self) -> Infallible {
        loop {
            tokio::time::sleep(EXTEND_EVERY).await;
            self.set(PAUSE).await;
        }
    }

    async fn set(&self, duration: Duration) {
        let remotes: Vec<_> = lock(&self.0).values().cloned().collect();
        let tell = async |remote: &RemoteNode| {
            let call = remote.call_if_installed(PauseMaintenance { duration, awaits_current_work: false });
            if !matches!(tokio::time::timeout(REPLY_TIMEOUT, call).await, Ok(Ok(()))) {
                tracing::info!("node {}: the pause of its maintenance stays as it was", remote.name());
            }
        };
        join_all(remotes.iter().map(tell)).await;
    }
}

fn has_maintenance(spec: &Spec) -> bool {
    spec.certificates.auto_renew || spec.etcd.auto_defragment
}
