//! Starts kubelets all at once, and restarts them one at a time.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow};
use keelyard_kube::object::holds;
use keelyard_kube::{Api, Kind, Kubelet, Scope};
use keelyard_node::phases as phase;
use keelyard_node::protocol::{Mode, Request};
use keelyard_node::services::etcd;
use serde_json::Value;

use super::run::{Node, Run, names};
use crate::record::Stage;
use crate::together;

const STOPPED: &str = "the roll stops here, and the other nodes stay as they are";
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
        let is_cordoned = |node: &Node| {
            object(node).is_some_and(|object| object["metadata"]["annotations"]["keelyard.io/cordoned"].is_string())
        };
        let mut due: Vec<_> =
            self.nodes.iter().filter(|node| !node.pending(&ALL).is_empty() || is_cordoned(node)).collect();
        if due.is_empty() {
            return Ok(());
        }
        // Or each new attempt at a bad change would break one more node.
        let is_done = |node: &&Node| object(node).is_some() && !due.iter().any(|other| other.name() == node.name());
        together(self.nodes.iter().filter(is_done).map(|node| self.await_kubelet(api, node))).await.context(STOPPED)?;

        // First whichever is down anyway, or an earlier run left half done.
        let ask = async |node: &&Node| ask_kubelet(api, node.name()).await.ok().map(|_| node.name().to_owned());
        let answering = futures::future::join_all(due.iter().map(ask)).await;
        let is_ready = |node: &Node| {
            answering.iter().flatten().any(|name| name == node.name())
                && object(node).is_some_and(|object| holds(object, "Ready"))
        };
        due.sort_by_key(|node| (is_ready(node), !is_cordoned(node), !node.is_control_plane()));
        for node in due {
            let is_outdated = object(node).is_some_and(|object| !self.runs_wanted_version(object));
            if is_outdated && is_ready(node) && live.len() > 1 {
                self.step(format!("draining {}", node.name()));
                self.drain(api, node.name(), Kubelet::Alive).await?;
            }
            self.step(format!("updating kubelet on {}", node.name()));
            // A kubelet of another version may restart all its static pods at once, etcd under the API server's feet.
            let others_serve = self.nodes.iter().any(|other| other.is_control_plane() && other.name() != node.name());
            let stands_down = is_outdated && is_ready(node) && node.is_control_plane() && others_serve;
            if stands_down {
                self.require_quorum_without(node, etcd::Change::Stop, node).await?;
                node.remote.call::<()>(&Request::StandDown).await?;
            }
            self.change(node, &ALL, Mode::Start).await?;
            if object(node).is_some() {
                self.await_kubelet(api, node).await.context(STOPPED)?;
            }
            if stands_down {
                self.carry_out(node, self.only(&[phase::API_SERVER]), Mode::Start, None).await?;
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
            while let Err(error) = ask_kubelet(api, name).await {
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
            api.wait_for(&Kind::NODE, &Scope::all().named(name), patience, &format!("node {name}"), check).await?;
            super::probes::await_fresh_statuses(api, name, patience).await;
            Ok(())
        };
        match self.goal.timeline.time(format!("wait for kubelet on {name}"), answered).await {
            Ok(()) => Ok(()),
            Err(error) => Err(with_logs(error, node).await),
        }
    }
}

async fn ask_kubelet(api: &Api, node: &str) -> Result<String> {
    api.with_retries_for(Duration::ZERO).get_raw(&format!("/api/v1/nodes/{node}/proxy/healthz")).await
}

/// Adds what the node's kubelet and runtime logged last.
pub async fn with_logs(error: anyhow::Error, node: &Node) -> anyhow::Error {
    match node.remote.call::<String>(&Request::Logs).await {
        Ok(logs) => anyhow!("{error:#}\nOn {}:\n{}", node.name(), logs.trim_end()),
        Err(_) => error,
    }
}
