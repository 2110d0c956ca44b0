//! Workloads whose pods the scheduler cannot place.

use keelyard_spec::ObjectWarning;

use crate::object_findings::ObjectFindings;
use crate::object_index::{ObjectIndex, WorkloadPods};
use crate::workload::PodCount;

pub(super) fn check(index: &ObjectIndex, findings: &mut ObjectFindings) {
    for item in index.user_objects() {
        let Some(WorkloadPods { workload, nodes }) = &item.pods else { continue };
        let node_count = u64::from(nodes.len());
        let (predicate, fix) = match workload.pod_count {
            PodCount::Replicas { count: 0, .. } => continue,
            // The ledger refuses these, since their host ports need a node each.
            PodCount::Replicas { count, .. } if count > node_count && !workload.ports.is_empty() => continue,
            _ if node_count == 0 => (
                "fits no node of any pool".to_owned(),
                "give a pool the labels that it selects, or give it tolerations for that pool's taints",
            ),
            PodCount::Replicas { count, .. } if count > node_count && workload.avoids(workload) => (
                format!(
                    "has {count} replicas that its anti-affinity keeps apart, but it fits only {node_count} of the nodes"
                ),
                "lower replicas, add nodes, or make the anti-affinity a preference",
            ),
            _ => continue,
        };
        findings.warn(item, ObjectWarning::Unschedulable, predicate, fix);
    }
}
