//! Errors and warnings, with their positions in source files.

use std::fmt;

use annotate_snippets::{AnnotationKind, Group, Level, Origin, Renderer, Snippet};

use crate::{SourceFile, Span, mask_passwords};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    Error,
    Warning,
}

/// A marked place in a file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    pub file: SourceFile,
    pub span: Span,
    pub text: String,
}

/// One error or warning. Its first label marks the cause, and the others give context, in any file.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    pub severity: Severity,
    pub message: String,
    pub labels: Vec<Label>,
    pub fix: Option<String>,
}

impl Finding {
    /// Marks a place in a file. The text may be empty.
    pub fn label(&mut self, file: &SourceFile, span: Span, text: impl Into<String>) -> &mut Self {
        self.labels.push(Label { file: file.clone(), span, text: text.into() });
        self
    }

    /// Sets the suggested fix.
    pub fn fix(&mut self, fix: impl Into<String>) -> &mut Self {
        self.fix = Some(fix.into());
        self
    }

    /// For a check that earlier releases did not make: it refuses a new cluster, and only warns about an existing one.
    pub fn downgrade_to_warning_if(&mut self, cluster_exists: bool) -> &mut Self {
        if cluster_exists {
            self.severity = Severity::Warning;
        }
        self
    }

    fn render(&self, renderer: &Renderer) -> String {
        let level = match self.severity {
            Severity::Error => Level::ERROR,
            Severity::Warning => Level::WARNING,
        };
        let mut group = Group::with_title(level.primary_title(self.message.as_str()));
        let mut kind = AnnotationKind::Primary;
        // Distant labels get separate snippets, because the renderer indexes every line that it is given, and a
        // manifest can have a million.
        let are_near =
            |a: &Label, b: &Label| a.file.is_clone_of(&b.file) && a.span.start.abs_diff(b.span.start) < 10_000;
        for labels in self.labels.chunk_by(are_near) {
            let text = labels[0].file.text();
            let spans: Vec<Span> = labels.iter().map(|label| first_line(text, label.span)).collect();
            let first = spans.iter().map(|span| span.start).min().unwrap_or(0);
            let last = spans.iter().map(|span| span.end).max().unwrap_or(0);
            let start = text[..first].rfind('\n').map_or(0, |newline| newline + 1);
            let end = text[last..].find('\n').map_or(text.len(), |newline| last + newline);
            // Minified JSON is one line, which takes the renderer seconds to cut down.
            if text[start..end].lines().any(|line| line.len() > 2000) {
                for label in labels {
                    group = group.element(Origin::path(label.file.name()).line(label.file.line(label.span)));
                }
                continue;
            }
            let mut snippet = Snippet::source(mask_passwords(&text[start..end]))
                .path(labels[0].file.name())
                .line_start(labels[0].file.line(Span { start, end }));
            for (label, span) in labels.iter().zip(spans) {
                let note = Some(label.text.as_str()).filter(|note| !note.is_empty());
                snippet = snippet.annotation(kind.span(span.start - start..span.end - start).label(note));
                kind = AnnotationKind::Context;
            }
            group = group.element(snippet);
        }
        if let Some(fix) = &self.fix {
            group = group.element(Level::HELP.with_name("fix").message(fix.as_str()));
        }
        renderer.render(&[group])
    }
}

/// The part of a span that is on its first line and inside the text.
fn first_line(text: &str, span: Span) -> Span {
    let start = text.floor_char_boundary(span.start.min(text.trim_end_matches('\n').len()));
    let end = text.floor_char_boundary(span.end).max(start);
    Span { start, end: text[start..end].find('\n').map_or(end, |newline| start + newline) }
}

/// All errors and warnings, in the order in which they were found. `Display` renders them without colour.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Report {
    pub findings: Vec<Finding>,
}

impl Report {
    /// How many findings are rendered; the rest are counted.
    pub(crate) const MAX_SHOWN: usize = 100;

    pub fn new() -> Self {
        Self::default()
    }

    /// Adds an error, to be given its places and fix.
    pub fn error(&mut self, message: impl Into<String>) -> &mut Finding {
        self.add(Severity::Error, message.into())
    }

    /// Adds a warning, to be given its places and fix.
    pub fn warning(&mut self, message: impl Into<String>) -> &mut Finding {
        self.add(Severity::Warning, message.into())
    }

    fn add(&mut self, severity: Severity, message: String) -> &mut Finding {
        self.findings.push_mut(Finding { severity, message, labels: Vec::new(), fix: None })
    }

    /// Adds another report's findings.
    pub fn extend(&mut self, other: Report) {
        self.findings.extend(other.findings);
    }

    /// Whether there are so many findings that looking for more would only cost time and memory.
    pub fn is_full(&self) -> bool {
        self.findings.len() >= 10 * Self::MAX_SHOWN
    }

    pub fn is_empty(&self) -> bool {
        self.findings.is_empty()
    }

    pub fn has_errors(&self) -> bool {
        self.errors().next().is_some()
    }

    pub fn errors(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Error)
    }

    pub fn warnings(&self) -> impl Iterator<Item = &Finding> {
        self.findings.iter().filter(|finding| finding.severity == Severity::Warning)
    }

    /// The findings with their source lines, errors first, and no final newline.
    pub fn render(&self, colour: bool) -> String {
        let renderer = if colour { Renderer::styled() } else { Renderer::plain() };
        let shown = self.errors().chain(self.warnings()).take(Self::MAX_SHOWN);
        let mut parts: Vec<String> = shown.map(|finding| finding.render(&renderer)).collect();
        if self.findings.len() > Self::MAX_SHOWN {
            parts.push(format!("... and at least {} more", self.findings.len() - Self::MAX_SHOWN));
        }
        parts.join("\n\n")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.render(false))
    }
}

impl std::error::Error for Report {}
