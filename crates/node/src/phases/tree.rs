//! The phases by name, and which of them a run includes.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Visibility {
    Listed,
    /// Runs like any other, and is listed only on request.
    Hidden,
    /// Runs only when it is named, and may change in any release.
    Experimental,
}

#[derive(Clone, Copy, Debug)]
pub struct Phase {
    /// With its parent's name, as in `certs/apiserver`.
    pub path: &'static str,
    pub summary: &'static str,
    pub visibility: Visibility,
}

macro_rules! phases {
    ($($($name:ident =)? $path:literal $($visibility:ident)?: $summary:literal,)*) => {
        $($(pub const $name: &str = $path;)?)*
        /// Every phase, each before its sub-phases, in the order in which they run.
        pub const ALL: &[Phase] = &[$(Phase {
            path: $path,
            summary: $summary,
            visibility: [$(Visibility::$visibility,)? Visibility::Listed][0],
        }),*];
    };
}

phases! {
    PREFLIGHT = "preflight": "Check that the machine can be a node",
    MACHINE = "machine": "Make the machine ready for Kubernetes",
    INSTALL = "machine/install": "Install keelyard-node, kubectl and the CNI plugins",
    FIREWALL = "machine/firewall": "Load the node's firewall",
    METADATA = "machine/metadata": "Lead pods' requests for GCE's metadata to the proxy",
    API_PROXY = "machine/api-proxy": "Start the node's way to the API servers",
    RUNTIME = "machine/runtime": "Configure and start containerd",
    IMAGES = "machine/images": "Import and pin the bundle's images",
    POD_NETWORK = "machine/pod-network": "Give the builtin pod network its first settings",
    CERTS = "certs": "Write certificates and keys",
    CA = "certs/ca": "The cluster's CA",
    API_SERVER_CERT = "certs/apiserver": "The API server's serving certificate",
    API_KUBELET_CLIENT = "certs/apiserver-kubelet-client": "The API server's certificate for calling kubelets",
    FRONT_PROXY_CA = "certs/front-proxy-ca": "The CA of the front proxy",
    FRONT_PROXY_CLIENT = "certs/front-proxy-client": "The API server's certificate for calling aggregated APIs",
    ETCD_CA = "certs/etcd-ca": "The CA of etcd",
    ETCD_SERVER = "certs/etcd-server": "etcd's serving certificate",
    ETCD_PEER = "certs/etcd-peer": "etcd's certificate for other members",
    ETCD_HEALTH_CLIENT = "certs/etcd-healthcheck-client": "The certificate for checking and backing up etcd",
    API_ETCD_CLIENT = "certs/apiserver-etcd-client": "The API server's certificate for calling etcd",
    CONTROLLER_MANAGER_CERT = "certs/controller-manager": "The controller-manager's serving certificate",
    SCHEDULER_CERT = "certs/scheduler": "The scheduler's serving certificate",
    KUBELET_CERT = "certs/kubelet": "kubelet's serving certificate",
    SERVICE_ACCOUNT_KEY = "certs/sa": "The key that signs service-account tokens",
    KUBECONFIG = "kubeconfig": "Write kubeconfigs",
    ADMIN_CONF = "kubeconfig/admin": "For administrators",
    SUPER_ADMIN_CONF = "kubeconfig/super-admin": "For when authorisation is broken",
    KUBELET_CONF = "kubeconfig/kubelet": "For kubelet",
    CONTROLLER_MANAGER_CONF = "kubeconfig/controller-manager": "For the controller-manager",
    SCHEDULER_CONF = "kubeconfig/scheduler": "For the scheduler",
    ETCD = "etcd": "Run etcd",
    ETCD_LOCAL = "etcd/local": "Write the static pod of the node's member",
    DEFRAGMENT = "etcd/defragment" Experimental: "Give the member's free space back to the disk",
    CONTROL_PLANE = "control-plane": "Write the static pods of the control plane",
    API_SERVER = "control-plane/apiserver": "kube-apiserver, with the files that it reads",
    CONTROLLER_MANAGER = "control-plane/controller-manager": "kube-controller-manager",
    SCHEDULER = "control-plane/scheduler": "kube-scheduler",
    KUBELET_START = "kubelet-start": "Configure and start kubelet",
    REGISTER_NODE = "register-node": "Create the Node, with its pod range and its pool's labels and taints",
    UPLOAD_CONFIG = "upload-config": "Write the cluster's settings as ConfigMaps, and their RBAC",
    UPLOAD_KUBEADM = "upload-config/kubeadm": "The settings that kubeadm reads",
    UPLOAD_KUBELET = "upload-config/kubelet": "The settings for kubelets that join",
    UPLOAD_RBAC = "upload-config/rbac": "The rights of administrators and of the API server",
    BOOTSTRAP_TOKEN = "bootstrap-token": "Let bootstrap tokens join nodes",
    MARK_CONTROL_PLANE = "mark-control-plane": "Label and taint the control-plane Nodes",
    KUBELET_FINALIZE = "kubelet-finalize": "Finish kubelet's set-up",
    CERT_ROTATION = "kubelet-finalize/enable-client-cert-rotation": "Let kubelets renew their client certificates",
    ANNOTATE_CRI_SOCKET = "kubelet-finalize/annotate-cri-socket" Hidden: "Record the CRI socket on the Node and on its disk",
    ADDONS = "addons": "Apply the add-ons",
    KUBE_PROXY = "addons/kube-proxy": "kube-proxy",
    CNI = "addons/cni": "The pod network",
    COREDNS = "addons/coredns": "Cluster DNS",
    METADATA_PROXY = "addons/metadata-proxy": "GCE's metadata proxy",
    CLOUD_ADDONS = "addons/cloud": "Those of keelyard's that call a cloud's API",
    LISTED_ADDONS = "addons/listed": "The others that the spec lists",
    BACKUPS = "backups": "Schedule backups",
    JOIN_SERVICE = "join-service": "Offer the workers of scaling groups their bundle, settings and certificates",
    TIDY = "tidy" Hidden: "Remove programs and images of former versions",
}

/// Whether `path` is `group` or one of its sub-phases.
pub fn is_within(path: &str, group: &str) -> bool {
    path.strip_prefix(group).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn leaves() -> impl Iterator<Item = &'static Phase> {
    ALL.iter().filter(|phase| ALL.iter().filter(|other| is_within(other.path, phase.path)).count() == 1)
}

#[derive(Debug, thiserror::Error)]
#[error("there is no phase `{name}`; {hint}")]
pub struct UnknownPhase {
    name: String,
    hint: String,
}

fn known(name: &str) -> Result<&'static str, UnknownPhase> {
    let paths = || ALL.iter().map(|phase| phase.path);
    paths().find(|path| *path == name).ok_or_else(|| {
        let by_last_part = paths().find(|path| path.rsplit('/').next() == Some(name));
        let hint = match by_last_part.or_else(|| keelyard_spec::suggest(name, paths())) {
            Some(path) => format!("did you mean `{path}`?"),
            None => "`keelyard phase list --all` names them".to_owned(),
        };
        UnknownPhase { name: name.to_owned(), hint }
    })
}

/// Some of the phases that have no sub-phases.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Selection(BTreeSet<String>);

impl Selection {
    /// All that is not experimental.
    pub fn all() -> Self {
        Self(
            leaves()
                .filter(|phase| phase.visibility != Visibility::Experimental)
                .map(|phase| phase.path.into())
                .collect(),
        )
    }

    pub fn skipping(names: &[String]) -> Result<Self, UnknownPhase> {
        let groups: Result<Vec<_>, _> = names.iter().map(|name| known(name.trim())).collect();
        Ok(Self::all().without(&groups?))
    }

    pub fn named(name: &str) -> Result<Self, UnknownPhase> {
        let path = known(name)?;
        let mut selection = Self::all().only(&[path]);
        selection.0.extend(leaves().filter(|phase| phase.path == path).map(|phase| phase.path.to_owned()));
        Ok(selection)
    }

    pub fn only(&self, groups: &[&str]) -> Self {
        Self(self.0.iter().filter(|path| groups.iter().any(|group| is_within(path, group))).cloned().collect())
    }

    pub fn without(&self, groups: &[&str]) -> Self {
        Self(&self.0 - &self.only(groups).0)
    }

    /// Whether it holds this phase or any of its sub-phases.
    pub fn has(&self, group: &str) -> bool {
        self.0.iter().any(|path| is_within(path, group))
    }

    /// Whether it leaves out nothing of these phases.
    pub fn covers(&self, groups: &[&str]) -> bool {
        Self::all().only(groups).0.is_subset(&self.0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skipping_a_phase_skips_its_sub_phases_and_no_other() {
        let rest = Selection::skipping(&["etcd".into(), "certs/apiserver".into()]).unwrap();
        assert!(!rest.has(ETCD) && !rest.has(API_SERVER_CERT) && !rest.covers(&[CERTS]));
        assert!(rest.has(API_KUBELET_CLIENT) && rest.has(ETCD_CA) && rest.covers(&[KUBECONFIG]));
    }

    #[test]
    fn hidden_phases_run_by_default_and_experimental_ones_only_by_name() {
        assert!(Selection::all().has(ANNOTATE_CRI_SOCKET) && !Selection::all().has(DEFRAGMENT));
        assert!(!Selection::named(ETCD).unwrap().has(DEFRAGMENT));
        assert_eq!(Selection::named(DEFRAGMENT).unwrap().0, BTreeSet::from([DEFRAGMENT.to_owned()]));
    }

    #[test]
    fn an_unknown_phase_gets_a_suggestion() {
        let refusal = |name| Selection::named(name).unwrap_err().to_string();
        assert!(refusal("kubelet-strat").contains("`kubelet-start`"));
        assert!(refusal("annotate-cri-socket").contains("`kubelet-finalize/annotate-cri-socket`"));
    }
}
