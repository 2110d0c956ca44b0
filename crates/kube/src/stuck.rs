//! Explains why pods are not ready.

use std::fmt;
use std::time::Duration;

use anyhow::Result;
use futures::future::join_all;
use serde_json::Value;
use tokio::time::timeout;

use crate::object::{condition, full_name, holds, is_being_deleted, items, name, namespace, text};
use crate::{Api, Kind, Scope};

const MOST_PODS: usize = 5;
const LOG_LINES: usize = 10;
/// Logs come through the pod's kubelet, which may be the very thing that is broken.
const DETAIL_TIMEOUT: Duration = Duration::from_secs(3);

/// A pod that is not ready. It displays as one line, with the log indented below.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StuckPod {
    /// `namespace/name`.
    pub pod: String,
    pub node: Option<String>,
    pub reason: String,
    /// The last lines of the container at fault, if it ever ran.
    pub log: Vec<String>,
}

impl fmt::Display for StuckPod {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let place = self.node.as_ref().map(|node| format!(" on {node}")).unwrap_or_default();
        write!(f, "pod {}{place}: {}", self.pod, self.reason)?;
        self.log.iter().try_for_each(|line| write!(f, "\n    {line}"))
    }
}

impl Api {
    /// The first few pods that match a label selector and are neither ready nor finished.
    pub async fn why_pods_are_stuck(&self, namespace: &str, selector: &str) -> Result<Vec<StuckPod>> {
        let api = self.with_patience(Duration::ZERO);
        let pods = api.list(&Kind::POD, &Scope::namespace(namespace).labels(selector)).await?;
        Ok(join_all(pods.iter().filter(|pod| is_stuck(pod)).take(MOST_PODS).map(|pod| api.why_stuck(pod))).await)
    }

    /// Explains one pod, with whatever events and log can be had in a few seconds.
    pub async fn why_stuck(&self, pod: &Value) -> StuckPod {
        let (mut reason, container) = diagnose(pod);
        let log = async {
            let log = self.logs(namespace(pod), name(pod), Some(container?), LOG_LINES);
            timeout(DETAIL_TIMEOUT, log).await.ok()?.ok()
        };
        let (log, warning) = tokio::join!(log, self.last_warning(pod));
        // A failed probe, mount or sandbox shows only in an event.
        if let Some(warning) = warning.filter(|warning| !reason.contains(warning)) {
            reason = format!("{reason}; {warning}");
        }
        StuckPod {
            pod: full_name(pod),
            node: pod["spec"]["nodeName"].as_str().map(str::to_owned),
            reason,
            log: log.iter().flat_map(|log| log.lines()).map(printable).collect(),
        }
    }

    /// The message of an object's newest warning event, if one can be had in a few seconds.
    pub async fn last_warning(&self, object: &Value) -> Option<String> {
        let scope = Scope::namespace(namespace(object))
            .field("involvedObject.uid", text(&object["metadata"]["uid"]))
            .field("type", "Warning");
        let events = timeout(DETAIL_TIMEOUT, self.list(&Kind::EVENT, &scope)).await.ok()?.ok()?;
        let newest = events.iter().max_by_key(|event| text(&event["lastTimestamp"]).max(text(&event["eventTime"])))?;
        Some(printable(text(&newest["message"]).trim()))
    }
}

/// A container's output must not steer the user's terminal.
fn printable(line: &str) -> String {
    line.chars().take(500).map(|character| if character.is_control() { ' ' } else { character }).collect()
}

fn is_stuck(pod: &Value) -> bool {
    pod["status"]["phase"] != "Succeeded" && (!holds(pod, "Ready") || is_being_deleted(pod))
}

/// The reason, and the container whose log may say more.
fn diagnose(pod: &Value) -> (String, Option<&str>) {
    if is_being_deleted(pod) {
        return ("still terminating".to_owned(), None);
    }
    if let Some(scheduled) = condition(pod, "PodScheduled").filter(|scheduled| scheduled["status"] == "False") {
        return (reason_and_message(scheduled), None);
    }
    let status = &pod["status"];
    if status["reason"].is_string() {
        return (reason_and_message(status), None);
    }
    let mut containers = items(&status["initContainerStatuses"]).iter().chain(items(&status["containerStatuses"]));
    let at_fault =
        containers.find(|container| container["ready"] != true && container["state"]["terminated"]["exitCode"] != 0);
    match at_fault {
        Some(container) => diagnose_container(container),
        None if pod["spec"]["nodeName"].is_null() => ("not scheduled yet".to_owned(), None),
        None if status["containerStatuses"].is_null() => ("its kubelet has not started it".to_owned(), None),
        None => ("its containers are up, but its node or a readiness gate is not ready".to_owned(), None),
    }
}

fn diagnose_container(container: &Value) -> (String, Option<&str>) {
    let (name, state) = (text(&container["name"]), &container["state"]);
    let exit = |ended: &Value| format!("exited with code {} ({})", ended["exitCode"], reason_and_message(ended));
    let last = &container["lastState"]["terminated"];
    let (problem, has_run) = if state["terminated"].is_object() {
        (exit(&state["terminated"]), true)
    } else if state["running"].is_object() {
        ("is running but not ready".to_owned(), true)
    } else if last.is_object() {
        (format!("is in {}, and last {}", text(&state["waiting"]["reason"]), exit(last)), true)
    } else {
        (format!("is in {}", reason_and_message(&state["waiting"])), false)
    };
    (format!("container {name} {problem}"), has_run.then_some(name))
}

fn reason_and_message(state: &Value) -> String {
    match (text(&state["reason"]), text(&state["message"]).trim()) {
        (reason, "") => reason.to_owned(),
        (reason, message) => format!("{reason}: {}", printable(message)),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_unschedulable_pod_gives_the_schedulers_words() {
        let pod = json!({"status": {"conditions": [
            {"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no free ports"},
        ]}});
        assert_eq!(diagnose(&pod), ("Unschedulable: no free ports".to_owned(), None));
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
        assert_eq!(diagnose(&pod), (reason.to_owned(), Some("setup")));
    }

    #[test]
    fn a_container_that_never_ran_has_no_log() {
        let waiting = json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}});
        let pod = json!({"status": {"containerStatuses": [{"name": "app", "state": waiting}]}});
        assert_eq!(diagnose(&pod), ("container app is in ErrImagePull: not found".to_owned(), None));
    }
}
