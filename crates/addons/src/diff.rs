//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;

use keelyard_kube::Kind;
use keelyard_kube::object::items;
use serde_json::Value;

use crate::secrets::redaction::HIDDEN;
use crate::{FIELD_MANAGER, ObjectFieldChange, ObjectRef, generated, secrets};

const BOOKKEEPING: [&str; 5] =
    ["/apiVersion", "/status", "/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation"];
const MAX_SHOWN_LENGTH: usize = 120;

/// A place where two values differ.
pub(crate) struct Difference<'a> {
    /// The location as a JSON pointer.
    pub pointer: String,
    /// The location as it is shown to users.
    pub path: String,
    pub old: Option<&'a Value>,
    pub new: Option<&'a Value>,
}

/// Descends as far as both sides have the same shape.
pub(crate) fn differences<'a>(old: &'a Value, new: &'a Value) -> Vec<Difference<'a>> {
    let mut found = Vec::new();
    descend(Difference { pointer: String::new(), path: String::new(), old: Some(old), new: Some(new) }, &mut found);
    found
}

fn descend<'a>(here: Difference<'a>, found: &mut Vec<Difference<'a>>) {
    match (here.old, here.new) {
        (old, new) if old == new => {}
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                let pointer = format!("{}/{}", here.pointer, key.replace('~', "~0").replace('/', "~1"));
                let path = if here.path.is_empty() { key.clone() } else { format!("{}.{key}", here.path) };
                descend(Difference { pointer, path, old: old.get(key), new: new.get(key) }, found);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            for index in 0..old.len().max(new.len()) {
                let pointer = format!("{}/{index}", here.pointer);
                let path = format!("{}[{index}]", here.path);
                descend(Difference { pointer, path, old: old.get(index), new: new.get(index) }, found);
            }
        }
        _ => found.push(here),
    }
}

/// Compares the live object with the object as the server would store it.
pub(crate) fn changed_fields(live: &Value, next: &Value) -> Vec<ObjectFieldChange> {
    describe(differences(live, next), live, next)
}

/// Estimates the changed fields when the server cannot say what it would store.
///
/// A field that only `live` has may be a default or someone else's, so it counts only if an earlier apply set it.
pub(crate) fn unsatisfied_fields(live: &Value, desired: &Value) -> Vec<ObjectFieldChange> {
    describe(unsatisfied(live, desired), live, desired)
}

fn unsatisfied<'a>(live: &'a Value, desired: &'a Value) -> Vec<Difference<'a>> {
    let mut unsatisfied = differences(live, desired);
    unsatisfied.retain(|difference| match difference.new {
        None | Some(Value::Null) => is_from_last_apply(live, &difference.pointer),
        Some(_) => is_unsatisfied(difference),
    });
    unsatisfied
}

/// Whether `desired` is another object than the one last applied. A field that someone else has changed does not count.
///
/// `next` is the object as the server would have it, if the server could say.
pub(crate) fn differs_from_last_apply(live: &Value, desired: &Value, next: Option<&Value>) -> bool {
    let found = next.map_or_else(|| unsatisfied(live, desired), |next| differences(live, next));
    let mut changed = found.iter().filter(|difference| !is_bookkeeping(difference));
    changed.any(|difference| difference.old.is_none() || is_from_last_apply(live, &difference.pointer))
}

/// Whether keelyard still owns the field. Whoever changes a field takes over its ownership.
fn is_from_last_apply(live: &Value, pointer: &str) -> bool {
    let mut managers = items(&live["metadata"]["managedFields"]).iter();
    let ours = managers.find(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply");
    ours.is_some_and(|ours| is_owned(&ours["fieldsV1"], live, pointer))
}

fn is_bookkeeping(difference: &Difference<'_>) -> bool {
    BOOKKEEPING.iter().any(|ignored| is_within(&difference.pointer, ignored))
}

/// Whether `live` has every value that `desired` sets.
pub(crate) fn is_satisfied(live: &Value, desired: &Value) -> bool {
    !differences(live, desired).iter().any(is_unsatisfied)
}

fn is_unsatisfied(difference: &Difference<'_>) -> bool {
    match difference.new {
        None | Some(Value::Null) => false,
        // The server stores no empty list or map.
        Some(Value::Array(values)) if values.is_empty() => difference.old.is_some(),
        Some(Value::Object(fields)) if fields.is_empty() => difference.old.is_some(),
        Some(_) => true,
    }
}

/// Whether the value that `live` has at a JSON pointer is in a field manager's set of fields.
fn is_owned(mut fields: &Value, mut live: &Value, pointer: &str) -> bool {
    /// What the server fills in within values that are owned as a whole.
    const DEFAULTED: [&str; 4] = ["/apiVersion", "/apiGroup", "/divisor", "/scope"];

    for segment in pointer.split('/').skip(1) {
        let Some(children) = fields.as_object() else { return false };
        if children.is_empty() {
            return !DEFAULTED.iter().any(|field| pointer.ends_with(field));
        }
        let Some(child) = live.pointer(&format!("/{segment}")) else { return false };
        let owned = if live.is_array() {
            children.iter().find(|(key, _)| names_item(key, child)).map(|(_, owned)| owned)
        } else {
            children.get(&format!("f:{}", segment.replace("~1", "/").replace("~0", "~")))
        };
        let Some(owned) = owned else { return false };
        fields = owned;
        live = child;
    }
    true
}

/// A list's item is named by its key fields, as in `k:{"name":"app"}`, or by its value, as in `v:"a"`.
fn names_item(key: &str, item: &Value) -> bool {
    let name = key.strip_prefix("k:").or(key.strip_prefix("v:"));
    name.and_then(|name| serde_json::from_str(name).ok()).is_some_and(|name| is_satisfied(item, &name))
}

fn describe(differences: Vec<Difference<'_>>, live: &Value, object: &Value) -> Vec<ObjectFieldChange> {
    let is_secret = ObjectRef::of(object).is(&Kind::SECRET);
    let generated = generated::pointers(object);
    let secret_fields = secrets::fields::pointers(live, object);
    let describe_one = |Difference { pointer, path, old, new }: Difference<'_>| {
        // Below a secret field, even a key may be secret.
        if let Some(field) = secret_fields.iter().find(|field| is_within(&pointer, field) && pointer != **field) {
            return ObjectFieldChange {
                path: path_of(field),
                from: Some(HIDDEN.to_owned()),
                to: Some(HIDDEN.to_owned()),
            };
        }
        // kubectl copies a Secret's data into an annotation, so only labels are safe to show.
        let is_secret_content = is_secret && !is_within(&pointer, "/metadata/labels");
        let overlaps = |field: &String| is_within(field, &pointer) || is_within(&pointer, field);
        if is_secret_content || generated.iter().chain(&secret_fields).any(overlaps) {
            let mask = |_| HIDDEN.to_owned();
            return ObjectFieldChange { path, from: old.map(mask), to: new.map(mask) };
        }
        let old = old.map(Value::to_string);
        let new = new.map(Value::to_string);
        let common_prefix = match (&old, &new) {
            (Some(old), Some(new)) => old.chars().zip(new.chars()).take_while(|(a, b)| a == b).count(),
            _ => 0,
        };
        let shorten = |value: String| excerpt(&value, common_prefix);
        ObjectFieldChange { path, from: old.map(shorten), to: new.map(shorten) }
    };
    let changed = differences.into_iter().filter(|difference| !is_bookkeeping(difference));
    let mut fields: Vec<ObjectFieldChange> = changed.map(describe_one).collect();
    fields.dedup();
    fields
}

/// `spec.ports[0].port` for `/spec/ports/0/port`.
fn path_of(pointer: &str) -> String {
    let step = |step: &str| match step.parse::<usize>() {
        Ok(index) => format!("[{index}]"),
        Err(_) => format!(".{}", step.replace("~1", "/").replace("~0", "~")),
    };
    pointer.split('/').skip(1).map(step).collect::<String>().trim_start_matches('.').to_owned()
}

fn is_within(pointer: &str, parent: &str) -> bool {
    pointer.strip_prefix(parent).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// Shortens a long value, such as a file in a ConfigMap, to the part around the first difference.
fn excerpt(value: &str, first_difference: usize) -> String {
    let length = value.chars().count();
    let start = first_difference.saturating_sub(MAX_SHOWN_LENGTH / 3).min(length.saturating_sub(MAX_SHOWN_LENGTH));
    let shown: String = value.chars().skip(start).take(MAX_SHOWN_LENGTH).collect();
    let ellipsis = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", ellipsis(start > 0), ellipsis(start + MAX_SHOWN_LENGTH < length))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_the_field_and_ignores_bookkeeping() {
        let version = |n: u8| json!({"metadata": {"generation": n}, "spec": {"ports": [{"port": n}]}, "status": n});
        let expected =
            ObjectFieldChange { path: "spec.ports[0].port".into(), from: Some("1".into()), to: Some("2".into()) };
        assert_eq!(changed_fields(&version(1), &version(2)), [expected]);
    }

    #[test]
    fn without_the_server_a_dropped_field_is_a_change_and_a_default_is_not() {
        let owned =
            json!({"f:containers": {"k:{\"name\":\"app\"}": {".": {}, "f:name": {}, "f:args": {}, "f:tty": {}}}});
        let live = json!({
            "metadata": {"managedFields": [{"manager": "keelyard", "operation": "Apply", "fieldsV1": owned}]},
            "containers": [{"name": "app", "args": ["a", "b"], "tty": true, "imagePullPolicy": "Always"}],
        });
        let unsatisfied = |container: Value| -> Vec<String> {
            let desired = json!({"metadata": {}, "containers": [container]});
            unsatisfied_fields(&live, &desired).into_iter().map(|field| field.path).collect()
        };
        assert!(unsatisfied(json!({"name": "app", "args": ["a", "b"], "tty": true, "env": []})).is_empty());
        assert_eq!(unsatisfied(json!({"name": "app", "args": ["a"]})), ["containers[0].args[1]", "containers[0].tty"]);
    }

    #[test]
    fn a_secrets_values_are_hidden_wherever_they_are() {
        let live = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"annotations": {"copy": "hunter2"}}});
        let next = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {}, "data": {"password": "hunter2"}});
        let fields = changed_fields(&live, &next);
        assert_eq!(fields.len(), 2);
        assert!(!format!("{fields:?}").contains("hunter2"));
    }

    #[test]
    fn a_long_value_is_shown_where_it_differs() {
        let file = |word: &str| json!({"data": format!("{0}{word}{0}", "é".repeat(500))});
        let shown = changed_fields(&file("old"), &file("new")).remove(0).to.unwrap();
        assert!(shown.starts_with('…') && shown.contains("new") && shown.ends_with('…'), "{shown}");
    }
}
