//! The settings with which an adopted cluster keeps its own components, in place of keelyard's.

use super::{Dns, KubeProxy, Kubernetes};

// The defaults are not stored, so the specs in state, in backups and on nodes stay as they were before these fields.

impl Dns {
    pub(crate) fn default_value() -> Self {
        Self::Builtin
    }

    pub fn is_builtin(&self) -> bool {
        *self == Self::Builtin
    }
}

impl KubeProxy {
    pub(crate) fn default_value() -> Self {
        Self::Builtin
    }

    pub fn is_builtin(&self) -> bool {
        *self == Self::Builtin
    }
}

impl Kubernetes {
    pub(crate) fn encrypts_by_default() -> bool {
        true
    }

    pub(crate) fn is_default_encryption(encrypts: &bool) -> bool {
        *encrypts
    }
}
