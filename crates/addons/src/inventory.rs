//! The cluster's record of what each add-on has: one Secret an add-on, since it also holds charts' generated values.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use futures::future::try_join_all;
use keelyard_kube::object::{full_name, text};
use keelyard_kube::{Api, Kind, Scope, Write};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::kinds::{Scopes, served};
use crate::wanted::Wanted;
use crate::{Addon, FIELD_MANAGER, Manager, ObjectRef, generated};

const VERSION: u64 = 1;
const NAMESPACE: &str = "kube-system";
const LABEL: &str = "keelyard.io/inventory";

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Inventory {
    version: u64,
    pub addon: String,
    /// What the add-on had when an apply of it last succeeded.
    pub objects: Vec<ObjectRef>,
    /// What else may exist: objects that it had before and that are not pruned yet, and those of an unfinished apply.
    pub dropped: Vec<ObjectRef>,
    /// By object, as it displays.
    generated: BTreeMap<String, generated::Values>,
    /// Set before a Service or ServiceAccount is made again, so that an interrupted run still restarts the pods.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub needs_restart: bool,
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
        serde_json::from_value(value).ok().with_context(damaged)
    }

    fn secret_name(&self) -> String {
        format!("keelyard-addon-{}", self.addon)
    }

    pub(crate) async fn read_all(api: &Api) -> Result<Vec<Self>> {
        let secrets = api.list(&Kind::SECRET, &Scope::namespace(NAMESPACE).labels(LABEL)).await?;
        secrets.iter().map(Self::from_secret).collect()
    }

    pub(crate) async fn write(&self, api: &Api) -> Result<()> {
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "type": LABEL,
            "metadata": {"namespace": NAMESPACE, "name": self.secret_name(), "labels": {LABEL: "addon"}},
            "data": {"inventory": BASE64_STANDARD.encode(serde_json::to_vec(self)?)},
        });
        let written = api.apply(&secret, FIELD_MANAGER, Write::Store).await;
        written.map(drop).with_context(|| format!("cannot record the objects of add-on {}", self.addon))
    }

    pub(crate) async fn delete(&self, api: &Api) -> Result<()> {
        api.delete(&Kind::SECRET, NAMESPACE, &self.secret_name()).await
    }

    /// What to store before an apply of `next`: all that it may make, without a claim that any of it exists.
    fn announcing(&self, next: &Self) -> Self {
        let known: BTreeSet<_> = self.objects.iter().chain(&self.dropped).map(ObjectRef::identity).collect();
        let mut announced = self.clone();
        announced.version = next.version;
        announced.addon.clone_from(&next.addon);
        announced.dropped.extend(next.objects.iter().filter(|id| !known.contains(&id.identity())).cloned());
        announced.generated.extend(next.generated.clone());
        announced.needs_restart = next.needs_restart;
        announced
    }

    /// Makes `objects` the current ones, and forgets none of the others.
    fn succeed(&mut self, objects: Vec<ObjectRef>) {
        let mut earlier = std::mem::replace(&mut self.objects, objects);
        earlier.append(&mut self.dropped);
        let mut seen: BTreeSet<_> = self.objects.iter().map(ObjectRef::identity).collect();
        self.dropped = earlier.iter().filter(|id| seen.insert(id.identity())).cloned().collect();
    }
}

/// What is wanted, beside what the cluster remembers.
pub(crate) struct Survey {
    /// In the order of their stages.
    pub wanted: Vec<Wanted>,
    /// By add-on: those asked for as they will be, the others as they are.
    pub inventories: BTreeMap<String, Inventory>,
    stored: Vec<Inventory>,
}

impl Survey {
    fn asked_for<'a>(&'a self, addons: &[Addon]) -> Vec<&'a Inventory> {
        addons.iter().filter_map(|addon| self.inventories.get(&addon.name)).collect()
    }

    pub(crate) fn was_applied(&self, id: &ObjectRef) -> bool {
        self.stored.iter().flat_map(|inventory| &inventory.objects).any(|applied| applied.identity() == id.identity())
    }

    /// Whether the cluster has these add-ons' inventories as they will be.
    pub(crate) fn is_recorded(&self, addons: &[Addon]) -> bool {
        self.asked_for(addons).into_iter().all(|next| self.stored.contains(next) && !next.needs_restart)
    }

    /// The inventories for the time of an apply, so that an interrupted one makes nothing that a prune does not know.
    pub(crate) fn during_apply(&self, addons: &[Addon]) -> Vec<Inventory> {
        let announce = |next: &Inventory| match self.stored.iter().find(|stored| stored.addon == next.addon) {
            Some(stored) => stored.announcing(next),
            None => Inventory::default().announcing(next),
        };
        self.asked_for(addons).into_iter().map(announce).collect()
    }

    pub(crate) fn after_apply(&self, addons: &[Addon]) -> Vec<Inventory> {
        self.asked_for(addons).into_iter().map(|next| Inventory { needs_restart: false, ..next.clone() }).collect()
    }

    pub(crate) fn before_prune(&self, addons: &[Addon]) -> Vec<Inventory> {
        self.asked_for(addons).into_iter().cloned().collect()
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

impl Manager {
    pub(crate) async fn survey(&self, addons: &[Addon]) -> Result<Survey> {
        let mut stored = Inventory::read_all(&self.api).await?;
        let objects = || addons.iter().flat_map(|addon| &addon.objects);
        let recorded = stored.iter().flat_map(|inventory| inventory.objects.iter().chain(&inventory.dropped));
        let ids: Vec<_> = objects().map(ObjectRef::of).chain(recorded.cloned()).collect();
        let mut scopes = Scopes::offline(objects());
        scopes.discover(&self.api, &ids).await?;
        let mut wanted = Wanted::all(addons, &scopes)?;

        let mut inventories = BTreeMap::new();
        for inventory in &mut stored {
            // A kind's scope may have been unknown when its objects were recorded.
            inventory.objects.iter_mut().chain(&mut inventory.dropped).for_each(|id| scopes.place(id));
            inventories.insert(inventory.addon.clone(), inventory.clone());
        }

        let mut settled = BTreeMap::new();
        for one in wanted.iter_mut().filter(|one| !generated::pointers(&one.object).is_empty()) {
            let key = one.id.to_string();
            let remembered = stored.iter().find_map(|inventory| inventory.generated.get(&key));
            let live = self.live(&one.id).await?;
            settled.insert(key, generated::settle(&mut one.object, remembered, live.as_ref()));
        }

        for addon in addons {
            let own = wanted.iter().filter(|one| one.addons.contains(&addon.name));
            let own: Vec<_> = own.map(|one| one.id.clone()).collect();
            let inventory = inventories.entry(addon.name.clone()).or_default();
            inventory.version = VERSION;
            inventory.addon.clone_from(&addon.name);
            let generated = own.iter().filter_map(|id| settled.get_key_value(&id.to_string()));
            inventory.generated = generated.map(|(key, values)| (key.clone(), values.clone())).collect();
            inventory.succeed(own);
        }
        Ok(Survey { wanted, inventories, stored })
    }

    /// `None` also while the kind is not served.
    pub(crate) async fn live(&self, id: &ObjectRef) -> Result<Option<Value>> {
        match served(&self.api, id).await? {
            Some(kind) => self.api.get(&kind, &id.namespace, &id.name).await,
            None => Ok(None),
        }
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
        inventory.succeed(vec![widget("v1", "a"), widget("v1", "b")]);
        inventory.succeed(vec![widget("v1", "c")]);
        inventory.succeed(vec![widget("v2", "a")]);
        assert_eq!(inventory.dropped, [widget("v1", "c"), widget("v1", "b")]);
    }

    #[test]
    fn the_first_releases_inventory_is_read() {
        let secret = include_str!("../../keelyard/tests/released/samples/api/inventory-secret.json");
        let secret: Value = serde_json::from_str(secret).unwrap();
        let inventory = Inventory::from_secret(&secret).unwrap();
        assert_eq!(inventory.secret_name(), secret["metadata"]["name"]);
        assert!(matches!(&inventory.objects[..], [only] if only.kind == "ConfigMap" && only.name == "hello"));
    }

    #[test]
    fn a_newer_format_is_refused() {
        let secret = json!({"data": {"inventory": BASE64_STANDARD.encode(r#"{"version": 2}"#)}});
        assert!(Inventory::from_secret(&secret).err().unwrap().to_string().contains("from a newer keelyard"));
    }
}
