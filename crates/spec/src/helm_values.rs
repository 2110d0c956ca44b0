//! A chart's values, and the references in them to values that are kept out of the spec.

use std::fmt;
use std::path::PathBuf;

use serde_json::{Map, Value};

use crate::Span;
use crate::yaml::{self, MappingEntry, Node};

pub const FROM_ENV: &str = "fromEnv";
pub const FROM_FILE: &str = "fromFile";
/// The key that is added beside a relative [`FROM_FILE`]. The path itself stays as it was written, since `fromFile` may
/// be a key of the chart's own.
pub const RELATIVE_TO: &str = "relativeTo";
/// `literal: true` marks a mapping that only looks like a reference.
pub const LITERAL: &str = "literal";

/// Where a secret value is read from. It displays as `the variable NAME` or `the file PATH`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum SecretSource {
    Env(String),
    /// An absolute path, or one below `~`.
    File(PathBuf),
}

impl SecretSource {
    /// Returns `None` for any mapping but `{fromEnv: NAME}` and `{fromFile: PATH}`, in the form that [`read`] returns.
    pub fn of(mapping: &Map<String, Value>) -> Option<Self> {
        let text = |key| mapping.get(key)?.as_str().filter(|text| !text.is_empty());
        match (mapping.len(), text(FROM_ENV), text(FROM_FILE), text(RELATIVE_TO)) {
            (1, Some(name), ..) => Some(Self::Env(name.to_owned())),
            (1, _, Some(path), _) if !is_relative(path) => Some(Self::File(path.into())),
            (2, _, Some(path), Some(directory)) => {
                Some(Self::File(PathBuf::from(directory).join(path).components().collect()))
            }
            _ => None,
        }
    }
}

impl fmt::Display for SecretSource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Env(name) => write!(f, "the variable {}", name.escape_debug()),
            Self::File(path) => write!(f, "the file {}", path.display()),
        }
    }
}

/// The values as Helm reads them. A `fromFile` with a relative path also gets the directory of the file that has it.
pub fn read(entries: &[MappingEntry], directory_of: &dyn Fn(Span) -> PathBuf) -> Map<String, Value> {
    entries.iter().map(|entry| (entry.json_key(), read_value(&entry.value, directory_of))).collect()
}

fn read_value(node: &Node, directory_of: &dyn Fn(Span) -> PathBuf) -> Value {
    match &node.value {
        yaml::Value::Scalar { .. } => node.to_json(),
        yaml::Value::Sequence(items) => items.iter().map(|item| read_value(item, directory_of)).collect(),
        yaml::Value::Mapping(entries) => {
            let mut mapping = read(entries, directory_of);
            let has_relative_path = mapping.get(FROM_FILE).and_then(Value::as_str).is_some_and(is_relative);
            if has_relative_path && let [only] = &**entries {
                mapping.insert(RELATIVE_TO.to_owned(), directory_of(only.value.span).to_string_lossy().into());
            }
            mapping.into()
        }
    }
}

/// Merges as `helm --values A --values B` does. A reference counts as a single value, so it is never merged.
pub fn merge(earlier: &mut Map<String, Value>, later: Map<String, Value>) {
    let is_plain = |mapping: &Map<String, Value>| SecretSource::of(mapping).is_none();
    for (key, value) in later {
        match (earlier.get_mut(&key), value) {
            (Some(Value::Object(inner)), Value::Object(more)) if is_plain(inner) && is_plain(&more) => {
                merge(inner, more)
            }
            (_, value) => {
                earlier.insert(key, value);
            }
        }
    }
}

/// Like [`SecretSource::of`], for a value that has not been read yet.
pub(crate) fn is_reference(node: &Node) -> bool {
    let has = |key| node.get(key).and_then(Node::as_str).is_some();
    match node.as_mapping().unwrap_or_default().len() {
        1 => has(FROM_ENV) || has(FROM_FILE),
        2 => has(FROM_FILE) && has(RELATIVE_TO),
        _ => false,
    }
}

fn is_relative(path: &str) -> bool {
    !path.is_empty() && !path.starts_with('/') && !path.starts_with("~/")
}
