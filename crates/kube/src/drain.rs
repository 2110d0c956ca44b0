//! Empties a node of its pods, and gives it back.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures::future::join_all;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, timeout_at};

use crate::api::pause;
use crate::object::{full_name, holds, is_being_deleted, items, name, namespace};
use crate::{Api, Kind, Refusal, Scope};

/// Tells our cordon from an operator's, even for a later run.
const OUR_CORDON: &str = "keelyard.io/cordoned";
const SHORTEST_EVICTION_PAUSE: Duration = Duration::from_millis(200);

/// Whether the kubelet of a node that is being drained can still stop its pods.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kubelet {
    /// Waits until the pods are gone.
    Alive,
    /// Only marks the pods for deletion. Those that are not ready serve no one, so no budget holds them back.
    Dead,
}

impl Api {
    /// Cordons a node and evicts its pods, other than DaemonSets' and static ones, honouring PodDisruptionBudgets.
    ///
    /// A node that does not exist is fine. After a failure the node stays cordoned.
    pub async fn drain(&self, node: &str, within: Duration, kubelet: Kubelet) -> Result<()> {
        let deadline = Instant::now() + within;
        self.cordon(node).await?;
        let on_node = Scope::all().field("spec.nodeName", node);
        let mut pods = self.list(&Kind::POD, &on_node).await?;
        pods.retain(must_leave);

        let evictions = join_all(pods.iter().map(|pod| self.evict_by(pod, deadline, kubelet))).await;
        let blocked: Vec<_> = evictions.into_iter().filter_map(Result::err).collect();
        ensure!(blocked.is_empty(), "cannot drain node {node} within {within:.0?}:\n  {}", blocked.join("\n  "));
        if kubelet == Kubelet::Dead || pods.is_empty() {
            return Ok(());
        }

        let left = deadline.saturating_duration_since(Instant::now()).max(Duration::from_secs(1));
        self.wait_for(&Kind::POD, &on_node, left, &format!("evicted pods to leave node {node}"), |current| {
            let staying = current.iter().filter(|pod| pods.iter().any(|evicted| is_same(evicted, pod)));
            let staying: Vec<_> = staying.map(full_name).collect();
            if staying.is_empty() { Ok(()) } else { Err(format!("still terminating: {}", staying.join(", "))) }
        })
        .await
    }

    /// The pods that a drain would end for good, since no controller makes them anew.
    pub async fn pods_without_controller(&self, node: &str) -> Result<Vec<String>> {
        let pods = self.list(&Kind::POD, &Scope::all().field("spec.nodeName", node)).await?;
        let is_bare = |pod: &&Value| must_leave(pod) && items(&pod["metadata"]["ownerReferences"]).is_empty();
        Ok(pods.iter().filter(is_bare).map(full_name).collect())
    }

    /// Keeps new pods off a node. An operator's cordon is left as theirs.
    pub async fn cordon(&self, node: &str) -> Result<()> {
        self.set_cordon(node, Some(true), |node| node["spec"]["unschedulable"] != true).await
    }

    /// Undoes a cordon of [`Api::cordon`] or [`Api::drain`], from this run or an earlier one, and no other.
    pub async fn uncordon(&self, node: &str) -> Result<()> {
        self.set_cordon(node, None, Self::cordoned_by_us).await
    }

    /// Whether a Node object still has a cordon that [`Api::uncordon`] would undo.
    pub fn cordoned_by_us(node: &Value) -> bool {
        node["metadata"]["annotations"][OUR_CORDON].is_string()
    }

    async fn set_cordon(&self, node: &str, cordon: Option<bool>, is_needed: fn(&Value) -> bool) -> Result<()> {
        while let Some(seen) = self.get(&Kind::NODE, "", node).await?.filter(is_needed) {
            let patch = json!({
                "metadata": {
                    "resourceVersion": seen["metadata"]["resourceVersion"],
                    "annotations": {OUR_CORDON: cordon.map(|_| "true")},
                },
                "spec": {"unschedulable": cordon},
            });
            match self.merge_patch(&Kind::NODE, "", node, &patch).await {
                Err(error) if Refusal::has_code(&error, 409) => {}
                patched => return patched.map(drop),
            }
        }
        Ok(())
    }

    /// The error names the pod, and in the server's words the budget that holds it.
    async fn evict_by(&self, pod: &Value, deadline: Instant, kubelet: Kubelet) -> Result<(), String> {
        let (api, started) = (self.with_patience(Duration::ZERO), Instant::now());
        let mut obstacle = "no answer from the API server".to_owned();
        let attempts = async {
            while let Err(error) = api.try_to_evict(pod, kubelet).await {
                obstacle = format!("{error:#}");
                sleep(pause(started).max(SHORTEST_EVICTION_PAUSE)).await;
            }
        };
        let evicted = timeout_at(deadline, attempts).await;
        evicted.map_err(|_| format!("pod {}: {obstacle}", full_name(pod)))
    }

    async fn try_to_evict(&self, pod: &Value, kubelet: Kubelet) -> Result<()> {
        let current = self.get(&Kind::POD, namespace(pod), name(pod)).await?;
        match current.filter(|current| is_same(current, pod) && !is_being_deleted(current)) {
            None => Ok(()),
            Some(pod) if kubelet == Kubelet::Dead && !holds(&pod, "Ready") => self.delete_exactly(&pod).await,
            Some(pod) => self.evict(&pod).await,
        }
    }
}

fn is_same(a: &Value, b: &Value) -> bool {
    a["metadata"]["uid"] == b["metadata"]["uid"]
}

fn must_leave(pod: &Value) -> bool {
    let is_static = pod["metadata"]["annotations"]["kubernetes.io/config.mirror"].is_string();
    let is_daemon = items(&pod["metadata"]["ownerReferences"])
        .iter()
        .any(|owner| owner["kind"] == "DaemonSet" && owner["controller"] == true);
    !is_static && !is_daemon
}
