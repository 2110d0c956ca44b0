//! Claims that no StorageClass provisions, and that no PersistentVolume satisfies.

use std::collections::HashSet;

use keelyard_spec::ObjectWarning;
use serde_json::Value;

use crate::object::{items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;
use crate::{ClassKind, Object};

/// Older charts still choose a class by this annotation, which wins over the field.
const CLASS_ANNOTATION: &str = "volume.beta.kubernetes.io/storage-class";

pub(super) fn check(index: &ObjectIndex, findings: &mut ObjectFindings) {
    let classes = || index.of_kind("storage.k8s.io", "StorageClass").map(|item| item.object);
    let has_default = classes().any(|class| ClassKind::StorageClass.is_default(&class.value));
    let mut class_names: Vec<&str> = classes().map(Object::name).collect();
    let of_volumes = index.of_kind("", "PersistentVolume").map(|item| class_of(&item.object.value).unwrap_or(""));
    let satisfiable: HashSet<&str> = of_volumes.chain(class_names.iter().copied()).collect();
    let is_satisfiable = |class: Option<&str>| match class {
        None => has_default || satisfiable.contains(""),
        Some(name) => satisfiable.contains(name),
    };

    let mut cases = Vec::new();
    for item in index.all() {
        let unbound = claims(item.object).into_iter().filter(|claim| text(&claim["spec"]["volumeName"]).is_empty());
        if let Some(class) = unbound.map(class_of).find(|class| !is_satisfiable(*class)) {
            cases.push((item, class));
        }
    }
    class_names.truncate(10);
    let choices = if class_names.is_empty() {
        "set `storage.enabled: true` for the class `local`, or add an add-on with a StorageClass".to_owned()
    } else {
        format!("name one of the cluster's classes: {}", class_names.join(", ").escape_debug())
    };
    findings.warn_once_each(ObjectWarning::NoStorageClass, cases, |class| {
        let lack = match class {
            None => "names no StorageClass, and the cluster has no default one".to_owned(),
            Some("") => "has an empty storageClassName, and no add-on has a PersistentVolume for it".to_owned(),
            Some(name) => format!("names the StorageClass {}, which no add-on creates", name.escape_debug()),
        };
        (format!("has a claim that stays Pending: it {lack}"), choices.clone())
    });
}

/// The object itself if it is a PersistentVolumeClaim, or else the templates of the claims that it creates for its
/// pods.
fn claims(object: &Object) -> Vec<&Value> {
    let mut claims = Vec::new();
    match (object.group(), object.kind()) {
        ("", "PersistentVolumeClaim") => claims.push(&object.value),
        ("apps", "StatefulSet") => claims.extend(items(&object.value["spec"]["volumeClaimTemplates"])),
        _ => {}
    }
    if let Some(pod) = object.pod_template() {
        let volumes = items(&pod["spec"]["volumes"]);
        claims.extend(volumes.iter().filter_map(|volume| volume["ephemeral"].get("volumeClaimTemplate")));
    }
    claims
}

/// The class of a claim or a volume. A claim with `None` gets the default class, and one with an empty name gets none.
fn class_of(object: &Value) -> Option<&str> {
    object["metadata"]["annotations"][CLASS_ANNOTATION].as_str().or(object["spec"]["storageClassName"].as_str())
}
