//! What the join service offers the workers of scaling groups.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_model::cloud::CloudNames;
use keelyard_protocol::join::{FORMAT_VERSION, InstanceIdentityProvider, JoinOffer, LargeRanges, PoolOffer};
use keelyard_protocol::{JoinServiceSetup, NodeSetup};
use keelyard_provider::{NodeEndpoint, NodePreload};
use keelyard_spec::Role;

use super::setup::NodeSetups;
use crate::artifacts;
use crate::planner::labels_and_taints_of_member;
use crate::record::{NodeRecord, NodeStage};

impl NodeSetups<'_> {
    /// The binaries and images that this node's join service serves to workers.
    pub fn offered_by(&self, node: &NodeRecord) -> Result<Vec<NodePreload>> {
        let has_groups = self.provider.infrastructure().is_some_and(|cloud| cloud.join_authority().is_some());
        if !node.is_control_plane() || !has_groups {
            return Ok(Vec::new());
        }
        self.template_workers().map(|worker| self.artifacts.contents(&worker.place.node)).collect()
    }

    /// The join service's settings for a control-plane node, or `None` if the provider has no scaling groups.
    pub fn join(&self) -> Result<Option<JoinServiceSetup>> {
        let Some(cloud) = self.provider.infrastructure() else { return Ok(None) };
        let Some(authority) = cloud.join_authority() else { return Ok(None) };
        let spec = self.spec();
        let mut pools = BTreeMap::new();
        for worker in self.template_workers() {
            let offer = self.pool_offer(&worker, CloudNames::new(spec, &self.record.id))?;
            pools.insert(worker.place.node.pool, offer);
        }
        let ca = &self.keys.cluster;
        let offer = JoinOffer {
            version: FORMAT_VERSION,
            cluster_name: spec.name.clone(),
            signer: ca.signer.clone(),
            trust: ca.bundle(),
            chain: ca.chain.clone(),
            reserved_ranges: self.record.nodes.iter().map(|node| node.pod_range).collect(),
            pools,
        };
        Ok(Some(JoinServiceSetup {
            cluster_id: self.record.id.clone(),
            authority,
            cloud: InstanceIdentityProvider::of(spec, &cloud.cloud_facts())?,
            offer,
        }))
    }

    fn pool_offer(&self, worker: &NodeRecord, names: CloudNames) -> Result<PoolOffer> {
        let node = &worker.place.node;
        // A joining worker always gets new certificates, so a pending renewal does not apply to it.
        let setup = NodeSetup { issued_after: None, ..self.common_setup(worker)? };
        let network = &self.spec().network;
        let ranges =
            LargeRanges { pod_cidr: network.pod_cidr, prefix_length: self.spec().pod_prefix_length(&node.pool) };
        let is_gce = self.spec().provider.kind() == keelyard_spec::ProviderKind::Gce;
        let pool = if is_gce { self.spec().pool(&node.pool) } else { None };
        let extra_types = pool.iter().flat_map(|pool| &pool.extra_machine_types);
        Ok(PoolOffer {
            group: names.group(&node.pool),
            extra_groups: extra_types.map(|machine_type| names.extra_group(&node.pool, machine_type)).collect(),
            arch: node.arch,
            node_binary: setup.binaries.get("keelyard-node").context("the bundle has no keelyard-node")?.clone(),
            blobs: setup.binaries.values().chain(setup.archives()).cloned().collect(),
            labels_and_taints: labels_and_taints_of_member(
                self.blueprint.pool(&node.pool).context("the pool is gone")?,
            ),
            setup: serde_json::to_value(setup)?,
            large_ranges: (ranges.prefix_length < network.mask_size()).then_some(ranges),
        })
    }

    /// Returns a template worker for each pool. The join service fills in its name and address.
    fn template_workers(&self) -> impl Iterator<Item = NodeRecord> {
        artifacts::sample_nodes(self.spec()).into_iter().filter(|node| node.role == Role::Worker).map(|node| {
            let node = keelyard_spec::DesiredNode { name: String::new(), ..node };
            let place = NodeEndpoint { node, address: Ipv4Addr::UNSPECIFIED, ssh_ports: Vec::new() };
            NodeRecord { place, pod_range: Ipv4Net::default(), stage: NodeStage::Joining }
        })
    }
}
