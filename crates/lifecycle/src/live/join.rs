//! What the join service offers the workers of scaling groups.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_model::cloud::Names;
use keelyard_protocol::join::{Cloud, FORMAT_VERSION, LargeRanges, Offer, PoolOffer};
use keelyard_protocol::{Join, Setup};
use keelyard_provider::{Contents, Place};
use keelyard_spec::Role;

use super::setup::NodeSetups;
use crate::artifacts;
use crate::planner::labels_and_taints_of_member;
use crate::record::{NodeRecord, NodeStage};

impl NodeSetups<'_> {
    /// The binaries and images that this node's join service serves to workers.
    pub fn offered_by(&self, node: &NodeRecord) -> Result<Vec<Contents>> {
        let has_groups = self.provider.infrastructure().is_some_and(|cloud| cloud.join_authority().is_some());
        if !node.is_control_plane() || !has_groups {
            return Ok(Vec::new());
        }
        self.template_workers().map(|worker| self.artifacts.contents(&worker.place.node)).collect()
    }

    /// The join service's settings for a control-plane node, or `None` if the provider has no scaling groups.
    pub fn join(&self) -> Result<Option<Join>> {
        let Some(cloud) = self.provider.infrastructure() else { return Ok(None) };
        let Some(authority) = cloud.join_authority() else { return Ok(None) };
        let spec = self.spec();
        let mut pools = BTreeMap::new();
        for worker in self.template_workers() {
            let offer = self.pool_offer(&worker, Names::new(spec, &self.record.id))?;
            pools.insert(worker.place.node.pool, offer);
        }
        let ca = &self.keys.cluster;
        let offer = Offer {
            version: FORMAT_VERSION,
            cluster_name: spec.name.clone(),
            signer: ca.signer.clone(),
            trust: ca.bundle(),
            chain: ca.chain.clone(),
            reserved_ranges: self.record.nodes.iter().map(|node| node.pod_range).collect(),
            pools,
        };
        Ok(Some(Join { cluster_id: self.record.id.clone(), authority, cloud: Cloud::of(spec, &cloud.site())?, offer }))
    }

    fn pool_offer(&self, worker: &NodeRecord, names: Names) -> Result<PoolOffer> {
        let node = &worker.place.node;
        // A joining worker always gets new certificates, so a pending renewal does not apply to it.
        let setup = Setup { issued_after: None, ..self.common_setup(worker)? };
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
            program: setup.programs.get("keelyard-node").context("the bundle has no keelyard-node")?.clone(),
            blobs: setup.programs.values().chain(setup.archives()).cloned().collect(),
            marks: labels_and_taints_of_member(self.blueprint.pool(&node.pool).context("the pool is gone")?),
            setup: serde_json::to_value(setup)?,
            large_ranges: (ranges.prefix_length < network.mask_size()).then_some(ranges),
        })
    }

    /// Returns a template worker for each pool. The join service fills in its name and address.
    fn template_workers(&self) -> impl Iterator<Item = NodeRecord> {
        artifacts::sample_nodes(self.spec()).into_iter().filter(|node| node.role == Role::Worker).map(|node| {
            let node = keelyard_spec::Node { name: String::new(), ..node };
            let place = Place { node, address: Ipv4Addr::UNSPECIFIED, ssh_ports: Vec::new() };
            NodeRecord { place, pod_range: Ipv4Net::default(), stage: NodeStage::Joining }
        })
    }
}
