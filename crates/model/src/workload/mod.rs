//! Reads workloads as the scheduler sees them: their replicas, their host ports and the nodes that they may run on.

mod cluster_nodes;
mod field;
mod identity;
mod pods;
mod selector;

pub(crate) use self::cluster_nodes::{ClusterNodes, NodeSet};
use self::field::FieldError;
pub(crate) use self::pods::{HostPort, PodCount, Workload};
pub(crate) use self::selector::LabelSelector;
use crate::Object;

/// The first error that keeps the ledger from reading an object, or the API server from accepting it.
pub(crate) fn first_error(object: &Object) -> Option<FieldError> {
    // A hook for an upgrade or a delete may never run, and a chart's user could not fix its name.
    if !object.is_sent_at_install() {
        return Workload::read(object, "").err();
    }
    identity::check(object).and_then(|()| Workload::read(object, "")).err()
}

/// Whether a workload's host ports make it need more than one node, to run or to roll out.
pub(crate) fn needs_spare_nodes(object: &Object) -> bool {
    let Ok(Some(Workload { pod_count, ports, .. })) = Workload::read(object, "") else { return false };
    !ports.is_empty()
        && matches!(
            pod_count,
            PodCount::Replicas { count: 2.., .. } | PodCount::Replicas { count: 1, surges_first: true }
        )
}
