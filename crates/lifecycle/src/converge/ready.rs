//! Ready means: every node Ready, every add-on rolled out, and cluster DNS answers on every node.

use std::time::{Duration, Instant};

use anyhow::Result;
use keelyard_addons::{Addon, Manager};
use keelyard_kube::object::{condition, holds, items, name, text};
use keelyard_kube::{Api, Kind, Scope};
use keelyard_model::node_files::paths;
use keelyard_node::phases as phase;
use keelyard_node::protocol::Request;
use keelyard_spec::Cni;
use serde_json::Value;

use super::kubelets::with_logs;
use super::run::{Node, Run};
use crate::{all_or_errors, together};

const FOR_NODES: &[&str] = &[
    phase::INSTALL,
    phase::API_PROXY,
    phase::RUNTIME,
    phase::IMAGES,
    phase::CERTS,
    phase::KUBECONFIG,
    phase::ETCD,
    phase::CONTROL_PLANE,
    phase::KUBELET_START,
    phase::REGISTER_NODE,
];
const FOR_PODS: &[&str] = &[phase::KUBE_PROXY, phase::CNI];

pub fn node_is_ready(object: &Value) -> Result<(), String> {
    let said = condition(object, "Ready").map_or("it has no status", |ready| text(&ready["message"]));
    if holds(object, "Ready") { Ok(()) } else { Err(said.to_owned()) }
}

fn has_reported(object: &Value) -> Result<(), String> {
    let is_known = !text(&object["status"]["nodeInfo"]["kubeletVersion"]).is_empty();
    if is_known { Ok(()) } else { Err("kubelet has not reported yet".to_owned()) }
}

impl Run<'_> {
    /// Whether nodes can become Ready. A network of the user's shows by writing its settings where kubelet looks.
    pub fn expects_pod_network(&self) -> bool {
        let installs_network = |object: &keelyard_model::Object| {
            let volumes = object.pod_template().map_or(&[][..], |pod| items(&pod["spec"]["volumes"]));
            volumes.iter().any(|volume| text(&volume["hostPath"]["path"]).trim_end_matches('/') == paths::CNI_CONFIG)
        };
        let brings_one =
            || self.goal.blueprint.addons(&self.site()).iter().flat_map(|addon| &addon.objects).any(installs_network);
        (self.spec().network.cni != Cni::None || self.goal.phases.has(phase::LISTED_ADDONS) && brings_one())
            && self.goal.phases.covers(FOR_PODS)
    }

    /// Returns once a new API server can store objects.
    pub async fn await_api(&self, api: &Api) -> Result<()> {
        let (impatient, began) = (api.with_retries_for(Duration::ZERO), Instant::now());
        let answered = async {
            while let Err(error) = impatient.get_raw("/api/v1/namespaces/kube-system").await {
                // The node's own account of it is the better one, so that must come first.
                if began.elapsed() > self.goal.tools.patience + Duration::from_secs(10) {
                    return Err(error.context("the Kubernetes API does not answer"));
                }
                tokio::time::sleep(Duration::from_millis(25)).await;
            }
            Ok(())
        };
        self.goal.timeline.time("wait for the API", answered).await
    }

    pub async fn await_addons(&self, api: &Api, addons: &[Addon]) -> Result<()> {
        if !self.expects_pod_network() {
            return Ok(());
        }
        self.goal
            .timeline
            .time("wait for the add-ons", Manager::new(api.clone()).wait(addons, self.goal.tools.patience))
            .await
    }

    /// Waits for all that can become ready. Gives the reason, if that is not everything.
    pub async fn await_ready(&self, api: &Api, addons: &[Addon]) -> Result<Option<String>> {
        let phases = &self.goal.phases;
        let left_out =
            || Ok(Some("Phases were left out, so keelyard did not wait until the cluster is Ready.".to_owned()));
        let is_new = |node: &Node| !node.facts().has_kubelet;
        if !phases.covers(FOR_NODES) {
            return left_out();
        }
        if self.changed_anything.get() {
            self.step("waiting for nodes, add-ons and DNS");
        }
        let live = self.await_nodes(api, has_reported).await?;
        let joined = self.await_groups(api).await?.into_iter().filter_map(|entry| entry.joined);
        let joined: Vec<_> =
            joined.map(|record| Node::new(record, &self.kit, &*self.provider)).collect::<Result<_>>()?;
        if !phases.covers(FOR_PODS) {
            return left_out();
        }
        if !(self.expects_pod_network() || live.iter().all(|object| holds(object, "Ready"))) {
            return Ok(Some(
                "The nodes have registered. With `cni: none` they are Ready once you install a pod network.".into(),
            ));
        }
        // The status of a node that has just booted is still the one from before.
        let rebooted = self.nodes.iter().filter(|node| !is_new(node) && self.survey.absent.contains(node.name()));
        together(rebooted.map(|node| self.await_kubelet(api, node))).await?;

        let silent: Vec<_> =
            self.survey.places.iter().filter(|place| self.survey.unreachable.contains_key(&place.node.name)).collect();
        if let Some(place) = silent.first() {
            self.await_nodes(api, node_is_ready).await?;
            return Ok(Some(format!("The cluster is not Ready while {} does not answer.", place.node.name)));
        }
        if !phases.has(phase::COREDNS) {
            self.await_nodes(api, node_is_ready).await?;
            self.await_addons(api, addons).await?;
            return left_out();
        }
        let manager = Manager::new(api.clone());
        let rolled_out =
            || self.goal.timeline.time("wait for the add-ons", manager.wait(addons, self.goal.tools.patience));
        let (nodes, rollouts, dns) = tokio::join!(
            self.await_nodes(api, node_is_ready),
            rolled_out(),
            together(self.nodes.iter().chain(&joined).map(|node| self.await_dns(node))),
        );
        all_or_errors([nodes.map(drop), rollouts])?;
        dns?;
        if self.before.founded && self.changed_anything.get() {
            // A controller may not have counted a new or restarted node when it was first asked.
            rolled_out().await?;
        }
        Ok(None)
    }

    async fn await_nodes(&self, api: &Api, test: fn(&Value) -> Result<(), String>) -> Result<Vec<Value>> {
        let mut first_failing = None;
        let check = |live: &[Value]| {
            let verdict = |node: &Node| {
                live.iter().find(|object| name(object) == node.name()).map_or(Err("it is not registered".into()), test)
            };
            let failing: Vec<_> = self.nodes.iter().filter_map(|node| Some((node, verdict(node).err()?))).collect();
            first_failing = failing.first().map(|(node, _)| *node);
            let reasons: Vec<_> = failing.iter().take(5).map(|(node, why)| format!("{}: {why}", node.name())).collect();
            if reasons.is_empty() { Ok(live.to_vec()) } else { Err(reasons.join("; ")) }
        };
        let all = Scope::all();
        let waited = api.wait_for(&Kind::NODE, &all, self.goal.tools.patience, "the nodes", check);
        match (self.goal.timeline.time("wait for the nodes", waited).await, first_failing) {
            (Err(error), Some(node)) => Err(with_logs(error, node).await),
            (result, _) => result,
        }
    }

    async fn await_dns(&self, node: &Node) -> Result<()> {
        let network = &self.spec().network;
        let (server, expected) = (network.dns_address(), network.api_service_address());
        let request = Request::AwaitDns { server, expected, within: self.goal.tools.patience };
        self.goal.timeline.time(format!("wait for DNS on {}", node.name()), node.remote.call(&request)).await
    }
}
