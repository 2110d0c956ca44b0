//! Describes a plan's steps, for `plan`, the confirmation prompt and the log.

use std::borrow::Cow;
use std::fmt;

use keelyard_protocol::{Phase, PhaseLayer, PhaseSelection};
use serde::Serialize;
use tracing::field::display;

use crate::plan::{Plan, PlanStage, PlannedChange, RollBatch};
use crate::step::{ConfigureMode, Destruction, Step, WaitCondition};

/// A plan as the user sees it. As JSON it is a released interface.
#[derive(Clone, Debug, Default, Serialize)]
pub struct PlanSummary {
    pub changes: Vec<PlannedChange>,
    /// Empty if there are no changes, although `apply` would still wait until the cluster is Ready.
    pub steps: Vec<StepSummary>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub batches: Vec<RollBatch>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct StepSummary {
    /// Counts from 1. Steps of one stage that concern different nodes may run concurrently.
    pub stage: usize,
    /// Such as `drain`.
    pub action: &'static str,
    /// What a `wait` waits for, such as `control-plane`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<&'static str>,
    /// The description without its nodes, such as "wait for kubelet on".
    #[serde(skip)]
    pub phrase: String,
    pub description: String,
    pub nodes: Vec<String>,
    /// Whether the step terminates pods or loses data.
    pub destructive: bool,
    /// Whether the step comes after a checkpoint, at which keelyard observes the cluster and plans again.
    pub forecast: bool,
}

impl PlanSummary {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

impl From<&Plan> for PlanSummary {
    fn from(plan: &Plan) -> Self {
        if plan.is_empty() && plan.destructions().is_empty() {
            return Self::default();
        }
        let mut steps: Vec<StepSummary> = Vec::new();
        let mut forecast = false;
        for stage in &plan.stages {
            forecast |= matches!(stage, PlanStage::Observe(_));
            let number = steps.last().map_or(1, |last| last.stage + 1);
            // Writes to keelyard's own record are bookkeeping between the steps.
            let shown = stage.steps().filter(|step| !matches!(step, Step::Save(_) | Step::StoreFiles));
            steps.extend(shown.map(|step| {
                let step = &with_pending_phases_only(step, plan);
                let StepText { action, condition, phrase, nodes } = step_text(step);
                StepSummary {
                    stage: number,
                    action,
                    condition,
                    phrase,
                    description: step.to_string(),
                    nodes: nodes.into_iter().map(str::to_owned).collect(),
                    destructive: step.destruction().is_some(),
                    forecast,
                }
            }));
        }
        Self { changes: plan.changes.clone(), steps, batches: plan.roll_batches.clone() }
    }
}

/// Removes from a step the phases that have nothing to change, so that the summary shows only real changes.
fn with_pending_phases_only<'a>(step: &'a Step, plan: &Plan) -> Cow<'a, Step> {
    if let Step::Configure { node, phases, mode } = step
        && let Some(pending) = plan.pending.get(node).filter(|pending| pending.intersects(*phases))
    {
        let phases = phases.minus(phases.minus(*pending));
        return Cow::Owned(Step::Configure { node: node.clone(), phases, mode: *mode });
    }
    Cow::Borrowed(step)
}

/// Lists names and abbreviates a long list, as in "control-1, workers-1, workers-2, workers-3 and 20 more".
pub fn abbreviate_list(names: &[&str]) -> String {
    match names.len() {
        0..=5 => names.join(", "),
        count => format!("{} and {} more", names[..4].join(", "), count - 4),
    }
}

/// Logs the start of a step. Scripts may rely on the fields, but not on the sentence before them.
pub fn log_start(step: &Step) {
    let StepText { action, condition, nodes, .. } = step_text(step);
    let phases = match step {
        Step::Configure { phases, .. } => top_level_names(*phases),
        _ => Vec::new(),
    };
    let list = |names: &[&str]| if names.is_empty() { None } else { Some(display(names.join(","))) };
    tracing::info!(
        action = display(action),
        condition = condition.map(display),
        phases = list(&phases),
        nodes = list(&nodes),
        "step: {step}"
    );
}

/// The top-level phases that have a selected part, such as `certs` for `certs/ca`.
fn top_level_names(phases: PhaseSelection) -> Vec<&'static str> {
    let mut names: Vec<_> = phases.iter().filter_map(|phase| phase.path().split('/').next()).collect();
    names.dedup();
    names
}

struct StepText<'a> {
    action: &'static str,
    condition: Option<&'static str>,
    phrase: String,
    nodes: Vec<&'a str>,
}

fn without_nodes(action: &'static str, phrase: &str) -> StepText<'static> {
    StepText { action, condition: None, phrase: phrase.to_owned(), nodes: Vec::new() }
}

fn on_node<'a>(action: &'static str, phrase: &str, node: &'a str) -> StepText<'a> {
    StepText { action, condition: None, phrase: phrase.to_owned(), nodes: vec![node] }
}

fn on_nodes<'a>(action: &'static str, phrase: &str, nodes: &'a [String]) -> StepText<'a> {
    StepText { action, condition: None, phrase: phrase.to_owned(), nodes: nodes.iter().map(String::as_str).collect() }
}

fn step_text(step: &Step) -> StepText<'_> {
    match step {
        Step::Save(_) => without_nodes("save", "save state"),
        Step::EncryptSecrets => without_nodes("encrypt-state", "encrypt the secrets in state"),
        Step::StoreKeys => without_nodes("store-keys", "store the cluster's keys"),
        Step::StoreFiles => without_nodes("store-files", "store copies of the spec's files"),
        Step::AdvanceCaRotation(Some(_)) => {
            without_nodes("rotate-ca", "move the CAs on to the next step of their rotation")
        }
        Step::AdvanceCaRotation(None) => without_nodes("rotate-ca", "end the rotation of the CAs"),
        Step::FetchBundle => without_nodes("fetch-bundle", "fetch the bundle"),
        Step::EnsureMachines { nodes } => {
            on_nodes("ensure-machines", "ensure that there are running machines for", nodes)
        }
        Step::PowerOff { node } => on_node("power-off", "power off", node),
        Step::StopNetwork => without_nodes("stop-network", "remove the nodes' network"),
        Step::BuildInfrastructure => without_nodes("build-infrastructure", "create and update the cloud's resources"),
        Step::PruneInfrastructure => {
            without_nodes("prune-infrastructure", "delete cloud resources that are no longer needed")
        }
        Step::Wipe { node } => on_node("wipe", "wipe", node),
        Step::Detach { member } => on_node("detach", "have its group start a successor to", &member.place.node.name),
        Step::Terminate { member, .. } => on_node("terminate", "terminate", &member.place.node.name),
        Step::AdoptVolumes { .. } => without_nodes("adopt-volumes", "take over the volumes of the backup's cluster"),
        Step::ReplaceLateMembers => {
            without_nodes("replace-late-workers", "drain and terminate workers that start too early to get this change")
        }
        Step::DestroyCluster => without_nodes("destroy", "wipe every node, and remove all that the cluster owns"),
        Step::Upload { node } => on_node("upload", "upload programs and images to", node),
        Step::Configure { node, phases, .. } if phases.has(Phase::Tidy) => {
            on_node("configure", "remove unused programs and images from", node)
        }
        Step::Configure { node, phases, mode: ConfigureMode::Roll } => {
            on_node("roll", &format!("update {} on", describe_phases(*phases)), node)
        }
        Step::Configure { node, phases, .. } => {
            on_node("configure", &format!("configure {} on", describe_phases(*phases)), node)
        }
        Step::RestartKubelet { node } => on_node("restart-kubelet", "start the runtime and kubelet on", node),
        Step::Reboot { node, .. } => on_node("reboot", "reboot", node),
        Step::StopApiServer { node } => on_node("stop-api-server", "stop the API server on", node),
        Step::StopControlPlane { node } => on_node("stop-control-plane", "stop the control plane on", node),
        Step::StopWorkloads { node } => on_node("stop-workloads", "end the pods on", node),
        Step::StopSystemPods { node } => on_node("stop-system-pods", "end the system pods on", node),
        Step::CheckQuorum { node, .. } => on_node("check-quorum", "check that etcd can do without", node),
        Step::JoinEtcd { node, .. } => on_node("join-etcd", "add an etcd learner on", node),
        Step::PromoteEtcdMember { node, .. } => on_node("promote-etcd-member", "promote the etcd learner on", node),
        Step::RemoveEtcdMember { node, .. } => on_node("remove-etcd-member", "remove the etcd member of", node),
        Step::SetEtcdDataAside { node } => on_node("set-etcd-data-aside", "set etcd's data aside on", node),
        Step::RestoreEtcdSnapshot { node } => on_node("restore-etcd", "restore the backup on", node),
        Step::ForceNewEtcdCluster { node } => on_node("recover-etcd", "make a new etcd cluster from the data of", node),
        Step::CompactEtcd { .. } => without_nodes("compact-etcd", "compact etcd"),
        Step::DefragmentEtcd { node } => on_node("defragment-etcd", "defragment etcd on", node),
        Step::DisarmEtcdAlarms { .. } => without_nodes("disarm-etcd-alarms", "disarm etcd's NOSPACE alarm"),
        Step::CheckEtcdWritable { .. } => without_nodes("check-etcd", "check that etcd takes writes"),
        Step::Backup { via } | Step::FirstBackup { via } => on_node("backup", "write a backup from", via),
        Step::SyncNodeObjects { nodes } => on_nodes("sync-nodes", "create or update the Node of", nodes),
        Step::DeleteNodeObject { node } => on_node("delete-node", "delete the Node", node),
        Step::Cordon { node } => on_node("cordon", "cordon", node),
        Step::ExcludeFromLoadBalancers { node } => {
            on_node("exclude-from-load-balancers", "have the load balancers deregister", node)
        }
        Step::Uncordon { node } => on_node("uncordon", "uncordon", node),
        Step::Drain { node, .. } => on_node("drain", "drain", node),
        Step::UpdateWebhooks => without_nodes("update-webhooks", "update or delete the add-ons' webhooks"),
        Step::CheckWebhooks => without_nodes("check-webhooks", "check that the cluster's webhooks answer"),
        Step::ReleaseLeases { .. } => without_nodes("release-leases", "release the control plane's leases"),
        Step::ApplySystemObjects => without_nodes("apply-system-objects", "apply kubeadm's ConfigMaps and RBAC"),
        Step::PrefillEtcd { node } => on_node("prefill-etcd", "write the default roles into etcd on", node),
        Step::CacheDefaultObjects => without_nodes("cache-default-objects", "cache the default roles"),
        Step::PrepareFirstPods { .. } => without_nodes("prepare-first-pods", "prepare the first pods"),
        Step::CreateFirstPods { .. } => without_nodes("create-first-pods", "create the first pods"),
        Step::ApplyAddons => without_nodes("apply-addons", "apply the add-ons"),
        Step::ApplyAddonsInOrder { .. } => {
            without_nodes("apply-addons-in-order", "apply the add-ons that have hooks or dependencies")
        }
        Step::PruneAddons => without_nodes("prune-addons", "delete what the add-ons no longer have"),
        Step::CheckVolumes { node, .. } => on_node("check-volumes", "check that no new volume is on", node),
        Step::DeleteVolumes { node, .. } => on_node("delete-volumes", "delete the volumes and claims of", node),
        Step::DeleteLostVolumes { .. } => {
            without_nodes("delete-lost-volumes", "delete the volumes and claims whose data is gone")
        }
        Step::WriteUserFiles => without_nodes("write-user-files", "refresh a local cluster's kubeconfig"),
        Step::Await(condition, _) => StepText { condition: Some(condition_name(condition)), ..wait_text(condition) },
    }
}

fn wait_text(condition: &WaitCondition) -> StepText<'_> {
    match condition {
        WaitCondition::Api => without_nodes("wait", "wait for the API"),
        WaitCondition::ControlPlane { node } => on_node("wait", "wait for the control plane on", node),
        WaitCondition::Kubelet { node } | WaitCondition::Node { node, .. } => {
            on_node("wait", "wait for kubelet on", node)
        }
        WaitCondition::NodesRegistered { .. } => without_nodes("wait", "wait for the kubelets to report"),
        WaitCondition::NodesReady { .. } => without_nodes("wait", "wait for the nodes"),
        WaitCondition::Available(_) => without_nodes("wait", "wait until enough nodes are Ready"),
        WaitCondition::VolumesDetached { node } => on_node("wait", "wait for the volumes to detach from", node),
        WaitCondition::Deregistered { node } => on_node("wait", "wait for the load balancers to deregister", node),
        WaitCondition::DaemonPods { node } => on_node("wait", "wait for the DaemonSets' pods on", node),
        WaitCondition::Pools { .. } => without_nodes("wait", "wait for the workers to join"),
        WaitCondition::Addons | WaitCondition::InstalledAddons => without_nodes("wait", "wait for the add-ons"),
        WaitCondition::CurrentStatuses { .. } => without_nodes("wait", "wait for the pods to start again"),
        WaitCondition::Agent { node } => on_node("wait", "wait for the node agent on", node),
        WaitCondition::Dns { node } => on_node("wait", "wait for DNS on", node),
        WaitCondition::DnsOnNewMembers => without_nodes("wait", "wait for DNS on the new workers"),
    }
}

fn condition_name(condition: &WaitCondition) -> &'static str {
    match condition {
        WaitCondition::Api => "api",
        WaitCondition::ControlPlane { .. } => "control-plane",
        WaitCondition::Kubelet { .. } | WaitCondition::Node { .. } => "kubelet",
        WaitCondition::NodesRegistered { .. } => "nodes-registered",
        WaitCondition::NodesReady { .. } => "nodes-ready",
        WaitCondition::Available(_) => "pool-available",
        WaitCondition::VolumesDetached { .. } => "volumes-detached",
        WaitCondition::Deregistered { .. } => "deregistered",
        WaitCondition::DaemonPods { .. } => "daemon-set-pods",
        WaitCondition::Pools { .. } => "workers-joined",
        WaitCondition::Addons | WaitCondition::InstalledAddons => "addons",
        WaitCondition::CurrentStatuses { .. } => "pods-restarted",
        WaitCondition::Agent { .. } => "node-agent",
        WaitCondition::Dns { .. } | WaitCondition::DnsOnNewMembers => "dns",
    }
}

/// Names what these phases configure, as in "certificates, static pods".
fn describe_phases(phases: PhaseSelection) -> String {
    let names = [
        (PhaseLayer::Machine, "the machine"),
        (PhaseLayer::Runtime, "the runtime"),
        (PhaseLayer::Credentials, "certificates"),
        (PhaseLayer::StaticPods, "static pods"),
        (PhaseLayer::Kubelet, "kubelet"),
        (PhaseLayer::NodeServices, "node services"),
        (PhaseLayer::JoinService, "the join service"),
    ];
    let included = names.iter().filter(|(layer, _)| !phases.in_layers(&[*layer]).is_empty());
    let included: Vec<_> = included.map(|(_, name)| *name).collect();
    if included.is_empty() { "the machine".to_owned() } else { included.join(", ") }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let StepText { phrase, nodes, .. } = step_text(self);
        if nodes.is_empty() { f.write_str(&phrase) } else { write!(f, "{phrase} {}", abbreviate_list(&nodes)) }
    }
}

impl fmt::Display for Destruction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Drain(node) => write!(f, "drain {node}"),
            Self::Reboot(node) => write!(f, "reboot {node}"),
            Self::Wipe(node) => write!(f, "wipe {node}"),
            Self::Terminate(node) => write!(f, "terminate {node}"),
            Self::Volumes(node) => write!(f, "delete the volumes of {node}"),
            Self::LostVolumes => f.write_str("delete the volumes whose data is gone"),
            Self::LateMembers => f.write_str("replace workers that start meanwhile"),
            Self::ReplaceEtcdData => f.write_str("replace etcd's data"),
            Self::DestroyCluster => f.write_str("delete the cluster"),
        }
    }
}

#[cfg(test)]
mod tests;
