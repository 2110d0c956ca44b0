//! The YAML tree, in which every value has its source position.

use std::sync::Arc;

use super::scalar;
use crate::Span;

/// A value and where it was written. Clones are cheap.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub span: Span,
    pub value: Value,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Text as it was written. Only `plain` (unquoted) text can also mean null, a boolean or a number.
    Scalar {
        text: Arc<str>,
        plain: bool,
    },
    Sequence(Arc<[Node]>),
    Mapping(Arc<[MappingEntry]>),
}

/// One key of a mapping, with its value.
#[derive(Clone, Debug, PartialEq)]
pub struct MappingEntry {
    pub key: Arc<str>,
    pub key_span: Span,
    pub value: Node,
    pub(crate) plain_key: bool,
}

impl Node {
    /// Whether this is `null`, `~` or nothing.
    pub fn is_null(&self) -> bool {
        matches!(&self.value, Value::Scalar { text, plain: true } if scalar::is_null(text))
    }

    /// A scalar's text as written, so `1.30` stays `1.30`. `None` for null, a list or a mapping.
    pub fn as_str(&self) -> Option<&str> {
        match &self.value {
            Value::Scalar { text, .. } if !self.is_null() => Some(text),
            _ => None,
        }
    }

    pub fn as_sequence(&self) -> Option<&[Node]> {
        match &self.value {
            Value::Sequence(items) => Some(items),
            _ => None,
        }
    }

    pub fn as_mapping(&self) -> Option<&[MappingEntry]> {
        match &self.value {
            Value::Mapping(entries) => Some(entries),
            _ => None,
        }
    }

    /// A mapping's value for a key.
    pub fn get(&self, key: &str) -> Option<&Node> {
        self.as_mapping()?.iter().find(|entry| &*entry.key == key).map(|entry| &entry.value)
    }

    /// The node at a JSON pointer, such as `/spec/containers/0/ports`.
    pub fn pointer(&self, pointer: &str) -> Option<&Node> {
        pointer.split('/').skip(1).try_fold(self, |node, step| match node.as_sequence() {
            Some(items) => items.get(step.parse::<usize>().ok()?),
            None => node.get(&step.replace("~1", "/").replace("~0", "~")),
        })
    }

    /// The same value, as if `offset` more bytes stood before its file's text.
    pub(crate) fn shifted(&self, offset: usize) -> Self {
        let shift = |span: Span| Span { start: span.start + offset, end: span.end + offset };
        let shift_entry = |entry: &MappingEntry| MappingEntry {
            key_span: shift(entry.key_span),
            value: entry.value.shifted(offset),
            ..entry.clone()
        };
        let value = match &self.value {
            Value::Sequence(items) if offset > 0 => {
                Value::Sequence(items.iter().map(|item| item.shifted(offset)).collect())
            }
            Value::Mapping(entries) if offset > 0 => Value::Mapping(entries.iter().map(shift_entry).collect()),
            unchanged => unchanged.clone(),
        };
        Self { span: shift(self.span), value }
    }

    /// The value as kubectl and Helm read it, by YAML 1.1: unquoted `no` is false and `0644` is 420.
    /// `.inf` and `.nan`, which JSON cannot hold, stay text.
    pub fn to_json(&self) -> serde_json::Value {
        match &self.value {
            Value::Scalar { text, plain: true } => scalar::resolve(text).unwrap_or_else(|| (**text).into()),
            Value::Scalar { text, plain: false } => (**text).into(),
            Value::Sequence(items) => items.iter().map(Node::to_json).collect(),
            Value::Mapping(entries) => entries.iter().map(MappingEntry::to_json).collect(),
        }
    }
}

impl MappingEntry {
    pub(crate) fn to_json(&self) -> (String, serde_json::Value) {
        (self.json_key(), self.value.to_json())
    }

    pub(crate) fn json_key(&self) -> String {
        match scalar::resolve(&self.key) {
            Some(resolved) if self.plain_key && !resolved.is_null() => resolved.to_string(),
            _ => self.key.to_string(),
        }
    }
}
