//! The certificates, keys and kubeconfigs of one node.

use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use anyhow::Result;
use keelyard_model::node_files::paths::{self, pki};
use keelyard_model::ports;
use keelyard_pki::{CertificateProfile, ExtendedKeyUsage};
use keelyard_protocol::Phase;
use keelyard_protocol::{Credential, CredentialForm, LeafCertificate, renewal};
use keelyard_spec::Spec;

use crate::keys::{CaSet, Keys};
use crate::record::NodeRecord;

/// This group is bound to `cluster-admin` through RBAC, so its access can be revoked, unlike that of `system:masters`.
pub const CLUSTER_ADMINS: &str = "kubeadm:cluster-admins";
pub const SYSTEM_MASTERS: &str = "system:masters";
/// The group of the bootstrap tokens that `kubeadm join` uses.
pub const BOOTSTRAPPERS: &str = "system:bootstrappers:kubeadm:default-node-token";
pub const API_SERVER_KUBELET_CLIENT: &str = "kube-apiserver-kubelet-client";

/// Issues all credentials of a node. `api_names` are the API server's SANs in addition to those in the spec.
pub fn of_node(spec: &Spec, keys: &Keys, node: &NodeRecord, api_names: &[String]) -> Result<Vec<Credential>> {
    let ca = &keys.cluster;
    let identity = node.identity();
    let lifetime = spec.certificates.lifetime.duration();
    let serving = leaf(ca, &identity.serving_profile().with_lifetime(lifetime))?;
    let client = leaf(ca, &identity.client_profile().with_lifetime(lifetime))?;
    let credentials = identity.credentials(&spec.name, &ca.bundle(), serving, client);
    let mut list = CredentialList { cluster: &spec.name, keys, lifetime, credentials };
    if node.is_control_plane() {
        list.etcd(node)?;
        list.control_plane(spec, node, api_names)?;
    } else if spec.certificates.auto_renew {
        list.credentials.push(renewal::credential(leaf(ca, &renewal::profile(identity))?));
    }
    Ok(list.credentials)
}

struct CredentialList<'a> {
    cluster: &'a str,
    keys: &'a Keys,
    lifetime: Duration,
    credentials: Vec<Credential>,
}

impl CredentialList<'_> {
    fn etcd(&mut self, node: &NodeRecord) -> Result<()> {
        let ca = &self.keys.etcd;
        self.file(Phase::EtcdCa, pki("etcd/ca.crt"), ca.bundle(), false);
        let (names, addresses) = own_names(node);
        let member = CertificateProfile::peer(node.name(), names, addresses);
        self.pair(Phase::EtcdServer, pki("etcd/server"), ca, &member)?;
        self.pair(Phase::EtcdPeer, pki("etcd/peer"), ca, &member)?;
        let checker = CertificateProfile::client("kube-etcd-healthcheck-client", &[]);
        self.pair(Phase::EtcdHealthClient, pki("etcd/healthcheck-client"), ca, &checker)?;
        let api_server = CertificateProfile::client("kube-apiserver-etcd-client", &[]);
        self.pair(Phase::ApiEtcdClient, pki("apiserver-etcd-client"), ca, &api_server)?;
        self.file(Phase::EtcdCa, pki("etcd/ca.key"), ca.signer.key.clone(), true);
        Ok(())
    }

    fn control_plane(&mut self, spec: &Spec, node: &NodeRecord, api_names: &[String]) -> Result<()> {
        let Keys { cluster: ca, front_proxy, service_account, .. } = self.keys;
        self.file(Phase::Ca, pki("ca.key"), ca.signer.key.clone(), true);
        // The controller-manager rejects a file with two certificates, which `ca.crt` has during a CA rotation.
        self.file(Phase::Ca, pki("signing-ca.crt"), ca.signer.cert.clone(), false);
        self.pair(Phase::ApiServerCert, pki("apiserver"), ca, &api_server(spec, node, api_names))?;
        let client = CertificateProfile::client(API_SERVER_KUBELET_CLIENT, &[]);
        self.pair(Phase::ApiKubeletClient, pki("apiserver-kubelet-client"), ca, &client)?;
        self.file(Phase::FrontProxyCa, pki("front-proxy-ca.crt"), front_proxy.bundle(), false);
        self.file(Phase::FrontProxyCa, pki("front-proxy-ca.key"), front_proxy.signer.key.clone(), true);
        let client = CertificateProfile::client("front-proxy-client", &[]);
        self.pair(Phase::FrontProxyClient, pki("front-proxy-client"), front_proxy, &client)?;
        self.file(Phase::ServiceAccountKey, pki("sa.key"), service_account.key.clone(), true);
        self.file(Phase::ServiceAccountKey, pki("sa.pub"), service_account.public.clone(), false);

        // The controller-manager and the scheduler must never talk to an older API server, so they use only their
        // node's own.
        let own = loopback(ports::API_PROXY_OWN.port);
        for (name, serving, client) in [
            ("controller-manager", Phase::ControllerManagerCert, Phase::ControllerManagerConf),
            ("scheduler", Phase::SchedulerCert, Phase::SchedulerConf),
        ] {
            let (names, addresses) = own_names(node);
            self.pair(serving, pki(name), ca, &CertificateProfile::server(format!("kube-{name}"), names, addresses))?;
            self.kubeconfig(client, name, &own, &CertificateProfile::client(format!("system:kube-{name}"), &[]))?;
        }
        let direct = format!("https://{}:{}", node.place.address, ports::API_SERVER.port);
        self.kubeconfig(
            Phase::AdminConf,
            "admin",
            &direct,
            &CertificateProfile::client("kubernetes-admin", &[CLUSTER_ADMINS]),
        )?;
        let super_admin = CertificateProfile::client("kubernetes-super-admin", &[SYSTEM_MASTERS]);
        self.kubeconfig(Phase::SuperAdminConf, "super-admin", &direct, &super_admin)
    }

    fn add(&mut self, phase: Phase, form: CredentialForm) {
        self.credentials.push(Credential { phase, form });
    }

    fn file(&mut self, phase: Phase, path: String, text: String, secret: bool) {
        self.add(phase, CredentialForm::File { path, text, secret });
    }

    fn pair(&mut self, phase: Phase, stem: String, ca: &CaSet, profile: &CertificateProfile) -> Result<()> {
        self.add(phase, CredentialForm::Pair { stem, leaf: leaf(ca, &profile.clone().with_lifetime(self.lifetime))? });
        Ok(())
    }

    fn kubeconfig(&mut self, phase: Phase, name: &str, server: &str, profile: &CertificateProfile) -> Result<()> {
        let ca = &self.keys.cluster;
        let form = CredentialForm::Kubeconfig {
            path: paths::kubeconfig(name),
            cluster: self.cluster.to_owned(),
            server: server.to_owned(),
            user: profile.common_name.clone(),
            trust: ca.bundle(),
            leaf: leaf(ca, &profile.clone().with_lifetime(self.lifetime))?,
        };
        self.add(phase, form);
        Ok(())
    }
}

fn leaf(ca: &CaSet, profile: &CertificateProfile) -> Result<LeafCertificate> {
    // Running pods may still trust only the old CA, so server certificates carry the cross-signed chain. etcd needs
    // none, because a rotation restarts all its clients.
    let chain = if profile.usages == [ExtendedKeyUsage::Server] { ca.chain.clone() } else { String::new() };
    Ok(LeafCertificate { pair: ca.issue(profile)?, signer: ca.signer.cert.clone(), chain })
}

fn loopback(port: u16) -> String {
    format!("https://{}:{port}", Ipv4Addr::LOCALHOST)
}

fn own_names(node: &NodeRecord) -> (Vec<String>, Vec<IpAddr>) {
    let names = vec![node.name().to_owned(), "localhost".to_owned()];
    let addresses = vec![node.place.address.into(), Ipv4Addr::LOCALHOST.into()];
    (names, addresses)
}

fn api_server(spec: &Spec, node: &NodeRecord, api_names: &[String]) -> CertificateProfile {
    let (mut names, mut addresses) = own_names(node);
    names.extend(["", ".default", ".default.svc"].map(|end| format!("kubernetes{end}")));
    names.push(spec.kubernetes.api_service_name());
    addresses.push(spec.network.api_service_address().into());
    let own_name = spec.api_dns().map(|dns| &dns.name);
    for name in spec.kubernetes.api_sans.iter().chain(own_name).chain(api_names) {
        match name.parse() {
            Ok(address) if !addresses.contains(&address) => addresses.push(address),
            Err(_) if !names.contains(name) => names.push(name.clone()),
            _ => {}
        }
    }
    CertificateProfile::server("kube-apiserver", names, addresses)
}

#[cfg(test)]
mod tests {
    use keelyard_pki::Certificate;
    use keelyard_protocol::backup::BackupSecretKey;

    use super::*;
    use crate::record::tests::record;

    fn credentials(name: &str) -> (Keys, Vec<Credential>) {
        let record = record("{name: a, kubernetes: {apiSANs: [api.example.org, 203.0.113.9]}}");
        let keys = Keys::generate(BackupSecretKey::generate().recipient()).unwrap();
        let list = of_node(&record.spec, &keys, record.node(name).unwrap(), &["lb.example.org".into()]).unwrap();
        (keys, list)
    }

    #[test]
    fn a_worker_gets_no_key_but_its_own() {
        let (keys, list) = credentials("workers-1");
        let sent = serde_json::to_string(&list).unwrap();
        for key in [&keys.cluster.signer.key, &keys.etcd.signer.key, &keys.service_account.key] {
            assert!(!sent.contains(key.lines().nth(1).unwrap()));
        }
        assert_eq!(sent.matches("BEGIN PRIVATE KEY").count(), 3);
    }

    #[test]
    fn a_clouds_api_server_is_valid_under_the_users_dns_name() {
        let mut record = record("{name: a}");
        let cloud = "{name: a, firewall: {sshAccess: 192.0.2.0/24}, \
                     provider: {aws: {region: eu-west-1, zones: eu-west-1a, apiDNS: API.example.org.}}}";
        let file = keelyard_spec::SourceFile::new("cluster.yaml", cloud);
        let parsed = keelyard_spec::parse(&file, &keelyard_spec::SpecContext::new("/", "/"), None).unwrap();
        record.spec.provider = parsed.spec.provider;
        let keys = Keys::generate(BackupSecretKey::generate().recipient()).unwrap();
        let profile = api_server(&record.spec, record.node("control-1").unwrap(), &["lb.example.org".into()]);
        let served = Certificate::from_pem(&keys.cluster.issue(&profile).unwrap().cert).unwrap();
        assert!(served.dns_names.contains("api.example.org") && served.dns_names.contains("lb.example.org"));
    }

    #[test]
    fn the_api_server_is_valid_under_every_name_that_leads_to_it() {
        let served = credentials("control-1").1.into_iter().find_map(|one| match one.form {
            CredentialForm::Pair { stem, leaf } if stem == pki("apiserver") => {
                Certificate::from_pem(&leaf.pair.cert).ok()
            }
            _ => None,
        });
        let served = served.unwrap();
        for name in ["api.example.org", "lb.example.org", "control-1", "kubernetes", "kubernetes.default.svc"] {
            assert!(served.dns_names.contains(name), "{name}");
        }
        for address in ["203.0.113.9", "192.0.2.10", "10.96.0.1", "127.0.0.1"] {
            assert!(served.ips.contains(&address.parse().unwrap()), "{address}");
        }
    }
}
