//! etcd's static pod, and the pod that restores a snapshot.

use std::net::Ipv4Addr;

use keelyard_spec::release::CoreImage;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::paths::{self, pki};
use super::static_pod::Probe;
use super::{ControlPlaneComponent, NodeSettings, StaticPod};
use crate::ports;

/// How a member starts for the first time. Once it has data, etcd ignores this.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EtcdStart {
    pub initial_cluster: String,
    pub joins: bool,
}

impl EtcdStart {
    pub fn alone(node: &NodeSettings) -> Self {
        Self { initial_cluster: format!("{}={}", node.name, etcd_peer_url(node.address)), joins: false }
    }
}

pub fn etcd_peer_url(address: Ipv4Addr) -> String {
    format!("https://{address}:{}", ports::ETCD_PEER.port)
}

pub fn etcd_client_url(address: Ipv4Addr) -> String {
    format!("https://{address}:{}", ports::ETCD_CLIENT.port)
}

pub fn etcd(node: &NodeSettings, start: &EtcdStart) -> StaticPod {
    let release = node.release();
    let peer = etcd_peer_url(node.address);
    let client = etcd_client_url(node.address);
    let port = ports::ETCD_METRICS.port;
    let probe = Probe { host: "127.0.0.1".into(), port, https: false, live: "/livez", ready: "/readyz" };
    let mut pod = StaticPod::new(ControlPlaneComponent::Etcd, release.image(CoreImage::Etcd), "100m", probe);
    pod.annotations.insert("kubeadm.kubernetes.io/etcd.advertise-client-urls", client.clone());
    pod.mount_directory(paths::ETCD_DATA, true).mount_directory(paths::ETCD_PKI, false);
    pod.flag("name", &node.name)
        .flag("data-dir", paths::ETCD_DATA)
        .flag("initial-cluster", &start.initial_cluster)
        .flag("initial-cluster-state", if start.joins { "existing" } else { "new" })
        .flag("initial-advertise-peer-urls", &peer)
        .flag("listen-peer-urls", &peer)
        .flag("advertise-client-urls", &client)
        .flag("listen-client-urls", format!("{},{client}", etcd_client_url(Ipv4Addr::LOCALHOST)))
        .flag(
            "listen-metrics-urls",
            format!("http://{}", ports::ETCD_METRICS.when_scraped(node.exposes_metrics).socket()),
        )
        .flag("snapshot-count", 10_000)
        .flag("client-cert-auth", true)
        .flag("peer-client-cert-auth", true)
        .file_flag("trusted-ca-file", pki("etcd/ca.crt"))
        .flag("peer-trusted-ca-file", paths::ETCD_GUARD)
        .file_flag("cert-file", pki("etcd/server.crt"))
        .file_flag("key-file", pki("etcd/server.key"))
        .file_flag("peer-cert-file", pki("etcd/peer.crt"))
        .file_flag("peer-key-file", pki("etcd/peer.key"));
    if release.etcd.minor >= 6 {
        pod.flag("feature-gates", "InitialCorruptCheck=true").flag("watch-progress-notify-interval", "5s");
    } else {
        pod.flag("experimental-initial-corrupt-check", true).flag("experimental-watch-progress-notify-interval", "5s");
    }
    pod.request_memory(&node.kubernetes, "128Mi");
    pod.finish_flags(&node.kubernetes);
    pod
}

/// A pod that restores the snapshot in [`paths::RESTORE`] to the directory `data` beside it, and then creates `done`.
///
/// `run` gives the pod a new name, because kubelet would not start a finished pod of the same name again. `toolbox` is
/// the image by which the node's runtime can get busybox.
pub fn etcd_restore(node: &NodeSettings, run: i64, toolbox: &str) -> Value {
    let mounts = json!([{"name": "restore", "mountPath": paths::RESTORE}]);
    json!({
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": format!("etcd-restore-{run}"), "namespace": "kube-system"},
        "spec": {
            "hostNetwork": true,
            "restartPolicy": "Never",
            "priority": 2_000_001_000,
            "priorityClassName": "system-node-critical",
            "initContainers": [{
                "name": "restore",
                "image": node.release().image(CoreImage::Etcd),
                "command": [
                    "etcdutl", "snapshot", "restore", paths::RESTORE_SNAPSHOT,
                    format!("--data-dir={}/data", paths::RESTORE),
                    format!("--name={}", node.name),
                    format!("--initial-cluster={}", EtcdStart::alone(node).initial_cluster),
                    format!("--initial-advertise-peer-urls={}", etcd_peer_url(node.address)),
                    // Revisions must never go back, because watchers would keep what they saw after the backup.
                    "--bump-revision=1000000000", "--mark-compacted",
                ],
                "volumeMounts": mounts,
            }],
            "containers": [{
                "name": "done",
                "image": toolbox,
                "command": ["touch", format!("{}/done", paths::RESTORE)],
                "volumeMounts": mounts,
            }],
            "volumes": [{"name": "restore", "hostPath": {"path": paths::RESTORE, "type": "Directory"}}],
        },
    })
}
