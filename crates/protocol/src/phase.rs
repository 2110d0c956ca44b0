//! The phases, each declared once with its attributes.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Listed,
    /// Runs like any other, and is listed only on request.
    Hidden,
    /// Runs only when it is named, and may change in any release.
    Experimental,
}

/// The part of a cluster that a phase changes. Each phase is in exactly one layer.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PhaseLayer {
    Preflight,
    /// What can change on a machine without interrupting its pods.
    Machine,
    /// The container runtime.
    Runtime,
    /// Certificates, keys and kubeconfigs.
    Credentials,
    /// etcd and the control plane.
    StaticPods,
    Kubelet,
    /// What is set up on a node once its kubelet runs.
    NodeServices,
    JoinService,
    Tidy,
    /// The Node in the API.
    NodeObject,
    /// The cluster's own ConfigMaps and RBAC.
    SystemObjects,
    Addons,
}

/// A property that phases of several layers share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum PhaseTrait {
    /// `keelyard-node` runs the phase, wholly or in part.
    RunsOnNode,
    /// Without the phase, a new cluster has no API.
    NeededForApi,
    /// Without the phase, no kubelet reports to the API.
    NeededForNodes,
    /// Without the phase, pods have no network or cannot reach Services.
    NeededForPods,
    /// The phase's result depends on which other nodes there are.
    FollowsMembership,
    /// The phase also runs on a scaling group's node that is about to be replaced.
    KeepsOutdatedNodeWorking,
    /// The phase changes the Node in the API.
    WritesNodeObject,
}

struct Attributes {
    path: &'static str,
    summary: &'static str,
    visibility: Visibility,
    layer: PhaseLayer,
    traits: &'static [PhaseTrait],
}

macro_rules! phases {
    ($($name:ident = $path:literal $($visibility:ident)?: $summary:literal, $layer:ident [$($trait:ident),*];)*) => {
        /// A phase, or a group of phases. They compare in the order in which they run.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum Phase {
            $(#[doc = $summary] #[serde(rename = $path)] $name,)*
        }

        impl Phase {
            /// Every phase, each before its sub-phases, in the order in which they run.
            pub const ALL: &[Phase] = &[$(Phase::$name),*];
        }

        static ATTRIBUTES: &[Attributes] = &[$(Attributes {
            path: $path,
            summary: $summary,
            visibility: [$(Visibility::$visibility,)? Visibility::Listed][0],
            layer: PhaseLayer::$layer,
            traits: &[$(PhaseTrait::$trait),*],
        }),*];
    };
}

// Each entry has a name, a path and a summary, and then a layer and traits. Only phases without sub-phases have traits.
phases! {
    Preflight = "preflight": "Check that the machine can be a node",
        Preflight [RunsOnNode];

    Machine = "machine": "Make the machine ready for Kubernetes",
        Machine [];
    Install = "machine/install": "Install keelyard-node, kubectl and the CNI plugins",
        Machine [RunsOnNode, NeededForApi, NeededForNodes, KeepsOutdatedNodeWorking];
    Files = "machine/files": "Write the pool's files",
        Machine [RunsOnNode];
    Packages = "machine/packages": "Install the pool's packages",
        Machine [RunsOnNode];
    KernelModules = "machine/kernel-modules": "Load the pool's kernel modules",
        Machine [RunsOnNode];
    Firewall = "machine/firewall": "Load the node's firewall",
        Machine [RunsOnNode, FollowsMembership];
    Metadata = "machine/metadata": "Redirect pods' requests for GCE's metadata to the proxy",
        Machine [RunsOnNode];
    ApiProxy = "machine/api-proxy": "Start the node's local proxy to the API servers",
        Machine [RunsOnNode, NeededForApi, NeededForNodes, FollowsMembership, KeepsOutdatedNodeWorking];
    Runtime = "machine/runtime": "Configure and start containerd",
        Runtime [RunsOnNode, NeededForApi, NeededForNodes];
    Images = "machine/images": "Import and pin the bundle's images, and the spec's",
        Machine [RunsOnNode, NeededForApi, NeededForNodes, KeepsOutdatedNodeWorking];
    PodNetwork = "machine/pod-network": "Prepare the kernel and the host's network for pods",
        Machine [RunsOnNode];
    Sysctls = "machine/sysctls": "Set the pool's sysctls",
        Machine [RunsOnNode];

    Certs = "certs": "Write certificates and keys",
        Credentials [];
    Ca = "certs/ca": "The cluster's CA",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ApiServerCert = "certs/apiserver": "The API server's serving certificate",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ApiKubeletClient = "certs/apiserver-kubelet-client": "The API server's certificate for calling kubelets",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    FrontProxyCa = "certs/front-proxy-ca": "The CA of the front proxy",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    FrontProxyClient = "certs/front-proxy-client": "The API server's certificate for calling aggregated APIs",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    EtcdCa = "certs/etcd-ca": "The CA of etcd",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    EtcdServer = "certs/etcd-server": "etcd's serving certificate",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    EtcdPeer = "certs/etcd-peer": "etcd's certificate for other members",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    EtcdHealthClient = "certs/etcd-healthcheck-client": "The certificate for checking and backing up etcd",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ApiEtcdClient = "certs/apiserver-etcd-client": "The API server's certificate for calling etcd",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ControllerManagerCert = "certs/controller-manager": "The controller-manager's serving certificate",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    SchedulerCert = "certs/scheduler": "The scheduler's serving certificate",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    KubeletCert = "certs/kubelet": "kubelet's serving certificate",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ServiceAccountKey = "certs/sa": "The key that signs service-account tokens",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];

    Kubeconfig = "kubeconfig": "Write kubeconfigs",
        Credentials [];
    AdminConf = "kubeconfig/admin": "For administrators",
        Credentials [RunsOnNode, NeededForNodes];
    SuperAdminConf = "kubeconfig/super-admin": "For when authorisation is broken",
        Credentials [RunsOnNode, NeededForNodes];
    KubeletConf = "kubeconfig/kubelet": "For kubelet",
        Credentials [RunsOnNode, NeededForApi, NeededForNodes];
    ControllerManagerConf = "kubeconfig/controller-manager": "For the controller-manager",
        Credentials [RunsOnNode, NeededForNodes];
    SchedulerConf = "kubeconfig/scheduler": "For the scheduler",
        Credentials [RunsOnNode, NeededForNodes];

    Etcd = "etcd": "Run etcd",
        StaticPods [];
    EtcdLocal = "etcd/local": "Write the static pod of the node's member",
        StaticPods [RunsOnNode, NeededForApi, NeededForNodes];
    Defragment = "etcd/defragment" Experimental: "Defragment the member's database to free disk space",
        StaticPods [RunsOnNode];

    ControlPlane = "control-plane": "Write the static pods of the control plane",
        StaticPods [];
    ApiServer = "control-plane/apiserver": "kube-apiserver, with the files that it reads",
        StaticPods [RunsOnNode, NeededForApi, NeededForNodes];
    ControllerManager = "control-plane/controller-manager": "kube-controller-manager",
        StaticPods [RunsOnNode, NeededForNodes];
    Scheduler = "control-plane/scheduler": "kube-scheduler",
        StaticPods [RunsOnNode, NeededForNodes];

    KubeletStart = "kubelet-start": "Configure and start kubelet",
        Kubelet [RunsOnNode, NeededForApi, NeededForNodes];

    Maintenance = "maintenance": "Have the node renew its certificates and defragment etcd by itself",
        NodeServices [RunsOnNode];

    RegisterNode = "register-node": "Create the Node, with its pod range and its pool's labels and taints",
        NodeObject [NeededForNodes, WritesNodeObject];

    UploadConfig = "upload-config": "Write the cluster's settings as ConfigMaps, and their RBAC",
        SystemObjects [];
    UploadKubeadm = "upload-config/kubeadm": "The settings that kubeadm reads",
        SystemObjects [];
    UploadKubelet = "upload-config/kubelet": "The settings for kubelets that join",
        SystemObjects [];
    UploadRbac = "upload-config/rbac": "The permissions of administrators and of the API server",
        SystemObjects [];

    BootstrapToken = "bootstrap-token": "Let bootstrap tokens join nodes",
        SystemObjects [];

    MarkControlPlane = "mark-control-plane": "Label and taint the control-plane Nodes",
        NodeObject [WritesNodeObject];

    KubeletFinalize = "kubelet-finalize": "Finish kubelet's set-up",
        SystemObjects [];
    CertRotation = "kubelet-finalize/enable-client-cert-rotation": "Let kubelets renew their client certificates",
        SystemObjects [];
    AnnotateCriSocket = "kubelet-finalize/annotate-cri-socket" Hidden: "Record the CRI socket on the Node and on its disk",
        NodeServices [RunsOnNode, WritesNodeObject];

    Addons = "addons": "Apply the add-ons",
        Addons [];
    KubeProxy = "addons/kube-proxy": "kube-proxy",
        Addons [NeededForPods];
    Cni = "addons/cni": "The pod network",
        Addons [NeededForPods];
    Coredns = "addons/coredns": "Cluster DNS",
        Addons [];
    MetadataProxy = "addons/metadata-proxy": "GCE's metadata proxy",
        Addons [];
    CloudAddons = "addons/cloud": "The built-in add-ons that call a cloud's API",
        Addons [];
    ListedAddons = "addons/listed": "The other add-ons that the spec lists",
        Addons [];

    Backups = "backups": "Schedule backups",
        NodeServices [RunsOnNode];

    JoinService = "join-service": "Offer the workers of scaling groups their bundle, settings and certificates",
        JoinService [RunsOnNode];

    Tidy = "tidy" Hidden: "Remove binaries and images of previous versions",
        Tidy [RunsOnNode];
}

impl Phase {
    fn attributes(self) -> &'static Attributes {
        &ATTRIBUTES[self as usize]
    }

    /// The name with its parent's, as in `certs/apiserver`.
    pub fn path(self) -> &'static str {
        self.attributes().path
    }

    pub fn summary(self) -> &'static str {
        self.attributes().summary
    }

    pub fn visibility(self) -> Visibility {
        self.attributes().visibility
    }

    /// A group has the layer of its first sub-phase.
    pub fn layer(self) -> PhaseLayer {
        self.attributes().layer
    }

    pub fn traits(self) -> &'static [PhaseTrait] {
        self.attributes().traits
    }

    /// Whether this is `group` or one of its sub-phases.
    pub fn is_within(self, group: Phase) -> bool {
        self.path().strip_prefix(group.path()).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// Whether the phase has no sub-phases.
    pub fn is_leaf(self) -> bool {
        Self::ALL.get(self as usize + 1).is_none_or(|next| !next.is_within(self))
    }
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.path())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("there is no phase `{name}`; {hint}")]
pub struct UnknownPhase {
    name: String,
    hint: String,
}

impl FromStr for Phase {
    type Err = UnknownPhase;

    fn from_str(name: &str) -> Result<Self, UnknownPhase> {
        if let Some(phase) = Self::ALL.iter().find(|phase| phase.path() == name) {
            return Ok(*phase);
        }
        let paths = || Self::ALL.iter().map(|phase| phase.path());
        let by_last_part = paths().find(|path| path.rsplit('/').next() == Some(name));
        let hint = match by_last_part.or_else(|| keelyard_spec::suggest(name, paths())) {
            Some(path) => format!("did you mean `{path}`?"),
            None => "`keelyard phase list --all` names them".to_owned(),
        };
        Err(UnknownPhase { name: name.to_owned(), hint })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sub_phases_follow_their_group_and_only_leaves_have_traits() {
        for (index, &phase) in Phase::ALL.iter().enumerate() {
            let within: Vec<_> = Phase::ALL.iter().copied().filter(|other| other.is_within(phase)).collect();
            assert_eq!(within, Phase::ALL[index..index + within.len()], "{phase}");
            if !phase.is_leaf() {
                assert_eq!(phase.layer(), within[1].layer(), "{phase}");
                assert!(phase.attributes().traits.is_empty(), "{phase}");
            }
        }
    }

    #[test]
    fn an_unknown_phase_gets_a_suggestion() {
        let error_for = |name: &str| name.parse::<Phase>().unwrap_err().to_string();
        assert!(error_for("kubelet-strat").contains("`kubelet-start`"));
        assert!(error_for("annotate-cri-socket").contains("`kubelet-finalize/annotate-cri-socket`"));
    }
}
