//! Reads the real cluster for a snapshot.

use std::collections::BTreeMap;

use anyhow::{Context, Result};
use jiff::Timestamp;
use keelyard_addons::AddonManager;
use keelyard_cloud::DesiredCloudState;
use keelyard_kube::{Api, DeprecatedApi, ListScope, Node};
use keelyard_model::node_files::paths;
use keelyard_model::{Blueprint, ClusterFacts};
use keelyard_protocol::etcd::LogPosition;
use keelyard_protocol::request::ReadEtcdLog;
use keelyard_protocol::{ConvergeMode, Phase, PhaseSelection};
use keelyard_provider::{ScalingGroupMember, ScalingGroups};

use super::prefetch::{self, Prefetched};
use super::setup::NodeSetups;
use super::{LiveCluster, RoundCache, addons, system_objects, volumes};
use crate::access::ApiConnection;
use crate::backend::Reader;
use crate::intent::Intent;
use crate::keys::{BackupKey, Keys};
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::snapshot::{AddonChange, Inspection, MachineKind, Machines, ObjectChanges, Snapshot, StoredSecrets};
use crate::volume::Volume;
use crate::{CommandContext, providers};

/// The desired state that a cloud's resources are compared with.
pub fn desired_cloud_state(
    tools: &CommandContext,
    blueprint: &Blueprint,
    record: &ClusterRecord,
    keys: &Keys,
) -> DesiredCloudState {
    let joining = record.nodes.iter().filter(|node| node.stage == NodeStage::Joining);
    DesiredCloudState {
        blueprint: blueprint.clone(),
        service_account_key: keys.service_account.public.clone(),
        initialized: record.initialized || record.restoring,
        joining: joining.map(|node| node.name().to_owned()).collect(),
        only_infrastructure: false,
        has_all_addons: true,
        update_images: Default::default(),
        timeout: tools.timeout,
    }
}

impl LiveCluster<'_> {
    pub fn api_for_reading(&self) -> Result<Api> {
        let connection = self.round.for_reading.as_ref().context("the Kubernetes API does not answer")?;
        Ok(connection.with_retry_timeout(self.operation.tools.timeout))
    }
}

impl Reader for LiveCluster<'_> {
    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    async fn begin(&mut self) -> Result<StoredSecrets> {
        self.round = RoundCache::default();
        let stored = self.keys.stored();
        Ok(StoredSecrets {
            has_keys: stored.is_some(),
            has_backup_key: self.operation.state.contains::<BackupKey>().await?,
            needs_encryption: self.operation.state.has_unencrypted_secrets().await?,
            ca_rotation: stored.and_then(|keys| keys.rotation),
        })
    }

    async fn survey(&mut self, record: &ClusterRecord) -> Result<Machines> {
        let operation = self.operation;
        let mut spec = self.desired.spec.clone();
        spec.network.node_cidr = spec.network.node_cidr.or(record.spec.network.node_cidr);
        let is_first_survey = self.provider.is_none();
        let mut desired_state = None;
        if spec.provider.kind().is_cloud() {
            desired_state = Some(DesiredCloudState {
                only_infrastructure: operation.intent == Intent::Infrastructure,
                has_all_addons: operation.intent.applies_spec() && operation.phases.has(Phase::ListedAddons),
                // The first round pins what it has found, so that no later one meets an image that was not confirmed.
                update_images: if is_first_survey { operation.update_images.clone() } else { Default::default() },
                ..desired_cloud_state(operation.tools, operation.blueprint, record, &*self.keys.get()?)
            });
        }
        let with_wanted_flows = ClusterRecord { addon_flows: self.desired.addon_flows.clone(), ..record.clone() };
        self.provider =
            Some(providers::pick(&operation.tools.cache, operation.state, &spec, &with_wanted_flows, desired_state)?);

        let mut piggybacks = BTreeMap::new();
        if is_first_survey && prefetch::is_worthwhile(&operation.intent, &spec, record) {
            self.prepare(&record.nodes.iter().collect::<Vec<_>>()).await?;
            piggybacks = prefetch::inspections(self, record)?;
        }
        let mut survey = self.timeline.time("look at the machines", self.provider()?.survey_with(&piggybacks)).await?;
        self.round.prefetched = Some(Prefetched::new(record, std::mem::take(&mut survey.piggyback_outputs)));
        let kind = match self.provider()?.infrastructure() {
            Some(cloud) if cloud.join_authority().is_some() => MachineKind::CloudWithGroups,
            Some(_) => MachineKind::Cloud,
            None if providers::has_infrastructure(&spec) => MachineKind::Local,
            None => MachineKind::Existing,
        };
        Ok(Machines { survey, kind })
    }

    async fn groups(&self, refresh: bool) -> Result<ScalingGroups> {
        let cloud = self.provider()?.infrastructure().context("only a cloud has scaling groups")?;
        if refresh { cloud.refresh_groups().await } else { Ok(cloud.groups()) }
    }

    fn provider_id(&self, node: &str) -> Option<String> {
        self.provider.as_ref()?.infrastructure()?.provider_id(node)
    }

    async fn list_nodes(&mut self, through: &[&NodeRecord]) -> Option<Vec<Node>> {
        let provider = self.provider.as_ref()?;
        let machines = through.iter().filter_map(|node| provider.machine(&node.place).ok());
        let keys = self.keys.get().ok()?;
        let connected = if self.began_adopting {
            ApiConnection::to_any_directly(machines, &keys).await
        } else {
            ApiConnection::to_any(machines, &keys).await
        };
        self.round.for_reading = connected.inspect_err(|error| tracing::info!("{error:#}")).ok();
        let listed = self.api_for_reading().ok()?.list_typed(&ListScope::all()).await;
        listed.inspect_err(|error| tracing::info!("{error:#}")).ok()
    }

    async fn is_orphan(&self, member: &ScalingGroupMember) -> bool {
        let ask = async {
            self.provider()?.machine(&member.place)?.run(&["test", "-e", paths::KUBELET_CONFIG], &[]).await?;
            // It may have joined since the Nodes were listed.
            let object = self.api_for_reading()?.get_typed::<Node>("", &member.place.node.name).await?;
            anyhow::Ok(object.is_none())
        };
        // A member that is unreachable, or has no kubelet yet, is still joining.
        ask.await.unwrap_or(false)
    }

    async fn prepare(&mut self, nodes: &[&NodeRecord]) -> Result<()> {
        let lacks_an_architecture = |artifacts: &crate::artifacts::NodeArtifacts| {
            nodes.iter().any(|node| artifacts.node_binary(node.place.node.arch).is_err())
        };
        if self.artifacts.get().is_some_and(lacks_an_architecture) {
            self.artifacts.take();
        }
        self.fetch_bundle(nodes).await
    }

    async fn inspect(&self, node: &NodeRecord, target: &ClusterRecord, phases: PhaseSelection) -> Result<Inspection> {
        if phases == self.desired.phases
            && let Some(prefetched) = &self.round.prefetched
            && let Some(inspection) = prefetched.inspection(node.name(), target)
        {
            return Ok(inspection);
        }
        let request = NodeSetups::new(self, target)?.request(node, phases, ConvergeMode::Inspect)?;
        let remote = self.remote(node)?;
        Ok(self.timeline.time(format!("inspect {}", node.name()), remote.call(request)).await?.into())
    }

    async fn read_etcd_log(&self, node: &NodeRecord) -> Result<Option<LogPosition>> {
        self.remote(node)?.call(ReadEtcdLog).await
    }

    async fn diff_objects(&self, snapshot: &Snapshot) -> Result<ObjectChanges> {
        let api = self.api_for_reading()?;
        let wanted = system_objects::wanted(self, snapshot)?;
        let plan_addons =
            async { AddonManager::new(api.clone()).plan(&addons::wanted(self, snapshot, Some(&api)).await?).await };
        let (system, mut planned) = tokio::try_join!(system_objects::diff_all(&api, &wanted), plan_addons)?;
        if !addons::may_prune(self) {
            planned.remove_pruning();
        }
        let warnings = planned.kept.iter().map(ToString::to_string).collect();
        Ok(ObjectChanges {
            system,
            addons_need_writing: !planned.is_up_to_date(),
            changes_webhooks: planned.changes_webhooks(),
            addons: planned.changes.into_iter().map(addons::for_plan).collect(),
            warnings,
        })
    }

    async fn check_webhooks(&self) -> Result<()> {
        self.api_for_reading()?.check_webhooks().await
    }

    async fn list_volumes(&self) -> Result<Vec<Volume>> {
        volumes::list(&self.api_for_reading()?).await
    }

    async fn requested_deprecated_apis(&self, node: &NodeRecord) -> Result<Vec<DeprecatedApi>> {
        let machine = self.provider()?.machine(&node.place)?;
        let connection = ApiConnection::to_own_api_server(&*machine, &*self.keys.get()?).await?;
        connection.requested_deprecated_apis().await
    }

    async fn first_objects(&self, target: &ClusterRecord) -> Result<Vec<AddonChange>> {
        let nodes = target.nodes.iter().map(NodeRecord::to_cluster_node).collect();
        let cluster_facts = ClusterFacts { nodes, ..ClusterFacts::placeholder(&self.desired.spec) };
        let mut changes = Vec::new();
        for addon in addons::render(self, cluster_facts).await? {
            changes.extend(addon.changes_of_install()?.into_iter().map(addons::for_plan));
        }
        Ok(changes)
    }
}
