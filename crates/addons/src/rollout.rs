//! Decides from an object's status whether it is rolled out.

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_kube::object::{condition, is_condition_true, items, text};
use keelyard_kube::{Kind, ListScope, selector_text};
use keelyard_model::load_balancer;
use serde_json::Value;

use crate::inventory::Inventory;
use crate::{AddonManager, HookEvent, ObjectRef};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct AddonStatus {
    pub name: String,
    /// What is not rolled out, as in `Deployment kube-system/coredns: 1 of 2 replicas are available`.
    pub pending: Vec<String>,
    /// The event whose hooks have failed or were interrupted, after the add-on's objects were changed.
    pub unfinished_hooks: Option<HookEvent>,
}

impl AddonStatus {
    pub fn is_ready(&self) -> bool {
        self.pending.is_empty() && self.unfinished_hooks.is_none()
    }
}

#[derive(Debug, PartialEq)]
pub(crate) enum NotReady {
    Pending(String),
    /// No amount of waiting helps.
    Failed(String),
}

type ReadinessCheck = fn(&Value) -> Result<(), NotReady>;

const READINESS_CHECKS: &[(Kind, ReadinessCheck)] = &[
    (Kind::DEPLOYMENT, deployment),
    (Kind::DAEMON_SET, daemon_set),
    (Kind::STATEFUL_SET, stateful_set),
    (Kind::JOB, job),
    (Kind::POD, pod),
    (Kind::POD_DISRUPTION_BUDGET, budget),
    (Kind::API_SERVICE, api_service),
    (Kind::SERVICE, service),
];

/// An object that takes time to roll out.
pub(crate) struct Rollout<'a> {
    pub addon: &'a str,
    pub id: ObjectRef,
    pub kind: &'static Kind,
    readiness_check: ReadinessCheck,
}

impl<'a> Rollout<'a> {
    pub(crate) fn of(addon: &'a str, id: ObjectRef) -> Option<Self> {
        let (kind, readiness_check) = READINESS_CHECKS.iter().find(|(kind, _)| id.is(kind))?;
        Some(Self { addon, id, kind, readiness_check: *readiness_check })
    }

    /// For a hook, which is a Job or a Pod and must run to its end.
    pub(crate) fn of_hook(addon: &'a str, id: ObjectRef) -> Option<Self> {
        Some(Self { readiness_check: hook, ..Self::of(addon, id)? })
    }

    pub(crate) fn check(&self, live: Option<&Value>) -> Result<(), NotReady> {
        live.map_or_else(|| Err(NotReady::Pending("it does not exist".to_owned())), self.readiness_check)
    }
}

impl AddonManager {
    /// Runs the check of [`AddonManager::wait`] once, for every add-on that the cluster remembers, in order of name.
    pub async fn status(&self) -> Result<Vec<AddonStatus>> {
        let mut inventories = Inventory::read_all(&self.api).await?;
        inventories.retain(|inventory| !inventory.objects.is_empty());
        try_join_all(inventories.iter().map(|inventory| self.status_of(inventory))).await
    }

    async fn status_of(&self, inventory: &Inventory) -> Result<AddonStatus> {
        let checked = inventory.objects.iter().filter(|id| self.has_load_balancers || !id.is(&Kind::SERVICE));
        let checked = checked.filter(|id| !inventory.completed_jobs.contains_key(&id.to_string()));
        let rollouts: Vec<_> = checked.filter_map(|id| Rollout::of(&inventory.addon, id.clone())).collect();
        let live = try_join_all(
            rollouts.iter().map(|rollout| self.api.get(rollout.kind, &rollout.id.namespace, &rollout.id.name)),
        )
        .await?;
        let mut pending = Vec::new();
        for (rollout, live) in rollouts.iter().zip(live) {
            let Err(NotReady::Pending(reason) | NotReady::Failed(reason)) = rollout.check(live.as_ref()) else {
                continue;
            };
            let mut line = format!("{}: {reason}", rollout.id);
            if let Some(scope) = live.and_then(|live| pods_of(&rollout.id, &live))
                && let Some(pod) = self.api.explain_stuck_pods(&scope).await.unwrap_or_default().first()
            {
                line += &format!("; {}", pod.summary());
            }
            pending.push(line);
        }
        if !pending.is_empty() {
            self.learn_secret_values_of(inventory).await;
            pending = pending.iter().map(|line| crate::secrets::redact(line)).collect();
        }
        Ok(AddonStatus {
            name: inventory.addon.clone(),
            pending,
            unfinished_hooks: inventory.release.unfinished_event(),
        })
    }
}

/// The pods of a workload, or the Pod itself.
pub(crate) fn pods_of(id: &ObjectRef, live: &Value) -> Option<ListScope> {
    let scope = ListScope::namespace(&id.namespace);
    if id.is(&Kind::POD) {
        return Some(scope.named(&id.name));
    }
    let selector = &live["spec"]["selector"];
    selector.is_object().then(|| scope.labels(&selector_text(selector)))
}

fn require(is_satisfied: bool, reason: impl Into<String>) -> Result<(), NotReady> {
    if is_satisfied { Ok(()) } else { Err(NotReady::Pending(reason.into())) }
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn at_least(object: &Value, field: &str, needed: i64, state: &str) -> Result<(), NotReady> {
    let have = count(object, field);
    require(have >= needed, format!("{have} of {needed} {state}"))
}

/// Requires that the controller has observed the latest generation. Until then, the status describes an earlier spec.
fn observed(object: &Value) -> Result<(), NotReady> {
    let generation = object["metadata"]["generation"].as_i64().unwrap_or(1);
    require(count(object, "observedGeneration") >= generation, "its controller has not seen the change yet")
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

/// Such a workload updates a pod only when someone deletes it.
fn is_updated_by_hand(object: &Value) -> bool {
    object["spec"]["updateStrategy"]["type"] == "OnDelete"
}

fn deployment(object: &Value) -> Result<(), NotReady> {
    observed(object)?;
    if let Some(failure) = condition(object, "ReplicaFailure").filter(|failure| failure["status"] == "True") {
        return Err(NotReady::Pending(text(&failure["message"]).to_owned()));
    }
    at_least(object, "updatedReplicas", replicas(object), "replicas are updated")?;
    let old = count(object, "replicas") - count(object, "updatedReplicas");
    require(old <= 0, format!("old replicas are still running ({old})"))?;
    at_least(object, "availableReplicas", replicas(object), "replicas are available")
}

fn daemon_set(object: &Value) -> Result<(), NotReady> {
    observed(object)?;
    let nodes = count(object, "desiredNumberScheduled");
    if !is_updated_by_hand(object) {
        at_least(object, "updatedNumberScheduled", nodes, "pods are updated")?;
    }
    at_least(object, "numberAvailable", nodes, "pods are available")
}

fn stateful_set(object: &Value) -> Result<(), NotReady> {
    observed(object)?;
    if !is_updated_by_hand(object) {
        let held_back = object["spec"]["updateStrategy"]["rollingUpdate"]["partition"].as_i64().unwrap_or(0);
        at_least(object, "updatedReplicas", replicas(object) - held_back, "replicas are updated")?;
    }
    at_least(object, "availableReplicas", replicas(object), "replicas are available")
}

fn job(object: &Value) -> Result<(), NotReady> {
    if let Some(failed) = condition(object, "Failed").filter(|failed| failed["status"] == "True") {
        return Err(NotReady::Failed(format!(
            "it failed: {}; change it or delete it to run it again",
            text(&failed["message"])
        )));
    }
    require(is_condition_true(object, "Complete") || object["spec"]["suspend"] == true, "it has not completed")
}

fn pod(object: &Value) -> Result<(), NotReady> {
    match text(&object["status"]["phase"]) {
        "Failed" => Err(NotReady::Failed("it failed; delete it to run it again".to_owned())),
        phase => require(phase == "Succeeded" || is_condition_true(object, "Ready"), "it is not ready"),
    }
}

/// Whether a Job or a Pod has ended in failure.
pub(crate) fn has_failed(object: &Value) -> bool {
    is_condition_true(object, "Failed") || object["status"]["phase"] == "Failed"
}

fn hook(object: &Value) -> Result<(), NotReady> {
    if has_failed(object) {
        let message = condition(object, "Failed").map(|failed| format!(": {}", text(&failed["message"])));
        return Err(NotReady::Failed(format!("it failed{}", message.unwrap_or_default())));
    }
    require(is_condition_true(object, "Complete") || object["status"]["phase"] == "Succeeded", "it has not completed")
}

fn budget(object: &Value) -> Result<(), NotReady> {
    observed(object)?;
    at_least(object, "currentHealthy", count(object, "desiredHealthy"), "pods that it needs are healthy")
}

fn api_service(object: &Value) -> Result<(), NotReady> {
    let message = condition(object, "Available").map_or("not checked yet", |available| text(&available["message"]));
    require(is_condition_true(object, "Available"), format!("it is not available: {message}"))
}

fn service(object: &Value) -> Result<(), NotReady> {
    let has_address = !items(&object["status"]["loadBalancer"]["ingress"]).is_empty();
    require(has_address || !load_balancer::serves(object), "its load balancer has no address")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn check_result(readiness_check: ReadinessCheck, spec: Value, mut status: Value) -> String {
        status.as_object_mut().unwrap().entry("observedGeneration").or_insert(json!(2));
        match readiness_check(&json!({"metadata": {"generation": 2}, "spec": spec, "status": status})) {
            Ok(()) => "done".to_owned(),
            Err(NotReady::Pending(reason)) => reason,
            Err(NotReady::Failed(reason)) => format!("final: {reason}"),
        }
    }

    #[test]
    fn old_replicas_do_not_make_a_deployment_ready() {
        let with = |seen: u8, all: u8, updated: u8, available: u8| {
            let status = json!({
                "observedGeneration": seen, "replicas": all, "updatedReplicas": updated, "availableReplicas": available,
            });
            check_result(deployment, json!({"replicas": 2}), status)
        };
        assert_eq!(with(1, 2, 2, 2), "its controller has not seen the change yet");
        assert_eq!(with(2, 3, 1, 2), "1 of 2 replicas are updated");
        assert_eq!(with(2, 3, 2, 2), "old replicas are still running (1)");
        assert_eq!(with(2, 2, 2, 1), "1 of 2 replicas are available");
        assert_eq!(with(2, 2, 2, 2), "done");
    }

    #[test]
    fn updates_that_are_held_back_on_purpose_are_not_awaited() {
        let status = json!({"desiredNumberScheduled": 3, "updatedNumberScheduled": 1, "numberAvailable": 3});
        assert_eq!(check_result(daemon_set, json!({}), status.clone()), "1 of 3 pods are updated");
        assert_eq!(check_result(daemon_set, json!({"updateStrategy": {"type": "OnDelete"}}), status), "done");
        let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        assert_eq!(check_result(stateful_set, spec, json!({"updatedReplicas": 1, "availableReplicas": 3})), "done");
    }

    #[test]
    fn a_hook_must_run_to_its_end() {
        let ready = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]});
        assert_eq!(check_result(hook, json!({}), ready), "it has not completed");
        assert_eq!(check_result(hook, json!({"suspend": true}), json!({})), "it has not completed");
        assert_eq!(check_result(hook, json!({}), json!({"phase": "Succeeded"})), "done");
        assert_eq!(check_result(hook, json!({}), json!({"phase": "Failed"})), "final: it failed");
    }

    #[test]
    fn an_unmet_budget_is_awaited_but_a_failed_job_is_not() {
        let unmet = json!({"currentHealthy": 0, "desiredHealthy": 1});
        assert_eq!(check_result(budget, json!({}), unmet), "0 of 1 pods that it needs are healthy");
        let failed = json!({"conditions": [{"type": "Failed", "status": "True", "message": "too many tries"}]});
        assert!(check_result(job, json!({}), failed).starts_with("final: it failed: too many tries"));
    }
}
