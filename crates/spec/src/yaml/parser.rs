//! Builds the tree from the parser's events, without recursion and within the caller's limits.

use std::collections::{HashMap, HashSet};
use std::ops::Range;
use std::sync::Arc;

use granit_parser::{ErrorKind, Event, Parser, ScalarStyle, ScanError, Tag};
use serde::de::IgnoredAny;

use super::limits::format_size;
use super::{MappingEntry, Node, Value, YamlLimits};
use crate::syntax::{is_invisible, quoted};
use crate::{Report, SourceFile, Span};

const TEMPLATE_FIX: &str = "if this is a template such as `{{ name }}`, fill it in first; if it is text, quote it";
const COMMENT_FIX: &str = "remove the comment, or start it with `#`";

/// How a duplicate key in a mapping is handled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DuplicateKeys {
    Refused,
    /// The duplicate is accepted if both values are the same.
    AllowedIfEqual,
    /// The last value wins, as in Helm and kubectl, with a warning if the values differ.
    LastWins,
}

/// Reads every document that is not empty. Aliases and merge keys are resolved; a key given twice is an error.
pub fn parse(file: &SourceFile, limits: &YamlLimits) -> Result<Vec<Node>, Report> {
    let mut report = Report::new();
    let documents = parse_into(file, limits, DuplicateKeys::Refused, &mut report);
    match documents {
        Some(documents) if !report.has_errors() => Ok(documents),
        _ => Err(report),
    }
}

/// Like [`parse`], but still returns the documents after errors that leave their structure clear.
pub fn parse_into(
    file: &SourceFile,
    limits: &YamlLimits,
    repeats: DuplicateKeys,
    report: &mut Report,
) -> Option<Vec<Node>> {
    let options = granit_parser::options! {
        emit_comments: false,
        flow_nesting_limit: limits.depth,
        block_nesting_limit: limits.depth,
        // As Helm reads its values.
        block_scalar_eof_without_line_feed: true,
    };
    let mut builder = TreeBuilder {
        file,
        limits,
        repeats,
        report,
        open: Vec::new(),
        anchors: HashMap::new(),
        documents: Vec::new(),
        nodes: 0,
        alias_bytes: 0,
    };
    for Range { start, end } in streams(file.text()) {
        for event in Parser::new_from_str_with_options(&file.text()[start..end], options.clone()) {
            match event {
                Ok((event, span)) => {
                    let range = span.byte_range().unwrap_or_default();
                    builder.handle_event(event, Span { start: start + range.start, end: start + range.end })?;
                }
                Err(error) => return builder.syntax_error(&error, start),
            }
        }
    }
    Some(builder.documents)
}

/// The whole text, or each of the JSON objects that `jq` and kubectl write with no `---` between them.
fn streams(text: &str) -> impl Iterator<Item = Range<usize>> {
    let from = |start: usize| {
        let mut values = serde_json::Deserializer::from_str(&text[start..]).into_iter::<IgnoredAny>();
        let is_object = is_json(&text[start..]) && matches!(values.next(), Some(Ok(_)));
        let end = start + values.byte_offset();
        start..if is_object && is_json(&text[end..]) { end } else { text.len() }
    };
    std::iter::successors(Some(from(0)), move |last| (last.end < text.len()).then(|| from(last.end)))
}

fn starts_comment(text: &str) -> bool {
    text.starts_with("//") || text.starts_with("/*")
}

fn is_json(text: &str) -> bool {
    text.trim_ascii_start().starts_with('{')
}

/// The size of a node with its aliases expanded. Aliases share memory here, but not in the callers.
#[derive(Clone, Copy, Default)]
struct ExpandedSize {
    nodes: usize,
    bytes: usize,
    depth: usize,
}

/// A list or mapping that has not ended yet. A mapping's children are its keys and values in turn.
struct OpenCollection {
    start: usize,
    anchor: usize,
    children: Vec<Node>,
    size: ExpandedSize,
}

/// Builds the tree. Its methods return `None` once reading cannot continue.
struct TreeBuilder<'a> {
    file: &'a SourceFile,
    limits: &'a YamlLimits,
    repeats: DuplicateKeys,
    report: &'a mut Report,
    open: Vec<OpenCollection>,
    anchors: HashMap<usize, (Value, ExpandedSize)>,
    documents: Vec<Node>,
    nodes: usize,
    alias_bytes: usize,
}

impl TreeBuilder<'_> {
    fn handle_event(&mut self, event: Event<'_>, span: Span) -> Option<()> {
        match event {
            Event::Scalar { value, style, anchor_id, tag, .. } => {
                let plain = self.is_plain(tag.as_deref(), matches!(style, ScalarStyle::Plain { .. }), span);
                let size = ExpandedSize { nodes: 1, bytes: value.len(), depth: 0 };
                self.count_against_limits(size, span)?;
                let text = if matches!(style, ScalarStyle::Plain { implicit: true, .. }) { "" } else { &value };
                self.add(Node { span, value: Value::Scalar { text: text.into(), plain } }, size, anchor_id);
            }
            Event::SequenceStart { anchor_id, tag, .. } | Event::MappingStart { anchor_id, tag, .. } => {
                self.is_plain(tag.as_deref(), false, span);
                let size = ExpandedSize { nodes: 1, bytes: 0, depth: 1 };
                self.count_against_limits(size, span)?;
                self.open.push(OpenCollection { start: span.start, anchor: anchor_id, children: Vec::new(), size });
            }
            Event::SequenceEnd { .. } => self.close(span, |_, children| Value::Sequence(children.into()))?,
            Event::MappingEnd { .. } => self.close(span, Self::mapping)?,
            Event::Alias { anchor_id, .. } => {
                let Some((value, size)) = self.anchors.get(&anchor_id).cloned() else {
                    return self.stop("this alias is inside the value that it stands for", span, "remove the cycle");
                };
                self.alias_bytes += size.bytes;
                self.count_against_limits(size, span)?;
                self.add(Node { span, value }, size, 0);
            }
            _ => {}
        }
        (!self.report.is_full()).then_some(())
    }

    fn is_plain(&mut self, tag: Option<&Tag>, unquoted: bool, span: Span) -> bool {
        let Some(tag) = tag else { return unquoted };
        match tag.suffix_in_namespace("tag:yaml.org,2002:").as_deref() {
            Some("int" | "float" | "bool" | "null" | "merge") => true,
            Some("str" | "timestamp" | "map" | "seq") => false,
            _ if tag.original() == "!" => false,
            _ => {
                // The error does not quote the tag, since it may be an unquoted password.
                let fix = "remove the tag, or quote a value that starts with `!`";
                self.error("this value has a YAML tag that is not supported", span, fix);
                false
            }
        }
    }

    fn count_against_limits(&mut self, size: ExpandedSize, span: Span) -> Option<()> {
        self.nodes += size.nodes;
        let message = if self.open.len() + size.depth > self.limits.depth {
            return self.too_deep(span);
        } else if self.nodes > self.limits.nodes {
            format!("with its aliases expanded, the file is over the limit of {} keys and values", self.limits.nodes)
        } else if self.alias_bytes > self.limits.alias_bytes {
            format!("aliases repeat more text than the limit of {}", format_size(self.limits.alias_bytes))
        } else {
            return Some(());
        };
        self.stop(message, span, "use fewer aliases, or move parts to other files")
    }

    fn add(&mut self, node: Node, size: ExpandedSize, anchor: usize) {
        if anchor != 0 {
            self.anchors.insert(anchor, (node.value.clone(), size));
        }
        if let Some(parent) = self.open.last_mut() {
            parent.children.push(node);
            parent.size.nodes += size.nodes;
            parent.size.bytes += size.bytes;
            parent.size.depth = parent.size.depth.max(size.depth + 1);
        } else if !node.is_null() {
            self.documents.push(node);
        }
    }

    fn close(&mut self, end: Span, build: fn(&mut Self, Vec<Node>) -> Value) -> Option<()> {
        let OpenCollection { start, anchor, children, size } = self.open.pop()?;
        // The parser puts a block's end where the next node starts, which may be many comments later.
        let is_block = end.start == end.end;
        let last = if is_block { children.last() } else { None };
        let span = Span { start, end: last.map_or(end.end, |last| last.span.end).max(start) };
        let value = build(self, children);
        self.add(Node { span, value }, size, anchor);
        Some(())
    }

    fn mapping(&mut self, children: Vec<Node>) -> Value {
        let pairs = children.as_chunks().0;
        let second = |name| pairs.iter().filter(|[key, _]| key.as_str() == Some(name)).nth(1).map(|[key, _]| key.span);
        if self.open.is_empty()
            && let (Some(kind), Some(metadata)) = (second("kind"), second("metadata"))
        {
            let span = kind.min(metadata).min(second("apiVersion").unwrap_or(kind));
            self.error("a second object starts here, in the same document", span, "put a line with `---` above it");
            return Value::Scalar { text: "".into(), plain: true };
        }
        let mut entries: Vec<MappingEntry> = Vec::with_capacity(pairs.len());
        let mut seen = HashMap::with_capacity(pairs.len());
        let mut merges = Vec::new();
        for [key, value] in pairs {
            if self.report.is_full() {
                break;
            }
            let Value::Scalar { text, plain } = &key.value else {
                self.error("a list or a mapping cannot be a key", key.span, TEMPLATE_FIX);
                continue;
            };
            if *plain && &**text == "<<" {
                merges.extend(value.as_sequence().unwrap_or(std::slice::from_ref(value)));
            } else if !*plain || self.check_plain_key(text, key.span) {
                let entry =
                    MappingEntry { key: text.clone(), key_span: key.span, value: value.clone(), plain_key: *plain };
                let position = *seen.entry(&**text).or_insert(entries.len());
                match entries.get_mut(position) {
                    Some(first) => self.duplicate_key(first, entry),
                    None => entries.push(entry),
                }
            }
        }
        if !merges.is_empty() {
            self.merge(&mut entries, &merges);
        }
        Value::Mapping(entries.into())
    }

    /// Refuses a key that starts with an unusual space or a JSON comment, which YAML would read as part of the key.
    fn check_plain_key(&mut self, text: &str, span: Span) -> bool {
        let first = text.trim_start_matches('-').chars().next();
        if let Some(space) = first.filter(|c| is_invisible(*c) || (c.is_whitespace() && !c.is_ascii())) {
            let fix = "use plain spaces; text copied from a web page often has other blanks";
            self.error(format!("this key starts with the blank U+{:04X}", u32::from(space)), span, fix);
        } else if starts_comment(text) && text.contains('"') {
            self.error("this comment would be read as part of a key", span, COMMENT_FIX);
        } else {
            return true;
        }
        false
    }

    fn duplicate_key(&mut self, first: &mut MappingEntry, again: MappingEntry) {
        let is_wrong = self.repeats == DuplicateKeys::Refused || first.value.to_json() != again.value.to_json();
        let message = format!("duplicate key: {} is given twice", quoted(&again.key));
        let finding = match self.repeats {
            _ if !is_wrong => None,
            // Warnings must not fill the report, which would end the reading.
            DuplicateKeys::LastWins if self.report.findings.len() >= Report::MAX_SHOWN => None,
            DuplicateKeys::LastWins => Some(self.report.warning(message + ", and the last value counts")),
            DuplicateKeys::Refused | DuplicateKeys::AllowedIfEqual => Some(self.report.error(message)),
        };
        if let Some(finding) = finding {
            finding.label(self.file, again.key_span, "again here").label(self.file, first.key_span, "first here");
            finding.fix("remove one, or join the two");
        }
        *first = again;
    }

    /// A mapping's own keys win, then those of earlier sources.
    fn merge(&mut self, entries: &mut Vec<MappingEntry>, sources: &[&Node]) {
        let mut taken: HashSet<Arc<str>> = entries.iter().map(|entry| entry.key.clone()).collect();
        for source in sources {
            match source.as_mapping() {
                Some(more) => entries.extend(more.iter().filter(|entry| taken.insert(entry.key.clone())).cloned()),
                None => self.error("`<<` can merge only mappings", source.span, "write `<<: *name` for a mapping"),
            }
        }
    }

    fn syntax_error<T>(&mut self, error: &ScanError, offset: usize) -> Option<T> {
        let text = self.file.text();
        let start = text.floor_char_boundary(offset + error.marker().byte_offset().unwrap_or(0));
        let span = Span { start, end: text.ceil_char_boundary(start + 1) };
        let line_start = text[..start].rfind('\n').map_or(0, |newline| newline + 1);
        let mut indent = text[line_start..].char_indices().take_while(|(_, c)| c.is_whitespace() && *c != '\n');
        let is_json = is_json(text);
        if let Some((offset, space)) = indent.find(|(_, c)| *c != ' ' && !is_json) {
            let what = if space == '\t' { "a tab".to_owned() } else { format!("U+{:04X}", u32::from(space)) };
            let span = Span { start: line_start + offset, end: line_start + offset + space.len_utf8() };
            return self.stop(format!("this line is indented with {what}"), span, "indent with plain spaces only");
        }
        // A key that lacks its `: ` is only noticed on the next line.
        let lines = [text[..line_start].lines().rfind(|line| !line.is_empty()), text[line_start..].lines().next()];
        let nearby = |holds: fn(&str) -> bool| lines.iter().flatten().any(|line| holds(line.trim_ascii()));
        // An indented `---` at the top is read as text, and the error shows only some lines later.
        let starts_indented =
            text.trim_start_matches('\n').starts_with(' ') && text.trim_ascii_start().starts_with("---");
        let fix = match error.kind() {
            ErrorKind::RecursionLimitExceeded => return self.too_deep(span),
            ErrorKind::UnknownAnchor => "define the anchor (`&name`) above, or quote a value that starts with `*`",
            _ if nearby(|line| line.contains(|c: char| c.is_whitespace() && !c.is_ascii())) => {
                "replace the no-break space on this line or just above with a plain space"
            }
            _ if nearby(starts_comment) => COMMENT_FIX,
            _ if nearby(|line| line.contains("{{")) => TEMPLATE_FIX,
            _ if nearby(|line| line.starts_with(['–', '—', '•'])) => {
                "start each item of a list with a plain `- `"
            }
            _ if nearby(|line| line == "---") || starts_indented => {
                "`---` between documents must not be indented, or inside brackets"
            }
            ErrorKind::UnknownQuotedScalarEscape | ErrorKind::InvalidQuotedScalarHexEscape => {
                "between double quotes, write each backslash twice; or use single quotes"
            }
            _ => "check the indentation, brackets and quotes here and just above; quote text that holds `: ` or ` #`",
        };
        self.stop(format!("not valid YAML: {}", error.info()), span, fix)
    }

    fn too_deep<T>(&mut self, span: Span) -> Option<T> {
        let message = format!("lists and mappings are nested deeper than the limit of {}", self.limits.depth);
        self.stop(message, span, "look for brackets that are never closed")
    }

    fn error(&mut self, message: impl Into<String>, span: Span, fix: &str) {
        self.report.error(message).label(self.file, span, "").fix(fix);
    }

    fn stop<T>(&mut self, message: impl Into<String>, span: Span, fix: &str) -> Option<T> {
        self.error(message, span, fix);
        None
    }
}
