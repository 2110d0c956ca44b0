//! All that one node should have.

use std::collections::BTreeMap;

use anyhow::Result;
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_model::cloud::issuers;
use keelyard_model::node_files::{CloudNode, NodeSettings, encryption_config, paths};
use keelyard_model::{Site, firewall};
use keelyard_node::phases::{self, Selection};
use keelyard_node::protocol::{Backups, Converge, Mode, Setup};
use keelyard_node::services::backup;
use keelyard_provider::Contents;
use keelyard_spec::{Cni, yaml};

use super::run::{Node, Run};
use crate::record::NodeRecord;
use crate::{access, credentials, providers};

impl Run<'_> {
    pub fn request(&self, node: &Node, phases: Selection, mode: Mode) -> Result<Converge> {
        let setup = self.setup(node, &phases)?;
        Ok(Converge { setup, phases, mode, etcd: None, detect_afresh: false })
    }

    pub fn site(&self) -> Site {
        Site {
            node_image: self.kit.node_image(),
            nodes_are_containers: self.nodes.iter().any(|node| node.facts().conditions.in_container),
            no_resolver: self.nodes.iter().any(|node| node.facts().no_resolver),
            cloud: self.provider.infrastructure().map(|cloud| cloud.site()).unwrap_or_default(),
            ..self.record.borrow().site()
        }
    }

    pub fn settings(&self, node: &Node) -> NodeSettings {
        self.settings_of(&node.record)
    }

    fn settings_of(&self, node: &NodeRecord) -> NodeSettings {
        let (spec, NodeRecord { place, pod_range, .. }) = (self.spec(), node);
        NodeSettings {
            name: node.name().to_owned(),
            role: place.node.role,
            address: place.address,
            pod_range: *pod_range,
            kubernetes: spec.kubernetes.clone(),
            network: spec.network.clone(),
            shows_metrics: spec.monitoring().is_some(),
            cloud: self.provider.infrastructure().map(|_| CloudNode {
                provider_id: self.provider_id(node.name()).unwrap_or_default(),
                issuers: issuers(spec, &self.record.borrow().id),
                concealed_metadata: spec.pool(&place.node.pool).and_then(|pool| spec.concealed_metadata(pool)),
            }),
        }
    }

    pub fn provider_id(&self, node: &str) -> Option<String> {
        self.provider.infrastructure()?.provider_id(node)
    }

    /// Without credentials, and without what only the control plane has.
    pub(super) fn common_setup(&self, node: &NodeRecord, Contents { programs, images }: &Contents) -> Setup {
        let (spec, blueprint, record) = (self.spec(), self.goal.blueprint, self.record.borrow());
        let runs_builtin = spec.network.cni == Cni::Builtin || blueprint.builtin_stands_in();
        Setup {
            node: self.settings_of(node),
            programs: programs.iter().map(|(name, blob)| (name.clone(), blob.sha256.clone())).collect(),
            images: images.iter().map(|image| (image.reference.clone(), image.archive.sha256.clone())).collect(),
            runtime: providers::runtime(&node.place.node),
            registries: self.goal.files.registries(),
            // A cloud's own rules are its nodes' firewall.
            firewall: (spec.firewall.enabled && self.provider.infrastructure().is_none())
                .then(|| firewall::nftables(blueprint, &self.site(), &node.on_site())),
            api_servers: record.control_plane().map(|node| node.place.address).collect(),
            builtin_port: blueprint.tunnel().filter(|_| runs_builtin).map(|tunnel| tunnel.port),
            credentials: Vec::new(),
            issued_after: record.renew_before,
            control_plane_files: BTreeMap::new(),
            backups: None,
            join: None,
        }
    }

    /// Holds keys only if one of `phases` writes them.
    fn setup(&self, node: &Node, phases: &Selection) -> Result<Setup> {
        let (spec, record) = (self.spec(), self.record.borrow());
        let mut setup = self.common_setup(&node.record, &node.contents);
        if phases.has(phases::CERTS) || phases.has(phases::KUBECONFIG) {
            let api_names = access::api_names(&*self.provider, &node.record.place);
            setup.credentials = credentials::of_node(spec, self.keys()?, &node.record, &api_names)?;
        }
        if node.is_control_plane() {
            let encryption = BASE64_STANDARD.encode(yaml::to_string(&encryption_config(&self.keys()?.encryption))?);
            setup.control_plane_files = self.goal.files.control_plane.clone();
            setup.control_plane_files.insert(paths::ENCRYPTION_CONFIG.to_owned(), encryption);
            setup.join = self.join()?;
            let pod_ranges = self.survey.places.iter().filter_map(|place| record.node(&place.node.name));
            let pod_ranges = pod_ranges.map(|node| (node.name().to_owned(), node.pod_range));
            setup.backups = Some(Backups {
                every: spec.backups.every.interval(),
                keep: spec.backups.keep,
                to: spec.backups.to.to_string(),
                cluster: backup::Cluster {
                    name: spec.name.clone(),
                    id: record.id.clone(),
                    kubernetes_version: spec.kubernetes.version.to_string(),
                },
                recipient: self.keys()?.backup_recipient.clone(),
                keys: self.keys()?.to_backup(&pod_ranges.collect()),
            });
        }
        Ok(setup)
    }
}
