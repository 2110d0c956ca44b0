//! What every rule uses to report its findings.

use std::collections::HashMap;
use std::hash::Hash;

use crate::read::{InvalidFields, ReadState};
use crate::{Finding, Report, Severity, Spans, Spec};

/// The spec that is being checked, and the report to which the rules add their findings.
pub(super) struct Checker<'a> {
    pub spec: &'a Spec,
    pub spans: &'a Spans,
    invalid_fields: &'a InvalidFields,
    pub report: &'a mut Report,
    /// Receives the findings about placeholder values, which would only mislead.
    discarded: Report,
}

impl<'a> Checker<'a> {
    pub fn new(spec: &'a Spec, state: &'a mut ReadState) -> Self {
        let ReadState { report, spans, invalid_fields } = state;
        Self { spec, spans, invalid_fields, report, discarded: Report::new() }
    }

    /// Whether the field could be read. An invalid one holds a placeholder.
    pub fn is_valid_field(&self, path: &str) -> bool {
        !self.invalid_fields.covers(path)
    }

    /// Adds an error that follows from these fields. Those that a file sets are marked, or else the first one's parent.
    pub fn error(&mut self, paths: &[impl AsRef<str>], message: impl Into<String>) -> &mut Finding {
        let paths = || paths.iter().map(AsRef::as_ref);
        let is_wanted = !self.report.is_full() && paths().all(|path| self.is_valid_field(path));
        self.discarded.findings.clear();
        let report = if is_wanted { &mut *self.report } else { &mut self.discarded };
        let finding = report.error(message);
        for (file, span) in paths().filter_map(|path| self.spans.get(path)) {
            finding.label(file, span, "");
        }
        match paths().next() {
            Some(first) if finding.labels.is_empty() => finding.field(self.spans, first, ""),
            _ => finding,
        }
    }

    pub fn warning(&mut self, paths: &[impl AsRef<str>], message: impl Into<String>) -> &mut Finding {
        let finding = self.error(paths, message);
        finding.severity = Severity::Warning;
        finding
    }

    /// Refuses each duplicate key, and marks both fields.
    pub fn require_unique<K: Hash + Eq>(
        &mut self,
        keys_and_paths: impl IntoIterator<Item = (K, String)>,
        message: impl Fn(&K) -> String,
        fix: &str,
    ) {
        let mut seen: HashMap<K, String> = HashMap::new();
        for (key, path) in keys_and_paths {
            if let Some(first) = seen.get(&key) {
                let spans = self.spans;
                self.error(&[&path], message(&key)).field(spans, first, "first here").fix(fix);
            } else if self.is_valid_field(&path) {
                seen.insert(key, path);
            }
        }
    }
}

pub(super) fn pool_path(index: usize, field: &str) -> String {
    format!("pools[{index}].{field}")
}
