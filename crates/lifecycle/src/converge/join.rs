//! What the join service offers the workers of scaling groups.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use anyhow::{Context, Result};
use ipnet::Ipv4Net;
use keelyard_model::cloud::Names;
use keelyard_node::join::{Cloud, FORMAT_VERSION, Offer, PoolOffer};
use keelyard_node::phases::JOIN_SERVICE;
use keelyard_node::protocol::{Join, Mode, Setup};
use keelyard_provider::{Contents, Place};
use keelyard_spec::Role;

use super::node_objects::marks_of_member;
use super::run::{Node, Run};
use crate::record::{NodeRecord, Stage};
use crate::{kit, together};

impl Run<'_> {
    /// Comes after the API servers, since no kubelet may be newer than they are.
    pub async fn renew_offer(&self) -> Result<()> {
        together(self.nodes.iter().map(|node| self.change(node, &[JOIN_SERVICE], Mode::Start))).await.map(drop)
    }

    /// What this node hands out to workers.
    pub fn offered_by(&self, node: &Node) -> Result<Vec<Contents>> {
        let serves = node.is_control_plane() && self.scaling().is_some();
        self.nameless_workers().filter(|_| serves).map(|worker| self.kit.contents(&worker.place.node)).collect()
    }

    /// For a control-plane node.
    pub(super) fn join(&self) -> Result<Option<Join>> {
        let Some((cloud, authority)) = self.scaling().and_then(|cloud| Some((cloud, cloud.join_authority()?))) else {
            return Ok(None);
        };
        let (spec, record, ca) = (self.spec(), self.record.borrow(), &self.keys()?.cluster);
        let mut pools = BTreeMap::new();
        for worker in self.nameless_workers() {
            let offer = self.pool_offer(&worker, Names::new(spec, &record.id))?;
            pools.insert(worker.place.node.pool, offer);
        }
        let offer = Offer {
            version: FORMAT_VERSION,
            cluster_name: spec.name.clone(),
            signer: ca.signer.clone(),
            trust: ca.bundle(),
            chain: ca.chain.clone(),
            reserved_ranges: record.nodes.iter().map(|node| node.pod_range).collect(),
            pools,
        };
        Ok(Some(Join { cluster_id: record.id.clone(), authority, cloud: Cloud::of(spec, &cloud.site())?, offer }))
    }

    fn pool_offer(&self, worker: &NodeRecord, names: Names) -> Result<PoolOffer> {
        let node = &worker.place.node;
        // Its certificates will be new, whenever the others' were.
        let setup = Setup { issued_after: None, ..self.common_setup(worker, &self.kit.contents(node)?) };
        Ok(PoolOffer {
            group: names.group(&node.pool),
            arch: node.arch,
            program: setup.programs.get("keelyard-node").context("the bundle has no keelyard-node")?.clone(),
            blobs: setup.programs.values().chain(setup.images.values()).cloned().collect(),
            marks: marks_of_member(self.goal.blueprint.pool(&node.pool).context("the pool is gone")?),
            setup: serde_json::to_value(setup)?,
        })
    }

    /// One of each pool. The join service fills in who it is.
    fn nameless_workers(&self) -> impl Iterator<Item = NodeRecord> {
        kit::samples(self.spec()).into_iter().filter(|node| node.role == Role::Worker).map(|node| {
            let node = keelyard_spec::Node { name: String::new(), ..node };
            let place = Place { node, address: Ipv4Addr::UNSPECIFIED, ssh_ports: Vec::new() };
            NodeRecord { place, pod_range: Ipv4Net::default(), stage: Stage::Joining }
        })
    }
}
