//! Warnings about an add-on's objects that the user has accepted.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::ObjectWarning;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct IgnoredWarning {
    /// The warning, as `check` names it.
    pub warning: ObjectWarning,
    /// The object's kind. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub kind: Option<String>,
    /// The object's name. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The object's namespace. Default: any.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub namespace: Option<String>,
}
