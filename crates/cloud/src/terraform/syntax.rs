//! HCL, laid out as `tofu fmt` wants it. That aligns each run of `=`, which no HCL crate does.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

/// Stands before and after an expression within a text. No user can know it, so no user's text becomes one.
static MARK: LazyLock<String> = LazyLock::new(|| format!("\u{1}{:016x}\u{1}", RandomState::new().hash_one(0)));

/// Between a name and its value until the lines are laid out. Within a quoted text it is escaped.
const ASSIGN: char = '\t';

/// A text that stands for this expression. It may go wherever text goes: into a resource's field, or a longer text.
pub fn live(expression: impl AsRef<str>) -> String {
    format!("{0}{1}{0}", *MARK, expression.as_ref())
}

pub fn is_live(text: &str) -> bool {
    text.contains(&*MARK)
}

/// A call of one of Terraform's functions, as [`live`] text.
pub fn call(function: &str, arguments: &[Value]) -> String {
    live(format!("{function}({})", Vec::from_iter(arguments.iter().map(expression)).join(", ")))
}

/// A name that Terraform takes for a resource.
pub fn label(name: &str) -> String {
    let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
    format!("{start}{}", words.join("_"))
}

fn escaped(text: &str) -> String {
    let (mut done, mut rest) = (String::new(), text.chars().peekable());
    while let Some(letter) = rest.next() {
        match (letter, rest.peek()) {
            ('$' | '%', Some('{')) => done.extend([letter, letter]),
            // Before another of its kind, or before an expression, it would be read as an escape.
            ('$' | '%', None | Some('$' | '%')) => done += &format!("\\u{:04x}", u32::from(letter)),
            ('"' | '\\', _) => done.extend(['\\', letter]),
            ('\n', _) => done += "\\n",
            _ if letter.is_control() => done += &format!("\\u{:04x}", u32::from(letter)),
            _ => done.push(letter),
        }
    }
    done
}

fn text(text: &str) -> String {
    match Vec::from_iter(text.split(&*MARK))[..] {
        ["", only, ""] => only.to_owned(),
        ref parts => {
            let part =
                |(place, part): (usize, &&str)| if place % 2 == 0 { escaped(part) } else { format!("${{{part}}}") };
            format!("\"{}\"", String::from_iter(parts.iter().enumerate().map(part)))
        }
    }
}

fn key(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !["for", "null", "true", "false"].contains(&name) { name.to_owned() } else { text(name) }
}

fn expression(value: &Value) -> String {
    match value {
        Value::String(content) => text(content),
        Value::Array(items) => {
            let items = Vec::from_iter(items.iter().map(expression));
            let line = items.join(", ");
            match line.len() > 80 || line.contains('\n') {
                true => format!("[\n{},\n]", items.join(",\n")),
                false => format!("[{line}]"),
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let lines = fields.iter().map(|(name, value)| format!("{}{ASSIGN}{}\n", key(name), expression(value)));
            format!("{{\n{}}}", String::from_iter(lines))
        }
        plain => plain.to_string(),
    }
}

#[must_use]
pub struct Block {
    head: String,
    /// How others refer to it.
    pub(super) address: String,
    body: String,
}

impl Block {
    /// `head` is all before the brace. It holds no text of the user's.
    pub fn new(head: impl Into<String>) -> Self {
        Self { head: head.into(), address: String::new(), body: String::new() }
    }

    pub fn resource(kind: &str, name: &str) -> Self {
        Self {
            address: format!("{kind}.{}", label(name)),
            ..Self::new(format!("resource \"{kind}\" \"{}\"", label(name)))
        }
    }

    pub fn data(kind: &str, name: &str) -> Self {
        Self {
            address: format!("data.{kind}.{}", label(name)),
            ..Self::new(format!("data \"{kind}\" \"{}\"", label(name)))
        }
    }

    /// One of its attributes, as [`live`] text.
    pub fn attribute(&self, name: &str) -> String {
        live(format!("{}.{name}", self.address))
    }

    /// Leaves out what is null or empty.
    pub fn set(self, name: &str, value: impl Serialize) -> Self {
        let is_empty = [json!(null), json!(""), json!([]), json!({})].contains(&json!(value));
        if is_empty { self } else { self.set_even_if_empty(name, value) }
    }

    pub fn set_even_if_empty(mut self, name: &str, value: impl Serialize) -> Self {
        self.body += &format!("{name}{ASSIGN}{}\n", expression(&json!(value)));
        self
    }

    pub fn nest(self, inner: Self) -> Self {
        self.nest_all([inner])
    }

    pub fn nest_all(mut self, blocks: impl IntoIterator<Item = Self>) -> Self {
        for inner in blocks {
            self.body += &format!("{}{}", if self.body.is_empty() { "" } else { "\n" }, inner.flat());
        }
        self
    }

    /// Terraform sets these when it makes the resource, and never again. `why` is a comment.
    pub fn ignoring(self, why: &str, attributes: &[&str]) -> Self {
        let lifecycle = Self { body: format!("# {why}\n"), ..Self::new("lifecycle") };
        let names = Vec::from_iter(attributes.iter().map(live));
        self.nest_all((!names.is_empty()).then(|| lifecycle.set("ignore_changes", names)))
    }

    fn flat(&self) -> String {
        if self.body.is_empty() {
            format!("{} {{}}\n", self.head)
        } else {
            format!("{} {{\n{}}}\n", self.head, self.body)
        }
    }

    pub(super) fn laid_out(&self) -> String {
        let (flat, mut depth, mut done) = (self.flat(), 0_usize, String::new());
        let opens = |line: &str| line.ends_with(['{', '[']);
        let name_width =
            |line: &str| line.split_once(ASSIGN).filter(|_| !opens(line)).map(|(name, _)| name.chars().count());
        let lines = Vec::from_iter(flat.lines());
        for run in lines.chunk_by(|one, next| name_width(one).is_some() && name_width(next).is_some()) {
            let width = run.iter().filter_map(|line| name_width(line)).max().unwrap_or_default();
            for line in run {
                depth = depth.saturating_sub(usize::from(line.starts_with(['}', ']'])));
                let content = line
                    .split_once(ASSIGN)
                    .map_or((*line).to_owned(), |(name, value)| format!("{name:width$} = {value}"));
                done += format!("{}{content}", "  ".repeat(depth)).trim_end();
                done.push('\n');
                depth += usize::from(opens(line));
            }
        }
        done
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text_beside_an_expression() {
        assert_eq!(text("${a} %{if} \"q\"\n\t\\"), r#""$${a} %%{if} \"q\"\n\u0009\\""#);
        assert_eq!(text("$${a}"), r#""\u0024$${a}""#);
        assert_eq!(text(&format!("cost$ {}$", live("a.b"))), r#""cost$ ${a.b}\u0024""#);
        assert_eq!(text(&live("a.b")), "a.b");
        assert_eq!(text("\u{1}a.b\u{1}"), r#""\u0001a.b\u0001""#);
    }

    #[test]
    fn runs_of_short_values_are_aligned() {
        let block = Block::resource("kind", "1st: a/b").set("a", 1).set("long_name", "x").set("none", None::<u8>);
        let block = block.set("tags", json!({"a = b": "{", "for": "x"})).nest(Block::new("inner"));
        let expected = "resource \"kind\" \"_1st_a_b\" {\n  a         = 1\n  long_name = \"x\"\n  tags = {\n    \
                        \"a = b\" = \"{\"\n    \"for\"   = \"x\"\n  }\n\n  inner {}\n}\n";
        assert_eq!(block.laid_out(), expected);
    }
}
