//! What `kubernetes.hardening` changes. `docs/security.md` goes through the CIS benchmark's checks.

use keelyard_spec::{CoreComponent, Kubernetes};

use crate::{Listener, ports};

/// The suites of TLS 1.2 with forward secrecy and authenticated encryption. Those of TLS 1.3 cannot be chosen.
pub(super) const CIPHER_SUITES: [&str; 6] = [
    "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305",
    "TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256",
    "TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384",
    "TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305",
];

/// The limit on processes and threads in one pod. It stops a fork bomb, and leaves room for a large JVM.
pub(super) const POD_PIDS_LIMIT: u32 = 16_384;

/// How many terminated pods are kept before the oldest are deleted.
pub(super) const TERMINATED_PODS_KEPT: u32 = 1000;

/// Where Fedora and its relatives keep their trusted roots. The rest of `/etc/pki` holds the host's private keys.
pub const PUBLIC_PKI_DIRECTORIES: [&str; 2] = ["/etc/pki/ca-trust", "/etc/pki/tls/certs"];

/// The parts of `/etc/pki` that pods mount, since `/etc/ssl/certs` may link into them.
pub(crate) fn pki_directories(kubernetes: &Kubernetes) -> &'static [&'static str] {
    if kubernetes.hardening { &PUBLIC_PKI_DIRECTORIES } else { &["/etc/pki"] }
}

/// Whether this listener is the scheduler's or the controller-manager's, and hardening binds it to loopback.
pub(crate) fn keeps_on_loopback(listener: &Listener, kubernetes: &Kubernetes, is_scraped: bool) -> bool {
    let owners =
        [(ports::CONTROLLER_MANAGER, CoreComponent::ControllerManager), (ports::SCHEDULER, CoreComponent::Scheduler)];
    let Some((_, program)) = owners.into_iter().find(|(known, _)| known == listener) else { return false };
    let has_user_address = kubernetes.extra_args.of(program).contains_key("bind-address");
    kubernetes.hardening && !is_scraped && !has_user_address
}
