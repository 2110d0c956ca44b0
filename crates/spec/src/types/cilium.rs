//! The versions of Cilium, and the Kubernetes versions that go with each.

use std::ops::RangeInclusive;

use super::{CiliumVersion, Version};

impl CiliumVersion {
    /// The newest Cilium that does not need a later Kubernetes.
    pub fn default_for(kubernetes: Version) -> Self {
        let fits = |cilium: &Self| *cilium.tested_kubernetes_minors().start() <= kubernetes.minor;
        Self::ALL.iter().copied().rfind(fits).unwrap_or(Self::V1_18)
    }

    /// The release that keelyard installs. Changing it restarts the pod network of every cluster with this minor.
    pub fn release(self) -> Version {
        match self {
            Self::V1_18 => Version::new(1, 18, 12),
            Self::V1_19 => Version::new(1, 19, 8),
            Self::V1_20 => Version::new(1, 20, 3),
        }
    }

    /// The minor versions of Kubernetes that the Cilium project runs its end-to-end tests with.
    pub fn tested_kubernetes_minors(self) -> RangeInclusive<u32> {
        match self {
            Self::V1_18 => 30..=33,
            Self::V1_19 => 31..=34,
            Self::V1_20 => 33..=36,
        }
    }
}
