//! A request to one of Google's APIs, before it has a URL and a token.

use reqwest::Method;
use serde_json::Value;

use super::credentials::variable;

#[derive(Clone, Copy)]
pub enum Service {
    Compute,
    Dns,
    Iam,
    ResourceManager,
    Storage,
}

impl Service {
    /// As in its host name, and in gcloud's settings.
    fn name(self) -> &'static str {
        match self {
            Self::Compute => "compute",
            Self::Dns => "dns",
            Self::Iam => "iam",
            Self::ResourceManager => "cloudresourcemanager",
            Self::Storage => "storage",
        }
    }

    fn base_url(self) -> String {
        let name = self.name();
        // gcloud's override includes the version for some APIs, and not for others.
        let (within_override, after_override) = match self {
            Self::Iam | Self::ResourceManager => (String::new(), "/v1"),
            _ => (format!("/{name}/v1"), ""),
        };
        let given = variable(&format!("CLOUDSDK_API_ENDPOINT_OVERRIDES_{}", name.to_ascii_uppercase()));
        let base = given.unwrap_or_else(|| format!("https://{name}.googleapis.com{within_override}"));
        format!("{}{after_override}", base.trim_end_matches('/'))
    }

    pub fn request(self, method: Method, path: impl Into<String>) -> Request {
        Request { service: self, method, path: path.into(), verb: None, query: Vec::new(), body: None }
    }

    pub fn get(self, path: impl Into<String>) -> Request {
        self.request(Method::GET, path)
    }

    pub fn post(self, path: impl Into<String>) -> Request {
        self.request(Method::POST, path)
    }

    pub fn put(self, path: impl Into<String>) -> Request {
        self.request(Method::PUT, path)
    }

    pub fn patch(self, path: impl Into<String>) -> Request {
        self.request(Method::PATCH, path)
    }

    pub fn delete(self, path: impl Into<String>) -> Request {
        self.request(Method::DELETE, path)
    }
}

#[derive(Clone)]
pub struct Request {
    service: Service,
    pub(super) method: Method,
    /// The path after the API's version, as in `projects/p/global/networks/n`.
    pub(super) path: String,
    verb: Option<&'static str>,
    pub(super) query: Vec<(&'static str, String)>,
    pub(super) body: Option<Value>,
}

impl Request {
    /// For a method that follows the path after a colon, such as `getIamPolicy`.
    pub fn verb(self, verb: &'static str) -> Self {
        Self { verb: Some(verb), ..self }
    }

    pub fn query(mut self, name: &'static str, value: impl ToString) -> Self {
        self.query.push((name, value.to_string()));
        self
    }

    /// Lists only the resources whose whole name matches this regular expression.
    pub fn named(self, pattern: &str) -> Self {
        self.query("filter", format!("name eq {pattern}"))
    }

    /// Fields that are null are left out, at any depth.
    pub fn body(self, body: Value) -> Self {
        Self { body: Some(without_nulls(body)), ..self }
    }

    pub(super) fn url(&self) -> String {
        let verb = self.verb.map(|verb| format!(":{verb}")).unwrap_or_default();
        format!("{}/{}{verb}", self.service.base_url(), self.path)
    }

    /// Its name in the table of calls, such as `iam POST projects/p/roles/r/:undelete`.
    pub(super) fn name(&self) -> String {
        let verb = self.verb.map(|verb| format!("/:{verb}")).unwrap_or_default();
        format!("{} {} {}{verb}", self.service.name(), self.method, self.path)
    }
}

fn without_nulls(value: Value) -> Value {
    match value {
        Value::Object(fields) => {
            let kept = fields.into_iter().filter(|(_, value)| !value.is_null());
            Value::Object(kept.map(|(key, value)| (key, without_nulls(value))).collect())
        }
        Value::Array(items) => items.into_iter().map(without_nulls).collect(),
        other => other,
    }
}
