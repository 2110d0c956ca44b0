//! The enums of the spec.

use std::fmt;
use std::str::FromStr;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::syntax::InvalidValue;

/// Defines an enum that is written as a keyword. It is parsed case-insensitively, and also by its aliases.
macro_rules! keywords {
    ($(#[$doc:meta])* $name:ident { $($variant:ident = $word:literal $(| $alias:literal)*),+ $(,)? }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
        pub enum $name {
            $(#[serde(rename = $word)] $variant),+
        }

        impl $name {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),+];

            /// The spec's spelling.
            pub fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl FromStr for $name {
            type Err = InvalidValue;

            fn from_str(text: &str) -> Result<Self, InvalidValue> {
                $(if [$word $(, $alias)*].iter().any(|word| word.eq_ignore_ascii_case(text)) {
                    return Ok(Self::$variant);
                })+
                Err(InvalidValue::not_one_of(text, &[$($word),+]))
            }
        }
    };
}

keywords!(
    /// The version of the spec's format.
    ApiVersion { V1 = "keelyard/v1" }
);
keywords!(
    /// What a spec describes.
    SpecKind { Cluster = "Cluster" }
);
keywords!(
    /// A provider's name, without its settings.
    ProviderKind { Local = "local", Hosts = "hosts", Aws = "aws", Gce = "gce", Openstack = "openstack" }
);
keywords!(
    /// What a pool's nodes do.
    Role { ControlPlane = "control-plane", Worker = "worker" }
);
keywords!(
    /// A processor architecture.
    Arch { Amd64 = "amd64" | "x86_64", Arm64 = "arm64" | "aarch64" }
);
keywords!(
    /// A node's operating system.
    Os { Debian = "debian", Ubuntu = "ubuntu", Flatcar = "flatcar", FedoraCoreos = "fedora-coreos" }
);
keywords!(
    /// A pod network.
    Cni { Builtin = "builtin", Flannel = "flannel", Cilium = "cilium", Calico = "calico", None = "none" }
);
keywords!(
    /// A minor version of Cilium, oldest first.
    CiliumVersion { V1_18 = "1.18" | "v1.18", V1_19 = "1.19" | "v1.19", V1_20 = "1.20" | "v1.20" }
);
keywords!(
    /// Where a bundle's binaries and images come from.
    BundleSource { Packages = "packages", Upstream = "upstream" }
);
keywords!(
    /// Who runs cluster DNS.
    Dns { Builtin = "builtin", None = "none" }
);
keywords!(
    /// Whose kube-proxy runs.
    KubeProxy { Builtin = "builtin", Kubeadm = "kubeadm", None = "none" }
);
keywords!(
    /// How the node agent runs.
    NodeAgent { DaemonSet = "daemonSet", Service = "service" }
);
keywords!(
    /// An IP protocol.
    Protocol { Tcp = "tcp", Udp = "udp", Sctp = "sctp", Icmp = "icmp", Ipip = "ipip" }
);
keywords!(
    /// What a taint does to pods that do not tolerate it.
    TaintEffect { NoSchedule = "NoSchedule", PreferNoSchedule = "PreferNoSchedule", NoExecute = "NoExecute" }
);
keywords!(
    /// Who creates a cluster's cloud resources.
    ManagedBy { Keelyard = "keelyard", Terraform = "terraform" }
);

impl ProviderKind {
    /// Whether this is AWS, GCE or OpenStack.
    pub fn is_cloud(self) -> bool {
        !matches!(self, Self::Local | Self::Hosts)
    }

    /// Whether workers are in scaling groups, and join by themselves.
    pub fn has_scaling_groups(self) -> bool {
        matches!(self, Self::Aws | Self::Gce)
    }
}

impl NodeAgent {
    /// The value of a stored spec that lacks the field.
    pub(crate) fn default_value() -> Self {
        Self::DaemonSet
    }
}

impl Arch {
    /// The architecture that this binary was built for.
    pub const NATIVE: Self = if cfg!(target_arch = "aarch64") { Self::Arm64 } else { Self::Amd64 };
}

impl Protocol {
    /// Whether the protocol has port numbers.
    pub fn has_ports(self) -> bool {
        matches!(self, Self::Tcp | Self::Udp | Self::Sctp)
    }

    /// The number in the IP header.
    pub fn number(self) -> u8 {
        match self {
            Self::Icmp => 1,
            Self::Ipip => 4,
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Sctp => 132,
        }
    }
}
keywords!(
    /// A type of warning about an add-on's object.
    ObjectWarning {
        BlocksDrain = "blocks-drain",
        ClosedPort = "closed-port",
        MissingNamespace = "missing-namespace",
        NoMetrics = "no-metrics",
        NoStorageClass = "no-storage-class",
        Schema = "schema",
        UndeclaredPort = "undeclared-port",
        UnknownKind = "unknown-kind",
        UnmatchedSelector = "unmatched-selector",
        Unschedulable = "unschedulable",
        WebhookDeadlock = "webhook-deadlock",
    }
);
