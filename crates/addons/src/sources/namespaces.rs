//! Gives add-ons their Namespace objects, and their objects a default namespace.

use keelyard_kube::Kind;
use keelyard_model::{Object, UserObjects, upgrade_key};
use keelyard_spec::Spec;
use serde_json::{Value, json};

use crate::ObjectRef;
use crate::kinds::{KindScopes, is_system_namespace};

/// Gives each add-on its namespace: as another add-on defines it, if one does, so that the two cannot disagree.
pub(super) fn add_namespaces(spec: &Spec, all: &mut UserObjects) {
    for (addon, name) in spec.addons.iter().filter_map(|addon| Some((&addon.name, addon.target_namespace()?))) {
        if is_system_namespace(name) {
            continue;
        }
        let defines = |object: &Object| ObjectRef::of(&object.value).is(&Kind::NAMESPACE) && object.name() == name;
        let defined = all.values().flatten().find(|object| defines(object)).cloned();
        let bare = || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).into();
        let namespace = defined.unwrap_or_else(bare);
        for key in [addon.clone(), upgrade_key(addon)] {
            if let Some(objects) = all.get_mut(&key).filter(|objects| !objects.iter().any(defines)) {
                objects.insert(0, namespace.clone());
            }
        }
    }
}

/// Sets the namespace of each object that lacks one. That includes unknown kinds; if such a kind turns out to be
/// cluster-scoped, the manager clears the namespace again.
pub(super) fn fill_namespace(objects: &mut [Object], namespace: &str) {
    let scopes = KindScopes::offline(objects.iter().map(|object| &object.value));
    for object in objects.iter_mut().filter(|object| object.namespace().is_none()) {
        if scopes.is_namespaced(&ObjectRef::of(&object.value)) != Some(false)
            && let Some(Value::Object(metadata)) = object.value.get_mut("metadata")
        {
            metadata.insert("namespace".to_owned(), json!(namespace));
        }
    }
}
