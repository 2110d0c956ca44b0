//! Reads a Pod.

use k8s_openapi::api::core::v1::{ContainerStateTerminated, ContainerStatus, PodCondition};

use crate::Pod;
use crate::object::qualified_name;

pub fn name(pod: &Pod) -> &str {
    pod.metadata.name.as_deref().unwrap_or_default()
}

pub fn namespace(pod: &Pod) -> &str {
    pod.metadata.namespace.as_deref().unwrap_or_default()
}

/// `namespace/name`.
pub fn full_name(pod: &Pod) -> String {
    qualified_name(namespace(pod), name(pod))
}

pub fn node_name(pod: &Pod) -> Option<&str> {
    pod.spec.as_ref()?.node_name.as_deref()
}

pub fn phase(pod: &Pod) -> Option<&str> {
    pod.status.as_ref()?.phase.as_deref()
}

pub fn is_being_deleted(pod: &Pod) -> bool {
    pod.metadata.deletion_timestamp.is_some()
}

pub fn is_daemon_set_pod(pod: &Pod) -> bool {
    let mut owners = pod.metadata.owner_references.iter().flatten();
    owners.any(|owner| owner.kind == "DaemonSet" && owner.controller == Some(true))
}

fn condition<'a>(pod: &'a Pod, condition_type: &str) -> Option<&'a PodCondition> {
    pod.status.as_ref()?.conditions.as_ref()?.iter().find(|condition| condition.type_ == condition_type)
}

pub fn is_ready(pod: &Pod) -> bool {
    condition(pod, "Ready").is_some_and(|ready| ready.status == "True")
}

/// Whether the pod is neither ready nor finished, or is still terminating.
pub fn is_stuck(pod: &Pod) -> bool {
    phase(pod) != Some("Succeeded") && (!is_ready(pod) || is_being_deleted(pod))
}

/// The scheduler's condition, if it found no node for the pod.
pub fn scheduling_failure(pod: &Pod) -> Option<&PodCondition> {
    condition(pod, "PodScheduled").filter(|scheduled| scheduled.status == "False")
}

/// The containers that are neither ready nor finished, with init containers first.
pub fn unready_containers(pod: &Pod) -> impl Iterator<Item = &ContainerStatus> {
    let has_succeeded =
        |container: &ContainerStatus| terminated_state(container).is_some_and(|exit| exit.exit_code == 0);
    let policy = pod.spec.as_ref().and_then(|spec| spec.restart_policy.as_deref());
    let always_restarts = policy == Some("Always");
    let init = pod.status.iter().flat_map(|status| &status.init_container_statuses).flatten();
    let init = init.filter(move |container| !has_succeeded(container));
    let main = pod.status.iter().flat_map(|status| &status.container_statuses).flatten();
    let main = main.filter(move |container| always_restarts || !has_succeeded(container));
    init.chain(main).filter(|container| !container.ready)
}

/// The container's terminated state, if it has not been restarted since.
pub fn terminated_state(container: &ContainerStatus) -> Option<&ContainerStateTerminated> {
    container.state.as_ref()?.terminated.as_ref()
}

/// Why the container is not started, such as `ImagePullBackOff`.
pub fn waiting_reason(container: &ContainerStatus) -> Option<&str> {
    container.state.as_ref()?.waiting.as_ref()?.reason.as_deref()
}
