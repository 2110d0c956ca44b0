//! Writes HCL as `tofu fmt` formats it. That aligns each run of `=`, which no HCL crate does.

use std::hash::{BuildHasher, RandomState};
use std::sync::LazyLock;

use serde::Serialize;
use serde_json::{Value, json};

/// Delimits an expression within a string. It is random, so that no text of the user's can become an expression.
static DELIMITER: LazyLock<String> = LazyLock::new(|| format!("\u{1}{:016x}\u{1}", RandomState::new().hash_one(0)));

/// Separates a name from its value until the lines are aligned. A quoted string never holds it unescaped.
const ASSIGN: char = '\t';

/// Returns a string that is rendered as this Terraform expression. It can be used wherever a string can: as a
/// resource's field, or within a longer string.
pub fn raw_expression(source: impl AsRef<str>) -> String {
    format!("{0}{1}{0}", *DELIMITER, source.as_ref())
}

pub fn contains_expression(text: &str) -> bool {
    text.contains(&*DELIMITER)
}

/// A call of one of Terraform's functions, as a [`raw_expression`].
pub fn function_call(function: &str, arguments: &[Value]) -> String {
    raw_expression(format!("{function}({})", Vec::from_iter(arguments.iter().map(render_value)).join(", ")))
}

/// Turns any name into one that Terraform accepts for a resource.
pub fn label(name: &str) -> String {
    let words = Vec::from_iter(name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|word| !word.is_empty()));
    let start = if name.starts_with(|c: char| c.is_ascii_alphabetic()) { "" } else { "_" };
    format!("{start}{}", words.join("_"))
}

fn escape(text: &str) -> String {
    let mut output = String::new();
    let mut rest = text.chars().peekable();
    while let Some(character) = rest.next() {
        match (character, rest.peek()) {
            ('$' | '%', Some('{')) => output.extend([character, character]),
            // Before another `$` or `%`, or before an expression, the character would be read as an escape.
            ('$' | '%', None | Some('$' | '%')) => output += &format!("\\u{:04x}", u32::from(character)),
            ('"' | '\\', _) => output.extend(['\\', character]),
            ('\n', _) => output += "\\n",
            _ if character.is_control() => output += &format!("\\u{:04x}", u32::from(character)),
            _ => output.push(character),
        }
    }
    output
}

/// A quoted string with its expressions interpolated, or the bare expression if there is nothing else.
fn render_string(text: &str) -> String {
    match Vec::from_iter(text.split(&*DELIMITER))[..] {
        ["", only, ""] => only.to_owned(),
        ref parts => {
            // Literal text and expressions alternate.
            let render =
                |(index, part): (usize, &&str)| if index % 2 == 0 { escape(part) } else { format!("${{{part}}}") };
            format!("\"{}\"", String::from_iter(parts.iter().enumerate().map(render)))
        }
    }
}

fn render_key(name: &str) -> String {
    let is_word = name.starts_with(|c: char| c.is_ascii_alphabetic())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_word && !["for", "null", "true", "false"].contains(&name) { name.to_owned() } else { render_string(name) }
}

fn render_value(value: &Value) -> String {
    match value {
        Value::String(content) => render_string(content),
        Value::Array(items) => {
            let items = Vec::from_iter(items.iter().map(render_value));
            let line = items.join(", ");
            if line.len() > 80 || line.contains('\n') {
                format!("[\n{},\n]", items.join(",\n"))
            } else {
                format!("[{line}]")
            }
        }
        Value::Object(fields) if !fields.is_empty() => {
            let lines =
                fields.iter().map(|(name, value)| format!("{}{ASSIGN}{}\n", render_key(name), render_value(value)));
            format!("{{\n{}}}", String::from_iter(lines))
        }
        plain => plain.to_string(),
    }
}

#[must_use]
pub struct Block {
    head: String,
    /// The address by which other blocks refer to this one.
    pub(super) address: String,
    body: String,
}

impl Block {
    /// `head` is everything before the brace. It is not escaped, so it must hold no text of the user's.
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

    /// One of the block's attributes, as a [`raw_expression`].
    pub fn attribute(&self, name: &str) -> String {
        raw_expression(format!("{}.{name}", self.address))
    }

    /// Adds an argument, unless its value is null or empty.
    pub fn set(self, name: &str, value: impl Serialize) -> Self {
        let is_empty = [json!(null), json!(""), json!([]), json!({})].contains(&json!(value));
        if is_empty { self } else { self.set_even_if_empty(name, value) }
    }

    pub fn set_even_if_empty(mut self, name: &str, value: impl Serialize) -> Self {
        self.body += &format!("{name}{ASSIGN}{}\n", render_value(&json!(value)));
        self
    }

    pub fn nest(self, inner: Self) -> Self {
        self.nest_all([inner])
    }

    pub fn nest_all(mut self, blocks: impl IntoIterator<Item = Self>) -> Self {
        for inner in blocks {
            if !self.body.is_empty() {
                self.body.push('\n');
            }
            self.body += &inner.unaligned();
        }
        self
    }

    /// Has Terraform set these attributes only when it creates the resource. `why` becomes a comment in the file.
    pub fn ignore_changes(self, why: &str, attributes: &[&str]) -> Self {
        if attributes.is_empty() {
            return self;
        }
        let lifecycle = Self { body: format!("# {why}\n"), ..Self::new("lifecycle") };
        let names = Vec::from_iter(attributes.iter().map(raw_expression));
        self.nest(lifecycle.set("ignore_changes", names))
    }

    fn unaligned(&self) -> String {
        if self.body.is_empty() {
            format!("{} {{}}\n", self.head)
        } else {
            format!("{} {{\n{}}}\n", self.head, self.body)
        }
    }

    /// The block with its lines indented, and with the `=` of each run of one-line arguments aligned.
    pub(super) fn render(&self) -> String {
        let text = self.unaligned();
        let mut depth = 0_usize;
        let mut output = String::new();
        let lines = Vec::from_iter(text.lines());
        for run in lines.chunk_by(|one, next| name_width(one).is_some() && name_width(next).is_some()) {
            let width = run.iter().filter_map(|line| name_width(line)).max().unwrap_or_default();
            for line in run {
                if line.starts_with(['}', ']']) {
                    depth = depth.saturating_sub(1);
                }
                let content = match line.split_once(ASSIGN) {
                    Some((name, value)) => format!("{name:width$} = {value}"),
                    None => (*line).to_owned(),
                };
                output += format!("{}{content}", "  ".repeat(depth)).trim_end();
                output.push('\n');
                if opens_bracket(line) {
                    depth += 1;
                }
            }
        }
        output
    }
}

fn opens_bracket(line: &str) -> bool {
    line.ends_with(['{', '['])
}

/// The width of the name on a line that holds a whole argument. Other lines are not aligned.
fn name_width(line: &str) -> Option<usize> {
    if opens_bracket(line) {
        return None;
    }
    let (name, _) = line.split_once(ASSIGN)?;
    Some(name.chars().count())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_text_stays_text_beside_an_expression() {
        assert_eq!(render_string("${a} %{if} \"q\"\n\t\\"), r#""$${a} %%{if} \"q\"\n\u0009\\""#);
        assert_eq!(render_string("$${a}"), r#""\u0024$${a}""#);
        assert_eq!(render_string(&format!("cost$ {}$", raw_expression("a.b"))), r#""cost$ ${a.b}\u0024""#);
        assert_eq!(render_string(&raw_expression("a.b")), "a.b");
        assert_eq!(render_string("\u{1}a.b\u{1}"), r#""\u0001a.b\u0001""#);
    }

    #[test]
    fn runs_of_short_values_are_aligned() {
        let block = Block::resource("kind", "1st: a/b").set("a", 1).set("long_name", "x").set("none", None::<u8>);
        let block = block.set("tags", json!({"a = b": "{", "for": "x"})).nest(Block::new("inner"));
        let expected = "resource \"kind\" \"_1st_a_b\" {\n  a         = 1\n  long_name = \"x\"\n  tags = {\n    \
                        \"a = b\" = \"{\"\n    \"for\"   = \"x\"\n  }\n\n  inner {}\n}\n";
        assert_eq!(block.render(), expected);
    }
}
