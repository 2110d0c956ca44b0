//! A chart that leaves a secret value unquoted can turn parts of it into keys, which an error's path would then show.

use serde_json::Value;

use super::validate::{SchemaError, UNKNOWN_FIELD, dotted_path};
use crate::object::{SECRET_FIELDS_ANNOTATION, text};

/// Truncates the path in the error's cause where a secret field of the object begins.
pub(crate) fn hide(error: &mut SchemaError, object: &Value) {
    let listed = text(&object["metadata"]["annotations"][SECRET_FIELDS_ANNOTATION]);
    let patterns: Vec<String> = serde_json::from_str(listed).unwrap_or_default();
    let steps: Vec<&str> = error.pointer.split('/').collect();
    let Some(depth) = patterns.iter().filter_map(|pattern| matched_depth(pattern, &steps)).min() else { return };
    let Some(problem) = error.cause.strip_prefix(&dotted_path(&error.pointer)) else { return };

    // A field that is secret as a whole keeps its name, unless that name is no field at all.
    let is_own_key = depth == steps.len();
    if is_own_key && !problem.ends_with(UNKNOWN_FIELD) {
        return;
    }
    let shown = if is_own_key { depth - 1 } else { depth };
    let pointer = format!("{}/(hidden)", steps[..shown].join("/"));
    error.cause = format!("{}{problem}", dotted_path(&pointer));
    error.fix = "the chart renders this from a secret value; make the chart quote or indent that value".to_owned();
}

/// The number of the pattern's steps, if they lead to the error. A step that names a list's item matches any item.
fn matched_depth(pattern: &str, steps: &[&str]) -> Option<usize> {
    let wanted: Vec<&str> = pattern.split('/').collect();
    let matches = |(wanted, step): (&&str, &&str)| wanted == step || wanted.starts_with("name=");
    (wanted.len() <= steps.len() && wanted.iter().zip(steps).all(matches)).then_some(wanted.len())
}
