//! Workloads whose pods the scheduler cannot place.

use keelyard_spec::ObjectWarning;

use super::Findings;
use crate::inventory::{Inventory, Pods};
use crate::ledger::Shape;

pub(super) fn check(inventory: &Inventory, findings: &mut Findings) {
    for item in inventory.users() {
        let Some(Pods { workload, nodes }) = &item.pods else { continue };
        let room = u64::from(nodes.len());
        let (predicate, fix) = match workload.shape {
            Shape::Replicas { count: 0, .. } => continue,
            // The ledger refuses these, since their host ports need a node each.
            Shape::Replicas { count, .. } if count > room && !workload.ports.is_empty() => continue,
            _ if room == 0 => (
                "fits no node of any pool".to_owned(),
                "give a pool the labels that it selects, or give it tolerations for that pool's taints",
            ),
            Shape::Replicas { count, .. } if count > room && workload.avoids(workload) => (
                format!(
                    "has {count} replicas that its anti-affinity keeps apart, but it fits only {room} of the nodes"
                ),
                "lower replicas, add nodes, or make the anti-affinity a preference",
            ),
            _ => continue,
        };
        findings.warn(item, ObjectWarning::Unschedulable, predicate, fix);
    }
}
