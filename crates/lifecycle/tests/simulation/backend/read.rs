//! What the observer reads.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;
use keelyard_engine::{Action, Change};
use keelyard_kube::{DeprecatedApi, Node};
use keelyard_lifecycle::backend::Reader;
use keelyard_lifecycle::record::{ClusterRecord, NodeRecord, NodeStage};
use keelyard_lifecycle::snapshot::{
    AddonChange, Inspection, MachineKind, Machines, ObjectChanges, Snapshot, StoredSecrets,
};
use keelyard_lifecycle::volume::Volume;
use keelyard_model::storage::VolumeDirectoryName;
use keelyard_protocol::etcd::LogPosition;
use keelyard_protocol::{ConvergeReply, NodeFacts, PhaseSelection, VolumeDirectory};
use keelyard_provider::{ScalingGroupMember, ScalingGroups, Survey};
use keelyard_spec::Role;

use super::Simulation;
use crate::shape::Platform;
use crate::world::{Machine, NodeObject, Power, World};

impl Simulation<'_> {
    fn survey_machines(&self, world: &World, record: &ClusterRecord) -> Survey {
        let is_single =
            |node: &keelyard_spec::DesiredNode| world.platform != Platform::Groups || node.role == Role::ControlPlane;
        let node_endpoints = self.desired.spec.nodes().into_iter().filter(is_single).map(World::place_of).collect();
        let mut survey = Survey { node_endpoints, ..Survey::default() };
        let wanted: std::collections::BTreeSet<_> =
            survey.node_endpoints.iter().map(|place| place.node.name.clone()).collect();
        let leaving = record.nodes.iter().map(|node| &node.place.node.name).filter(|name| !wanted.contains(*name));
        for name in wanted.iter().chain(leaving) {
            let machine = world.machines.get(name);
            let has_joined =
                || record.initialized && record.node(name).is_some_and(|node| node.stage != NodeStage::Joining);
            match machine.map(|machine| machine.power) {
                // A cloud cannot tell whether such a machine has finished booting.
                Some(Power::Running) if world.platform != Platform::Machines && !has_joined() => {
                    survey.absent.insert(name.clone());
                }
                Some(Power::Running) => {}
                Some(Power::Dead | Power::Rebooting) => {
                    drop(survey.unreachable.insert(name.clone(), "no route to host".to_owned()))
                }
                Some(Power::Stopped | Power::Stuck) | None => drop(survey.absent.insert(name.clone())),
            }
            let is_outdated = |machine: &Machine| machine.image != self.image() || world.misreports_machines;
            let action = match machine {
                _ if !wanted.contains(name) => Action::Delete,
                None => Action::Create,
                Some(machine) if record.initialized && is_outdated(machine) => {
                    survey.outdated.insert(name.clone());
                    Action::Replace
                }
                Some(machine) if machine.power == Power::Stopped => Action::Update,
                Some(_) => continue,
            };
            survey.changes.push(Change::new(action, "machine", name));
        }
        survey
    }

    fn facts(&self, world: &World, name: &str, machine: &Machine) -> NodeFacts {
        let is_current = |running: &Option<_>, manifest: &Option<_>| running.is_some() && running == manifest;
        let etcd_ready = world.has_quorum_on(name) && is_current(&machine.running_etcd, &machine.etcd_manifest);
        let kubelet_version = machine.kubelet.as_ref().map(|kubelet| kubelet.version);
        NodeFacts {
            boot_id: machine.reboots.to_string(),
            has_kubelet: machine.kubelet.is_some(),
            has_wanted_kubelet: kubelet_version == Some(self.desired.spec.kubernetes.version),
            has_etcd_data: machine.etcd_data.is_some(),
            api_server_version: machine.api_server_manifest.as_ref().map(|manifest| manifest.version),
            kubelet_healthy: machine.runs_kubelet(),
            etcd_ready,
            control_plane_ready: etcd_ready && is_current(&machine.running_api_server, &machine.api_server_manifest),
            etcd: world.etcd_health(name),
            volume_directories: machine
                .volumes
                .iter()
                .map(|name| VolumeDirectory { name: name.clone(), is_empty: false })
                .collect(),
            ..NodeFacts::default()
        }
    }
}

impl Reader for Simulation<'_> {
    fn now(&self) -> Timestamp {
        self.world.borrow().now()
    }

    async fn begin(&mut self) -> Result<StoredSecrets> {
        let keys = &self.world.borrow().keys;
        let ca_rotation = keys.as_ref().and_then(|keys| keys.rotation);
        Ok(StoredSecrets { has_keys: keys.is_some(), has_backup_key: true, needs_encryption: false, ca_rotation })
    }

    async fn survey(&mut self, record: &ClusterRecord) -> Result<Machines> {
        let world = self.world.borrow();
        let mut survey = self.survey_machines(&world, record);
        if world.platform == Platform::Machines {
            return Ok(Machines { survey, kind: MachineKind::Local });
        }
        if world.missing_image == Some(self.image()) {
            let cause = |pool: &keelyard_spec::Pool| (pool.name.clone(), "its image is gone".to_owned());
            survey.cannot_launch = self.desired.spec.pools.iter().map(cause).collect();
        }
        if world.platform == Platform::Servers {
            return Ok(Machines { survey, kind: MachineKind::Cloud });
        }
        let is_current =
            world.group.as_ref().is_some_and(|group| group.image == self.image() && group.size == self.worker_count());
        if !is_current {
            survey.changes.push(Change::new(Action::Update, "group", "workers"));
        }
        Ok(Machines { survey, kind: MachineKind::CloudWithGroups })
    }

    async fn groups(&self, _refresh: bool) -> Result<ScalingGroups> {
        Ok(self.world.borrow().groups(&self.image(), self.worker_count()))
    }

    fn provider_id(&self, node: &str) -> Option<String> {
        Some(World::provider_id(node))
    }

    async fn list_nodes(&mut self, through: &[&NodeRecord]) -> Option<Vec<Node>> {
        let world = self.world.borrow();
        through
            .iter()
            .find(|node| world.machines.get(node.name()).is_some_and(|machine| machine.power == Power::Running))?;
        Some(world.database()?.nodes.values().map(NodeObject::to_node).collect())
    }

    async fn is_orphan(&self, member: &ScalingGroupMember) -> bool {
        let machine = &self.world.borrow().machines[&member.place.node.name];
        machine.power == Power::Running && machine.kubelet.is_some()
    }

    async fn prepare(&mut self, nodes: &[&NodeRecord]) -> Result<()> {
        self.observed_api_servers = super::api_servers_among(nodes.iter().copied());
        Ok(())
    }

    async fn inspect(&self, node: &NodeRecord, target: &ClusterRecord, phases: PhaseSelection) -> Result<Inspection> {
        let world = self.world.borrow();
        let name = node.name();
        let machine = world.machines.get(name).context("no such machine")?;
        ensure!(machine.power == Power::Running, "no route to host");
        let wanted = self.wanted(&world, node, target, self.observed_api_servers.clone());
        let mut outcome = ConvergeReply { facts: self.facts(&world, name, machine), ..ConvergeReply::default() };
        if !machine.blobs.contains(&wanted.version) {
            outcome.missing_blobs.push(wanted.version.to_string());
        }
        let mut copy = machine.clone();
        for phase in Machine::phases_to_run(phases, &wanted) {
            outcome.changes.extend(copy.run_phase(name, phase, &wanted)?.map(|change| (phase, change)));
        }
        Ok(outcome.into())
    }

    async fn read_etcd_log(&self, node: &NodeRecord) -> Result<Option<LogPosition>> {
        let machine = &self.world.borrow().machines[node.name()];
        Ok(machine.etcd_data.as_ref().map(|data| LogPosition { term: data.cluster as u64, index: data.writes }))
    }

    async fn diff_objects(&self, _: &Snapshot) -> Result<ObjectChanges> {
        let world = self.world.borrow();
        let database = world.database().context("the API does not answer")?;
        let wanted = Some(self.desired.spec.kubernetes.version);
        let mut changes = ObjectChanges::default();
        if database.system_objects != wanted {
            changes.system.push(Change::new(Action::Update, "ConfigMap", "kubeadm-config"));
        }
        if database.addons != wanted {
            let change = Change::new(Action::Update, "DaemonSet", "kube-proxy");
            changes.addons.push(AddonChange { addon: "kube-proxy".to_owned(), change });
            changes.addons_need_writing = true;
        }
        Ok(changes)
    }

    async fn check_webhooks(&self) -> Result<()> {
        Ok(())
    }

    async fn list_volumes(&self) -> Result<Vec<Volume>> {
        let world = self.world.borrow();
        let volume = |(name, node): (&String, &String)| Volume {
            name: name.clone(),
            node: node.clone(),
            directory: VolumeDirectoryName::named(name).unwrap(),
            claim: Some(format!("default/{name}")),
        };
        Ok(world.database().context("the API does not answer")?.volumes.iter().map(volume).collect())
    }

    async fn requested_deprecated_apis(&self, _: &NodeRecord) -> Result<Vec<DeprecatedApi>> {
        Ok(Vec::new())
    }

    async fn first_objects(&self, _: &ClusterRecord) -> Result<Vec<AddonChange>> {
        Ok(Vec::new())
    }
}
