//! The cluster that is checked, and the nodes of it that take part.

use std::collections::BTreeMap;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_kube::{Api, node};
use keelyard_model::{Blueprint, ClusterFacts};
use keelyard_protocol::Phase;
use keelyard_protocol::probe::{ProbeResult, ProbeTarget};

use super::{CheckResult, CheckVerdict};
use crate::live::LiveCluster;
use crate::record::NodeRecord;
use crate::remote::RemoteNode;
use crate::snapshot::{MachineState, NodeSnapshot, Snapshot};

/// The sample is limited, because every node connects to every other, so the work grows quadratically.
const MAX_NODES: usize = 12;
/// This outlasts one lost SYN, so that a busy machine is not mistaken for a closed port.
pub const CONNECT_TIMEOUT: Duration = Duration::from_millis(2500);
/// How long a pod, a rule or an address may take to appear, if `--timeout` is not shorter.
const MAX_WAIT: Duration = Duration::from_secs(60);

pub struct ClusterUnderTest<'a> {
    /// What the cluster is compared with.
    pub expected: &'a Blueprint,
    pub cluster_facts: ClusterFacts,
    pub api: Api,
    pub(super) nodes: Vec<ProbeNode>,
    /// The control-plane node on which kubectl runs.
    pub(super) kubectl_node: RemoteNode,
    pub(super) timeout: Duration,
    /// For each node that cannot take part, the reason.
    unfit: Vec<String>,
    node_count: usize,
}

pub(super) struct ProbeNode {
    pub record: NodeRecord,
    pub remote: RemoteNode,
}

impl<'a> ClusterUnderTest<'a> {
    pub fn of(live: &LiveCluster, snapshot: &Snapshot, expected: &'a Blueprint, timeout: Duration) -> Result<Self> {
        let mut fit = Vec::new();
        let mut unfit = Vec::new();
        for node in &snapshot.nodes {
            match why_unfit(snapshot, node) {
                Some(reason) => unfit.push(format!("{} {reason}", node.name())),
                None => fit.push(&node.record),
            }
        }
        let connect = |record: &NodeRecord| Ok(ProbeNode { record: record.clone(), remote: live.remote(record)? });
        let kubectl_node = snapshot.first_control_plane().context("no control-plane node answers")?;
        Ok(Self {
            expected,
            cluster_facts: live.cluster_facts(snapshot)?,
            api: live.api_for_reading()?.with_retry_timeout(timeout.min(MAX_WAIT)),
            nodes: sample(fit).into_iter().map(connect).collect::<Result<_>>()?,
            kubectl_node: live.remote(&kubectl_node.record)?,
            timeout,
            unfit,
            node_count: snapshot.nodes.len(),
        })
    }

    pub fn check_nodes(&self) -> CheckResult {
        if !self.unfit.is_empty() {
            return CheckResult::new("nodes", CheckVerdict::Failed, self.unfit.join("\n"));
        }
        let mut detail = format!("{} Ready", self.node_count);
        if self.nodes.len() < self.node_count {
            detail += &format!("; {} of them take part, from as many pools as possible", self.nodes.len());
        }
        CheckResult::new("nodes", CheckVerdict::Passed, detail)
    }

    pub(super) fn short_timeout(&self) -> Duration {
        self.timeout.min(MAX_WAIT)
    }
}

fn why_unfit(snapshot: &Snapshot, node: &NodeSnapshot) -> Option<String> {
    let inspection = match &node.machine {
        MachineState::Inspected(inspection) => inspection,
        MachineState::Absent => return Some("is not running; `keelyard apply` starts it".to_owned()),
        MachineState::Unreachable(cause) | MachineState::InspectionFailed(cause) => {
            return Some(format!("does not answer: {cause}"));
        }
    };
    let Some(object) = snapshot.node_object(node.name()) else {
        return Some("has no Node; `keelyard apply` registers it".to_owned());
    };
    if let Some(reason) = node::not_ready_reason(object) {
        return Some(format!("is not Ready: {reason}"));
    }
    let lacks_probe = inspection.pending.has(Phase::Images);
    lacks_probe.then(|| "lacks the images of this keelyard, which the probes run from; run `keelyard apply`".to_owned())
}

/// Picks the first node of each pool, then the second of each, and so on, up to the limit.
fn sample(mut nodes: Vec<&NodeRecord>) -> Vec<&NodeRecord> {
    let mut seen = BTreeMap::<&str, usize>::new();
    nodes.sort_by_cached_key(|node| {
        let rank = seen.entry(&node.place.node.pool).or_default();
        *rank += 1;
        *rank
    });
    nodes.truncate(MAX_NODES);
    nodes
}

impl ProbeNode {
    pub fn name(&self) -> &str {
        self.record.name()
    }

    pub fn pool(&self) -> &str {
        &self.record.place.node.pool
    }

    /// Tries connections from the node's own network.
    pub async fn connect(&self, targets: &[ProbeTarget]) -> Result<Vec<ProbeResult>> {
        let args = connect_args(targets);
        let reply = self.remote.run(&args.iter().map(String::as_str).collect::<Vec<_>>(), &[]).await?;
        Ok(serde_json::from_slice(&reply)?)
    }
}

pub(super) fn connect_args(targets: &[ProbeTarget]) -> Vec<String> {
    let start = ["probe".to_owned(), "connect".to_owned(), format!("--timeout-ms={}", CONNECT_TIMEOUT.as_millis())];
    start.into_iter().chain(targets.iter().map(ProbeTarget::to_string)).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::record;

    #[test]
    fn a_large_cluster_is_sampled_from_every_pool() {
        let pools = "[{name: c, role: control-plane, count: 3}, {name: big, count: 30}, {name: last, count: 1}]";
        let record = record(&format!("{{name: a, pools: {pools}}}"));
        let names: Vec<_> = sample(record.nodes.iter().collect()).into_iter().map(NodeRecord::name).collect();
        assert_eq!(names[..5], ["c-1", "big-1", "last-1", "c-2", "big-2"]);
        assert_eq!(names.len(), MAX_NODES);
    }
}
