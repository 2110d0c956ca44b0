//! Observes some add-ons: their desired objects, together with the inventories that the cluster stores for them.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_kube::{Api, Kind};
use serde_json::Value;

use crate::desired::{ApplyStage, DesiredObject};
use crate::diff::differs_from_last_apply;
use crate::hook::Hook;
use crate::inventory::Inventory;
use crate::kinds::{KindScopes, served};
use crate::release::{Deployed, Transition};
use crate::{Addon, AddonManager, ObjectRef, generated, order};

pub(crate) struct AddonSnapshot {
    /// All objects but hooks, in the order of their stages.
    pub desired: Vec<DesiredObject>,
    /// One transition for each requested add-on, in their order.
    pub transitions: Vec<Transition>,
    /// The inventories by add-on. Those of requested add-ons are as they will be once their objects are applied, and
    /// the others are as stored.
    pub inventories: BTreeMap<String, Inventory>,
    stored: Vec<Inventory>,
}

impl AddonSnapshot {
    fn requested<'a>(&'a self, addons: &[Addon]) -> Vec<&'a Inventory> {
        addons.iter().filter_map(|addon| self.inventories.get(&addon.name)).collect()
    }

    pub(crate) fn is_requested(&self, addon: &str) -> bool {
        self.transitions.iter().any(|transition| transition.addon == addon)
    }

    pub(crate) fn was_applied(&self, id: &ObjectRef) -> bool {
        self.stored.iter().flat_map(|inventory| &inventory.objects).any(|applied| applied.identity() == id.identity())
    }

    /// Whether the cluster has these add-ons' inventories as they will be.
    pub(crate) fn is_recorded(&self, addons: &[Addon]) -> bool {
        let is_stored = |next: &Inventory| self.stored.contains(next) && !next.needs_restart;
        self.requested(addons).into_iter().all(is_stored) && !self.transitions.iter().any(Transition::awaits_hooks)
    }

    pub(crate) fn deferred<'a>(&self, addons: &'a [Addon]) -> BTreeSet<&'a str> {
        let with_hooks = self.transitions.iter().filter(|transition| transition.awaits_hooks());
        order::deferred(addons, &with_hooks.map(|transition| transition.addon.as_str()).collect())
    }

    /// The add-ons that have been installed before.
    pub(crate) fn installed(&self) -> BTreeSet<&str> {
        let installed = self.stored.iter().filter(|stored| stored.release.deployed != Deployed::Nothing);
        installed.map(|stored| stored.addon.as_str()).collect()
    }

    /// The deletion of each add-on that the cluster remembers and that was not requested.
    pub(crate) fn removals(&self) -> Result<Vec<Transition>> {
        let removed = self.inventories.values().filter(|inventory| !self.is_requested(&inventory.addon));
        removed.map(|inventory| inventory.removal(self.is_renamed(inventory))).collect()
    }

    /// Whether another add-on has taken over one of its workloads, or all of its objects, as after a rename.
    fn is_renamed(&self, removed: &Inventory) -> bool {
        let desired: BTreeSet<_> = self.desired.iter().map(|item| item.id.identity()).collect();
        let has_moved = |id: &ObjectRef| desired.contains(&id.identity());
        let own: Vec<_> = removed.objects.iter().filter(|id| !id.is(&Kind::NAMESPACE)).collect();
        let have_all_moved = !own.is_empty() && own.iter().all(|id| has_moved(id));
        have_all_moved || own.iter().any(|id| id.is_workload() && has_moved(id))
    }

    /// The inventories to store during an apply, so that an interrupted one creates nothing that a prune does not know.
    pub(crate) fn during_apply(&self, addons: &[Addon]) -> Vec<Inventory> {
        let with_pending_objects = |next: &Inventory| match self.stored.iter().find(|stored| stored.addon == next.addon)
        {
            Some(stored) => stored.with_pending(next),
            None => Inventory::default().with_pending(next),
        };
        self.requested(addons).into_iter().map(with_pending_objects).collect()
    }

    pub(crate) fn after_apply(&self, addons: &[Addon]) -> Vec<Inventory> {
        let mut inventories = self.before_prune(addons);
        for inventory in &mut inventories {
            inventory.needs_restart = false;
        }
        inventories
    }

    pub(crate) fn before_prune(&self, addons: &[Addon]) -> Vec<Inventory> {
        self.requested(addons).into_iter().cloned().collect()
    }

    /// Writes those of the inventories that differ from the cluster's.
    pub(crate) async fn record(&mut self, api: &Api, inventories: &[Inventory]) -> Result<()> {
        let changed = inventories.iter().filter(|next| !self.stored.contains(next));
        try_join_all(changed.map(|inventory| inventory.write(api)).collect::<Vec<_>>()).await?;
        self.stored.retain(|stored| inventories.iter().all(|next| next.addon != stored.addon));
        self.stored.extend_from_slice(inventories);
        Ok(())
    }
}

impl AddonManager {
    pub(crate) async fn observe(&self, addons: &[Addon]) -> Result<AddonSnapshot> {
        let mut stored = Inventory::read_all(&self.api).await?;
        let scopes = self.discover_scopes(addons, &stored).await?;
        // A kind's scope may have been unknown when its objects were recorded.
        for inventory in &mut stored {
            inventory.normalize_namespace(&scopes);
        }

        let mut transitions = Vec::new();
        let mut objects = Vec::new();
        for addon in addons {
            let transition = self.transition_of(addon, &stored, &scopes).await?;
            for object in addon.ordinary_objects(transition.operation).collect::<Vec<_>>() {
                objects.push((addon.name.as_str(), object));
            }
            transitions.push(transition);
        }
        let mut desired = DesiredObject::all(objects, &scopes)?;
        for item in &mut desired {
            self.load_stored_state(item, &stored).await?;
        }

        let mut inventories: BTreeMap<_, _> = stored.iter().map(|item| (item.addon.clone(), item.clone())).collect();
        for (addon, transition) in addons.iter().zip(&transitions) {
            let own: Vec<_> = desired.iter().filter(|item| item.addons.contains(&addon.name)).collect();
            inventories.entry(addon.name.clone()).or_default().advance(addon, &own, transition, &scopes);
        }
        Ok(AddonSnapshot { desired, transitions, inventories, stored })
    }

    async fn discover_scopes(&self, addons: &[Addon], stored: &[Inventory]) -> Result<KindScopes> {
        let objects: Vec<_> = addons.iter().flat_map(Addon::all_objects).collect();
        let mut ids: Vec<_> = objects.iter().copied().map(ObjectRef::of).collect();
        ids.extend(stored.iter().flat_map(Inventory::all_ids).cloned());
        let mut scopes = KindScopes::offline(objects.into_iter());
        scopes.discover(&self.api, &ids).await?;
        Ok(scopes)
    }

    async fn transition_of(&self, addon: &Addon, stored: &[Inventory], scopes: &KindScopes) -> Result<Transition> {
        let inventory = stored.iter().find(|inventory| inventory.addon == addon.name);
        let release = inventory.map(|inventory| inventory.release.clone()).unwrap_or_default();
        let digest = addon.digest();
        let must_compare = release.deployed == Deployed::Unknown && !digest.is_empty();
        let objects_differ = must_compare && self.differs_from_cluster(addon, stored, scopes).await?;
        let (operation, phase) = release.next_operation(&digest, objects_differ);

        let mut hooks = Hook::all(&addon.name, addon.objects_for(operation), scopes)?;
        for hook in &mut hooks {
            self.load_stored_state(&mut hook.desired, stored).await?;
        }
        Ok(Transition { addon: addon.name.clone(), operation, phase, digest, hooks })
    }

    /// Whether the chart or its values have changed since keelyard's first release applied them.
    ///
    /// Only pods and their settings count. Other objects may differ because charts are now told the cluster's APIs.
    async fn differs_from_cluster(&self, addon: &Addon, stored: &[Inventory], scopes: &KindScopes) -> Result<bool> {
        // That release applied install hooks like any other object.
        for object in addon.installed_objects().collect::<Vec<_>>() {
            let mut desired = DesiredObject::new(&addon.name, object, scopes)?;
            let id = &desired.id;
            if ApplyStage::of(id) != ApplyStage::Workloads && !id.is(&Kind::CONFIG_MAP) && !id.is(&Kind::SECRET) {
                continue;
            }
            let Some(live) = self.live(id).await? else { continue };
            self.load_stored_state(&mut desired, stored).await?;
            let body = desired.body(Some(&live));
            let dry_run = self.dry_run_apply(&body).await;
            if differs_from_last_apply(&live, &body, dry_run.ok().as_ref()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Gives an object its remembered random values, and notes whether it is a Job that has already completed.
    async fn load_stored_state(&self, desired: &mut DesiredObject, stored: &[Inventory]) -> Result<()> {
        let has_random_values = !generated::pointers(&desired.object).is_empty();
        if has_random_values {
            let key = desired.id.to_string();
            let remembered = stored.iter().find_map(|inventory| inventory.generated.get(&key));
            let live = self.live(&desired.id).await?;
            generated::restore_values(&mut desired.object, remembered, live.as_ref());
        }
        if !desired.is_hook()
            && let Some(digest) = desired.spec_digest()
        {
            let key = desired.id.to_string();
            desired.has_completed = stored.iter().any(|inventory| inventory.completed_jobs.get(&key) == Some(&digest));
        }
        Ok(())
    }

    /// Reads the live object. Returns `None` if it does not exist, or if its kind is not served.
    pub(crate) async fn live(&self, id: &ObjectRef) -> Result<Option<Value>> {
        let Some(kind) = served(&self.api, id).await? else { return Ok(None) };
        // An error or a log may yet quote a secret value that the spec no longer has.
        Ok(self.api.get(&kind, &id.namespace, &id.name).await?.inspect(crate::secrets::fields::remember))
    }
}
