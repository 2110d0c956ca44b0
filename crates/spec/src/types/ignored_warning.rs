//! Warnings about an add-on's objects that the user has accepted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectWarning;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoredWarning {
    /// The name of the warning, as `check` prints it.
    pub warning: ObjectWarning,
    /// Suppresses the warning only for objects of this kind. Default: any kind.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// Suppresses the warning only for objects with this name. Default: any name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// Suppresses the warning only for objects in this namespace. Default: any namespace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
