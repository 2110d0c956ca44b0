//! Splits the nodes of a roll into batches, each within its pool's `rollout.maxUnavailable`.

use std::collections::BTreeMap;

use anyhow::Result;
use keelyard_spec::Rollout;

use super::context::{PlanContext, names, owned_names};
use super::schedule::Schedule;
use crate::plan::{RollBatch, Sequence};
use crate::record::NodeStage;
use crate::refuse;
use crate::snapshot::{NodeAction, NodeSnapshot};
use crate::step::Step;

/// Nodes of one pool that are out of service together.
pub struct NodeBatch<'a> {
    pub pool: &'a str,
    pub nodes: Vec<&'a NodeSnapshot>,
    /// Whether the spec limits the pool's unavailable nodes. The control plane has no such limit.
    pub has_limit: bool,
    /// How many more of the pool's nodes may be down while this batch is out of service.
    pub spare: usize,
}

/// How many nodes each pool may lose during a roll.
pub struct Budgets<'a> {
    pools: BTreeMap<&'a str, PoolBudget<'a>>,
}

#[derive(Default)]
struct PoolBudget<'a> {
    /// `None` for the control plane, and for a pool without `maxUnavailable`.
    rollout: Option<Rollout>,
    size: usize,
    down: Vec<&'a NodeSnapshot>,
}

impl PoolBudget<'_> {
    fn limit(&self) -> usize {
        self.rollout.map_or(1, |rollout| rollout.restart_budget(self.size))
    }

    /// How many nodes the roll may take out of service. Without a limit in the spec, one always may.
    fn room(&self) -> usize {
        if self.rollout.is_some() { self.limit().saturating_sub(self.down.len()) } else { 1 }
    }
}

impl<'a> Budgets<'a> {
    /// `down` are the nodes that are out of service during the whole roll.
    pub fn new(cx: &PlanContext<'a>, down: &[&'a NodeSnapshot]) -> Self {
        let mut pools: BTreeMap<_, PoolBudget> = BTreeMap::new();
        for node in cx.snapshot.nodes.iter().filter(|node| counts_for_its_pool(node)) {
            let new_budget = || PoolBudget { rollout: rollout_with_limit(cx, node), ..PoolBudget::default() };
            pools.entry(node.pool()).or_insert_with(new_budget).size += 1;
        }
        for node in down.iter().filter(|node| counts_for_its_pool(node)) {
            pools.entry(node.pool()).or_default().down.push(node);
        }
        Self { pools }
    }

    /// Fails if the nodes that are down leave no room to take one of `serving` out of service.
    pub fn require_room(&self, serving: &[&NodeSnapshot]) -> Result<()> {
        for node in serving {
            if let Some(budget) = self.pools.get(node.pool())
                && budget.room() == 0
            {
                return refuse_to_exceed(node.pool(), budget.limit(), &budget.down);
            }
        }
        Ok(())
    }

    /// Returns the batches: the control plane first, and then one pool after another. The order within a pool is kept.
    pub fn split(&self, mut nodes: Vec<&'a NodeSnapshot>, cx: &PlanContext) -> Vec<NodeBatch<'a>> {
        let positions: BTreeMap<_, _> = cx.spec().pools.iter().map(|pool| pool.name.as_str()).zip(0_usize..).collect();
        nodes.sort_by_cached_key(|node| (!node.is_control_plane(), positions.get(node.pool()).copied()));

        let mut batches = Vec::new();
        for of_one_pool in nodes.chunk_by(|one, next| one.pool() == next.pool()) {
            let pool = of_one_pool[0].pool();
            let budget = self.pools.get(pool);
            let has_limit = budget.is_some_and(|budget| budget.rollout.is_some());
            let room = budget.map_or(1, PoolBudget::room).max(1);
            for chunk in of_one_pool.chunks(room) {
                batches.push(NodeBatch { pool, nodes: chunk.to_vec(), has_limit, spare: room - chunk.len() });
            }
        }
        batches
    }
}

pub fn refuse_to_exceed(pool: &str, limit: usize, down: &[&NodeSnapshot]) -> Result<()> {
    refuse!(
        "pool {pool} may have {limit} of its nodes unavailable, and those that are down leave no room to roll another: \
         {}. Bring them back, replace them, or apply a higher `rollout.maxUnavailable`",
        names(down.iter().copied())
    );
}

/// A joining node has never served, and a node that is being removed is no longer expected to.
pub fn counts_for_its_pool(node: &NodeSnapshot) -> bool {
    node.action == NodeAction::Keep && node.record.stage == NodeStage::Joined
}

fn rollout_with_limit(cx: &PlanContext, node: &NodeSnapshot) -> Option<Rollout> {
    let rollout = cx.spec().pool(node.pool())?.rollout;
    (rollout.max_unavailable.is_some() && !node.is_control_plane()).then_some(rollout)
}

impl NodeBatch<'_> {
    pub fn names(&self) -> Vec<String> {
        owned_names(self.nodes.iter().copied())
    }

    pub fn summary(&self) -> RollBatch {
        RollBatch { pool: self.pool.to_owned(), nodes: self.names() }
    }
}

/// Cordons all the nodes of a batch before any is drained, so that no evicted pod lands on another of them.
pub fn cordon_together(schedule: &mut Schedule, nodes: Vec<String>) {
    // A drain cordons its own node.
    if nodes.len() > 1 {
        schedule.in_parallel(None, nodes.into_iter().map(|node| Sequence::of([Step::Cordon { node }])).collect());
    }
}
