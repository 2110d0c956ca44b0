//! The binaries that render add-ons on this machine, for users who have none of their own.

use anyhow::Result;
use keelyard_spec::release::Release;
use keelyard_spec::{Arch, BundleSource, Kubernetes};

use crate::artifact::Artifact;
use crate::{packages, upstream};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Renderer {
    Helm,
    /// kubectl has kustomize built in.
    Kubectl,
}

impl Renderer {
    pub fn name(self) -> &'static str {
        match self {
            Self::Helm => "helm",
            Self::Kubectl => "kubectl",
        }
    }

    /// The binary for this machine, from the cluster's source. It needs neither root nor the node root.
    pub(crate) fn artifact(self, kubernetes: &Kubernetes) -> Result<Artifact> {
        let Kubernetes { source, version, mirrors, .. } = kubernetes;
        let release = Release::new(*source, *version);
        let has_package = *source == BundleSource::Packages && Arch::NATIVE == Arch::Amd64;
        match (self, has_package) {
            (Self::Helm, true) => packages::helm(release),
            (Self::Kubectl, true) => packages::kubectl(release),
            (Self::Helm, false) => Ok(upstream::helm(Arch::NATIVE, mirrors)),
            (Self::Kubectl, false) => Ok(upstream::kubectl(*version, Arch::NATIVE, mirrors)),
        }
    }
}
