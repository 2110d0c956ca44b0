//! Deletes what add-ons no longer have.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result};
use futures::future::try_join_all;
use keelyard_kube::object::{is_being_deleted, items, text};
use keelyard_kube::{Kind, Scope};
use serde_json::Value;

use crate::inventory::{Inventory, Survey};
use crate::kinds::{aggregated_versions, served_in_any_version};
use crate::sources::is_system_namespace;
use crate::wanted::{Stage, is_marked};
use crate::{Action, Addon, Change, Changes, Kept, Manager, ObjectRef};

/// A dropped object that is still in the cluster.
struct Dropped {
    addon: String,
    id: ObjectRef,
    kind: Kind,
    live: Value,
    fate: Fate,
}

#[derive(PartialEq)]
enum Fate {
    Delete,
    /// Reported once, and then no longer ours to watch.
    Keep(String),
    /// Kept for now, and judged again by the next prune.
    Undecided(String),
}

/// In the order of deletion.
pub(crate) struct Verdicts(Vec<Dropped>);

/// What a prune does to an inventory once the objects are deleted.
pub(crate) enum InventoryChange {
    Write(Inventory),
    Delete(Inventory),
}

impl Verdicts {
    /// Each deletion that has not begun, with the object as the cluster has it.
    pub(crate) fn deletions(&self) -> Vec<(Change, &Value)> {
        let doomed = self.0.iter().filter(|dropped| dropped.fate == Fate::Delete && !is_being_deleted(&dropped.live));
        let change = |dropped: &Dropped| Change {
            addon: dropped.addon.clone(),
            action: Action::Delete,
            object: dropped.id.clone(),
            fields: Vec::new(),
        };
        doomed.map(|dropped| (change(dropped), &dropped.live)).collect()
    }

    pub(crate) fn inventory_changes(&self, addons: &[Addon], survey: &Survey) -> Vec<InventoryChange> {
        let judged = self.0.iter().map(|dropped| dropped.id.identity());
        let existing: BTreeSet<_> = judged.chain(survey.wanted.iter().map(|wanted| wanted.id.identity())).collect();
        let mut changes = Vec::new();
        for (name, inventory) in &survey.inventories {
            let undecided = self.0.iter().filter(|one| one.addon == *name && matches!(one.fate, Fate::Undecided(_)));
            let mut next = inventory.clone();
            next.dropped = undecided.map(|dropped| dropped.id.clone()).collect();
            if addons.iter().any(|addon| addon.name == *name) {
                // The name of an object that a failed apply never made does no harm, and is not worth a change.
                if next != *inventory && inventory.dropped.iter().any(|id| existing.contains(&id.identity())) {
                    changes.push(InventoryChange::Write(next));
                }
                continue;
            }
            next.objects.clear();
            if next.dropped.is_empty() {
                changes.push(InventoryChange::Delete(next));
            } else if next != *inventory {
                changes.push(InventoryChange::Write(next));
            }
        }
        changes
    }

    pub(crate) fn summary(&self) -> Changes {
        let mut kept = Vec::new();
        for dropped in &self.0 {
            if let Fate::Keep(reason) | Fate::Undecided(reason) = &dropped.fate {
                kept.push(Kept { addon: dropped.addon.clone(), object: dropped.id.clone(), reason: reason.clone() });
            }
        }
        Changes { changes: self.deletions().into_iter().map(|(change, _)| change).collect(), kept }
    }
}

impl Manager {
    /// Deletes objects dropped from these add-ons, and those of every add-on that is not in the list.
    ///
    /// Custom resources get up to `within` to run their finalizers, before the operator that does so is deleted.
    pub async fn prune(&self, addons: &[Addon], within: Duration) -> Result<Changes> {
        let mut survey = self.survey(addons).await?;
        // An object that moved must be in its new inventory before the old one forgets it.
        let inventories = survey.before_prune(addons);
        survey.record(&self.api, &inventories).await?;
        let verdicts = self.judge_dropped(addons, &survey).await?;

        let doomed: Vec<_> = verdicts.0.iter().filter(|dropped| dropped.fate == Fate::Delete).collect();
        for stage in doomed.chunk_by(|a, b| Stage::of(&a.id) == Stage::of(&b.id)).collect::<Vec<_>>() {
            try_join_all(stage.iter().map(|dropped| self.delete(dropped, within)).collect::<Vec<_>>()).await?;
        }

        for change in verdicts.inventory_changes(addons, &survey) {
            match change {
                InventoryChange::Write(inventory) => inventory.write(&self.api).await?,
                InventoryChange::Delete(inventory) => inventory.delete(&self.api).await?,
            }
        }
        Ok(verdicts.summary())
    }

    async fn delete(&self, dropped: &Dropped, within: Duration) -> Result<()> {
        let Dropped { addon, id, kind, live, .. } = dropped;
        self.api.delete_exactly(live).await.with_context(|| format!("add-on {addon}"))?;
        if Stage::of(id) != Stage::CustomResources || items(&live["metadata"]["finalizers"]).is_empty() {
            return Ok(());
        }
        let (scope, what) = (Scope::namespace(&id.namespace).named(&id.name), format!("{id} of add-on {addon} to go"));
        let is_gone = |found: &[Value]| match found.iter().find(|object| uid(object) == uid(live)) {
            Some(object) => Err(format!("{id} still has the finalizers {}", object["metadata"]["finalizers"])),
            None => Ok(()),
        };
        self.api.wait_for(kind, &scope, within, &what, is_gone).await
    }

    pub(crate) async fn judge_dropped(&self, addons: &[Addon], survey: &Survey) -> Result<Verdicts> {
        let mut seen: BTreeSet<_> = survey.wanted.iter().map(|wanted| wanted.id.identity()).collect();
        let mut lookups = Vec::new();
        for (name, inventory) in &survey.inventories {
            let is_listed = addons.iter().any(|addon| addon.name == *name);
            let former = if is_listed { &[] } else { inventory.objects.as_slice() };
            let dropped = former.iter().chain(&inventory.dropped).filter(|id| seen.insert(id.identity()));
            lookups.extend(dropped.map(|id| self.look_up(name, id)));
        }
        let mut all: Vec<_> = try_join_all(lookups).await?.into_iter().flatten().collect();
        all.sort_by_key(|dropped| Reverse(Stage::of(&dropped.id)));

        let doomed = all.iter().filter(|dropped| dropped.fate == Fate::Delete);
        let doomed: BTreeSet<_> = doomed.map(|dropped| uid(&dropped.live).to_owned()).collect();
        for namespace in all.iter_mut().filter(|one| one.id.is(&Kind::NAMESPACE) && one.fate == Fate::Delete) {
            let name = &namespace.id.name;
            namespace.fate = match survey.wanted.iter().find(|wanted| wanted.id.namespace == *name) {
                Some(wanted) => Fate::Keep(format!("it holds {} of add-on {}", wanted.id, wanted.addon())),
                None => match self.strangers_in(name, &doomed).await.as_deref() {
                    Ok([]) => Fate::Delete,
                    Ok([only]) => Fate::Keep(format!("it holds {only}")),
                    Ok([first, others @ ..]) => Fate::Keep(format!("it holds {first} and {} more", others.len())),
                    Err(error) => Fate::Undecided(format!("what it holds is unknown: {error:#}")),
                },
            };
        }
        Ok(Verdicts(all))
    }

    async fn look_up(&self, addon: &str, id: &ObjectRef) -> Result<Option<Dropped>> {
        let Some(kind) = served_in_any_version(&self.api, id).await? else { return Ok(None) };
        let Some(live) = self.api.get(&kind, &id.namespace, &id.name).await? else { return Ok(None) };
        let fate = reason_to_keep(id, &live).map_or(Fate::Delete, |reason| Fate::Keep(reason.to_owned()));
        Ok(Some(Dropped { addon: addon.to_owned(), id: id.clone(), kind, live, fate }))
    }

    /// The objects that deleting a namespace would take with it, beyond those that are going anyway.
    async fn strangers_in(&self, namespace: &str, doomed: &BTreeSet<String>) -> Result<Vec<ObjectRef>> {
        // An aggregated API may be down for good, and the next prune looks again.
        let aggregated = aggregated_versions(&self.api).await?;
        let brief = self.api.with_retries_for(Duration::from_secs(2));
        let api_for = |version: &str| if aggregated.contains(version) { &brief } else { &self.api };
        let versions = self.api.api_versions().await?;
        let kinds = try_join_all(versions.iter().map(|version| api_for(version).kinds_in(version))).await?;
        let mut kinds: Vec<_> = kinds.into_iter().flatten().filter(|kind| kind.namespaced).collect();
        let mut seen = BTreeSet::new();
        kinds.retain(|kind| seen.insert((Kind::group_of(&kind.api_version).to_owned(), kind.kind.clone())));

        let scope = Scope::namespace(namespace);
        let objects = try_join_all(kinds.iter().map(|kind| api_for(&kind.api_version).list(kind, &scope))).await?;
        Ok(objects.iter().flatten().filter(|object| is_stranger(object, doomed, &kinds)).map(ObjectRef::of).collect())
    }
}

fn uid(object: &Value) -> &str {
    text(&object["metadata"]["uid"])
}

/// Whether this object of the cluster goes once no add-on has it.
pub fn is_prunable(live: &Value) -> bool {
    reason_to_keep(&ObjectRef::of(live), live).is_none()
}

fn reason_to_keep(id: &ObjectRef, live: &Value) -> Option<&'static str> {
    if !is_marked(live) {
        Some("keelyard did not make it, or its label keelyard.io/managed-by was removed")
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

fn is_stranger(object: &Value, doomed: &BTreeSet<String>, namespaced: &[Kind]) -> bool {
    let id = ObjectRef::of(object);
    if doomed.contains(uid(object)) || is_being_deleted(object) {
        return false;
    }
    let is_by_product = match (id.group(), id.kind.as_str()) {
        ("" | "events.k8s.io", "Event") | ("coordination.k8s.io", "Lease") => true,
        ("", "ServiceAccount") => id.name == "default",
        ("", "ConfigMap") => id.name == "kube-root-ca.crt",
        // Endpoints have no owner, but inherit their Service's labels.
        ("", "Endpoints") => is_marked(object),
        _ => false,
    };
    // An owner in the same namespace is judged in its own right.
    let owners = items(&object["metadata"]["ownerReferences"]);
    let is_judged = |owner: &Value| {
        doomed.contains(text(&owner["uid"])) || namespaced.iter().any(|kind| ObjectRef::of(owner).is(kind))
    };
    let follows_owners = !owners.is_empty() && owners.iter().all(is_judged) && !id.is(&Kind::PERSISTENT_VOLUME_CLAIM);
    !is_by_product && !follows_owners
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_what_would_be_missed_keeps_a_namespace() {
        let counts = |kind: &str, name: &str, owner: Option<(&str, &str)>| {
            let owners: Vec<_> = owner.iter().map(|(api, kind)| json!({"apiVersion": api, "kind": kind})).collect();
            let metadata = json!({"name": name, "uid": name, "ownerReferences": owners});
            let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata});
            is_stranger(&object, &BTreeSet::from(["doomed".to_owned()]), &[Kind::STATEFUL_SET])
        };
        assert!(!counts("ConfigMap", "doomed", None));
        assert!(!counts("ConfigMap", "kube-root-ca.crt", None));
        assert!(!counts("Pod", "db-0", Some(("apps/v1", "StatefulSet"))));
        assert!(counts("PersistentVolumeClaim", "db-0", Some(("apps/v1", "StatefulSet"))));
        assert!(counts("Pod", "static", Some(("v1", "Node"))));
        assert!(counts("ConfigMap", "theirs", None));
    }
}
