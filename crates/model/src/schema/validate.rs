//! Compares an object with its schema, as the API server does for a server-side apply.
//!
//! No message holds a value of the object, since any may be a secret.

use std::collections::HashSet;

use keelyard_spec::suggest;
use serde_json::Value;

use super::scalars::{is_base64, is_quantity};
use super::table::{ListKey, ResourceKind, SchemaTable, Type, Unique};

pub(super) const UNKNOWN_FIELD: &str = "is an unknown field";
/// More errors than this in one object say nothing new.
const MAX_ERRORS: usize = 20;
/// The fields of `metadata` that keelyard drops before it applies an object.
const DROPPED_METADATA: &[&str] = &["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields"];

/// A field that the API server refuses.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct SchemaError {
    /// A JSON pointer into the object.
    pub pointer: String,
    pub cause: String,
    pub fix: String,
    /// Whether the server finds it only after mutating webhooks, and after a merge with the object that exists.
    pub is_found_after_admission: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step<'a> {
    Key(&'a str),
    Index(usize),
}

pub(crate) struct Validator<'a> {
    table: &'static SchemaTable,
    path: Vec<Step<'a>>,
    errors: Vec<SchemaError>,
}

impl<'a> Validator<'a> {
    /// The errors in an object of one of Kubernetes' own kinds.
    pub fn built_in(table: &'static SchemaTable, kind: &ResourceKind, object: &'a Value) -> Vec<SchemaError> {
        Self::run(table, |validator| validator.check(object, &kind.schema))
    }

    /// The errors in a custom resource, given the `openAPIV3Schema` of its version.
    pub fn custom_resource(table: &'static SchemaTable, schema: &'a Value, object: &'a Value) -> Vec<SchemaError> {
        Self::run(table, |validator| validator.check_custom(object, schema, false))
    }

    fn run(table: &'static SchemaTable, check: impl FnOnce(&mut Self)) -> Vec<SchemaError> {
        let mut validator = Self { table, path: Vec::new(), errors: Vec::new() };
        check(&mut validator);
        validator.errors
    }

    /// Null stands for an absent value, whatever the type.
    pub(super) fn check(&mut self, value: &'a Value, expected: &Type) {
        match (expected, value) {
            (_, Value::Null) | (Type::Any, _) => {}
            (Type::Named(name), Value::Object(given)) => {
                let Some(fields) = self.table.fields(name) else { return };
                for (key, value) in given {
                    self.at(Step::Key(key), |this| match fields.get(key.as_str()) {
                        Some(expected) => this.check(value, expected),
                        None => this.unknown_field(key, fields.keys().copied()),
                    });
                }
            }
            (Type::Map(expected), Value::Object(given)) => {
                for (key, value) in given {
                    self.at(Step::Key(key), |this| this.check(value, expected));
                }
            }
            (Type::List(expected, unique), Value::Array(items)) => {
                for (index, item) in items.iter().enumerate() {
                    self.at(Step::Index(index), |this| this.check(item, expected));
                }
                self.check_unique(items, unique);
            }
            (Type::Named(_) | Type::Map(_), _) => self.not_a_mapping(),
            (Type::List(..), _) => self.not_a_list(),
            _ => self.check_scalar(value, expected),
        }
    }

    fn check_scalar(&mut self, value: &Value, expected: &Type) {
        let is_int32 = value.as_i64().is_some_and(|number| i32::try_from(number).is_ok());
        let is_collection = value.is_array() || value.is_object();
        let (cause, fix) = match expected {
            Type::String | Type::Bytes if is_collection => ("is not text", "give one value, in quotes"),
            Type::String | Type::Bytes if !value.is_string() => ("is not text", "put it in quotes"),
            Type::Bytes if !value.as_str().is_some_and(is_base64) => {
                ("is not base64", "encode it, or move a Secret's value to `stringData`")
            }
            Type::Boolean if !value.is_boolean() => ("is not true or false", "write one of them, without quotes"),
            Type::Int32 | Type::Int64 if !value.is_i64() => ("is not a whole number", "write one, without quotes"),
            Type::Int32 if !is_int32 => ("does not fit in 32 bits", "write a smaller number"),
            Type::Number if !value.is_number() => ("is not a number", "write one, without quotes"),
            Type::IntOrString if !is_int32 && !value.is_string() => {
                ("is neither a whole number nor text", "write one of them")
            }
            Type::Quantity if !value.is_number() && !value.as_str().is_some_and(is_quantity) => {
                ("is not a quantity", "write a number with an optional suffix, such as 500m, 64Mi or 2G")
            }
            _ => return,
        };
        self.refuse(cause, fix);
    }

    /// Server-side apply refuses a list with two items of the same key, although `helm install` and `kubectl create` do
    /// not.
    pub(super) fn check_unique(&mut self, items: &[Value], unique: &Unique) {
        let mut seen = HashSet::new();
        for (index, item) in items.iter().enumerate() {
            let identity: Vec<&Value> = match unique {
                Unique::Nothing => return,
                Unique::Items => vec![item],
                Unique::Keys(keys) => keys.iter().map(|key| key_value(item, key)).collect(),
            };
            if item.is_null() {
                self.at(Step::Index(index), |this| this.refuse("is an empty item", "fill it in, or remove its `-`"));
                continue;
            }
            // An item with none of its keys is left to the API server.
            let has_key = !matches!(unique, Unique::Keys(keys) if keys.iter().all(|key| item[key.field].is_null()));
            if !has_key || seen.insert(identity) {
                continue;
            }
            let cause = match unique {
                Unique::Keys(keys) => {
                    let fields: Vec<&str> = keys.iter().map(|key| key.field).collect();
                    format!("has the same {} as an earlier item", fields.join(" and "))
                }
                _ => "repeats an earlier item".to_owned(),
            };
            self.at(Step::Index(index), |this| this.refuse(&cause, "remove one, since server-side apply refuses both"));
        }
    }

    /// Runs a check one step further down, unless keelyard never sends that field.
    pub(super) fn at(&mut self, step: Step<'a>, check: impl FnOnce(&mut Self)) {
        self.path.push(step);
        let is_dropped = match self.path[..] {
            [Step::Key(key)] => key == "status",
            [Step::Key("metadata"), Step::Key(key)] => DROPPED_METADATA.contains(&key),
            _ => false,
        };
        if !is_dropped && self.errors.len() < MAX_ERRORS {
            check(self);
        }
        self.path.pop();
    }

    pub(super) fn is_at_root(&self) -> bool {
        self.path.is_empty()
    }

    pub(super) fn unknown_field<'k>(&mut self, key: &str, known: impl Iterator<Item = &'k str> + Clone) {
        let names: Vec<&str> = known.clone().take(13).collect();
        let fix = match suggest(key, known) {
            Some(meant) => format!("did you mean `{meant}`?"),
            None if names.len() <= 12 => format!("the fields here are: {}", names.join(", ")),
            None => "check its indentation, or remove it".to_owned(),
        };
        self.refuse(UNKNOWN_FIELD, &fix);
    }

    pub(super) fn not_a_mapping(&mut self) {
        self.refuse("is not a mapping", "write `key: value` lines under it");
    }

    pub(super) fn not_a_list(&mut self) {
        self.refuse("is not a list", "start each item with `- `");
    }

    fn refuse(&mut self, cause: &str, fix: &str) {
        self.add_error(cause, fix, false);
    }

    pub(super) fn refuse_after_admission(&mut self, cause: &str, fix: &str) {
        self.add_error(cause, fix, true);
    }

    fn add_error(&mut self, cause: &str, fix: &str, is_found_after_admission: bool) {
        let mut pointer = String::new();
        for step in &self.path {
            let key = match step {
                Step::Key(key) => (*key).to_owned(),
                Step::Index(index) => index.to_string(),
            };
            pointer += &format!("/{}", key.replace('~', "~0").replace('/', "~1"));
        }
        let cause = format!("{} {cause}", dotted_path(&pointer));
        self.errors.push(SchemaError { pointer, cause, fix: fix.to_owned(), is_found_after_admission });
    }
}

/// A JSON pointer as messages show it.
pub(super) fn dotted_path(pointer: &str) -> String {
    let shown = |step: &str| step.replace("~1", "/").replace("~0", "~").escape_debug().take(100).collect::<String>();
    pointer.split('/').skip(1).map(shown).collect::<Vec<_>>().join(".")
}

fn key_value<'v>(item: &'v Value, key: &'v ListKey) -> &'v Value {
    item.get(key.field).or(key.default.as_ref()).unwrap_or(&Value::Null)
}
