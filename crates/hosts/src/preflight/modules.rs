//! The kernel modules that a node needs, and the packages that hold them.

use keelyard_spec::Cni;

use super::candidate::HostFindings;
use crate::facts::HostFacts;

const EVERY_CNI: &[Cni] = &[Cni::Builtin, Cni::Flannel, Cni::Cilium, Cni::Calico];
const WITH_BRIDGE: &[Cni] = &[Cni::Builtin, Cni::Flannel];
const WITH_IPTABLES: &[Cni] = &[Cni::Flannel, Cni::Cilium, Cni::Calico];

enum Requirement {
    /// kube-proxy needs the module.
    Always,
    /// These CNIs cannot work without the module.
    RequiredBy(&'static [Cni]),
    /// These CNIs cannot work without the module, and with any other CNI something is likely to fail.
    RecommendedAndRequiredBy(&'static [Cni]),
}

const MODULES: [(&str, Requirement); 11] = [
    ("nf_tables", Requirement::Always),
    ("nf_conntrack", Requirement::Always),
    ("veth", Requirement::RequiredBy(EVERY_CNI)),
    ("vxlan", Requirement::RequiredBy(EVERY_CNI)),
    ("bridge", Requirement::RequiredBy(WITH_BRIDGE)),
    ("ip_set", Requirement::RequiredBy(&[Cni::Calico])),
    ("br_netfilter", Requirement::RecommendedAndRequiredBy(&[Cni::Flannel])),
    ("xt_comment", Requirement::RecommendedAndRequiredBy(WITH_IPTABLES)),
    ("xt_conntrack", Requirement::RecommendedAndRequiredBy(WITH_IPTABLES)),
    // A host may do without these two, if it uses legacy iptables or another snapshotter.
    ("nft_compat", Requirement::RecommendedAndRequiredBy(&[])),
    ("overlay", Requirement::RecommendedAndRequiredBy(&[])),
];

/// The modules to look for on a host.
pub fn names() -> Vec<&'static str> {
    MODULES.iter().map(|(name, _)| *name).collect()
}

/// `packages` are those that the host's pool installs.
pub fn check(facts: &HostFacts, cni: Cni, packages: &[String], findings: &mut HostFindings) {
    let mut missing = Vec::new();
    let mut is_fatal = false;
    for (name, requirement) in MODULES.iter().filter(|(name, _)| facts.missing_modules.contains(*name)) {
        let is_required = match requirement {
            Requirement::Always => true,
            Requirement::RequiredBy(networks) | Requirement::RecommendedAndRequiredBy(networks) => {
                networks.contains(&cni)
            }
        };
        if is_required || matches!(requirement, Requirement::RecommendedAndRequiredBy(_)) {
            missing.push(*name);
            is_fatal |= is_required;
        }
    }
    if missing.is_empty() {
        return;
    }
    let missing = missing.join(", ");
    let package = package(facts);
    let may_be_installed = packages.iter().any(|name| name.starts_with("kernel-") || name.starts_with("linux-"));
    if is_fatal && !may_be_installed {
        findings.problems.push(format!("it lacks the kernel modules {missing}; install {package}"));
    } else {
        findings.warnings.push(format!(
            "it lacks the kernel modules {missing}, so containers, `hostPort` or NetworkPolicy may fail; \
             install {package}"
        ));
    }
}

/// The package is named with the running kernel's release, since the newest one may be for another kernel.
fn package(facts: &HostFacts) -> String {
    let release = &facts.kernel_release;
    let by_system = |system: &str| match system {
        "rhel" | "centos" | "fedora" if release.contains("uek") => Some(format!("kernel-uek-modules-extra-{release}")),
        "rhel" | "centos" | "fedora" => Some(format!("kernel-modules-extra-{release}")),
        "ubuntu" => Some(format!("linux-modules-extra-{release}")),
        "debian" => Some(format!("linux-image-{release}")),
        "suse" => Some("kernel-default".to_owned()),
        _ => None,
    };
    match std::iter::once(&facts.os).chain(&facts.os_like).find_map(|system| by_system(system)) {
        Some(name) => format!("the package {name}"),
        None => format!("the package that has the modules of kernel {release}"),
    }
}
