//! A file's text, and positions in it.

use std::fmt;
use std::sync::{Arc, OnceLock};

/// A file's name and decoded text. Clones share the text.
#[derive(Clone)]
pub struct SourceFile(Arc<Contents>);

struct Contents {
    name: String,
    text: String,
    line_ends: OnceLock<Vec<usize>>,
}

impl SourceFile {
    /// For text that is already decoded; [`crate::yaml::decode`] takes bytes.
    pub fn new(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self(Arc::new(Contents { name: name.into(), text: text.into(), line_ends: OnceLock::new() }))
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn text(&self) -> &str {
        &self.0.text
    }

    /// Whether both share one text, which is cheaper to find out than whether their texts are equal.
    pub(crate) fn is_clone_of(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }

    /// The line, from 1, on which a span starts.
    pub fn line(&self, span: Span) -> usize {
        let find = || self.text().match_indices('\n').map(|(offset, _)| offset).collect();
        1 + self.0.line_ends.get_or_init(find).partition_point(|end| *end < span.start)
    }
}

impl PartialEq for SourceFile {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name() && self.text() == other.text()
    }
}

impl Eq for SourceFile {}

// The text is left out, because it may hold a Secret.
impl fmt::Debug for SourceFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("SourceFile").field(&self.name()).finish()
    }
}

/// A range of bytes in a [`SourceFile`]'s text.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Span {
    pub start: usize,
    pub end: usize,
}
