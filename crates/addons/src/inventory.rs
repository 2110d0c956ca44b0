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
    /// What the add-on had when it was last applied.
    pub objects: Vec<ObjectRef>,
    /// What it had before, and has not been pruned yet.
    pub dropped: Vec<ObjectRef>,
    /// By object, as it displays.
    generated: BTreeMap<String, generated::Values>,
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

    async fn write(&self, api: &Api) -> Result<()> {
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
    /// Writes the inventories that differ from those in the cluster.
    pub(crate) async fn record(&mut self, api: &Api, addons: &[Addon]) -> Result<()> {
        let is_asked_for = |inventory: &Inventory| addons.iter().any(|addon| addon.name == inventory.addon);
        let changed = self.inventories.values().filter(|next| is_asked_for(next) && !self.stored.contains(next));
        try_join_all(changed.map(|inventory| inventory.write(api)).collect::<Vec<_>>()).await?;
        self.stored = self.inventories.values().cloned().collect();
        Ok(())
    }

    pub(crate) async fn rewrite(&self, api: &Api, inventory: &Inventory) -> Result<()> {
        if self.stored.contains(inventory) { Ok(()) } else { inventory.write(api).await }
    }
}

impl Manager {
    pub(crate) async fn survey(&self, addons: &[Addon]) -> Result<Survey> {
        let stored = Inventory::read_all(&self.api).await?;
        let objects = || addons.iter().flat_map(|addon| &addon.objects);
        let recorded = stored.iter().flat_map(|inventory| inventory.objects.iter().chain(&inventory.dropped));
        let ids: Vec<_> = objects().map(ObjectRef::of).chain(recorded.cloned()).collect();
        let mut scopes = Scopes::offline(objects());
        scopes.discover(&self.api, &ids).await?;
        let mut wanted = Wanted::all(addons, &scopes)?;

        let mut inventories = BTreeMap::new();
        for mut inventory in stored.iter().cloned() {
            // A kind's scope may have been unknown when its objects were recorded.
            inventory.objects.iter_mut().chain(&mut inventory.dropped).for_each(|id| scopes.place(id));
            inventories.insert(inventory.addon.clone(), inventory);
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
            (inventory.version, inventory.addon) = (VERSION, addon.name.clone());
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
