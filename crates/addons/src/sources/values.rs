//! A chart's values: its files in order, then the spec's own.

use keelyard_spec::Helm;
use keelyard_spec::yaml::Limits;
use serde_json::{Map, Value};

use super::Findings;
use super::files::documents;

pub(super) fn merged(chart: &Helm, found: &mut Findings<'_>) -> Map<String, Value> {
    let mut all = Map::new();
    for (index, path) in chart.values_files.iter().enumerate() {
        let field = format!("helm.valuesFiles[{index}]");
        let (file, documents) = match documents(path, &Limits::SPEC) {
            Ok(read) => read,
            Err(unreadable) => {
                found.error(&field, unreadable.cause).fix(unreadable.fix);
                continue;
            }
        };
        for document in documents.iter().filter(|document| !document.is_null()) {
            if let Value::Object(values) = document.to_json() {
                merge(&mut all, values);
            } else {
                let message = format!("{}:{} is not a mapping of values", file.name(), file.line(document.span));
                found.error(&field, message).fix("write `key: value` lines, as in a chart's values.yaml");
            }
        }
    }
    merge(&mut all, chart.values.clone());
    all
}

/// As Helm merges `--values`: mappings key by key, and all else whole. A null stays, and removes the chart's default.
fn merge(into: &mut Map<String, Value>, later: Map<String, Value>) {
    for (key, value) in later {
        match (into.get_mut(&key), value) {
            (Some(Value::Object(earlier)), Value::Object(later)) => merge(earlier, later),
            (_, value) => _ = into.insert(key, value),
        }
    }
}
