//! The connection that steps use, and the steps that change Nodes.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use keelyard_engine::{Action, Change};
use keelyard_kube::{Api, Kind, KubeletState, Lease, ListScope, Node, StatusError};
use serde_json::{Value, json};

use super::{StepContext, lock};
use crate::access::ApiConnection;
use crate::planner::node_object_change;
use crate::run_all;

/// A write to a Node can conflict, because kubelet and the controllers write to it too.
const MAX_CONFLICTS: usize = 20;
/// The wait is bounded, because an old lease is never renewed if leader election is disabled.
const LEADER_ELECTION_TIMEOUT: Duration = Duration::from_secs(45);

impl StepContext<'_> {
    /// Returns a client that retries transient errors until the user's timeout.
    pub(super) async fn api(&self) -> Result<Api> {
        let live = self.live;
        let connect = async || {
            let first = self.snapshot.first_control_plane().context("no control-plane node answers")?;
            let machine = live.provider()?.machine(&first.record.place)?;
            let keys = live.keys.get()?;
            // A new API server accepts keelyard's requests some time before the proxy considers it ready.
            if self.snapshot.stored.initialized {
                ApiConnection::open(&*machine, &keys).await
            } else {
                ApiConnection::direct(&*machine, &keys).await
            }
        };
        Ok(live.round.for_steps.get_or_try_init(connect).await?.with_retry_timeout(self.tools().timeout))
    }

    /// Times the work, and shows the reason of each wait within it.
    pub(super) async fn with_api<T>(
        &self,
        name: impl Into<String>,
        work: impl AsyncFnOnce(Api) -> Result<T>,
    ) -> Result<T> {
        let timed = self.live.timeline.begin(name.into());
        let activity = timed.activity.clone();
        work(self.api().await?.reporting_to(Arc::new(move |reason| activity.waiting_for(reason)))).await
    }
}

pub(super) async fn sync_nodes(cx: StepContext<'_>, names: &[String]) -> Result<Vec<Change>> {
    let sync_all = async |api: Api| run_all(names.iter().map(|name| sync_node(cx, &api, name))).await;
    Ok(cx.with_api("register the nodes", sync_all).await?.into_iter().flatten().collect())
}

async fn sync_node(cx: StepContext<'_>, api: &Api, name: &str) -> Result<Option<Change>> {
    let node = cx.node(name)?;
    let cri_socket = lock(&cx.live.round.cri_sockets).get(name).cloned();
    let mut conflicts = 0;
    loop {
        let live = api.get_typed::<Node>("", name).await?;
        let planned = node_object_change(cx.live.desired, node, cri_socket.as_deref(), live.as_ref());
        // Other steps have run by now, so the error must no longer be a `Refused`.
        let Some((change, wanted)) = planned.map_err(|error| anyhow::anyhow!("{error:#}"))? else { return Ok(None) };
        let written = match &live {
            Some(live) if change.action == Action::Update => {
                api.merge_patch(&Kind::NODE, "", name, &patch(live, &wanted)).await
            }
            Some(live) => {
                api.delete_if_same_uid(&serde_json::to_value(live)?).await?;
                api.create(&serde_json::to_value(wanted)?).await
            }
            None => api.create(&serde_json::to_value(wanted)?).await,
        };
        match written {
            Err(error) if conflicts < MAX_CONFLICTS && StatusError::has_code(&error, 409) => conflicts += 1,
            written => return written.map(|_| Some(change)),
        }
    }
}

/// Builds a JSON merge patch, in which a label that must be removed is null.
fn patch(live: &Node, wanted: &Node) -> Value {
    let present = live.metadata.labels.iter().flatten().map(|(key, _)| (key.clone(), Value::Null));
    let kept = wanted.metadata.labels.iter().flatten().map(|(key, value)| (key.clone(), json!(value)));
    let labels: serde_json::Map<_, _> = present.chain(kept).collect();
    let mut patch = json!({
        "metadata": {"resourceVersion": live.metadata.resource_version, "labels": labels, "annotations": wanted.metadata.annotations},
        "spec": {"taints": wanted.spec.as_ref().and_then(|spec| spec.taints.as_ref())},
    });
    if let (None, Some(range)) = (keelyard_kube::node::pod_cidr(live), keelyard_kube::node::pod_cidr(wanted)) {
        patch["spec"]["podCIDR"] = json!(range);
        patch["spec"]["podCIDRs"] = json!([range]);
    }
    patch
}

pub(super) async fn drain(cx: StepContext<'_>, node: &str, is_kubelet_alive: bool) -> Result<()> {
    let drain = async |api: Api| {
        // A node that has become Ready since the snapshot may run pods by now.
        let was_ready = cx.snapshot.node_object(node).is_some_and(keelyard_kube::node::is_ready);
        let is_ready = api.get_typed("", node).await?.as_ref().is_some_and(keelyard_kube::node::is_ready);
        let is_kubelet_alive = is_kubelet_alive || is_ready && !was_ready;
        if is_kubelet_alive {
            await_controllers(&api).await;
        }
        let lost = api.pods_without_controller(node).await?;
        if !lost.is_empty() {
            cx.tools().warn(format!(
                "these pods on {node} have no controller, and will not be recreated: {}",
                lost.join(", ")
            ));
        }
        let kubelet = if is_kubelet_alive { KubeletState::Alive } else { KubeletState::Dead };
        api.drain(node, cx.tools().timeout, kubelet).await
    };
    cx.with_api(format!("drain {node}"), drain).await
}

/// After a restart the controller-manager has no leader for some 15 seconds, and Services would go on calling evicted
/// pods. Two renewals of its lease show a leader that has had time to start its controllers.
async fn await_controllers(api: &Api) {
    let scope = ListScope::namespace("kube-system").named("kube-controller-manager");
    let mut renewals = BTreeSet::new();
    let has_leader = |leases: &[Lease]| {
        renewals.extend(leases.iter().filter_map(|lease| Some(lease.spec.as_ref()?.renew_time.as_ref()?.0)));
        if leases.is_empty() || renewals.len() > 2 {
            Ok(())
        } else {
            Err("the controller-manager has no stable leader".to_owned())
        }
    };
    let _ = api.wait_for_typed(&scope, LEADER_ELECTION_TIMEOUT, "a leader", has_leader).await;
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_removes_the_labels_that_go_and_fails_if_the_node_has_changed() {
        let node = |labels: Value| {
            serde_json::from_value(json!({"metadata": {"resourceVersion": "7", "labels": labels}})).unwrap()
        };
        let sent = patch(&node(json!({"old": "x", "tier": "db"})), &node(json!({"tier": "web"})));
        assert_eq!(sent["metadata"]["labels"], json!({"old": null, "tier": "web"}));
        assert_eq!(sent["metadata"]["resourceVersion"], "7");
    }
}
