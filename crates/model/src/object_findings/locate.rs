//! Finds the line of one field of an object.
//!
//! To save memory, an object remembers only where its name is. A file with an error is therefore parsed a second time.

use std::collections::HashMap;

use keelyard_spec::yaml::{self, DuplicateKeys, Node, YamlLimits};
use keelyard_spec::{Report, SourceFile, Span};

use crate::{Object, Origin};

#[derive(Default)]
pub(super) struct Locator {
    /// The file that was last asked about, and its objects by the spans of their names. Checks go through the objects
    /// in order, so caching one file is enough.
    parsed: Option<(SourceFile, HashMap<Span, Node>)>,
}

impl Locator {
    /// The location of the field at a JSON pointer, or else of its nearest parent.
    pub fn find(&mut self, object: &Object, pointer: &str) -> Option<Origin> {
        let origin = object.origin.as_ref()?;
        self.parsed.take_if(|(file, _)| !std::ptr::eq(file.text(), origin.file.text()));
        let (_, objects) = self.parsed.get_or_insert_with(|| (origin.file.clone(), objects_of(&origin.file)));
        let span = objects.get(&origin.span).and_then(|root| key_span(root, pointer)).unwrap_or(origin.span);
        Some(Origin { span, line: origin.file.line(span), ..origin.clone() })
    }
}

fn objects_of(file: &SourceFile) -> HashMap<Span, Node> {
    let mut pending =
        yaml::parse_into(file, &YamlLimits::MANIFEST, DuplicateKeys::LastWins, &mut Report::new()).unwrap_or_default();
    let mut objects = HashMap::new();
    while let Some(node) = pending.pop() {
        pending.extend(node.get("items").and_then(Node::as_sequence).unwrap_or_default().iter().cloned());
        if let Some(span) = node.pointer("/metadata/name").map(|name| name.span) {
            objects.insert(span, node);
        }
    }
    objects
}

fn key_span(root: &Node, pointer: &str) -> Option<Span> {
    let (parent, last) = pointer.rsplit_once('/')?;
    let key = last.replace("~1", "/").replace("~0", "~");
    let entries = root.pointer(parent).and_then(Node::as_mapping).unwrap_or_default();
    let of_key = entries.iter().find(|entry| *entry.key == *key).map(|entry| entry.key_span);
    of_key.or_else(|| root.pointer(pointer).map(|item| item.span)).or_else(|| key_span(root, parent))
}
