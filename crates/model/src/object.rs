//! A Kubernetes object, and where it was written.

use std::fmt;

use keelyard_spec::{Finding, SourceFile, Span};
use serde_json::Value;

/// Lists the fields of an object that differ on each run, as a JSON array of JSON pointers. The first values are kept.
pub const GENERATED_ANNOTATION: &str = "keelyard.io/generated";

/// Lists the warnings of `check` that are silenced for an object, separated by commas.
pub const IGNORE_WARNINGS_ANNOTATION: &str = "keelyard.io/ignore-warnings";

/// Lists the fields of an object that a chart has rendered from a secret value.
pub const SECRET_FIELDS_ANNOTATION: &str = "keelyard.io/secret-fields";

/// What a chart gets for a secret value that is missing. Charts often ask for 32 letters and digits.
pub const SECRET_PLACEHOLDER: &str = "PlaceholderForASecretValue012345";

#[derive(Clone, PartialEq)]
pub struct Object {
    pub value: Value,
    /// `None` for the objects of built-in add-ons.
    pub origin: Option<Origin>,
}

/// A location in a manifest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Origin {
    pub file: SourceFile,
    pub span: Span,
    pub line: usize,
    /// Whether messages may show the line. They may not when it could be part of a Secret.
    pub(crate) quotable: bool,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file.name(), self.line)
    }
}

impl Origin {
    /// Labels a finding with this location, or appends the line number if the line must not be quoted.
    pub fn mark(&self, finding: &mut Finding, text: &str) {
        if self.quotable {
            finding.label(&self.file, self.span, text);
        } else {
            finding.message += &format!(" (at {self})");
        }
    }
}

impl From<Value> for Object {
    fn from(value: Value) -> Self {
        Self { value, origin: None }
    }
}

impl Object {
    pub fn api_version(&self) -> &str {
        self.value["apiVersion"].as_str().unwrap_or_default()
    }

    /// The API group, which is empty for the core one.
    pub fn group(&self) -> &str {
        self.api_version().split_once('/').map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.value["kind"].as_str().unwrap_or_default()
    }

    pub fn name(&self) -> &str {
        self.value["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub fn namespace(&self) -> Option<&str> {
        self.value["metadata"]["namespace"].as_str().filter(|namespace| !namespace.is_empty())
    }

    /// The `metadata` and `spec` of the pods that this object creates, if it is one of Kubernetes' own workloads.
    pub fn pod_template(&self) -> Option<&Value> {
        let path = self.pod_template_path()?;
        Some(path.iter().fold(&self.value, |value, key| &value[key]))
    }

    /// The `spec` of the object's pods.
    pub(crate) fn pod_mut(&mut self) -> Option<&mut Value> {
        let mut path = self.pod_template_path()?.iter().chain(&["spec"]);
        path.try_fold(&mut self.value, |value, key| value.get_mut(*key)).filter(|pod| pod.is_object())
    }

    pub(crate) fn pod_template_path(&self) -> Option<&'static [&'static str]> {
        match (self.group(), self.kind()) {
            ("", "Pod") => Some(&[]),
            ("apps", "DaemonSet" | "Deployment" | "ReplicaSet" | "StatefulSet")
            | ("", "ReplicationController")
            | ("batch", "Job") => Some(&["spec", "template"]),
            ("batch", "CronJob") => Some(&["spec", "jobTemplate", "spec", "template"]),
            _ => None,
        }
    }

    /// The containers of the object's pods, init containers first.
    pub(crate) fn containers(&self) -> impl Iterator<Item = &Value> {
        let pods = self.pod_template().into_iter().map(|template| &template["spec"]);
        pods.flat_map(|pod| items(&pod["initContainers"]).iter().chain(items(&pod["containers"])))
    }

    /// The images of the object's pods.
    pub fn images(&self) -> impl Iterator<Item = &str> {
        self.containers().filter_map(|container| container["image"].as_str())
    }

    /// The number of the port that the object's pods declare under this name.
    pub(crate) fn named_port(&self, name: &str) -> Option<u64> {
        let mut ports = self.containers().flat_map(|container| items(&container["ports"]));
        ports.find(|port| port["name"] == name)?["containerPort"].as_u64()
    }

    /// False for a Helm hook that is only for an upgrade, a deletion or a test.
    pub(crate) fn is_sent_at_install(&self) -> bool {
        self.hook_events().is_none_or(|events| events.contains("-install"))
    }

    /// The events of a Helm hook, as its annotation lists them.
    pub(crate) fn hook_events(&self) -> Option<&str> {
        self.value["metadata"]["annotations"]["helm.sh/hook"].as_str()
    }

    /// Makes later findings give the number of the object's line without quoting it.
    pub fn hide_source(&mut self) {
        if let Some(origin) = &mut self.origin {
            origin.quotable = false;
        }
    }

    pub(crate) fn mark(&self, finding: &mut Finding, text: &str) {
        if let Some(origin) = &self.origin {
            origin.mark(finding, text);
        }
    }
}

/// Shows the kind and name, as in `DaemonSet default/exporter`.
impl fmt::Display for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.namespace() {
            Some(namespace) => write!(f, "{} {namespace}/{}", self.kind(), self.name()),
            None => write!(f, "{} {}", self.kind(), self.name()),
        }
    }
}

// `Debug` shows only the name, because the value may be a Secret.
impl fmt::Debug for Object {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Object({self})")
    }
}

/// The value as a string, which is empty if the value is anything else.
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// The value's items. There are none if the value is not a list.
pub(crate) fn items(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}
