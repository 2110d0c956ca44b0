//! All that one node should have.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::cloud::issuers;
use keelyard_model::node_files::{CloudNode, NodeSettings, encryption_config, paths};
use keelyard_model::{Blueprint, firewall};
use keelyard_protocol::{Backups, Converge, Mode, Phase, Selection, Setup, backup};
use keelyard_provider::{Contents, Provider};
use keelyard_spec::{Cni, Spec, yaml};

use super::Live;
use crate::files::Files;
use crate::images::Archive;
use crate::intent::Intent;
use crate::keys::Keys;
use crate::kit::Kit;
use crate::record::{NodeRecord, Record, Stage};
use crate::{access, credentials, providers};

/// What the nodes' settings are derived from.
pub struct NodeSetups<'a> {
    pub blueprint: &'a Blueprint,
    pub record: &'a Record,
    pub provider: &'a dyn Provider,
    pub kit: &'a Kit,
    pub keys: Arc<Keys>,
    files: &'a Files,
    archives: &'a [Archive],
    intent: &'a Intent,
}

impl<'a> NodeSetups<'a> {
    pub fn new(live: &'a Live, record: &'a Record) -> Result<Self> {
        Ok(Self {
            blueprint: live.job.blueprint,
            record,
            provider: live.provider()?,
            kit: live.kit()?,
            keys: live.keys.get()?,
            files: live.job.files,
            archives: &live.archives,
            intent: &live.job.intent,
        })
    }

    pub fn spec(&self) -> &'a Spec {
        self.blueprint.spec()
    }

    pub fn request(&self, node: &NodeRecord, phases: Selection, mode: Mode) -> Result<Converge> {
        Ok(Converge { setup: self.setup(node, phases)?, phases, mode, etcd: None, detect_afresh: false })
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
            shows_metrics: spec.monitoring().is_some(),
            cloud: self.provider.infrastructure().map(|cloud| CloudNode {
                provider_id: cloud.provider_id(node.name()).unwrap_or_default(),
                issuers: issuers(spec, &self.record.id),
                concealed_metadata: spec.pool(&place.node.pool).and_then(|pool| spec.concealed_metadata(pool)),
            }),
        }
    }

    /// Without credentials, and without what only the control plane has.
    pub fn common_setup(&self, node: &NodeRecord) -> Result<Setup> {
        let Contents { programs, images } = self.kit.contents(&node.place.node)?;
        let spec = self.spec();
        let runs_builtin = spec.network.cni == Cni::Builtin || self.blueprint.builtin_stands_in();
        let tunnel = if runs_builtin { self.blueprint.tunnel() } else { None };
        // A cloud's own rules are its nodes' firewall.
        let has_firewall = spec.firewall.enabled && self.provider.infrastructure().is_none();
        Ok(Setup {
            node: self.settings(node),
            programs: programs.into_iter().map(|(name, blob)| (name, blob.sha256)).collect(),
            images: images.into_iter().map(|image| (image.reference, image.archive.sha256)).collect(),
            image_archives: self.archives_for(node).iter().map(|archive| archive.content.clone()).collect(),
            runtime: providers::runtime(&node.place.node),
            registries: self.files.registries(),
            firewall: has_firewall.then(|| firewall::nftables(self.blueprint, &self.record.site(), &node.on_site())),
            api_servers: self.record.control_plane().map(|node| node.place.address).collect(),
            api_vip: spec.api_vip().filter(|_| node.is_control_plane()),
            builtin_port: tunnel.map(|tunnel| tunnel.port),
            credentials: Vec::new(),
            issued_after: self.record.renew_before,
            control_plane_files: BTreeMap::new(),
            backups: None,
            join: None,
        })
    }

    /// An archive may have been edited since the last `apply`, so other commands give it only to a new node.
    fn archives_for(&self, node: &NodeRecord) -> &'a [Archive] {
        let is_asked_for = self.intent.applies_spec() || matches!(self.intent, Intent::RunPhase { .. });
        if is_asked_for || node.stage == Stage::Joining { self.archives } else { &[] }
    }

    /// Holds keys only if one of `phases` writes them.
    fn setup(&self, node: &NodeRecord, phases: Selection) -> Result<Setup> {
        let mut setup = self.common_setup(node)?;
        if phases.has(Phase::Certs) || phases.has(Phase::Kubeconfig) {
            let api_names = access::api_names(self.provider, &node.place);
            setup.credentials = credentials::of_node(self.spec(), &self.keys, node, &api_names)?;
        }
        if node.is_control_plane() {
            let encryption = BASE64_STANDARD.encode(yaml::to_string(&encryption_config(&self.keys.encryption))?);
            setup.control_plane_files = self.files.control_plane.clone();
            setup.control_plane_files.insert(paths::ENCRYPTION_CONFIG.to_owned(), encryption);
            setup.join = self.join()?;
            setup.backups = Some(self.backups());
        }
        Ok(setup)
    }

    fn backups(&self) -> Backups {
        let spec = self.spec();
        let pod_ranges = self.record.nodes.iter().map(|node| (node.name().to_owned(), node.pod_range));
        Backups {
            every: spec.backups.every.interval(),
            keep: spec.backups.keep,
            to: spec.backups.to.to_string(),
            cluster: backup::Cluster {
                name: spec.name.clone(),
                id: self.record.id.clone(),
                kubernetes_version: spec.kubernetes.version.to_string(),
            },
            recipient: self.keys.backup_recipient.clone(),
            keys: self.keys.to_backup(&pod_ranges.collect()),
        }
    }
}
