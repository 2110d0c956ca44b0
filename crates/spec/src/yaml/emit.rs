//! Writes YAML that means the same to YAML 1.1 and 1.2 readers.

use std::fmt;

use serde::de::{MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::scalar;

/// Writes one block-style document, with fields in their own order and a final newline. Text that a reader could
/// mistake for another type (`no`, `1.30`, `0644`, `12:30`) is quoted. This fails where JSON would, such as for a map
/// whose keys are not strings.
pub fn to_string<T: Serialize + ?Sized>(value: &T) -> Result<String, serde_json::Error> {
    let tree: Tree = serde_json::from_str(&serde_json::to_string(value)?)?;
    let mut out = String::new();
    write(&mut out, &tree, 0);
    Ok(out)
}

/// Unlike `serde_json::Value`, this keeps the order of fields.
enum Tree {
    Literal(String),
    Text(String),
    List(Vec<Tree>),
    Map(Vec<(String, Tree)>),
}

/// Writes from the current column; further lines are indented by `indent`.
fn write(out: &mut String, tree: &Tree, indent: usize) {
    let margin = |out: &mut String, index: usize| out.push_str(&" ".repeat(if index == 0 { 0 } else { indent }));
    match tree {
        Tree::Literal(literal) => out.extend([literal, "\n"]),
        Tree::Text(text) if indent > 0 && fits_block(text) => {
            out.push_str(if text.ends_with('\n') { "|\n" } else { "|-\n" });
            for line in text.lines() {
                margin(out, line.len());
                out.extend([line, "\n"]);
            }
        }
        Tree::Text(text) => out.extend([&inline(text), "\n"]),
        Tree::List(items) => {
            for (index, item) in items.iter().enumerate() {
                margin(out, index);
                out.push_str("- ");
                write(out, item, indent + 2);
            }
        }
        Tree::Map(entries) => {
            for (index, (key, value)) in entries.iter().enumerate() {
                margin(out, index);
                let key = inline(key);
                // YAML looks only 1024 characters ahead for a key's colon.
                if key.len() > 1000 {
                    out.extend(["? ", &key, "\n", &" ".repeat(indent), ":"]);
                } else {
                    out.extend([&key, ":"]);
                }
                match value {
                    Tree::List(_) | Tree::Map(_) => out.extend(["\n", &" ".repeat(indent + 2)]),
                    Tree::Literal(_) | Tree::Text(_) => out.push(' '),
                }
                write(out, value, indent + 2);
            }
        }
    }
}

/// Characters that a reader would refuse, drop, or take for a line break.
fn needs_escape(c: char) -> bool {
    c.is_control() || matches!(c, '\u{2028}' | '\u{2029}' | '\u{FEFF}' | '\u{FFFE}' | '\u{FFFF}')
}

fn fits_block(text: &str) -> bool {
    text.contains('\n')
        && !text.starts_with(char::is_whitespace)
        && !text.ends_with("\n\n")
        && text.split('\n').all(|line| !line.ends_with(' ') && !line.contains(needs_escape))
}

pub(crate) fn inline(text: &str) -> String {
    let is_flag = text.strip_prefix("--").is_some_and(|name| name.starts_with(|c: char| c.is_ascii_alphabetic()));
    let is_plain = (is_flag || text.starts_with(|c: char| c.is_ascii_alphabetic() || c == '/'))
        && text.chars().all(|c| c.is_ascii_alphanumeric() || " -_./:=@+,".contains(c))
        && !text.contains(": ")
        && !text.ends_with([' ', ':'])
        && scalar::resolve(&text.to_ascii_lowercase()).is_none();
    if is_plain {
        return text.to_owned();
    }
    let mut out = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\t' => out.extend(c.escape_default()),
            c if needs_escape(c) => out.push_str(&format!("\\u{:04X}", u32::from(c))),
            c => out.push(c),
        }
    }
    out + "\""
}

impl<'de> Deserialize<'de> for Tree {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(TreeVisitor)
    }
}

struct TreeVisitor;

impl<'de> Visitor<'de> for TreeVisitor {
    type Value = Tree;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Tree, E> {
        Ok(Tree::Literal("null".to_owned()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Tree, E> {
        Ok(Tree::Literal(value.to_string()))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Tree, E> {
        Ok(Tree::Literal(value.to_string()))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Tree, E> {
        Ok(Tree::Literal(value.to_string()))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Tree, E> {
        // YAML 1.1 needs the dot; `Display` never uses an exponent.
        Ok(Tree::Literal(if value.fract() == 0.0 { format!("{value:.1}") } else { value.to_string() }))
    }

    fn visit_str<E>(self, value: &str) -> Result<Tree, E> {
        Ok(Tree::Text(value.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        let items: Vec<_> = std::iter::from_fn(|| access.next_element().transpose()).collect::<Result<_, _>>()?;
        Ok(if items.is_empty() { Tree::Literal("[]".to_owned()) } else { Tree::List(items) })
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Tree, A::Error> {
        let entries: Vec<_> = std::iter::from_fn(|| access.next_entry().transpose()).collect::<Result<_, _>>()?;
        Ok(if entries.is_empty() { Tree::Literal("{}".to_owned()) } else { Tree::Map(entries) })
    }
}
