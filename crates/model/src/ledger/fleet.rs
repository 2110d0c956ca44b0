//! Every node that the cluster can have, and which of them a pod may run on.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use keelyard_spec::Pool;

use super::selector::{HOSTNAME, NODE_NAME, Requirement, Scheduling};
use crate::{Blueprint, PoolPlan};

/// Nodes, by their number in the fleet.
pub(crate) struct NodeSet {
    /// In order, and none overlaps another. A pool is one run, so its size costs nothing.
    runs: Vec<Range<u32>>,
    /// The positions of the pools that it touches.
    pub pools: Arc<[usize]>,
}

impl NodeSet {
    fn new(parts: impl Iterator<Item = (usize, Range<u32>)>) -> Rc<Self> {
        let (mut runs, mut pools) = (Vec::<Range<u32>>::new(), Vec::new());
        for (pool, nodes) in parts.filter(|(_, nodes)| !nodes.is_empty()) {
            pools.push(pool);
            match runs.last_mut() {
                Some(last) if last.end == nodes.start => last.end = nodes.end,
                _ => runs.push(nodes),
            }
        }
        pools.dedup();
        Rc::new(Self { runs, pools: pools.into() })
    }

    pub fn len(&self) -> u32 {
        self.runs.iter().map(|run| run.end - run.start).sum()
    }

    pub fn first_shared(&self, other: &Self) -> Option<u32> {
        self.runs.iter().find_map(|run| {
            let next = other.runs.get(other.runs.partition_point(|other| other.end <= run.start))?;
            (next.start < run.end).then_some(next.start.max(run.start))
        })
    }
}

struct Group<'a> {
    pool: &'a Pool,
    plan: &'a PoolPlan,
    nodes: Range<u32>,
    /// Empty on a cloud, which names its machines itself.
    names: Vec<String>,
}

impl Group<'_> {
    fn meets(&self, rule: &Requirement, node: Option<&str>, is_cloud: bool) -> bool {
        let label = match rule.key {
            HOSTNAME | NODE_NAME => node,
            "kubernetes.io/os" | "beta.kubernetes.io/os" => Some("linux"),
            "kubernetes.io/arch" | "beta.kubernetes.io/arch" => Some(self.pool.arch.as_str()),
            "topology.kubernetes.io/zone" if self.pool.zones.len() == 1 => Some(self.pool.zones[0].as_str()),
            "node.kubernetes.io/instance-type" => self.pool.machine_type.as_deref(),
            _ => None,
        };
        let label = label.or_else(|| self.plan.labels.get(rule.key).map(String::as_str));
        // What a cloud decides later may turn out either way, so the ledger reckons with a match.
        let is_undecided = || [HOSTNAME, NODE_NAME].contains(&rule.key) || rule.key.starts_with("topology.");
        (is_cloud && label.is_none() && is_undecided()) || rule.is_met_by(label)
    }
}

pub(crate) struct Fleet<'a> {
    groups: Vec<Group<'a>>,
    is_cloud: bool,
    /// Most workloads of a cluster are placed in one of a few ways.
    placed: HashMap<Scheduling<'a>, Rc<NodeSet>>,
}

impl<'a> Fleet<'a> {
    pub fn new(blueprint: &'a Blueprint) -> Self {
        let is_cloud = blueprint.spec().provider.kind().is_cloud();
        // A draft spec may ask for any count. No pod range has room for more nodes than this.
        let most = 1 << 16;
        let mut next: u32 = 0;
        let groups = blueprint.spec().pools.iter().zip(blueprint.pools()).map(|(pool, plan)| {
            let nodes = next..next.saturating_add(pool.max_nodes()).min(most);
            next = nodes.end;
            let names = pool.nodes().take(if is_cloud { 0 } else { nodes.len() }).map(|node| node.name).collect();
            Group { pool, plan, nodes, names }
        });
        Self { groups: groups.collect(), is_cloud, placed: HashMap::new() }
    }

    /// Every node of some pools.
    pub fn pools(&self, wanted: impl Fn(&Pool) -> bool) -> Rc<NodeSet> {
        self.pools_at((0..self.groups.len()).filter(|&index| wanted(self.groups[index].pool)))
    }

    /// Every node of the pools at these positions, which are in order.
    pub fn pools_at(&self, positions: impl IntoIterator<Item = usize>) -> Rc<NodeSet> {
        NodeSet::new(positions.into_iter().map(|index| (index, self.groups[index].nodes.clone())))
    }

    pub fn nodes_for(&mut self, scheduling: &Scheduling<'a>) -> Rc<NodeSet> {
        if let Some(nodes) = self.placed.get(scheduling) {
            return nodes.clone();
        }
        let by_name = scheduling.names_nodes() && !self.is_cloud;
        let mut parts = Vec::new();
        for (index, group) in self.groups.iter().enumerate() {
            let fits = |node| scheduling.selects(|rule| group.meets(rule, node, self.is_cloud));
            if !group.plan.taints.iter().all(|taint| scheduling.tolerates(taint)) {
                continue;
            }
            if by_name {
                let fitting = group.nodes.clone().zip(&group.names).filter(|(_, name)| fits(Some(name.as_str())));
                parts.extend(fitting.map(|(node, _)| (index, node..node + 1)));
            } else if fits(None) {
                parts.push((index, group.nodes.clone()));
            }
        }
        let nodes = NodeSet::new(parts.into_iter());
        self.placed.insert(scheduling.clone(), nodes.clone());
        nodes
    }

    pub fn pool_of(&self, node: u32) -> &'a str {
        let group = self.groups.get(self.groups.partition_point(|group| group.nodes.end <= node));
        group.map_or("", |group| &group.pool.name)
    }
}
