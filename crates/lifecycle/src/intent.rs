//! What the user asks for.

use jiff::Timestamp;
use keelyard_model::node_files::paths;
use keelyard_model::{Blueprint, ClusterFacts, Flow, PoolPlan};
use keelyard_protocol::{Phase, PhaseSelection, PhaseTrait};
use keelyard_spec::{Cni, ManagedBy, NodeAgent, Spec};

use crate::reboot::NodeSelection;
use crate::record::PodRanges;

/// The command that is running. It limits what the planner may do.
#[derive(Clone, Debug, PartialEq)]
pub enum Intent {
    Apply,
    /// `apply --only infrastructure`, which connects to no machine.
    Infrastructure,
    RotateCertificates {
        issued_before: Timestamp,
    },
    RotateCa {
        keep_old: bool,
    },
    Replace(String),
    Restore {
        /// The nodes' pod ranges at the time of the backup.
        pod_ranges: PodRanges,
        /// Whether the backup uses other encryption or service-account keys than the cluster's current data.
        changes_keys: bool,
        /// The cluster that the backup was taken from, if that is not this cluster.
        former: Option<FormerCluster>,
    },
    Recover,
    /// Runs [`Desired::phases`] alone, on one node or on all.
    RunPhase {
        node: Option<String>,
    },
    /// Prepares the cluster for nodes that join with `kubeadm join`.
    AllowUnmanagedNodes,
    /// Drains, reboots and awaits these nodes. It changes no setting.
    Reboot(NodeSelection),
    /// Shuts a local cluster down, and keeps its data.
    Stop,
    /// Boots a local cluster's stopped nodes as they are.
    Start,
    Delete,
}

/// Another cluster, or an earlier one with the same name.
#[derive(Clone, Debug, PartialEq)]
pub struct FormerCluster {
    pub name: String,
    pub id: String,
}

impl Intent {
    /// Whether the command applies a spec of its own. Only such a command adds nodes, removes nodes or upgrades.
    pub fn applies_spec(&self) -> bool {
        matches!(self, Self::Apply | Self::Infrastructure | Self::Restore { .. })
    }

    pub fn rotates(&self) -> bool {
        matches!(self, Self::RotateCertificates { .. } | Self::RotateCa { .. })
    }

    pub fn replaces(&self, node: &str) -> bool {
        matches!(self, Self::Replace(name) if name == node)
    }
}

/// The desired state of the cluster.
#[derive(Clone, Debug)]
pub struct Desired {
    pub spec: Spec,
    pub pools: Vec<PoolPlan>,
    /// The flows that the user's manifests and charts need.
    pub addon_flows: Vec<Flow>,
    /// The phases that the command includes.
    pub phases: PhaseSelection,
    /// Whether the command installs a pod network, without which no node becomes Ready.
    pub has_pod_network: bool,
    /// Whether an add-on has hooks or dependencies, and so may have to be applied after the others.
    pub has_ordered_addons: bool,
    /// Whether the user has allowed the loss of local volumes.
    pub may_delete_volumes: bool,
}

impl Desired {
    pub fn new(blueprint: &Blueprint, phases: PhaseSelection) -> Self {
        let spec = blueprint.spec();
        let has_own_network = || phases.has(Phase::ListedAddons) && an_addon_installs_a_cni(blueprint);
        let has_cni = spec.network.cni != Cni::None || has_own_network();
        Self {
            spec: spec.clone(),
            pools: spec.pools.iter().filter_map(|pool| blueprint.pool(&pool.name)).cloned().collect(),
            addon_flows: blueprint.addon_flows().to_vec(),
            phases,
            has_pod_network: has_cni && lets_pods_run(spec, phases),
            has_ordered_addons: phases.has(Phase::ListedAddons) && an_addon_is_ordered(blueprint),
            may_delete_volumes: false,
        }
    }

    /// Whether the selected phases include everything that pods need in order to run.
    pub fn lets_pods_run(&self) -> bool {
        lets_pods_run(&self.spec, self.phases)
    }

    pub fn is_managed_by_terraform(&self) -> bool {
        self.spec.provider.cloud().is_some_and(|cloud| cloud.managed_by == ManagedBy::Terraform)
    }

    /// For a command that sets nothing up, and so needs no blueprint.
    pub fn without_phases(spec: &Spec) -> Self {
        Self {
            spec: spec.clone(),
            pools: Vec::new(),
            addon_flows: Vec::new(),
            phases: PhaseSelection::default(),
            has_pod_network: false,
            has_ordered_addons: false,
            may_delete_volumes: false,
        }
    }

    pub fn pool(&self, name: &str) -> Option<&PoolPlan> {
        self.pools.iter().find(|pool| pool.name == name)
    }
}

fn lets_pods_run(spec: &Spec, phases: PhaseSelection) -> bool {
    let lacks_agent = spec.node_agent == NodeAgent::Service && !phases.has(Phase::PodNetwork);
    phases.covers_trait(PhaseTrait::NeededForPods) && !lacks_agent
}

fn an_addon_is_ordered(blueprint: &Blueprint) -> bool {
    let addons = blueprint.addons(&ClusterFacts::placeholder(blueprint.spec()));
    addons.iter().any(keelyard_addons::may_be_deferred)
}

/// An add-on counts as a pod network if it mounts the host's CNI configuration directory.
fn an_addon_installs_a_cni(blueprint: &Blueprint) -> bool {
    let mounts_cni_config = |object: &keelyard_model::Object| {
        let volumes = object.pod_template().and_then(|pod| pod["spec"]["volumes"].as_array());
        let mut host_paths = volumes.into_iter().flatten().filter_map(|volume| volume["hostPath"]["path"].as_str());
        host_paths.any(|path| path.trim_end_matches('/') == paths::CNI_CONFIG)
    };
    let addons = blueprint.addons(&ClusterFacts::placeholder(blueprint.spec()));
    addons.iter().flat_map(|addon| &addon.objects).any(mounts_cni_config)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::record::tests::spec;

    #[test]
    fn pods_need_the_phase_that_installs_the_agent_only_where_it_is_a_service() {
        let skipped = PhaseSelection::all().without(&[Phase::PodNetwork]);
        assert!(lets_pods_run(&spec("name: a"), PhaseSelection::all()));
        assert!(!lets_pods_run(&spec("name: a"), skipped));
        assert!(lets_pods_run(&spec("name: a\nnodeAgent: daemonSet"), skipped));
    }
}
