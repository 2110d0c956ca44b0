//! Checks where `extraFiles` may go. Each is written with mode 0600, and replaces whatever the node has at its path.
//!
//! Only paths that cannot work are refused, so the lists name single files. Users keep their own files beside
//! keelyard's, such as /etc/kubernetes/pki/oidc-ca.crt.

use std::path::Path;

use super::checker::Checker;
use crate::{Audit, Spec};

/// Directories whose whole content keelyard manages.
const MANAGED_DIRECTORIES: &[&str] =
    &["/etc/kubernetes/manifests", "/opt/keelyard/store", "/var/lib/etcd", "/var/lib/keelyard-node/restore"];

/// The files that keelyard writes on control-plane nodes, by directory.
const MANAGED_FILES: &[(&str, &[&str])] = &[
    ("/etc/containerd", &["config.toml"]),
    (
        "/etc/keelyard",
        &[
            "api-proxy.json",
            "backup-keys.json",
            "backup.json",
            "credential-provider.yaml",
            "firewall.nft",
            "join-offer.json",
            "join-service.json",
            "maintenance.json",
            "metadata.nft",
            "proxy.env",
        ],
    ),
    ("/etc/modules-load.d", &["keelyard-pool.conf"]),
    ("/etc/sysctl.d", &["99-keelyard-pool.conf"]),
    (
        "/etc/kubernetes",
        &[
            "admin.conf",
            "controller-manager.conf",
            "encryption.yaml",
            "kubelet.conf",
            "scheduler.conf",
            "super-admin.conf",
        ],
    ),
    ("/etc/kubernetes/pki", &["sa.key", "sa.pub", "signing-ca.crt"]),
    (
        "/etc/systemd/system",
        &[
            "containerd.service",
            "keelyard-agent.service",
            "keelyard-api-proxy.service",
            "keelyard-backup.service",
            "keelyard-firewall.service",
            "keelyard-join-service.service",
            "keelyard-maintenance.service",
            "kubelet.service",
        ],
    ),
    ("/opt/cni/bin", &["bridge", "host-local", "loopback", "portmap"]),
    (
        "/opt/keelyard/bin",
        &["containerd", "containerd-shim-runc-v2", "ctr", "keelyard-node", "kubectl", "kubelet", "runc"],
    ),
    (
        "/var/lib/keelyard-node",
        &[
            "backup-status.json",
            "journal",
            "last-good.json",
            "owner",
            "pool.json",
            "undo-containerd.json",
            "undo-kubelet.json",
        ],
    ),
    ("/var/lib/kubelet", &["config.yaml", "instance-config.yaml"]),
    (
        "/var/lib/kubelet/pki",
        &["kubelet-client-current.pem", "kubelet-client-issued.pem", "kubelet.crt", "kubelet.key"],
    ),
];

const PKI: &str = "/etc/kubernetes/pki";
/// Each has a `.crt` and a `.key` in [`PKI`].
const KEY_PAIRS: &[&str] = &[
    "apiserver",
    "apiserver-etcd-client",
    "apiserver-kubelet-client",
    "ca",
    "controller-manager",
    "etcd/ca",
    "etcd/healthcheck-client",
    "etcd/peer",
    "etcd/server",
    "front-proxy-ca",
    "front-proxy-client",
    "scheduler",
];

/// keelyard manages this file only if `audit` is on.
const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy.yaml";

/// No file can be created in these.
const KERNEL_DIRECTORIES: &[&str] = &["/proc", "/sys"];

/// A node needs its own version of these files to run, and to accept logins.
const ESSENTIAL_FILES: &[&str] = &[
    "/dev/null",
    "/dev/random",
    "/dev/urandom",
    "/dev/zero",
    "/etc/group",
    "/etc/gshadow",
    "/etc/passwd",
    "/etc/shadow",
    "/run/containerd/containerd.sock",
];

const BINARY_DIRECTORIES: &[&str] = &["/bin", "/sbin", "/usr/bin", "/usr/sbin"];
/// An extra file is not executable, so it cannot replace one of these binaries.
const ESSENTIAL_BINARIES: &[&str] = &["bash", "env", "init", "ip", "mount", "nft", "sh", "sshd", "sudo", "systemctl"];

/// Directories that nodes have, besides the parents of the paths in the other lists.
const OTHER_DIRECTORIES: &[&str] = &[
    "/etc/cni/net.d",
    "/etc/kubernetes/kubelet.conf.d",
    "/etc/pki",
    "/etc/ssl/certs",
    "/home",
    "/lib",
    "/root",
    "/tmp",
    "/usr/lib",
    "/usr/local/bin",
    "/var/lib/containerd",
    "/var/lib/kubelet/pods",
    "/var/log/pods",
];

/// Replacing one of these can work, but affects more than the control plane.
pub(super) const SHARED_FILES: &[&str] = &[
    "/etc/fstab",
    "/etc/hostname",
    "/etc/hosts",
    "/etc/kubernetes/resolv.conf",
    "/etc/machine-id",
    "/etc/nsswitch.conf",
    "/etc/os-release",
    "/etc/resolv.conf",
    "/etc/ssh/sshd_config",
    "/etc/ssl/certs/ca-certificates.crt",
    "/etc/sudoers",
    "/root/.ssh/authorized_keys",
    "/usr/local/bin/kubectl",
];

const FIX: &str = "put the file elsewhere, such as under /etc/kubernetes/extra";

pub fn check(checker: &mut Checker, previous: Option<&Spec>) {
    let kubernetes = &checker.spec.kubernetes;
    let field = |index: usize| format!("kubernetes.extraFiles[{index}].path");
    let paths = || kubernetes.extra_files.iter().map(|file| file.path.as_path()).enumerate();
    let fields = paths().map(|(index, path)| (path, field(index)));
    checker.require_unique(fields, |path| format!("the extra file {} is given twice", path.display()), "remove one");

    for (index, path) in paths() {
        let shown = path.display();
        let inner = paths().find(|(_, other)| *other != path && other.starts_with(path));
        if let Some(why) = why_unusable(path, kubernetes.audit != Audit::Off) {
            let applied = previous.map(|spec| spec.kubernetes.extra_files.as_slice()).unwrap_or_default();
            let was_applied = applied.iter().any(|file| file.path == path);
            checker.error(&[field(index)], format!("{shown} {why}")).fix(FIX).downgrade_to_warning_if(was_applied);
        } else if let Some((inner_index, inner)) = inner {
            let message = format!("{shown} cannot be both a file and the directory of {}", inner.display());
            checker.error(&[field(index), field(inner_index)], message).fix("give each file a path of its own");
        } else if SHARED_FILES.iter().any(|shared| path == Path::new(shared)) {
            let message = format!("this replaces the nodes' own {shown}, and only root can read it then");
            checker.warning(&[field(index)], message).fix(format!("unless that is meant, {FIX}"));
        }
    }
}

pub(super) fn why_unusable(path: &Path, has_audit: bool) -> Option<&'static str> {
    // A file can neither replace a directory nor lie below another file.
    let overlaps = |other: &Path| path.starts_with(other) || other.starts_with(path);
    let overlaps_any = |list: &[&str]| list.iter().any(|other| overlaps(Path::new(other)));
    let overlaps_any_in =
        |directory: &str, names: &[&str]| names.iter().any(|name| overlaps(&Path::new(directory).join(name)));

    let is_key_pair =
        KEY_PAIRS.iter().any(|stem| overlaps_any_in(PKI, &[&format!("{stem}.crt"), &format!("{stem}.key")]));
    let is_managed_file = MANAGED_FILES.iter().any(|(directory, names)| overlaps_any_in(directory, names));
    let is_audit_policy = has_audit && overlaps(Path::new(AUDIT_POLICY));
    if is_key_pair || is_managed_file || is_audit_policy || overlaps_any(MANAGED_DIRECTORIES) {
        return Some("is a path that keelyard manages");
    }
    if OTHER_DIRECTORIES.iter().any(|directory| Path::new(directory).starts_with(path)) {
        return Some("is a directory on the nodes");
    }
    let is_essential_binary = BINARY_DIRECTORIES.iter().any(|directory| overlaps_any_in(directory, ESSENTIAL_BINARIES));
    if is_essential_binary || overlaps_any(ESSENTIAL_FILES) || overlaps_any(KERNEL_DIRECTORIES) {
        return Some("belongs to the nodes' operating system");
    }
    None
}
