//! Cordons, drains and uncordons nodes.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, timeout_at};

use crate::api::retry_poller;
use crate::node::{CORDON_ANNOTATION, is_cordoned, is_cordoned_by_keelyard};
use crate::pod::{full_name, is_being_deleted, is_daemon_set_pod, is_ready, name, namespace};
use crate::{Api, Kind, ListScope, Node, Pod, StatusError};

const MIN_EVICTION_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Whether the kubelet of a node that is being drained can still stop its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum KubeletState {
    /// The drain waits until the pods are gone.
    Alive,
    /// The drain only marks the pods for deletion. Pods that are not ready serve no traffic, so they are deleted
    /// regardless of their PodDisruptionBudgets.
    Dead,
}

impl Api {
    /// Cordons a node and evicts its pods, except for DaemonSet pods and static pods. PodDisruptionBudgets are
    /// honoured.
    ///
    /// A node that does not exist is not an error. After a failure, the node stays cordoned.
    pub async fn drain(&self, node: &str, timeout: Duration, kubelet: KubeletState) -> Result<()> {
        let deadline = Instant::now() + timeout;
        self.cordon(node).await?;
        let on_node = ListScope::all().field("spec.nodeName", node);
        let mut pods = self.list_typed::<Pod>(&on_node).await?;
        pods.retain(needs_eviction);

        let evictions = join_all(pods.iter().map(|pod| self.evict_before(pod, deadline, kubelet))).await;
        let blocked: Vec<_> = evictions.into_iter().filter_map(Result::err).collect();
        ensure!(blocked.is_empty(), "cannot drain node {node} within {timeout:.0?}:\n  {}", blocked.join("\n  "));
        if kubelet == KubeletState::Dead || pods.is_empty() {
            return Ok(());
        }

        let remaining = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        self.wait_for_typed(&on_node, remaining, &format!("evicted pods to leave node {node}"), |current: &[Pod]| {
            let terminating = current.iter().filter(|pod| pods.iter().any(|evicted| has_same_uid(evicted, pod)));
            let terminating: Vec<_> = terminating.map(full_name).collect();
            if terminating.is_empty() { Ok(()) } else { Err(format!("still terminating: {}", terminating.join(", "))) }
        })
        .await
    }

    /// The pods that a drain would delete permanently, since no controller recreates them.
    pub async fn pods_without_controller(&self, node: &str) -> Result<Vec<String>> {
        let pods = self.list_typed::<Pod>(&ListScope::all().field("spec.nodeName", node)).await?;
        let is_unmanaged =
            |pod: &&Pod| needs_eviction(pod) && pod.metadata.owner_references.as_ref().is_none_or(Vec::is_empty);
        Ok(pods.iter().filter(is_unmanaged).map(full_name).collect())
    }

    /// Marks a node as unschedulable. A node that an operator has cordoned is left alone, so that keelyard does not
    /// uncordon it later.
    pub async fn cordon(&self, node: &str) -> Result<()> {
        self.patch_node_if(node, &cordon_patch(Some(true)), |node| !is_cordoned(node)).await
    }

    /// Undoes a cordon by [`Api::cordon`] or [`Api::drain`], from this run or an earlier one. An operator's cordon
    /// stays.
    pub async fn uncordon(&self, node: &str) -> Result<()> {
        self.patch_node_if(node, &cordon_patch(None), is_cordoned_by_keelyard).await
    }

    /// Patches a Node if `is_needed` says so, and checks again after a conflict. A missing Node is not an error.
    pub(crate) async fn patch_node_if(&self, node: &str, patch: &Value, is_needed: fn(&Node) -> bool) -> Result<()> {
        while let Some(current) = self.get_typed::<Node>("", node).await?.filter(is_needed) {
            let mut patch = patch.clone();
            patch["metadata"]["resourceVersion"] = json!(current.metadata.resource_version);
            match self.merge_patch(&Kind::NODE, "", node, &patch).await {
                Err(error) if StatusError::has_code(&error, 409) => {}
                patched => return patched.map(drop),
            }
        }
        Ok(())
    }

    /// Retries an eviction until the deadline. The error names the pod, and quotes the server on what blocks it.
    async fn evict_before(&self, pod: &Pod, deadline: Instant, kubelet: KubeletState) -> Result<(), String> {
        // A PodDisruptionBudget blocks with status 429, so only this loop retries, until the drain's deadline.
        let api = self.with_retry_timeout(Duration::ZERO);
        let mut poller = retry_poller(MIN_EVICTION_RETRY_DELAY);
        let waiting = self.waiting();
        let mut last_error = format!("pod {}: no answer from the API server", full_name(pod));
        let attempts = async {
            while let Err(error) = api.try_to_evict(pod, kubelet).await {
                last_error = format!("pod {}: {error:#}", full_name(pod));
                waiting.report(&last_error);
                poller.wait().await;
            }
        };
        let evicted = timeout_at(deadline, attempts).await;
        evicted.map_err(|_| last_error)
    }

    async fn try_to_evict(&self, pod: &Pod, kubelet: KubeletState) -> Result<()> {
        let current = self.get_typed::<Pod>(namespace(pod), name(pod)).await?;
        match current.filter(|current| has_same_uid(current, pod) && !is_being_deleted(current)) {
            None => Ok(()),
            Some(pod) if kubelet == KubeletState::Dead && !is_ready(&pod) => {
                self.delete_by_uid(&Kind::POD, namespace(&pod), name(&pod), pod.metadata.uid.as_deref()).await
            }
            Some(pod) => self.evict(&pod).await,
        }
    }
}

fn cordon_patch(cordon: Option<bool>) -> Value {
    json!({
        "metadata": {"annotations": {CORDON_ANNOTATION: cordon.map(|_| "true")}},
        "spec": {"unschedulable": cordon},
    })
}

fn has_same_uid(a: &Pod, b: &Pod) -> bool {
    a.metadata.uid == b.metadata.uid
}

fn needs_eviction(pod: &Pod) -> bool {
    let annotations = pod.metadata.annotations.as_ref();
    let is_static = annotations.is_some_and(|annotations| annotations.contains_key("kubernetes.io/config.mirror"));
    !is_static && !is_daemon_set_pod(pod)
}
