//! The Kubernetes versions that keelyard knows, and the versions of the components that go with each.

use crate::{Arch, BundleSource, ProviderKind, Version};

const PACKAGES: &[Version] =
    &[Version::new(1, 31, 4), Version::new(1, 32, 3), Version::new(1, 33, 4), Version::new(1, 34, 0), NEWEST_PACKAGES];
const NEWEST_PACKAGES: Version = Version::new(1, 34, 3);

const UPSTREAM: &[Version] = &[
    Version::new(1, 31, 14),
    Version::new(1, 32, 13),
    Version::new(1, 33, 13),
    Version::new(1, 34, 13),
    Version::new(1, 35, 11),
    Version::new(1, 36, 7),
    NEWEST_UPSTREAM,
];
const NEWEST_UPSTREAM: Version = Version::new(1, 37, 3);

/// Busybox, present on every node with either source.
pub const TOOLBOX_IMAGE: &str = "localhost/keelyard/toolbox:1";
/// The image from which source `upstream` builds the toolbox. A runtime that cannot import the bundle's images pulls
/// this instead.
pub const BUSYBOX_IMAGE: &str = "docker.io/library/busybox:1.37.0";

/// Redis, which source `packages` builds for a cluster whose add-ons name it.
pub const REDIS_IMAGE: &str = "localhost/keelyard/redis:7";
pub const REDIS_VERSION: Version = Version::new(7, 4, 7);

/// The version of Traefik in the add-on `ingress`, with either source.
pub const TRAEFIK_VERSION: Version = Version::new(3, 7, 1);

pub fn traefik_image(source: BundleSource) -> String {
    match source {
        BundleSource::Packages => format!("localhost/keelyard/traefik:v{TRAEFIK_VERSION}"),
        BundleSource::Upstream => format!("docker.io/library/traefik:v{TRAEFIK_VERSION}"),
    }
}

/// The known versions, oldest first: all of `packages`, and the newest patch of each minor of `upstream`.
pub fn known(source: BundleSource) -> &'static [Version] {
    match source {
        BundleSource::Packages => PACKAGES,
        BundleSource::Upstream => UPSTREAM,
    }
}

/// The version that a new cluster gets when its spec names none.
pub fn newest(source: BundleSource) -> Version {
    match source {
        BundleSource::Packages => NEWEST_PACKAGES,
        BundleSource::Upstream => NEWEST_UPSTREAM,
    }
}

/// The newest known patch of Kubernetes 1.`minor`.
pub fn newest_patch(source: BundleSource, minor: u32) -> Option<Version> {
    known(source).iter().copied().rfind(|version| version.minor == minor)
}

/// Whether the source has this version. `upstream` takes any patch of a known minor.
pub fn is_supported(source: BundleSource, version: Version) -> bool {
    match source {
        BundleSource::Packages => PACKAGES.contains(&version),
        BundleSource::Upstream => version.major == 1 && newest_patch(source, version.minor).is_some(),
    }
}

/// The supported versions, in words.
pub fn supported_range(source: BundleSource) -> String {
    match source {
        BundleSource::Packages => PACKAGES.iter().map(Version::to_string).collect::<Vec<_>>().join(", "),
        BundleSource::Upstream => format!("any patch of 1.{} to 1.{}", UPSTREAM[0].minor, NEWEST_UPSTREAM.minor),
    }
}

/// The last day on which the Kubernetes project supports 1.`minor`, as year, month and day.
///
/// The dates are those of `data/releases/{schedule,eol}.yaml` in the repository kubernetes/website.
pub fn end_of_life(minor: u32) -> Option<(i16, i8, i8)> {
    match minor {
        31 => Some((2025, 11, 11)),
        32 => Some((2026, 2, 28)),
        33 => Some((2026, 6, 28)),
        34 => Some((2026, 10, 27)),
        35 => Some((2027, 2, 28)),
        36 => Some((2027, 6, 28)),
        37 => Some((2027, 10, 28)),
        _ => None,
    }
}

/// The architectures that the source is built for.
pub fn architectures(source: BundleSource) -> &'static [Arch] {
    match source {
        BundleSource::Packages => &[Arch::Amd64],
        BundleSource::Upstream => Arch::ALL,
    }
}

impl BundleSource {
    /// The source of a new cluster whose spec names none. Local nodes have this machine's architecture, `host_arch`.
    pub fn default_for(provider: ProviderKind, host_arch: Arch) -> Self {
        let has_packages = architectures(Self::Packages).contains(&host_arch);
        if provider == ProviderKind::Local && has_packages { Self::Packages } else { Self::Upstream }
    }
}

/// A container image that every bundle holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum CoreImage {
    ApiServer,
    ControllerManager,
    Scheduler,
    KubeProxy,
    Etcd,
    CoreDns,
    Pause,
    Toolbox,
}

impl CoreImage {
    pub const ALL: [Self; 8] = [
        Self::ApiServer,
        Self::ControllerManager,
        Self::Scheduler,
        Self::KubeProxy,
        Self::Etcd,
        Self::CoreDns,
        Self::Pause,
        Self::Toolbox,
    ];

    /// The last segment of the image's name, which is also the name of its binary.
    pub fn name(self) -> &'static str {
        match self {
            Self::ApiServer => "kube-apiserver",
            Self::ControllerManager => "kube-controller-manager",
            Self::Scheduler => "kube-scheduler",
            Self::KubeProxy => "kube-proxy",
            Self::Etcd => "etcd",
            Self::CoreDns => "coredns",
            Self::Pause => "pause",
            Self::Toolbox => "toolbox",
        }
    }
}

/// The versions of everything in one bundle. With `packages`, Debian may ship a later patch of a component.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Release {
    pub source: BundleSource,
    pub kubernetes: Version,
    pub etcd: Version,
    pub coredns: Version,
    pub containerd: Version,
    pub runc: Version,
    pub cni_plugins: Version,
}

impl Release {
    /// The components that go with a version. The spec's reader has refused versions that are not [`is_supported`].
    ///
    /// State stores only the Kubernetes version. The components of a released minor must therefore never change, or the
    /// next `apply` would restart etcd and containerd in clusters whose spec is unchanged.
    pub fn new(source: BundleSource, kubernetes: Version) -> Self {
        let v = Version::new;
        match source {
            BundleSource::Packages => Self {
                source,
                kubernetes,
                etcd: v(3, 5, 16),
                coredns: v(1, 8, 4),
                containerd: v(1, 7, 24),
                runc: v(1, 1, 15),
                cni_plugins: v(1, 1, 1),
            },
            BundleSource::Upstream => Self {
                source,
                kubernetes,
                // A rolling upgrade to etcd 3.7 must start from 3.6.11 or later.
                etcd: match kubernetes.minor {
                    ..=33 => v(3, 5, 31),
                    34..=36 => v(3, 6, 12),
                    _ => v(3, 7, 3),
                },
                coredns: if kubernetes.minor <= 36 { v(1, 14, 2) } else { v(1, 14, 6) },
                containerd: if kubernetes.minor <= 36 { v(2, 3, 4) } else { v(2, 3, 6) },
                runc: v(1, 4, 3),
                cni_plugins: match kubernetes.minor {
                    ..=34 => v(1, 7, 1),
                    35 => v(1, 8, 0),
                    _ => v(1, 9, 1),
                },
            },
        }
    }

    /// The reference that nodes know the image by. A mirror changes where it is fetched, not this name.
    pub fn image(&self, part: CoreImage) -> String {
        let name = part.name();
        match (self.source, part) {
            (_, CoreImage::Toolbox) => TOOLBOX_IMAGE.to_owned(),
            (BundleSource::Packages, CoreImage::Etcd) => {
                format!("localhost/keelyard/{name}:{}.{}", self.etcd.major, self.etcd.minor)
            }
            (BundleSource::Packages, CoreImage::CoreDns) => format!("localhost/keelyard/{name}:{}", self.coredns),
            (BundleSource::Packages, CoreImage::Pause) => format!("localhost/keelyard/{name}:1"),
            (BundleSource::Packages, _) => format!("localhost/keelyard/{name}:v{}", self.kubernetes),
            (BundleSource::Upstream, CoreImage::Etcd) => format!("registry.k8s.io/{name}:v{}", self.etcd),
            (BundleSource::Upstream, CoreImage::CoreDns) => format!("registry.k8s.io/coredns/{name}:v{}", self.coredns),
            (BundleSource::Upstream, CoreImage::Pause) if self.kubernetes.minor <= 36 => {
                format!("registry.k8s.io/{name}:3.10.1")
            }
            (BundleSource::Upstream, CoreImage::Pause) => format!("registry.k8s.io/{name}:3.10.2"),
            (BundleSource::Upstream, _) => format!("registry.k8s.io/{name}:v{}", self.kubernetes),
        }
    }
}

/// A component of the add-on `monitoring`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MonitoringComponent {
    Prometheus,
    NodeExporter,
    BlackboxExporter,
}

impl MonitoringComponent {
    pub const ALL: [Self; 3] = [Self::Prometheus, Self::NodeExporter, Self::BlackboxExporter];

    pub fn name(self) -> &'static str {
        match self {
            Self::Prometheus => "prometheus",
            Self::NodeExporter => "node-exporter",
            Self::BlackboxExporter => "blackbox-exporter",
        }
    }

    /// The name of its binary in the image's `/bin`.
    pub fn binary(self) -> &'static str {
        match self {
            Self::Prometheus => "prometheus",
            Self::NodeExporter => "node_exporter",
            Self::BlackboxExporter => "blackbox_exporter",
        }
    }

    pub fn image(self, source: BundleSource) -> String {
        match source {
            BundleSource::Packages => format!("localhost/keelyard/{}:trixie", self.name()),
            BundleSource::Upstream => format!("quay.io/prometheus/{}:{}", self.name(), self.upstream_tag()),
        }
    }

    fn upstream_tag(self) -> &'static str {
        match self {
            Self::Prometheus => "v3.5.0",
            Self::NodeExporter => "v1.9.1",
            Self::BlackboxExporter => "v0.27.0",
        }
    }
}
