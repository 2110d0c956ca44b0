//! A chart's values: its files in order, then the spec's own.

use std::path::Path;

use keelyard_spec::yaml::{Node, YamlLimits};
use keelyard_spec::{Helm, InvalidValue, Report, Severity, SourceFile, Spans, helm_values};
use serde_json::{Map, Value};

use super::files::documents;
use super::findings::AddonFindings;
use super::references::ValueSite;

/// The values with their references to secrets still in them.
pub(super) struct MergedValues {
    pub values: Map<String, Value>,
    /// Each document of the values files in order, with its file's position in `valuesFiles`.
    documents: Vec<(usize, SourceFile, Node)>,
}

pub(super) fn merged(chart: &Helm, findings: &mut AddonFindings<'_>) -> MergedValues {
    let mut all = MergedValues { values: Map::new(), documents: Vec::new() };
    for (index, path) in chart.values_files.iter().enumerate() {
        let field = format!("helm.valuesFiles[{index}]");
        let (file, documents) = match documents(path, &YamlLimits::SPEC) {
            Ok(read) => read,
            Err(unreadable) => {
                findings.error(&field, unreadable.cause).fix(unreadable.fix);
                continue;
            }
        };
        let directory = path.parent().unwrap_or(Path::new("/"));
        for document in documents.into_iter().filter(|document| !document.is_null()) {
            if let Some(entries) = document.as_mapping() {
                helm_values::merge(&mut all.values, helm_values::read(entries, &|_| directory.to_owned()));
                all.documents.push((index, file.clone(), document));
            } else {
                let message = format!("{}:{} is not a mapping of values", file.name(), file.line(document.span));
                findings.error(&field, message).fix("write `key: value` lines, as in a chart's values.yaml");
            }
        }
    }
    helm_values::merge(&mut all.values, chart.values.clone());
    all
}

/// The values, without those of the files that cannot be read.
pub(super) fn readable(chart: &Helm) -> Map<String, Value> {
    let spans = Spans::none();
    let mut ignored = AddonFindings { addon: "", index: 0, spans: &spans, report: Report::new(), is_left_out: false };
    merged(chart, &mut ignored).values
}

impl MergedValues {
    /// Adds a finding that names the file and line that set a value.
    pub fn report_at(
        &self,
        site: &ValueSite,
        severity: Severity,
        problem: InvalidValue,
        findings: &mut AddonFindings<'_>,
    ) {
        // Warnings must not fill the report, which would hide errors.
        if findings.report.findings.len() >= 100 && (severity == Severity::Warning || findings.report.has_errors()) {
            return;
        }
        let in_spec = findings.spans.within(&format!("addons[{}].helm.values", findings.index), &site.pointer);
        let mut documents = self.documents.iter().rev();
        let in_file = documents.find_map(|(index, file, tree)| Some((index, file, tree.pointer(&site.pointer)?.span)));
        let finding = match (in_spec, in_file) {
            (Some((file, span)), _) => {
                findings.report.error(format!("add-on {}: {}", findings.addon, problem.cause)).label(file, span, "")
            }
            // The line is not quoted, since a values file may hold passwords.
            (None, Some((index, file, span))) => {
                let message = format!("{} (at {}:{})", problem.cause, file.name(), file.line(span));
                findings.error(&format!("helm.valuesFiles[{index}]"), message)
            }
            (None, None) => findings.error("helm.values", problem.cause),
        };
        finding.fix(problem.fix).severity = severity;
    }
}
