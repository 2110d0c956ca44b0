//! The cluster's record in state, which holds everything but its secrets.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use ipnet::Ipv4Net;
use jiff::Timestamp;
use keelyard_engine::StateDocument;
use keelyard_model::{ClusterFacts, ClusterNode, Flow, PodRangeAllocator, SearchFrom, UnmanagedNode};
use keelyard_protocol::identity::NodeIdentity;
use keelyard_provider::NodeEndpoint;
use keelyard_spec::{Cni, Role, Spec, Version, pod_capacity};
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json};

use crate::reboot::RebootProgress;
use crate::refuse;

/// Pod CIDRs, keyed by the node's name.
pub type PodRanges = BTreeMap<String, Ipv4Net>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterRecord {
    pub id: String,
    pub created: Timestamp,
    /// The last spec that was applied successfully or, until one was, the latest that was tried.
    /// Its version is always the newest that any API server may run.
    pub spec: Spec,
    /// A spec that an `apply` began with and did not finish. Some nodes may have its settings.
    pub attempted_spec: Option<Spec>,
    /// Whether any `apply` has finished.
    pub has_succeeded: bool,
    /// The nodes of the spec, and those that are still to be removed.
    pub nodes: Vec<NodeRecord>,
    /// Whether the API has ever answered. From then on, an empty etcd means lost data, not a new cluster.
    #[serde(rename = "founded")]
    pub initialized: bool,
    pub upgrade: Option<Upgrade>,
    /// A restore has begun to set etcd's data aside, and has not yet put the backup's in its place.
    pub restoring: bool,
    /// A recovery has begun to stop etcd, and has not yet made one member the whole cluster.
    pub recovering: bool,
    /// The nodes that a roll restarted last, until they are healthy again.
    /// If one is down, the change probably caused it.
    #[serde(default, deserialize_with = "one_or_many", skip_serializing_if = "BTreeSet::is_empty")]
    pub restarting: BTreeSet<String>,
    /// A `keelyard reboot` that has not finished.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reboot: Option<RebootProgress>,
    /// The nodes whose `replace` has not got past the drain.
    /// They have lost nothing, so `apply` cancels the replacement.
    pub pending_replacements: BTreeSet<String>,
    /// Certificates that were issued before this time must be renewed. It is cleared once all of them are.
    pub renew_before: Option<Timestamp>,
    /// The cluster is a twin, which the next rehearsal may remove.
    pub rehearsal: bool,
    /// `keelyard adopt` has created this record, and some kubelets may still be kubeadm's.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub adopting: bool,
    /// The host of an adopted cluster's `controlPlaneEndpoint`. Its kube-proxy keeps using that name for the API.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub adopted_endpoint: Option<String>,
    /// Whether `keelyard token` has let nodes join with `kubeadm join`.
    #[serde(rename = "guestsInvited")]
    pub allows_unmanaged_nodes: bool,
    #[serde(rename = "guests")]
    pub unmanaged_nodes: Vec<UnmanagedNode>,
    /// What the manifests and charts of the latest `apply` need. Commands that do not read those keep these flows open.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub addon_flows: Vec<Flow>,
}

/// Before rolls had batches, a record held one name or `null`.
fn one_or_many<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<String>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged)]
    enum Names {
        One(Option<String>),
        Many(BTreeSet<String>),
    }
    Ok(match Names::deserialize(deserializer)? {
        Names::One(name) => name.into_iter().collect(),
        Names::Many(names) => names,
    })
}

impl StateDocument for ClusterRecord {
    const NAME: &'static str = "cluster";
    const VERSION: u32 = 2;

    /// Version 1 kept one spec, and marked a node as `condemned` before its drain.
    fn upgrade(_version: u32, mut data: Value) -> Result<Value> {
        anyhow::ensure!(data.is_object(), "it holds no record");
        let mut pending_replacements = Vec::new();
        for node in data["nodes"].as_array_mut().into_iter().flatten() {
            if node["stage"] == "condemned" {
                node["stage"] = json!(NodeStage::Joined);
                pending_replacements.push(node["place"]["node"]["name"].clone());
            }
        }
        data["pendingReplacements"] = pending_replacements.into();
        data["hasSucceeded"] = data["founded"].clone();
        data["recovering"] = false.into();
        Ok(data)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NodeRecord {
    pub place: NodeEndpoint,
    pub pod_range: Ipv4Net,
    pub stage: NodeStage,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum NodeStage {
    /// The node's setup has not finished. Any etcd data that it has may belong to another etcd cluster.
    Joining,
    #[serde(rename = "settled")]
    Joined,
    /// The node has been drained, and must be wiped before it can join again.
    Removing,
}

/// An upgrade that has reached an API server, and has not yet reached every kubelet.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    pub from: Version,
}

impl ClusterRecord {
    pub fn new(spec: &Spec) -> Result<Self> {
        Ok(Self {
            id: keelyard_pki::random::hex_id(12)?,
            created: Timestamp::now(),
            spec: spec.clone(),
            attempted_spec: None,
            has_succeeded: false,
            nodes: Vec::new(),
            initialized: false,
            upgrade: None,
            restoring: false,
            recovering: false,
            restarting: BTreeSet::new(),
            reboot: None,
            pending_replacements: BTreeSet::new(),
            renew_before: None,
            rehearsal: false,
            adopting: false,
            adopted_endpoint: None,
            allows_unmanaged_nodes: false,
            unmanaged_nodes: Vec::new(),
            addon_flows: Vec::new(),
        })
    }

    pub fn node(&self, name: &str) -> Option<&NodeRecord> {
        self.nodes.iter().find(|node| node.name() == name)
    }

    pub fn set_stage(&mut self, name: &str, stage: NodeStage) {
        self.nodes.iter_mut().filter(|node| node.name() == name).for_each(|node| node.stage = stage);
    }

    pub fn control_plane(&self) -> impl Iterator<Item = &NodeRecord> {
        self.nodes.iter().filter(|node| node.is_control_plane())
    }

    /// The spec that was tried last, whether or not it succeeded. It has the newest logins and addresses.
    pub fn latest_spec(&self) -> &Spec {
        self.attempted_spec.as_ref().unwrap_or(&self.spec)
    }

    /// What a new spec is checked against, and takes its frozen defaults from.
    pub fn baseline_spec(&self) -> Spec {
        let mut spec = self.spec.clone();
        // An unfinished apply may have created machines for a pool of its own.
        let attempted_pools = self.attempted_spec.iter().flat_map(|attempted| &attempted.pools);
        let has_machines = |name: &str| {
            self.spec.provider.kind().is_cloud() || self.nodes.iter().any(|node| node.place.node.pool == name)
        };
        let new_pools = attempted_pools.filter(|pool| self.spec.pool(&pool.name).is_none() && has_machines(&pool.name));
        spec.pools.extend(new_pools.cloned());
        spec
    }

    /// The spec for commands other than `apply`: the settings that last succeeded, with pools for the nodes that have
    /// joined.
    pub fn spec_for_repairs(&self) -> Spec {
        let joined_nodes_in = |spec: &Spec| -> usize {
            let joined = |pool: &str| {
                self.nodes.iter().filter(|node| node.stage == NodeStage::Joined && node.place.node.pool == pool).count()
            };
            spec.pools.iter().map(|pool| joined(&pool.name).min(pool.nodes().count())).sum()
        };
        match &self.attempted_spec {
            Some(attempted) if joined_nodes_in(attempted) > joined_nodes_in(&self.spec) => {
                Spec { pools: attempted.pools.clone(), ..self.spec.clone() }
            }
            // State records no member of a scaling group, so any pool that was attempted may have some.
            _ if self.spec.provider.kind().has_scaling_groups() => self.baseline_spec(),
            _ => self.spec.clone(),
        }
    }

    /// The cluster's facts, without those that come from the bundle or from the machines.
    pub fn cluster_facts(&self) -> ClusterFacts {
        ClusterFacts {
            nodes: self.nodes.iter().map(NodeRecord::to_cluster_node).collect(),
            node_range: self.spec.network.node_cidr,
            allows_unmanaged_nodes: self.allows_unmanaged_nodes,
            unmanaged_nodes: self.unmanaged_nodes.clone(),
            ..ClusterFacts::default()
        }
    }

    /// Records the nodes of a spec. A known node keeps its pod range, and a new node gets the first free one.
    ///
    /// With scaling groups, whose members have `group_ranges`, a new node gets the last range that is free, because
    /// the controller-manager hands out the first ones at any moment.
    pub fn add_or_update_nodes(&mut self, places: &[NodeEndpoint], group_ranges: Option<&[Ipv4Net]>) -> Result<()> {
        let positions: BTreeMap<_, _> = self.nodes.iter().map(|node| node.name().to_owned()).zip(0..).collect();
        let mut addresses: BTreeMap<_, _> = self.nodes.iter().map(|node| node.place.address).zip(0..).collect();
        let mut free_ranges = None;
        for place in places {
            let name = &place.node.name;
            if let Some(&position) = positions.get(name) {
                self.require_room_in_new_pool(&self.nodes[position], &place.node.pool)?;
                let known: &mut NodeRecord = &mut self.nodes[position];
                let was = known.place.node.role;
                let now = place.node.role;
                if was != now {
                    refuse!(
                        "{name} cannot change its role from {was} to {now}; apply the spec without it, then add it"
                    );
                }
                known.place = place.clone();
                continue;
            }
            if let Some(other) = addresses.insert(place.address, self.nodes.len()) {
                refuse!(
                    "{name} has the address of node {}, {}; to rename a node, apply the spec without it, then add it",
                    self.nodes[other].name(),
                    place.address
                );
            }
            let prefix_length = self.latest_spec().pod_prefix_length(&place.node.pool);
            let allocator = free_ranges.get_or_insert_with(|| self.free_pod_ranges(group_ranges));
            let Some(pod_range) = allocator.allocate(prefix_length) else {
                refuse!(
                    "podCIDR {} has no /{prefix_length} left for {name}; remove nodes in one apply, and add others in \
                     the next",
                    self.spec.network.pod_cidr
                );
            };
            self.nodes.push(NodeRecord { place: place.clone(), pod_range, stage: NodeStage::Joining });
        }
        Ok(())
    }

    /// A host keeps its pod range when it moves to another pool, since Kubernetes lets no Node's range change.
    fn require_room_in_new_pool(&self, node: &NodeRecord, pool: &str) -> Result<()> {
        let spec = self.latest_spec();
        if node.place.node.pool == pool || matches!(spec.network.cni, Cni::Calico | Cni::None) {
            return Ok(());
        }
        let room = pod_capacity(node.pod_range.prefix_len());
        if let Some(max_pods) = spec.pool(pool).and_then(|pool| pool.max_pods()).filter(|most| *most > room) {
            refuse!(
                "{} has the pod range {}, which is too small for the {max_pods} pods of pool `{pool}`; apply the spec \
                 without it, then add it",
                node.name(),
                node.pod_range
            );
        }
        Ok(())
    }

    fn free_pod_ranges(&self, group_ranges: Option<&[Ipv4Net]>) -> PodRangeAllocator {
        let unmanaged = self.unmanaged_nodes.iter().filter_map(|node| node.pod_range);
        let others = unmanaged.chain(group_ranges.unwrap_or_default().iter().copied());
        let in_use = self.nodes.iter().map(|node| node.pod_range).chain(others);
        let from = if group_ranges.is_some() { SearchFrom::End } else { SearchFrom::Start };
        PodRangeAllocator::new(self.spec.network.pod_cidr, from, in_use)
    }

    /// Gives nodes the pod ranges that they had before state was lost, because their pods still use those.
    ///
    /// Any other node whose range would overlap one of those gets a free one of the same size.
    pub fn restore_pod_ranges(&mut self, former: &PodRanges) {
        let pod_cidr = self.spec.network.pod_cidr;
        let former_range =
            |node: &NodeRecord| former.get(node.name()).copied().filter(|range| pod_cidr.contains(range));
        let restored = PodRangeAllocator::new(pod_cidr, SearchFrom::Start, self.nodes.iter().filter_map(former_range));
        let kept = |node: &NodeRecord| former_range(node).or(Some(node.pod_range).filter(|own| restored.is_free(*own)));

        // On a cloud, the controller-manager hands out the first ranges.
        let from = if self.spec.provider.kind().has_scaling_groups() { SearchFrom::End } else { SearchFrom::Start };
        let mut free = PodRangeAllocator::new(pod_cidr, from, self.nodes.iter().filter_map(kept));
        for node in &mut self.nodes {
            let range = kept(node).or_else(|| free.allocate(node.pod_range.prefix_len()));
            node.pod_range = range.unwrap_or(node.pod_range);
        }
    }
}

impl NodeRecord {
    pub fn identity(&self) -> NodeIdentity<'_> {
        NodeIdentity { name: self.name(), address: self.place.address }
    }

    pub fn name(&self) -> &str {
        &self.place.node.name
    }

    pub fn is_control_plane(&self) -> bool {
        self.place.node.role == Role::ControlPlane
    }

    pub fn to_cluster_node(&self) -> ClusterNode {
        let NodeEndpoint { node, address, ssh_ports } = self.place.clone();
        ClusterNode { name: node.name, pool: node.pool, role: node.role, address, pod_range: self.pod_range, ssh_ports }
    }
}

#[cfg(test)]
pub mod tests {
    use std::net::Ipv4Addr;

    use keelyard_spec::{SourceFile, SpecContext};

    use super::*;

    pub fn spec(text: &str) -> Spec {
        keelyard_spec::parse(&SourceFile::new("cluster.yaml", text), &SpecContext::new("/spec", "/home"), None)
            .unwrap()
            .spec
    }

    pub fn places(spec: &Spec, first: u8) -> Vec<NodeEndpoint> {
        let place =
            |(node, last)| NodeEndpoint { node, address: Ipv4Addr::new(192, 0, 2, last), ssh_ports: Vec::new() };
        spec.nodes().into_iter().zip(first..).map(place).collect()
    }

    pub fn record(text: &str) -> ClusterRecord {
        let mut record = ClusterRecord::new(&spec(text)).unwrap();
        record.add_or_update_nodes(&places(&record.spec, 10), None).unwrap();
        record
    }

    #[test]
    fn a_new_node_gets_a_range_that_no_other_node_has() {
        let mut record = record("name: a");
        let all = places(&record.spec, 10);
        record.nodes.retain(|node| node.name() != "workers-1");
        record
            .unmanaged_nodes
            .push(UnmanagedNode { address: Ipv4Addr::LOCALHOST, pod_range: "10.244.1.0/24".parse().ok() });
        record.add_or_update_nodes(&all, None).unwrap();
        let range = |name| record.node(name).unwrap().pod_range.to_string();
        assert_eq!(["control-1", "workers-1", "workers-2"].map(range), [0, 3, 2].map(|n| format!("10.244.{n}.0/24")));
    }

    #[test]
    fn nodes_get_their_former_ranges_back_and_no_two_share_one() {
        let mut record = record("name: a");
        let range = |third| format!("10.244.{third}.0/24").parse::<Ipv4Net>().unwrap();
        record.restore_pod_ranges(
            &[("workers-2".into(), range(0)), ("workers-1".into(), range(9)), ("gone".into(), range(2))].into(),
        );
        assert_eq!(record.nodes.iter().map(|node| node.pod_range).collect::<Vec<_>>(), [1, 9, 0].map(range));
    }

    #[test]
    fn a_nodes_range_follows_its_pools_max_pods_and_must_fit_a_pool_that_it_moves_to() {
        let pools = "{name: control, role: control-plane}, {name: dense, count: 2, kubelet: {maxPods: 400}}, \
                     {name: plain, count: 1, kubelet: {maxPods: 250}}";
        let mut record = record(&format!("{{name: a, pools: [{pools}]}}"));
        let ranges: Vec<_> = record.nodes.iter().map(|node| node.pod_range.to_string()).collect();
        assert_eq!(ranges, ["10.244.0.0/24", "10.244.2.0/23", "10.244.4.0/23", "10.244.1.0/24"]);

        let mut moved = places(&record.spec, 10);
        moved[1].node.pool = "plain".into();
        record.add_or_update_nodes(&moved, None).unwrap();
        moved[3].node.pool = "dense".into();
        assert!(
            record.add_or_update_nodes(&moved, None).unwrap_err().to_string().contains("too small for the 400 pods")
        );
    }

    #[test]
    fn a_node_can_change_neither_its_name_nor_its_role() {
        let mut record = record("name: a");
        let mut changed = places(&record.spec, 10);
        changed[1].node.role = Role::ControlPlane;
        assert!(record.add_or_update_nodes(&changed, None).unwrap_err().to_string().contains("cannot change its role"));
        changed[1].node.name = "other".into();
        assert!(
            record
                .add_or_update_nodes(&changed, None)
                .unwrap_err()
                .to_string()
                .contains("has the address of node workers-1")
        );
    }

    #[test]
    fn a_replacement_that_version_1_left_unfinished_can_be_cancelled() {
        let mut stored = serde_json::to_value(record("name: a")).unwrap();
        for key in ["attemptedSpec", "hasSucceeded", "recovering", "pendingReplacements"] {
            stored.as_object_mut().unwrap().remove(key).unwrap();
        }
        stored["founded"] = json!(true);
        stored["upgrade"] = json!({"from": "1.33.4", "committed": true});
        stored["nodes"][2]["stage"] = json!("condemned");

        let read: ClusterRecord =
            serde_json::from_value(<ClusterRecord as StateDocument>::upgrade(1, stored).unwrap()).unwrap();
        assert_eq!(read.pending_replacements, BTreeSet::from(["workers-2".to_owned()]));
        assert_eq!(read.nodes[2].stage, NodeStage::Joined);
        assert_eq!(read.upgrade, Some(Upgrade { from: Version::new(1, 33, 4) }));
        assert!(read.has_succeeded && read.attempted_spec.is_none());
    }

    #[test]
    fn the_restarted_nodes_are_read_as_one_name_or_as_a_list() {
        let mut stored = serde_json::to_value(record("name: a")).unwrap();
        for (written, count) in [(json!(null), 0), (json!("workers-1"), 1), (json!(["workers-1", "workers-2"]), 2)] {
            stored["restarting"] = written;
            assert_eq!(serde_json::from_value::<ClusterRecord>(stored.clone()).unwrap().restarting.len(), count);
        }
    }

    #[test]
    fn repairs_use_the_settings_that_succeeded_and_cover_the_nodes_that_joined_since() {
        let pools = "pools: [{name: control, role: control-plane, count: 3}, {name: workers, count: 2}]";
        let attempted = spec(&format!("{{name: a, kubernetes: {{audit: true}}, {pools}}}"));
        let mut record = record("name: a");
        record.attempted_spec = Some(attempted.clone());
        assert_eq!(record.spec_for_repairs(), record.spec);

        record.nodes.clear();
        record.add_or_update_nodes(&places(&attempted, 10), None).unwrap();
        record.nodes.iter_mut().for_each(|node| node.stage = NodeStage::Joined);
        assert_eq!(record.spec_for_repairs(), Spec { pools: attempted.pools, ..record.spec.clone() });
    }
}
