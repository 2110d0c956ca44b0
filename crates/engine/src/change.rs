//! A plan as the user sees it.

use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::key::ResourceKey;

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
    /// The nodes whose workloads this change disrupts.
    #[serde(default, rename = "disturbs")]
    pub disrupted_nodes: Vec<String>,
}

impl Change {
    /// A change that lists no fields and disrupts no nodes.
    pub fn new(action: Action, kind: impl Into<String>, name: impl Into<String>) -> Self {
        Self { action, kind: kind.into(), name: name.into(), fields: Vec::new(), disrupted_nodes: Vec::new() }
    }

    pub fn key(&self) -> ResourceKey {
        ResourceKey::new(&self.kind, &self.name)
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
    /// The field's dotted path, such as `disk.sizeGB`.
    pub path: String,
    pub from: Value,
    pub to: Value,
}

impl FieldChange {
    pub fn new(path: impl Into<String>, from: impl Into<Value>, to: impl Into<Value>) -> Self {
        Self { path: path.into(), from: from.into(), to: to.into() }
    }

    /// Hides both values, but still shows whether each is set.
    pub fn redact(&mut self) {
        for value in [&mut self.from, &mut self.to].into_iter().filter(|value| !value.is_null()) {
            *value = "(secret)".into();
        }
    }
}

/// The fields that differ, in order of name.
///
/// Objects are compared field by field and lists as a whole, so keep a list sorted if it represents a set. Null, an
/// empty list, an empty object and a missing field are all equal.
pub fn diff(from: &Value, to: &Value) -> Vec<FieldChange> {
    let mut changes = Vec::new();
    collect_changes("", from, to, &mut changes);
    changes
}

fn collect_changes(path: &str, from: &Value, to: &Value, changes: &mut Vec<FieldChange>) {
    let leaf = |value: &Value| match value {
        Value::Object(_) => Value::Null,
        Value::Array(items) if items.is_empty() => Value::Null,
        other => other.clone(),
    };
    let old = leaf(from);
    let new = leaf(to);
    if old != new {
        changes.push(FieldChange::new(path, old, new));
    }
    let names: BTreeSet<_> = [from, to].into_iter().filter_map(Value::as_object).flat_map(|map| map.keys()).collect();
    for name in names {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        collect_changes(&path, &from[name], &to[name], changes);
    }
}
