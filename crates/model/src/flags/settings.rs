//! Flags that undo one of keelyard's settings, or have no effect. Each warning names the field to use.

use keelyard_spec::{Audit, CoreComponent, pod_capacity};

use super::FlagChecker;
use super::values::{boolean, integer};
use crate::catalog::{self, Addressing};
use crate::node_files::overrides::missing_items;
use crate::node_files::paths;

const REMOVE: &str = "remove it";
const NEVER_REGISTERS: &str = "has no effect, since keelyard registers the Nodes and kubelet does not";
const FIXED_POD_RANGE: &str = "has no effect on the pod ranges of keelyard's nodes";
const POD_RANGE_FIX: &str =
    "remove it; they follow from network.podCIDR, network.podCIDRMaskSize and each pool's `maxPods`";
const SAME_FOR_EVERY_NODE: &str = "gives every node the same value, in place of its own";
const ADDRESS_FIX: &str = "remove it; on hosts, a node's address is pools[].hosts[].internalAddress";
const MANAGED_FILE: &str = "replaces a file that keelyard writes and keeps current";
const MANAGED_DIRECTORY: &str = "moves files that keelyard expects in their usual place";

/// A flag, its effect on a keelyard cluster, and the fix.
const EFFECTS: &[(CoreComponent, &str, &str, &str)] = &[
    (CoreComponent::Kubelet, "node-labels", NEVER_REGISTERS, "set `labels` under pools[]"),
    (CoreComponent::Kubelet, "register-with-taints", NEVER_REGISTERS, "set `taints` under pools[]"),
    (CoreComponent::Kubelet, "register-schedulable", NEVER_REGISTERS, "set `taints` under pools[]"),
    (CoreComponent::Kubelet, "pod-cidr", FIXED_POD_RANGE, POD_RANGE_FIX),
    (CoreComponent::Kubelet, "node-ip", SAME_FOR_EVERY_NODE, ADDRESS_FIX),
    (CoreComponent::Kubelet, "provider-id", SAME_FOR_EVERY_NODE, REMOVE),
    (
        CoreComponent::Kubelet,
        "container-runtime-endpoint",
        "overrides the socket that keelyard finds and records for each node",
        "remove it; on hosts, set pools[].hosts[].criSocket",
    ),
    (
        CoreComponent::Kubelet,
        "cgroup-driver",
        "overrides a driver that keelyard chooses for each node, for kubelet and containerd alike",
        REMOVE,
    ),
    (
        CoreComponent::Kubelet,
        "config",
        MANAGED_FILE,
        "put your settings in /etc/kubernetes/kubelet.conf.d on the nodes",
    ),
    (CoreComponent::Kubelet, "kubeconfig", MANAGED_FILE, REMOVE),
    (CoreComponent::Kubelet, "client-ca-file", MANAGED_FILE, REMOVE),
    (CoreComponent::Kubelet, "tls-cert-file", MANAGED_FILE, REMOVE),
    (CoreComponent::Kubelet, "tls-private-key-file", MANAGED_FILE, REMOVE),
    (CoreComponent::Kubelet, "pod-manifest-path", MANAGED_DIRECTORY, REMOVE),
    (CoreComponent::Kubelet, "cert-dir", MANAGED_DIRECTORY, REMOVE),
    (CoreComponent::Kubelet, "root-dir", MANAGED_DIRECTORY, REMOVE),
    (CoreComponent::ControllerManager, "node-cidr-mask-size", FIXED_POD_RANGE, POD_RANGE_FIX),
    (CoreComponent::ControllerManager, "node-cidr-mask-size-ipv4", FIXED_POD_RANGE, POD_RANGE_FIX),
    (CoreComponent::ControllerManager, "allocate-node-cidrs", FIXED_POD_RANGE, POD_RANGE_FIX),
    (
        CoreComponent::ApiServer,
        "advertise-address",
        SAME_FOR_EVERY_NODE,
        "remove it; on hosts, provider.hosts.apiVIP gives the API one address",
    ),
    (CoreComponent::ApiServer, "etcd-servers", "bypasses the etcd that keelyard runs and backs up", REMOVE),
    (
        CoreComponent::ApiServer,
        "tls-cert-file",
        MANAGED_FILE,
        "add names with kubernetes.apiSANs, or use `tls-sni-cert-key`",
    ),
    (
        CoreComponent::ApiServer,
        "encryption-provider-config",
        "replaces the key that the cluster's Secrets are encrypted with, and backups do not hold yours",
        "remove it, unless your file has keelyard's key too",
    ),
    (
        CoreComponent::Etcd,
        "config-file",
        "makes etcd ignore every other flag, keelyard's among them",
        "give flags instead",
    ),
    (
        CoreComponent::Etcd,
        "force-new-cluster",
        "drops all other members at each start",
        "use `keelyard recover` instead",
    ),
    (CoreComponent::Etcd, "initial-cluster-state", SAME_FOR_EVERY_NODE, REMOVE),
    (CoreComponent::Etcd, "initial-advertise-peer-urls", SAME_FOR_EVERY_NODE, ADDRESS_FIX),
    (CoreComponent::Etcd, "advertise-client-urls", SAME_FOR_EVERY_NODE, ADDRESS_FIX),
];

/// What keelyard's kubelet uses when no flag says otherwise.
const KUBELET_PATHS: &[(&str, &str)] = &[
    ("config", paths::KUBELET_CONFIG),
    ("kubeconfig", paths::KUBELET_KUBECONFIG),
    ("client-ca-file", paths::CA),
    ("tls-cert-file", paths::KUBELET_CERT),
    ("tls-private-key-file", paths::KUBELET_KEY),
    ("pod-manifest-path", paths::MANIFESTS),
    ("cert-dir", "/var/lib/kubelet/pki"),
    ("root-dir", paths::KUBELET_DATA),
];

pub(super) fn check(checker: &mut FlagChecker) {
    for name in checker.user_flags.keys().cloned().collect::<Vec<_>>() {
        if checker.program.list_flags().contains(&name.as_str()) {
            replaced_list(checker, &name);
        } else if let Some((effect, fix)) = effect(checker, &name) {
            checker.warn(&name, format!("the {} flag `{name}` {effect}", checker.program.name())).fix(fix);
        }
    }
    match checker.program {
        CoreComponent::ApiServer => node_restriction(checker),
        CoreComponent::Kubelet => {
            cluster_dns(checker);
            max_pods(checker);
        }
        CoreComponent::Etcd | CoreComponent::ControllerManager | CoreComponent::Scheduler => {}
    }
}

fn effect(checker: &FlagChecker, name: &str) -> Option<(&'static str, &'static str)> {
    let value = checker.value(name)?;
    let own = checker.default_values(name).and_then(|values| values.last());
    let is_usual_path = checker.program == CoreComponent::Kubelet && KUBELET_PATHS.contains(&(name, value.as_str()));
    let stays_off = own.is_none() && boolean(&value) == Some(false);
    if own == Some(&value) || is_usual_path || stays_off {
        return None;
    }
    if let Some(&(.., effect, fix)) = EFFECTS.iter().find(|rule| (rule.0, rule.1) == (checker.program, name)) {
        return Some((effect, fix));
    }
    let has_audit_field = checker.spec.kubernetes.audit != Audit::Off;
    let has_audit_backend = checker.is_set("audit-log-path") || checker.is_set("audit-webhook-config-file");
    match name {
        "audit-policy-file" if has_audit_field => {
            Some(("replaces the policy of kubernetes.audit", "remove it, and name your file in kubernetes.audit"))
        }
        "audit-policy-file" if !has_audit_backend => {
            Some(("has no effect without a log or a webhook", "remove it, and name your file in kubernetes.audit"))
        }
        _ if name.starts_with("audit-") && !checker.is_set("audit-policy-file") => {
            Some(("has no effect without an audit policy", "set kubernetes.audit to `true`, or to a policy file"))
        }
        _ if name.starts_with("oidc-") && own.is_some() => {
            Some(("overrides what kubernetes.oidc says", "remove it, and set the value under kubernetes.oidc"))
        }
        "cloud-provider" if checker.spec.provider.kind().is_cloud() && value != "external" => {
            Some(("disables the cloud's controller, which initializes the Nodes", REMOVE))
        }
        _ if own.is_some_and(|own| own.starts_with(paths::KUBERNETES)) => Some((MANAGED_FILE, REMOVE)),
        _ => None,
    }
}

/// Warns in a cluster that the first release created with a list flag. `mergeListFlags: false` silences the warning.
fn replaced_list(checker: &mut FlagChecker, name: &str) {
    if checker.spec.kubernetes.merge_list_flags.is_some() {
        return;
    }
    let Some(own) = checker.default_values(name) else { return };
    let Some(effective) = checker.effective().get(name) else { return };
    let dropped = missing_items(own, effective).join(", ");
    if !dropped.is_empty() {
        let message = format!("in this cluster `{name}` replaces keelyard's own list, and so drops {dropped}");
        let fix = "set kubernetes.mergeListFlags: `true` adds to the list and restarts the program, `false` leaves it";
        checker.warn(name, message).fix(fix);
    }
}

fn node_restriction(checker: &mut FlagChecker) {
    const NAME: &str = "disable-admission-plugins";
    if checker.items(NAME).iter().any(|plugin| plugin == "NodeRestriction") {
        let message = "without NodeRestriction, each kubelet may change every Node and pod";
        checker.warn(NAME, message.to_owned()).fix("unless you mean that, take it out of this list");
    }
}

fn cluster_dns(checker: &mut FlagChecker) {
    let spec = checker.spec;
    let domain = &spec.kubernetes.cluster_domain;
    let differs = |flag: &String| !flag.trim_end_matches('.').eq_ignore_ascii_case(domain);
    if checker.value("cluster-domain").as_ref().is_some_and(differs) {
        let message = format!("`cluster-domain` changes only what pods search for, and CoreDNS still serves {domain}");
        let fix = if checker.cluster_exists {
            "remove it; only a new cluster can have another kubernetes.clusterDomain"
        } else {
            "remove it, and set kubernetes.clusterDomain"
        };
        checker.warn("cluster-domain", message).fix(fix);
    }
    let address = spec.network.dns_address().to_string();
    if checker.user_flags.contains_key("cluster-dns") && !checker.items("cluster-dns").contains(&address) {
        let message = format!("`cluster-dns` points pods away from CoreDNS, which is at {address}");
        let fix = "remove it, unless you run a DNS server there; CoreDNS's address follows from network.serviceCIDR";
        checker.warn("cluster-dns", message).fix(fix);
    }
}

fn max_pods(checker: &mut FlagChecker) {
    let network = catalog::pod_network(checker.spec.network.cni);
    let uses_node_range = network.is_some_and(|network| network.addressing != Addressing::Opaque);
    let max_pods = checker.value("max-pods").and_then(|value| integer(&value));
    let mask_size = checker.spec.network.mask_size();
    // No pod gets a range's first or last address.
    let addresses = (1i128 << (32 - mask_size)) - 2;
    if uses_node_range
        && let Some(max_pods) = max_pods
        && max_pods > addresses
    {
        let capacity = pod_capacity(mask_size);
        let message =
            format!("`max-pods` is {max_pods}, but a node's /{mask_size} has addresses for only about {capacity} pods");
        let fix =
            format!("lower it to {capacity}, or set `kubelet.maxPods` in a new pool, whose nodes get larger ranges");
        checker.warn("max-pods", message).fix(fix);
    }
}
