//! A cursor over the YAML tree, which reports each error and continues.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::str::FromStr;

use super::unknown::{Advice, Section, without_indices};
use crate::spans::path_and_parents;
use crate::syntax::{self, InvalidValue, quoted};
use crate::yaml::{self, MappingEntry, Node, Value};
use crate::{Report, Span, Spans, SpecContext, helm_values};

const MAX_LIST_LENGTH: usize = 5000;
/// Keys are limited in length, because the path of each value under a key repeats that key.
const MAX_KEY_LENGTH: usize = 1024;

/// The paths of the fields that could not be read. They hold placeholders, about which no further errors are reported.
#[derive(Default)]
pub(crate) struct InvalidFields(HashSet<String>);

impl InvalidFields {
    pub fn covers(&self, path: &str) -> bool {
        path_and_parents(path).any(|path| self.0.contains(path))
    }
}

pub(crate) struct ReadState {
    pub report: Report,
    pub spans: Spans,
    pub invalid_fields: InvalidFields,
}

pub(crate) struct Reader<'a> {
    context: &'a SpecContext,
    state: RefCell<ReadState>,
}

impl<'a> Reader<'a> {
    pub fn new(spans: Spans, context: &'a SpecContext, report: Report) -> Self {
        Self { context, state: RefCell::new(ReadState { report, spans, invalid_fields: InvalidFields::default() }) }
    }

    pub fn root(&'a self, document: &'a Node) -> Field<'a> {
        Field { reader: self, path: String::new(), written: Some(document) }
    }

    pub fn finish(self) -> ReadState {
        self.state.into_inner()
    }
}

/// One field of the spec, which the file may have left out. Its methods return `None` if it is absent or invalid.
pub(crate) struct Field<'a> {
    reader: &'a Reader<'a>,
    path: String,
    written: Option<&'a Node>,
}

impl<'a> Field<'a> {
    pub fn context(&self) -> &'a SpecContext {
        self.reader.context
    }

    /// The directory that a relative path in this field starts from, which is that of the file that set it.
    pub fn directory(&self) -> PathBuf {
        let span = self.written.map(|node| node.span).unwrap_or_default();
        self.reader.state.borrow().spans.layer(span).directory.clone()
    }

    /// The field's value. Null counts as absent.
    pub fn node(&self) -> Option<&'a Node> {
        self.written.filter(|node| !node.is_null())
    }

    /// Whether the key is there with no value.
    pub fn is_blank(&self) -> bool {
        self.written.is_some_and(Node::is_null)
    }

    fn path_to(&self, key: &str) -> String {
        if self.path.is_empty() { key.to_owned() } else { format!("{}.{key}", self.path) }
    }

    fn child(&self, path: String, written: Option<(Span, &'a Node)>) -> Self {
        if let Some((span, _)) = written {
            self.reader.state.borrow_mut().spans.insert(path.clone(), span);
        }
        Self { reader: self.reader, path, written: written.map(|(_, node)| node) }
    }

    fn entry(&self, entry: &'a MappingEntry) -> Self {
        let span = if entry.value.as_str().is_some() { entry.value.span } else { entry.key_span };
        self.child(self.path_to(&entry.key), Some((span, &entry.value)))
    }

    fn mark_path_invalid(&self, path: String) {
        self.reader.state.borrow_mut().invalid_fields.0.insert(path);
    }

    fn error_at(&self, span: Option<Span>, message: String, fix: String) {
        let ReadState { report, spans, .. } = &mut *self.reader.state.borrow_mut();
        if report.is_full() {
            return;
        }
        let own = self.written.map(|node| spans.locate(node.span));
        let location = span.map(|span| spans.locate(span)).or_else(|| spans.nearest(&self.path)).or(own);
        let finding = report.error(message).fix(fix);
        if let Some((file, span)) = location {
            finding.label(file, span, "");
        }
    }

    /// Reports the field as invalid, unless it or a parent already is.
    pub fn refuse<T>(&self, cause: impl std::fmt::Display, fix: impl Into<String>) -> Option<T> {
        if !self.reader.state.borrow().invalid_fields.covers(&self.path) {
            self.error_at(None, format!("{}: {cause}", self.path.escape_debug()), fix.into());
            self.mark_invalid();
        }
        None
    }

    /// Marks the field as invalid without a report, for an error that was reported inside it.
    pub fn mark_invalid(&self) {
        self.mark_path_invalid(self.path.clone());
    }

    /// The same field, as if the file had left it out.
    pub fn as_absent(&self) -> Self {
        self.child(self.path.clone(), None)
    }

    pub fn warn(&self, cause: &str, fix: &str) {
        let ReadState { report, spans, .. } = &mut *self.reader.state.borrow_mut();
        report.warning(format!("{}: {cause}", self.path)).field(spans, &self.path, "").fix(fix);
    }

    fn wrong_type<T>(&self, node: &Node, wanted: &str, fix: &str) -> Option<T> {
        let found = match &node.value {
            Value::Scalar { text, .. } => quoted(text),
            Value::Sequence(_) => "a list".to_owned(),
            Value::Mapping(_) => "a mapping".to_owned(),
        };
        self.refuse(format_args!("expected {wanted}, found {found}"), fix)
    }

    /// Parses a scalar exactly as it was written, so that `1.30`, `no` and `null` are all text.
    pub fn parse_verbatim<T>(&self, parse: impl FnOnce(&str) -> Result<T, InvalidValue>) -> Option<T> {
        let node = self.written?;
        match &node.value {
            Value::Scalar { text, plain } => {
                if *plain && let Err(invalid) = syntax::reject_pasted_characters(text) {
                    return self.refuse(invalid.cause, invalid.fix);
                }
                match parse(text) {
                    Ok(value) => Some(value),
                    Err(invalid) => self.refuse(invalid.cause, invalid.fix),
                }
            }
            _ => self.wrong_type(node, "a single value", "give one value, in quotes if it holds brackets or `: `"),
        }
    }

    /// Parses a scalar, without the whitespace around it.
    pub fn parse_with<T>(&self, parse: impl FnOnce(&str) -> Result<T, InvalidValue>) -> Option<T> {
        self.node()?;
        self.parse_verbatim(|text| parse(text.trim()))
    }

    pub fn parse<T: FromStr<Err = InvalidValue>>(&self) -> Option<T> {
        self.parse_with(str::parse)
    }

    pub fn text(&self) -> Option<String> {
        self.parse_with(syntax::line)
    }

    /// A path on this machine, made absolute.
    pub fn path(&self) -> Option<PathBuf> {
        self.parse_with(|text| self.context().path(text, &self.directory()))
    }

    pub fn boolean(&self) -> Option<bool> {
        self.parse_with(|text| {
            yaml::boolean(&text.to_ascii_lowercase())
                .ok_or_else(|| InvalidValue::new(text, "is neither true nor false", "write `true` or `false`"))
        })
    }

    pub fn number(&self, min: u32, max: u32) -> Option<u32> {
        self.parse_with(|text| {
            let fix = || format!("write a whole number from {min} to {max}");
            match without_zero_fraction(text).replace('_', "").parse() {
                Ok(_) if without_zero_fraction(text).len() > 1 && text.starts_with('0') => {
                    Err(InvalidValue::new(text, "starts with a zero, so it may be meant as octal", "remove the zero"))
                }
                Ok(number) if (min..=max).contains(&number) => Ok(number),
                Ok(_) => Err(InvalidValue::new(text, "is out of range", fix())),
                Err(_) => Err(InvalidValue::new(text, "is not a number that fits here", fix())),
            }
        })
    }

    pub fn port(&self) -> Option<u16> {
        self.parse_with(|text| syntax::port(without_zero_fraction(text)))
    }

    /// Like [`Self::parse_with`], for a URL. A URL that holds a password is refused without showing its line.
    pub fn url(&self, parse: impl FnOnce(&str) -> Result<String, InvalidValue>) -> Option<String> {
        let node = self.node()?;
        if !node.as_str().is_some_and(|text| text.contains('@')) {
            return self.parse_with(parse);
        }
        self.mark_invalid();
        let ReadState { report, spans, .. } = &mut *self.reader.state.borrow_mut();
        let (file, span) = spans.locate(node.span);
        let location = format!("{}:{}", file.name(), file.line(span));
        report
            .error(format!("{}: the address at {location} holds a user name or password", self.path))
            .fix("remove it, since specs are shown and stored; a registry's login goes in its `credentialsFile`");
        None
    }

    /// Reads a list. A single value counts as a list of one. `read` returns `None` for an item that it has refused.
    pub fn list<T>(&self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        self.list_up_to(MAX_LIST_LENGTH, read)
    }

    pub fn list_up_to<T>(&self, max: usize, mut read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        let node = self.node()?;
        let nodes = node.as_sequence().unwrap_or(std::slice::from_ref(node));
        if nodes.len() > max {
            return self.refuse(format_args!("the list is over the limit of {max} items"), "shorten it");
        }
        let mut items = Vec::new();
        for (index, node) in nodes.iter().enumerate() {
            let item = self.child(format!("{}[{index}]", self.path), Some((node.span, node)));
            if item.is_blank() {
                item.refuse::<()>("this list item is empty", "fill it in, or remove its `-`");
            }
            items.extend(read(item));
        }
        if items.len() < nodes.len() {
            self.mark_invalid();
        }
        Some(items)
    }

    pub fn entries(&self) -> &'a [MappingEntry] {
        let fix = "write `key: value` lines, indented under it, with a space after each colon";
        let entries =
            self.node().and_then(|node| node.as_mapping().or_else(|| self.wrong_type(node, "a mapping", fix)));
        entries.unwrap_or_default()
    }

    /// Reads a chart's values, which may have any keys.
    pub fn helm_values(&self) -> serde_json::Map<String, serde_json::Value> {
        let entries = self.entries();
        let spans = &mut self.reader.state.borrow_mut().spans;
        if let Some(node) = self.node() {
            spans.insert_tree(self.path.clone(), node.clone());
        }
        helm_values::read(entries, &|span| spans.layer(span).directory.clone())
    }

    /// A mapping whose keys the user chooses.
    pub fn map<T>(
        &self,
        parse_key: impl Fn(&str) -> Result<String, InvalidValue>,
        mut read: impl FnMut(Self) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let mut map = BTreeMap::new();
        for entry in self.entries() {
            let refuse = |cause, fix| self.error_at(Some(entry.key_span), format!("{}: {cause}", self.path), fix);
            if entry.key.len() > MAX_KEY_LENGTH {
                refuse(format!("a key is over the limit of {MAX_KEY_LENGTH} bytes"), "shorten it".to_owned());
                continue;
            }
            match (parse_key(&entry.key), read(self.entry(entry))) {
                (Err(invalid), _) => refuse(invalid.cause, invalid.fix),
                (Ok(key), _) if map.contains_key(&key) => {
                    refuse(format!("{} is given twice, in two spellings", quoted(&key)), "remove one".to_owned());
                }
                (Ok(key), Some(value)) => {
                    map.insert(key, value);
                }
                (Ok(_), None) => {}
            }
        }
        map
    }

    /// Reads a mapping of the fields that `read` asks for, and refuses any other. An absent mapping reads as empty.
    pub fn object<T>(&self, read: impl FnOnce(&mut Fields<'_, 'a>) -> T) -> T {
        self.object_or_scalar(None, read)
    }

    /// Like [`Self::object`], but a scalar is shorthand for a mapping with only the field `shorthand_key`.
    pub fn object_or_scalar<T>(
        &self,
        shorthand_key: Option<&'static str>,
        read: impl FnOnce(&mut Fields<'_, 'a>) -> T,
    ) -> T {
        let is_scalar = self.node().and_then(Node::as_str).is_some();
        let shorthand_key = if is_scalar { shorthand_key } else { None };
        let entries = if shorthand_key.is_some() { &[] } else { self.entries() };
        let mut object = Fields { field: self, entries, shorthand_key, known: Vec::new(), missing: Vec::new() };
        let value = read(&mut object);
        object.finish();
        value
    }
}

/// Strips the `.0` that tools write if they keep every number as a float. `3.000` is left alone, as it may mean 3000.
fn without_zero_fraction(number: &str) -> &str {
    number.strip_suffix(".0").unwrap_or(number)
}

pub(crate) struct Fields<'f, 'a> {
    field: &'f Field<'a>,
    entries: &'a [MappingEntry],
    shorthand_key: Option<&'static str>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, &'static str)>,
}

impl<'a> Fields<'_, 'a> {
    pub fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known.push(key);
        match self.entries.iter().find(|entry| &*entry.key == key) {
            Some(entry) => self.field.entry(entry),
            None => {
                let scalar = if self.shorthand_key == Some(key) { self.field.node() } else { None };
                self.field.child(self.field.path_to(key), scalar.map(|node| (node.span, node)))
            }
        }
    }

    /// Returns a field that must be present. `example` is a value to suggest if it is not.
    pub fn required(&mut self, key: &'static str, example: &'static str) -> Field<'a> {
        let field = self.get(key);
        if field.node().is_none() {
            self.missing.push((key, example));
        }
        field
    }

    fn finish(self) {
        let field = self.field;
        let section = Section { path: without_indices(&field.path), known: &self.known, entries: self.entries };
        let location = if field.path.is_empty() { "the spec".to_owned() } else { format!("`{}`", field.path) };
        for entry in self.entries.iter().filter(|entry| !self.known.contains(&&*entry.key)) {
            if field.reader.state.borrow().report.is_full() {
                break;
            }
            // `x-` keys hold YAML anchors, as in Compose files, and `$schema` tells an editor where the schema is.
            if field.path.is_empty() && (entry.key.starts_with("x-") || &*entry.key == "$schema") {
                continue;
            }
            let message = format!("unknown field {} in {location}", quoted(&entry.key));
            let Advice { fix, intended } = section.advise(entry);
            field.error_at(Some(entry.key_span), message, fix);
            // The intended field now holds its default, about which no errors should be reported.
            if let Some(intended) =
                intended.filter(|intended| self.entries.iter().all(|entry| &*entry.key != *intended))
            {
                field.mark_path_invalid(field.path_to(intended));
            }
        }
        for (key, example) in self.missing {
            let path = field.path_to(key);
            if !field.reader.state.borrow().invalid_fields.covers(&path) {
                field.error_at(
                    None,
                    format!("{location} has no `{key}`"),
                    format!("add it, such as `{key}: {example}`"),
                );
                field.mark_path_invalid(path);
            }
        }
    }
}
