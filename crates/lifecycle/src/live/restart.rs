//! Handles stale API objects after nodes were stopped: leases of leaders that are gone, and pods that still look ready.

use std::collections::HashMap;

use anyhow::{Result, anyhow, ensure};
use futures::future::try_join_all;
use jiff::Timestamp;
use keelyard_addons::AddonManager;
use keelyard_kube::object::{self, items, text};
use keelyard_kube::{Api, Kind, Lease, ListScope, StatusError};
use serde_json::{Value, json};

const LEASE_NAMESPACE: &str = "kube-system";
const LEADERS: [&str; 2] = ["kube-controller-manager", "kube-scheduler"];
/// The controllers of pods, each with the field of its status that counts the ready ones.
const CONTROLLERS: [(Kind, &str); 3] =
    [(Kind::REPLICA_SET, "readyReplicas"), (Kind::STATEFUL_SET, "readyReplicas"), (Kind::DAEMON_SET, "numberReady")];

/// Frees the leases of the controller-manager and the scheduler, unless they were renewed since `renewed_before`.
pub async fn release_leases(api: &Api, renewed_before: Option<Timestamp>) -> Result<()> {
    for name in LEADERS {
        let Some(lease) = api.get_typed::<Lease>(LEASE_NAMESPACE, name).await? else { continue };
        if !is_abandoned(&lease, renewed_before) {
            continue;
        }
        let metadata = json!({"resourceVersion": lease.metadata.resource_version});
        let patch = json!({"metadata": metadata, "spec": {"holderIdentity": ""}});
        match api.merge_patch(&Kind::LEASE, LEASE_NAMESPACE, name, &patch).await {
            // A new leader has taken it meanwhile.
            Err(error) if StatusError::has_code(&error, 409) => {}
            result => drop(result?),
        }
    }
    Ok(())
}

fn is_abandoned(lease: &Lease, renewed_before: Option<Timestamp>) -> bool {
    let Some(spec) = &lease.spec else { return false };
    let is_held = spec.holder_identity.as_ref().is_some_and(|holder| !holder.is_empty());
    let is_renewed = spec.renew_time.as_ref().zip(renewed_before).is_some_and(|(renewed, limit)| renewed.0 >= limit);
    is_held && !is_renewed
}

/// Fails while a controller counts a pod as ready that is not, or that has not run since its node booted.
pub async fn require_current_statuses(api: &Api, booted_nodes: &[String], since: Timestamp) -> Result<()> {
    let all = ListScope::all();
    let lists = CONTROLLERS.each_ref().map(|(kind, _)| api.list(kind, &all));
    let (pods, lists) = tokio::try_join!(api.list(&Kind::POD, &all), try_join_all(lists))?;
    let ready = ready_pods_by_owner(&pods, booted_nodes, since);
    for ((_, field), controllers) in CONTROLLERS.iter().zip(&lists) {
        if let Some(stale) = controllers.iter().find(|controller| overcounts_ready_pods(controller, field, &ready)) {
            return Err(anyhow!("the pods of {} have not started again", object::full_name(stale)));
        }
    }
    Ok(())
}

fn ready_pods_by_owner<'a>(pods: &'a [Value], booted_nodes: &[String], since: Timestamp) -> HashMap<&'a str, i64> {
    let has_started_since = |container: &Value| {
        let started = text(&container["state"]["running"]["startedAt"]).parse::<Timestamp>();
        // The API keeps whole seconds.
        started.is_ok_and(|started| started.as_second() >= since.as_second())
    };
    let is_current = |pod: &&Value| {
        let is_on_booted_node = booted_nodes.iter().any(|node| pod["spec"]["nodeName"] == *node);
        !is_on_booted_node || items(&pod["status"]["containerStatuses"]).iter().all(has_started_since)
    };
    let mut counts = HashMap::new();
    for pod in pods.iter().filter(|pod| object::is_condition_true(pod, "Ready")).filter(is_current) {
        for owner in items(&pod["metadata"]["ownerReferences"]) {
            *counts.entry(text(&owner["uid"])).or_default() += 1;
        }
    }
    counts
}

fn overcounts_ready_pods(controller: &Value, field: &str, ready: &HashMap<&str, i64>) -> bool {
    let counted = controller["status"][field].as_i64().unwrap_or_default();
    counted > ready.get(text(&controller["metadata"]["uid"])).copied().unwrap_or_default()
}

/// Fails unless every installed add-on is rolled out. It needs none of their source files.
pub async fn require_installed_addons(api: &Api) -> Result<()> {
    let addons = AddonManager::new(api.clone()).status().await?;
    let pending: Vec<_> = addons.into_iter().flat_map(|addon| addon.pending).collect();
    ensure!(pending.is_empty(), "{}", pending.join("; "));
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const BOOT: &str = "2026-01-01T10:00:00.5Z";

    #[test]
    fn a_lease_is_released_only_if_its_holder_is_from_before_the_boot() {
        let is_released = |holder: &str, renewed: &str, limit: Option<&str>| {
            let lease = json!({"metadata": {}, "spec": {"holderIdentity": holder, "renewTime": renewed}});
            is_abandoned(&serde_json::from_value(lease).unwrap(), limit.map(|text| text.parse().unwrap()))
        };
        let before = "2026-01-01T09:00:00.000000Z";
        let after = "2026-01-01T10:00:05.000000Z";
        assert!(is_released("old", before, Some(BOOT)) && is_released("old", after, None));
        assert!(!is_released("new", after, Some(BOOT)) && !is_released("", before, None));
    }

    #[test]
    fn a_pod_that_was_ready_before_its_node_booted_does_not_count() {
        let pod = |node: &str, ready: &str, started: &str| {
            json!({
                "metadata": {"ownerReferences": [{"uid": "web"}]},
                "spec": {"nodeName": node},
                "status": {
                    "conditions": [{"type": "Ready", "status": ready}],
                    "containerStatuses": [{"state": {"running": {"startedAt": started}}}],
                },
            })
        };
        let is_stale = |pod: Value, counted: i64| {
            let pods = [pod];
            let ready = ready_pods_by_owner(&pods, &["booted".to_owned()], BOOT.parse().unwrap());
            overcounts_ready_pods(&json!({"metadata": {"uid": "web"}, "status": {"count": counted}}), "count", &ready)
        };
        let before = "2026-01-01T09:00:00Z";
        let after = "2026-01-01T10:00:00Z";
        assert!(is_stale(pod("booted", "True", before), 1));
        assert!(is_stale(pod("booted", "False", after), 1));
        assert!(!is_stale(pod("booted", "False", after), 0));
        assert!(!is_stale(pod("booted", "True", after), 1));
        assert!(!is_stale(pod("other", "True", before), 1));
    }
}
