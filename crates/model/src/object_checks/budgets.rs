//! PodDisruptionBudgets under which no node can be drained.

use std::collections::HashMap;

use keelyard_spec::ObjectWarning;
use serde_json::Value;

use super::autoscalers;
use crate::object_findings::ObjectFindings;
use crate::object_index::{AddonObject, ObjectIndex};
use crate::workload::{LabelSelector, PodCount};

pub(super) fn check<'a>(index: &ObjectIndex<'a>, findings: &mut ObjectFindings) {
    let identity = |item: &AddonObject<'a>| (item.object.kind(), item.namespace, item.object.name());
    let mut autoscaled_minimum = HashMap::new();
    for autoscaler in index.of_kind("autoscaling", "HorizontalPodAutoscaler") {
        let minimum = autoscaler.object.value["spec"]["minReplicas"].as_u64().unwrap_or(1);
        if let Some(target) = autoscalers::target(index, autoscaler) {
            autoscaled_minimum.insert(identity(target), minimum);
        }
    }

    let mut first_budget = HashMap::new();
    for budget in index.of_kind("policy", "PodDisruptionBudget") {
        let spec = &budget.object.value["spec"];
        let Some(selector) = LabelSelector::read(&spec["selector"]) else { continue };
        let selected = index.selected(budget.namespace, &selector);
        let mut replicas: u64 = 0;
        let mut other_budget = None;
        for (item, pods) in &selected {
            // A drain leaves a DaemonSet's pods alone, and a Job's pods finish by themselves.
            let PodCount::Replicas { count, .. } = pods.workload.pod_count else { continue };
            replicas = replicas.saturating_add(autoscaled_minimum.get(&identity(item)).copied().unwrap_or(count));
            let earlier_budget = first_budget.insert(identity(item), budget.object);
            other_budget = other_budget.or(earlier_budget);
        }
        if budget.is_built_in {
            continue;
        }
        // An operator's pods cannot be counted, but some budgets allow no eviction at any count.
        let blocks_any_count =
            spec["maxUnavailable"] == 0 || spec["maxUnavailable"] == "0%" || spec["minAvailable"] == "100%";
        let (cause, fix) = if replicas > 0 && allowed_evictions(spec, replicas) == Some(0) {
            let cause = format!("allows no eviction even with {replicas} of {replicas} pods ready");
            (cause, "set `maxUnavailable: 1`, or add a replica above `minAvailable`")
        } else if selected.is_empty() && blocks_any_count {
            ("allows no eviction of the pods that it selects".to_owned(), "set `maxUnavailable: 1`")
        } else if replicas > 0
            && let Some(other_budget) = other_budget
        {
            let cause = format!("selects the same pods as {other_budget}, and pods with two budgets cannot be evicted");
            (cause, "remove one, or narrow its selector")
        } else {
            continue;
        };
        let predicate = format!("{cause}, so a drain of their node waits until it times out");
        findings.warn(budget, ObjectWarning::BlocksDrain, predicate, fix);
    }
}

/// How many pods may be evicted while all replicas are healthy. Returns `None` if the budget has no valid limit.
fn allowed_evictions(spec: &Value, replicas: u64) -> Option<u64> {
    // Kubernetes rounds both percentages up.
    let pods = |limit: &Value| match limit.as_str() {
        Some(text) => Some(replicas.saturating_mul(text.strip_suffix('%')?.parse().ok()?).div_ceil(100)),
        None => limit.as_u64(),
    };
    pods(&spec["maxUnavailable"]).or_else(|| Some(replicas.saturating_sub(pods(&spec["minAvailable"])?)))
}
