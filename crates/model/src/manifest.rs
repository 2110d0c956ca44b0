//! Reads users' manifests and Helm's output.

use keelyard_spec::yaml::{self, Limits, Node};
use keelyard_spec::{Report, SourceFile, Span};

use crate::ledger;
use crate::{Object, Origin};

/// Reads the objects of a YAML or JSON file, with lists flattened. The report holds every malformed one.
///
/// Messages quote no line of a file that may hold a Secret; they give its name and line number alone.
pub fn parse(name: &str, bytes: &[u8]) -> Result<Vec<Object>, Report> {
    let hide_secrets = |mut report: Report| {
        report.findings.iter_mut().for_each(|finding| {
            if let Some(label) = finding.labels.first().filter(|label| may_hold_secret(label.file.text())) {
                finding.message += &format!(" (at {name}:{})", label.file.line(label.span));
                finding.labels.clear();
            }
        });
        report
    };
    let file = yaml::decode(name, bytes, &Limits::MANIFEST).map_err(hide_secrets)?;
    let documents = yaml::parse(&file, &Limits::MANIFEST).map_err(hide_secrets)?;
    let mut reader = Reader {
        line_ends: file.text().match_indices('\n').map(|(offset, _)| offset).collect(),
        quotable: !may_hold_secret(file.text()),
        file,
        objects: Vec::new(),
        report: Report::new(),
    };
    documents.iter().for_each(|document| reader.read(document));
    if reader.report.has_errors() { Err(reader.report) } else { Ok(reader.objects) }
}

/// Looks at the text, since a malformed file has no objects to look at.
fn may_hold_secret(text: &str) -> bool {
    text.match_indices("Secret").any(|(offset, word)| {
        let before = text[..offset].chars().next_back();
        let after = text[offset + word.len()..].chars().next();
        !before.is_some_and(char::is_alphanumeric) && !after.is_some_and(char::is_lowercase)
    })
}

struct Reader {
    file: SourceFile,
    line_ends: Vec<usize>,
    quotable: bool,
    objects: Vec<Object>,
    report: Report,
}

impl Reader {
    fn read(&mut self, node: &Node) {
        if node.as_mapping().is_none() {
            let fix =
                "write one object a document, with `---` between them, or the objects as `items` of a `kind: List`";
            return self.refuse(node.span, "this is not a Kubernetes object".to_owned(), fix);
        }
        let is_list = node.get("kind").and_then(Node::as_str).is_some_and(|kind| {
            kind == "List"
                || kind.ends_with("List") && node.get("items").is_some() && node.pointer("/metadata/name").is_none()
        });
        if is_list {
            return self.read_list(node);
        }
        let span = node.pointer("/metadata/name").map_or(node.span, |name| name.span);
        let object = Object { value: node.to_json(), origin: Some(self.origin(span)) };
        if !self.is_identified(node, &object) {
            return;
        }
        if let Some(flaw) = ledger::flaw(&object) {
            let span = nearest(node, &flaw.pointer).span;
            self.refuse(span, format!("{object}: {}", flaw.cause), flaw.fix);
        }
        self.objects.push(object);
    }

    fn read_list(&mut self, list: &Node) {
        let Some(items) = list.get("items").filter(|items| !items.is_null()) else { return };
        match items.as_sequence() {
            Some(items) => items.iter().filter(|item| !item.is_null()).for_each(|item| self.read(item)),
            None => self.refuse(items.span, "`items` is not a list".to_owned(), "start each object with `- `"),
        }
    }

    fn is_identified(&mut self, node: &Node, object: &Object) -> bool {
        if object.group() == "kustomize.config.k8s.io" {
            let fix = "run `kubectl kustomize`, and name the file that holds its output";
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
                    let fix = "give it apiVersion, kind and metadata.name; generateName cannot be applied";
                    self.refuse(span, format!("this object has no {field}"), fix);
                    break;
                }
            }
        }
        findings == self.report.findings.len()
    }

    fn origin(&self, span: Span) -> Origin {
        let line = 1 + self.line_ends.partition_point(|end| *end < span.start);
        Origin { file: self.file.clone(), span, line, quotable: self.quotable }
    }

    fn refuse(&mut self, span: Span, message: String, fix: &str) {
        self.origin(span).mark(self.report.error(message).fix(fix), "");
    }
}

/// The node at a pointer, or else its nearest parent.
fn nearest<'a>(root: &'a Node, pointer: &str) -> &'a Node {
    let mut parents = std::iter::successors(Some(pointer), |pointer| pointer.rfind('/').map(|end| &pointer[..end]));
    parents.find_map(|pointer| root.pointer(pointer)).unwrap_or(root)
}
