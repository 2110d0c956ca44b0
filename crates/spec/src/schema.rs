//! The JSON Schema of spec files, and the field reference that follows from it.

use std::sync::LazyLock;

use schemars::generate::SchemaSettings;
use serde_json::{Map, Value, json};

use crate::Spec;

/// The fields that a file must give. In the resolved types, from which the schema starts, nearly all are required.
const REQUIRED: &[&str] = &[
    "name",
    "provider.local.mounts[].from",
    "provider.local.mounts[].path",
    "provider.aws.region",
    "provider.aws.zones",
    "provider.aws.serviceAccountRoles[].namespace",
    "provider.aws.serviceAccountRoles[].name",
    "provider.aws.apiDNS.name",
    "provider.gce.apiDNS.name",
    "provider.openstack.apiDNS.name",
    "provider.gce.project",
    "provider.gce.region",
    "provider.gce.zones",
    "kubernetes.extraFiles[].path",
    "kubernetes.extraFiles[].from",
    "provider.local.ports[].host",
    "provider.local.ports[].to",
    "kubernetes.oidc.issuer",
    "kubernetes.oidc.clientId",
    "firewall.rules[].from",
    "firewall.rules[].to",
    "pools[].name",
    "pools[].files[].from",
    "pools[].files[].path",
    "pools[].hosts[].address",
    "addons[].name",
    "addons[].helm.chart",
    "addons[].ignoreWarnings[].warning",
    "addons[].pins[].source",
    "addons[].pins[].digest",
];

/// The mappings that may be written as a single scalar.
const SHORTHANDS: &[&str] = &[
    "provider",
    "provider.aws.apiDNS",
    "provider.gce.apiDNS",
    "provider.openstack.apiDNS",
    "provider.openstack.loadBalancer",
    "pools[].hosts[]",
    "addons[]",
    "addons[].ignoreWarnings[]",
];

static SCHEMA: LazyLock<(Value, Vec<FieldInfo>)> = LazyLock::new(|| {
    let settings = SchemaSettings::draft07().with(|settings| settings.inline_subschemas = true);
    let resolved = settings.into_generator().into_root_schema_for::<Spec>().to_value();
    let mut fields = Vec::new();
    let mut schema = input_schema(&resolved, "", &mut fields).0;
    schema["$schema"] = resolved["$schema"].clone();
    schema["title"] = "keelyard cluster spec".into();
    schema["type"] = "object".into();
    schema["patternProperties"] = json!({
        "^x-": {"description": "Ignored: a place for YAML anchors."},
        "^\\$schema$": {"description": "Ignored: it tells an editor where this schema is."},
    });
    // The top-level values come first, then each section with what is in it.
    let sections: Vec<String> = fields.iter().filter_map(|field| section(&field.path).map(str::to_owned)).collect();
    fields.sort_by_key(|field| (section(&field.path).is_some() || sections.contains(&field.path), field.path.clone()));
    (schema, fields)
});

fn section(path: &str) -> Option<&str> {
    path.split_once(['.', '[']).map(|(section, _)| section)
}

/// The JSON Schema (draft 7) of a spec file, for editors. It knows fields and types; `parse` checks far more.
pub fn json_schema() -> Value {
    SCHEMA.0.clone()
}

/// One field of the spec.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FieldInfo {
    /// The field's path, such as `pools[].disk.type`. A `*` stands for a key that the user chooses.
    pub path: String,
    /// The field's type, as the reference shows it.
    pub kind: String,
    pub required: bool,
    pub description: String,
}

/// Every field that the schema has.
pub fn fields() -> &'static [FieldInfo] {
    &SCHEMA.1
}

/// Whether the field at a path such as `firewall.rules` holds a list.
pub(crate) fn is_list(path: &str) -> bool {
    fields().iter().any(|field| field.path == path && field.kind.starts_with("list"))
}

/// Turns the schema of a resolved value into the schema of what a user may write for it. Also returns the type's name.
fn input_schema(resolved: &Value, path: &str, fields: &mut Vec<FieldInfo>) -> (Value, String) {
    let has_type = |name: &str| resolved["type"] == name || resolved["type"][0] == name;
    if let Some(values) = resolved["enum"].as_array() {
        let names: Vec<String> = values.iter().filter_map(Value::as_str).map(|value| format!("`{value}`")).collect();
        let mut values = values.clone();
        if path.ends_with(".protocol") {
            values.extend(values.clone().iter().filter_map(Value::as_str).map(|value| value.to_uppercase().into()));
        }
        (json!({"enum": values}), names.join(", "))
    } else if let Some(variants) = resolved["oneOf"].as_array() {
        let mut properties = Map::new();
        for variant in variants {
            for (name, settings) in variant["properties"].as_object().into_iter().flatten() {
                properties.insert(name.clone(), settings.clone());
                properties[name]["description"] = variant["description"].clone();
            }
        }
        let mut schema = object(&properties, path, fields);
        schema["maxProperties"] = 1.into();
        (schema, "mapping".to_owned())
    } else if let Some(properties) = resolved["properties"].as_object() {
        (object(properties, path, fields), "mapping".to_owned())
    } else if has_type("array") {
        let (item, kind) = input_schema(&resolved["items"], &format!("{path}[]"), fields);
        let kind = if kind == "mapping" { "list".to_owned() } else { format!("list of {kind}") };
        (json!({"anyOf": [{"type": ["array", "null"], "items": item}, item]}), kind)
    } else if has_type("object") {
        let values = &resolved["additionalProperties"];
        let values =
            if values.is_object() { input_schema(values, &format!("{path}.*"), fields).0 } else { true.into() };
        (json!({"type": ["object", "null"], "additionalProperties": values}), "mapping".to_owned())
    } else if has_type("boolean") {
        (json!({"type": "boolean"}), "boolean".to_owned())
    } else if has_type("integer") {
        (json!({"type": "integer", "minimum": 0}), "number".to_owned())
    } else {
        // An editor reads `1.30` as a number and `no` as a boolean, but keelyard reads their text.
        let kind = if resolved["anyOf"].is_array() { "boolean or text" } else { "text" };
        (json!({"type": ["string", "number", "boolean", "null"]}), kind.to_owned())
    }
}

fn object(resolved: &Map<String, Value>, path: &str, fields: &mut Vec<FieldInfo>) -> Value {
    let mut properties = Map::new();
    let mut required_names = Vec::new();
    for (name, resolved) in resolved {
        let path = if path.is_empty() { name.clone() } else { format!("{path}.{name}") };
        let description = resolved["description"].as_str().unwrap_or_default().replace('\n', " ");
        let (mut schema, kind) = input_schema(resolved, &path, fields);
        schema["description"] = description.as_str().into();
        properties.insert(name.clone(), schema);
        let required = REQUIRED.contains(&path.as_str());
        if required {
            required_names.push(name);
        }
        fields.push(FieldInfo { path, kind, required, description });
    }
    let types =
        if SHORTHANDS.contains(&path) { json!(["object", "string", "null"]) } else { json!(["object", "null"]) };
    json!({"type": types, "properties": properties, "required": required_names, "additionalProperties": false})
}
