//! A chart's values: its files in order, then the spec's own.

use std::path::Path;

use keelyard_spec::yaml::{Limits, Node};
use keelyard_spec::{Helm, Invalid, Report, Severity, SourceFile, Spans, helm_values};
use serde_json::{Map, Value};

use super::Findings;
use super::files::documents;
use super::references::Site;

/// The values with their references to secrets still in them.
pub(super) struct Merged {
    pub values: Map<String, Value>,
    /// Each document of the values files in order, with its file's position in `valuesFiles`.
    documents: Vec<(usize, SourceFile, Node)>,
}

pub(super) fn merged(chart: &Helm, found: &mut Findings<'_>) -> Merged {
    let mut all = Merged { values: Map::new(), documents: Vec::new() };
    for (index, path) in chart.values_files.iter().enumerate() {
        let field = format!("helm.valuesFiles[{index}]");
        let (file, documents) = match documents(path, &Limits::SPEC) {
            Ok(read) => read,
            Err(unreadable) => {
                found.error(&field, unreadable.cause).fix(unreadable.fix);
                continue;
            }
        };
        let folder = path.parent().unwrap_or(Path::new("/"));
        for document in documents.into_iter().filter(|document| !document.is_null()) {
            if let Some(entries) = document.as_mapping() {
                helm_values::merge(&mut all.values, helm_values::read(entries, &|_| folder.to_owned()));
                all.documents.push((index, file.clone(), document));
            } else {
                let message = format!("{}:{} is not a mapping of values", file.name(), file.line(document.span));
                found.error(&field, message).fix("write `key: value` lines, as in a chart's values.yaml");
            }
        }
    }
    helm_values::merge(&mut all.values, chart.values.clone());
    all
}

/// The values, without those of the files that cannot be read.
pub(super) fn readable(chart: &Helm) -> Map<String, Value> {
    merged(
        chart,
        &mut Findings { addon: "", index: 0, spans: &Spans::none(), report: Report::new(), is_left_out: false },
    )
    .values
}

impl Merged {
    /// Adds a finding that names the file and line that set a value.
    pub fn note(&self, site: &Site, severity: Severity, problem: Invalid, found: &mut Findings<'_>) {
        // Warnings must not fill the report, which would hide errors.
        if found.report.findings.len() >= 100 && (severity == Severity::Warning || found.report.has_errors()) {
            return;
        }
        let in_spec = found.spans.within(&format!("addons[{}].helm.values", found.index), &site.pointer);
        let mut documents = self.documents.iter().rev();
        let in_file = documents.find_map(|(index, file, tree)| Some((index, file, tree.pointer(&site.pointer)?.span)));
        let finding = match (in_spec, in_file) {
            (Some((file, span)), _) => {
                found.report.error(format!("add-on {}: {}", found.addon, problem.cause)).label(file, span, "")
            }
            // The line is not quoted, since a values file may hold passwords.
            (None, Some((index, file, span))) => {
                let message = format!("{} (at {}:{})", problem.cause, file.name(), file.line(span));
                found.error(&format!("helm.valuesFiles[{index}]"), message)
            }
            (None, None) => found.error("helm.values", problem.cause),
        };
        finding.fix(problem.fix).severity = severity;
    }
}
