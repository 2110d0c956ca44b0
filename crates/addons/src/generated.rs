//! Fields that a chart fills at random. The first value is remembered, or each apply would change passwords and keys.

use std::collections::BTreeMap;

pub(crate) use keelyard_model::GENERATED_ANNOTATION as ANNOTATION;
use serde_json::Value;

/// Values by JSON pointer.
pub(crate) type Values = BTreeMap<String, Value>;

pub(crate) fn pointers(object: &Value) -> Vec<String> {
    let listed = object["metadata"]["annotations"][ANNOTATION].as_str();
    listed.and_then(|listed| serde_json::from_str(listed).ok()).unwrap_or_default()
}

/// Gives each random field its remembered value, or else the one in the cluster, and returns the values now in force.
pub(crate) fn settle(object: &mut Value, remembered: Option<&Values>, live: Option<&Value>) -> Values {
    let mut settled = Values::new();
    for pointer in pointers(object) {
        let Some(field) = object.pointer_mut(&pointer) else { continue };
        if let Some(earlier) = remembered.and_then(|values| values.get(&pointer)).or_else(|| live?.pointer(&pointer)) {
            field.clone_from(earlier);
        }
        settled.insert(pointer, field.clone());
    }
    settled
}
