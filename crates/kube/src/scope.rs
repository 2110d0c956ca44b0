//! Which objects of a kind a list or a watch covers.

use serde_json::Value;

use crate::Kind;
use crate::kind::escape;
use crate::object::{items, text};

/// For example `Scope::namespace("kube-system").labels("k8s-app=kube-dns")`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ListScope {
    namespace: String,
    labels: Vec<String>,
    fields: Vec<String>,
}

impl ListScope {
    pub fn all() -> Self {
        Self::default()
    }

    pub fn namespace(namespace: &str) -> Self {
        Self { namespace: namespace.to_owned(), ..Self::default() }
    }

    /// Narrows by a label selector, in `kubectl`'s syntax.
    pub fn labels(mut self, selector: &str) -> Self {
        if !selector.is_empty() {
            self.labels.push(selector.to_owned());
        }
        self
    }

    /// Narrows to objects whose field, such as `spec.nodeName`, has this value.
    pub fn field(mut self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', r"\\").replace(',', r"\,").replace('=', r"\=");
        self.fields.push(format!("{field}={value}"));
        self
    }

    pub fn named(self, name: &str) -> Self {
        self.field("metadata.name", name)
    }

    /// Returns `None` if the scope covers all namespaces, or if the kind is cluster-scoped.
    pub(crate) fn namespace_for(&self, kind: &Kind) -> Option<&str> {
        (kind.namespaced && !self.namespace.is_empty()).then_some(&self.namespace)
    }

    pub(crate) fn label_selector(&self) -> String {
        self.labels.join(",")
    }

    pub(crate) fn field_selector(&self) -> String {
        self.fields.join(",")
    }

    /// The URL of the list. It ends in a query, to which more parameters can be added with `&`.
    pub(crate) fn url(&self, kind: &Kind) -> String {
        let path = kind.collection_path(&self.namespace);
        format!(
            "{path}?labelSelector={}&fieldSelector={}",
            escape(&self.label_selector()),
            escape(&self.field_selector())
        )
    }
}

/// A workload's `spec.selector`, in `kubectl`'s syntax.
pub fn selector_text(selector: &Value) -> String {
    let labels = selector["matchLabels"].as_object().into_iter().flatten();
    let labels = labels.map(|(key, value)| format!("{key}={}", text(value)));
    let expressions = items(&selector["matchExpressions"]).iter().map(|expression| {
        let key = text(&expression["key"]);
        let values = items(&expression["values"]).iter().map(text).collect::<Vec<_>>().join(",");
        match text(&expression["operator"]) {
            "In" => format!("{key} in ({values})"),
            "NotIn" => format!("{key} notin ({values})"),
            "DoesNotExist" => format!("!{key}"),
            _ => key.to_owned(),
        }
    });
    labels.chain(expressions).collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_selector_keeps_its_labels_and_expressions() {
        let selector = json!({"matchLabels": {"app": "web"}, "matchExpressions": [
            {"key": "tier", "operator": "NotIn", "values": ["a", "b"]},
            {"key": "old", "operator": "DoesNotExist"},
        ]});
        assert_eq!(selector_text(&selector), "app=web,tier notin (a,b),!old");
    }
}
