//! Volumes on the nodes' own disks.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct LocalStorage {
    /// Whether to add the StorageClass `local`, whose volumes are directories on the nodes. It is not available on
    /// clouds. Default: `true` for a new cluster on `local` or `hosts`.
    pub enabled: bool,
}
