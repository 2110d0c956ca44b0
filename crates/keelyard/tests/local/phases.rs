//! `phase run` and `--skip-phases`.

use serde_json::json;

use crate::harness::{Cluster, NO_UPLINK, pools};

const SOCKET: &str = "/metadata/annotations/kubeadm.alpha.kubernetes.io~1cri-socket";
const ANNOTATE: &str = "phase run kubelet-finalize/annotate-cri-socket --node workers-1";

#[test]
#[ignore = "needs root"]
fn each_phase_runs_alone_twice_and_does_only_its_own_work() {
    let cluster = Cluster::new("phases", &(NO_UPLINK.to_owned() + &pools(1, 1)));
    let in_the_api = "register-node,upload-config,bootstrap-token,mark-control-plane,kubelet-finalize,addons";
    let on_nodes = "certs,kubeconfig,etcd,control-plane,kubelet-start";
    cluster.keelyard(&format!("apply --yes --skip-phases {on_nodes},{in_the_api}")).ok().says("without an API");
    let changes = |phase: &str| cluster.keelyard(&format!("phase run {phase}")).ok().out;
    let nothing = changes("preflight");
    let run_twice = |phase: &str| {
        assert_ne!(changes(phase), nothing, "{phase}");
        assert_eq!(changes(phase), nothing, "{phase}");
    };
    run_twice("certs/apiserver");
    assert_eq!(cluster.on("control-1", "ls /etc/kubernetes/pki"), "apiserver.crt\napiserver.key\n");
    on_nodes.split(',').for_each(run_twice);
    let as_root = |line: &str| {
        cluster.try_on("control-1", &format!("kubectl --kubeconfig /etc/kubernetes/super-admin.conf {line}"))
    };
    crate::harness::eventually_ok("the API answers", || as_root("get --raw /readyz"));

    run_twice("upload-config");
    cluster.fetch_kubeconfig();
    assert_eq!(cluster.get("nodes")["items"], json!([]));
    cluster.kubectl("-n kube-system get configmap/kubeadm-config configmap/kubelet-config");
    cluster.keelyard("phase run mark-control-plane").exits(1).says("register-node");

    // A kubelet that starts after its Node was made must not reject its static pods.
    cluster.on("control-1", "systemctl stop kubelet");
    run_twice("register-node");
    cluster.on("control-1", "systemctl start kubelet");
    let role = || cluster.get("node control-1")["metadata"]["labels"]["node-role.kubernetes.io/control-plane"].clone();
    assert!(role().is_null() && cluster.get("node workers-1").pointer(SOCKET).is_none());
    ["mark-control-plane", "bootstrap-token", "kubelet-finalize", "addons"].into_iter().for_each(run_twice);
    assert_eq!(role(), "");
    let socket = cluster.get("node workers-1").pointer(SOCKET).unwrap().as_str().unwrap().to_owned();
    assert!(
        socket.ends_with("containerd.sock")
            && cluster.on("workers-1", "cat /var/lib/kubelet/instance-config.yaml").contains(&socket)
    );
    cluster.apply();
    cluster.assert_ready(&["control-1", "workers-1"]);

    cluster.on("workers-1", "mkdir -p /run/crio; systemd-run -q --unit second systemd-socket-activate -l /run/crio/crio.sock sleep 600; sleep 1");
    cluster.keelyard(ANNOTATE).exits(1).says("crio.sock").says("containerd.sock");
    cluster.on("workers-1", "systemctl stop second containerd");
    cluster.keelyard(ANNOTATE).exits(1).says("containerd.sock");
    assert_eq!(changes("certs"), nothing);
}

#[test]
#[ignore = "needs root"]
fn with_no_pod_network_apply_ends_once_the_nodes_have_registered() {
    let cluster = Cluster::new("bare", &format!("{NO_UPLINK}network: {{cni: none}}\n{}", pools(1, 1)));
    cluster.apply().says("have registered");
    let status = cluster.status();
    assert_eq!((&status["ready"], &status["nodes"][1]["version"]), (&json!(false), &json!("1.34.3")));
}
