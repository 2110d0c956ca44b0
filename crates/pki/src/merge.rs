//! Adding a cluster to a user's own kubeconfig.

use std::ops::Range;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};

use crate::Kubeconfig;
use crate::kubeconfig::{list_item, read_document, scalar};

impl Kubeconfig {
    /// Adds this cluster, user and context to `existing`, replacing entries of the same names, and selects the context.
    ///
    /// Every other value is kept, and so is the namespace that the user chose for this context. A file in the usual
    /// block style keeps its layout and comments, and any other is reformatted. Text that does not parse is refused.
    pub fn merge(&self, existing: &str) -> Result<String> {
        let mut document = read_document(existing)?;
        let mut lines: Vec<String> = existing.lines().map(|line| format!("{line}\n")).collect();
        for (name, value) in [("apiVersion", "v1"), ("kind", "Config")] {
            if !document.contains_key(name) {
                set(&mut document, &mut lines, name, value);
            }
        }
        for (list, mut entry) in self.entries() {
            let items = document.entry(list).or_insert(Value::Null);
            if items.is_null() {
                *items = json!([]);
            }
            let items = items.as_array_mut().with_context(|| format!("the kubeconfig's `{list}` is not a list"))?;
            let index = items.iter().position(|item| item["name"] == entry["name"]);
            if let Some(index) = index {
                let old = items.remove(index);
                if list == "contexts"
                    && let Some(namespace) = old["context"].get("namespace")
                {
                    entry["context"]["namespace"] = namespace.clone();
                }
            }
            put_item(&mut lines, list, index, &entry);
            items.insert(index.unwrap_or(items.len()), entry);
        }
        set(&mut document, &mut lines, "current-context", &self.context);

        // Editing lines is a guess at the layout, so a result is used only if it parses back to the merged values.
        let round_trips = |text: &str| read_document(text).is_ok_and(|read| read == document);
        let edited = lines.concat();
        if round_trips(&edited) {
            return Ok(edited);
        }
        let rewritten = serde_saphyr::to_string(&document)?;
        ensure!(
            round_trips(&rewritten),
            "the kubeconfig cannot be rewritten without changing its values; use a separate file for this cluster"
        );
        Ok(rewritten)
    }
}

fn set(document: &mut Map<String, Value>, lines: &mut Vec<String>, name: &str, value: &str) {
    let value = json!(value);
    let at = field(lines, name).start;
    lines[at] = format!("{name}: {}\n", scalar(&value));
    document.insert(name.into(), value);
}

/// Writes `entry` over the list's item at `index`, or after its last one.
fn put_item(lines: &mut Vec<String>, list: &str, index: Option<usize>, entry: &Value) {
    let span = field(lines, list);
    let content: Vec<usize> = (span.start + 1..span.end).filter(|&at| has_content(&lines[at])).collect();
    let indent = content.first().map_or(0, |&at| lines[at].len() - lines[at].trim_start_matches(' ').len());
    let indent = " ".repeat(indent);
    if content.is_empty() {
        // An empty list was written as `[]` or `null`, which cannot be followed by items.
        lines[span.start] = format!("{list}:\n");
    }
    let dash = format!("{indent}-");
    let starts: Vec<usize> = content.iter().copied().filter(|&at| lines[at].starts_with(&dash)).collect();
    let end_before = |limit: usize| content.iter().rfind(|&&at| at < limit).unwrap_or(&span.start) + 1;
    let replaced = match index.and_then(|index| starts.get(index..)) {
        Some([start, next, ..]) => *start..end_before(*next),
        Some([start]) => *start..end_before(span.end),
        _ => end_before(span.end)..end_before(span.end),
    };
    let comments = lines[replaced.clone()].iter().filter(|line| !has_content(line)).cloned();
    let item = list_item(entry, &indent);
    let new: Vec<String> = item.split_inclusive('\n').map(String::from).chain(comments).collect();
    lines.splice(replaced, new);
}

/// The lines of a top-level field, which is added at the end if it is missing.
fn field(lines: &mut Vec<String>, name: &str) -> Range<usize> {
    let head = format!("{name}:");
    let start = lines.iter().position(|line| line.starts_with(&head)).unwrap_or_else(|| {
        lines.push(head + "\n");
        lines.len() - 1
    });
    let inside = |line: &&String| !has_content(line) || line.starts_with([' ', '-']);
    start..start + 1 + lines[start + 1..].iter().take_while(inside).count()
}

fn has_content(line: &str) -> bool {
    !matches!(line.trim_start().chars().next(), None | Some('#'))
}
