//! What callers ask for, and what they get.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result};
use keelyard_spec::release::CoreImage;
use keelyard_spec::{Arch, BundleSource, Mirrors, Version};

/// The version of Helm that keelyard fetches, from either source.
pub const HELM_VERSION: Version = Version::new(4, 2, 0);

/// The names in [`Bundle::files`] that make up the container runtime.
pub const RUNTIME_FILES: [&str; 4] = ["containerd", "containerd-shim-runc-v2", "ctr", "runc"];

/// The names in [`Bundle::files`] that are CNI plugins.
pub const CNI_PLUGINS: [&str; 4] = ["bridge", "host-local", "portmap", "loopback"];

/// Which bundle is wanted.
#[derive(Clone, Debug, PartialEq)]
pub struct BundleRequest {
    pub source: BundleSource,
    pub version: Version,
    pub arch: Arch,
    /// Where to fetch from. Mirrors do not change what a bundle is called or holds.
    pub mirrors: Mirrors,
    /// References of further images to pull, such as add-ons'.
    pub extra_images: Vec<String>,
}

impl BundleRequest {
    /// A request with no mirrors and no extra images.
    pub fn new(source: BundleSource, version: Version, arch: Arch) -> Self {
        Self { source, version, arch, mirrors: Mirrors::default(), extra_images: Vec::new() }
    }
}

/// A single file whose content is known in advance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PinnedFile {
    /// Its official address.
    pub url: String,
    pub sha256: String,
}

/// A read-only, executable file in the cache. It may be hard-linked, but never written to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blob {
    /// Lower-case hex, with no prefix.
    pub sha256: String,
    pub size: u64,
    pub path: PathBuf,
}

/// A container image.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The full name that containerd gives the image on import.
    pub reference: String,
    /// `None` for extra images and the node image.
    pub part: Option<CoreImage>,
    /// An uncompressed OCI archive, for `ctr images import`.
    pub archive: Blob,
}

/// The binaries and images of one Kubernetes version and architecture.
#[derive(Clone, Debug, PartialEq)]
pub struct Bundle {
    pub source: BundleSource,
    pub version: Version,
    pub arch: Arch,
    /// `kubelet`, `kubectl`, [`RUNTIME_FILES`], [`CNI_PLUGINS`] and, from `packages`, `kubeadm`.
    pub files: BTreeMap<String, Blob>,
    /// One image for each [`CoreImage`], in the order of [`CoreImage::ALL`], then the extra ones.
    pub images: Vec<Image>,
}

impl Bundle {
    pub fn file(&self, name: &str) -> Result<&Blob> {
        self.files.get(name).with_context(|| format!("the {} bundle {} holds no {name}", self.source, self.version))
    }

    pub fn image(&self, part: CoreImage) -> Result<&Image> {
        let found = self.images.iter().find(|image| image.part == Some(part));
        found.with_context(|| format!("the {} bundle {} holds no {} image", self.source, self.version, part.name()))
    }
}
