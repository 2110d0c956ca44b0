//! kubelet's configuration file.

use keelyard_spec::{Kubernetes, Network};
use serde_json::{Value, json};

use super::{MachineTraits, NodeSettings, hardening, paths};
use crate::ports;

/// The settings that suit any node of the cluster, as `kubeadm join` reads them.
pub fn shared_kubelet_config(kubernetes: &Kubernetes, network: &Network, conditions: &MachineTraits) -> Value {
    let mut config = json!({
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "authentication": {
            "anonymous": {"enabled": false},
            "webhook": {"enabled": true},
            "x509": {"clientCAFile": paths::CA},
        },
        "authorization": {"mode": "Webhook"},
        "cgroupDriver": if conditions.uses_systemd_cgroups() { "systemd" } else { "cgroupfs" },
        "clusterDNS": [network.dns_address()],
        "clusterDomain": kubernetes.cluster_domain,
        "port": ports::KUBELET.port,
        "healthzPort": ports::KUBELET_HEALTH.port,
        "readOnlyPort": 0,
        "rotateCertificates": true,
        "serverTLSBootstrap": true,
        "serializeImagePulls": false,
        "staticPodPath": paths::MANIFESTS,
        // The default is under /usr, which some systems mount read-only.
        "volumePluginDir": format!("{}/volumeplugins", paths::KUBELET_DATA),
    });
    if !kubernetes.feature_gates.is_empty() {
        config["featureGates"] = json!(kubernetes.feature_gates);
    }
    if kubernetes.hardening {
        config["tlsCipherSuites"] = json!(hardening::CIPHER_SUITES);
        config["podPidsLimit"] = json!(hardening::POD_PIDS_LIMIT);
    }
    if conditions.cgroup_v1 && kubernetes.version.minor >= 35 {
        config["failCgroupV1"] = json!(false);
    }
    if conditions.lacks_sys_resource {
        config["oomScoreAdj"] = json!(0);
    }
    if conditions.in_container {
        // The disk and the swap belong to the outer machine, so their usage says nothing about this node.
        config["failSwapOn"] = json!(false);
        config["imageGCHighThresholdPercent"] = json!(100);
        config["evictionHard"] =
            json!({"nodefs.available": "0%", "nodefs.inodesFree": "0%", "imagefs.available": "0%"});
    }
    config
}

pub fn kubelet_config(node: &NodeSettings, conditions: &MachineTraits, cri_socket: &str, resolv_conf: &str) -> Value {
    let mut config = shared_kubelet_config(&node.kubernetes, &node.network, conditions);
    config["containerRuntimeEndpoint"] = json!(cri_socket);
    config["resolvConf"] = json!(resolv_conf);
    config["serverTLSBootstrap"] = json!(false);
    config["tlsCertFile"] = json!(paths::KUBELET_CERT);
    config["tlsPrivateKeyFile"] = json!(paths::KUBELET_KEY);
    // keelyard registers the Node, so that it has its pod range, labels and taints from its first moment.
    config["registerNode"] = json!(false);
    if let Some(cloud) = &node.cloud {
        config["providerID"] = json!(cloud.provider_id);
    }
    config
}
