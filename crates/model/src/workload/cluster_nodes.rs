//! Every node that the cluster can have, and which of them a pod may run on.

use std::collections::HashMap;
use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;

use keelyard_spec::Pool;

use super::selector::{HOSTNAME, NODE_NAME, Requirement, Scheduling};
use crate::{Blueprint, PoolPlan};

/// A set of nodes, by their numbers in [`ClusterNodes`].
pub(crate) struct NodeSet {
    /// Sorted ranges that do not overlap. A whole pool is one range, so its size costs nothing.
    runs: Vec<Range<u32>>,
    /// The positions of the pools that these nodes are in.
    pub pools: Arc<[usize]>,
}

impl NodeSet {
    fn new(parts: impl Iterator<Item = (usize, Range<u32>)>) -> Rc<Self> {
        let mut runs = Vec::<Range<u32>>::new();
        let mut pools = Vec::new();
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

struct PoolNodes<'a> {
    pool: &'a Pool,
    plan: &'a PoolPlan,
    nodes: Range<u32>,
    /// The nodes' names. There are none on a cloud, which names its machines itself.
    names: Vec<String>,
}

impl PoolNodes<'_> {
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
        // A label that a cloud sets later may have any value, so the ledger assumes that it matches.
        let is_undecided = || [HOSTNAME, NODE_NAME].contains(&rule.key) || rule.key.starts_with("topology.");
        (is_cloud && label.is_none() && is_undecided()) || rule.is_met_by(label)
    }
}

pub(crate) struct ClusterNodes<'a> {
    pools: Vec<PoolNodes<'a>>,
    is_cloud: bool,
    /// A cache, since most workloads of a cluster have one of a few sets of scheduling constraints.
    by_scheduling: HashMap<Scheduling<'a>, Rc<NodeSet>>,
}

impl<'a> ClusterNodes<'a> {
    pub fn new(blueprint: &'a Blueprint) -> Self {
        let is_cloud = blueprint.spec().provider.kind().is_cloud();
        // An unvalidated spec may ask for any count, but no pod range has room for more nodes than this.
        let max_nodes = 1 << 16;
        let mut next: u32 = 0;
        let mut pools = Vec::new();
        for (pool, plan) in blueprint.spec().pools.iter().zip(blueprint.pools()) {
            let nodes = next..next.saturating_add(pool.max_nodes()).min(max_nodes);
            next = nodes.end;
            let names =
                if is_cloud { Vec::new() } else { pool.nodes().take(nodes.len()).map(|node| node.name).collect() };
            pools.push(PoolNodes { pool, plan, nodes, names });
        }
        Self { pools, is_cloud, by_scheduling: HashMap::new() }
    }

    /// Every node of some pools.
    pub fn pools(&self, wanted: impl Fn(&Pool) -> bool) -> Rc<NodeSet> {
        self.pools_at((0..self.pools.len()).filter(|&index| wanted(self.pools[index].pool)))
    }

    /// Every node of the pools at these sorted positions.
    pub fn pools_at(&self, positions: impl IntoIterator<Item = usize>) -> Rc<NodeSet> {
        NodeSet::new(positions.into_iter().map(|index| (index, self.pools[index].nodes.clone())))
    }

    pub fn nodes_for(&mut self, scheduling: &Scheduling<'a>) -> Rc<NodeSet> {
        if let Some(nodes) = self.by_scheduling.get(scheduling) {
            return nodes.clone();
        }
        let by_name = scheduling.names_nodes() && !self.is_cloud;
        let mut parts = Vec::new();
        for (index, pool_nodes) in self.pools.iter().enumerate() {
            let fits = |node| scheduling.selects(|rule| pool_nodes.meets(rule, node, self.is_cloud));
            if !pool_nodes.plan.taints.iter().all(|taint| scheduling.tolerates(taint)) {
                continue;
            }
            if by_name {
                let fitting =
                    pool_nodes.nodes.clone().zip(&pool_nodes.names).filter(|(_, name)| fits(Some(name.as_str())));
                parts.extend(fitting.map(|(node, _)| (index, node..node + 1)));
            } else if fits(None) {
                parts.push((index, pool_nodes.nodes.clone()));
            }
        }
        let nodes = NodeSet::new(parts.into_iter());
        self.by_scheduling.insert(scheduling.clone(), nodes.clone());
        nodes
    }

    pub fn pool_of(&self, node: u32) -> &'a str {
        let pool_nodes = self.pools.get(self.pools.partition_point(|pool_nodes| pool_nodes.nodes.end <= node));
        pool_nodes.map_or("", |pool_nodes| &pool_nodes.pool.name)
    }
}
