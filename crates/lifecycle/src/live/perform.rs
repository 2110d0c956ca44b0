//! Dispatches each step to the code that executes it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use keelyard_engine::Change;
use keelyard_model::cloud::CloudNames;
use keelyard_model::node_files::paths;
use keelyard_protocol::etcd::{self, EtcdHealth};
use keelyard_protocol::request::{
    CompactEtcd, DefragmentEtcd, DisarmEtcdAlarms, ForceNewEtcdCluster, Members, ReadEtcdHealth, RemoveMember,
    RestartKubelet, RestoreSnapshot, SetDataAside, StopApiServer, StopControlPlane, StopSystemPods, StopWorkloads,
    StoreBackup,
};

use super::setup::NodeSetups;
use super::{
    LiveCluster, StepContext, addons, api, default_objects, eviction, first_pods, lock, nodes, reboot, release_leases,
    store_files, system_objects, terminated_members, user_files, volumes, waits,
};
use crate::backend::Performer;
use crate::planner::{check_quorum, check_writable};
use crate::record::ClusterRecord;
use crate::snapshot::Snapshot;
use crate::step::Step;

/// How long a cloud may take to act on a policy that keelyard has just written.
const IAM_PROPAGATION: Duration = Duration::from_secs(120);

impl Performer for LiveCluster<'_> {
    async fn save(&self, record: &ClusterRecord) -> Result<()> {
        self.operation.state.write(record).await
    }

    async fn pause_maintenance(&self, snapshot: &Snapshot) {
        self.pause.begin(self, snapshot).await;
    }

    async fn perform(&self, step: &Step, record: &ClusterRecord, snapshot: &Snapshot) -> Result<Vec<Change>> {
        let cx = StepContext { live: self, record, snapshot };
        let result = match step {
            Step::Configure { node, phases, mode } => nodes::configure(cx, node, *phases, *mode).await,
            Step::SyncNodeObjects { nodes } => api::sync_nodes(cx, nodes).await,
            Step::ApplySystemObjects => system_objects::apply(cx).await,
            Step::UpdateWebhooks => addons::update_webhooks(cx).await,
            Step::ApplyAddons => addons::apply(cx).await,
            Step::ApplyAddonsInOrder { dns_on } => Box::pin(addons::apply_in_order(cx, dns_on)).await,
            Step::PruneAddons => addons::prune(cx).await,
            step => Box::pin(perform_without_changes(cx, step)).await.map(|()| Vec::new()),
        };
        if result.is_err()
            && let Some(member) = Box::pin(terminated_members::of_step(cx, step)).await
        {
            self.operation.tools.step(format!("{member} has left its scaling group meanwhile"));
            return Ok(Vec::new());
        }
        result
    }
}

/// Runs the steps that report no changes of their own.
async fn perform_without_changes(cx: StepContext<'_>, step: &Step) -> Result<()> {
    let live = cx.live;
    let operation = live.operation;
    let progress = operation.tools.progress();
    match step {
        Step::EncryptSecrets => operation.state.encrypt_secrets().await.map(drop),
        Step::StoreKeys => live.timeline.time("store the keys", live.keys.store(operation.backup)).await,
        Step::StoreFiles => store_files(operation.state, operation.files).await,
        Step::AdvanceCaRotation(to) => live.keys.advance_rotation(*to).await,

        Step::FetchBundle => fetch_bundle(cx).await,
        Step::EnsureMachines { nodes } => ensure_machines(cx, nodes).await,
        Step::PowerOff { node } => {
            let power = live.provider()?.power().context("the provider cannot switch its machines off")?;
            live.timeline.time(step.to_string(), power.power_off(node)).await
        }
        Step::BuildInfrastructure => cx.cloud()?.create_resources(&cx.snapshot.machines.survey, progress).await,
        Step::PruneInfrastructure => {
            live.timeline.time("delete what is no longer needed", cx.cloud()?.delete_unused_resources(progress)).await
        }
        Step::Wipe { node } => {
            let removed = live.provider()?.remove(&cx.node(node)?.record.place);
            let warnings = live.timeline.time(format!("remove {node}"), removed).await?;
            warnings.iter().for_each(|warning| operation.tools.warn(warning));
            Ok(())
        }
        Step::Detach { member } => cx.cloud()?.detach(member).await,
        Step::Terminate { member, shrink } => cx.cloud()?.terminate(member, *shrink).await,
        Step::AdoptVolumes { from } => {
            let warnings = cx.cloud()?.adopt_volumes(CloudNames { cluster: &from.name, id: &from.id }).await?;
            warnings.iter().for_each(|warning| operation.tools.warn(warning));
            Ok(())
        }

        Step::Upload { node } => nodes::upload(cx, node).await,
        Step::RestartKubelet { node } => cx.call(step, node, RestartKubelet).await,
        Step::Reboot { node, boot_id } => reboot::reboot(cx, step.to_string(), node, boot_id).await,
        Step::StopApiServer { node } => cx.call(step, node, StopApiServer).await,
        Step::StopControlPlane { node } => cx.call(step, node, StopControlPlane).await,
        Step::StopWorkloads { node } => cx.call(step, node, StopWorkloads).await,
        Step::StopSystemPods { node } => cx.call(step, node, StopSystemPods).await,

        Step::CheckQuorum { node, change, via } => await_quorum_without(cx, node, *change, via).await,
        Step::JoinEtcd { node, via } => nodes::join_etcd(cx, node, via).await,
        Step::PromoteEtcdMember { node, via } => nodes::promote_etcd_member(cx, node, via).await,
        Step::RemoveEtcdMember { node, via } => {
            cx.call(step, via, RemoveMember { name: node.clone(), address: cx.node(node)?.record.place.address }).await
        }
        Step::SetEtcdDataAside { node } => cx.call(step, node, SetDataAside).await,
        Step::RestoreEtcdSnapshot { node } => {
            let backup = operation.backup.context("there is no backup to restore")?;
            cx.remote(node)?.machine.put(&backup.snapshot, paths::RESTORE_SNAPSHOT, 0o600).await?;
            let settings = NodeSetups::new(live, cx.record)?.settings(&cx.node(node)?.record);
            cx.call(step, node, RestoreSnapshot(settings)).await
        }
        Step::ForceNewEtcdCluster { node } => {
            let settings = NodeSetups::new(live, cx.record)?.settings(&cx.node(node)?.record);
            cx.call(step, node, ForceNewEtcdCluster(settings)).await
        }
        Step::CompactEtcd { via } => cx.call(step, via, CompactEtcd).await,
        Step::DefragmentEtcd { node } => cx.call(step, node, DefragmentEtcd).await,
        Step::DisarmEtcdAlarms { via } => cx.call(step, via, DisarmEtcdAlarms).await,
        Step::CheckEtcdWritable { via } => await_writable_etcd(cx, via).await,
        Step::Backup { via } => back_up(cx, step, via, Duration::ZERO).await,
        Step::FirstBackup { via } => {
            let has_new_permissions = live.desired.spec.backs_up_to_own_cloud();
            let retry_for =
                if has_new_permissions { IAM_PROPAGATION.min(operation.tools.timeout) } else { Duration::ZERO };
            back_up(cx, step, via, retry_for).await
        }

        Step::DeleteNodeObject { node } => cx.api().await?.delete(&keelyard_kube::Kind::NODE, "", node).await,
        Step::Cordon { node } => cx.api().await?.cordon(node).await,
        Step::ExcludeFromLoadBalancers { node } => eviction::exclude_from_load_balancers(cx, node).await,
        Step::Uncordon { node } => eviction::uncordon(cx, node).await,
        Step::Drain { node, is_kubelet_alive } => api::drain(cx, node, *is_kubelet_alive).await,
        Step::PrefillEtcd { node } => default_objects::prefill_etcd(cx, step, node).await,
        Step::CacheDefaultObjects => default_objects::cache(cx).await,
        Step::PrepareFirstPods { nodes } => first_pods::prepare(cx, nodes).await,
        Step::CreateFirstPods { nodes, dns_on } => first_pods::create(cx, nodes, dns_on).await,
        Step::CheckWebhooks => cx.with_api(step.to_string(), async |api| api.check_webhooks().await).await,
        Step::ReleaseLeases { renewed_before } => {
            let api = cx.api().await?.with_retry_timeout(Duration::ZERO);
            release_leases(&api, *renewed_before).await
        }

        Step::CheckVolumes { node, known } => volumes::check(cx, node, known).await,
        Step::DeleteVolumes { volumes, .. } => volumes::delete(cx, volumes).await,
        Step::DeleteLostVolumes { volumes } => volumes::delete_lost(cx, volumes).await,

        Step::WriteUserFiles => {
            *lock(&live.user_files) = user_files::write(cx)?;
            Ok(())
        }
        Step::Await(condition, timeout) => waits::until(cx, step.to_string(), condition, *timeout).await,

        Step::Save(_)
        | Step::ReplaceLateMembers
        | Step::DestroyCluster
        | Step::StopNetwork
        | Step::Configure { .. }
        | Step::SyncNodeObjects { .. }
        | Step::ApplySystemObjects
        | Step::UpdateWebhooks
        | Step::ApplyAddons
        | Step::ApplyAddonsInOrder { .. }
        | Step::PruneAddons => bail!("the step `{step}` is carried out elsewhere"),
    }
}

async fn fetch_bundle(cx: StepContext<'_>) -> Result<()> {
    cx.live.fetch_bundle(&cx.snapshot.nodes.iter().map(|node| &node.record).collect::<Vec<_>>()).await
}

async fn ensure_machines(cx: StepContext<'_>, names: &[String]) -> Result<()> {
    let names: BTreeSet<_> = names.iter().collect();
    let mut survey = cx.snapshot.machines.survey.clone();
    survey.node_endpoints.retain(|place| names.contains(&place.node.name));
    fetch_bundle(cx).await?;
    let artifacts = cx.live.artifacts()?;
    let contents =
        survey.node_endpoints.iter().map(|place| Ok((place.node.name.clone(), artifacts.contents(&place.node)?)));
    let contents: BTreeMap<_, _> = contents.collect::<Result<_>>()?;
    let created = cx.live.provider()?.create(&survey, &contents, cx.tools().progress());
    cx.live.timeline.time("make the machines", created).await
}

async fn back_up(cx: StepContext<'_>, step: &Step, via: &str, retry_for: Duration) -> Result<()> {
    let remote = cx.remote(via)?;
    let to = &cx.live.desired.spec.backups.to;
    let store = async || remote.call(StoreBackup { to: to.to_string() }).await;
    let interval = Duration::from_secs(5);
    let location = cx.poll_every(step.to_string(), retry_for, interval..interval, store).await?;
    cx.tools().step(format!("backed up to {location} on {via}"));
    Ok(())
}

/// A member that has just restarted, or a busy machine, may fail one health check and pass the next.
async fn await_quorum_without(cx: StepContext<'_>, node: &str, change: etcd::MemberChange, via: &str) -> Result<()> {
    let remote = cx.remote(via)?;
    let address = cx.node(node)?.record.place.address;
    let check = async || {
        let membership = remote.call(Members).await.context(
            "etcd cannot tell who its members are. If most of them are lost, `keelyard recover` brings the cluster back",
        )?;
        Ok(check_quorum(&membership, address, change)?)
    };
    let timeout = waits::SHORT_TIMEOUT.min(cx.tools().timeout);
    cx.poll(format!("check that etcd can do without {node}"), timeout, check).await
}

async fn await_writable_etcd(cx: StepContext<'_>, via: &str) -> Result<()> {
    let remote = cx.remote(via)?;
    let with_quorum = async || {
        let health: EtcdHealth = remote.call(ReadEtcdHealth).await?;
        ensure!(health.has_quorum, "etcd has no quorum; if most of its members are lost, run `keelyard recover`");
        Ok(health)
    };
    let health = cx.poll("check that etcd takes writes".to_owned(), cx.tools().timeout, with_quorum).await?;
    check_writable(&health)
}
