//! What the manager did, or would do.

use std::fmt;

use keelyard_kube::Kind;
use keelyard_kube::object::{name, namespace, text};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::role::HookEvent;

/// Names one object. It displays as `Deployment kube-system/coredns`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct ObjectRef {
    pub api_version: String,
    pub kind: String,
    /// Empty for a cluster-scoped kind.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub namespace: String,
    pub name: String,
}

/// Group, kind, namespace and name: an object stays the same one under another version of its API.
pub(crate) type Identity<'a> = (&'a str, &'a str, &'a str, &'a str);

impl ObjectRef {
    pub fn of(object: &Value) -> Self {
        Self {
            api_version: text(&object["apiVersion"]).to_owned(),
            kind: text(&object["kind"]).to_owned(),
            namespace: namespace(object).to_owned(),
            name: name(object).to_owned(),
        }
    }

    /// `namespace/name`, or the name alone.
    pub fn full_name(&self) -> String {
        if self.namespace.is_empty() { self.name.clone() } else { format!("{}/{}", self.namespace, self.name) }
    }

    pub(crate) fn group(&self) -> &str {
        Kind::group_of(&self.api_version)
    }

    pub(crate) fn identity(&self) -> Identity<'_> {
        (self.group(), &self.kind, &self.namespace, &self.name)
    }

    /// Whether it keeps pods running, and replaces them when its template changes.
    pub(crate) fn is_workload(&self) -> bool {
        self.is(&Kind::DEPLOYMENT) || self.is(&Kind::DAEMON_SET) || self.is(&Kind::STATEFUL_SET)
    }

    pub(crate) fn is(&self, kind: &Kind) -> bool {
        self.kind == kind.kind && self.group() == Kind::group_of(&kind.api_version)
    }
}

impl fmt::Display for ObjectRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.full_name())
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ObjectAction {
    Create,
    Update,
    /// A Job is deleted and created again.
    Replace,
    Delete,
    RunHook(HookEvent),
}

/// One field's values as they may be shown: compact JSON, shortened, or `(hidden)`. `None` means absent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectFieldChange {
    /// Such as `spec.template.spec.containers[0].image`.
    pub path: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ObjectChange {
    pub addon: String,
    pub action: ObjectAction,
    pub object: ObjectRef,
    /// Empty unless the action is an update or a replacement.
    pub fields: Vec<ObjectFieldChange>,
}

impl ObjectChange {
    /// Adds fields to an object's change, or else adds an update of the object.
    pub(crate) fn add_fields(changes: &mut Vec<Self>, addon: &str, object: &ObjectRef, fields: Vec<ObjectFieldChange>) {
        if fields.is_empty() {
            return;
        }
        match changes.iter_mut().find(|change| change.object == *object) {
            Some(change) => change.fields.extend(fields),
            None => changes.push(Self {
                addon: addon.to_owned(),
                action: ObjectAction::Update,
                object: object.clone(),
                fields,
            }),
        }
    }
}

/// An object that no add-on has any longer, but that is not deleted. It displays as one sentence.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KeptObject {
    pub addon: String,
    pub object: ObjectRef,
    pub reason: String,
}

impl fmt::Display for KeptObject {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} of add-on {} is kept: {}", self.object, self.addon, self.reason)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct AddonChanges {
    pub changes: Vec<ObjectChange>,
    pub kept: Vec<KeptObject>,
}
