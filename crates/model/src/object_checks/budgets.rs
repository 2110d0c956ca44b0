//! PodDisruptionBudgets under which no node can be drained.

use std::collections::HashMap;

use keelyard_spec::ObjectWarning;
use serde_json::Value;

use super::{Findings, autoscalers};
use crate::inventory::{Inventory, Item};
use crate::ledger::{LabelSelector, Shape};

pub(super) fn check<'a>(inventory: &Inventory<'a>, findings: &mut Findings) {
    let identity = |item: &Item<'a>| (item.object.kind(), item.namespace, item.object.name());
    let mut autoscaled_minimum = HashMap::new();
    for autoscaler in inventory.of_kind("autoscaling", "HorizontalPodAutoscaler") {
        let minimum = autoscaler.object.value["spec"]["minReplicas"].as_u64().unwrap_or(1);
        autoscaled_minimum.extend(autoscalers::target(inventory, autoscaler).map(|target| (identity(target), minimum)));
    }

    let mut first_budget = HashMap::new();
    for budget in inventory.of_kind("policy", "PodDisruptionBudget") {
        let spec = &budget.object.value["spec"];
        let Some(selector) = LabelSelector::read(&spec["selector"]) else { continue };
        let selected = inventory.selected(budget.namespace, &selector);
        let mut replicas: u64 = 0;
        let mut rival = None;
        for (item, pods) in &selected {
            // A drain leaves a DaemonSet's pods alone, and a Job's end by themselves.
            let Shape::Replicas { count, .. } = pods.workload.shape else { continue };
            replicas = replicas.saturating_add(autoscaled_minimum.get(&identity(item)).copied().unwrap_or(count));
            rival = rival.or(first_budget.insert(identity(item), budget.object));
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
        } else if let Some(rival) = rival.filter(|_| replicas > 0) {
            let cause = format!("selects the same pods as {rival}, and pods with two budgets cannot be evicted");
            (cause, "remove one, or narrow its selector")
        } else {
            continue;
        };
        let predicate = format!("{cause}, so a drain of their node waits until it times out");
        findings.warn(budget, ObjectWarning::BlocksDrain, predicate, fix);
    }
}

/// While all replicas are healthy. `None` if the budget sets no limit that can be read.
fn allowed_evictions(spec: &Value, replicas: u64) -> Option<u64> {
    // Kubernetes rounds both percentages up.
    let pods = |limit: &Value| match limit.as_str() {
        Some(text) => Some(replicas.saturating_mul(text.strip_suffix('%')?.parse().ok()?).div_ceil(100)),
        None => limit.as_u64(),
    };
    pods(&spec["maxUnavailable"]).or_else(|| Some(replicas.saturating_sub(pods(&spec["minAvailable"])?)))
}
