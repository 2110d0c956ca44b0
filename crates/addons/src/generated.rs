//! Fields that a chart fills at random. The first value is stored, because each apply would otherwise change passwords
//! and keys.

use std::collections::BTreeMap;

pub(crate) use keelyard_model::GENERATED_ANNOTATION as ANNOTATION;
use serde_json::Value;

/// Values by JSON pointer.
pub(crate) type Values = BTreeMap<String, Value>;

pub(crate) fn pointers(object: &Value) -> Vec<String> {
    let listed = object["metadata"]["annotations"][ANNOTATION].as_str();
    listed.and_then(|listed| serde_json::from_str(listed).ok()).unwrap_or_default()
}

/// Gives each random field its remembered value, or else the one in the cluster.
pub(crate) fn restore_values(object: &mut Value, remembered: Option<&Values>, live: Option<&Value>) {
    for pointer in pointers(object) {
        let Some(field) = object.pointer_mut(&pointer) else { continue };
        if let Some(earlier) = remembered.and_then(|values| values.get(&pointer)).or_else(|| live?.pointer(&pointer)) {
            field.clone_from(earlier);
        }
    }
}

pub(crate) fn values(object: &Value) -> Values {
    let with_value = |pointer: String| object.pointer(&pointer).map(|value| (pointer, value.clone()));
    pointers(object).into_iter().filter_map(with_value).collect()
}

/// The object as it is in every rendering.
pub(crate) fn without_random_values(object: &Value) -> Value {
    let mut stable = object.clone();
    blank(&mut stable, &pointers(object));
    stable
}

pub(crate) fn blank(object: &mut Value, pointers: &[String]) {
    for pointer in pointers {
        if let Some(field) = object.pointer_mut(pointer) {
            *field = Value::Null;
        }
    }
}
