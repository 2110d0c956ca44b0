//! Compares a custom resource with the schema in its CustomResourceDefinition.
//!
//! Patterns, formats, lengths, `oneOf` and its like, and CEL rules are left to the API server.

use serde_json::{Map, Value};

use super::table::{ListKey, Type, Unique};
use super::validate::{Step, Validator};
use crate::object::items;

const OBJECT_META: Type = Type::Named("meta.v1.ObjectMeta");

impl<'a> Validator<'a> {
    /// `is_open` is set if a parent has `x-kubernetes-preserve-unknown-fields`, which server-side apply inherits.
    pub(super) fn check_custom(&mut self, value: &'a Value, schema: &'a Value, is_open: bool) {
        let is_open = is_open || schema["x-kubernetes-preserve-unknown-fields"] == true;
        let type_name = schema["type"].as_str().unwrap_or_default();
        match (type_name, value) {
            (_, Value::Null) => return self.check_null(schema),
            ("object", Value::Object(given)) => self.check_custom_object(given, schema, is_open),
            ("array", Value::Array(list)) => {
                for (index, item) in list.iter().enumerate() {
                    self.at(Step::Index(index), |this| this.check_custom(item, &schema["items"], is_open));
                }
                self.check_unique(list, &uniqueness(schema));
            }
            ("object", _) => self.not_a_mapping(),
            ("array", _) => self.not_a_list(),
            ("string", _) => self.check(value, &Type::String),
            ("boolean", _) => self.check(value, &Type::Boolean),
            ("integer", _) => self.check(value, &Type::Int64),
            ("number", _) => self.check(value, &Type::Number),
            _ if schema["x-kubernetes-int-or-string"] == true && !value.is_i64() => {
                self.check(value, &Type::IntOrString)
            }
            _ => {}
        }
        self.check_allowed_values(value, schema);
    }

    fn check_custom_object(&mut self, given: &'a Map<String, Value>, schema: &'a Value, is_open: bool) {
        let is_resource = self.is_at_root() || schema["x-kubernetes-embedded-resource"] == true;
        let properties = &schema["properties"];
        let additional = &schema["additionalProperties"];
        let known = properties.as_object().into_iter().flat_map(Map::keys).map(String::as_str);
        // Server-side apply takes anything in an object whose schema lists no field.
        let takes_any_field = is_open || *additional == true || known.clone().next().is_none();
        for (key, value) in given {
            self.at(Step::Key(key), |this| match (key.as_str(), properties.get(key)) {
                ("apiVersion" | "kind", _) if is_resource => {}
                ("metadata", _) if is_resource => this.check(value, &OBJECT_META),
                (_, Some(property)) => this.check_custom(value, property, is_open),
                _ if additional.is_object() => this.check_custom(value, additional, is_open),
                _ if takes_any_field => {}
                _ => this.unknown_field(key, known.clone()),
            });
        }
        for key in items(&schema["required"]).iter().filter_map(Value::as_str) {
            if !given.contains_key(key) && properties[key].get("default").is_none() {
                self.at(Step::Key(key), |this| this.refuse_after_admission("is required", "add it"));
            }
        }
    }

    /// `kubectl create` drops a null, but server-side apply keeps it.
    fn check_null(&mut self, schema: &Value) {
        let has_type = schema["type"].is_string() || schema["x-kubernetes-int-or-string"] == true;
        if has_type && schema["nullable"] != true && schema.get("default").is_none() {
            self.refuse_after_admission("has no value", "give it one, or leave the field out");
        }
    }

    fn check_allowed_values(&mut self, value: &Value, schema: &Value) {
        let choices = items(&schema["enum"]);
        if value.is_string() && !choices.is_empty() && !choices.contains(value) {
            let names: Vec<String> = choices.iter().take(20).map(Value::to_string).collect();
            self.refuse_after_admission("is not an allowed value", &format!("use one of: {}", names.join(", ")));
        }
        let Some(number) = value.as_f64() else { return };
        if let Some(minimum) = schema["minimum"].as_f64().filter(|minimum| number < *minimum) {
            self.refuse_after_admission("is too small", &format!("the minimum is {minimum}"));
        }
        if let Some(maximum) = schema["maximum"].as_f64().filter(|maximum| number > *maximum) {
            self.refuse_after_admission("is too large", &format!("the maximum is {maximum}"));
        }
    }
}

fn uniqueness(list: &Value) -> Unique<'_> {
    let key = |field| ListKey { field, default: list["items"]["properties"][field].get("default").cloned() };
    match list["x-kubernetes-list-type"].as_str() {
        Some("set") => Unique::Items,
        Some("map") => {
            let fields = items(&list["x-kubernetes-list-map-keys"]).iter().filter_map(Value::as_str);
            Unique::Keys(fields.map(key).collect())
        }
        _ => Unique::Nothing,
    }
}
