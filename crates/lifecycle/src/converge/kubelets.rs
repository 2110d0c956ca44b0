//! Starts kubelets all at once, and restarts them one at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use keelyard_kube::object::holds;
use keelyard_kube::{Api, Kind, Kubelet, Scope};
use keelyard_node::phases as phase;
use keelyard_node::protocol::{Mode, Request};
use serde_json::Value;

use super::run::{Node, Run, names};
use crate::record::Stage;
use crate::together;

const DISTURBING: [&str; 2] = [phase::RUNTIME, phase::KUBELET_START];
const ALL: [&str; 6] =
    [phase::RUNTIME, phase::CERTS, phase::KUBECONFIG, phase::KUBELET_START, phase::ANNOTATE_CRI_SOCKET, phase::BACKUPS];

impl Run<'_> {
    /// Changes the nodes on which that interrupts nothing.
    pub async fn start_kubelets(&self) -> Result<()> {
        let is_calm = |node: &&Node| node.record.stage == Stage::Joining || !node.is_disturbed_by(&DISTURBING);
        let calm: Vec<_> = self.nodes.iter().filter(is_calm).filter(|node| !node.pending(&ALL).is_empty()).collect();
        if !calm.is_empty() {
            self.step(format!("setting up {}", names(calm.iter().copied())));
        }
        together(calm.into_iter().map(|node| self.change(node, &ALL, Mode::Start))).await.map(drop)
    }

    /// A node that does not come back healthy stops the roll.
    pub async fn roll_kubelets(&self, api: &Api) -> Result<()> {
        let live = api.list(&Kind::NODE, &Scope::all()).await?;
        let object = |node: &Node| live.iter().find(|object| object["metadata"]["name"] == node.name());
        let is_cordoned = |node: &Node| object(node).is_some_and(Api::cordoned_by_us);
        let mut due: Vec<_> =
            self.nodes.iter().filter(|node| !node.pending(&ALL).is_empty() || is_cordoned(node)).collect();
        // First whichever an earlier run left half done, or is down anyway.
        let is_ready = |node: &Node| object(node).is_some_and(|object| holds(object, "Ready"));
        due.sort_by_key(|node| (!is_cordoned(node), is_ready(node), !node.is_control_plane()));
        for node in due {
            let is_outdated = object(node).is_some_and(|object| !self.runs_wanted_version(object));
            if is_outdated && is_ready(node) && live.len() > 1 {
                self.step(format!("draining {}", node.name()));
                let drained = api.drain(node.name(), self.goal.tools.patience, Kubelet::Alive);
                self.goal.timeline.time(format!("drain {}", node.name()), drained).await?;
            }
            self.step(format!("updating kubelet on {}", node.name()));
            self.change(node, &ALL, Mode::Start).await?;
            if object(node).is_some() {
                self.await_kubelet(api, node)
                    .await
                    .context("the roll stops here, and the other nodes stay as they are")?;
            }
            if node.is_control_plane() {
                self.await_control_plane(node).await?;
            }
            api.uncordon(node.name()).await?;
            self.changed_anything.set(true);
        }
        Ok(())
    }

    fn runs_wanted_version(&self, object: &Value) -> bool {
        crate::status::kubelet_version(object) == self.spec().kubernetes.version.to_string()
    }

    /// A Node's status may be a former kubelet's. An answer through the API server is this one's, and shows that each
    /// accepts the other's certificates.
    pub async fn await_kubelet(&self, api: &Api, node: &Node) -> Result<()> {
        let (name, patience, began) = (node.name(), self.goal.tools.patience, Instant::now());
        let answered = async {
            let (impatient, path) = (api.with_patience(Duration::ZERO), format!("/api/v1/nodes/{name}/proxy/healthz"));
            while let Err(error) = impatient.get_raw(&path).await {
                if began.elapsed() > patience {
                    return Err(error.context(format!("kubelet on {name} does not answer after {patience:.0?}")));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
            let must_be_ready = self.expects_pod_network();
            let check = |found: &[Value]| match found.first() {
                Some(object) if self.goal.phases.has(phase::KUBELET_START) && !self.runs_wanted_version(object) => {
                    Err("it reports another version".to_owned())
                }
                Some(object) if must_be_ready => super::ready::node_is_ready(object),
                _ => Ok(()),
            };
            api.wait_for(&Kind::NODE, &Scope::all().named(name), patience, &format!("node {name}"), check).await
        };
        match self.goal.timeline.time(format!("kubelet on {name}"), answered).await {
            Ok(()) => Ok(()),
            Err(error) => Err(with_logs(error, node).await),
        }
    }
}

/// Adds what the node's kubelet and runtime logged last.
pub async fn with_logs(error: anyhow::Error, node: &Node) -> anyhow::Error {
    match node.remote.call::<String>(&Request::Logs).await {
        Ok(logs) => anyhow!("{error:#}\nOn {}:\n{}", node.name(), logs.trim_end()),
        Err(_) => error,
    }
}
