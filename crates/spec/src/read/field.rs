//! A cursor over the YAML tree that reports what is wrong and carries on.

use std::cell::RefCell;
use std::collections::{BTreeMap, HashSet};
use std::path::PathBuf;
use std::str::FromStr;

use super::unknown::{Advice, Section, without_indices};
use crate::spans::path_and_parents;
use crate::syntax::{self, Invalid, quoted};
use crate::yaml::{self, Entry, Node, Value};
use crate::{Context, Report, Span, Spans, helm_values};

const LONGEST_LIST: usize = 5000;
/// Each value under a key has that key in its path.
const LONGEST_KEY: usize = 1024;

/// The fields that could not be read. They hold stand-ins, about which nothing more should be said.
#[derive(Default)]
pub(crate) struct Unread(HashSet<String>);

impl Unread {
    pub fn covers(&self, path: &str) -> bool {
        path_and_parents(path).any(|path| self.0.contains(path))
    }
}

pub(crate) struct Outcome {
    pub report: Report,
    pub spans: Spans,
    pub unread: Unread,
}

pub(crate) struct Reader<'a> {
    context: &'a Context,
    outcome: RefCell<Outcome>,
}

impl<'a> Reader<'a> {
    pub fn new(spans: Spans, context: &'a Context, report: Report) -> Self {
        Self { context, outcome: RefCell::new(Outcome { report, spans, unread: Unread::default() }) }
    }

    pub fn root(&'a self, document: &'a Node) -> Field<'a> {
        Field { reader: self, path: String::new(), written: Some(document) }
    }

    pub fn finish(self) -> Outcome {
        self.outcome.into_inner()
    }
}

/// One place in the spec, which the file may have left out. Its readers give `None` if it is left out or wrong.
pub(crate) struct Field<'a> {
    reader: &'a Reader<'a>,
    path: String,
    written: Option<&'a Node>,
}

impl<'a> Field<'a> {
    pub fn context(&self) -> &'a Context {
        self.reader.context
    }

    /// Where a relative path in this field starts from: the folder of the file that set it.
    pub fn folder(&self) -> PathBuf {
        let span = self.written.map(|node| node.span).unwrap_or_default();
        self.reader.outcome.borrow().spans.layer(span).folder.clone()
    }

    /// The value; null counts as left out.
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
            self.reader.outcome.borrow_mut().spans.insert(path.clone(), span);
        }
        Self { reader: self.reader, path, written: written.map(|(_, node)| node) }
    }

    fn entry(&self, entry: &'a Entry) -> Self {
        let span = if entry.value.as_str().is_some() { entry.value.span } else { entry.key_span };
        self.child(self.path_to(&entry.key), Some((span, &entry.value)))
    }

    fn mark_unread(&self, path: String) {
        self.reader.outcome.borrow_mut().unread.0.insert(path);
    }

    fn error_at(&self, span: Option<Span>, message: String, fix: String) {
        let Outcome { report, spans, .. } = &mut *self.reader.outcome.borrow_mut();
        if report.is_full() {
            return;
        }
        let own = self.written.map(|node| spans.locate(node.span));
        let place = span.map(|span| spans.locate(span)).or_else(|| spans.nearest(&self.path)).or(own);
        let finding = report.error(message).fix(fix);
        if let Some((file, span)) = place {
            finding.label(file, span, "");
        }
    }

    /// Reports the field as wrong, unless it or a parent already is.
    pub fn refuse<T>(&self, cause: impl std::fmt::Display, fix: impl Into<String>) -> Option<T> {
        if !self.reader.outcome.borrow().unread.covers(&self.path) {
            self.error_at(None, format!("{}: {cause}", self.path.escape_debug()), fix.into());
            self.give_up();
        }
        None
    }

    /// Marks the field as unread, for a fault that was reported inside it.
    pub fn give_up(&self) {
        self.mark_unread(self.path.clone());
    }

    /// The same place, as if the file had left it out.
    pub fn left_out(&self) -> Self {
        self.child(self.path.clone(), None)
    }

    pub fn warn(&self, cause: &str, fix: &str) {
        let Outcome { report, spans, .. } = &mut *self.reader.outcome.borrow_mut();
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

    /// A scalar exactly as written, so that `1.30`, `no` and `null` are all text.
    pub fn exact<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Option<T> {
        let node = self.written?;
        match &node.value {
            Value::Scalar { text, plain } => {
                let parsed = if *plain { syntax::typed(text) } else { Ok(()) }.and_then(|()| parse(text));
                parsed.map_or_else(|bad| self.refuse(bad.cause, bad.fix), Some)
            }
            _ => self.wrong_type(node, "a single value", "give one value, in quotes if it holds brackets or `: `"),
        }
    }

    /// A scalar without the blanks around it.
    pub fn with<T>(&self, parse: impl FnOnce(&str) -> Result<T, Invalid>) -> Option<T> {
        self.node()?;
        self.exact(|text| parse(text.trim()))
    }

    pub fn parse<T: FromStr<Err = Invalid>>(&self) -> Option<T> {
        self.with(str::parse)
    }

    pub fn text(&self) -> Option<String> {
        self.with(syntax::line)
    }

    /// A path on this machine, made absolute.
    pub fn path(&self) -> Option<PathBuf> {
        self.with(|text| self.context().path(text, &self.folder()))
    }

    pub fn switch(&self) -> Option<bool> {
        self.with(|text| {
            yaml::boolean(&text.to_ascii_lowercase())
                .ok_or_else(|| Invalid::new(text, "is neither true nor false", "write `true` or `false`"))
        })
    }

    pub fn number(&self, least: u32, most: u32) -> Option<u32> {
        self.with(|text| {
            let fix = || format!("write a whole number from {least} to {most}");
            match whole(text).replace('_', "").parse() {
                Ok(_) if whole(text).len() > 1 && text.starts_with('0') => {
                    Err(Invalid::new(text, "starts with a zero, so it may be meant as octal", "remove the zero"))
                }
                Ok(number) if (least..=most).contains(&number) => Ok(number),
                Ok(_) => Err(Invalid::new(text, "is out of range", fix())),
                Err(_) => Err(Invalid::new(text, "is not a number that fits here", fix())),
            }
        })
    }

    pub fn port(&self) -> Option<u16> {
        self.with(|text| syntax::port(whole(text)))
    }

    /// Like [`Self::with`] for an address. One that holds a password is refused without showing its line.
    pub fn url(&self, parse: impl FnOnce(&str) -> Result<String, Invalid>) -> Option<String> {
        let node = self.node()?;
        if !node.as_str().is_some_and(|text| text.contains('@')) {
            return self.with(parse);
        }
        self.give_up();
        let Outcome { report, spans, .. } = &mut *self.reader.outcome.borrow_mut();
        let (file, span) = spans.locate(node.span);
        let place = format!("{}:{}", file.name(), file.line(span));
        report
            .error(format!("{}: the address at {place} holds a user name or password", self.path))
            .fix("remove it, since specs are shown and stored; a registry's login goes in its `credentialsFile`");
        None
    }

    /// A list, where one value stands for a list of one. `read` gives `None` for an item that it refused.
    pub fn list<T>(&self, read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        self.list_up_to(LONGEST_LIST, read)
    }

    pub fn list_up_to<T>(&self, most: usize, mut read: impl FnMut(Self) -> Option<T>) -> Option<Vec<T>> {
        let node = self.node()?;
        let nodes = node.as_sequence().unwrap_or(std::slice::from_ref(node));
        if nodes.len() > most {
            return self.refuse(format_args!("the list is over the limit of {most} items"), "shorten it");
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
            self.give_up();
        }
        Some(items)
    }

    pub fn entries(&self) -> &'a [Entry] {
        let fix = "write `key: value` lines, indented under it, with a space after each colon";
        let entries =
            self.node().and_then(|node| node.as_mapping().or_else(|| self.wrong_type(node, "a mapping", fix)));
        entries.unwrap_or_default()
    }

    /// A chart's values, in which any key may stand.
    pub fn helm_values(&self) -> serde_json::Map<String, serde_json::Value> {
        let entries = self.entries();
        let spans = &mut self.reader.outcome.borrow_mut().spans;
        if let Some(node) = self.node() {
            spans.insert_tree(self.path.clone(), node.clone());
        }
        helm_values::read(entries, &|span| spans.layer(span).folder.clone())
    }

    /// A mapping whose keys the user chooses.
    pub fn map<T>(
        &self,
        parse_key: impl Fn(&str) -> Result<String, Invalid>,
        mut read: impl FnMut(Self) -> Option<T>,
    ) -> BTreeMap<String, T> {
        let mut map = BTreeMap::new();
        for entry in self.entries() {
            let refuse = |cause, fix| self.error_at(Some(entry.key_span), format!("{}: {cause}", self.path), fix);
            if entry.key.len() > LONGEST_KEY {
                refuse(format!("a key is over the limit of {LONGEST_KEY} bytes"), "shorten it".to_owned());
                continue;
            }
            match (parse_key(&entry.key), read(self.entry(entry))) {
                (Err(invalid), _) => refuse(invalid.cause, invalid.fix),
                (Ok(key), _) if map.contains_key(&key) => {
                    refuse(format!("{} is given twice, in two spellings", quoted(&key)), "remove one".to_owned());
                }
                (Ok(key), value) => map.extend(value.map(|value| (key, value))),
            }
        }
        map
    }

    /// A mapping of the fields that `read` asks for; any other is refused. If left out, it reads as empty.
    pub fn object<T>(&self, read: impl FnOnce(&mut Object<'_, 'a>) -> T) -> T {
        self.object_or_word(None, read)
    }

    /// Like [`Self::object`], but one word stands for a mapping with only the field `short`.
    pub fn object_or_word<T>(&self, short: Option<&'static str>, read: impl FnOnce(&mut Object<'_, 'a>) -> T) -> T {
        let short = short.filter(|_| self.node().and_then(Node::as_str).is_some());
        let entries = if short.is_some() { &[] } else { self.entries() };
        let mut object = Object { field: self, entries, short, known: Vec::new(), missing: Vec::new() };
        let value = read(&mut object);
        object.finish();
        value
    }
}

/// Programs that keep every number as a float write `3.0`. Not so `3.000`, which may mean thousands.
fn whole(number: &str) -> &str {
    number.strip_suffix(".0").unwrap_or(number)
}

pub(crate) struct Object<'f, 'a> {
    field: &'f Field<'a>,
    entries: &'a [Entry],
    short: Option<&'static str>,
    known: Vec<&'static str>,
    missing: Vec<(&'static str, &'static str)>,
}

impl<'a> Object<'_, 'a> {
    pub fn get(&mut self, key: &'static str) -> Field<'a> {
        self.known.push(key);
        match self.entries.iter().find(|entry| &*entry.key == key) {
            Some(entry) => self.field.entry(entry),
            None => {
                let word = self.field.node().filter(|_| self.short == Some(key));
                self.field.child(self.field.path_to(key), word.map(|node| (node.span, node)))
            }
        }
    }

    /// A field that must be there; `example` is a value to suggest.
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
        let place = if field.path.is_empty() { "the spec".to_owned() } else { format!("`{}`", field.path) };
        for entry in self.entries.iter().filter(|entry| !self.known.contains(&&*entry.key)) {
            if field.reader.outcome.borrow().report.is_full() {
                break;
            }
            // A place for anchors, as in Compose files; and how a JSON file names its schema to an editor.
            if field.path.is_empty() && (entry.key.starts_with("x-") || &*entry.key == "$schema") {
                continue;
            }
            let message = format!("unknown field {} in {place}", quoted(&entry.key));
            let Advice { fix, meant } = section.advise(entry);
            field.error_at(Some(entry.key_span), message, fix);
            // The field that was meant holds a default, about which nothing should be said.
            if let Some(meant) = meant.filter(|meant| self.entries.iter().all(|entry| &*entry.key != *meant)) {
                field.mark_unread(field.path_to(meant));
            }
        }
        for (key, example) in self.missing {
            let path = field.path_to(key);
            if !field.reader.outcome.borrow().unread.covers(&path) {
                field.error_at(None, format!("{place} has no `{key}`"), format!("add it, such as `{key}: {example}`"));
                field.mark_unread(path);
            }
        }
    }
}
