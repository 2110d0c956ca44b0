//! Clusters that stock kubeadm has created, and state that has been lost.

use std::time::Duration;

use keelyard_model::CONTROL_PLANE_LABEL;
use keelyard_spec::Version;
use keelyard_testbed::{Host, HostSetup, Testbed, kubeadm};
use serde_json::{Value, json};

use crate::harness::load::Load;
use crate::harness::steps::StepMatch;
use crate::harness::{Cluster, VERSION, WEB_PORT, eventually, eventually_ok, http_get};
use crate::{Fixture, names};

const NO_CHANGES: [Value; 0] = [];
const SECRET_IN_BASE64: &str = "YS1zZWNyZXQtdmFsdWU=";
/// kubeadm's API servers stop without the shutdown delay that lets clients switch to another.
const LONGEST_GAP: Duration = Duration::from_secs(10);

fn fixture(name: &str, hosts: usize) -> Fixture {
    Fixture::new(name, Testbed::with(&vec![HostSetup { containerd: true, ..HostSetup::default() }; hosts]).unwrap())
}

/// From here on, the tests' kubectl uses only the kubeconfig that kubeadm has written.
fn start_workload(fixture: &Fixture) {
    fixture.cluster.write("kubeconfig", &fixture.bed[0].run("cat /etc/kubernetes/admin.conf").unwrap());
    fixture.cluster.kubectl("create secret generic precious --from-literal key=a-secret-value");
    let mut web = crate::harness::web();
    // With one worker or none, its pods need the control-plane nodes too.
    web[0]["spec"]["template"]["spec"]["tolerations"] = json!([{"key": CONTROL_PLANE_LABEL, "operator": "Exists"}]);
    fixture.cluster.create(&web);
    fixture.cluster.kubectl("rollout status deployment/web --timeout 2m");
}

/// A listing of the node's files, and the ids of its running services.
fn inventory(host: &Host) -> String {
    let script = "find /etc /opt /var/lib/kubelet/*.yaml -type f -size -1000k -exec sha256sum {} + | sort
        ls /opt /var/lib; systemctl show -p InvocationID kubelet containerd";
    host.run(script).unwrap()
}

/// The containers' ids, which change when a pod is restarted or replaced.
fn containers(cluster: &Cluster, selector: &str) -> String {
    cluster.kubectl(&format!("get pods --all-namespaces -l {selector} -o jsonpath={{..containerID}}"))
}

/// Writes the fields that `adopt` prints into adopted.yaml.
fn adopt(fixture: &Fixture) -> String {
    let before = Vec::from_iter(fixture.bed.iter().map(inventory));
    let fields = fixture.cluster.keelyard("adopt --yes").ok().out;
    assert_eq!(Vec::from_iter(fixture.bed.iter().map(inventory)), before);
    fixture.cluster.write("adopted.yaml", &fields);
    fields
}

fn with_adopted(command: &str) -> String {
    format!("{command} -f cluster.yaml -f adopted.yaml")
}

/// For a cluster whose spec is all in cluster.yaml.
pub fn lose_state_and_rebuild_it(cluster: &Cluster) {
    let id = cluster.id();
    cluster.write("backup.key", &cluster.keelyard("backup --print-key").ok().out);
    std::fs::remove_dir_all(cluster.path("state")).unwrap();
    cluster.keelyard("adopt --yes").ok().says("is rebuilt").says("lacks the key that opens");
    assert_eq!(cluster.id(), id);
    assert_eq!(cluster.plan(), NO_CHANGES);
    cluster.keelyard("adopt --yes --key backup.key").ok();
    assert_eq!(
        cluster.keelyard("backup --print-key").ok().out.as_bytes(),
        std::fs::read(cluster.path("backup.key")).unwrap()
    );
}

#[test]
#[ignore = "needs root"]
fn a_kubeadm_cluster_keeps_its_settings_its_secrets_and_its_pods() {
    let fixture = fixture("adopt", 1);
    let cluster = &fixture.cluster;
    let host = &fixture.bed[0];
    let aes_key = json!({"name": "theirs", "secret": "MDEyMzQ1Njc4OWFiY2RlZjAxMjM0NTY3ODlhYmNkZWY="});
    let encryption = json!({
        "apiVersion": "apiserver.config.k8s.io/v1",
        "kind": "EncryptionConfiguration",
        "resources": [{"resources": ["secrets"], "providers": [{"aescbc": {"keys": [aes_key]}}]}],
    });
    host.write("/srv/api/encryption.json", &encryption.to_string()).unwrap();
    host.write("/srv/api/tokens.csv", "a-static-token,robot,1,system:masters\n").unwrap();
    let api_server = json!({
        "certSANs": ["api.example.com"],
        "extraArgs": [
            {"name": "encryption-provider-config", "value": "/etc/api/encryption.json"},
            {"name": "token-auth-file", "value": "/etc/api/tokens.csv"},
        ],
        "extraVolumes": [{"name": "api", "hostPath": "/srv/api", "mountPath": "/etc/api", "readOnly": true}],
    });
    let bundle = keelyard_testbed::bundle(VERSION).unwrap();
    // With no `podSubnet`, as for a pod network with address pools of its own, the Node has no range.
    let stock = (kubeadm::Cluster::new(&fixture.bed, &bundle, 1).unwrap())
        .with("ClusterConfiguration", "apiServer", api_server)
        .with("ClusterConfiguration", "networking", json!({"serviceSubnet": "10.100.0.0/16"}))
        .with("KubeletConfiguration", "maxPods", json!(77));
    stock.create().unwrap();
    start_workload(&fixture);
    let node_id = cluster.get("node host-1")["metadata"]["uid"].clone();
    let pods = containers(cluster, "app=web");

    fixture.write(&[0], &[], "1.34.3", "");
    let fields = adopt(&fixture);
    for field in ["api.example.com", "10.100.0.0/16", "maxPods: 77", "token-auth-file", "cni: none"] {
        assert!(fields.contains(field), "no `{field}` in:\n{fields}");
    }
    assert!(!fields.contains("encryption.json"), "{fields}");
    cluster.keelyard("rotate certs --yes").exits(2).says("not taken over");
    let plan = cluster.keelyard(&with_adopted("plan")).ok().says("kube-apiserver").says("kubelet.service").out;
    assert!(!plan.contains("drain"), "{plan}");
    cluster.keelyard(&with_adopted("apply --yes")).ok().says("is Ready");

    assert_eq!(cluster.get("secret precious")["data"]["key"], SECRET_IN_BASE64);
    let node = cluster.get("node host-1");
    assert_eq!((&node["metadata"]["uid"], &node["status"]["capacity"]["pods"]), (&node_id, &json!("77")));
    assert_eq!(containers(cluster, "app=web"), pods);
    cluster.kubectl("--tls-server-name api.example.com get nodes");
    let as_robot = format!("--kubeconfig /dev/null --server https://{}:6443 --token a-static-token", host.address());
    cluster.try_kubectl(&format!("{as_robot} --insecure-skip-tls-verify auth whoami")).ok().says("robot");
    eventually_ok("kubectl exec works", || cluster.in_pod("deployment/web", "true"));
    host.run("grep -q /opt/keelyard/bin/kubelet /proc/$(systemctl show -p MainPID --value kubelet)/cmdline").unwrap();

    std::fs::remove_dir_all(cluster.path("state")).unwrap();
    cluster.keelyard(&with_adopted("adopt --yes")).ok().says("is rebuilt");
    cluster.keelyard(&with_adopted("plan --exit-code")).ok();

    cluster.keelyard("delete --yes").ok();
    assert_eq!(host.run("find /etc/kubernetes /var/lib/kubelet /var/lib/etcd -type f").unwrap(), "");
}

#[test]
#[ignore = "needs root"]
fn three_control_plane_nodes_and_a_worker_are_taken_over_and_upgraded_under_load() {
    let fixture = fixture("takeover", 4);
    let cluster = &fixture.cluster;
    let write = |version: &str| fixture.write(&[0, 1, 2], &[3], version, "");
    let bundle = keelyard_testbed::bundle(Version::new(1, 33, 4)).unwrap();
    kubeadm::Cluster::new(&fixture.bed, &bundle, 3).unwrap().create().unwrap();
    start_workload(&fixture);
    cluster.kubectl("-n kube-system rollout status deployment/coredns --timeout 2m");
    write("1.34.3");
    cluster.keelyard("bundle fetch").ok();

    fixture.write(&[0, 1, 2], &[], "1.33.4", "");
    cluster.keelyard("adopt --yes").exits(2).says("the spec lacks the Node host-4");
    write("1.33.4");
    adopt(&fixture);
    let address = |index: usize| fixture.bed[index].address();
    eventually("the Service answers", || http_get((address(0), WEB_PORT), Duration::from_secs(2)));
    let load = Load::start(cluster, "load", (0..3).map(address).collect(), address(0));
    let pods = containers(cluster, "app=web");
    let dns = containers(cluster, "k8s-app=kube-dns");
    let dns_version = || cluster.get("-n kube-system deployment coredns")["metadata"]["generation"].clone();
    let dns_before = dns_version();

    let apply = with_adopted("apply --yes");
    cluster.kill_at(&apply, StepMatch::roll_of("kubelet-start").on("host-2"), 500);
    cluster.kill_at(&apply, StepMatch::roll_of("control-plane").on("host-2"), 3000);
    cluster.keelyard(&apply).ok().says("is Ready");
    assert_eq!((containers(cluster, "app=web"), containers(cluster, "k8s-app=kube-dns")), (pods, dns));
    cluster.keelyard(&with_adopted("plan --exit-code")).ok();

    write("1.34.3");
    cluster.keelyard(&apply).ok().says("is Ready");
    load.assert_no_loss(cluster, LONGEST_GAP);

    cluster.assert_ready(&["host-1", "host-2", "host-3", "host-4"]);
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").matches("v1.34.3").count(), 4);
    assert!(cluster.kubectl("-n kube-system get daemonset kube-proxy -o jsonpath={..image}").ends_with("v1.34.3"));
    assert_eq!(cluster.etcd_members("host-1"), (names(&[1, 2, 3]), 3));
    assert_eq!(cluster.get("secret precious")["data"]["key"], SECRET_IN_BASE64);
    assert_eq!(dns_version(), dns_before);
    eventually_ok("a pod reaches a Service by name", || {
        cluster.in_pod("deployment/web", "nslookup web.default.svc.cluster.local")
    });

    std::fs::remove_dir_all(cluster.path("state")).unwrap();
    cluster.keelyard(&with_adopted("adopt --yes")).ok().says("is rebuilt");
    cluster.keelyard(&with_adopted("plan --exit-code")).ok();
}
