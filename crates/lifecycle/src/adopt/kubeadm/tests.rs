use jiff::Timestamp;
use keelyard_model::node_files::ControlPlaneComponent;
use keelyard_model::node_files::paths::{self, pki};
use keelyard_pki::{Authority, CertificateProfile};
use keelyard_spec::{Overlay, Parsed, SourceFile, SpecContext};
use serde_json::{Value, json};

use super::*;
use crate::adopt::manifest::parse_flags;
use crate::keys::Keys;

const SPEC: &str = "
name: prod
provider: hosts
pools:
  - {name: control, role: control-plane, hosts: [192.0.2.1, 192.0.2.2, 192.0.2.3]}
  - {name: workers, hosts: [192.0.2.4, {address: worker.example.com, port: 2222}]}
";

/// A kubeadm cluster of `node-1` to `node-5`, which a test may change before it is examined.
struct Sample {
    parsed: Parsed,
    hosts: Vec<InspectedHost>,
    objects: ClusterObjects,
}

fn context() -> SpecContext {
    SpecContext::new("/spec", "/home")
}

impl Sample {
    fn new() -> Self {
        let parsed = keelyard_spec::parse(&SourceFile::new("cluster.yaml", SPEC), &context(), None).unwrap();
        let authority = Authority::generate("kubernetes", Timestamp::now()).unwrap();
        let nodes = parsed.spec.nodes().into_iter().zip(1..);
        let hosts = nodes.map(|(node, number)| sample_host(InspectedHost::new(node), number, &authority)).collect();
        let objects = ClusterObjects {
            nodes: (1..=5).map(sample_node).collect(),
            cluster_configuration: json!({"controlPlaneEndpoint": "api.example.com:8443"}),
            has_kube_proxy: true,
            ..ClusterObjects::default()
        };
        Self { parsed, hosts, objects }
    }

    fn edit(&mut self, hosts: std::ops::Range<usize>, path: &str, change: impl Fn(&mut Value)) {
        for host in &mut self.hosts[hosts] {
            let mut content = host.yaml(path).unwrap();
            change(&mut content);
            put(host, path, content);
        }
    }

    fn add_flag(&mut self, hosts: std::ops::Range<usize>, component: ControlPlaneComponent, flag: &str) {
        let add = |pod: &mut Value| pod["spec"]["containers"][0]["command"].as_array_mut().unwrap().push(json!(flag));
        self.edit(hosts, &component.manifest_path(), add);
    }

    /// Mounts /srv/api at /etc/api in every API server's pod, with these files in it.
    fn mount(&mut self, files: &[(&str, &str)]) {
        self.edit(0..3, &ControlPlaneComponent::ApiServer.manifest_path(), |pod| {
            pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "own", "mountPath": "/etc/api/"}]);
            pod["spec"]["volumes"] = json!([{"name": "own", "hostPath": {"path": "/srv/api"}}]);
        });
        for host in &mut self.hosts[..3] {
            files.iter().for_each(|(name, text)| put(host, &format!("/srv/api/{name}"), text));
        }
    }

    fn analyze(&self) -> Result<KubeadmFindings> {
        require_kubeadm_nodes(&self.hosts)?;
        analyze(&self.parsed.spec, &self.parsed.spans, &self.hosts, &self.objects)
    }

    #[track_caller]
    fn assert_refused(&self, words: &[&str]) {
        let refusal = self.analyze().err().unwrap().to_string();
        assert!(words.iter().all(|words| refusal.contains(words)), "{refusal}");
    }
}

fn put(host: &mut InspectedHost, path: &str, content: impl ToString) {
    host.files.insert(path.to_owned(), content.to_string().into_bytes());
}

fn sample_node(number: u8) -> keelyard_kube::Node {
    let node = json!({
        "metadata": {"name": format!("node-{number}")},
        "spec": {"podCIDR": format!("10.32.{number}.0/24")},
        "status": {
            "addresses": [{"type": "InternalIP", "address": format!("192.0.2.{number}")}],
            "conditions": [{"type": "Ready", "status": "True"}],
            "nodeInfo": {"kubeletVersion": "v1.33.5"},
        },
    });
    serde_json::from_value(node).unwrap()
}

fn sample_host(mut host: InspectedHost, number: u8, authority: &Authority) -> InspectedHost {
    let address = format!("192.0.2.{number}");
    host.hostname = format!("node-{number}");
    let command = format!("/usr/bin/kubelet --config=/var/lib/kubelet/config.yaml --node-ip {address}");
    host.kubelet_flags = Some(parse_flags(command.split(' ')));
    let kubelet = json!({
        "cgroupDriver": "systemd", "clusterDNS": ["10.100.0.10"], "clusterDomain": "cluster.local", "memorySwap": {},
        "syncFrequency": "0s", "logging": {"flushFrequency": 0, "verbosity": 0, "options": {"json": {}}},
    });
    put(&mut host, paths::KUBELET_CONFIG, kubelet);
    put(&mut host, paths::CA, &authority.cert);
    if !host.is_control_plane() {
        return host;
    }
    for stem in ["ca", "etcd/ca", "front-proxy-ca"] {
        put(&mut host, &pki(&format!("{stem}.crt")), &authority.cert);
        put(&mut host, &pki(&format!("{stem}.key")), &authority.key);
    }
    put(&mut host, &pki("sa.key"), "private");
    put(&mut host, &pki("sa.pub"), "public");
    let names = [host.hostname.as_str(), "kubernetes", "api.example.com", "old.example.com"].map(str::to_owned);
    let addresses = [address.parse().unwrap(), "10.100.0.1".parse().unwrap()];
    let serving = CertificateProfile::server("kube-apiserver", names.into(), addresses.into());
    put(&mut host, &pki("apiserver.crt"), authority.issue(&serving, Timestamp::now()).unwrap().cert);
    for component in ControlPlaneComponent::ALL {
        let flags = match component {
            ControlPlaneComponent::Etcd => format!(
                "--name=node-{number} --data-dir=/var/lib/etcd --initial-advertise-peer-urls=https://{address}:2380"
            ),
            ControlPlaneComponent::ApiServer => format!(
                "--advertise-address={address} --etcd-servers=https://127.0.0.1:2379 --authorization-mode=Node,RBAC \
                 --service-cluster-ip-range=10.100.0.0/16"
            ),
            ControlPlaneComponent::ControllerManager => "--cluster-cidr=10.32.0.0/16".to_owned(),
            ControlPlaneComponent::Scheduler => "--leader-elect=true".to_owned(),
        };
        let tag = if component == ControlPlaneComponent::Etcd { "3.5.21-0" } else { "v1.33.4" };
        let mut pod = json!({"spec": {"containers": [{
            "image": format!("registry.example.com:5000/{}:{tag}", component.name()),
            "command": Vec::from_iter([component.name()].into_iter().chain(flags.split(' '))),
        }]}});
        if component == ControlPlaneComponent::Etcd {
            pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "data", "mountPath": paths::ETCD_DATA}]);
            pod["spec"]["volumes"] = json!([{"name": "data", "hostPath": {"path": paths::ETCD_DATA}}]);
        }
        put(&mut host, &component.manifest_path(), pod);
    }
    host
}

/// The spec with the findings' fields as an overlay.
fn merged(findings: &KubeadmFindings) -> keelyard_spec::Spec {
    let file = SourceFile::new("adopted.yaml", findings.fields_as_yaml().unwrap());
    let context = SpecContext { overlays: vec![Overlay { file, directory: "/spec".into() }], ..context() };
    keelyard_spec::parse(&SourceFile::new("cluster.yaml", SPEC), &context, None).unwrap().spec
}

#[test]
fn a_stock_cluster_needs_only_its_names_its_ranges_and_its_own_parts() {
    let findings = Sample::new().analyze().unwrap();
    let kubernetes = json!({
        "version": "1.33.4", "apiSANs": ["old.example.com"],
        "encryptSecrets": false, "hardening": false, "reserveResources": false,
    });
    let network = json!({
        "cni": "none", "dns": "none", "kubeProxy": "kubeadm", "podCIDR": "10.32.0.0/16", "serviceCIDR": "10.100.0.0/16",
    });
    assert_eq!((&findings.fields["kubernetes"], &findings.fields["network"]), (&kubernetes, &network));
    assert_eq!(findings.fields["provider"], json!({"hosts": {"apiEndpoint": "api.example.com:8443"}}));
    assert_eq!(findings.endpoint_host.as_deref(), Some("api.example.com"));

    let spec = merged(&findings);
    assert!(spec.pools.iter().all(|pool| pool.kubelet.is_empty()) && !spec.storage.enabled);
    let last = spec.nodes().pop().unwrap().host.unwrap();
    assert_eq!((last.name.as_str(), last.port), ("node-5", Some(2222)));
    assert_eq!(last.internal_address, "192.0.2.5".parse().ok());
    assert_eq!(findings.nodes[4].pod_range, "10.32.5.0/24".parse().ok());
}

#[test]
fn added_flags_and_kubelet_settings_are_kept() {
    let mut sample = Sample::new();
    sample.add_flag(0..3, ControlPlaneComponent::ApiServer, "--service-account-issuer=https://issuer.example.com");
    sample.add_flag(0..3, ControlPlaneComponent::Etcd, "--quota-backend-bytes=8589934592");
    sample.edit(3..5, paths::KUBELET_CONFIG, |config| config["maxPods"] = json!(200));
    for host in &mut sample.hosts {
        host.kubelet_flags.as_mut().unwrap().0.insert("cloud-provider".into(), vec!["external".into()]);
    }
    // A flag that only one node has may stay in the file that keelyard's unit reads too.
    sample.hosts[4].kubelet_flags.as_mut().unwrap().0.insert("v".into(), vec!["4".into()]);
    put(&mut sample.hosts[4], "/etc/default/kubelet", "KUBELET_EXTRA_ARGS=\"--v=4\"\n");

    let findings = sample.analyze().unwrap();
    let flags = json!({
        "apiServer": {"service-account-issuer": "https://issuer.example.com"},
        "etcd": {"quota-backend-bytes": "8589934592"},
        "kubelet": {"cloud-provider": "external"},
    });
    assert_eq!(findings.fields["kubernetes"]["extraArgs"], flags);
    assert_eq!(Vec::from_iter(merged(&findings).pools.iter().map(|pool| pool.max_pods())), [None, Some(200)]);
}

#[test]
fn named_files_are_copied_and_the_encryption_configuration_goes_into_state() {
    let mut sample = Sample::new();
    let encryption = "resources: [{providers: [{aescbc: {}}]}]";
    sample.mount(&[
        ("admission.yaml", "plugins: [{path: /etc/api/limits.yaml, url: /etc/api/../../outside}]"),
        ("limits.yaml", "limits"),
        ("policy.yaml", "policy"),
        ("encryption.yaml", encryption),
    ]);
    for flag in [
        "--admission-control-config-file=/etc/api/admission.yaml",
        "--audit-policy-file=/etc/api/policy.yaml",
        "--audit-log-path=/var/log/audit.log",
        "--encryption-provider-config=/etc/api/encryption.yaml",
    ] {
        sample.add_flag(0..3, ControlPlaneComponent::ApiServer, flag);
    }
    assert!(files::to_read(&sample.hosts[0]).contains("/srv/api/limits.yaml"));

    let findings = sample.analyze().unwrap();
    let copies =
        ["admission", "limits", "policy"].map(|name| PathBuf::from(format!("./prod-files/etc/api/{name}.yaml")));
    assert_eq!(Vec::from_iter(findings.files.keys().cloned()), copies);
    assert_eq!(findings.encryption.as_deref(), Some(encryption));
    assert!(findings.warnings.iter().any(|warning| warning.contains("the audit log moves")));
    let kubernetes = merged(&findings).kubernetes;
    assert_eq!(kubernetes.audit, keelyard_spec::Audit::Policy("/spec/prod-files/etc/api/policy.yaml".into()));
    assert_eq!(kubernetes.extra_files.len(), 2);
    assert_eq!(Vec::from_iter(kubernetes.extra_args.api_server.keys()), ["admission-control-config-file"]);
}

#[test]
fn all_that_cannot_be_taken_over_is_named_at_once() {
    let mut sample = Sample::new();
    sample.mount(&[("encryption.yaml", "resources: [{providers: [{kms: {}}]}]")]);
    sample.add_flag(0..3, ControlPlaneComponent::ApiServer, "--encryption-provider-config=/etc/api/encryption.yaml");
    sample.add_flag(0..3, ControlPlaneComponent::ControllerManager, "--cluster-cidr=10.32.0.0/16,fd00::/48");
    sample.add_flag(1..2, ControlPlaneComponent::Scheduler, "--v=4");
    sample.add_flag(2..3, ControlPlaneComponent::Etcd, "--data-dir=/data");
    sample.edit(1..2, &ControlPlaneComponent::ApiServer.manifest_path(), |pod| {
        pod["spec"]["containers"][0]["image"] = json!("kube-apiserver:v1.34.1");
    });
    sample.edit(3..4, paths::KUBELET_CONFIG, |config| config["cgroupDriver"] = json!("cgroupfs"));
    sample.edit(4..5, paths::KUBELET_CONFIG, |config| config["maxPods"] = json!(50));
    sample.objects.nodes.push(sample_node(6));
    sample.assert_refused(&[
        "KMS provider",
        "dual-stack",
        "flag `--v` differs between host-192-0-2-1 and host-192-0-2-2",
        "host-192-0-2-3: etcd has `--data-dir=/data`",
        "kube-apiserver is version 1.34.1",
        "cgroup driver cgroupfs",
        "`maxPods` differs",
        "the spec lacks the Node node-6",
    ]);
}

#[test]
fn a_volume_whose_purpose_no_flag_tells_is_refused() {
    let mut sample = Sample::new();
    sample.mount(&[]);
    sample.assert_refused(&["kube-apiserver mounts /etc/api"]);
}

#[test]
fn hosts_that_are_no_stacked_kubeadm_nodes_of_their_role_are_refused_without_the_api() {
    let mut sample = Sample::new();
    sample.add_flag(0..1, ControlPlaneComponent::ApiServer, "--etcd-servers=https://192.0.2.90:2379");
    sample.hosts[1].node.role = keelyard_spec::Role::Worker;
    sample.hosts[3].files.clear();
    sample.edit(2..3, &ControlPlaneComponent::ApiServer.manifest_path(), |pod| {
        pod["spec"]["containers"][0]["env"] = json!([{"name": "KEELYARD_FINGERPRINT"}]);
    });
    sample.assert_refused(&[
        "external etcd",
        "role: control-plane",
        "not a node of a kubeadm",
        "keelyard has set it up",
    ]);
}

#[test]
fn the_keys_are_those_of_the_control_plane_and_an_external_ca_is_refused() {
    let mut sample = Sample::new();
    let fresh = Keys::provisional().unwrap();
    let read = |sample: &Sample| keys::read(&sample.hosts, fresh.clone(), Timestamp::now());
    let keys = read(&sample).unwrap();
    assert_eq!(Some(keys.cluster.bundle().as_str()), sample.hosts[0].text(paths::CA));
    assert_eq!(keys.service_account.public, "public");

    put(&mut sample.hosts[4], paths::CA, fresh.cluster.bundle());
    put(&mut sample.hosts[1], &pki("sa.key"), "another");
    sample.hosts.iter_mut().for_each(|host| drop(host.files.remove(&pki("etcd/ca.key"))));
    let refusal = read(&sample).err().unwrap().to_string();
    for words in ["etcd/ca.key", "external CA", "sa.key differs", "another cluster's"] {
        assert!(refusal.contains(words), "{refusal}");
    }
}

#[test]
fn eviction_thresholds_that_are_off_stay_off() {
    let mut sample = Sample::new();
    sample.edit(3..5, paths::KUBELET_CONFIG, |config| config["evictionHard"] = json!({"memory.available": "500Mi"}));
    let thresholds = merged(&sample.analyze().unwrap()).pools[1].kubelet["evictionHard"].clone();
    assert_eq!([&thresholds["memory.available"], &thresholds["imagefs.available"]], ["500Mi", "0%"]);
}

#[test]
fn an_api_server_that_would_fail_its_probes_is_refused() {
    let mut sample = Sample::new();
    sample.add_flag(0..3, ControlPlaneComponent::ApiServer, "--anonymous-auth=false");
    sample.assert_refused(&["--anonymous-auth=false", "authentication-config"]);
}

#[test]
fn a_named_file_in_a_directory_that_only_kubeadm_mounts_is_copied() {
    let mut sample = Sample::new();
    sample.edit(0..3, &ControlPlaneComponent::ApiServer.manifest_path(), |pod| {
        let directory = "/usr/local/share/ca-certificates";
        pod["spec"]["containers"][0]["volumeMounts"] = json!([{"name": "stock", "mountPath": directory}]);
        pod["spec"]["volumes"] = json!([{"name": "stock", "hostPath": {"path": directory}}]);
    });
    sample.add_flag(
        0..3,
        ControlPlaneComponent::ApiServer,
        "--oidc-ca-file=/usr/local/share/ca-certificates/login.crt",
    );
    assert!(files::to_read(&sample.hosts[0]).contains("/usr/local/share/ca-certificates/login.crt"));
}
