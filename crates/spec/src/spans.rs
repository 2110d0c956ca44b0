//! Where each field of a spec was written, when the spec may be merged from several files.

use std::collections::HashMap;
use std::path::PathBuf;

use crate::yaml::Node;
use crate::{Finding, SourceFile, Span, SpecContext};

/// One file of a spec.
#[derive(Clone, Debug)]
pub(crate) struct Layer {
    pub file: SourceFile,
    /// The directory that the file's relative paths start from.
    pub directory: PathBuf,
    /// The offset of the file's text in the concatenation of all the files.
    pub start: usize,
}

/// Where each field of a spec was written, by a path such as `pools[1].labels.tier`.
///
/// A list index refers to the merged list. Inside this crate, a span is an offset into the files' concatenated texts,
/// so that a value keeps its file through a merge. [`Self::locate`] turns it back into a position in one file.
#[derive(Clone, Debug)]
pub struct Spans {
    /// Never empty.
    layers: Vec<Layer>,
    by_path: HashMap<String, Span>,
    /// The fields whose content has no paths of its own, such as a chart's values.
    trees: HashMap<String, Node>,
}

impl Spans {
    /// No positions at all, for a spec that did not come from a file.
    pub fn none() -> Self {
        let nothing = Layer { file: SourceFile::new("", ""), directory: PathBuf::new(), start: 0 };
        Self { layers: vec![nothing], by_path: HashMap::new(), trees: HashMap::new() }
    }

    /// For a spec's first file and the context's overlays, before any field is read.
    pub(crate) fn new(file: &SourceFile, context: &SpecContext) -> Self {
        let mut layers = vec![Layer { file: file.clone(), directory: context.directory.clone(), start: 0 }];
        // The gap of one byte keeps an empty span at a file's end out of the next file.
        let mut start = file.text().len() + 1;
        for overlay in &context.overlays {
            layers.push(Layer { file: overlay.file.clone(), directory: overlay.directory.clone(), start });
            start += overlay.file.text().len() + 1;
        }
        Self { layers, by_path: HashMap::new(), trees: HashMap::new() }
    }

    /// The place that set the field, if a file has the field.
    pub fn get(&self, path: &str) -> Option<(&SourceFile, Span)> {
        self.by_path.get(path).map(|span| self.locate(*span))
    }

    /// The place of the field, or else of its nearest parent that a file has.
    pub fn nearest(&self, path: &str) -> Option<(&SourceFile, Span)> {
        path_and_parents(path).find_map(|path| self.get(path))
    }

    /// The place that set a value inside a chart's values, such as `/db/password` in `addons[0].helm.values`.
    pub fn within(&self, path: &str, pointer: &str) -> Option<(&SourceFile, Span)> {
        Some(self.locate(self.trees.get(path)?.pointer(pointer)?.span))
    }

    pub(crate) fn insert_tree(&mut self, path: String, tree: Node) {
        self.trees.insert(path, tree);
    }

    pub(crate) fn insert(&mut self, path: String, span: Span) {
        self.by_path.insert(path, span);
    }

    pub(crate) fn layers(&self) -> &[Layer] {
        &self.layers
    }

    pub(crate) fn layer(&self, span: Span) -> &Layer {
        self.layers.iter().rfind(|layer| layer.start <= span.start).unwrap_or(&self.layers[0])
    }

    pub(crate) fn locate(&self, span: Span) -> (&SourceFile, Span) {
        let Layer { file, start, .. } = self.layer(span);
        (file, Span { start: span.start - start, end: span.end.saturating_sub(*start) })
    }
}

impl Finding {
    /// Marks a field of the spec, such as `addons[1].manifest`, or else the nearest parent that a file has.
    pub fn field(&mut self, spans: &Spans, path: &str, text: impl Into<String>) -> &mut Self {
        match spans.nearest(path) {
            Some((file, span)) => self.label(file, span, text),
            None => self,
        }
    }
}

/// `a[0].b`, then `a[0]`, then `a`.
pub(crate) fn path_and_parents(path: &str) -> impl Iterator<Item = &str> {
    std::iter::successors(Some(path), |path| path.rfind(['.', '[']).map(|end| &path[..end]))
}
