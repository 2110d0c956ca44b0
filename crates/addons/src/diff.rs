//! The fields in which two versions of an object differ.

use std::collections::BTreeSet;

use keelyard_kube::Kind;
use keelyard_kube::object::items;
use serde_json::Value;

use crate::secrets::redaction::HIDDEN;
use crate::{FIELD_MANAGER, FieldChange, ObjectRef, generated, secrets};

const BOOKKEEPING: [&str; 5] =
    ["/apiVersion", "/status", "/metadata/managedFields", "/metadata/resourceVersion", "/metadata/generation"];
const LONGEST_SHOWN: usize = 120;

/// A place where two values differ.
pub(crate) struct Difference<'a> {
    /// For programs: a JSON pointer.
    pub pointer: String,
    /// For people.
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
                let (pointer, path) = (format!("{}/{index}", here.pointer), format!("{}[{index}]", here.path));
                descend(Difference { pointer, path, old: old.get(index), new: new.get(index) }, found);
            }
        }
        _ => found.push(here),
    }
}

/// For an object as the server has it and as the server would have it.
pub(crate) fn changed_fields(live: &Value, next: &Value) -> Vec<FieldChange> {
    describe(differences(live, next), live, next)
}

/// For when the server cannot say what it would store.
///
/// A field that only `live` has may be a default or someone else's, so it counts only if an earlier apply set it.
pub(crate) fn unmet_fields(live: &Value, wanted: &Value) -> Vec<FieldChange> {
    describe(unmet(live, wanted), live, wanted)
}

fn unmet<'a>(live: &'a Value, wanted: &'a Value) -> Vec<Difference<'a>> {
    let mut unmet = differences(live, wanted);
    unmet.retain(|difference| match difference.new {
        None | Some(Value::Null) => is_from_last_apply(live, &difference.pointer),
        Some(_) => is_unmet(difference),
    });
    unmet
}

/// Whether `wanted` is another object than the one last applied. A field that someone else has changed does not count.
///
/// `next` is the object as the server would have it, if the server could say.
pub(crate) fn differs_from_last_apply(live: &Value, wanted: &Value, next: Option<&Value>) -> bool {
    let found = next.map_or_else(|| unmet(live, wanted), |next| differences(live, next));
    let mut changed = found.iter().filter(|difference| !is_bookkeeping(difference));
    changed.any(|difference| difference.old.is_none() || is_from_last_apply(live, &difference.pointer))
}

/// Whoever changes a field takes it from its manager.
fn is_from_last_apply(live: &Value, pointer: &str) -> bool {
    let mut managers = items(&live["metadata"]["managedFields"]).iter();
    let ours = managers.find(|entry| entry["manager"] == FIELD_MANAGER && entry["operation"] == "Apply");
    ours.is_some_and(|ours| is_owned(&ours["fieldsV1"], live, pointer))
}

fn is_bookkeeping(difference: &Difference<'_>) -> bool {
    BOOKKEEPING.iter().any(|ignored| is_within(&difference.pointer, ignored))
}

/// Whether `live` has every value that `wanted` sets.
pub(crate) fn is_met(live: &Value, wanted: &Value) -> bool {
    !differences(live, wanted).iter().any(is_unmet)
}

fn is_unmet(difference: &Difference<'_>) -> bool {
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
    name.and_then(|name| serde_json::from_str(name).ok()).is_some_and(|name| is_met(item, &name))
}

fn describe(differences: Vec<Difference<'_>>, live: &Value, object: &Value) -> Vec<FieldChange> {
    let is_secret = ObjectRef::of(object).is(&Kind::SECRET);
    let generated = generated::pointers(object);
    let secret_fields = secrets::fields::pointers(live, object);
    let mut fields: Vec<FieldChange> = differences
        .into_iter()
        .filter(|difference| !is_bookkeeping(difference))
        .map(|Difference { pointer, path, old, new }| {
            // Below a secret field, even a key may be secret.
            if let Some(field) = secret_fields.iter().find(|field| is_within(&pointer, field) && pointer != **field) {
                return FieldChange {
                    path: path_of(field),
                    from: Some(HIDDEN.to_owned()),
                    to: Some(HIDDEN.to_owned()),
                };
            }
            // kubectl copies a Secret's data into an annotation, so only labels are safe to show.
            let hidden = (is_secret && !is_within(&pointer, "/metadata/labels"))
                || generated
                    .iter()
                    .chain(&secret_fields)
                    .any(|field| is_within(field, &pointer) || is_within(&pointer, field));
            if hidden {
                let mask = |_| HIDDEN.to_owned();
                return FieldChange { path, from: old.map(mask), to: new.map(mask) };
            }
            let (old, new) = (old.map(Value::to_string), new.map(Value::to_string));
            let alike = old.iter().zip(&new).flat_map(|(old, new)| old.chars().zip(new.chars()));
            let alike = alike.take_while(|(old, new)| old == new).count();
            FieldChange { path, from: old.map(|old| excerpt(&old, alike)), to: new.map(|new| excerpt(&new, alike)) }
        })
        .collect();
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

/// Of a long value, such as a file in a ConfigMap, the part around the first difference.
fn excerpt(value: &str, first_difference: usize) -> String {
    let length = value.chars().count();
    let start = first_difference.saturating_sub(LONGEST_SHOWN / 3).min(length.saturating_sub(LONGEST_SHOWN));
    let shown: String = value.chars().skip(start).take(LONGEST_SHOWN).collect();
    let ellipsis = |is_cut| if is_cut { "…" } else { "" };
    format!("{}{shown}{}", ellipsis(start > 0), ellipsis(start + LONGEST_SHOWN < length))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn names_the_field_and_ignores_bookkeeping() {
        let version = |n: u8| json!({"metadata": {"generation": n}, "spec": {"ports": [{"port": n}]}, "status": n});
        let expected = FieldChange { path: "spec.ports[0].port".into(), from: Some("1".into()), to: Some("2".into()) };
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
        let unmet = |container: Value| -> Vec<String> {
            let wanted = json!({"metadata": {}, "containers": [container]});
            unmet_fields(&live, &wanted).into_iter().map(|field| field.path).collect()
        };
        assert!(unmet(json!({"name": "app", "args": ["a", "b"], "tty": true, "env": []})).is_empty());
        assert_eq!(unmet(json!({"name": "app", "args": ["a"]})), ["containers[0].args[1]", "containers[0].tty"]);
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
