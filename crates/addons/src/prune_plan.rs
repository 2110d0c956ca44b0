//! Decides which of the objects that add-ons no longer have are deleted, and which are kept.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use keelyard_kube::object::{is_being_deleted, items, text};
use keelyard_kube::{Kind, ListScope};
use serde_json::Value;

use crate::desired::{ApplyStage, is_managed};
use crate::hook::HookOutcome;
use crate::inventory::Inventory;
use crate::kinds::{aggregated_versions, is_system_namespace, served_in_any_version};
use crate::release::{AddonRelease, Transition};
use crate::snapshot::AddonSnapshot;
use crate::{AddonChanges, AddonManager, KeptObject, ObjectAction, ObjectChange, ObjectRef};

/// A dropped object that is still in the cluster.
pub(crate) struct DroppedObject {
    pub addon: String,
    pub id: ObjectRef,
    pub kind: Kind,
    pub live: Value,
    /// Whether it is a namespace or a hook's object, which the add-on's post-delete hooks may still need.
    pub is_deleted_last: bool,
    action: PruneAction,
}

#[derive(PartialEq)]
enum PruneAction {
    Delete,
    /// The object is reported once, and then no longer tracked.
    Keep(String),
    /// The object is kept for now, and the next prune decides again.
    Undecided(String),
}

impl DroppedObject {
    /// `None` if the deletion has begun already.
    pub(crate) fn deletion(&self) -> Option<ObjectChange> {
        let change = ObjectChange {
            addon: self.addon.clone(),
            action: ObjectAction::Delete,
            object: self.id.clone(),
            fields: Vec::new(),
        };
        (!is_being_deleted(&self.live)).then_some(change)
    }
}

/// The dropped objects with their actions, in the order of deletion.
pub(crate) struct PrunePlan(Vec<DroppedObject>);

/// What a prune does to an inventory once the objects are deleted.
pub(crate) enum InventoryChange {
    Write(Inventory),
    Delete(Inventory),
}

impl PrunePlan {
    pub(crate) fn to_delete(&self) -> Vec<&DroppedObject> {
        self.0.iter().filter(|dropped| dropped.action == PruneAction::Delete).collect()
    }

    /// Each deletion that has not begun, with the object as the cluster has it.
    pub(crate) fn deletions(&self) -> Vec<(ObjectChange, &Value)> {
        self.to_delete().into_iter().filter_map(|dropped| Some((dropped.deletion()?, &dropped.live))).collect()
    }

    pub(crate) fn inventory_changes(&self, snapshot: &AddonSnapshot) -> Vec<InventoryChange> {
        let considered = self.0.iter().map(|dropped| dropped.id.identity());
        let existing: BTreeSet<_> =
            considered.chain(snapshot.desired.iter().map(|desired| desired.id.identity())).collect();
        let mut changes = Vec::new();
        for (name, inventory) in &snapshot.inventories {
            let undecided = self
                .0
                .iter()
                .filter(|dropped| dropped.addon == *name && matches!(dropped.action, PruneAction::Undecided(_)));
            let mut next = inventory.clone();
            next.dropped = undecided.map(|dropped| dropped.id.clone()).collect();
            if snapshot.is_requested(name) {
                // The name of an object that a failed apply never created does no harm, and is not worth a change.
                if next != *inventory && inventory.dropped.iter().any(|id| existing.contains(&id.identity())) {
                    changes.push(InventoryChange::Write(next));
                }
                continue;
            }
            next.objects.clear();
            next.release = AddonRelease::default();
            if next.dropped.is_empty() {
                changes.push(InventoryChange::Delete(next));
            } else if next != *inventory {
                changes.push(InventoryChange::Write(next));
            }
        }
        changes
    }

    pub(crate) fn summary(&self) -> AddonChanges {
        let mut kept = Vec::new();
        for dropped in &self.0 {
            if let PruneAction::Keep(reason) | PruneAction::Undecided(reason) = &dropped.action {
                kept.push(KeptObject {
                    addon: dropped.addon.clone(),
                    object: dropped.id.clone(),
                    reason: reason.clone(),
                });
            }
        }
        AddonChanges { changes: self.deletions().into_iter().map(|(change, _)| change).collect(), kept }
    }
}

impl AddonManager {
    pub(crate) async fn plan_prune(&self, snapshot: &AddonSnapshot) -> Result<PrunePlan> {
        let mut lookups = Vec::new();
        for (addon, id, is_hook) in candidates(snapshot) {
            lookups.push(self.look_up(addon, id, is_hook));
        }
        let mut all: Vec<_> = try_join_all(lookups).await?.into_iter().flatten().collect();
        all.sort_by_key(|dropped| Reverse(ApplyStage::of(&dropped.id)));

        let to_delete = all.iter().filter(|dropped| dropped.action == PruneAction::Delete);
        let to_delete: BTreeSet<_> = to_delete.map(|dropped| uid(&dropped.live).to_owned()).collect();
        let removals = snapshot.removals()?;
        for namespace in &mut all {
            if !namespace.id.is(&Kind::NAMESPACE) || namespace.action != PruneAction::Delete {
                continue;
            }
            let name = &namespace.id.name;
            namespace.action =
                if let Some(desired) = snapshot.desired.iter().find(|desired| desired.id.namespace == *name) {
                    PruneAction::Keep(format!("it holds {} of add-on {}", desired.id, desired.addon()))
                } else if let Some(hook) = lasting_hook_in(name, &removals) {
                    PruneAction::Keep(format!("it holds {hook}, a delete hook that its delete policy keeps"))
                } else {
                    match self.unmanaged_objects_in(name, &to_delete).await.as_deref() {
                        Ok([]) => PruneAction::Delete,
                        Ok([only]) => PruneAction::Keep(format!("it holds {only}")),
                        Ok([first, others @ ..]) => {
                            PruneAction::Keep(format!("it holds {first} and {} more", others.len()))
                        }
                        Err(error) => PruneAction::Undecided(format!("what it holds is unknown: {error:#}")),
                    }
                };
        }
        Ok(PrunePlan(all))
    }

    async fn look_up(&self, addon: &str, id: ObjectRef, is_hook: bool) -> Result<Option<DroppedObject>> {
        let Some(kind) = served_in_any_version(&self.api, &id).await? else { return Ok(None) };
        let Some(live) = self.api.get(&kind, &id.namespace, &id.name).await? else { return Ok(None) };
        let action =
            reason_to_keep(&id, &live).map_or(PruneAction::Delete, |reason| PruneAction::Keep(reason.to_owned()));
        let is_deleted_last = is_hook || id.is(&Kind::NAMESPACE);
        Ok(Some(DroppedObject { addon: addon.to_owned(), id, kind, live, is_deleted_last, action }))
    }

    /// The objects that deleting a namespace would take with it, beyond those that are deleted anyway.
    async fn unmanaged_objects_in(&self, namespace: &str, to_delete: &BTreeSet<String>) -> Result<Vec<ObjectRef>> {
        // An aggregated API may be down for good, and the next prune tries again.
        let aggregated = aggregated_versions(&self.api).await?;
        let short_retries = self.api.with_retry_timeout(Duration::from_secs(2));
        let api_for = |version: &str| if aggregated.contains(version) { &short_retries } else { &self.api };
        let versions = self.api.api_versions().await?;
        let kinds = try_join_all(versions.iter().map(|version| api_for(version).kinds_in(version))).await?;
        let mut kinds: Vec<_> = kinds.into_iter().flatten().filter(|kind| kind.namespaced).collect();
        let mut seen = BTreeSet::new();
        kinds.retain(|kind| seen.insert((Kind::group_of(&kind.api_version).to_owned(), kind.kind.clone())));

        let scope = ListScope::namespace(namespace);
        let objects = try_join_all(kinds.iter().map(|kind| api_for(&kind.api_version).list(kind, &scope))).await?;
        Ok(objects
            .iter()
            .flatten()
            .filter(|object| is_unmanaged(object, to_delete, &kinds))
            .map(ObjectRef::of)
            .collect())
    }
}

/// Each object that an inventory names and that no add-on has any longer, with its add-on and whether it is a hook's.
fn candidates(snapshot: &AddonSnapshot) -> Vec<(&str, ObjectRef, bool)> {
    let mut named = Vec::new();
    let mut in_use: BTreeSet<_> = snapshot.desired.iter().map(|desired| desired.id.identity()).collect();
    for (name, inventory) in &snapshot.inventories {
        if snapshot.is_requested(name) {
            // An object that was a hook and has since been an ordinary one is dropped like any other.
            let hooks = inventory.release.hook_objects.iter().filter(|id| !inventory.dropped.contains(id));
            in_use.extend(hooks.map(ObjectRef::identity));
        } else {
            named.extend(inventory.objects.iter().map(|id| (name.as_str(), id.clone(), false)));
            named.extend(inventory.hook_leftovers().into_iter().map(|id| (name.as_str(), id, true)));
        }
        named.extend(inventory.dropped.iter().map(|id| (name.as_str(), id.clone(), false)));
    }
    let unused = named.iter().filter(|(_, id, _)| in_use.insert(id.identity()));
    unused.cloned().collect()
}

/// A delete hook that will still be in this namespace after it has succeeded.
fn lasting_hook_in<'a>(namespace: &str, removals: &'a [Transition]) -> Option<&'a ObjectRef> {
    let hooks = removals.iter().flat_map(|removal| &removal.hooks);
    let lasting = hooks.filter(|hook| !hook.is_deleted_after(HookOutcome::Succeeded));
    lasting.map(|hook| &hook.desired.id).find(|id| id.namespace == namespace)
}

pub(crate) fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// Whether this live object is deleted once no add-on has it.
pub fn is_prunable(live: &Value) -> bool {
    reason_to_keep(&ObjectRef::of(live), live).is_none()
}

fn reason_to_keep(id: &ObjectRef, live: &Value) -> Option<&'static str> {
    if !is_managed(live) {
        Some("keelyard did not create it, or its label keelyard.io/managed-by was removed")
    } else if id.is(&Kind::PERSISTENT_VOLUME_CLAIM) || id.is(&Kind::PERSISTENT_VOLUME) {
        Some("it may hold data")
    } else if id.is(&Kind::CUSTOM_RESOURCE_DEFINITION) {
        Some("deleting it would delete every object of its kind")
    } else if live["metadata"]["annotations"]["helm.sh/resource-policy"] == "keep" {
        Some("its annotation helm.sh/resource-policy says so")
    } else if id.is(&Kind::NAMESPACE) && is_system_namespace(&id.name) {
        Some("Kubernetes needs it")
    } else {
        None
    }
}

fn is_unmanaged(object: &Value, to_delete: &BTreeSet<String>, namespaced: &[Kind]) -> bool {
    let id = ObjectRef::of(object);
    if to_delete.contains(uid(object)) || is_being_deleted(object) {
        return false;
    }
    let is_auto_created = match (id.group(), id.kind.as_str()) {
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease") => true,
        ("", "ServiceAccount") => id.name == "default",
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        // Endpoints have no owner, but inherit their Service's labels.
        ("", "Endpoints") => is_managed(object),
        _ => false,
    };
    // An owner in the same namespace is checked separately.
    let owners = items(&object["metadata"]["ownerReferences"]);
    let is_considered = |owner: &Value| {
        to_delete.contains(text(&owner["uid"])) || namespaced.iter().any(|kind| ObjectRef::of(owner).is(kind))
    };
    let follows_owners =
        !owners.is_empty() && owners.iter().all(is_considered) && !id.is(&Kind::PERSISTENT_VOLUME_CLAIM);
    !is_auto_created && !follows_owners
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_an_unmanaged_object_keeps_a_namespace() {
        let counts = |kind: &str, name: &str, owner: Option<(&str, &str)>| {
            let owners: Vec<_> = owner.iter().map(|(api, kind)| json!({"apiVersion": api, "kind": kind})).collect();
            let metadata = json!({"name": name, "uid": name, "ownerReferences": owners});
            let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
            is_unmanaged(&object, &BTreeSet::from(["to_delete".to_owned()]), &[Kind::STATEFUL_SET])
        };
        assert!(!counts("ConfigMap", "to_delete", None));
        assert!(!counts("ConfigMap", "kube-root-ca.crt", None));
        assert!(!counts("Pod", "db-0", Some(("apps/v1", "StatefulSet"))));
        assert!(counts("PersistentVolumeClaim", "db-0", Some(("apps/v1", "StatefulSet"))));
        assert!(counts("Pod", "static", Some(("v1", "Node"))));
        assert!(counts("ConfigMap", "theirs", None));
    }
}
