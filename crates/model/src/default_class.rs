//! A cluster has at most one default class of each kind, so keelyard's class is the default only if no other is.

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum ClassKind {
    StorageClass,
    IngressClass,
}

impl ClassKind {
    /// The `apiVersion` and `kind` of such a class.
    fn type_meta(self) -> (&'static str, &'static str) {
        match self {
            Self::StorageClass => ("storage.k8s.io/v1", "StorageClass"),
            Self::IngressClass => ("networking.k8s.io/v1", "IngressClass"),
        }
    }

    /// The name of keelyard's own class.
    pub fn own_name(self) -> &'static str {
        match self {
            Self::StorageClass => crate::storage::CLASS,
            Self::IngressClass => "traefik",
        }
    }

    /// The annotations that mark a class as the default. The first is the current one, and any other is deprecated.
    fn annotations(self) -> &'static [&'static str] {
        match self {
            Self::StorageClass => {
                &["storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class"]
            }
            Self::IngressClass => &["ingressclass.kubernetes.io/is-default-class"],
        }
    }

    /// Whether a class of this kind is marked as the default.
    pub fn is_default(self, class: &Value) -> bool {
        self.annotations().iter().any(|key| class["metadata"]["annotations"][key] == "true")
    }

    /// Whether the object is a default class of this kind, other than keelyard's own.
    pub fn is_other_default(self, object: &Value) -> bool {
        let (_, kind) = self.type_meta();
        object["kind"] == kind && object["metadata"]["name"] != self.own_name() && self.is_default(object)
    }

    /// keelyard's own class, without the fields of its kind.
    pub(crate) fn own_class(self, is_default: bool) -> Value {
        let (api_version, kind) = self.type_meta();
        let annotations = json!({self.annotations()[0]: is_default.to_string()});
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": self.own_name(), "annotations": annotations},
        })
    }
}
