//! A plan's changes together with their resources, for [`Cloud::check_changes`].

use std::collections::BTreeMap;

use keelyard_engine::{Action, Change, ObservedResource, Resource};

use crate::Cloud;

/// One creation, update or replacement.
pub struct ResourceChange<'a, C: Cloud> {
    pub action: Action,
    pub resource: &'a C::Resource,
    pub current: Option<&'a ObservedResource<C::Outputs>>,
}

/// The creations, updates and replacements of one plan. Deletions are left out, since no quota refuses one.
pub struct ResourceChanges<'a, C: Cloud> {
    pub all: Vec<ResourceChange<'a, C>>,
}

impl<'a, C: Cloud> ResourceChanges<'a, C> {
    pub fn new(resources: &'a [C::Resource], observed: &'a [ObservedResource<C::Outputs>], changes: &[Change]) -> Self {
        let actions = BTreeMap::from_iter(changes.iter().map(|change| (change.key(), change.action)));
        let observed = BTreeMap::from_iter(observed.iter().map(|item| (&item.key, item)));
        let mut all = Vec::new();
        for resource in resources {
            let key = resource.key();
            if let Some(&action) = actions.get(&key) {
                all.push(ResourceChange { action, resource, current: observed.get(&key).copied() });
            }
        }
        Self { all }
    }

    pub fn created(&self) -> Vec<&'a C::Resource> {
        self.with_action(Action::Create).map(|change| change.resource).collect()
    }

    /// The resources that are created in place of [`Self::replaced`].
    pub fn replacements(&self) -> Vec<&'a C::Resource> {
        self.with_action(Action::Replace).map(|change| change.resource).collect()
    }

    pub fn replaced(&self) -> Vec<&'a ObservedResource<C::Outputs>> {
        self.with_action(Action::Replace).filter_map(|change| change.current).collect()
    }

    fn with_action(&self, action: Action) -> impl Iterator<Item = &ResourceChange<'a, C>> {
        self.all.iter().filter(move |change| change.action == action)
    }
}
