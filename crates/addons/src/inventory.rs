//! The cluster's record of what each add-on has: one Secret for each add-on, since it also holds charts' generated
//! values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_kube::object::{full_name, text};
use keelyard_kube::{Api, Kind, ListScope, WriteMode};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::desired::DesiredObject;
use crate::hook::Hook;
use crate::kinds::KindScopes;
use crate::release::{AddonRelease, Deployed, Operation, Transition};
use crate::{Addon, FIELD_MANAGER, ObjectRef, generated};

/// Version 1 had no release, no dependencies and no completed Jobs, and listed install hooks among the objects.
const VERSION: u64 = 2;
const NAMESPACE: &str = "kube-system";
const LABEL: &str = "keelyard.io/inventory";
/// The user sets it on the Secret, to remove an add-on whose delete hooks cannot succeed.
const SKIP_ANNOTATION: &str = "keelyard.io/skip-delete-hooks";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inventory {
    version: u64,
    pub addon: String,
    /// What the add-on had when an apply of it last succeeded.
    pub objects: Vec<ObjectRef>,
    /// What else may exist: objects that it had before and that are not pruned yet, and those of an unfinished apply.
    pub dropped: Vec<ObjectRef>,
    /// The generated values, keyed by the object's display name.
    pub generated: BTreeMap<String, generated::Values>,
    /// Set before a Service or ServiceAccount is created again, so that an interrupted run still restarts the pods.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_restart: bool,
    #[serde(default)]
    pub release: AddonRelease,
    /// The dependencies are stored because they decide the order of removal.
    #[serde(default)]
    pub depends_on: Vec<String>,
    /// The digest of the spec of each completed Job that deletes itself, keyed by the Job's display name.
    #[serde(default)]
    pub completed_jobs: BTreeMap<String, String>,
    #[serde(skip)]
    skips_delete_hooks: bool,
}

fn secret_name(addon: &str) -> String {
    format!("keelyard-addon-{addon}")
}

pub(crate) fn command_to_skip_delete_hooks(addon: &str) -> String {
    format!("kubectl -n {NAMESPACE} annotate secret {} {SKIP_ANNOTATION}=true", secret_name(addon))
}

impl Inventory {
    fn from_secret(secret: &Value) -> Result<Self> {
        let damaged = || format!("the add-on inventory in Secret {} is damaged; delete it", full_name(secret));
        let json = BASE64_STANDARD.decode(text(&secret["data"]["inventory"])).with_context(damaged)?;
        let value: Value = serde_json::from_slice(&json).with_context(damaged)?;
        let version = value["version"].as_u64().with_context(damaged)?;
        ensure!(
            version <= VERSION,
            "the add-on inventory in Secret {} has format {version}, from a newer keelyard; upgrade keelyard",
            full_name(secret)
        );
        // Serde's own message could quote a generated password.
        let mut inventory: Self = serde_json::from_value(value).ok().with_context(damaged)?;
        if version == 1 && !inventory.objects.is_empty() {
            inventory.release.deployed = Deployed::Unknown;
        }
        inventory.skips_delete_hooks = secret["metadata"]["annotations"][SKIP_ANNOTATION] == "true";
        Ok(inventory)
    }

    pub(crate) async fn read_all(api: &Api) -> Result<Vec<Self>> {
        let secrets = api.list(&Kind::SECRET, &ListScope::namespace(NAMESPACE).labels(LABEL)).await?;
        secrets.iter().map(Self::from_secret).collect()
    }

    /// Reads the inventory of an add-on, and fails if there is none.
    pub(crate) async fn read(api: &Api, addon: &str) -> Result<Self> {
        let name = secret_name(addon);
        let secret = api.get(&Kind::SECRET, NAMESPACE, &name).await?;
        Self::from_secret(&secret.with_context(|| format!("Secret {NAMESPACE}/{name} was deleted; apply again"))?)
    }

    /// Changes the stored inventory, and returns the result.
    pub(crate) async fn update(api: &Api, addon: &str, change: impl FnOnce(&mut Self)) -> Result<Self> {
        let stored = Self::read(api, addon).await?;
        let mut next = stored.clone();
        change(&mut next);
        if next != stored {
            next.write(api).await?;
        }
        Ok(next)
    }

    pub(crate) async fn write(&self, api: &Api) -> Result<()> {
        let content = serde_json::to_vec(&Self { version: VERSION, ..self.clone() })?;
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": LABEL,
            "metadata": {"namespace": NAMESPACE, "name": secret_name(&self.addon), "labels": {LABEL: "addon"}},
            "data": {"inventory": BASE64_STANDARD.encode(content)},
        });
        let written = api.apply(&secret, FIELD_MANAGER, WriteMode::Persist).await;
        written.map(drop).with_context(|| format!("cannot record the objects of add-on {}", self.addon))
    }

    pub(crate) async fn delete(&self, api: &Api) -> Result<()> {
        api.delete(&Kind::SECRET, NAMESPACE, &secret_name(&self.addon)).await
    }

    pub(crate) fn all_ids(&self) -> impl Iterator<Item = &ObjectRef> {
        self.objects.iter().chain(&self.dropped).chain(&self.release.hook_objects)
    }

    pub(crate) fn normalize_namespace(&mut self, scopes: &KindScopes) {
        let ids = self.objects.iter_mut().chain(&mut self.dropped).chain(&mut self.release.hook_objects);
        for id in ids {
            scopes.normalize_namespace(id);
        }
    }

    /// What to store before an apply of `next`: all that it may create, without a claim that any of it exists.
    pub(crate) fn with_pending(&self, next: &Self) -> Self {
        let known: BTreeSet<_> = self.objects.iter().chain(&self.dropped).map(ObjectRef::identity).collect();
        let mut pending = self.clone();
        pending.version = next.version;
        pending.addon.clone_from(&next.addon);
        pending.dropped.extend(next.objects.iter().filter(|id| !known.contains(&id.identity())).cloned());
        pending.generated.extend(next.generated.clone());
        pending.needs_restart = next.needs_restart;
        pending.depends_on.clone_from(&next.depends_on);
        pending
    }

    /// Updates the inventory to its state after the add-on's objects, `own`, are applied. Hooks record their progress
    /// themselves.
    pub(crate) fn advance(
        &mut self,
        addon: &Addon,
        own: &[&DesiredObject],
        transition: &Transition,
        scopes: &KindScopes,
    ) {
        self.version = VERSION;
        self.addon.clone_from(&addon.name);
        self.depends_on.clone_from(&addon.depends_on);

        let with_hooks = own.iter().copied().chain(transition.hooks.iter().map(|hook| &hook.desired));
        let values = with_hooks.map(|item| (item.id.to_string(), generated::values(&item.object)));
        self.generated = values.filter(|(_, values)| !values.is_empty()).collect();

        let completed = own.iter().filter(|item| item.has_completed);
        self.completed_jobs = completed.filter_map(|job| Some((job.id.to_string(), job.spec_digest()?))).collect();

        self.replace_objects(own.iter().map(|item| item.id.clone()).collect());
        for hook in addon.hooks() {
            let mut id = ObjectRef::of(hook);
            scopes.normalize_namespace(&mut id);
            self.turn_into_hook(&id);
        }
        if !transition.awaits_hooks() {
            self.release.complete(transition);
        }
    }

    /// Makes `objects` the current ones, and moves all others to `dropped`.
    fn replace_objects(&mut self, objects: Vec<ObjectRef>) {
        let mut earlier = std::mem::replace(&mut self.objects, objects);
        earlier.append(&mut self.dropped);
        let mut seen: BTreeSet<_> = self.objects.iter().map(ObjectRef::identity).collect();
        self.dropped = earlier.iter().filter(|id| seen.insert(id.identity())).cloned().collect();
    }

    /// An object that was recorded as an ordinary one and is a hook now has not been dropped.
    fn turn_into_hook(&mut self, hook: &ObjectRef) {
        let former = self.dropped.extract_if(.., |id| id.identity() == hook.identity());
        self.release.remember_hook_objects(former);
    }

    /// The transition of an add-on that has left the spec.
    ///
    /// If the add-on was only renamed, its delete hooks would tear down what still runs, so the transition has none.
    pub(crate) fn removal(&self, is_renamed: bool) -> Result<Transition> {
        let objects = if self.skips_delete_hooks || is_renamed { &[] } else { self.release.delete_hooks.as_slice() };
        Ok(Transition {
            addon: self.addon.clone(),
            operation: Operation::Delete,
            phase: self.release.delete_phase(),
            digest: String::new(),
            hooks: Hook::all(&self.addon, objects, &KindScopes::offline([].iter()))?,
        })
    }

    /// The hooks' objects that are deleted with the add-on. Those of delete hooks that run are left to their delete
    /// policies.
    pub(crate) fn hook_leftovers(&self) -> Vec<ObjectRef> {
        let for_delete: Vec<_> = self.release.delete_hooks.iter().map(ObjectRef::of).collect();
        let mut leftovers = self.release.hook_objects.clone();
        leftovers.retain(|id| for_delete.iter().all(|hook| hook.identity() != id.identity()));
        if self.skips_delete_hooks {
            leftovers.extend(for_delete);
        }
        leftovers
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn widget(version: &str, name: &str) -> ObjectRef {
        ObjectRef::of(&json!({"apiVersion": format!("a.io/{version}"), "kind": "Widget", "metadata": {"name": name}}))
    }

    #[test]
    fn dropped_objects_are_remembered_until_they_return() {
        let mut inventory = Inventory::default();
        inventory.replace_objects(vec![widget("v1", "a"), widget("v1", "b")]);
        inventory.replace_objects(vec![widget("v1", "c")]);
        inventory.replace_objects(vec![widget("v2", "a")]);
        assert_eq!(inventory.dropped, [widget("v1", "c"), widget("v1", "b")]);
    }

    #[test]
    fn the_first_releases_inventory_is_read() {
        let secret = include_str!("../../keelyard/tests/released/samples/api/inventory-secret.json");
        let secret: Value = serde_json::from_str(secret).unwrap();
        let inventory = Inventory::from_secret(&secret).unwrap();
        assert_eq!(secret_name(&inventory.addon), secret["metadata"]["name"]);
        assert!(matches!(&inventory.objects[..], [only] if only.kind == "ConfigMap" && only.name == "hello"));
        assert_eq!(inventory.release.deployed, Deployed::Unknown);
    }

    #[test]
    fn a_newer_format_is_refused() {
        let secret = json!({"data": {"inventory": BASE64_STANDARD.encode(r#"{"version": 3}"#)}});
        assert!(Inventory::from_secret(&secret).err().unwrap().to_string().contains("from a newer keelyard"));
    }
}
