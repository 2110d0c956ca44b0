//! The check of the cluster's health between two batches of a roll.

use anyhow::Result;

use super::batches::{NodeBatch, counts_for_its_pool};
use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use crate::plan::{OnFailure, Sequence, StepBatch};
use crate::snapshot::{NodeSnapshot, Snapshot};
use crate::step::{Availability, Step, WaitCondition};

const ADVICE: &str =
    "So the next batch does not begin. Once the cluster is healthy, run the command again, and it goes on from here.";

/// What the check expects of this cluster, besides a writable etcd.
pub struct HealthCheck<'a> {
    /// The nodes that were down before the roll.
    pub down: &'a [&'a NodeSnapshot],
    /// Without a pod network, no node is Ready.
    pub has_pod_network: bool,
    pub has_dns: bool,
    /// The wait for the add-ons, if the roll evicts their pods and they can be rolled out again.
    pub addons: Option<WaitCondition>,
}

impl HealthCheck<'_> {
    /// Waits until the cluster has recovered from the `previous` batch, and can do without the `next`.
    pub fn add(
        &self,
        cx: &PlanContext,
        schedule: &mut Schedule,
        previous: Option<&NodeBatch>,
        next: &NodeBatch,
    ) -> Result<()> {
        let mut steps = vec![Step::CheckEtcdWritable { via: cx.first_control_plane()?.name().to_owned() }];
        if self.has_pod_network {
            let mut ignoring = owned_names(self.down.iter().copied());
            ignoring.extend(next.names());
            let availability = Availability { pool: next.pool.to_owned(), ignoring, spare: next.spare };
            steps.push(WaitCondition::Available(availability).awaited());
        }
        if let Some(previous) = previous {
            if self.has_dns && cx.spec().network.dns.is_builtin() {
                steps.extend(previous.names().into_iter().map(|node| WaitCondition::Dns { node }.awaited()));
            }
            steps.extend(self.addons.clone().map(WaitCondition::awaited));
        }
        let with_advice = |step| Sequence::of([step]).on_failure(OnFailure::StopWith(ADVICE.to_owned()));
        schedule.push(StepBatch {
            title: Some("checking the cluster's health".to_owned()),
            sequences: steps.into_iter().map(with_advice).collect(),
            fails_fast: true,
        });
        Ok(())
    }
}

impl Availability {
    /// Fails with the nodes that block the next batch.
    /// `is_ready` returns `None` for a node that has no object in the API.
    pub fn check(&self, snapshot: &Snapshot, is_ready: impl Fn(&str) -> Option<bool>) -> Result<(), String> {
        let is_watched = |node: &&NodeSnapshot| {
            let is_ignored = self.ignoring.iter().any(|name| name == node.name());
            counts_for_its_pool(node) && (node.is_control_plane() || node.pool() == self.pool) && !is_ignored
        };
        // A scaling group may have terminated a member since the snapshot.
        let is_down = |node: &&NodeSnapshot| !is_ready(node.name()).unwrap_or(node.is_in_group);
        let down = snapshot.nodes.iter().filter(is_watched).filter(is_down);
        let (control_plane, workers): (Vec<_>, Vec<_>) = down.partition(|node| node.is_control_plane());
        if !control_plane.is_empty() {
            return Err(format!("the control plane is not Ready on {}", names(control_plane)));
        }
        if workers.len() > self.spare {
            return Err(format!("too many nodes of pool {} are not Ready: {}", self.pool, names(workers)));
        }
        Ok(())
    }
}
