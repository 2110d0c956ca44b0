//! The static pods of the API server, the controller-manager and the scheduler.

use std::path::Path;

use keelyard_spec::release::CoreImage;
use keelyard_spec::{Audit, Network};
use serde_json::{Value, json};

use super::paths::{self, pki};
use super::static_pod::Probe;
use super::{ControlPlaneComponent, NodeSettings, StaticPod, hardening};
use crate::{Listener, ports};

/// Logs who did what, without bodies, so that no Secret or token reaches the log.
pub const DEFAULT_AUDIT_POLICY: &str = "\
apiVersion: audit.k8s.io/v1
kind: Policy
omitStages: [RequestReceived]
rules:
  - level: None
    nonResourceURLs: [/healthz*, /livez*, /readyz*, /version]
  - level: None
    resources:
      - {group: coordination.k8s.io, resources: [leases]}
      - {group: \"\", resources: [events]}
      - {group: events.k8s.io}
  - level: Metadata
";

/// `key` is 32 bytes in base64.
pub fn encryption_config(key: &str) -> Value {
    json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{
            "resources": ["secrets"],
            "providers": [{"secretbox": {"keys": [{"name": "key1", "secret": key}]}}, {"identity": {}}],
        }],
    })
}

pub fn api_server(node: &NodeSettings) -> StaticPod {
    let kubernetes = &node.kubernetes;
    let port = ports::API_SERVER.port;
    let probe = Probe { host: node.address.to_string(), port, https: true, live: "/livez", ready: "/readyz" };
    let mut pod =
        StaticPod::new(ControlPlaneComponent::ApiServer, node.release().image(CoreImage::ApiServer), "250m", probe);
    pod.annotations
        .insert("kubeadm.kubernetes.io/kube-apiserver.advertise-address.endpoint", format!("{}:{port}", node.address));
    pod.mount_directory(paths::PKI, false).mount_file(paths::ENCRYPTION_CONFIG);
    pod.flag("advertise-address", node.address)
        .flag("secure-port", port)
        .flag("allow-privileged", true)
        .flag("authorization-mode", "Node,RBAC")
        .flag("enable-admission-plugins", "NodeRestriction")
        .flag("enable-bootstrap-token-auth", true)
        .flag("profiling", false)
        .flag("service-cluster-ip-range", node.network.service_cidr)
        .file_flag("client-ca-file", paths::CA)
        .file_flag("encryption-provider-config", paths::ENCRYPTION_CONFIG)
        // The server reloads these two files, so a new name in the certificate needs no restart.
        .flag("tls-cert-file", pki("apiserver.crt"))
        .flag("tls-private-key-file", pki("apiserver.key"))
        .flag("etcd-servers", format!("https://127.0.0.1:{}", ports::ETCD_CLIENT.port))
        .file_flag("etcd-cafile", pki("etcd/ca.crt"))
        .file_flag("etcd-certfile", pki("apiserver-etcd-client.crt"))
        .file_flag("etcd-keyfile", pki("apiserver-etcd-client.key"))
        .flag("kubelet-preferred-address-types", "InternalIP,ExternalIP,Hostname")
        .file_flag("kubelet-certificate-authority", paths::CA)
        .file_flag("kubelet-client-certificate", pki("apiserver-kubelet-client.crt"))
        .file_flag("kubelet-client-key", pki("apiserver-kubelet-client.key"))
        .flag("service-account-issuer", kubernetes.default_issuer())
        .file_flag("service-account-key-file", pki("sa.pub"))
        .file_flag("service-account-signing-key-file", pki("sa.key"))
        // Two seconds are enough for every node's proxy and the `kubernetes` Service to stop using a terminating
        // server.
        .flag("shutdown-delay-duration", format!("{}s", kubernetes.api_shutdown_seconds.unwrap_or(2)))
        .flag("shutdown-send-retry-after", true)
        .flag("shutdown-watch-termination-grace-period", "2s");
    if let Some(cloud) = node.cloud.as_ref().filter(|cloud| !cloud.issuers.is_empty()) {
        pod.own_flags.0.insert("service-account-issuer".to_owned(), cloud.issuers.clone());
        // The audience defaults to the first issuer, and a change of audience would invalidate every pod's token.
        pod.flag("api-audiences", kubernetes.default_issuer());
    }
    if kubernetes.aggregation {
        pod.file_flag("requestheader-client-ca-file", pki("front-proxy-ca.crt"))
            .file_flag("proxy-client-cert-file", pki("front-proxy-client.crt"))
            .file_flag("proxy-client-key-file", pki("front-proxy-client.key"))
            .flag("requestheader-allowed-names", "front-proxy-client")
            .flag("requestheader-username-headers", "X-Remote-User")
            .flag("requestheader-group-headers", "X-Remote-Group")
            .flag("requestheader-extra-headers-prefix", "X-Remote-Extra-")
            .flag("enable-aggregator-routing", true);
    }
    if kubernetes.audit != Audit::Off {
        pod.mount_file(paths::AUDIT_POLICY)
            .mount_directory(paths::AUDIT_LOGS, true)
            .file_flag("audit-policy-file", paths::AUDIT_POLICY)
            .flag("audit-log-path", format!("{}/audit.log", paths::AUDIT_LOGS))
            .flag("audit-log-maxage", 30)
            .flag("audit-log-maxbackup", 10)
            .flag("audit-log-maxsize", 100);
    }
    if let Some(oidc) = &kubernetes.oidc {
        pod.flag("oidc-issuer-url", &oidc.issuer).flag("oidc-client-id", &oidc.client_id);
        for (flag, claim) in [("oidc-username-claim", &oidc.username_claim), ("oidc-groups-claim", &oidc.groups_claim)]
        {
            if let Some(claim) = claim {
                pod.flag(flag, claim);
            }
        }
    }
    if kubernetes.hardening {
        pod.flag("tls-cipher-suites", hardening::CIPHER_SUITES.join(","))
            .flag("service-account-extend-token-expiration", false);
    }
    pod.request_memory(kubernetes, "256Mi");
    pod.finish_flags(kubernetes);
    with_host_files(pod, node)
}

pub fn controller_manager(node: &NodeSettings) -> StaticPod {
    let image = node.release().image(CoreImage::ControllerManager);
    let probe = loopback_probe(&ports::CONTROLLER_MANAGER, "/healthz", "/healthz");
    let mut pod = StaticPod::new(ControlPlaneComponent::ControllerManager, image, "200m", probe);
    as_api_client(&mut pod, "controller-manager");
    for file in ["signing-ca.crt", "ca.key", "sa.key"] {
        pod.mount_file(&pki(file));
    }
    pod.flag("controllers", "*,bootstrapsigner,tokencleaner")
        .flag("use-service-account-credentials", true)
        // keelyard's own nodes are registered with their range. This allocates one to nodes that `kubeadm join` adds.
        .flag("allocate-node-cidrs", true)
        .flag("cluster-cidr", node.network.pod_cidr)
        .flag("service-cluster-ip-range", node.network.service_cidr)
        .flag("cluster-signing-duration", "8760h")
        .file_flag("cluster-signing-cert-file", pki("signing-ca.crt"))
        .file_flag("cluster-signing-key-file", pki("ca.key"))
        .file_flag("root-ca-file", paths::CA)
        .file_flag("service-account-private-key-file", pki("sa.key"))
        // Priority and fairness protect the API server, so the default of 20 would only slow every rollout.
        .flag("kube-api-qps", 100)
        .flag("kube-api-burst", 200);
    if node.cloud.is_some() {
        pod.flag("cloud-provider", "external");
    }
    if node.network.mask_size() != Network::DEFAULT_MASK_SIZE {
        pod.flag("node-cidr-mask-size", node.network.mask_size());
    }
    if node.kubernetes.hardening {
        pod.flag("terminated-pod-gc-threshold", hardening::TERMINATED_PODS_KEPT);
    }
    bind(&mut pod, &ports::CONTROLLER_MANAGER, node);
    pod.request_memory(&node.kubernetes, "64Mi");
    pod.finish_flags(&node.kubernetes);
    with_host_files(pod, node)
}

pub fn scheduler(node: &NodeSettings) -> StaticPod {
    let probe = loopback_probe(&ports::SCHEDULER, "/livez", "/readyz");
    let mut pod =
        StaticPod::new(ControlPlaneComponent::Scheduler, node.release().image(CoreImage::Scheduler), "100m", probe);
    as_api_client(&mut pod, "scheduler");
    bind(&mut pod, &ports::SCHEDULER, node);
    pod.request_memory(&node.kubernetes, "32Mi");
    pod.finish_flags(&node.kubernetes);
    with_host_files(pod, node)
}

fn bind(pod: &mut StaticPod, listener: &Listener, node: &NodeSettings) {
    if hardening::keeps_on_loopback(listener, &node.kubernetes, node.exposes_metrics) {
        pod.flag("bind-address", "127.0.0.1");
    }
}

fn loopback_probe(listener: &Listener, live: &'static str, ready: &'static str) -> Probe {
    Probe { host: "127.0.0.1".into(), port: listener.port, https: true, live, ready }
}

/// Sets up a component that serves only HTTPS, delegates authentication to the API server, and mounts only its own key.
fn as_api_client(pod: &mut StaticPod, user: &str) {
    let kubeconfig = paths::kubeconfig(user);
    let cert = pki(&format!("{user}.crt"));
    let key = pki(&format!("{user}.key"));
    let port = pod.probe.port;
    pod.mount_file(&kubeconfig).mount_file(&cert).mount_file(&key).mount_file(paths::CA);
    pod.file_flag("kubeconfig", &kubeconfig)
        .flag("authentication-kubeconfig", &kubeconfig)
        .flag("authorization-kubeconfig", &kubeconfig)
        .flag("authentication-skip-lookup", true)
        .file_flag("client-ca-file", paths::CA)
        .file_flag("tls-cert-file", cert)
        .file_flag("tls-private-key-file", key)
        .flag("secure-port", port)
        .flag("leader-elect", true)
        .flag("profiling", false);
}

fn with_host_files(mut pod: StaticPod, node: &NodeSettings) -> StaticPod {
    pod.mount_directory("/etc/ssl/certs", false);
    for directory in hardening::pki_directories(&node.kubernetes) {
        pod.mount_directory(directory, false);
    }
    for extra in &node.kubernetes.extra_files {
        let path = extra.path.to_string_lossy();
        pod.mount_file(&path);
        pod.inputs.push(path.into_owned());
    }
    // A flag may name a file in the rest of /etc/pki. Some flags take several, with commas or a colon between them.
    let values = node.kubernetes.extra_args.of(pod.component.program()).values().flatten();
    for path in values.flat_map(|value| value.split([',', ':'])) {
        if path.starts_with("/etc/pki/") && !path.contains("..") && !pod.can_read(Path::new(path)) {
            pod.mount_host_path(path);
        }
    }
    pod
}
