//! Tells the flags that a user has added from those that kubeadm gives every cluster.

use keelyard_spec::{CoreComponent, Flags};
use serde_json::json;

use super::Analysis;

/// How adoption treats a flag.
#[derive(Clone, Copy)]
enum FlagRule {
    /// kubeadm's own value, for which keelyard has its own. Any other value is kept.
    Stock(&'static str),
    /// keelyard depends on this value. Any other is refused.
    Fixed(&'static str),
    /// keelyard derives the value from the node or from a field of the spec.
    Derived,
}

use FlagRule::{Derived, Fixed, Stock};

const CA: FlagRule = Fixed("/etc/kubernetes/pki/ca.crt");
const FRONT_PROXY_CA: FlagRule = Fixed("/etc/kubernetes/pki/front-proxy-ca.crt");
const ETCD_CA: FlagRule = Fixed("/etc/kubernetes/pki/etcd/ca.crt");

const API_SERVER: &[(&str, FlagRule)] = &[
    ("advertise-address", Derived),
    ("allow-privileged", Stock("true")),
    ("authorization-mode", Stock("Node,RBAC")),
    ("client-ca-file", CA),
    ("enable-admission-plugins", Stock("NodeRestriction")),
    ("enable-bootstrap-token-auth", Stock("true")),
    ("encryption-provider-config", Derived),
    ("etcd-cafile", ETCD_CA),
    ("etcd-certfile", Fixed("/etc/kubernetes/pki/apiserver-etcd-client.crt")),
    ("etcd-keyfile", Fixed("/etc/kubernetes/pki/apiserver-etcd-client.key")),
    ("etcd-servers", Derived),
    ("kubelet-certificate-authority", CA),
    ("kubelet-client-certificate", Fixed("/etc/kubernetes/pki/apiserver-kubelet-client.crt")),
    ("kubelet-client-key", Fixed("/etc/kubernetes/pki/apiserver-kubelet-client.key")),
    ("kubelet-preferred-address-types", Derived),
    ("proxy-client-cert-file", Fixed("/etc/kubernetes/pki/front-proxy-client.crt")),
    ("proxy-client-key-file", Fixed("/etc/kubernetes/pki/front-proxy-client.key")),
    ("requestheader-allowed-names", Stock("front-proxy-client")),
    ("requestheader-client-ca-file", FRONT_PROXY_CA),
    ("requestheader-extra-headers-prefix", Stock("X-Remote-Extra-")),
    ("requestheader-group-headers", Stock("X-Remote-Group")),
    ("requestheader-username-headers", Stock("X-Remote-User")),
    ("secure-port", Fixed("6443")),
    ("service-account-issuer", Stock("https://kubernetes.default.svc.cluster.local")),
    ("service-account-key-file", Stock("/etc/kubernetes/pki/sa.pub")),
    ("service-account-signing-key-file", Fixed("/etc/kubernetes/pki/sa.key")),
    ("service-cluster-ip-range", Derived),
    ("tls-cert-file", Fixed("/etc/kubernetes/pki/apiserver.crt")),
    ("tls-private-key-file", Fixed("/etc/kubernetes/pki/apiserver.key")),
];

const CONTROLLER_MANAGER: &[(&str, FlagRule)] = &[
    ("allocate-node-cidrs", Stock("true")),
    ("authentication-kubeconfig", Fixed("/etc/kubernetes/controller-manager.conf")),
    ("authorization-kubeconfig", Fixed("/etc/kubernetes/controller-manager.conf")),
    ("client-ca-file", CA),
    ("cluster-cidr", Derived),
    ("cluster-name", Stock("kubernetes")),
    ("cluster-signing-cert-file", CA),
    ("cluster-signing-key-file", Fixed("/etc/kubernetes/pki/ca.key")),
    ("controllers", Stock("*,bootstrapsigner,tokencleaner")),
    ("kubeconfig", Fixed("/etc/kubernetes/controller-manager.conf")),
    ("leader-elect", Stock("true")),
    ("node-cidr-mask-size", Derived),
    ("node-cidr-mask-size-ipv4", Derived),
    ("requestheader-client-ca-file", FRONT_PROXY_CA),
    ("root-ca-file", CA),
    ("secure-port", Fixed("10257")),
    ("service-account-private-key-file", Fixed("/etc/kubernetes/pki/sa.key")),
    ("service-cluster-ip-range", Derived),
    ("use-service-account-credentials", Stock("true")),
];

const SCHEDULER: &[(&str, FlagRule)] = &[
    ("authentication-kubeconfig", Fixed("/etc/kubernetes/scheduler.conf")),
    ("authorization-kubeconfig", Fixed("/etc/kubernetes/scheduler.conf")),
    ("kubeconfig", Fixed("/etc/kubernetes/scheduler.conf")),
    ("leader-elect", Stock("true")),
    ("secure-port", Fixed("10259")),
];

const ETCD: &[(&str, FlagRule)] = &[
    ("advertise-client-urls", Derived),
    ("cert-file", Fixed("/etc/kubernetes/pki/etcd/server.crt")),
    ("client-cert-auth", Stock("true")),
    ("data-dir", Fixed("/var/lib/etcd")),
    ("experimental-initial-corrupt-check", Stock("true")),
    ("experimental-watch-progress-notify-interval", Stock("5s")),
    ("feature-gates", Stock("InitialCorruptCheck=true")),
    ("initial-advertise-peer-urls", Derived),
    ("initial-cluster", Derived),
    ("initial-cluster-state", Derived),
    ("initial-cluster-token", Derived),
    ("key-file", Fixed("/etc/kubernetes/pki/etcd/server.key")),
    ("listen-client-urls", Derived),
    ("listen-metrics-urls", Stock("http://127.0.0.1:2381")),
    ("listen-peer-urls", Derived),
    ("name", Derived),
    ("peer-cert-file", Fixed("/etc/kubernetes/pki/etcd/peer.crt")),
    ("peer-client-cert-auth", Stock("true")),
    ("peer-key-file", Fixed("/etc/kubernetes/pki/etcd/peer.key")),
    ("peer-trusted-ca-file", ETCD_CA),
    ("snapshot-count", Stock("10000")),
    ("trusted-ca-file", ETCD_CA),
    ("watch-progress-notify-interval", Stock("5s")),
];

const KUBELET: &[(&str, FlagRule)] = &[
    ("bootstrap-kubeconfig", Derived),
    ("cert-dir", Fixed("/var/lib/kubelet/pki")),
    ("cgroup-driver", Derived),
    ("config", Fixed("/var/lib/kubelet/config.yaml")),
    ("config-dir", Stock("/etc/kubernetes/kubelet.conf.d")),
    ("container-runtime-endpoint", Derived),
    ("hostname-override", Derived),
    ("kubeconfig", Fixed("/etc/kubernetes/kubelet.conf")),
    ("node-ip", Derived),
    // These three act only when a Node is registered, and the Node keeps what they gave it.
    ("node-labels", Derived),
    ("provider-id", Derived),
    ("register-with-taints", Derived),
    ("pod-infra-container-image", Derived),
    ("pod-manifest-path", Fixed("/etc/kubernetes/manifests")),
    ("port", Fixed("10250")),
    ("root-dir", Fixed("/var/lib/kubelet")),
];

fn rule(program: CoreComponent, flag: &str) -> Option<FlagRule> {
    let table = match program {
        CoreComponent::Etcd => ETCD,
        CoreComponent::ApiServer => API_SERVER,
        CoreComponent::ControllerManager => CONTROLLER_MANAGER,
        CoreComponent::Scheduler => SCHEDULER,
        CoreComponent::Kubelet => KUBELET,
    };
    table.iter().find(|(name, _)| *name == flag).map(|(_, rule)| *rule)
}

/// The flags that the spec must have for the component to run as it does now.
pub fn added(program: CoreComponent, flags: &Flags) -> Flags {
    let mut added = flags.0.clone();
    added.retain(|name, values| match rule(program, name) {
        None => true,
        Some(Stock(stock)) => *values != [stock],
        Some(Fixed(_) | Derived) => false,
    });
    Flags(added)
}

/// Whether keelyard itself writes this file, which a flag of kubeadm's names.
pub fn is_managed_file(path: &str) -> bool {
    let mut rules = [API_SERVER, CONTROLLER_MANAGER, SCHEDULER, ETCD].into_iter().flatten();
    rules.any(|(_, rule)| matches!(rule, Stock(value) | Fixed(value) if *value == path))
}

pub fn check_fixed(analysis: &mut Analysis, host: &str, program: CoreComponent, flags: &Flags) {
    for (name, values) in flags.iter() {
        if let Some(Fixed(needed)) = rule(program, name)
            && let Some(value) = values.last().filter(|value| *value != needed)
        {
            let program = program.name();
            analysis.problem(format!("{host}: {program} has `--{name}={value}`, and keelyard needs {needed} there"));
        }
    }
}

/// Puts each host's added flags in `extraArgs`, which holds one set of flags for all nodes.
pub fn keep(analysis: &mut Analysis, program: CoreComponent, by_host: &[(&str, Flags)], fix: &str) {
    let Some(((first, flags), others)) = by_host.split_first() else { return };
    for (other, other_flags) in others {
        for name in flags.keys().chain(other_flags.keys()).filter(|name| flags.get(*name) != other_flags.get(*name)) {
            let program = program.name();
            analysis.problem(format!("the {program} flag `--{name}` differs between {first} and {other}; {fix}"));
        }
    }
    for (name, values) in flags.iter() {
        let value = if let [only] = values.as_slice() { json!(only) } else { json!(values) };
        analysis.set_at(&["kubernetes", "extraArgs", program.key(), name], value);
    }
}
