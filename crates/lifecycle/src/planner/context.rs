//! The planner's inputs, and the queries on them that several of its modules share.

use std::collections::BTreeSet;

use anyhow::{Context as _, Result};
use jiff::{SignedDuration, Timestamp};
use keelyard_kube::node;
use keelyard_protocol::{PhaseLayer, PhaseSelection};
use keelyard_spec::{NodeAgent, Spec};

use crate::intent::{Desired, Intent};
use crate::plan::{OnFailure, RunProgress};
use crate::record::{ClusterRecord, NodeStage};
use crate::snapshot::{MachineState, NodeAction, NodeSnapshot, ObjectChanges, Snapshot};
use crate::step::{Step, WaitCondition};

/// A Node that has been NotReady for less than this may only be starting.
const STARTUP_GRACE_PERIOD: SignedDuration = SignedDuration::from_mins(2);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum UpgradeState {
    NotUpgrading,
    /// The spec has a new version, which no API server has been given yet.
    Starting,
    InProgress,
}

impl UpgradeState {
    pub fn of(desired: &Desired, record: &ClusterRecord) -> Self {
        if record.initialized && desired.spec.kubernetes.version != record.spec.kubernetes.version {
            Self::Starting
        } else if record.upgrade.is_some() {
            Self::InProgress
        } else {
            Self::NotUpgrading
        }
    }
}

pub struct PlanContext<'a> {
    pub desired: &'a Desired,
    pub snapshot: &'a Snapshot,
    pub intent: &'a Intent,
    pub progress: &'a RunProgress,
    pub upgrade_state: UpgradeState,
    /// The nodes that are kept, and that this command works on.
    pub active: Vec<&'a NodeSnapshot>,
    /// The nodes that are kept, and that this command skips, each with the reason.
    pub skipped_nodes: Vec<(&'a NodeSnapshot, String)>,
    pub started: BTreeSet<&'a str>,
    pub repaired: BTreeSet<&'a str>,
    has_a_ready_node: bool,
    pub now: Timestamp,
}

impl<'a> PlanContext<'a> {
    pub fn new(
        desired: &'a Desired,
        snapshot: &'a Snapshot,
        intent: &'a Intent,
        progress: &'a RunProgress,
        now: Timestamp,
    ) -> Self {
        let mut cx = Self {
            desired,
            snapshot,
            intent,
            progress,
            upgrade_state: UpgradeState::of(desired, &snapshot.target),
            active: Vec::new(),
            skipped_nodes: Vec::new(),
            started: progress.recently_started(),
            repaired: progress.recently_repaired(),
            has_a_ready_node: snapshot.api.iter().flat_map(|api| api.nodes.values()).any(node::is_ready),
            now,
        };
        for node in snapshot.nodes.iter().filter(|node| node.action == NodeAction::Keep) {
            match cx.skip_reason(node) {
                Some(reason) => cx.skipped_nodes.push((node, reason)),
                None => cx.active.push(node),
            }
        }
        cx
    }

    pub fn spec(&self) -> &'a Spec {
        &self.desired.spec
    }

    /// The command's phases in these layers.
    pub fn layers(&self, layers: &[PhaseLayer]) -> PhaseSelection {
        self.desired.phases.in_layers(layers)
    }

    pub fn nodes_with_action(&self, action: NodeAction) -> impl Iterator<Item = &'a NodeSnapshot> + use<'a> {
        self.snapshot.nodes.iter().filter(move |node| node.action == action)
    }

    pub fn active_control_plane(&self) -> impl Iterator<Item = &'a NodeSnapshot> {
        self.active.iter().copied().filter(|node| node.is_control_plane())
    }

    pub fn first_control_plane(&self) -> Result<&'a NodeSnapshot> {
        self.snapshot.first_control_plane().context("the cluster has no control-plane node that stays")
    }

    /// `None` if the API does not answer, or the objects could not be compared.
    pub fn object_changes(&self) -> Option<&'a ObjectChanges> {
        self.snapshot.api.as_ref()?.objects.as_ref().ok()
    }

    /// The wait for an agent that is a service. The waits for add-ons and pods cover a DaemonSet.
    pub fn await_agent(&self, node: &NodeSnapshot) -> Option<Step> {
        let is_service = self.spec().node_agent == NodeAgent::Service;
        is_service.then(|| WaitCondition::Agent { node: node.name().to_owned() }.awaited())
    }

    /// Whether the command may restart components on healthy nodes.
    pub fn rolls(&self) -> bool {
        self.intent.applies_spec() || self.intent.rotates()
    }

    /// Whether a drain would leave the pods another node to go to.
    pub fn has_several_nodes(&self) -> bool {
        self.snapshot.nodes.len() + self.snapshot.target.unmanaged_nodes.len() > 1
    }

    fn starts_machines(&self) -> bool {
        match self.intent {
            Intent::Reboot(_) => false,
            // On a cloud, starting a machine also converges every other resource, which a rotation must not do.
            intent => !(intent.rotates() && self.snapshot.machines.kind.is_cloud()),
        }
    }

    fn sets_up(&self, joining: &NodeSnapshot) -> bool {
        match self.intent {
            Intent::Replace(name) => joining.name() == name || joining.is_control_plane(),
            Intent::Recover => joining.is_control_plane(),
            Intent::Reboot(_) => false,
            intent => !intent.rotates(),
        }
    }

    fn skip_reason(&self, node: &NodeSnapshot) -> Option<String> {
        let name = node.name();
        match &node.machine {
            MachineState::Unreachable(cause) => return Some(format!("{name} does not answer: {cause}")),
            MachineState::InspectionFailed(cause) => return Some(format!("{name} cannot be inspected: {cause}")),
            MachineState::Absent if !self.starts_machines() => return Some(format!("{name} is not running")),
            MachineState::Absent | MachineState::Inspected(_) => {}
        }
        if node.record.stage == NodeStage::Joining && !self.sets_up(node) {
            return Some(format!("{name} has not joined yet"));
        }
        let is_beyond_repair = self.repaired.contains(name) && self.is_down(node) && self.can_do_without(node);
        is_beyond_repair.then(|| format!("{name} was down before, and has not come back"))
    }

    /// Whether a node that has been set up does not work.
    pub fn is_down(&self, node: &NodeSnapshot) -> bool {
        let Some(facts) = node.facts() else { return false };
        if node.record.stage != NodeStage::Joined || !facts.has_kubelet {
            return false;
        }
        if node.is_control_plane() {
            return self.is_etcd_member(node) && !(facts.kubelet_healthy && facts.control_plane_ready);
        }
        !facts.kubelet_healthy || !self.started.contains(node.name()) && self.has_failed_in_the_api(node)
    }

    fn has_failed_in_the_api(&self, worker: &NodeSnapshot) -> bool {
        let Some(object) = self.snapshot.node_object(worker.name()) else { return false };
        if node::is_ready(object) {
            return false;
        }
        let conditions = object.status.iter().flat_map(|status| status.conditions.iter().flatten());
        let since = conditions.filter(|one| one.type_ == "Ready").find_map(|one| one.last_transition_time.as_ref());
        let has_lasted = since.is_some_and(|since| self.now.duration_since(since.0) > STARTUP_GRACE_PERIOD);
        // A problem that affects every node, or that an add-on may be about to fix, is not this node's own failure.
        let addons_are_current = self.object_changes().is_some_and(|objects| objects.addons.is_empty());
        node::is_ready_unknown(object) || has_lasted && self.has_a_ready_node && addons_are_current
    }

    /// Whether the command installs no pod network, and the nodes do not show that they have one.
    pub fn lacks_pod_network(&self) -> bool {
        let is_ready = |one: &&NodeSnapshot| self.snapshot.node_object(one.name()).is_some_and(node::is_ready);
        !self.desired.has_pod_network && !self.active.iter().all(is_ready)
    }

    /// Whether the command may continue if this node stays down.
    pub fn can_do_without(&self, node: &NodeSnapshot) -> bool {
        // If the last roll broke this node, each retry would otherwise break one more.
        if self.has_unfinished_restart(node) {
            return false;
        }
        if !node.is_control_plane() {
            return true;
        }
        let members = || self.snapshot.control_plane().filter(|other| other.record.stage == NodeStage::Joined);
        let is_healthy = |other: &&NodeSnapshot| other.facts().is_some_and(|facts| facts.control_plane_ready);
        let healthy_others = members().filter(|other| other.name() != node.name()).filter(is_healthy).count();
        healthy_others > members().count() / 2
    }

    /// Whether an earlier roll restarted this node, and did not see it healthy again.
    pub fn has_unfinished_restart(&self, node: &NodeSnapshot) -> bool {
        self.snapshot.target.restarting.contains(node.name())
    }

    /// A node that was down before the command, or that is being removed, must not block the others.
    pub fn on_failure_of(&self, node: &NodeSnapshot) -> OnFailure {
        let is_going = node.action != NodeAction::Keep;
        if is_going || self.is_down(node) && self.can_do_without(node) {
            OnFailure::Warn(format!("keelyard continues without {}", node.name()))
        } else {
            OnFailure::Stop
        }
    }

    /// The control-plane nodes whose API server is older than the spec's version, or may be.
    pub fn outdated_api_servers(&self) -> impl Iterator<Item = &'a NodeSnapshot> {
        let is_outdated = |node: &&NodeSnapshot| match node.facts() {
            Some(facts) => facts.api_server_version.is_some_and(|version| version < self.spec().kubernetes.version),
            None => self.upgrade_state != UpgradeState::NotUpgrading,
        };
        self.snapshot.control_plane().filter(|node| node.record.stage == NodeStage::Joined).filter(is_outdated)
    }

    /// No kubelet may be newer than an API server.
    /// Returns a message that names a server which the command cannot upgrade.
    pub fn why_kubelets_must_wait(&self) -> Option<String> {
        let is_upgraded_now = |node: &NodeSnapshot| {
            self.intent.applies_spec() && self.active_control_plane().any(|active| active.name() == node.name())
        };
        let is_removed_now = |node: &NodeSnapshot| match node.action {
            NodeAction::Keep => false,
            NodeAction::Rebuild | NodeAction::Remove | NodeAction::Terminate => {
                self.intent.applies_spec() || self.intent.replaces(node.name())
            }
        };
        if self.upgrade_state == UpgradeState::NotUpgrading || self.layers(&[PhaseLayer::Kubelet]).is_empty() {
            return None;
        }
        let outdated = self.outdated_api_servers().find(|node| !is_upgraded_now(node) && !is_removed_now(node))?;
        let name = outdated.name();
        Some(if self.intent.applies_spec() {
            format!(
                "the upgrade cannot continue with the kubelets while the API server on {name} may be older. Bring \
                 {name} back, or run `keelyard replace {name}`; then run `keelyard apply`"
            )
        } else {
            format!(
                "no node can be set up or restarted while the API server on {name} is not upgraded; `keelyard apply` \
                 finishes the upgrade, and then the rest"
            )
        })
    }
}

/// Lists the nodes' names, as in "control-1, workers-1 and 20 more".
pub fn names<'a>(nodes: impl IntoIterator<Item = &'a NodeSnapshot>) -> String {
    crate::describe::abbreviate_list(&nodes.into_iter().map(NodeSnapshot::name).collect::<Vec<_>>())
}

pub fn owned_names<'a>(nodes: impl IntoIterator<Item = &'a NodeSnapshot>) -> Vec<String> {
    nodes.into_iter().map(|node| node.name().to_owned()).collect()
}
