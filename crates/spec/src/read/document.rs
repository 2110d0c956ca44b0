//! Finds the one document in each file of a spec, and recognises files that are meant for something else.

use super::overlay;
use crate::syntax::quoted;
use crate::yaml::{self, DuplicateKeys, Node, Value, YamlLimits};
use crate::{ApiVersion, Report, SourceFile, Span, Spans};

const OTHER_TOOLS: &[(&str, &str)] = &[
    ("kops.k8s.io/", "a kOps file"),
    ("kops/", "a kOps file"),
    ("kubeadm.k8s.io/", "a kubeadm file"),
    ("k0sctl.k0sproject.io/", "a k0sctl file"),
    ("kind.x-k8s.io/", "a kind file"),
    ("eksctl.io/", "an eksctl file"),
    ("cluster.x-k8s.io/", "a Cluster API file"),
];

const INIT_HINT: &str = "`keelyard init NAME` prints a spec to start from";

/// Merges the documents of all the files into one, if each is a mapping that can be read as a spec.
pub(crate) fn merged_document(spans: &Spans, report: &mut Report) -> Option<Node> {
    let has_overlays = spans.layers().len() > 1;
    let mut documents = Vec::new();
    for layer in spans.layers() {
        let mut of_file = Report::new();
        documents.push(only_document(&layer.file, has_overlays, &mut of_file).map(|node| node.shifted(layer.start)));
        report.extend(of_file);
    }
    let documents: Vec<Node> = documents.into_iter().collect::<Option<_>>()?;
    documents.into_iter().reduce(|earlier, later| overlay::merge(&earlier, &later, spans, report))
}

fn only_document(file: &SourceFile, may_be_empty: bool, report: &mut Report) -> Option<Node> {
    let document = find(file, may_be_empty, report);
    let may_not_be_yaml =
        report.has_errors() || document.as_ref().is_none_or(|document| document.get("name").is_none());
    if may_not_be_yaml && let Some(non_yaml) = yaml::find_non_yaml_line(file) {
        *report = non_yaml;
        return None;
    }
    document
}

fn find(file: &SourceFile, may_be_empty: bool, report: &mut Report) -> Option<Node> {
    let documents = yaml::parse_into(file, &YamlLimits::SPEC, DuplicateKeys::Refused, report)?;
    let api_versions = || documents.iter().filter_map(|document| document.get("apiVersion"));
    for node in api_versions() {
        let text = node.as_str().unwrap_or_default();
        if let Some((_, what)) = OTHER_TOOLS.iter().find(|(prefix, _)| text.starts_with(prefix)) {
            report.error(format!("this is {what}, not a keelyard spec")).label(file, node.span, "").fix(INIT_HINT);
            return None;
        }
    }
    let Some(first) = documents.first() else {
        if report.has_errors() {
            return None;
        }
        if may_be_empty {
            return Some(Node { span: Span::default(), value: Value::Mapping([].into()) });
        }
        report.error(format!("{} is empty", file.name())).fix(format!("write `name: demo`; {INIT_HINT}"));
        return None;
    };
    let api_version = first.get("apiVersion").and_then(|node| Some((node.span, node.as_str()?)));
    let (span, message, fix) = match (api_version, documents.get(1)) {
        (Some((span, text)), _) if text.starts_with("keelyard/v") && text.parse::<ApiVersion>().is_err() => (
            span,
            format!("this keelyard reads `{}` specs, not {}", ApiVersion::V1, quoted(text)),
            "if the file was written for a newer keelyard, use that one",
        ),
        (Some((span, text)), _) if !text.starts_with("keelyard") && first.get("metadata").is_some() => (
            span,
            "this is a Kubernetes manifest, not a keelyard spec".to_owned(),
            "name it in a spec, as `addons: [{name: mine, manifest: FILE}]`",
        ),
        (_, Some(second)) => (
            second.span,
            "a spec is one YAML document, and a second one starts here".to_owned(),
            "remove the `---` above it, or move it to a file of its own; `-f A -f B` merges two files",
        ),
        _ if first.as_mapping().is_none() && may_be_empty => (
            first.span,
            "each file of a spec is a mapping of fields, and this is not".to_owned(),
            "write the fields as in a whole spec, such as `pools: [{name: workers, count: 5}]`",
        ),
        _ if first.as_mapping().is_none() => (
            first.span,
            "a spec is a mapping of fields, and this is not".to_owned(),
            "start with `name: demo`, with a space after the colon",
        ),
        _ => return Some(first.clone()),
    };
    report.error(message).label(file, span, "").fix(fix);
    None
}
