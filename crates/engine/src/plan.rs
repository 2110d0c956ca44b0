//! Compares the desired resources with the observed ones. This file does no I/O.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::order::{self, Operation, Step};
use crate::{
    Action, Change, ChangeEffect, FieldChange, ObservedResource, Plan, PlanError, Resource, ResourceKey, diff,
};

/// A [`Plan`] with everything that [`apply`](crate::apply) needs to execute it, at once or in parts.
pub struct PlanExecution<'a, R, O> {
    pub(crate) owner: String,
    pub(crate) plan: Plan,
    pub(crate) steps: Vec<Step<'a, R, O>>,
    /// The replacements that wait for [`Self::release`].
    pub(crate) held: BTreeSet<ResourceKey>,
    /// The finished steps, as indices into `steps`.
    pub(crate) finished: BTreeSet<usize>,
    pub(crate) outputs: BTreeMap<ResourceKey, O>,
}

impl<R, O> PlanExecution<'_, R, O> {
    /// The changes: dependencies first, then the deletions, dependants first.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// The replacements in the plan that `lifecycle` must release first, such as after it has drained the node.
    pub fn held(&self) -> &BTreeSet<ResourceKey> {
        &self.held
    }

    /// Lets the next apply make this held replacement. Plan again afterwards, for what depends on it.
    pub fn release(&mut self, key: &ResourceKey) {
        self.held.remove(key);
    }

    /// The outputs of each desired resource that exists by now.
    pub fn outputs(&self) -> &BTreeMap<ResourceKey, O> {
        &self.outputs
    }
}

/// Plans the changes from `observed` to `desired`. Only resources that carry the cluster id `owner` are changed.
///
/// With nothing desired, this is the plan that deletes the cluster.
pub fn plan<'a, R: Resource, O: Clone>(
    desired: &'a [R],
    observed: &'a [ObservedResource<O>],
    owner: &str,
) -> Result<PlanExecution<'a, R, O>, PlanError> {
    let mut changes = Vec::<Change>::new();
    let mut steps = Vec::new();
    let mut held = BTreeSet::new();
    let mut outputs = BTreeMap::new();
    let mut actions = BTreeMap::new();

    let mut by_key = BTreeMap::<&ResourceKey, Vec<_>>::new();
    for item in observed {
        by_key.entry(&item.key).or_default().push(item);
    }

    for resource in order::dependencies_first(desired)? {
        let key = resource.key();
        let current = find_existing(resource, by_key.remove(&key).unwrap_or_default(), owner)?;
        if let Some(current) = current {
            outputs.insert(key.clone(), current.outputs.clone());
        }
        if resource.is_pre_existing() {
            continue;
        }
        let (mut effect, mut fields) = compare(resource, current.map(|current| &current.fields))?;
        let (action, operations) = match current {
            None => (Action::Create, vec![Operation::Create(resource)]),
            Some(current) => {
                for (dependency, dependency_effect) in dependency_effects(resource, current, &actions) {
                    effect = effect.max(dependency_effect);
                    fields.push(FieldChange::new(format!("({dependency})"), "the old one", "its replacement"));
                }
                match effect {
                    ChangeEffect::Nothing => continue,
                    ChangeEffect::Update => (Action::Update, vec![Operation::Update(resource, current)]),
                    ChangeEffect::Replace => {
                        (Action::Replace, vec![Operation::Delete(current), Operation::Create(resource)])
                    }
                }
            }
        };
        steps.extend(operations.into_iter().map(|operation| Step::new(changes.len(), operation)));
        changes.push(Change {
            fields,
            disrupted_nodes: resource.disrupted_nodes(action),
            ..Change::new(action, &key.kind, &key.name)
        });
        if action == Action::Replace && resource.is_replaced_by_lifecycle() {
            held.insert(key);
        } else {
            actions.insert(key, action);
        }
    }

    let desired_keys: BTreeSet<ResourceKey> = desired.iter().map(Resource::key).collect();
    let unused = observed.iter().filter(|item| item.belongs_to(owner) && !desired_keys.contains(&item.key));
    let unused = unused.filter(|item| desired.is_empty() || !R::is_kept_when_unused(&item.key.kind));
    for item in order::dependants_first(unused.collect()) {
        steps.push(Step::new(changes.len(), Operation::Delete(item)));
        let change = Change::new(Action::Delete, &item.key.kind, &item.key.name);
        changes.push(Change { disrupted_nodes: item.disrupted_nodes.clone(), ..change });
    }

    order::link(&mut steps, &changes, &held)?;
    Ok(PlanExecution { owner: owner.into(), plan: Plan { changes }, steps, held, finished: BTreeSet::new(), outputs })
}

/// Finds the observed resource that corresponds to `resource`.
pub(crate) fn find_existing<'a, O>(
    resource: &impl Resource,
    observed: impl IntoIterator<Item = &'a ObservedResource<O>>,
    owner: &str,
) -> Result<Option<&'a ObservedResource<O>>, PlanError> {
    let key = resource.key();
    let same_key = observed.into_iter().filter(|item| item.key == key);
    let (candidates, foreign): (Vec<_>, Vec<_>) =
        same_key.partition(|item| resource.is_pre_existing() || item.belongs_to(owner));
    match candidates[..] {
        [only] => Ok(Some(only)),
        [] if resource.is_pre_existing() => Err(PlanError::PreExistingMissing(key)),
        [] if !foreign.is_empty() => Err(PlanError::NotOwned(key)),
        [] => Ok(None),
        _ => Err(PlanError::Ambiguous(key)),
    }
}

/// Returns the strongest effect of any changed field, and the fields that have an effect, with secrets redacted.
pub(crate) fn compare(
    resource: &impl Resource,
    current: Option<&Value>,
) -> Result<(ChangeEffect, Vec<FieldChange>), PlanError> {
    let desired_value =
        serde_json::to_value(resource).map_err(|error| PlanError::Unserializable(resource.key(), error.to_string()))?;
    let mut fields = diff(current.unwrap_or(&Value::Null), &desired_value);
    fields.retain(|field| current.is_none() || resource.on_change(&field.path) != ChangeEffect::Nothing);
    for field in &mut fields {
        let parents = field.path.match_indices('.').map(|(end, _)| &field.path[..end]);
        if parents.chain([field.path.as_str()]).any(|path| resource.is_secret(path)) {
            field.redact();
        }
    }
    let strongest = fields.iter().map(|field| resource.on_change(&field.path)).max();
    Ok((strongest.unwrap_or(ChangeEffect::Nothing), fields))
}

/// The effects that the planned actions on its dependencies have on an existing resource.
fn dependency_effects<O>(
    resource: &impl Resource,
    current: &ObservedResource<O>,
    actions: &BTreeMap<ResourceKey, Action>,
) -> Vec<(ResourceKey, ChangeEffect)> {
    let dependency_effect =
        |dependency: ResourceKey| match (actions.get(&dependency)?, resource.on_replaced(&dependency)) {
            (_, ChangeEffect::Nothing) => None,
            (Action::Replace, effect) => Some((dependency, effect)),
            // The dependency was deleted and is created again. That alone can update the resource, but never replaces
            // it.
            (Action::Create, ChangeEffect::Update) if current.depends_on.contains(&dependency) => {
                Some((dependency, ChangeEffect::Update))
            }
            _ => None,
        };
    BTreeSet::from_iter(resource.depends_on()).into_iter().filter_map(dependency_effect).collect()
}
