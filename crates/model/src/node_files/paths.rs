//! Where things are on a node. Whatever kubeadm also has is where kubeadm puts it.

pub const KUBERNETES: &str = "/etc/kubernetes";
pub const MANIFESTS: &str = "/etc/kubernetes/manifests";
pub const PKI: &str = "/etc/kubernetes/pki";
pub const ETCD_PKI: &str = "/etc/kubernetes/pki/etcd";
pub const CA: &str = "/etc/kubernetes/pki/ca.crt";
pub const ENCRYPTION_CONFIG: &str = "/etc/kubernetes/encryption.yaml";
pub const AUDIT_POLICY: &str = "/etc/kubernetes/audit-policy.yaml";
pub const AUDIT_LOGS: &str = "/var/log/kubernetes/audit";
pub const ETCD_DATA: &str = "/var/lib/etcd";

/// A link to etcd's CA that is kept inside the member's data. etcd cannot start without it, so a member that has lost
/// its data never bootstraps an empty cluster.
pub const ETCD_GUARD: &str = "/var/lib/etcd/member/ca-link-kept-with-the-data.crt";

pub const KUBELET_DATA: &str = "/var/lib/kubelet";
pub const KUBELET_CONFIG: &str = "/var/lib/kubelet/config.yaml";
pub const KUBELET_INSTANCE_CONFIG: &str = "/var/lib/kubelet/instance-config.yaml";
/// The user's own kubelet settings, which keelyard never writes.
pub const KUBELET_DROP_INS: &str = "/etc/kubernetes/kubelet.conf.d";
pub const CREDENTIAL_PROVIDER_CONFIG: &str = "/etc/keelyard/credential-provider.yaml";
pub const KUBELET_KUBECONFIG: &str = "/etc/kubernetes/kubelet.conf";
pub const KUBELET_CERT: &str = "/var/lib/kubelet/pki/kubelet.crt";
pub const KUBELET_KEY: &str = "/var/lib/kubelet/pki/kubelet.key";
/// A link that kubelet moves each time it renews its client certificate.
pub const KUBELET_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-current.pem";
pub const KUBELET_FIRST_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-issued.pem";
pub const KUBELET_RENEWED_CLIENT: &str = "/var/lib/kubelet/pki/kubelet-client-renewed.pem";
/// With this certificate and key, a worker requests new certificates, even after the others have expired.
pub const RENEWAL_CERT: &str = "/var/lib/kubelet/pki/renewal-client.crt";
pub const RENEWAL_KEY: &str = "/var/lib/kubelet/pki/renewal-client.key";
/// The machine's resolv.conf without its loopback servers, when it has any.
pub const POD_RESOLV_CONF: &str = "/etc/kubernetes/resolv.conf";

pub const INSTALL: &str = "/opt/keelyard";
pub const BIN: &str = "/opt/keelyard/bin";
/// Binaries and image archives, each named by its SHA-256.
pub const STORE: &str = "/opt/keelyard/store";
pub const NODE_BINARY: &str = "/opt/keelyard/bin/keelyard-node";
pub const LOAD_BALANCERS: &str = "/opt/keelyard/load-balancers";
/// The agent of a local node lists the Services' addresses here, for `provider.local.ports`.
pub const LOAD_BALANCER_TABLE: &str = "/opt/keelyard/load-balancers/services.json";
pub const CNI_BIN: &str = "/opt/cni/bin";
pub const CNI_CONFIG: &str = "/etc/cni/net.d";

pub const FIREWALL: &str = "/etc/keelyard/firewall.nft";
pub const METADATA_REDIRECT: &str = "/etc/keelyard/metadata.nft";
/// Holds the pods' range while policies are enforced, for the rules that close the pod network after a reboot.
pub const NETWORK_POLICY: &str = "/etc/keelyard/network-policy";
/// The builtin pod network's ranges, from which its rules are restored after a reboot.
pub const POD_NETWORK: &str = "/etc/keelyard/pod-network.json";
pub const API_PROXY_CONFIG: &str = "/etc/keelyard/api-proxy.json";
pub const API_VIP_CONFIG: &str = "/etc/keelyard/api-vip.json";
pub const JOIN_CONFIG: &str = "/etc/keelyard/join-service.json";
pub const JOIN_OFFER: &str = "/etc/keelyard/join-offer.json";
pub const MAINTENANCE_CONFIG: &str = "/etc/keelyard/maintenance.json";
pub const BACKUP_CONFIG: &str = "/etc/keelyard/backup.json";
pub const BACKUP_KEYS: &str = "/etc/keelyard/backup-keys.json";
/// The user's own environment file, with credentials for a bucket.
pub const BACKUP_ENVIRONMENT: &str = "/etc/keelyard/backup.env";

/// The variables that name the cluster's HTTP proxy.
pub const PROXY_ENVIRONMENT: &str = "/etc/keelyard/proxy.env";

pub const POOL_SYSCTLS: &str = "/etc/sysctl.d/99-keelyard-pool.conf";
pub const POOL_MODULES: &str = "/etc/modules-load.d/keelyard-pool.conf";
/// What the pool's settings have changed on the node.
pub const POOL_RECORD: &str = "/var/lib/keelyard-node/pool.json";

/// This file sorts early, so that a higher limit in any file of the machine's own wins.
pub const INOTIFY_SYSCTLS: &str = "/etc/sysctl.d/10-keelyard-inotify.conf";
/// This file sorts after those in which distributions turn forwarding off, and before the pool's.
pub const FORWARDING_SYSCTLS: &str = "/etc/sysctl.d/99-keelyard-forwarding.conf";
pub const NETWORKD_CONFIG: &str = "/etc/systemd/networkd.conf.d/keelyard.conf";
/// This file sorts last, since it adds to a list that an earlier file may set.
pub const NETWORK_MANAGER_CONFIG: &str = "/etc/NetworkManager/conf.d/zz-keelyard.conf";

/// Holds a directory for each volume of the StorageClass `local`.
pub const VOLUMES: &str = "/var/lib/keelyard-volumes";

pub const NODE_STATE: &str = "/var/lib/keelyard-node";
/// Holds the id of the cluster that the machine belongs to.
pub const OWNER: &str = "/var/lib/keelyard-node/owner";
pub const BACKUP_STATUS: &str = "/var/lib/keelyard-node/backup-status.json";
pub const MAINTENANCE_STATE: &str = "/var/lib/keelyard-node/maintenance-state.json";
pub const MAINTENANCE_PAUSE: &str = "/var/lib/keelyard-node/maintenance-pause.json";
/// Files for node-exporter.
pub const METRICS: &str = "/var/lib/keelyard-node/metrics";
pub const RESTORE: &str = "/var/lib/keelyard-node/restore";
pub const RESTORE_SNAPSHOT: &str = "/var/lib/keelyard-node/restore/snapshot.db";

pub fn pki(file: &str) -> String {
    format!("{PKI}/{file}")
}

pub fn kubeconfig(user: &str) -> String {
    format!("{KUBERNETES}/{user}.conf")
}

pub fn stored(sha256: &str) -> String {
    format!("{STORE}/{sha256}")
}
