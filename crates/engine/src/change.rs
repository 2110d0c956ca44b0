//! A plan as the user sees it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::Key;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Plan {
    pub changes: Vec<Change>,
}

impl Plan {
    pub fn is_empty(&self) -> bool {
        self.changes.is_empty()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Create,
    Update,
    Replace,
    Delete,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Create => "create",
            Self::Update => "update",
            Self::Replace => "replace",
            Self::Delete => "delete",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Change {
    pub action: Action,
    pub kind: String,
    pub name: String,
    #[serde(default)]
    pub fields: Vec<FieldChange>,
    /// The nodes whose work it interrupts.
    #[serde(default)]
    pub disturbs: Vec<String>,
}

impl Change {
    /// A change that lists no field and disturbs no node.
    pub fn new(action: Action, kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { action, kind: kind.into(), name: name.into(), fields: Vec::new(), disturbs: Vec::new() }
    }

    pub fn key(&self) -> Key {
        Key::new(&self.kind, &self.name)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {} {}", self.action, self.kind, self.name)
    }
}

/// One field's old and new value. Null stands for absent.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FieldChange {
    /// Such as `disk.sizeGB`.
    pub path: String,
    pub from: Value,
    pub to: Value,
}

impl FieldChange {
    pub fn new(path: impl Into<String>, from: impl Into<Value>, to: impl Into<Value>) -> Self {
        Self { path: path.into(), from: from.into(), to: to.into() }
    }

    /// Hides both values, but not whether there was one.
    pub fn redact(&mut self) {
        for value in [&mut self.from, &mut self.to].into_iter().filter(|value| !value.is_null()) {
            *value = "(secret)".into();
        }
    }
}

/// The fields that differ, in order of name.
///
/// Objects are compared field by field, and lists as a whole, so keep a set sorted. Null, an empty list or object
/// and a missing field are all the same.
pub fn diff(from: &Value, to: &Value) -> Vec<FieldChange> {
    let mut found = Vec::new();
    compare("", from, to, &mut found);
    found
}

fn compare(path: &str, from: &Value, to: &Value, found: &mut Vec<FieldChange>) {
    let leaf = |value: &Value| match value {
        Value::Object(_) => Value::Null,
        Value::Array(items) if items.is_empty() => Value::Null,
        other => other.clone(),
    };
    let (old, new) = (leaf(from), leaf(to));
    if old != new {
        found.push(FieldChange::new(path, old, new));
    }
    let names: BTreeSet<_> = [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    for name in names {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        compare(&path, &from[name], &to[name], found);
    }
}
