//! The fields of an object that a chart has derived from a secret value.
//!
//! An annotation lists them, so the cluster still knows them when the value, or the reference to it, is gone.
//! An entry is a JSON pointer in which a list's item may be named, as in `/env/name=PASSWORD/value`, since others may
//! add items to the list.

use base64::prelude::{BASE64_STANDARD, Engine};
use keelyard_kube::Kind;
use keelyard_model::SECRET_FIELDS_ANNOTATION as ANNOTATION;
use serde_json::{Value, json};

use super::redaction::{HIDDEN, remember_field};
use crate::ObjectRef;

/// The fields that identify an object. Plans show them, so they cannot be hidden.
const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

/// Lists the fields in which an object differs from its rendering with other secret values.
/// With no such rendering, any field may hold a secret.
pub(crate) fn mark(object: &mut Value, other: Option<&Value>) {
    let bare = json!({"metadata": {}});
    let other = other.unwrap_or(&bare);
    let mut patterns = Vec::new();
    for (parent, own, other) in [("", &*object, other), ("/metadata", &object["metadata"], &other["metadata"])] {
        for (key, value) in own.as_object().into_iter().flatten() {
            let pattern = format!("{parent}/{}", escape(key));
            if pattern != "/metadata" && !IDENTITY.contains(&pattern.as_str()) {
                compare(value, &other[key], pattern, &mut patterns);
            }
        }
    }
    let annotations = &object["metadata"]["annotations"];
    if !patterns.is_empty() && (annotations.is_null() || annotations.is_object()) {
        object["metadata"]["annotations"][ANNOTATION] = json!(json!(patterns).to_string());
        remember(object);
    }
}

/// A mapping whose keys differ is listed whole, since the keys are then secret too.
fn compare(own: &Value, other: &Value, pattern: String, patterns: &mut Vec<String>) {
    match (own, other) {
        _ if own == other => {}
        (Value::Object(own), Value::Object(other))
            if own.len() == other.len() && own.keys().all(|key| other.contains_key(key)) =>
        {
            for (key, value) in own {
                compare(value, &other[key], format!("{pattern}/{}", escape(key)), patterns);
            }
        }
        (Value::Array(own), Value::Array(other)) if own.len() == other.len() => {
            for (index, (own, other)) in own.iter().zip(other).enumerate() {
                let step = match name_step(own) {
                    Some(step) if own["name"] == other["name"] => step,
                    _ => index.to_string(),
                };
                compare(own, other, format!("{pattern}/{step}"), patterns);
            }
        }
        _ => patterns.push(pattern),
    }
}

fn escape(key: &str) -> String {
    key.replace('~', "~0").replace('/', "~1")
}

fn name_step(item: &Value) -> Option<String> {
    item["name"].as_str().map(|name| format!("name={}", escape(name)))
}

fn patterns(object: &Value) -> Vec<String> {
    let listed = object["metadata"]["annotations"][ANNOTATION].as_str();
    listed.and_then(|listed| serde_json::from_str(listed).ok()).unwrap_or_default()
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum IndexMatch {
    Exact,
    /// An index stands for every item, since the secret one may have moved.
    Any,
}

/// The JSON pointers of the object's fields that a pattern stands for.
fn select(object: &Value, pattern: &str, indices: IndexMatch) -> Vec<String> {
    let mut found = vec![(String::new(), object)];
    for step in pattern.split('/').skip(1) {
        let mut next = Vec::new();
        for (pointer, value) in found {
            let Some(items) = value.as_array() else {
                next.extend(value.pointer(&format!("/{step}")).map(|inner| (format!("{pointer}/{step}"), inner)));
                continue;
            };
            let is_selected = |index: usize, item: &Value| match step.parse::<usize>() {
                Ok(listed) => listed == index || indices == IndexMatch::Any,
                Err(_) => name_step(item).as_deref() == Some(step),
            };
            let selected = items.iter().enumerate().filter(|(index, item)| is_selected(*index, item));
            next.extend(selected.map(|(index, item)| (format!("{pointer}/{index}"), item)));
        }
        found = next;
    }
    found.into_iter().map(|(pointer, _)| pointer).collect()
}

fn own_pointers(object: &Value) -> Vec<String> {
    patterns(object).iter().flat_map(|pattern| select(object, pattern, IndexMatch::Exact)).collect()
}

/// The JSON pointers at which either version of an object may hold a secret.
pub(crate) fn pointers(old: &Value, new: &Value) -> Vec<String> {
    let patterns = [patterns(old), patterns(new)].concat();
    let in_both =
        |pattern: &String| [select(old, pattern, IndexMatch::Any), select(new, pattern, IndexMatch::Any)].concat();
    patterns.iter().flat_map(in_both).collect()
}

/// The object as it may be shown.
pub fn with_fields_hidden(object: &Value) -> Value {
    let mut shown = object.clone();
    for pointer in own_pointers(object) {
        if let Some(field) = shown.pointer_mut(&pointer) {
            *field = HIDDEN.into();
        }
    }
    shown
}

/// Registers the values of the object's secret fields for redaction.
pub(crate) fn remember(object: &Value) {
    for pointer in own_pointers(object) {
        let Some(text) = object.pointer(&pointer).and_then(Value::as_str) else { continue };
        remember_field(text);
        if ObjectRef::of(object).is(&Kind::SECRET)
            && let Some(plain) = BASE64_STANDARD.decode(text).ok().and_then(|bytes| String::from_utf8(bytes).ok())
        {
            remember_field(&plain);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::diff::changed_fields;

    fn pod(password: &str, level: &str) -> Value {
        let env = json!([{"name": "LEVEL", "value": level}, {"name": "PASSWORD", "value": password}]);
        let container = json!({"name": "app", "env": env, "args": ["run", format!("--key={password}")]});
        let metadata = json!({"name": "p", "labels": {password: "user"}});
        json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}})
    }

    fn marked(password: &str, level: &str) -> Value {
        let mut object = pod(password, level);
        mark(&mut object, Some(&pod("other", level)));
        object
    }

    #[test]
    fn only_what_depends_on_the_value_is_hidden() {
        let text = with_fields_hidden(&marked("hunter2", "debug")).to_string();
        assert!(!text.contains("hunter2") && text.contains("debug") && text.contains("run"), "{text}");

        let mut unknown = pod("hunter2", "debug");
        mark(&mut unknown, None);
        let unknown = with_fields_hidden(&unknown);
        assert!(!unknown.to_string().contains("hunter2") && unknown["metadata"]["name"] == "p", "{unknown}");
    }

    #[test]
    fn a_change_shows_neither_the_new_value_nor_the_former_one() {
        let mut shifted = marked("former", "info");
        for (list, item) in [("env", json!({"name": "INJECTED"})), ("args", json!("injected"))] {
            shifted["spec"]["containers"][0][list].as_array_mut().unwrap().insert(0, item);
        }
        let without_reference = json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "p"}, "spec": {}});
        for (old, new) in [
            (marked("former", "info"), marked("latter", "debug")),
            (pod("former", "info"), marked("latter", "info")),
            (shifted, marked("latter", "info")),
            (marked("former", "info"), without_reference),
        ] {
            let shown = format!("{:?}", changed_fields(&old, &new));
            assert!(shown.contains(HIDDEN) && !shown.contains("former") && !shown.contains("latter"), "{shown}");
        }
        let fields = changed_fields(&marked("former", "info"), &marked("latter", "debug"));
        let level = fields.iter().find(|field| field.path == "spec.containers[0].env[0].value").unwrap();
        assert_eq!(level.to.as_deref(), Some("\"debug\""));
    }
}
