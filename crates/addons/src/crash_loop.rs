//! Distinguishes a container in a lasting crash loop from one whose dependency is still starting.
//!
//! kubelet restarts a container at once, and then after 10, 20 and 40 seconds. A crash counts only if the run began
//! after all that the container may depend on was up.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use keelyard_kube::object::{items, text};
use keelyard_kube::{Pod, pod};
use serde_json::Value;

const MIN_RESTARTS: i32 = 2;
const MIN_TIME_FAILING: Duration = Duration::from_secs(15);
/// The time for a ready pod to be added to its Service on every node.
const ENDPOINT_PROPAGATION: Duration = Duration::from_secs(2);
/// A server without a readiness probe counts as available before it listens.
const UNPROBED_STARTUP: Duration = Duration::from_secs(15);

/// A workload may depend on those of its own tier and of the tiers before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Tier {
    /// System pods on the host network, such as kube-proxy and the pod network's agent.
    HostNetwork,
    /// Other system pods, such as DNS.
    System,
    Application,
}

/// What a workload's manifest says about its place among the others.
#[derive(Clone, Copy, Debug)]
pub(crate) struct WorkloadProfile {
    pub tier: Tier,
    /// How long after its rollout others can count on it.
    warm_up: Duration,
}

impl WorkloadProfile {
    pub(crate) fn of(namespace: &str, pod_spec: &Value) -> Self {
        let is_system = namespace == "kube-system" || text(&pod_spec["priorityClassName"]).starts_with("system-");
        let tier = if !is_system {
            Tier::Application
        } else if pod_spec["hostNetwork"] == true {
            Tier::HostNetwork
        } else {
            Tier::System
        };
        let is_unprobed_server =
            |container: &Value| !items(&container["ports"]).is_empty() && container["readinessProbe"].is_null();
        let has_unprobed_server = !is_system && items(&pod_spec["containers"]).iter().any(is_unprobed_server);
        Self { tier, warm_up: if has_unprobed_server { UNPROBED_STARTUP } else { ENDPOINT_PROPAGATION } }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Health {
    /// The workload has no container that keeps exiting, and is not rolled out.
    Starting,
    Restarting(Restarts),
    /// `since` is `None` if it was rolled out before the wait began.
    RolledOut {
        since: Option<Instant>,
    },
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Restarts {
    pod_uid: Option<String>,
    count: i32,
    /// Whether the latest run has ended.
    is_down: bool,
}

impl Health {
    /// The health of a workload that is not rolled out, from the pods of its current revision.
    pub(crate) fn of(pods: &[Pod]) -> Self {
        pods.iter().find_map(restarts).map_or(Self::Starting, Self::Restarting)
    }
}

fn restarts(pod: &Pod) -> Option<Restarts> {
    // The containers of a failed pod are not restarted; its Job decides whether to try again.
    if pod::is_being_deleted(pod) || matches!(pod::phase(pod), Some("Failed" | "Succeeded")) {
        return None;
    }
    pod::unready_containers(pod).find_map(|container| {
        let is_down =
            pod::terminated_state(container).is_some() || pod::waiting_reason(container) == Some("CrashLoopBackOff");
        // A container that was restarted before and now waits for its image is not exiting.
        let has_exited = is_down || (container.restart_count > 0 && pod::waiting_reason(container).is_none());
        has_exited.then(|| Restarts { pod_uid: pod.metadata.uid.clone(), count: container.restart_count, is_down })
    })
}

/// Drops the pods that a rollout is replacing, since the change may be the very fix for their crash.
pub(crate) fn current_revision(mut pods: Vec<Pod>) -> Vec<Pod> {
    let revision = |pod: &Pod| {
        let labels = pod.metadata.labels.as_ref()?;
        labels.get("pod-template-hash").or(labels.get("controller-revision-hash")).cloned()
    };
    let newest = pods.iter().max_by_key(|pod| pod.metadata.creation_timestamp.as_ref().map(|time| time.0));
    let current = newest.and_then(revision);
    pods.retain(|pod| revision(pod) == current);
    pods
}

/// What is remembered of a pod that restarts.
struct RestartingPod {
    pod_uid: Option<String>,
    first_seen: Instant,
    /// Its restart count when its dependencies were first seen up. Only later runs count as failures.
    baseline: Option<i32>,
}

#[derive(Default)]
pub(crate) struct CrashLoopDetector {
    /// The key is the workload's position.
    restarting_pods: BTreeMap<usize, RestartingPod>,
}

impl CrashLoopDetector {
    /// Takes the same workloads in the same order each time. Returns the positions of those that will keep exiting.
    pub(crate) fn observe(&mut self, workloads: &[(WorkloadProfile, Health)], now: Instant) -> Vec<usize> {
        let mut confirmed = Vec::new();
        for (position, (profile, health)) in workloads.iter().enumerate() {
            let Health::Restarting(restarts) = health else {
                self.restarting_pods.remove(&position);
                continue;
            };
            let new = || RestartingPod { pod_uid: restarts.pod_uid.clone(), first_seen: now, baseline: None };
            let tracked = self.restarting_pods.entry(position).or_insert_with(new);
            if tracked.pod_uid != restarts.pod_uid {
                *tracked = new();
            }
            if workloads.iter().any(|(other, health)| other.tier <= profile.tier && is_coming_up(other, health, now)) {
                tracked.baseline = None;
                continue;
            }
            if !restarts.is_down {
                continue;
            }
            let baseline = *tracked.baseline.get_or_insert(restarts.count);
            let has_failed_again = restarts.count > baseline;
            if has_failed_again && restarts.count >= MIN_RESTARTS && now >= tracked.first_seen + MIN_TIME_FAILING {
                confirmed.push(position);
            }
        }
        // A dependency that is waiting out its own backoff may yet come up.
        let undecided = self.restarting_pods.keys().filter(|position| !confirmed.contains(position));
        if let Some(lowest) = undecided.map(|position| workloads[*position].0.tier).min() {
            confirmed.retain(|position| workloads[*position].0.tier < lowest);
        }
        confirmed
    }
}

fn is_coming_up(profile: &WorkloadProfile, health: &Health, now: Instant) -> bool {
    match health {
        Health::Starting => true,
        Health::Restarting(_) => false,
        Health::RolledOut { since } => since.is_some_and(|since| now < since + profile.warm_up),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// A container that exits at once, and that kubelet first started at second zero.
    fn crashing(second: u64) -> Health {
        let count = [1, 12, 33, 74, 155].iter().filter(|restart| **restart <= second).count() as i32;
        Health::Restarting(Restarts { pod_uid: None, count, is_down: true })
    }

    fn application() -> WorkloadProfile {
        WorkloadProfile::of("shop", &json!({}))
    }

    /// The second at which the wait ends, and the workloads that end it.
    fn first_detection(
        workloads: impl Fn(Instant, u64) -> Vec<(WorkloadProfile, Health)>,
    ) -> Option<(u64, Vec<usize>)> {
        let start = Instant::now();
        let mut detector = CrashLoopDetector::default();
        (2..120).step_by(2).find_map(|second| {
            let confirmed = detector.observe(&workloads(start, second), start + Duration::from_secs(second));
            (!confirmed.is_empty()).then_some((second, confirmed))
        })
    }

    fn up_at(ready: u64, start: Instant, second: u64) -> Health {
        if second < ready {
            return Health::Starting;
        }
        Health::RolledOut { since: Some(start + Duration::from_secs(ready)) }
    }

    #[test]
    fn a_crash_loop_with_no_pending_dependency_ends_the_wait_soon() {
        assert_eq!(first_detection(|_, second| vec![(application(), crashing(second))]), Some((18, vec![0])));
    }

    #[test]
    fn only_a_run_that_began_after_the_database_was_up_counts() {
        let beside = |database: WorkloadProfile, ready| {
            first_detection(|start, second| {
                vec![(application(), crashing(second)), (database, up_at(ready, start, second))]
            })
        };
        assert_eq!(beside(application(), 40), Some((74, vec![0])));
        assert_eq!(beside(application(), 3), Some((18, vec![0])));
        let unprobed = WorkloadProfile::of("shop", &json!({"containers": [{"ports": [{"containerPort": 5432}]}]}));
        assert_eq!(beside(unprobed, 3), Some((34, vec![0])));
    }

    #[test]
    fn a_crashing_pod_network_is_detected_while_other_pods_wait_for_it() {
        let network = WorkloadProfile::of("kube-system", &json!({"hostNetwork": true}));
        let dns = WorkloadProfile::of("kube-system", &json!({}));
        assert_eq!(
            first_detection(|_, second| vec![(dns, Health::Starting), (network, crashing(second))]),
            Some((18, vec![1]))
        );
        assert_eq!(first_detection(|_, second| vec![(network, Health::Starting), (dns, crashing(second))]), None);
    }

    #[test]
    fn crashes_from_before_the_wait_do_not_count_and_delay_detection_in_dependants() {
        let backing_off = Health::Restarting(Restarts { pod_uid: None, count: 9, is_down: true });
        assert_eq!(
            first_detection(|_, second| vec![(application(), backing_off.clone()), (application(), crashing(second))]),
            None
        );
    }

    #[test]
    fn a_crashing_pod_that_is_being_replaced_is_not_blamed() {
        let pod = |revision: &str, created: &str, waiting: &str| -> Pod {
            let metadata = json!({"labels": {"pod-template-hash": revision}, "creationTimestamp": created});
            let status = json!({"containerStatuses": [{"state": {"waiting": {"reason": waiting}}}]});
            serde_json::from_value(json!({"metadata": metadata, "status": status})).unwrap()
        };
        let old = pod("a", "2026-01-01T00:00:00Z", "CrashLoopBackOff");
        let new = pod("b", "2026-01-01T00:01:00Z", "ContainerCreating");
        assert_ne!(Health::of(&current_revision(vec![old.clone()])), Health::Starting);
        assert_eq!(Health::of(&current_revision(vec![old, new])), Health::Starting);
    }
}
