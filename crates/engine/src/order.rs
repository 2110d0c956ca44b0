//! Orders a plan's steps by their dependencies.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use petgraph::algo::{has_path_connecting, kosaraju_scc};
use petgraph::graph::{DiGraph, NodeIndex};

use crate::{Action, Change, ChangeEffect, ObservedResource, PlanError, Resource, ResourceKey};

/// One call to the provider.
pub(crate) enum Operation<'a, R, O> {
    Create(&'a R),
    Update(&'a R, &'a ObservedResource<O>),
    Delete(&'a ObservedResource<O>),
}

impl<'a, R, O> Operation<'a, R, O> {
    pub fn desired(&self) -> Option<&'a R> {
        match self {
            Self::Create(desired) | Self::Update(desired, _) => Some(desired),
            Self::Delete(_) => None,
        }
    }

    fn current(&self) -> Option<&'a ObservedResource<O>> {
        match self {
            Self::Update(_, current) | Self::Delete(current) => Some(current),
            Self::Create(_) => None,
        }
    }
}

/// One operation of a plan. A replacement has two steps, and every other change has one.
pub(crate) struct Step<'a, R, O> {
    /// An index into the plan's changes.
    pub change: usize,
    pub operation: Operation<'a, R, O>,
    /// The steps that must have succeeded first.
    pub needs: Vec<usize>,
    /// Whether this is a deletion that no creation or update waits for, and so can run after all of them.
    pub is_late: bool,
}

impl<'a, R, O> Step<'a, R, O> {
    pub fn new(change: usize, operation: Operation<'a, R, O>) -> Self {
        Self { change, operation, needs: Vec::new(), is_late: false }
    }
}

/// A graph whose nodes are indices into a list. An edge points to what must come earlier.
struct DependencyGraph {
    graph: DiGraph<(), ()>,
    /// The edges again, because petgraph finds an edge only by walking all the edges of a node.
    edges: HashSet<(usize, usize)>,
}

impl DependencyGraph {
    fn with_nodes(count: usize) -> Self {
        let mut graph = DiGraph::new();
        for _ in 0..count {
            graph.add_node(());
        }
        Self { graph, edges: HashSet::new() }
    }

    fn add(&mut self, later: usize, earlier: usize) {
        if self.edges.insert((later, earlier)) {
            self.graph.add_edge(NodeIndex::new(later), NodeIndex::new(earlier), ());
        }
    }

    /// Skips an edge that would close a cycle. Existing resources can form one, and must still be deletable.
    fn add_unless_cyclic(&mut self, later: usize, earlier: usize) {
        if !has_path_connecting(&self.graph, NodeIndex::new(earlier), NodeIndex::new(later), None) {
            self.add(later, earlier);
        }
    }

    fn dependencies_of(&self, index: usize) -> impl Iterator<Item = usize> {
        self.graph.neighbors(NodeIndex::new(index)).map(NodeIndex::index)
    }

    /// Sorts topologically, and keeps the list's order among equals. The error holds the indices of a cycle.
    fn sorted(&self) -> Result<Vec<usize>, BTreeSet<usize>> {
        let mut depth = vec![0; self.graph.node_count()];
        for group in kosaraju_scc(&self.graph) {
            match group[..] {
                [only] if !self.graph.contains_edge(only, only) => {
                    depth[only.index()] =
                        self.dependencies_of(only.index()).map(|earlier| depth[earlier] + 1).max().unwrap_or(0);
                }
                _ => return Err(group.into_iter().map(NodeIndex::index).collect()),
            }
        }
        let mut order: Vec<usize> = (0..depth.len()).collect();
        order.sort_by_key(|&index| depth[index]);
        Ok(order)
    }
}

pub(crate) fn dependencies_first<R: Resource>(desired: &[R]) -> Result<Vec<&R>, PlanError> {
    let mut indices = BTreeMap::new();
    for (index, resource) in desired.iter().enumerate() {
        if indices.insert(resource.key(), index).is_some() {
            return Err(PlanError::DuplicateKey(resource.key()));
        }
    }
    let mut needs = DependencyGraph::with_nodes(desired.len());
    for (index, resource) in desired.iter().enumerate() {
        for dependency in resource.depends_on() {
            match indices.get(&dependency) {
                Some(&earlier) => needs.add(index, earlier),
                None => return Err(PlanError::UnknownDependency { resource: resource.key(), dependency }),
            }
        }
    }
    let order =
        needs.sorted().map_err(|cycle| PlanError::Cycle(cycle.iter().map(|&at| desired[at].key()).collect()))?;
    Ok(order.into_iter().map(|index| &desired[index]).collect())
}

pub(crate) fn dependants_first<O>(mut items: Vec<&ObservedResource<O>>) -> Vec<&ObservedResource<O>> {
    items.sort_by_key(|item| &item.key);
    let mut needs = DependencyGraph::with_nodes(items.len());
    for (dependant, item) in items.iter().enumerate() {
        let positions_of = |key: &ResourceKey| {
            items.partition_point(|item| item.key < *key)..items.partition_point(|item| item.key <= *key)
        };
        for dependency in BTreeSet::from_iter(item.depends_on.iter().flat_map(positions_of)) {
            needs.add_unless_cyclic(dependency, dependant);
        }
    }
    match needs.sorted() {
        Ok(order) => order.into_iter().map(|index| items[index]).collect(),
        Err(_) => items,
    }
}

/// Fills in each step's `needs` and `is_late`.
pub(crate) fn link<R: Resource, O>(
    steps: &mut [Step<R, O>],
    changes: &[Change],
    held: &BTreeSet<ResourceKey>,
) -> Result<(), PlanError> {
    let mut writers = BTreeMap::new();
    let mut deleters = BTreeMap::<ResourceKey, Vec<usize>>::new();
    for (index, step) in steps.iter().enumerate() {
        let key = changes[step.change].key();
        match step.operation {
            Operation::Delete(_) => deleters.entry(key).or_default().push(index),
            Operation::Create(_) | Operation::Update(..) => {
                writers.insert(key, index);
            }
        }
    }
    let deleters_of = |key: &ResourceKey| deleters.get(key).into_iter().flatten().copied();

    let mut needs = DependencyGraph::with_nodes(steps.len());
    let mut preferred = Vec::new();
    for (index, step) in steps.iter().enumerate() {
        let dependencies = step.operation.desired().map(Resource::depends_on).unwrap_or_default();
        // A resource whose replacement is held does not change, so no step waits for it.
        for writer in dependencies.iter().filter(|key| !held.contains(key)).filter_map(|key| writers.get(key)) {
            needs.add(index, *writer);
        }
        if let Operation::Create(resource) = step.operation {
            for deleter in deleters_of(&resource.key()) {
                needs.add(index, deleter);
            }
        }
        // A resource must stop using a former dependency before that dependency is deleted.
        let used = step.operation.current().into_iter().flat_map(|current| &current.depends_on);
        for key in used.filter(|key| !dependencies.contains(key)) {
            for deleter in deleters_of(key) {
                match step.operation {
                    Operation::Update(resource, _) if resource.on_replaced(key) == ChangeEffect::Replace => {
                        needs.add(deleter, index);
                    }
                    Operation::Update(..) => preferred.push((deleter, index)),
                    _ => needs.add_unless_cyclic(deleter, index),
                }
            }
        }
    }
    // These resources survive the deletion of their former dependency, so the edge is skipped if it forms a cycle.
    for (deleter, update) in preferred {
        needs.add_unless_cyclic(deleter, update);
    }

    // Where possible, a replacement keeps the old resource until all dependencies of the new one exist.
    for (index, step) in steps.iter().enumerate() {
        let Operation::Create(resource) = step.operation else { continue };
        for deleter in deleters_of(&resource.key()) {
            for earlier in Vec::from_iter(needs.dependencies_of(index)) {
                needs.add_unless_cyclic(deleter, earlier);
            }
        }
    }

    let keys = |cycle: BTreeSet<usize>| BTreeSet::from_iter(cycle.iter().map(|&at| changes[steps[at].change].key()));
    let order = needs.sorted().map_err(|cycle| PlanError::Deadlock(Vec::from_iter(keys(cycle))))?;
    let mut needed_early = BTreeSet::new();
    for index in order.into_iter().rev() {
        let step = &mut steps[index];
        step.needs = needs.dependencies_of(index).collect();
        step.is_late = changes[step.change].action == Action::Delete && !needed_early.contains(&index);
        if !step.is_late {
            needed_early.extend(needs.dependencies_of(index));
        }
    }
    Ok(())
}
