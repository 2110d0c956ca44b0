//! What each step does to the world.

use anyhow::{Context, Result, bail, ensure};
use keelyard_engine::{Action, Change};
use keelyard_lifecycle::backend::RolledBack;
use keelyard_lifecycle::planner::{check_quorum, check_writable, node_object_change};
use keelyard_lifecycle::record::ClusterRecord;
use keelyard_lifecycle::snapshot::{NodeSnapshot, Snapshot};
use keelyard_lifecycle::step::{ConfigureMode, Step};
use keelyard_protocol::{Phase, PhaseSelection};

use super::{Extent, Simulation};
use crate::shape::Platform;
use crate::world::{Database, Group, Keys, Machine, NodeObject, Power, World};

/// Returns the machine, if it is reachable.
fn reach<'a>(world: &'a mut World, name: &str) -> Result<&'a mut Machine> {
    let machine = world.machines.get_mut(name).filter(|machine| machine.power == Power::Running);
    machine.with_context(|| format!("cannot reach {name}"))
}

fn writable(world: &mut World) -> Result<&mut Database> {
    let etcd = world.serving_etcd().context("the API does not answer")?;
    let database = &mut world.etcds[etcd].database;
    ensure!(!database.is_out_of_space, "etcdserver: mvcc: database space exceeded");
    Ok(database)
}

fn set_cordon(world: &mut World, name: &str, is_cordoned: bool) -> Result<()> {
    if let Some(object) = writable(world)?.nodes.get_mut(name) {
        object.is_cordoned = is_cordoned;
    }
    Ok(())
}

fn set_excluded(world: &mut World, name: &str, is_excluded: bool) -> Result<()> {
    if let Some(object) = writable(world)?.nodes.get_mut(name) {
        object.is_excluded = is_excluded;
    }
    Ok(())
}

fn set_drained(world: &mut World, name: &str, is_drained: bool) {
    if let Some(machine) = world.machines.get_mut(name) {
        machine.is_drained = is_drained;
    }
}

fn reboot(machine: &mut Machine, boot_id: &str, extent: Extent) -> Result<()> {
    if machine.power == Power::Running && machine.reboots.to_string() == boot_id {
        machine.reboots += 1;
        machine.power = Power::Rebooting;
        machine.is_kubelet_stopped = false;
    }
    if machine.power == Power::Rebooting && extent == Extent::Whole && !machine.has_bad_kernel {
        machine.power = Power::Running;
    }
    ensure!(machine.power == Power::Running, "it has not come back");
    Ok(())
}

fn delete_volumes(world: &mut World, names: &[String], extent: Extent) -> Result<()> {
    let count = if extent == Extent::Whole { names.len() } else { names.len() / 2 };
    for name in &names[..count] {
        assert!(world.machines.values().all(|machine| !machine.volumes.contains(name)), "{name} still has its data");
        writable(world)?.volumes.remove(name);
    }
    Ok(())
}

pub(super) fn node_in<'a>(snapshot: &'a Snapshot, name: &str) -> &'a NodeSnapshot {
    snapshot.node(name).unwrap_or_else(|| panic!("a step names {name}, which the snapshot lacks"))
}

impl Simulation<'_> {
    pub(super) fn change(
        &self,
        world: &mut World,
        step: &Step,
        record: &ClusterRecord,
        snapshot: &Snapshot,
        extent: Extent,
    ) -> Result<Vec<Change>> {
        let version = self.desired.spec.kubernetes.version;
        let is_whole = extent == Extent::Whole;
        match step {
            Step::Save(_) | Step::Await(..) | Step::ReplaceLateMembers => panic!("`{step}` reaches the performer"),
            Step::EncryptSecrets | Step::StoreFiles | Step::FetchBundle | Step::WriteUserFiles => {}
            Step::StoreKeys => drop(world.keys.get_or_insert_with(Keys::default)),
            Step::AdvanceCaRotation(to) => world.keys.as_mut().context("there are no keys")?.advance(*to),

            Step::EnsureMachines { nodes } => {
                let started = if is_whole { nodes.as_slice() } else { &nodes[..nodes.len() / 2] };
                self.ensure_machines(world, started, snapshot)?;
            }
            Step::PowerOff { node } => {
                let machine = world.machine(node);
                machine.power = Power::Stopped;
                machine.is_kubelet_stopped = false;
            }
            Step::StopNetwork => {}
            Step::BuildInfrastructure => {
                let nodes: Vec<_> =
                    snapshot.machines.survey.node_endpoints.iter().map(|place| place.node.name.clone()).collect();
                self.ensure_machines(world, &nodes, snapshot)?;
            }
            Step::PruneInfrastructure => world.group.iter_mut().for_each(|group| group.size = self.worker_count()),
            Step::Wipe { node } if is_whole => drop(world.machines.remove(node)),
            Step::Wipe { node } => {
                let machine = reach(world, node)?;
                *machine = Machine::new(machine.address, machine.image.clone());
            }
            Step::Detach { member } => drop(group(world).members.insert(member.place.node.name.clone(), true)),
            Step::Terminate { member, shrink } => {
                let name = &member.place.node.name;
                world.machines.remove(name);
                let group = group(world);
                if group.members.remove(name) == Some(false) && *shrink {
                    group.size -= 1;
                }
            }
            Step::AdoptVolumes { from } => world.adopted_volumes = is_whole.then(|| from.id.clone()),
            Step::DestroyCluster => *world = World::new(world.platform),

            Step::Upload { node } if is_whole => drop(reach(world, node)?.blobs.insert(version)),
            Step::Upload { .. } => {}
            Step::Configure { node, phases, mode } => {
                return self.configure(world, node_in(snapshot, node), record, *phases, *mode, extent);
            }
            Step::RestartKubelet { node } => reach(world, node)?.is_kubelet_stopped = false,
            Step::Reboot { node, boot_id } => reboot(world.machine(node), boot_id, extent)?,
            Step::StopWorkloads { node } => reach(world, node)?.is_kubelet_stopped = true,
            Step::StopSystemPods { node } => {
                let machine = reach(world, node)?;
                machine.running_api_server = None;
                if is_whole {
                    machine.running_etcd = None;
                }
            }
            Step::StopApiServer { node } => {
                let machine = reach(world, node)?;
                machine.api_server_manifest = None;
                machine.run_static_pods();
                ensure!(machine.running_api_server.is_none(), "kubelet does not stop the API server");
            }
            Step::StopControlPlane { node } => reach(world, node)?.stop_control_plane()?,

            Step::CheckQuorum { node, change, via } => {
                let health = world.etcd_health(via).context("etcd does not answer")?;
                check_quorum(&health.membership, node_in(snapshot, node).record.place.address, *change)?;
            }
            Step::JoinEtcd { node, via } => {
                let cluster = world.add_learner(node, via)?;
                if is_whole {
                    reach(world, node)?;
                    world.start_learner(node, cluster);
                    let phases = PhaseSelection::from_iter([Phase::Etcd]);
                    self.configure(world, node_in(snapshot, node), record, phases, ConfigureMode::Start, extent)?;
                }
            }
            Step::PromoteEtcdMember { node, via } => world.promote(node, via)?,
            Step::RemoveEtcdMember { node, via } => world.remove_member(node, via)?,
            Step::SetEtcdDataAside { node } => {
                let machine = reach(world, node)?;
                machine.stop_control_plane()?;
                if is_whole {
                    machine.etcd_data = None;
                }
            }
            Step::RestoreEtcdSnapshot { node } => {
                let machine = reach(world, node)?;
                ensure!(machine.runs_kubelet() && machine.etcd_data.is_none(), "etcd could not restore the snapshot");
                world.bootstrap_etcd(node, self.backup.expect("there is no backup").clone());
            }
            Step::ForceNewEtcdCluster { node } => {
                let machine = reach(world, node)?;
                machine.stop_control_plane()?;
                let data = machine.etcd_data.clone().context("it has no data")?;
                world.bootstrap_etcd(
                    node,
                    Database { writes: data.writes, ..world.etcds[data.cluster].database.clone() },
                );
            }
            Step::CompactEtcd { via } | Step::DefragmentEtcd { node: via } => {
                world.etcd_via(via)?;
            }
            Step::Backup { via } | Step::FirstBackup { via } => {
                world.etcd_via(via)?;
                ensure!(!world.lacks_bucket, "NoSuchBucket");
            }
            Step::DisarmEtcdAlarms { via } => {
                let cluster = world.etcd_via(via)?;
                world.etcds[cluster].database.is_out_of_space = false;
            }
            Step::CheckEtcdWritable { via } => {
                world.etcd_via(via)?;
                check_writable(&world.etcd_health(via).context("etcd does not answer")?)?;
            }

            Step::SyncNodeObjects { nodes } => {
                return self.sync_nodes(world, if is_whole { nodes } else { &nodes[..nodes.len() / 2] }, snapshot);
            }
            Step::DeleteNodeObject { node } => drop(writable(world)?.nodes.remove(node)),
            Step::Cordon { node } => set_cordon(world, node, true)?,
            Step::ExcludeFromLoadBalancers { node } => set_excluded(world, node, true)?,
            Step::Uncordon { node } => {
                set_cordon(world, node, false)?;
                set_drained(world, node, false);
                if is_whole {
                    set_excluded(world, node, false)?;
                }
                if let Some(name) = world.dies_in_the_roll.take() {
                    world.machine(&name).power = Power::Dead;
                }
            }
            Step::Drain { node, is_kubelet_alive } => {
                set_cordon(world, node, true)?;
                let is_alive = world.machines.get(node).is_some_and(|machine| world.reaches_api(machine));
                ensure!(is_alive || !is_kubelet_alive, "the pods on {node} do not end");
                set_drained(world, node, is_whole);
            }
            Step::UpdateWebhooks
            | Step::CheckWebhooks
            | Step::PrepareFirstPods { .. }
            | Step::CreateFirstPods { .. }
            | Step::ApplyAddonsInOrder { .. }
            | Step::PruneAddons
            | Step::ReleaseLeases { .. } => {
                world.database().context("the API does not answer")?;
            }
            // These only save time, and never fail.
            Step::PrefillEtcd { .. } | Step::CacheDefaultObjects => {}
            Step::ApplySystemObjects => writable(world)?.system_objects = Some(version),
            Step::ApplyAddons => writable(world)?.addons = Some(version),

            Step::CheckVolumes { node, known } => {
                let mut volumes = world.database().context("the API does not answer")?.volumes.iter();
                let are_known = volumes.all(|(name, on)| on != node || known.contains(name));
                ensure!(are_known, "{node} has volumes that the plan did not list; run the command again");
            }
            Step::DeleteVolumes { volumes, .. } => delete_volumes(world, volumes, extent)?,
            Step::DeleteLostVolumes { volumes } => {
                delete_volumes(world, &Vec::from_iter(volumes.iter().map(|volume| volume.name.clone())), extent)?;
            }
        }
        Ok(Vec::new())
    }

    fn ensure_machines(&self, world: &mut World, names: &[String], snapshot: &Snapshot) -> Result<()> {
        for name in names {
            let make = || Machine::new(node_in(snapshot, name).record.place.address, self.image());
            let machine = world.machines.entry(name.clone()).or_insert_with(make);
            if machine.power == Power::Stopped {
                machine.power = Power::Running;
            }
        }
        if world.platform == Platform::Groups {
            let group = world.group.get_or_insert_with(|| Group::new(0, self.image()));
            group.image = self.image();
            group.zones.clone_from(&self.desired.spec.pool("workers").unwrap().zones);
            group.size = group.size.max(self.worker_count());
            // Before the cluster has run, there is nothing to drain, and the cloud's resources change at once.
            if !snapshot.stored.initialized {
                group.size = self.worker_count();
                while group.members.len() > group.size as usize {
                    world.machines.remove(&group.members.pop_last().unwrap().0);
                }
            }
        }
        ensure!(names.iter().all(|name| world.machines[name].power != Power::Stuck), "the zone has no capacity");
        Ok(())
    }

    fn configure(
        &self,
        world: &mut World,
        node: &NodeSnapshot,
        record: &ClusterRecord,
        phases: PhaseSelection,
        mode: ConfigureMode,
        extent: Extent,
    ) -> Result<Vec<Change>> {
        let name = node.name();
        assert!(world.keys.is_some(), "{name} is set up before state has the keys");
        let wanted = self.wanted(world, &node.record, record, super::api_servers_among(record.nodes.iter()));
        let mut changes = Vec::new();
        for phase in Machine::phases_to_run(phases, &wanted) {
            let machine = reach(world, name)?;
            let is_component = matches!(phase, Phase::EtcdLocal | Phase::ApiServer | Phase::KubeletStart);
            ensure!(!is_component || machine.blobs.contains(&wanted.version), "{name} lacks the programs for {phase}");
            if phase == Phase::EtcdLocal && machine.etcd_data.is_none() {
                ensure!(mode == ConfigureMode::Bootstrap, "{name} is no member of etcd yet");
                world.bootstrap_etcd(name, Database::default());
            }
            let machine = world.machine(name);
            let is_rolled = is_component && mode == ConfigureMode::Roll;
            if is_rolled {
                machine.remember_last_good();
            }
            let change = machine.run_phase(name, phase, &wanted)?;
            // The kill comes right after the first component has got new settings, which is the worst moment.
            if extent == Extent::Half && is_component && change.is_some() {
                return Ok(changes);
            }
            changes.extend(change);
            if is_rolled {
                self.require_healthy(world, name, phase)?;
            }
        }
        let machine = reach(world, name)?;
        if mode == ConfigureMode::Roll {
            machine.last_good = None;
        }
        Ok(changes)
    }

    fn require_healthy(&self, world: &mut World, name: &str, phase: Phase) -> Result<()> {
        let machine = world.machine(name);
        machine.run_static_pods();
        let is_healthy = match phase {
            Phase::EtcdLocal => machine.running_etcd == machine.etcd_manifest,
            Phase::ApiServer => machine.running_api_server == machine.api_server_manifest,
            _ => machine.runs_kubelet(),
        };
        if !is_healthy {
            machine.roll_back(phase);
            bail!(RolledBack(format!("{phase} does not start on {name}")));
        }
        Ok(())
    }

    fn sync_nodes(&self, world: &mut World, names: &[String], snapshot: &Snapshot) -> Result<Vec<Change>> {
        let objects = &mut writable(world)?.nodes;
        let mut changes = Vec::new();
        for name in names {
            let live = objects.get(name).map(NodeObject::to_node);
            let planned = node_object_change(self.desired, node_in(snapshot, name), None, live.as_ref())?;
            let Some((change, written)) = planned else { continue };
            match objects.get_mut(name) {
                Some(object) if change.action == Action::Update => object.update(written),
                _ => drop(objects.insert(name.clone(), NodeObject::new(written))),
            }
            changes.push(change);
        }
        Ok(changes)
    }
}

fn group(world: &mut World) -> &mut Group {
    world.group.as_mut().expect("there is no scaling group")
}
