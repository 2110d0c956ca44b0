//! Reboots a node, and waits for its DaemonSets' pods to start again.
//!
//! After a quick reboot the API still shows the node and its pods as ready. So the proof of the reboot is a new boot
//! id, and that of a pod's start is a new container id. Neither depends on a clock.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use keelyard_kube::{Api, ListScope, Pod, pod};
use keelyard_protocol::request::{ReadBootId, Reboot};

use super::{StepContext, lock};

/// Each attempt may be an SSH login, and sshd or a firewall may rate-limit those.
const POLL_INTERVALS: Range<Duration> = Duration::from_secs(1)..Duration::from_secs(5);
/// The requests are limited, because each one that systemd refuses restarts a control-plane node's API server and etcd.
const MAX_REBOOT_REQUESTS: usize = 3;

pub(super) async fn reboot(cx: StepContext<'_>, label: String, name: &str, boot_id: &str) -> Result<()> {
    let remote = cx.remote(name)?;
    let mut is_accepted = false;
    let mut failures = Vec::new();
    let attempt = async || {
        if remote.call(ReadBootId).await? != boot_id {
            return Ok(());
        }
        if !is_accepted && failures.len() < MAX_REBOOT_REQUESTS {
            remember_daemon_pods(cx, name).await;
            // The shutdown may cut the reply off, so an error does not show that the request has failed.
            match remote.call(Reboot { boot_id: boot_id.to_owned() }).await {
                Ok(()) => is_accepted = true,
                Err(error) => failures.push(error),
            }
        }
        match failures.last() {
            Some(error) if !is_accepted => bail!("it has not shut down: {error:#}"),
            _ => bail!("it has not shut down yet"),
        }
    };
    let timeout = cx.tools().timeout;
    let rebooted = cx.poll_every(label, timeout, POLL_INTERVALS, attempt).await;
    rebooted.with_context(|| format!("{name} has not come back from a reboot within {timeout:.0?}"))
}

/// Records the node's ready DaemonSet pods.
/// It does nothing if the API is down, as when the only control-plane node is shutting down already.
async fn remember_daemon_pods(cx: StepContext<'_>, name: &str) {
    let list = async { cx.api().await?.with_retry_timeout(Duration::ZERO).list_typed::<Pod>(&on_node(name)).await };
    if let Ok(mut pods) = list.await {
        pods.retain(|pod| pod::is_daemon_set_pod(pod) && pod::is_ready(pod));
        lock(&cx.live.round.pods_before_reboot).entry(name.to_owned()).or_insert(pods);
    }
}

pub(super) async fn await_daemon_pods(cx: StepContext<'_>, label: String, name: &str, timeout: Duration) -> Result<()> {
    let before = lock(&cx.live.round.pods_before_reboot).remove(name).unwrap_or_default();
    let what = format!("the DaemonSets' pods on {name}");
    let check = |current: &[Pod]| have_restarted(&before, current);
    cx.with_api(label, async |api: Api| api.wait_for_typed(&on_node(name), timeout, &what, check).await).await
}

fn on_node(name: &str) -> ListScope {
    ListScope::all().field("spec.nodeName", name)
}

/// A pod that has gone is not waited for.
fn have_restarted(before: &[Pod], current: &[Pod]) -> Result<(), String> {
    let is_pending = |pod: &&Pod| {
        let Some(former) = before.iter().find(|former| former.metadata.uid == pod.metadata.uid) else { return false };
        !pod::is_ready(pod) || !container_ids(pod).is_disjoint(&container_ids(former))
    };
    let pending: Vec<_> = current.iter().filter(is_pending).map(pod::full_name).collect();
    if pending.is_empty() { Ok(()) } else { Err(format!("not ready since the reboot: {}", pending.join(", "))) }
}

fn container_ids(pod: &Pod) -> BTreeSet<&str> {
    let statuses = pod.status.iter().flat_map(|status| status.container_statuses.iter().flatten());
    statuses.filter_map(|status| status.container_id.as_deref()).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn pod(uid: &str, container: &str, ready: &str) -> Pod {
        serde_json::from_value(json!({
            "metadata": {"namespace": "kube-system", "name": "agent", "uid": uid},
            "status": {
                "conditions": [{"type": "Ready", "status": ready}],
                "containerStatuses": [{"containerID": container}],
            },
        }))
        .unwrap()
    }

    #[test]
    fn a_pod_has_restarted_once_it_is_ready_in_a_new_container() {
        let check = |current| have_restarted(&[pod("a", "old", "True")], &[current]);
        assert!(check(pod("a", "old", "True")).unwrap_err().contains("kube-system/agent"));
        assert!(check(pod("a", "new", "False")).is_err());
        assert!(check(pod("a", "new", "True")).is_ok());
        assert!(check(pod("another", "new", "False")).is_ok());
    }
}
