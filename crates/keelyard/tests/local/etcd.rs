//! etcd in trouble: a member that is cut off, a lost quorum, and a full database.

use std::time::Duration;

use serde_json::{Value, json};

use crate::harness::{Cluster, NO_UPLINK, eventually, run};

const NODES: [&str; 3] = ["control-1", "control-2", "control-3"];

fn warnings(status: &Value) -> String {
    status["warnings"].to_string()
}

fn wait_for_status(cluster: &Cluster, what: &str, condition: impl Fn(&Value) -> bool) -> Value {
    eventually(what, || {
        let status = cluster.status();
        if condition(&status) { Ok(status) } else { Err(format!("{status:#}")) }
    })
}

/// Creates a ConfigMap through one node's API server, and gives etcd's revision of it.
fn write_through(cluster: &Cluster, node: &str, name: &str) -> u64 {
    let server = format!("--server https://{}:6443 --request-timeout 10s", cluster.address(node));
    let revision = eventually("a write is acknowledged", || {
        // An attempt that timed out may have got through, and then the next one fails.
        cluster.try_kubectl(&format!("{server} create configmap {name}"));
        let read = cluster.try_kubectl(&format!("{server} get configmap {name} -o json"));
        serde_json::from_str::<Value>(&read.out).map_err(|_| read.err)
    });
    revision["metadata"]["resourceVersion"].as_str().unwrap().parse().unwrap()
}

#[test]
#[ignore = "needs root"]
fn no_write_is_lost_to_a_member_that_is_cut_off_or_to_a_lost_quorum() {
    let spec = format!("{NO_UPLINK}pools: [{{name: control, role: control-plane, count: 3}}]\nbackups: {{every: 10s}}");
    let cluster = Cluster::up("etcd", &spec);

    cluster.keelyard("phase run etcd/defragment --node control-2").ok().says("control-2");
    let defragmentations = NODES
        .map(|node| cluster.on(node, "cat /var/log/pods/*etcd*/etcd/*.log | grep -c 'finished defragment' || true"));
    assert_eq!(defragmentations.map(|count| count.trim() != "0"), [false, true, false]);

    let cut = "nft 'add table inet cut
        add chain inet cut in { type filter hook input priority -10; }
        add rule inet cut in tcp dport 2380 drop
        add rule inet cut in tcp sport 2380 drop'";
    cluster.on("control-1", cut);
    let revision = write_through(&cluster, "control-2", "during-the-cut");
    let status =
        wait_for_status(&cluster, "status sees the cut", |status| warnings(status).contains("control-1 is cut off"));
    assert_eq!(status["etcd"]["hasQuorum"], true);
    let backup = cluster.keelyard("backup --out current").ok();
    assert!(!backup.err.contains("STALE"), "{}", backup.err);
    assert!(keelyard_protocol::backup::peek(&cluster.path("current")).unwrap().revision >= revision);

    let scheduled = eventually("a scheduled backup has the write", || {
        let listed = cluster.keelyard("backup list -o json").json();
        let newest = listed.as_array().unwrap().last().ok_or("there is none")?.clone();
        let metadata = keelyard_protocol::backup::peek(newest["location"].as_str().unwrap().as_ref()).unwrap();
        if metadata.revision >= revision { Ok(newest) } else { Err(format!("{metadata:?}")) }
    });

    // The member that was cut off is lost with one other, so only control-3 holds the last write.
    write_through(&cluster, "control-3", "before-the-loss");
    for node in ["control-1", "control-2"] {
        let lose_etcd = "rm -rf /var/lib/etcd/*; for process in /proc/[0-9]*; do
            if [ \"$(cat $process/comm 2>&1)\" = etcd ]; then kill -9 ${process#/proc/}; fi; done";
        cluster.on(node, lose_etcd);
    }
    cluster.on("control-1", "nft delete table inet cut");
    let status = wait_for_status(&cluster, "status sees the loss", |status| status["etcd"]["hasQuorum"] == false);
    assert!(status["ready"] == false && warnings(&status).contains("`keelyard recover`"), "{status:#}");
    cluster.keelyard("backup --out stale").ok().says("MAY BE STALE");
    assert_ne!(cluster.keelyard("apply --yes --timeout 30s").says("keelyard recover").code, Some(0));

    cluster.keelyard("recover --yes").ok();
    cluster.fetch_kubeconfig();
    cluster.kubectl("get configmap during-the-cut before-the-loss");
    assert_eq!(cluster.etcd_members("control-1"), (NODES.map(str::to_owned).to_vec(), 3));

    let name = scheduled["name"].as_str().unwrap();
    cluster.keelyard("backup list").ok().says(name);
    cluster.keelyard(&format!("restore {name} --yes")).ok();
    cluster.kubectl("get configmap during-the-cut");
    cluster.try_kubectl("get configmap before-the-loss").exits(1).says("NotFound");
    cluster.assert_ready(&NODES);
}

#[test]
#[ignore = "needs root"]
fn a_full_database_is_not_ready_until_its_quota_is_raised() {
    let spec = |quota: u64| {
        let kubernetes = format!("kubernetes: {{extraArgs: {{etcd: {{quota-backend-bytes: {quota}}}}}}}");
        format!("{NO_UPLINK}pools: [{{name: all, role: control-plane}}]\n{kubernetes}")
    };
    let cluster = Cluster::up("quota", &spec(8_000_000));
    let ballast = json!({
        "apiVersion": "v1", "kind": "ConfigMap", "metadata": {"generateName": "ballast-"},
        "data": {"ballast": "x".repeat(900_000)},
    });
    let write = || run(&mut cluster.kubectl_command("create -f -"), &ballast.to_string());
    let refused = (0..40).find_map(|_| {
        // etcd measures its size only when it commits, every 100 ms.
        std::thread::sleep(Duration::from_millis(100));
        Some(write()).filter(|output| output.code != Some(0))
    });
    refused.expect("the quota never stopped a write").says("database space exceeded");

    let status = cluster.status();
    assert!(status["ready"] == false && warnings(&status).contains("quota-backend-bytes"), "{status:#}");
    assert_eq!(status["etcd"]["alarms"], json!(["NOSPACE"]));

    cluster.change_to(&spec(100_000_000));
    write().ok();
    cluster.assert_ready(&["all-1"]);
}

#[test]
#[ignore = "needs root"]
fn a_later_cluster_starts_with_the_same_default_roles_under_its_own_uids() {
    let role = "clusterrole system:node-proxier --show-managed-fields";
    let spec = format!("{NO_UPLINK}pools: [{{name: all, role: control-plane}}]");
    let earlier = Cluster::up("earlier", &spec).get(role);
    let cluster = Cluster::up("later", &spec);
    let later = cluster.get(role);

    // Had the API server created or changed the role, it would be listed as its manager.
    assert!(later["metadata"]["managedFields"].is_null(), "{later}");
    assert_eq!(later["rules"], earlier["rules"]);
    assert_ne!(later["metadata"]["uid"], earlier["metadata"]["uid"]);
    // The controller-manager fills this role from others, with a ServiceAccount that came from the cache too.
    assert!(cluster.get("clusterrole view")["rules"].as_array().is_some_and(|rules| !rules.is_empty()));
    cluster.kubectl("label clusterrole system:node-proxier example.com/changed=yes");
}
