//! Sends each host its inspection together with the survey, so that an `apply` with nothing to do takes one round trip.
//!
//! An inspection compares a node with the target record, which is known only after the survey. So the stored record
//! is sent in its place, and the answers are used only if the target turns out to be the same.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_protocol::{ConvergeMode, ConvergeReply, NodeRequest};
use keelyard_provider::Piggyback;
use keelyard_spec::Spec;

use super::LiveCluster;
use super::setup::NodeSetups;
use crate::intent::Intent;
use crate::providers;
use crate::record::ClusterRecord;
use crate::snapshot::Inspection;

/// The script's arguments are the path of `keelyard-node` and, if DNS is probed meanwhile, the arguments of `probe
/// dns`.
const SCRIPT: &str = r#"program=$1
shift
[ $# -gt 0 ] && "$program" probe dns --seconds 2 "$@" >/dev/null &
"$program" call || exit
if wait $!; then echo resolves; fi"#;

/// Prefetching needs an unchanged spec.
/// That also ensures that the requests' keys go only to hosts that have them already.
pub fn is_worthwhile(intent: &Intent, spec: &Spec, stored: &ClusterRecord) -> bool {
    let is_unchanged = stored.has_succeeded && stored.attempted_spec.is_none() && stored.spec == *spec;
    *intent == Intent::Apply && !providers::has_infrastructure(spec) && is_unchanged
}

/// Returns the inspection command of each node, by name. The bundle must have been fetched.
pub fn inspections(live: &LiveCluster, stored: &ClusterRecord) -> Result<BTreeMap<String, Piggyback>> {
    let setups = NodeSetups::new(live, stored)?;
    let spec = &live.desired.spec;
    let mut piggybacks = BTreeMap::new();
    for node in &stored.nodes {
        let mut args = Vec::from(["sh", "-c", SCRIPT, "sh"].map(str::to_owned));
        args.push(live.remote(node)?.binary_path());
        if live.desired.has_pod_network && spec.network.dns.is_builtin() {
            args.push(spec.network.dns_address().to_string());
            args.push(spec.kubernetes.api_service_name());
            args.push(spec.network.api_service_address().to_string());
        }
        let input = setups.request(node, live.desired.phases, ConvergeMode::Inspect)?.encode()?;
        piggybacks.insert(node.name().to_owned(), Piggyback { args, input });
    }
    Ok(piggybacks)
}

pub struct Prefetched {
    /// What the nodes were compared with.
    record: ClusterRecord,
    /// What [`SCRIPT`] printed, by the node's name.
    outputs: BTreeMap<String, String>,
}

impl Prefetched {
    pub fn new(record: &ClusterRecord, outputs: BTreeMap<String, String>) -> Self {
        Self { record: record.clone(), outputs }
    }

    /// Returns `None` if the node must be inspected again. If its inspection failed, the second one reports the error.
    pub fn inspection(&self, node: &str, target: &ClusterRecord) -> Option<Inspection> {
        if *target != self.record {
            return None;
        }
        let output = self.outputs.get(node)?;
        let (reply, dns) = output.split_once('\n')?;
        let outcome: ConvergeReply = serde_json::from_str(reply).ok()?;
        tracing::info!("node {node}: its inspection came with the survey");
        Some(Inspection { dns_answers: dns.trim() == "resolves", ..outcome.into() })
    }
}
