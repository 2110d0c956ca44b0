//! Explains why pods are not ready.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus};
use serde_json::Value;
use tokio::time::timeout;

use crate::object::{self, text};
use crate::pod::{
    full_name, is_being_deleted, is_stuck, name, namespace, node_name, scheduling_failure, terminated_state,
    unready_containers, waiting_reason,
};
use crate::{Api, Kind, ListScope, Pod};

const MAX_PODS: usize = 5;
const LOG_LINES: usize = 10;
/// Logs are served by the pod's kubelet, which may itself be broken.
const DETAIL_TIMEOUT: Duration = Duration::from_secs(3);

/// A pod that is not ready. It displays as one line, with the log indented below.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StuckPod {
    /// `namespace/name`.
    pub pod: String,
    pub node: Option<String>,
    pub reason: String,
    /// The last log lines of the failing container, if it ever ran.
    pub log: Vec<String>,
}

impl StuckPod {
    /// A one-line summary, which ends with the last line of the log.
    pub fn summary(&self) -> String {
        let headline = Self { log: Vec::new(), ..self.clone() };
        match self.log.iter().rfind(|line| !line.trim().is_empty()) {
            Some(line) => format!("{headline}; its last line: {}", line.trim()),
            None => headline.to_string(),
        }
    }
}

impl fmt::Display for StuckPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let on_node = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        write!(f, "pod {}{on_node}: {}", self.pod, self.reason)?;
        self.log.iter().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl Api {
    /// The first few pods of a scope that are neither ready nor finished.
    pub async fn explain_stuck_pods(&self, scope: &ListScope) -> Result<Vec<StuckPod>> {
        let api = self.with_retry_timeout(Duration::ZERO);
        let pods = api.list_typed::<Pod>(scope).await?;
        Ok(join_all(pods.iter().filter(|pod| is_stuck(pod)).take(MAX_PODS).map(|pod| api.explain_stuck_pod(pod))).await)
    }

    /// Explains one pod, with the events and the log that can be fetched within a few seconds.
    pub async fn explain_stuck_pod(&self, pod: &Pod) -> StuckPod {
        let api = self.with_retry_timeout(Duration::ZERO);
        let (mut reason, container) = diagnose(pod);
        let log = async {
            let log = api.logs(namespace(pod), name(pod), Some(container?), LOG_LINES);
            timeout(DETAIL_TIMEOUT, log).await.ok()?.ok()
        };
        let events = events_of(namespace(pod), pod.metadata.uid.as_deref().unwrap_or_default());
        let (log, warning, claim) = tokio::join!(
            log,
            api.newest_event(events.field("type", "Warning")),
            timeout(DETAIL_TIMEOUT, api.pending_claim(pod)),
        );
        // A failed probe, mount or sandbox shows only in an event.
        if let Some(warning) = warning.filter(|warning| !reason.contains(warning)) {
            reason = format!("{reason}; {warning}");
        }
        if let Ok(Some(claim)) = claim {
            reason = format!("{claim}; {reason}");
        }
        StuckPod {
            pod: full_name(pod),
            node: node_name(pod).map(str::to_owned),
            reason,
            log: log.iter().flat_map(|log| log.lines()).map(printable).collect(),
        }
    }

    /// Describes the pod's pending PersistentVolumeClaim. The scheduler says that a claim is unbound, but not which or
    /// why.
    async fn pending_claim(&self, pod: &Pod) -> Option<String> {
        if node_name(pod).is_some() {
            return None;
        }
        let volumes = pod.spec.as_ref()?.volumes.as_ref()?;
        for volume in volumes {
            let Some(source) = &volume.persistent_volume_claim else { continue };
            let claim = self.get(&Kind::PERSISTENT_VOLUME_CLAIM, namespace(pod), &source.claim_name).await.ok()?;
            let Some(claim) = claim.filter(|claim| claim["status"]["phase"] == "Pending") else { continue };
            let pending = format!("PersistentVolumeClaim {} is Pending", object::full_name(&claim));
            return Some(match self.newest_event(events_of(namespace(pod), text(&claim["metadata"]["uid"]))).await {
                Some(event) => format!("{pending}: {event}"),
                None => pending,
            });
        }
        None
    }

    /// The message of an object's newest warning event, if it can be fetched within a few seconds.
    pub async fn last_warning(&self, object: &Value) -> Option<String> {
        let events = events_of(object::namespace(object), text(&object["metadata"]["uid"]));
        self.newest_event(events.field("type", "Warning")).await
    }

    async fn newest_event(&self, scope: ListScope) -> Option<String> {
        let events = timeout(DETAIL_TIMEOUT, self.list(&Kind::EVENT, &scope)).await.ok()?.ok()?;
        let newest = events.iter().max_by_key(|event| text(&event["lastTimestamp"]).max(text(&event["eventTime"])))?;
        Some(printable(text(&newest["message"]).trim()))
    }
}

fn events_of(namespace: &str, uid: &str) -> ListScope {
    ListScope::namespace(namespace).field("involvedObject.uid", uid)
}

/// Shortens a line and removes control characters, so that a container cannot send escape sequences to the terminal.
fn printable(line: &str) -> String {
    line.chars().take(500).map(|character| if character.is_control() { ' ' } else { character }).collect()
}

/// Returns why the pod is not ready, and the container whose log may say more.
fn diagnose(pod: &Pod) -> (String, Option<&str>) {
    if is_being_deleted(pod) {
        return ("still terminating".to_owned(), None);
    }
    if let Some(failure) = scheduling_failure(pod) {
        return (reason_and_message(&failure.reason, &failure.message), None);
    }
    if let Some(status) = pod.status.as_ref().filter(|status| status.reason.is_some()) {
        return (reason_and_message(&status.reason, &status.message), None);
    }
    // A container that has restarted explains more than one that is only waiting for it.
    let failing = unready_containers(pod).min_by_key(|container| container.restart_count == 0);
    let is_started = pod.status.as_ref().is_some_and(|status| status.container_statuses.is_some());
    match failing {
        Some(container) => diagnose_container(container),
        None if node_name(pod).is_none() => ("not scheduled yet".to_owned(), None),
        None if !is_started => ("its kubelet has not started it".to_owned(), None),
        None => ("its containers are up, but its node or a readiness gate is not ready".to_owned(), None),
    }
}

fn diagnose_container(container: &ContainerStatus) -> (String, Option<&str>) {
    let name = container.name.as_str();
    let state = container.state.clone().unwrap_or_default();
    let last_exit = container.last_state.as_ref().and_then(|state| state.terminated.as_ref());
    let problem = if let Some(exit) = terminated_state(container) {
        describe_exit(exit)
    } else if state.running.is_some() {
        "is running but not ready".to_owned()
    } else if let Some(exit) = last_exit {
        format!("is in {}, and last {}", waiting_reason(container).unwrap_or_default(), describe_exit(exit))
    } else {
        let waiting = state.waiting.unwrap_or_default();
        return (format!("container {name} is in {}", reason_and_message(&waiting.reason, &waiting.message)), None);
    };
    (format!("container {name} {problem}"), Some(name))
}

fn describe_exit(exit: &ContainerStateTerminated) -> String {
    format!("exited with code {} ({})", exit.exit_code, reason_and_message(&exit.reason, &exit.message))
}

fn reason_and_message(reason: &Option<String>, message: &Option<String>) -> String {
    let reason = reason.as_deref().unwrap_or_default();
    match message.as_deref().unwrap_or_default().trim() {
        "" => reason.to_owned(),
        message => format!("{reason}: {}", printable(message)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn typed(pod: Value) -> Pod {
        serde_json::from_value(pod).unwrap()
    }

    #[test]
    fn an_unschedulable_pod_quotes_the_scheduler() {
        let pod = json!({"status": {"conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no free ports"},
        ]}});
        assert_eq!(diagnose(&typed(pod)), ("Unschedulable: no free ports".to_owned(), None));
    }

    #[test]
    fn a_crashing_init_container_is_blamed_before_those_that_wait_for_it() {
        let pod = json!({"status": {
            "initContainerStatuses": [
                {"name": "done", "state": {"terminated": {"exitCode": 0}}},
                {"name": "setup", "state": {"waiting": {"reason": "CrashLoopBackOff"}},
                 "lastState": {"terminated": {"exitCode": 3, "reason": "Error"}}},
            ],
            "containerStatuses": [{"name": "app", "state": {"waiting": {"reason": "PodInitializing"}}}],
        }});
        let reason = "container setup is in CrashLoopBackOff, and last exited with code 3 (Error)";
        assert_eq!(diagnose(&typed(pod)), (reason.to_owned(), Some("setup")));
    }

    #[test]
    fn a_container_that_never_ran_has_no_log() {
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
        let pod = json!({"status": {"containerStatuses": [{"name": "app", "state": waiting}]}});
        assert_eq!(diagnose(&typed(pod)), ("container app is in ErrImagePull: not found".to_owned(), None));
    }
}
