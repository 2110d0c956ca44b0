//! Google's discovery documents, which describe each API's methods, requests and replies.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, bail, ensure};
use regex_lite::Regex;
use serde_json::{Map, Value};

use crate::web::HttpRequest;

/// Each API, and the path under which the emulator serves it.
const APIS: [(&str, &str); 5] = [
    ("compute", "/compute/v1/"),
    ("iam", "/iam/"),
    ("cloudresourcemanager", "/resources/"),
    ("storage", "/storage/v1/"),
    // Its paths start with `dns/v1/`.
    ("dns", "/"),
];

pub struct Discovery(Vec<Api>);

struct Api {
    root: &'static str,
    document: Value,
    /// Each method, with the segments of its path.
    methods: Vec<(Vec<String>, Value)>,
}

pub struct Method<'a> {
    api: &'a Api,
    description: &'a Value,
    /// The request's path, without the API's root and version.
    pub path: String,
}

fn collect(resource: &Value, methods: &mut Vec<(Vec<String>, Value)>) {
    let values = |field: &str| resource[field].as_object().into_iter().flat_map(Map::values);
    for method in values("methods") {
        let path = method["flatPath"].as_str().or(method["path"].as_str()).unwrap_or_default();
        methods.push((path.split('/').map(str::to_owned).collect(), method.clone()));
    }
    values("resources").for_each(|inner| collect(inner, methods));
}

fn segment_matches(pattern: &str, segment: &str) -> bool {
    match pattern.split_once('}') {
        Some((_, verb)) => segment.strip_suffix(verb).is_some_and(|name| !name.is_empty() && !name.contains(':')),
        None => pattern == segment,
    }
}

impl Discovery {
    /// Loads the documents from the Python package `google-api-python-client`, which is installed beside moto.
    pub fn load() -> Result<Self> {
        let find = "import importlib.util as u; print(u.find_spec('googleapiclient').submodule_search_locations[0])";
        let found = Command::new(crate::moto::python()?).args(["-c", find]).output()?;
        ensure!(found.status.success(), "this test needs google-api-python-client; `scripts/test --all` installs it");
        let directory = PathBuf::from(String::from_utf8(found.stdout)?.trim()).join("discovery_cache/documents");
        let load = |(name, root): (&str, &'static str)| {
            let mut document: Value =
                serde_json::from_slice(&fs_err::read(directory.join(format!("{name}.v1.json")))?)?;
            let mut methods = Vec::new();
            collect(&document, &mut methods);
            document["resources"].take();
            Ok(Api { root, document, methods })
        };
        APIS.into_iter().map(load).collect::<Result<_>>().map(Self)
    }

    pub fn method(&self, request: &HttpRequest) -> Result<Method<'_>> {
        let full = percent_encoding::percent_decode_str(request.path()).decode_utf8()?;
        let (api, path) =
            self.0.iter().find_map(|api| Some((api, full.strip_prefix(api.root)?))).context("no such API")?;
        let segments = Vec::from_iter(path.split('/'));
        let candidates = api.methods.iter().filter(|(pattern, method)| {
            method["httpMethod"] == request.method
                && pattern.len() == segments.len()
                && pattern.iter().zip(&segments).all(|(pattern, segment)| segment_matches(pattern, segment))
        });
        let (_, description) = candidates
            .min_by_key(|(pattern, _)| pattern.iter().filter(|segment| segment.starts_with('{')).count())
            .with_context(|| format!("the API has no {} {path}", request.method))?;
        Ok(Method { api, description, path: path.trim_start_matches("v1/").to_owned() })
    }
}

impl Method<'_> {
    /// The method's id, such as `compute.instances.get`.
    pub fn id(&self) -> &str {
        self.description["id"].as_str().unwrap_or_default()
    }

    pub fn check_request(&self, request: &HttpRequest, body: &Value) -> Result<()> {
        let parameters = &self.description["parameters"];
        let query = request.target.split_once('?').unwrap_or_default().1;
        for (name, _) in url::form_urlencoded::parse(query.as_bytes()) {
            let is_known =
                parameters[&*name]["location"] == "query" || self.api.document["parameters"][&*name].is_object();
            ensure!(is_known, "{} has no parameter {name}", self.id());
        }
        for (name, parameter) in parameters.as_object().into_iter().flatten() {
            let is_missing =
                parameter["required"] == true && parameter["location"] == "query" && request.parameter(name).is_none();
            ensure!(!is_missing, "{} needs the parameter {name}", self.id());
        }
        match &self.description["request"] {
            _ if body.is_null() => Ok(()),
            Value::Null => bail!("{} takes no body", self.id()),
            schema => self.check(schema, body, self.id()),
        }
    }

    pub fn check_reply(&self, body: &Value) -> Result<()> {
        self.check(&self.description["response"], body, &format!("the reply of {}", self.id()))
    }

    fn check(&self, schema: &Value, value: &Value, path: &str) -> Result<()> {
        let schema = schema["$ref"].as_str().map_or(schema, |name| &self.api.document["schemas"][name]);
        match (schema["type"].as_str().unwrap_or_default(), value) {
            ("object", Value::Object(fields)) => fields.iter().try_for_each(|(name, field)| {
                let field_schema = schema["properties"].get(name).or(schema.get("additionalProperties"));
                self.check(
                    field_schema.with_context(|| format!("{path} has no field {name}"))?,
                    field,
                    &format!("{path}.{name}"),
                )
            }),
            ("array", Value::Array(items)) => {
                items.iter().try_for_each(|item| self.check(&schema["items"], item, path))
            }
            ("string", Value::String(text)) => {
                let is_listed = schema["enum"].as_array().is_none_or(|all| all.contains(value));
                let pattern =
                    schema["pattern"].as_str().map(|pattern| Regex::new(&format!("^(?:{pattern})$"))).transpose()?;
                ensure!(is_listed && pattern.is_none_or(|pattern| pattern.is_match(text)), "{path} cannot be {value}");
                Ok(())
            }
            ("integer" | "number", Value::Number(_)) | ("boolean", Value::Bool(_)) | ("any", _) => Ok(()),
            (kind, _) => bail!("{path} is {value}, which is no {kind}"),
        }
    }

    /// Normalizes a lax client's body as Google does: it drops null, empty and unknown fields, and turns 64-bit
    /// numbers into strings.
    pub fn normalized(&self, body: Value) -> Value {
        self.normalize(&self.description["request"], body)
    }

    fn normalize(&self, schema: &Value, value: Value) -> Value {
        let schema = schema["$ref"].as_str().map_or(schema, |name| &self.api.document["schemas"][name]);
        match value {
            Value::Object(fields) => {
                let field = |(name, field): (String, Value)| {
                    let declared = if field == "" { None } else { schema["properties"].get(&name) };
                    let field_schema = declared.or(schema.get("additionalProperties"))?;
                    let field = self.normalize(field_schema, field);
                    (!field.is_null() && field.as_object().is_none_or(|fields| !fields.is_empty()))
                        .then_some((name, field))
                };
                Value::Object(fields.into_iter().filter_map(field).collect())
            }
            Value::Array(items) => items
                .into_iter()
                .filter(|item| !item.is_null())
                .map(|item| self.normalize(&schema["items"], item))
                .collect(),
            Value::Number(number) if schema["type"] == "string" => number.to_string().into(),
            other => other,
        }
    }
}
