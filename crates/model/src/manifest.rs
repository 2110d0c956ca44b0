//! Reads users' manifests and Helm's output.

use keelyard_spec::yaml::{self, DuplicateKeys, Node, YamlLimits};
use keelyard_spec::{Label, Report, SourceFile, Span};

use crate::{Object, Origin, workload};

/// Reads the objects of a YAML or JSON file, with lists flattened. The report holds every malformed one.
///
/// Messages quote no line of a file that may hold a Secret; they give its name and line number alone.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Object>, Report> {
    read(name, bytes, DuplicateKeys::AllowedIfEqual).map(|(objects, _)| objects)
}

/// Like [`parse`], for a chart's output. A duplicate key is only a warning, since the chart's user cannot fix it.
pub fn parse_rendered(name: &str, bytes: &[u8]) -> Result<(Vec<Object>, Report), Report> {
    read(name, bytes, DuplicateKeys::LastWins)
}

fn read(name: &str, bytes: &[u8], repeats: DuplicateKeys) -> Result<(Vec<Object>, Report), Report> {
    // A decoding error quotes no line. The text ends at the error, and kubectl writes a Secret's data before its kind.
    let file = yaml::decode(name, bytes, &YamlLimits::MANIFEST).map_err(without_lines)?;
    // kubectl ends the last line too, so a `|` block there keeps its line break however the file was saved.
    let file = if file.text().ends_with('\n') { file } else { SourceFile::new(name, [file.text(), "\n"].concat()) };
    let quotable = !may_hold_secret(file.text());
    let mut reader = Reader { file, quotable, objects: Vec::new(), report: Report::new() };
    let documents = yaml::parse_into(&reader.file, &YamlLimits::MANIFEST, repeats, &mut reader.report);
    if !reader.report.has_errors() {
        for document in documents.into_iter().flatten() {
            reader.read(&document, None);
        }
    }
    let Reader { file, objects, report, .. } = reader;
    let redact = |report| if quotable { report } else { without_lines(report) };
    if report.has_errors() {
        return Err(redact(yaml::find_non_yaml_line(&file).unwrap_or(report)));
    }
    Ok((objects, redact(report)))
}

/// A chart's output is read under this prefix followed by the release's name.
pub const RENDERED_PREFIX: &str = "helm template ";

/// Makes findings give only the line number in a chart's output, for a chart that has secret values.
pub fn without_rendered_lines(mut report: Report) -> Report {
    for finding in &mut report.findings {
        let is_rendered = |label: &mut Label| label.file.name().starts_with(RENDERED_PREFIX);
        let rendered: Vec<Label> = finding.labels.extract_if(.., is_rendered).collect();
        if let Some(label) = rendered.first() {
            finding.message += &format!(" (at {}:{})", label.file.name(), label.file.line(label.span));
        }
    }
    report
}

fn without_lines(mut report: Report) -> Report {
    for finding in &mut report.findings {
        if let Some(label) = std::mem::take(&mut finding.labels).first() {
            finding.message += &format!(" (at {}:{})", label.file.name(), label.file.line(label.span));
        }
    }
    report
}

/// Searches the text, since a malformed file has no objects to inspect.
fn may_hold_secret(text: &str) -> bool {
    text.match_indices("Secret").any(|(offset, word)| {
        let before = text[..offset].chars().next_back();
        let after = text[offset + word.len()..].chars().next();
        !before.is_some_and(char::is_alphanumeric) && !after.is_some_and(char::is_lowercase)
    })
}

struct Reader {
    file: SourceFile,
    quotable: bool,
    objects: Vec<Object>,
    report: Report,
}

impl Reader {
    fn read(&mut self, node: &Node, list: Option<&Node>) {
        if self.report.is_full() {
            return;
        }
        if node.as_mapping().is_none() {
            let fix =
                "write one object a document, with `---` between them, or the objects as `items` of a `kind: List`";
            return self.refuse(node.span, "this is not a Kubernetes object".to_owned(), fix);
        }
        let is_list = node.get("kind").and_then(Node::as_str).is_some_and(|kind| {
            let is_typed_list =
                kind.ends_with("List") && node.get("items").is_some() && node.pointer("/metadata/name").is_none();
            kind == "List" || is_typed_list
        });
        if is_list {
            return self.read_list(node);
        }
        let span = node.pointer("/metadata/name").map_or(node.span, |name| name.span);
        let mut object = Object { value: node.to_json(), origin: Some(self.origin(span)) };
        // In a list as the API server sends it, such as a `PodList`, only the list says what its items are.
        let of_list = |key| list?.get(key)?.as_str();
        if let (Some(version), Some(kind)) = (of_list("apiVersion"), of_list("kind").and_then(item_kind))
            && (object.value["apiVersion"].is_null() && object.value["kind"].is_null())
        {
            object.value["apiVersion"] = version.into();
            object.value["kind"] = kind.into();
        }
        if !self.is_identified(node, &object) {
            return;
        }
        if let Some(error) = workload::first_error(&object) {
            let span = nearest(node, &error.pointer).span;
            self.refuse(span, format!("{}: {}", object.to_string().escape_debug(), error.cause), error.fix);
        }
        self.objects.push(object);
    }

    fn read_list(&mut self, list: &Node) {
        let Some(items) = list.get("items").filter(|items| !items.is_null()) else { return };
        match items.as_sequence() {
            Some(items) => {
                for item in items.iter().filter(|item| !item.is_null()) {
                    self.read(item, Some(list));
                }
            }
            None => self.refuse(items.span, "`items` is not a list".to_owned(), "start each object with `- `"),
        }
    }

    fn is_identified(&mut self, node: &Node, object: &Object) -> bool {
        // A kustomization may have no apiVersion.
        let is_bare = object.api_version().is_empty() && node.get("metadata").is_none();
        let lists_files = || node.get("resources").is_some_and(|files| files.as_sequence().is_some());
        if object.group() == "kustomize.config.k8s.io" || (is_bare && lists_files()) {
            let fix = "name its directory as `kustomize`, in place of `manifest`";
            self.refuse(node.span, "this is a kustomization, not a manifest".to_owned(), fix);
            return false;
        }
        let findings = self.report.findings.len();
        for pointer in ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"] {
            let field = pointer[1..].replace('/', ".");
            let span = nearest(node, pointer).span;
            match object.value.pointer(pointer).filter(|value| !value.is_null() && **value != "") {
                Some(value) if value.is_string() => {}
                Some(_) => self.refuse(span, format!("{field} is not text"), "put its value in quotes"),
                None if field == "metadata.namespace" => {}
                None => {
                    let fix = match node.get("items") {
                        Some(_) => "if it is a list of objects, write `kind: List`",
                        None => "give it apiVersion, kind and metadata.name; generateName cannot be applied",
                    };
                    self.refuse(span, format!("this object has no {field}"), fix);
                    break;
                }
            }
        }
        findings == self.report.findings.len()
    }

    fn origin(&self, span: Span) -> Origin {
        Origin { file: self.file.clone(), span, line: self.file.line(span), quotable: self.quotable }
    }

    fn refuse(&mut self, span: Span, message: String, fix: &str) {
        self.origin(span).mark(self.report.error(message).fix(fix), "");
    }
}

fn item_kind(list_kind: &str) -> Option<&str> {
    list_kind.strip_suffix("List").filter(|kind| !kind.is_empty())
}

/// The node at a pointer, or else its nearest parent.
fn nearest<'a>(root: &'a Node, pointer: &str) -> &'a Node {
    let mut parents = std::iter::successors(Some(pointer), |pointer| pointer.rfind('/').map(|end| &pointer[..end]));
    parents.find_map(|pointer| root.pointer(pointer)).unwrap_or(root)
}
