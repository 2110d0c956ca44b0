//! Builds the desired state of one node, as `keelyard-node` receives it.

use std::cell::LazyCell;
use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::catalog::AgentService;
use keelyard_model::cloud::issuers;
use keelyard_model::node_files::credential_provider::CloudRegistry;
use keelyard_model::node_files::{CloudNode, NodeSettings, paths};
use keelyard_model::{Blueprint, ProxyEnvironment, firewall};
use keelyard_protocol::{BackupSetup, Converge, ConvergeMode, NodeSetup, Phase, PhaseSelection, PoolSettings, backup};
use keelyard_provider::{MachineProvider, NodePreload};
use keelyard_spec::{Cni, NodeAgent, ProxyLogins, Spec};

use super::LiveCluster;
use crate::artifacts::NodeArtifacts;
use crate::files::SpecFiles;
use crate::frozen_defaults::FrozenDefaults;
use crate::images::Archive;
use crate::intent::Intent;
use crate::keys::Keys;
use crate::record::{ClusterRecord, NodeRecord, NodeStage};
use crate::{access, credentials, providers};

/// What the nodes' settings are derived from.
pub struct NodeSetups<'a> {
    pub blueprint: &'a Blueprint,
    pub record: &'a ClusterRecord,
    pub provider: &'a dyn MachineProvider,
    pub artifacts: &'a NodeArtifacts,
    pub keys: Arc<Keys>,
    files: &'a SpecFiles,
    archives: &'a [Archive],
    intent: &'a Intent,
}

impl<'a> NodeSetups<'a> {
    pub fn new(live: &'a LiveCluster, record: &'a ClusterRecord) -> Result<Self> {
        Ok(Self {
            blueprint: live.operation.blueprint,
            record,
            provider: live.provider()?,
            artifacts: live.artifacts()?,
            keys: live.keys.get()?,
            files: live.operation.files,
            archives: &live.archives,
            intent: &live.operation.intent,
        })
    }

    pub fn spec(&self) -> &'a Spec {
        self.blueprint.spec()
    }

    pub fn request(&self, node: &NodeRecord, phases: PhaseSelection, mode: ConvergeMode) -> Result<Converge> {
        Ok(Converge { setup: self.setup(node, phases)?, phases, mode, etcd: None, redetect_cri_socket: false })
    }

    pub fn settings(&self, node: &NodeRecord) -> NodeSettings {
        let spec = self.spec();
        let place = &node.place;
        NodeSettings {
            name: node.name().to_owned(),
            role: place.node.role,
            address: place.address,
            pod_range: node.pod_range,
            kubernetes: spec.kubernetes.clone(),
            network: spec.network.clone(),
            exposes_metrics: spec.monitoring().is_some(),
            cloud: self.provider.infrastructure().map(|cloud| CloudNode {
                provider_id: cloud.provider_id(node.name()).unwrap_or_default(),
                issuers: issuers(spec, &self.record.id),
                concealed_metadata: spec.pool(&place.node.pool).and_then(|pool| spec.concealed_metadata(pool)),
                registry: CloudRegistry::of(spec),
            }),
        }
    }

    /// The node's setup without credentials, and without the parts that only the control plane has.
    pub fn common_setup(&self, node: &NodeRecord) -> Result<NodeSetup> {
        let NodePreload { binaries, images } = self.artifacts.contents(&node.place.node)?;
        let spec = self.spec();
        let runs_builtin = spec.network.cni == Cni::Builtin || self.blueprint.builtin_replaces_cni();
        let tunnel = if runs_builtin { self.blueprint.tunnel() } else { None };
        // A cloud's own rules are its nodes' firewall.
        let has_firewall = spec.firewall.enabled && self.provider.infrastructure().is_none();
        // Collecting the facts takes time for each node, so it is done only if they are needed.
        let facts = LazyCell::new(|| self.record.cluster_facts());
        let agent = match spec.node_agent {
            NodeAgent::Service => AgentService::of(self.blueprint, &facts, node.name()),
            NodeAgent::DaemonSet => None,
        };
        Ok(NodeSetup {
            node: self.settings(node),
            binaries: binaries.into_iter().map(|(name, blob)| (name, blob.sha256)).collect(),
            images: images.into_iter().map(|image| (image.reference, image.archive.sha256)).collect(),
            image_archives: self.archives_for(node).iter().map(|archive| archive.content.clone()).collect(),
            runtime: providers::runtime(&node.place.node),
            registries: self.files.registries(),
            pool: self.pool_settings(&node.place.node.pool),
            proxy: self.proxy(),
            api_server_proxy: None,
            firewall: has_firewall.then(|| firewall::nftables(self.blueprint, &facts, &node.to_cluster_node())),
            api_servers: self.record.control_plane().map(|node| node.place.address).collect(),
            api_vip: if node.is_control_plane() { spec.api_vip() } else { None },
            builtin_port: tunnel.map(|tunnel| tunnel.port),
            agent,
            credentials: Vec::new(),
            issued_after: self.record.renew_before,
            certificates: spec.certificates,
            etcd: spec.etcd,
            control_plane_files: BTreeMap::new(),
            backups: None,
            join: None,
        })
    }

    /// A node whose pool has left the spec gets no settings, and is wiped next.
    fn pool_settings(&self, name: &str) -> PoolSettings {
        let Some(pool) = self.spec().pool(name) else { return PoolSettings::default() };
        PoolSettings {
            kubelet: pool.kubelet.clone(),
            sysctls: pool.sysctls.clone(),
            kernel_modules: pool.kernel_modules.clone(),
            files: self.files.pools.get(name).cloned().unwrap_or_default(),
            packages: pool.packages.clone(),
        }
    }

    fn proxy(&self) -> Option<ProxyEnvironment> {
        let proxy = ProxyEnvironment::of(self.spec())?;
        let stored = &self.files.proxy_logins;
        let logins = ProxyLogins { http: stored.http.clone(), https: stored.https.clone() };
        // The spec of a new local cluster does not have the range that the provider has picked.
        let node_cidr = self.spec().network.node_cidr.or(self.record.spec.network.node_cidr);
        Some(proxy.with_logins(&logins).except(node_cidr))
    }

    fn api_server_proxy(&self) -> Option<ProxyEnvironment> {
        let own = self.record.nodes.iter().map(|node| node.place.address);
        let unmanaged = self.record.unmanaged_nodes.iter().map(|node| node.address);
        self.proxy()?.for_api_server(&self.spec().kubernetes, own.chain(unmanaged))
    }

    /// An archive may have been edited since the last `apply`, so other commands give it only to a new node.
    fn archives_for(&self, node: &NodeRecord) -> &'a [Archive] {
        let is_asked_for = self.intent.applies_spec() || matches!(self.intent, Intent::RunPhase { .. });
        if is_asked_for || node.stage == NodeStage::Joining { self.archives } else { &[] }
    }

    /// The node's whole setup. It contains keys only if one of `phases` writes them.
    fn setup(&self, node: &NodeRecord, phases: PhaseSelection) -> Result<NodeSetup> {
        let mut setup = self.common_setup(node)?;
        if phases.has(Phase::Certs) || phases.has(Phase::Kubeconfig) {
            let mut api_names = access::api_names(self.provider, &node.place);
            api_names.extend(self.record.adopted_endpoint.clone());
            setup.credentials = credentials::of_node(self.spec(), &self.keys, node, &api_names)?;
        }
        if node.is_control_plane() {
            let encryption = BASE64_STANDARD.encode(self.keys.encryption_config(self.spec())?);
            setup.control_plane_files = self.files.control_plane.clone();
            setup.control_plane_files.insert(paths::ENCRYPTION_CONFIG.to_owned(), encryption);
            setup.api_server_proxy = self.api_server_proxy();
            setup.join = self.join()?;
            setup.backups = Some(self.backups()?);
        }
        Ok(setup)
    }

    fn backups(&self) -> Result<BackupSetup> {
        let spec = self.spec();
        let pod_ranges = self.record.nodes.iter().map(|node| (node.name().to_owned(), node.pod_range));
        Ok(BackupSetup {
            every: spec.backups.every.interval(),
            keep: spec.backups.keep,
            to: spec.backups.to.to_string(),
            aws_region: match &spec.provider {
                keelyard_spec::ProviderSpec::Aws(aws) => Some(aws.region.clone()),
                _ => None,
            },
            cluster: backup::BackupSource {
                name: spec.name.clone(),
                id: self.record.id.clone(),
                kubernetes_version: spec.kubernetes.version.to_string(),
            },
            recipient: self.keys.backup_recipient.clone(),
            keys: FrozenDefaults::add_to(self.keys.to_backup(&pod_ranges.collect()), spec, self.record)?,
        })
    }
}
