//! What a pool's settings put on each of its nodes.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PoolSettings {
    /// Fields of KubeletConfiguration.
    pub kubelet: Map<String, Value>,
    pub sysctls: BTreeMap<String, String>,
    pub kernel_modules: Vec<String>,
    /// The pool's files, by their path on the node.
    pub files: BTreeMap<String, PoolFile>,
    pub packages: Vec<String>,
}

impl PoolSettings {
    pub fn is_empty(&self) -> bool {
        let Self { kubelet, sysctls, kernel_modules, files, packages } = self;
        kubelet.is_empty() && sysctls.is_empty() && kernel_modules.is_empty() && files.is_empty() && packages.is_empty()
    }
}

/// A file that a pool puts on its nodes. It has no `Debug`, since it may hold a secret.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PoolFile {
    /// The content, in base64.
    pub content: String,
    pub mode: u32,
}
