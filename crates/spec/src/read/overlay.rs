//! Merges a later file of a spec into the earlier ones.
//!
//! The trees are merged before they are read, so every value keeps its span, and with it its file and line.

use std::collections::{HashMap, HashSet};

use crate::helm_values::is_reference;
use crate::syntax::{choose, quoted};
use crate::yaml::{MappingEntry, Node, Value};
use crate::{Finding, Report, Severity, Span, Spans, schema};

/// The directive of Kubernetes' strategic merge patches.
pub(super) const PATCH: &str = "$patch";

/// The lists whose items merge by name. Every other list is replaced.
const NAMED_LISTS: [&str; 2] = ["pools", "addons"];
const HELM_VALUES: &str = "addons[].helm.values";

/// Fields of which a mapping may have only one. Setting one of them drops another that an earlier file set.
const ALTERNATIVES: [(&str, &[&str]); 2] =
    [("provider", &["local", "hosts", "aws", "gce", "openstack"]), ("addons[]", &["manifest", "helm", "kustomize"])];

#[derive(Clone, Copy, PartialEq, Eq)]
enum Patch {
    Merge,
    Replace,
    Delete,
}

/// `later` is a file's top-level mapping, whose spans are already shifted to the offsets that [`Spans`] uses.
pub(super) fn merge(earlier: &Node, later: &Node, spans: &Spans, report: &mut Report) -> Node {
    let mut merger = Merger { spans, report };
    if let Some(patch) = later.get(PATCH) {
        let message = format!("`{PATCH}` cannot apply to the whole spec");
        merger.finding(Severity::Error, patch.span, message, "put it in the mapping or the list item that it is for");
    }
    Node { span: earlier.span, ..merger.mappings("", entries(earlier), later) }
}

/// A `path` here names a field as the schema does, such as `pools[].disk`.
struct Merger<'a> {
    spans: &'a Spans,
    report: &'a mut Report,
}

impl Merger<'_> {
    /// What a field holds after the merge. `None` means that it is removed.
    fn field(&mut self, path: &str, earlier: Option<&MappingEntry>, later: &MappingEntry) -> Option<MappingEntry> {
        let is_helm_value = is_helm_value(path);
        // Commenting out a section's last line must not remove what the earlier files put there.
        if is_blank(&later.value) && !is_helm_value {
            // An empty value in place of a scalar more likely comes from a template variable that was not set.
            if path != "provider"
                && !schema::is_list(path)
                && earlier.is_some_and(|entry| entry.value.as_str().is_some())
            {
                let message = format!("{} has no value here, so the earlier file's value stays", quoted(&later.key));
                self.finding(
                    Severity::Warning,
                    later.key_span,
                    message,
                    "give it a value, or write `null` to remove it",
                );
            }
            return Some(earlier.unwrap_or(later).clone());
        }
        // Helm has to see a null, since that is how a chart's own default is removed.
        let is_null = later.value.is_null() && !is_helm_value;
        let patch = self.patch(&later.value);
        if is_null || patch == Patch::Delete {
            if earlier.is_none() {
                let message = format!("{} is removed here, but no earlier file sets it", quoted(&later.key));
                self.finding(Severity::Warning, later.key_span, message, "check its spelling, or take it out");
            }
            return None;
        }
        let earlier = if patch == Patch::Merge { earlier.map(|entry| &entry.value) } else { None };
        Some(MappingEntry { value: self.value(path, earlier, later), ..later.clone() })
    }

    fn value(&mut self, path: &str, earlier: Option<&Node>, entry: &MappingEntry) -> Node {
        if NAMED_LISTS.contains(&path) {
            return self.named_list(path, earlier.map(items).unwrap_or_default(), entry);
        }
        let later = &entry.value;
        match (earlier, later.as_str()) {
            // `provider: hosts` stands for `provider: {hosts: {}}`, which keeps that provider's settings.
            (Some(earlier), Some(word)) if path == "provider" && earlier.get(word.trim()).is_some() => earlier.clone(),
            // A reference to a secret counts as a single value.
            (Some(earlier), _) if is_helm_value(path) && (is_reference(earlier) || is_reference(later)) => {
                self.value(path, None, entry)
            }
            // One mapping may stand for a list of one.
            _ if later.as_mapping().is_none() || schema::is_list(path) => later.clone(),
            _ => self.mappings(path, earlier.map(entries).unwrap_or_default(), later),
        }
    }

    fn mappings(&mut self, path: &str, earlier: &[MappingEntry], later: &Node) -> Node {
        let mut merged: Vec<Option<MappingEntry>> = earlier.iter().cloned().map(Some).collect();
        let mut positions: HashMap<&str, usize> =
            earlier.iter().enumerate().map(|(position, entry)| (normalized_key(path, entry), position)).collect();
        for entry in entries(later).iter().filter(|entry| &*entry.key != PATCH) {
            // `x-` keys only hold anchors, which are already resolved.
            if path.is_empty() && entry.key.starts_with("x-") {
                continue;
            }
            let position = positions.remove(normalized_key(path, entry));
            let value = self.field(&path_to(path, &entry.key), position.map(|position| &earlier[position]), entry);
            match position {
                Some(position) => merged[position] = value,
                None => merged.push(value),
            }
        }
        let kept = merged.into_iter().flatten().filter(|entry| !is_displaced(path, &entry.key, later));
        Node { span: later.span, value: Value::Mapping(kept.collect()) }
    }

    fn named_list(&mut self, path: &str, earlier: &[Node], later: &MappingEntry) -> Node {
        if items(&later.value).is_empty() && !earlier.is_empty() {
            let message = format!("an empty list changes nothing here, since `{path}` merge by name");
            let fix = format!("write `{path}: null` to remove all that the earlier files have");
            self.finding(Severity::Warning, later.key_span, message, fix);
        }
        let names: Vec<&str> = earlier.iter().filter_map(name).collect();
        let positions: HashMap<&str, usize> =
            earlier.iter().enumerate().filter_map(|(position, item)| Some((name(item)?, position))).collect();
        let mut merged: Vec<Option<Node>> = earlier.iter().cloned().map(Some).collect();
        let mut seen = HashSet::new();
        for item in items(&later.value) {
            // An item with no name, or with one that this file has already used, is added so that the reader refuses
            // it.
            let position = name(item).filter(|name| seen.insert(*name)).and_then(|name| positions.get(name).copied());
            match (self.patch(item), position) {
                (Patch::Delete, Some(position)) => merged[position] = None,
                (Patch::Delete, None) => self.nothing_to_delete(item, &names),
                (Patch::Merge, Some(position)) => merged[position] = Some(self.item(path, &earlier[position], item)),
                (Patch::Replace, Some(position)) => merged[position] = Some(self.new_item(path, item)),
                (Patch::Merge | Patch::Replace, None) => merged.push(Some(self.new_item(path, item))),
            }
        }
        Node { span: later.value.span, value: Value::Sequence(merged.into_iter().flatten().collect()) }
    }

    fn item(&mut self, list: &str, earlier: &Node, later: &Node) -> Node {
        match later.as_mapping() {
            Some(_) => self.mappings(&format!("{list}[]"), entries(earlier), later),
            // `- ingress` stands for `- {name: ingress}`, which changes nothing.
            None => earlier.clone(),
        }
    }

    fn new_item(&mut self, list: &str, later: &Node) -> Node {
        match later.as_mapping() {
            Some(_) => self.mappings(&format!("{list}[]"), &[], later),
            None => later.clone(),
        }
    }

    fn nothing_to_delete(&mut self, item: &Node, names: &[&str]) {
        let Some(name) = name(item) else {
            let message = "this item is to be deleted, but has no name".to_owned();
            return self.finding(
                Severity::Error,
                item.span,
                message,
                format!("write `{{name: NAME, {PATCH}: delete}}`"),
            );
        };
        let message = format!("{} is deleted here, but no earlier file has it", quoted(name));
        let fix = if names.is_empty() { "take it out".to_owned() } else { choose(name, names) };
        self.finding(Severity::Warning, item.span, message, fix);
    }

    fn patch(&mut self, node: &Node) -> Patch {
        let Some(directive) = node.get(PATCH) else { return Patch::Merge };
        match directive.as_str() {
            Some("merge") => Patch::Merge,
            Some("replace") => Patch::Replace,
            Some("delete") => Patch::Delete,
            _ => {
                let message = format!("this is not a known value of `{PATCH}`");
                self.finding(Severity::Error, directive.span, message, "write `delete` or `replace`");
                Patch::Merge
            }
        }
    }

    fn finding(&mut self, severity: Severity, span: Span, message: String, fix: impl Into<String>) {
        // Warnings must not fill the report, which would hide the errors that the reader finds.
        let has_room = match severity {
            Severity::Error => !self.report.is_full(),
            Severity::Warning => self.report.findings.len() < Report::MAX_SHOWN,
        };
        if has_room {
            let (file, span) = self.spans.locate(span);
            let mut finding = Finding { severity, message, labels: Vec::new(), fix: Some(fix.into()) };
            finding.label(file, span, "");
            self.report.findings.push(finding);
        }
    }
}

fn entries(node: &Node) -> &[MappingEntry] {
    node.as_mapping().unwrap_or_default()
}

/// One value stands for a list of one.
fn items(node: &Node) -> &[Node] {
    if node.is_null() { &[] } else { node.as_sequence().unwrap_or(std::slice::from_ref(node)) }
}

fn name(item: &Node) -> Option<&str> {
    item.get("name").unwrap_or(item).as_str().map(str::trim)
}

/// Whether a key has no value at all, as opposed to `null` or `~`.
fn is_blank(node: &Node) -> bool {
    matches!(&node.value, Value::Scalar { text, plain: true } if text.is_empty())
}

fn is_helm_value(path: &str) -> bool {
    path.strip_prefix(HELM_VALUES) == Some(".*")
}

/// All of a chart's values share one path, however deep they lie.
fn path_to(parent: &str, key: &str) -> String {
    match parent {
        "" => key.to_owned(),
        _ if parent == HELM_VALUES || is_helm_value(parent) => format!("{HELM_VALUES}.*"),
        _ => format!("{parent}.{}", &key[..key.floor_char_boundary(64)]),
    }
}

/// A flag is the same one with or without its dashes.
fn normalized_key<'a>(parent: &str, entry: &'a MappingEntry) -> &'a str {
    if parent.starts_with("kubernetes.extraArgs.") { entry.key.trim_start_matches('-') } else { &entry.key }
}

/// Whether the later mapping chooses an alternative to this key.
fn is_displaced(parent: &str, key: &str, later: &Node) -> bool {
    let Some((_, keys)) = ALTERNATIVES.iter().find(|(path, keys)| *path == parent && keys.contains(&key)) else {
        return false;
    };
    // `hosts:` with no value chooses that provider.
    let is_choice = |node: &Node| {
        if node.is_null() {
            parent == "provider" && is_blank(node)
        } else {
            node.get(PATCH).and_then(Node::as_str) != Some("delete")
        }
    };
    let is_chosen = |key: &str| later.get(key).is_some_and(is_choice);
    !is_chosen(key) && keys.iter().any(|other| is_chosen(other))
}
