//! A node's identity in the cluster: kubelet's credentials and the Node object. They are the same whether keelyard sets
//! the machine up or it joins by itself.

use std::net::Ipv4Addr;

use keelyard_model::node_files::paths;
use keelyard_model::ports;
use keelyard_pki::{CertificateProfile, Kubeconfig, KubeconfigCa, KubeconfigCredentials};
use keelyard_spec::Arch;
use serde_json::{Value, json};

use crate::{Credential, CredentialForm, LeafCertificate, Phase};

#[derive(Clone, Copy)]
pub struct NodeIdentity<'a> {
    pub name: &'a str,
    pub address: Ipv4Addr,
}

/// The user name with which a node's kubelet authenticates to the API.
pub fn user(node: &str) -> String {
    format!("system:node:{node}")
}

impl NodeIdentity<'_> {
    pub fn serving_profile(self) -> CertificateProfile {
        CertificateProfile::server(user(self.name), vec![self.name.to_owned()], vec![self.address.into()])
    }

    pub fn client_profile(self) -> CertificateProfile {
        CertificateProfile::client(user(self.name), &["system:nodes"])
    }

    /// `trust` holds the cluster's CA, or two during a rotation.
    pub fn credentials(
        self,
        cluster: &str,
        trust: &str,
        serving: LeafCertificate,
        client: LeafCertificate,
    ) -> Vec<Credential> {
        let server = format!("https://{}:{}", Ipv4Addr::LOCALHOST, ports::API_PROXY.port);
        let files =
            KubeconfigCredentials::Files { cert: paths::KUBELET_CLIENT.into(), key: paths::KUBELET_CLIENT.into() };
        let kubeconfig =
            Kubeconfig::new(cluster, &server, KubeconfigCa::Embedded(trust.into()), &user(self.name), files);
        let file =
            |path: &str, text: &str, secret| CredentialForm::File { path: path.into(), text: text.into(), secret };
        let stem = paths::KUBELET_CERT.trim_end_matches(".crt").to_owned();
        let forms = [
            (Phase::Ca, file(paths::CA, trust, false)),
            (Phase::KubeletCert, CredentialForm::Pair { stem, leaf: serving }),
            (Phase::KubeletConf, CredentialForm::KubeletClient { leaf: client }),
            (Phase::KubeletConf, file(paths::KUBELET_KUBECONFIG, &kubeconfig.render(), true)),
        ];
        forms.into_iter().map(|(phase, form)| Credential { phase, form }).collect()
    }

    /// The Node before its kubelet has reported, without a pod range or its pool's labels and taints.
    pub fn bare_node(self, arch: Arch, cpus: usize, memory_bytes: u64) -> Value {
        // kubelet admits pods by this capacity until it has reported the real one. With none, it would reject its
        // static pods permanently.
        let capacity = json!({"cpu": cpus.to_string(), "memory": memory_bytes.to_string(), "pods": "110"});
        let Self { name, address } = self;
        json!({
            "apiVersion": "v1",
            "kind": "Node",
            "metadata": {
                "name": name,
                "labels": {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": arch},
                "annotations": {"volumes.kubernetes.io/controller-managed-attach-detach": "true"},
            },
            "spec": {},
            "status": {
                "capacity": capacity,
                "allocatable": capacity,
                "addresses": [{"type": "InternalIP", "address": address}, {"type": "Hostname", "address": name}],
                "conditions": [{"type": "Ready", "status": "False", "reason": "KubeletNotReady", "message": "kubelet has not reported yet"}],
            },
        })
    }
}
