//! Resources that exist, and how one kind looks up another.

use std::any::Any;
use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use keelyard_engine::{ObservedResource, ResourceInputs, ResourceKey};
use serde::Serialize;
use serde_json::Value;

use super::ResourceKind;

/// How the cloud identifies a resource, with the attributes that are known only once it exists.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Handle<A = ()> {
    /// Its id, ARN, URL or name: whichever its service takes.
    pub id: String,
    pub attributes: A,
}

impl Handle {
    pub fn new(id: impl Into<String>) -> Self {
        Self { id: id.into(), attributes: () }
    }

    pub fn with<A>(self, attributes: A) -> Handle<A> {
        Handle { id: self.id, attributes }
    }
}

/// A resource as it was read, or as it has just been created or updated.
#[derive(Clone)]
pub struct Existing<K: ResourceKind> {
    pub resource: K,
    pub id: String,
    pub attributes: K::Attributes,
}

impl<K: ResourceKind> Existing<K> {
    pub fn new(resource: K, handle: Handle<K::Attributes>) -> Self {
        Self { resource, id: handle.id, attributes: handle.attributes }
    }

    pub fn handle(&self) -> Handle<K::Attributes> {
        Handle { id: self.id.clone(), attributes: self.attributes.clone() }
    }
}

/// A resource of the user's that the cluster uses, such as a network. It must exist, and is never changed or deleted.
#[derive(Clone, Debug, Serialize)]
pub struct PreExisting {
    #[serde(skip)]
    pub key: ResourceKey,
}

impl PreExisting {
    pub fn new<K: ResourceKind>(name: &str) -> Self {
        Self { key: K::key(name) }
    }
}

/// An [`Existing`] of any kind, as the engine carries it.
#[derive(Clone)]
pub struct Outputs {
    id: String,
    /// `None` for what is [`PreExisting`].
    existing: Option<Arc<dyn Any + Send + Sync>>,
}

impl Outputs {
    pub fn new<K: ResourceKind>(resource: K, handle: Handle<K::Attributes>) -> Self {
        Self { id: handle.id.clone(), existing: Some(Arc::new(Existing::new(resource, handle))) }
    }

    pub fn id(&self) -> &str {
        &self.id
    }

    /// `None` if it is of another kind, or [`PreExisting`].
    pub fn get<K: ResourceKind>(&self) -> Option<&Existing<K>> {
        self.existing.as_deref()?.downcast_ref()
    }

    /// The resources of one kind among those that were observed.
    pub fn all<K: ResourceKind>(observed: &[ObservedResource<Self>]) -> impl Iterator<Item = &Existing<K>> {
        observed.iter().filter_map(|item| item.outputs.get())
    }
}

/// The resources that [`ResourceKind::depends_on`] names.
pub struct Dependencies<'a>(pub &'a ResourceInputs<Outputs>);

impl<'a> Dependencies<'a> {
    /// Unlike [`Self::get`], this also finds a [`PreExisting`] resource.
    pub fn id<K: ResourceKind>(&self, name: &str) -> Result<&'a str> {
        self.id_of(&K::key(name))
    }

    pub fn id_of(&self, key: &ResourceKey) -> Result<&'a str> {
        Ok(self.0.get(key)?.id())
    }

    pub fn ids<'n, K: ResourceKind>(&self, names: impl IntoIterator<Item = &'n String>) -> Result<Vec<&'a str>> {
        names.into_iter().map(|name| self.id::<K>(name)).collect()
    }

    pub fn get<K: ResourceKind>(&self, name: &str) -> Result<&'a Existing<K>> {
        let key = K::key(name);
        self.0.get(&key)?.get().with_context(|| format!("{key} does not belong to the cluster"))
    }
}

/// The existing resources that Terraform should import.
pub struct Imports<'a>(BTreeMap<&'a ResourceKey, &'a Outputs>);

impl<'a> Imports<'a> {
    pub fn new(observed: &'a [ObservedResource<Outputs>]) -> Self {
        Self(observed.iter().map(|item| (&item.key, &item.outputs)).collect())
    }

    pub fn get<K: ResourceKind>(&self, name: &str) -> Option<&'a Existing<K>> {
        let outputs: &'a Outputs = self.0.get(&K::key(name))?;
        outputs.get()
    }
}

/// The resources that the kinds have read so far.
pub struct FoundResources {
    cluster_id: String,
    names_by_id: HashMap<String, String>,
    observed: Vec<ObservedResource<Outputs>>,
}

impl FoundResources {
    pub fn new(cluster_id: &str) -> Self {
        Self { cluster_id: cluster_id.to_owned(), names_by_id: HashMap::new(), observed: Vec::new() }
    }

    /// Adds a resource that carries the cluster's id.
    pub fn add<K: ResourceKind>(&mut self, resource: K, handle: Handle<K::Attributes>) -> Result<()> {
        self.add_owned_by(Some(self.cluster_id.clone()), resource, handle)
    }

    /// Adds a resource that holds one of the cluster's names, with the cluster id that it carries, if any.
    pub fn add_owned_by<K: ResourceKind>(
        &mut self,
        owner: Option<String>,
        resource: K,
        handle: Handle<K::Attributes>,
    ) -> Result<()> {
        let key = K::key(&resource.name());
        let fields = serde_json::to_value(&resource).with_context(|| format!("cannot write {key} as JSON"))?;
        debug_assert_eq!(unknown_field::<K>(&fields), None, "{} lists a field that it does not have", K::KIND);
        self.reserve_name(&handle.id, &key.name);
        self.observed.push(ObservedResource {
            key,
            owner,
            fields,
            depends_on: resource.depends_on(),
            disrupted_nodes: resource.node().map(str::to_owned).into_iter().collect(),
            pre_existing: false,
            outputs: Outputs::new(resource, handle),
        });
        Ok(())
    }

    /// Adds the counterpart of [`PreExisting::new`].
    pub fn add_pre_existing<K: ResourceKind>(&mut self, name: &str, id: &str) {
        self.reserve_name(id, name);
        self.observed.push(ObservedResource {
            key: K::key(name),
            owner: None,
            fields: Value::Null,
            depends_on: Vec::new(),
            disrupted_nodes: Vec::new(),
            pre_existing: true,
            outputs: Outputs { id: id.to_owned(), existing: None },
        });
    }

    /// Registers a name before its resource is read, for kinds that refer to each other in a cycle.
    pub fn reserve_name(&mut self, id: &str, name: &str) {
        self.names_by_id.entry(id.to_owned()).or_insert_with(|| name.to_owned());
    }

    /// The name of the resource with this id, if it has been added.
    pub fn name_of(&self, id: &str) -> Option<&str> {
        self.names_by_id.get(id).map(String::as_str)
    }

    /// The value for a field that refers to another resource: its name, or its id if it is gone or not the cluster's.
    pub fn name_or_id(&self, id: &str) -> String {
        self.name_of(id).unwrap_or(id).to_owned()
    }

    pub fn all<K: ResourceKind>(&self) -> impl Iterator<Item = &Existing<K>> {
        Outputs::all(&self.observed)
    }

    pub fn into_observed(self) -> Vec<ObservedResource<Outputs>> {
        self.observed
    }
}

/// A field that was renamed in the type and not in its lists would turn an update into a replacement.
fn unknown_field<K: ResourceKind>(fields: &Value) -> Option<&'static str> {
    let mut listed = K::UPDATABLE.iter().chain(K::IGNORED).copied();
    listed.find(|path| path.split('.').next().and_then(|name| fields.get(name)).is_none())
}
