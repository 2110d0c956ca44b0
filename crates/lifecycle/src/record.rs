//! What state remembers of a cluster, besides its secrets.

use anyhow::Result;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use keelyard_engine::Document;
use keelyard_model::{Guest, Site, SiteNode};
use keelyard_node::identity::Identity;
use keelyard_provider::Place;
use keelyard_spec::{Role, Spec, Version};
use serde::{Deserialize, Serialize};

use crate::refuse;

/// By the node's name.
pub type PodRanges = std::collections::BTreeMap<String, Ipv4Net>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Record {
    pub id: String,
    pub created: Timestamp,
    /// As last applied. During an upgrade, its version is the newest that any API server may run.
    pub spec: Spec,
    /// Those of the spec, and those that are still to be removed.
    pub nodes: Vec<NodeRecord>,
    /// Whether the API has ever answered. From then on, an empty etcd means lost data, not a new cluster.
    pub founded: bool,
    pub upgrade: Option<Upgrade>,
    /// A restore has set etcd's data aside, and not yet put the backup's in its place.
    pub restoring: bool,
    /// Set until every certificate from before this moment is replaced.
    pub renew_before: Option<Timestamp>,
    /// The cluster is a twin, which the next rehearsal may remove.
    pub rehearsal: bool,
    pub guests_invited: bool,
    pub guests: Vec<Guest>,
}

impl Document for Record {
    const NAME: &'static str = "cluster";
    const VERSION: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    pub place: Place,
    pub pod_range: Ipv4Net,
    pub stage: Stage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Stage {
    /// Has not yet been a full member.
    Joining,
    Settled,
    /// Must leave the cluster and be wiped, before it joins anew.
    Condemned,
}

/// An upgrade that has begun, and whose last kubelet is not yet done.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub from: Version,
    /// Whether any API server has been ready on the new version. Until then the user may take the change back.
    pub committed: bool,
}

impl Record {
    pub fn new(spec: &Spec) -> Result<Self> {
        Ok(Self {
            id: keelyard_pki::random::hex_id(12)?,
            created: Timestamp::now(),
            spec: spec.clone(),
            nodes: Vec::new(),
            founded: false,
            upgrade: None,
            restoring: false,
            renew_before: None,
            rehearsal: false,
            guests_invited: false,
            guests: Vec::new(),
        })
    }

    pub fn node(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    /// As it is to be stored: until an API server is touched, the user may still take a new version back.
    pub fn revocable(mut self) -> Self {
        if let Some(upgrade) = self.upgrade.take_if(|upgrade| !upgrade.committed) {
            self.spec.kubernetes.version = upgrade.from;
        }
        self
    }

    pub fn set_stage(&mut self, name: &str, stage: Stage) {
        self.nodes.iter_mut().filter(|node| node.name() == name).for_each(|node| node.stage = stage);
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    /// Without what only the bundle and the machines can tell.
    pub fn site(&self) -> Site {
        let nodes = self.nodes.iter().map(NodeRecord::on_site).collect();
        Site { nodes, guests_invited: self.guests_invited, guests: self.guests.clone(), ..Site::default() }
    }

    /// Takes in the nodes of a spec. A known one keeps its pod range; a new one gets the first that is free.
    pub fn admit(&mut self, places: &[Place]) -> Result<()> {
        self.admit_beside(places, None)
    }

    /// With scaling groups, whose members have `their_ranges`, a new node gets the last range that is free: the
    /// controller-manager hands out the first ones at any moment.
    pub fn admit_beside(&mut self, places: &[Place], their_ranges: Option<&[Ipv4Net]>) -> Result<()> {
        for place in places {
            let name = &place.node.name;
            if let Some(known) = self.nodes.iter_mut().find(|known| known.name() == name) {
                let (was, now) = (known.place.node.role, place.node.role);
                if was != now {
                    refuse!(
                        "{name} cannot change its role from {was} to {now}; apply the spec without it, then add it"
                    );
                }
                known.place = place.clone();
                continue;
            }
            if let Some(other) = self.nodes.iter().find(|other| other.place.address == place.address) {
                refuse!(
                    "{name} has the address of node {}, {}; to rename a node, apply the spec without it, then add it",
                    other.name(),
                    place.address
                );
            }
            let pod_range = self.free_pod_range(name, their_ranges)?;
            self.nodes.push(NodeRecord { place: place.clone(), pod_range, stage: Stage::Joining });
        }
        Ok(())
    }

    /// Gives nodes the ranges that they had before state was lost, in which their pods still run.
    pub fn give_back(&mut self, former: &PodRanges) {
        for (name, range) in former.iter().filter(|(_, range)| self.spec.network.pod_cidr.contains(*range)) {
            let Some(present) = self.nodes.iter().find(|node| node.name() == name).map(|node| node.pod_range) else {
                continue;
            };
            for node in &mut self.nodes {
                if node.name() == name {
                    node.pod_range = *range;
                } else if node.pod_range == *range {
                    node.pod_range = present;
                }
            }
        }
    }

    fn free_pod_range(&self, name: &str, members: Option<&[Ipv4Net]>) -> Result<Ipv4Net> {
        let all = self.spec.network.pod_cidr;
        let guests = self.guests.iter().filter_map(|guest| guest.pod_range);
        let others = guests.chain(members.unwrap_or_default().iter().copied());
        let taken: Vec<_> = self.nodes.iter().map(|node| node.pod_range).chain(others).collect();
        let is_free = |range: &Ipv4Net| !taken.iter().any(|other| other.contains(range) || range.contains(other));
        let ranges: Vec<_> = all.subnets(24).into_iter().flatten().collect();
        let mut ranges = ranges.into_iter();
        let Some(free) = (if members.is_some() { ranges.rfind(is_free) } else { ranges.find(is_free) }) else {
            refuse!("podCIDR {all} has no /24 left for {name}; remove nodes in one apply, and add others in the next");
        };
        Ok(free)
    }
}

impl NodeRecord {
    pub fn identity(&self) -> Identity<'_> {
        Identity { name: self.name(), address: self.place.address }
    }

    pub fn name(&self) -> &str {
        &self.place.node.name
    }

    pub fn is_control_plane(&self) -> bool {
        self.place.node.role == Role::ControlPlane
    }

    pub fn on_site(&self) -> SiteNode {
        let Place { node, address, ssh_ports } = self.place.clone();
        SiteNode { name: node.name, pool: node.pool, role: node.role, address, pod_range: self.pod_range, ssh_ports }
    }
}

#[cfg(test)]
pub mod tests {
    use std::net::Ipv4Addr;

    use keelyard_spec::{Context, SourceFile};

    use super::*;

    pub fn spec(text: &str) -> Spec {
        keelyard_spec::parse(&SourceFile::new("cluster.yaml", text), &Context::new("/spec", "/home"), None)
            .unwrap()
            .spec
    }

    pub fn places(spec: &Spec, first: u8) -> Vec<Place> {
        let place = |(node, last)| Place { node, address: Ipv4Addr::new(192, 0, 2, last), ssh_ports: Vec::new() };
        spec.nodes().into_iter().zip(first..).map(place).collect()
    }

    pub fn record(text: &str) -> Record {
        let mut record = Record::new(&spec(text)).unwrap();
        record.admit(&places(&record.spec, 10)).unwrap();
        record
    }

    #[test]
    fn a_new_node_gets_a_range_that_no_node_or_guest_has() {
        let mut record = record("name: a");
        let all = places(&record.spec, 10);
        record.nodes.retain(|node| node.name() != "workers-1");
        record.guests.push(Guest { address: Ipv4Addr::LOCALHOST, pod_range: "10.244.1.0/24".parse().ok() });
        record.admit(&all).unwrap();
        let range = |name| record.node(name).unwrap().pod_range.to_string();
        assert_eq!(["control-1", "workers-1", "workers-2"].map(range), [0, 3, 2].map(|n| format!("10.244.{n}.0/24")));
    }

    #[test]
    fn nodes_get_their_former_ranges_back_and_no_two_share_one() {
        let (mut record, range) =
            (record("name: a"), |third| format!("10.244.{third}.0/24").parse::<Ipv4Net>().unwrap());
        record.give_back(
            &[("workers-2".into(), range(0)), ("workers-1".into(), range(9)), ("gone".into(), range(2))].into(),
        );
        assert_eq!(record.nodes.iter().map(|node| node.pod_range).collect::<Vec<_>>(), [2, 9, 0].map(range));
    }

    #[test]
    fn a_node_can_change_neither_its_name_nor_its_role() {
        let mut record = record("name: a");
        let mut changed = places(&record.spec, 10);
        changed[1].node.role = Role::ControlPlane;
        assert!(record.admit(&changed).unwrap_err().to_string().contains("cannot change its role"));
        changed[1].node.name = "other".into();
        assert!(record.admit(&changed).unwrap_err().to_string().contains("has the address of node workers-1"));
    }
}
