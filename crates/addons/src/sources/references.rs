//! Finds `{fromEnv: NAME}` and `{fromFile: PATH}` in a chart's values, and what only looks like them.
//!
//! Nothing in here does I/O.

use keelyard_spec::helm_values::{FROM_ENV, FROM_FILE, LITERAL, SecretSource};
use serde_json::{Map, Value};

/// A place in the values that holds a reference, or something that resembles one.
#[derive(Debug, PartialEq)]
pub(super) struct ValueSite {
    /// A JSON pointer into the values.
    pub pointer: String,
    pub form: ValueForm,
}

#[derive(Debug, PartialEq)]
pub(super) enum ValueForm {
    Reference(SecretSource),
    /// A mapping with `literal: true`, which the chart gets without that key.
    Literal,
    /// A mapping with this key, which is not a reference since the key is misspelt or not alone.
    Lookalike(String),
    /// Text with `${NAME}`, for this name.
    Variable(String),
}

impl ValueSite {
    /// The place as it is shown, such as `db.users.0.password`.
    pub fn path(&self) -> String {
        let steps = self.pointer.split('/').skip(1).map(|step| step.replace("~1", "/").replace("~0", "~"));
        steps.collect::<Vec<_>>().join(".").escape_debug().to_string()
    }

    /// The key that a chart could have for a purpose of its own.
    pub fn key(&self) -> Option<&str> {
        match &self.form {
            ValueForm::Reference(SecretSource::Env(_)) => Some(FROM_ENV),
            ValueForm::Reference(SecretSource::File(_)) => Some(FROM_FILE),
            ValueForm::Lookalike(key) => Some(key),
            ValueForm::Literal | ValueForm::Variable(_) => None,
        }
    }

    /// Whether the chart's default values have the same key in the same place.
    pub fn is_declared_in(&self, defaults: &Value) -> bool {
        self.key().is_some_and(|key| defaults.pointer(&self.pointer).is_some_and(|parent| parent.get(key).is_some()))
    }
}

pub(super) fn find(values: &Map<String, Value>) -> Vec<ValueSite> {
    let mut sites = Vec::new();
    // The values as a whole cannot be one text, so they are never a reference.
    if let Some(key) = lookalike_key(values) {
        sites.push(ValueSite { pointer: String::new(), form: ValueForm::Lookalike(key) });
    }
    visit_entries(values, "", &mut sites);
    sites
}

fn visit_entries(mapping: &Map<String, Value>, pointer: &str, sites: &mut Vec<ValueSite>) {
    for (key, value) in mapping {
        visit(value, format!("{pointer}/{}", key.replace('~', "~0").replace('/', "~1")), sites);
    }
}

fn visit(value: &Value, pointer: String, sites: &mut Vec<ValueSite>) {
    match value {
        Value::String(text) => {
            if let Some(name) = variable_in(text) {
                sites.push(ValueSite { pointer, form: ValueForm::Variable(name.to_owned()) });
            }
        }
        Value::Array(items) => {
            for (index, item) in items.iter().enumerate() {
                visit(item, format!("{pointer}/{index}"), sites);
            }
        }
        Value::Object(mapping) => {
            let form = form_of(mapping);
            if !matches!(form, Some(ValueForm::Reference(_) | ValueForm::Literal)) {
                visit_entries(mapping, &pointer, sites);
            }
            if let Some(form) = form {
                sites.push(ValueSite { pointer, form });
            }
        }
        Value::Null | Value::Bool(_) | Value::Number(_) => {}
    }
}

fn form_of(mapping: &Map<String, Value>) -> Option<ValueForm> {
    if let Some(source) = SecretSource::of(mapping) {
        return Some(ValueForm::Reference(source));
    }
    let key = lookalike_key(mapping)?;
    let is_literal = mapping.len() == 2 && mapping.get(LITERAL) == Some(&Value::Bool(true));
    Some(if is_literal { ValueForm::Literal } else { ValueForm::Lookalike(key) })
}

/// A key with a boolean, a list or a mapping is plainly the chart's own.
fn lookalike_key(mapping: &Map<String, Value>) -> Option<String> {
    let is_like =
        |key: &str| [FROM_ENV, FROM_FILE].iter().any(|own| key.replace(['_', '-'], "").eq_ignore_ascii_case(own));
    let found = mapping.iter().find(|(key, value)| (value.is_string() || value.is_null()) && is_like(key));
    found.map(|(key, _)| key.clone())
}

/// The name in the first `${NAME}` or `${NAME:-default}`. `$${NAME}` is an escape for some later program.
fn variable_in(text: &str) -> Option<&str> {
    text.match_indices("${").filter(|(start, _)| !text[..*start].ends_with('$')).find_map(|(start, _)| {
        let rest = &text[start + 2..];
        let (name, after) = rest.split_at(rest.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?);
        let is_closed = ["}", ":-", ":?"].iter().any(|end| after.starts_with(end));
        (is_closed && name.starts_with(|c: char| !c.is_ascii_digit())).then_some(name)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn forms(value: Value) -> Vec<ValueForm> {
        let values = json!({"a/b": [value]});
        let sites = find(values.as_object().unwrap());
        assert!(sites.iter().all(|site| values.pointer(&site.pointer).is_some() && site.path() == "a/b.0"));
        sites.into_iter().map(|site| site.form).collect()
    }

    #[test]
    fn only_a_key_that_stands_alone_is_a_reference() {
        let file = |path: &str| Some(ValueForm::Reference(SecretSource::File(path.into())));
        let lookalike = |key: &str| Some(ValueForm::Lookalike(key.into()));
        for (value, expected) in [
            (json!({"fromEnv": "A"}), Some(ValueForm::Reference(SecretSource::Env("A".into())))),
            (json!({"fromFile": "/a"}), file("/a")),
            (json!({"fromFile": "./a", "relativeTo": "/specs"}), file("/specs/a")),
            (json!({"fromEnv": "A", "literal": true}), Some(ValueForm::Literal)),
            (json!({"fromEnv": "A", "default": "b"}), lookalike("fromEnv")),
            (json!({"from_env": "A"}), lookalike("from_env")),
            (json!({"fromFile": null}), lookalike("fromFile")),
            (json!({"fromEnv": true}), None),
            (json!({"fromEnv": ["A"]}), None),
            (json!({"envFrom": "A"}), None),
        ] {
            assert_eq!(forms(value.clone()), Vec::from_iter(expected), "{value}");
        }
    }

    #[test]
    fn a_shells_variable_is_told_from_other_dollars() {
        for text in ["${DB_1}", "postgres://app:${DB_1}@db", "${1} ${DB_1:-none}"] {
            assert_eq!(forms(json!(text)), [ValueForm::Variable("DB_1".into())], "{text}");
        }
        for text in ["$(NAME)", "$NAME", "${1}", "$${NAME}", "${env:NAME}", "${a.b}", "${", "${}", "${é}"] {
            assert_eq!(forms(json!(text)), [], "{text}");
        }
    }
}
