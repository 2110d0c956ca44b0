//! A cluster that nobody touches: its nodes renew their certificates, and defragment etcd.

use std::collections::BTreeMap;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use reqwest::tls::TlsInfo;
use serde_json::{Value, json};

use crate::harness::{Cluster, CommandOutput, NO_UPLINK, TOOLBOX, eventually, eventually_ok, pools, run};

const PKI: &str = "/etc/kubernetes/pki";
/// With this quota, 6 MB of free space are worth a defragmentation. Deleted objects become free space within seconds.
const SMALL_ETCD: &str = "kubernetes: {extraArgs: {etcd: {quota-backend-bytes: 60000000},
  apiServer: {etcd-compaction-interval: 2s}}}\n";
const RENEWED: &str = "renewed this node's certificates";

/// The expiry of each certificate that the nodes must renew, by node and name.
fn expiries(cluster: &Cluster) -> BTreeMap<String, Timestamp> {
    let listed = cluster.keelyard("certs -o json").json();
    let name = |one: &Value| format!("{} {}", one["node"].as_str().unwrap(), one["name"].as_str().unwrap());
    let all = listed.as_array().unwrap().iter();
    let all = all.map(|one| (name(one), one["expires"].as_str().unwrap().parse::<Timestamp>().unwrap()));
    all.filter(|(name, _)| !name.ends_with("ca.crt") && !name.ends_with("renewal-client.crt")).collect()
}

/// When the node's maintenance service first logged `text`, in seconds since the epoch.
fn logged_at(cluster: &Cluster, node: &str, text: &str) -> Result<f64, String> {
    let log = cluster.on(node, "journalctl --no-pager --output short-unix --unit keelyard-maintenance");
    let line = log.lines().find(|line| line.contains(text)).ok_or_else(|| format!("on {node}:\n{log}"))?;
    Ok(line.split(' ').next().unwrap().parse().unwrap())
}

fn await_log(cluster: &Cluster, node: &str, text: &str) -> f64 {
    eventually(&format!("{node} logs `{text}`"), || {
        logged_at(cluster, node, text).inspect_err(|_| std::thread::sleep(Duration::from_secs(1)))
    })
}

fn await_empty_plan(cluster: &Cluster) {
    // With so short a lifetime, the next renewal may already be under way.
    eventually("the plan is empty", || {
        let output = cluster.keelyard("plan -o json");
        let plan: Value = serde_json::from_str(&output.out).unwrap_or_default();
        if plan["changes"] == json!([]) { Ok(()) } else { Err(output.out + &output.err) }
    });
}

/// Leaves 9 MB free in etcd's database.
fn fragment_etcd(cluster: &Cluster) {
    let ballast = json!({
        "apiVersion": "v1", "kind": "ConfigMap",
        "metadata": {"generateName": "ballast-", "labels": {"ballast": "yes"}},
        "data": {"ballast": "x".repeat(900_000)},
    });
    let list = json!({"apiVersion": "v1", "kind": "List", "items": vec![ballast; 10]});
    run(&mut cluster.kubectl_command("create -f -"), &list.to_string()).ok();
    cluster.kubectl("delete configmap -l ballast");
}

/// The size that counts towards etcd's quota. The file on disk grows ahead of it.
fn database_bytes(cluster: &Cluster, node: &str) -> u64 {
    let call = "echo '\"ReadEtcdHealth\"' | /opt/keelyard/bin/keelyard-node call";
    let health = eventually_ok("etcd answers", || cluster.try_on(node, call));
    serde_json::from_str::<Value>(&health).unwrap()["db_size"].as_u64().unwrap()
}

/// Succeeds if the server at this port presents the certificate that is in this file now.
fn presents(cluster: &Cluster, node: &str, port: u16, file: &str) -> Result<(), String> {
    let on_control_plane = |files: &str| cluster.on("control-1", &format!("cd {PKI}; cat {files}")).into_bytes();
    let roots = reqwest::Certificate::from_pem_bundle(&on_control_plane("ca.crt etcd/ca.crt")).unwrap();
    let pair = on_control_plane("etcd/healthcheck-client.crt etcd/healthcheck-client.key");
    let builder = reqwest::Client::builder().no_proxy().tls_certs_only(roots).tls_info(true);
    let builder = builder.identity(reqwest::Identity::from_pem(&pair).unwrap()).timeout(Duration::from_secs(5));
    let url = format!("https://{}:{port}/version", cluster.address(node));
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let response = runtime.block_on(async { builder.build()?.get(url).send().await });
    let response = response.map_err(|error| format!("{error:?}"))?;
    let served = BASE64_STANDARD.encode(response.extensions().get::<TlsInfo>().unwrap().peer_certificate().unwrap());
    let on_disk = cluster.on(node, &format!("cat {file}")).replace('\n', "");
    if on_disk.contains(&served) { Ok(()) } else { Err(format!("{node}:{port} presents another than {file}")) }
}

/// Runs a script with `$process` set to the directory of this program under `/proc`.
fn with_process(cluster: &Cluster, node: &str, program: &str, script: &str) -> CommandOutput {
    let find = format!("process=$(dirname $(grep -lx {program} /proc/[0-9]*/comm 2>/dev/null))");
    cluster.try_on(node, &format!("{find}; {script}"))
}

/// Applies this spec with an add-on that keeps the `apply` running until the nodes have been seen to wait for it.
fn apply_slowly(cluster: &Cluster, spec: &str) {
    let labels = json!({"app": "gate"});
    let container = json!({
        "name": "gate", "image": TOOLBOX, "command": ["sleep", "3600"],
        "readinessProbe": {"exec": {"command": ["test", "-e", "/tmp/open"]}, "periodSeconds": 1},
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": [container]}});
    let gate = json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "gate", "namespace": "default"},
        "spec": {"selector": {"matchLabels": labels}, "template": template},
    });
    cluster.write("gate.yaml", &gate.to_string());
    cluster.write_spec(&format!("{spec}\naddons: [{{name: gate, manifest: ./gate.yaml}}]"));
    std::thread::scope(|scope| {
        let apply = scope.spawn(|| cluster.keelyard("apply --yes --timeout 3m"));
        await_log(cluster, "control-1", "renewal is postponed: a keelyard command");
        assert!(logged_at(cluster, "control-1", "renewing").is_err());
        eventually_ok("the gate opens", || cluster.in_pod("deployment/gate", "mkdir -p /tmp; touch /tmp/open"));
        apply.join().unwrap().ok();
    });
}

/// One control-plane node and one worker, which have each renewed once.
fn cluster_that_has_maintained_itself(name: &str) -> Cluster {
    // The firewall would keep this test from etcd's and kubelet's ports.
    let spec = format!("{NO_UPLINK}{SMALL_ETCD}firewall: {{enabled: false}}\n{}", pools(1, 1));
    let cluster = Cluster::up(name, &spec);
    let first = expiries(&cluster);
    assert_eq!(first.len(), 15 + 2, "{first:#?}");
    let process = |node, program| with_process(&cluster, node, program, "echo $process").ok().out;
    let etcd = process("control-1", "etcd");
    let restarted = [("control-1", "kube-apiserver"), ("control-1", "kubelet"), ("workers-1", "kubelet")];
    let former = restarted.map(|(node, program)| process(node, program));
    fragment_etcd(&cluster);

    apply_slowly(&cluster, &format!("{spec}certificates: {{lifetime: 2m}}"));
    await_log(&cluster, "control-1", RENEWED);
    await_log(&cluster, "workers-1", RENEWED);
    for (name, expires) in expiries(&cluster) {
        assert_ne!(first[&name], expires, "{name}");
    }
    for (node, port, file) in [
        ("control-1", 2379, format!("{PKI}/etcd/server.crt")),
        ("control-1", 6443, format!("{PKI}/apiserver.crt")),
        ("control-1", 10250, "/var/lib/kubelet/pki/kubelet.crt".to_owned()),
        ("workers-1", 10250, "/var/lib/kubelet/pki/kubelet.crt".to_owned()),
    ] {
        eventually("the renewed certificate is served", || presents(&cluster, node, port, &file));
    }
    // Each of these pods has its own mount of the file, which stays what it was when the pod started.
    for (program, user) in [("kube-controller", "controller-manager"), ("kube-scheduler", "scheduler")] {
        let file = format!("/etc/kubernetes/{user}.conf");
        let compare = format!("cmp {file} $process/root{file}");
        eventually_ok("it has the renewed kubeconfig", || with_process(&cluster, "control-1", program, &compare));
    }
    for ((node, program), former) in restarted.into_iter().zip(former) {
        let current = eventually_ok("it runs", || with_process(&cluster, node, program, "echo $process"));
        assert_ne!(current, former, "{program} on {node}");
    }
    assert_eq!(process("control-1", "etcd"), etcd);

    await_log(&cluster, "control-1", "defragmented etcd");
    assert!(database_bytes(&cluster, "control-1") < 6_000_000);
    await_empty_plan(&cluster);
    eventually_ok("kubectl exec works", || cluster.in_pod("deployment/gate", "true"));
    cluster
}

#[test]
#[ignore = "needs root"]
fn nodes_renew_their_certificates_and_defragment_etcd() {
    cluster_that_has_maintained_itself("renewal");
}

#[test]
#[ignore = "needs root"]
fn long_switched_off_nodes_come_back_with_expired_certificates() {
    let cluster = cluster_that_has_maintained_itself("expiry");
    // With so short a lifetime, kubelet may have requested a one-year certificate. Link the two-minute one instead.
    let pin = "systemctl stop kubelet; cd /var/lib/kubelet/pki
        ln -sf $PWD/kubelet-client-renewed.pem kubelet-client-current.pem";
    cluster.on("workers-1", pin);
    cluster.keelyard("stop").ok();
    // Wait until every certificate has expired.
    std::thread::sleep(Duration::from_secs(121));

    cluster.keelyard("start --timeout 4m").ok();
    eventually_ok("kubectl exec works", || cluster.in_pod("deployment/gate", "true"));
    await_empty_plan(&cluster);
}

#[test]
#[ignore = "needs root"]
fn long_control_plane_nodes_take_turns_and_wait_for_a_missing_member() {
    const NODES: [&str; 3] = ["control-1", "control-2", "control-3"];
    let spec = format!("{NO_UPLINK}{SMALL_ETCD}pools: [{{name: control, role: control-plane, count: 3}}]\n");
    let cluster = Cluster::up("turns", &spec);
    let assert_in_turn = |begins: &str, ends: &str| {
        let mut spans = NODES.map(|node| (await_log(&cluster, node, begins), await_log(&cluster, node, ends)));
        spans.sort_by(|one, other| one.0.total_cmp(&other.0));
        // The end is logged just after the lock is released, so the next node may seem to be a moment early.
        assert!(spans.windows(2).all(|pair| pair[0].1 < pair[1].0 + 1.0), "{spans:?}");
    };

    let cut = "nft 'add table inet cut
        add chain inet cut in { type filter hook input priority -10; }
        add rule inet cut in tcp dport 2380 drop
        add rule inet cut in tcp sport 2380 drop'";
    cluster.on("control-3", cut);
    eventually_ok("the API takes writes", || cluster.try_kubectl("annotate --overwrite namespace default cut=yes"));
    fragment_etcd(&cluster);
    for node in &NODES[..2] {
        await_log(&cluster, node, "defragmentation is postponed: the etcd member control-3 is not healthy");
        assert!(database_bytes(&cluster, node) > 9_000_000);
    }
    cluster.on("control-3", "nft delete table inet cut");
    assert_in_turn("defragmenting etcd", "defragmented etcd");

    cluster.change_to(&format!("{spec}certificates: {{lifetime: 6m}}"));
    assert_in_turn("renewing", RENEWED);
    await_empty_plan(&cluster);
    assert_eq!(cluster.etcd_members("control-1"), (NODES.map(str::to_owned).to_vec(), 3));
}
