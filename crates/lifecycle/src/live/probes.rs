//! Waits for readiness probes after a kubelet's restart.
//! A new kubelet first reports each pod as ready, then as unready, and only then as its probes say.

use std::time::Duration;

use anyhow::Result;
use keelyard_kube::k8s_openapi::api::core::v1::Container;
use keelyard_kube::{Api, ListScope, Pod, pod};
use keelyard_poll::Poller;

/// Waiting for slower probes would hold up each node of a roll.
const MAX_PERIOD_SECONDS: i32 = 2;
/// By the second probe, the result of the first has had one period to reach the API.
const PROBES_NEEDED: f64 = 2.0;
const MAX_WAIT: Duration = Duration::from_secs(20);

/// Returns once the statuses of the node's pods come from the new kubelet, whether or not the pods are ready.
pub async fn await_fresh_statuses(api: &Api, node: &str, timeout: Duration) {
    let mut poller = Poller::every(Duration::from_millis(250)).with_timeout(timeout.min(MAX_WAIT));
    while !poller.has_timed_out() && !are_fresh(api, node).await.unwrap_or(false) {
        poller.wait().await;
    }
}

async fn are_fresh(api: &Api, node: &str) -> Result<bool> {
    let api = api.with_retry_timeout(Duration::ZERO);
    let pods = api.list_typed::<Pod>(&ListScope::all().field("spec.nodeName", node)).await?;
    let metrics = api.get_raw(&format!("/api/v1/nodes/{node}/proxy/metrics/probes")).await?;
    Ok(pods.iter().all(|pod| is_probed(pod, &metrics)))
}

fn is_probed(pod: &Pod, metrics: &str) -> bool {
    let is_started = |container: &Container| {
        let mut statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
        statuses.any(|status| status.name == container.name && status.started == Some(true))
    };
    let is_quick = |container: &Container| {
        let period = container.readiness_probe.as_ref().and_then(|probe| probe.period_seconds);
        period.is_some_and(|period| period <= MAX_PERIOD_SECONDS)
    };
    let containers = pod.spec.iter().flat_map(|spec| &spec.containers);
    let mut awaited = containers.filter(|one| is_quick(one) && is_started(one));
    pod::is_being_deleted(pod) || awaited.all(|container| readiness_probes(pod, container, metrics) >= PROBES_NEEDED)
}

fn readiness_probes(pod: &Pod, container: &Container, metrics: &str) -> f64 {
    let labels = [
        format!("namespace=\"{}\"", pod::namespace(pod)),
        format!("pod=\"{}\"", pod::name(pod)),
        format!("container=\"{}\"", container.name),
        "probe_type=\"Readiness\"".to_owned(),
    ];
    let counts = metrics.lines().filter(|line| line.starts_with("prober_probe_total{"));
    let own = counts.filter(|line| labels.iter().all(|label| line.contains(label)));
    own.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_running_containers_with_quick_probes_are_awaited() {
        let pod = |period: u32, started: bool| {
            serde_json::from_value::<Pod>(json!({
                "metadata": {"namespace": "n", "name": "p"},
                "spec": {"containers": [{"name": "c", "readinessProbe": {"periodSeconds": period}}]},
                "status": {"containerStatuses": [{"name": "c", "started": started}]},
            }))
            .unwrap()
        };
        let once = |kind: &str, result: &str| {
            format!(
                "prober_probe_total{{container=\"c\",namespace=\"n\",pod=\"p\",probe_type=\"{kind}\",result=\"{result}\"}} 1\n"
            )
        };
        assert!(!is_probed(&pod(1, true), &(once("Readiness", "successful") + &once("Liveness", "successful"))));
        assert!(is_probed(&pod(1, true), &(once("Readiness", "successful") + &once("Readiness", "failed"))));
        assert!(is_probed(&pod(10, true), "") && is_probed(&pod(1, false), ""));
    }
}
