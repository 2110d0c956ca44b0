//! Add-ons' objects in the form, and the order, in which they are applied.

use std::collections::BTreeMap;

use anyhow::{Context, Result, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_kube::Kind;
use keelyard_kube::object::text;
use serde_json::{Value, json};

use crate::digest::digest_of;
use crate::kinds::{KindScopes, is_built_in_group};
use crate::role::ObjectRole;
use crate::{ObjectAction, ObjectChange, ObjectFieldChange, ObjectRef};

pub(crate) const TTL_FIELD: &str = "ttlSecondsAfterFinished";

/// The label on every object that the manager created. It names no add-on, so an object moves between them unchanged.
const MANAGED_BY_LABEL: (&str, &str) = ("keelyard.io/managed-by", "addons");

pub(crate) fn is_managed(object: &Value) -> bool {
    object["metadata"]["labels"][MANAGED_BY_LABEL.0] == MANAGED_BY_LABEL.1
}

/// Objects of one stage are applied at once, after all those of the stages before.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ApplyStage {
    Definitions,
    Settings,
    Workloads,
    /// Registered any earlier, a webhook could keep its own pods from being created.
    Extensions,
    CustomResources,
}

impl ApplyStage {
    pub(crate) fn of(id: &ObjectRef) -> Self {
        let is_any = |kinds: &[Kind]| kinds.iter().any(|kind| id.is(kind));
        if is_any(&[Kind::CUSTOM_RESOURCE_DEFINITION, Kind::NAMESPACE]) {
            Self::Definitions
        } else if matches!(id.group(), "apps" | "batch") || id.is(&Kind::POD) {
            Self::Workloads
        } else if matches!(id.group(), "admissionregistration.k8s.io" | "apiregistration.k8s.io") {
            Self::Extensions
        } else if is_built_in_group(id) {
            Self::Settings
        } else {
            Self::CustomResources
        }
    }
}

/// One object, which several add-ons may have.
#[derive(Clone)]
pub(crate) struct DesiredObject {
    /// The add-ons that have this object. There is at least one.
    pub addons: Vec<String>,
    pub id: ObjectRef,
    pub object: Value,
    /// A Job's `ttlSecondsAfterFinished`, which `object` lacks. See [`crate::jobs`].
    pub ttl: Option<u64>,
    /// Whether it is a Job with a TTL that has completed. It may be gone, and is neither applied nor awaited.
    pub has_completed: bool,
}

impl DesiredObject {
    pub(crate) fn new(addon: &str, object: &Value, scopes: &KindScopes) -> Result<Self> {
        let mut id = ObjectRef::of(object);
        scopes.normalize_namespace(&mut id);
        let mut object = normalise(object, &id).with_context(|| format!("add-on {addon}: {id}"))?;
        let ttl = if id.is(&Kind::JOB) { object["spec"][TTL_FIELD].as_u64() } else { None };
        if ttl.is_some() {
            remove(&mut object, "/spec", TTL_FIELD);
        }
        Ok(Self { addons: vec![addon.to_owned()], id, object, ttl, has_completed: false })
    }

    /// Takes each object with the name of its add-on.
    pub(crate) fn all(objects: Vec<(&str, &Value)>, scopes: &KindScopes) -> Result<Vec<Self>> {
        let mut all: Vec<Self> = Vec::new();
        let mut positions = BTreeMap::new();
        for (addon, object) in objects {
            let next = Self::new(addon, object, scopes)?;
            let position = *positions.entry(format!("{:?}", next.id.identity())).or_insert(all.len());
            match all.get_mut(position) {
                None => all.push(next),
                Some(first) if first.object == next.object => first.addons.push(addon.to_owned()),
                Some(first) => bail!(
                    "{} is defined differently by add-on {} and by add-on {addon}; keep one definition",
                    next.id,
                    first.addon(),
                ),
            }
        }
        all.sort_by_key(Self::stage);
        Ok(all)
    }

    pub(crate) fn addon(&self) -> &str {
        &self.addons[0]
    }

    pub(crate) fn stage(&self) -> ApplyStage {
        ApplyStage::of(&self.id)
    }

    pub(crate) fn is_hook(&self) -> bool {
        ObjectRole::of(&self.object).is_hook()
    }

    /// What an inventory stores of a Job that deletes itself. Any other object has no such digest.
    pub(crate) fn spec_digest(&self) -> Option<String> {
        self.ttl.is_some().then(|| digest_of(self.object["spec"].clone()))
    }

    /// The object with its TTL put back, from which [`Self::new`] can rebuild this one.
    pub(crate) fn with_ttl(&self) -> Value {
        let mut object = self.object.clone();
        if let Some(ttl) = self.ttl {
            object["spec"][TTL_FIELD] = json!(ttl);
        }
        object
    }

    /// What to send, given what the cluster has. An object that someone else created gets no managed-by label, and so
    /// is never pruned.
    pub(crate) fn body(&self, live: Option<&Value>) -> Value {
        let mut body = self.object.clone();
        if live.is_none_or(is_managed) {
            body["metadata"]["labels"][MANAGED_BY_LABEL.0] = json!(MANAGED_BY_LABEL.1);
        }
        body
    }

    pub(crate) fn change(&self, action: ObjectAction, fields: Vec<ObjectFieldChange>) -> ObjectChange {
        ObjectChange { addon: self.addon().to_owned(), action, object: self.id.clone(), fields }
    }

    /// Returns `None` if no field changes.
    pub(crate) fn change_if_any(&self, action: ObjectAction, fields: Vec<ObjectFieldChange>) -> Option<ObjectChange> {
        if fields.is_empty() { None } else { Some(self.change(action, fields)) }
    }
}

/// Removes all that would keep a second apply from being a no-op.
fn normalise(object: &Value, id: &ObjectRef) -> Result<Value> {
    ensure!(
        [&id.api_version, &id.kind, &id.name].iter().all(|field| !field.is_empty()),
        "an object needs apiVersion, kind and metadata.name"
    );
    let labels = &object["metadata"]["labels"];
    ensure!(labels.is_null() || labels.is_object(), "metadata.labels must be a mapping");

    let mut object = object.clone();
    remove(&mut object, "", "status");
    for field in ["namespace", "uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"] {
        remove(&mut object, "/metadata", field);
    }
    if !id.namespace.is_empty() {
        object["metadata"]["namespace"] = json!(id.namespace);
    }
    if id.is(&Kind::SECRET) {
        fold_string_data(&mut object)?;
    } else if id.is(&Kind::CLUSTER_ROLE) && object["aggregationRule"].is_object() {
        // A controller writes the rules of an aggregated ClusterRole.
        remove(&mut object, "", "rules");
    }
    Ok(object)
}

fn remove(object: &mut Value, parent: &str, field: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(field)
}

/// The server never stores `stringData`, so it could not tell that a key was dropped from it.
pub(crate) fn fold_string_data(secret: &mut Value) -> Result<()> {
    // The values are checked here because the server would quote the offending value.
    for field in ["data", "stringData"] {
        ensure!(secret[field].is_null() || secret[field].is_object(), "{field} must be a mapping");
        for (key, value) in secret[field].as_object().into_iter().flatten() {
            ensure!(value.is_string() || value.is_null(), "{field}.{key} must be a string; put it in quotes");
        }
    }
    if let Some(Value::Object(plain)) = remove(secret, "", "stringData") {
        for (key, value) in plain {
            secret["data"][key] = json!(BASE64_STANDARD.encode(text(&value)));
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn object(api_version: &str, kind: &str) -> Value {
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": "x"}})
    }

    fn desired(addons: &[(&str, &[Value])]) -> Result<Vec<DesiredObject>> {
        let objects = addons.iter().flat_map(|(name, objects)| objects.iter().map(move |object| (*name, object)));
        DesiredObject::all(objects.collect(), &KindScopes::offline([].iter()))
    }

    #[test]
    fn what_is_needed_comes_before_what_needs_it() {
        let objects = [
            object("example.com/v1", "Widget"),
            object("apiregistration.k8s.io/v1", "APIService"),
            object("apps/v1", "Deployment"),
            object("v1", "ServiceAccount"),
            object("v1", "Namespace"),
        ];
        let order: Vec<_> = desired(&[("a", &objects)]).unwrap().iter().map(|one| one.id.to_string()).collect();
        assert_eq!(
            order,
            ["Namespace x", "ServiceAccount default/x", "Deployment default/x", "APIService x", "Widget x"]
        );
    }

    #[test]
    fn add_ons_may_share_an_object_only_if_they_agree() {
        let plain = [object("v1", "ConfigMap")];
        assert_eq!(desired(&[("a", &plain), ("b", &plain)]).unwrap()[0].addons, ["a", "b"]);
        let mut other = plain.clone();
        other[0]["data"] = json!({"key": "value"});
        let error = desired(&[("a", &plain), ("b", &other)]).err().unwrap().to_string();
        assert!(error.contains("ConfigMap default/x is defined differently by add-on a and by add-on b"), "{error}");
    }

    #[test]
    fn a_secrets_bad_value_is_refused_without_being_shown() {
        let mut secret = object("v1", "Secret");
        secret["stringData"] = json!({"pin": 314159});
        let error = format!("{:#}", desired(&[("a", &[secret])]).err().unwrap());
        assert_eq!(error, "add-on a: Secret default/x: stringData.pin must be a string; put it in quotes");
    }
}
