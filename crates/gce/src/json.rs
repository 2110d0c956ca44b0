//! Reads Google's replies, which leave out whatever is empty.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

pub type Labels = BTreeMap<String, String>;

pub fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

pub fn text(value: &Value) -> String {
    value.as_str().unwrap_or_default().to_owned()
}

pub fn texts(list: &Value) -> BTreeSet<String> {
    items(list).map(text).collect()
}

/// A 64-bit number comes as text.
pub fn number(value: &Value) -> Option<u32> {
    value.as_str().map_or_else(|| value.as_u64()?.try_into().ok(), |text| text.parse().ok())
}

/// The name at the end of a URL, whether that is full, partial or only the name.
pub fn name_in(url: &Value) -> String {
    url.as_str().and_then(|url| url.rsplit('/').next()).unwrap_or_default().to_owned()
}

/// A URL from `projects/` on, which is the same whatever host and version came before.
pub fn link(url: &Value) -> String {
    let url = url.as_str().unwrap_or_default();
    url.find("projects/").map_or(url, |start| &url[start..]).to_owned()
}

/// Google's services and Terraform add labels of their own.
pub fn is_googles(label: &str) -> bool {
    label.starts_with("goog-")
}

pub fn labels(labels: &Value) -> Labels {
    let all = labels.as_object().into_iter().flatten();
    all.filter(|(key, _)| !is_googles(key)).map(|(key, value)| (key.clone(), text(value))).collect()
}

/// The same without its null fields, at any depth.
pub fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(kept.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
