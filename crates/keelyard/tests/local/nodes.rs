//! Nodes are drained, replaced and repaired.

use crate::harness::volumes::stateful_set;
use crate::harness::{Cluster, NO_UPLINK, pools};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];

#[test]
#[ignore = "needs root"]
fn a_drain_names_the_budget_that_blocks_it_and_can_be_called_off_or_go_on() {
    let cluster = Cluster::up("drain", NO_UPLINK);
    cluster.start_web();
    cluster.kubectl(r#"patch pdb web -p {"spec":{"minAvailable":2}}"#);
    cluster.on("workers-1", "touch /var/lib/from-before");
    cluster
        .keelyard("replace workers-1 --yes --timeout 8s")
        .exits(1)
        .says("default/web")
        .says("cancels the replacement");
    cluster.keelyard("status").says("the replacement of workers-1");
    cluster.apply();
    cluster.on("workers-1", "test -e /var/lib/from-before");
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..unschedulable}"), "");
    assert_eq!(cluster.status()["warnings"], serde_json::json!([]));

    cluster.kubectl(r#"patch pdb web -p {"spec":{"minAvailable":1}}"#);
    cluster.write_spec(&(NO_UPLINK.to_owned() + &pools(1, 1)));
    cluster.keelyard("plan").ok().says("Drained: workers-2\nWiped: workers-2");
    let steps = cluster.keelyard("plan -o json").json()["steps"].take();
    let destructive = steps.as_array().unwrap().iter().filter(|step| step["destructive"] == true);
    let destructive: Vec<_> = destructive.map(|step| step["description"].as_str().unwrap()).collect();
    assert_eq!(destructive, ["drain workers-2", "wipe workers-2"]);
    cluster.apply();
    cluster.assert_ready(&NODES[..2]);
    cluster.kubectl("rollout status deployment/web --timeout 2m");

    cluster.kubectl("delete pdb web");
    replacing_the_only_worker_is_refused_until_its_volume_is_given_up(&cluster);
    cluster.try_on("workers-1", "test -e /var/lib/from-before").exits(1);
    cluster.assert_ready(&NODES[..2]);
    cluster.keelyard("replace control-1 --yes").exits(2).says("restore");
}

fn replacing_the_only_worker_is_refused_until_its_volume_is_given_up(cluster: &Cluster) {
    cluster.create(&[stateful_set("db", &[("data", None)])]);
    cluster.in_pod_once_running("db-0", "echo one > /data/row");
    let volume = cluster.volume_of("data-db-0");
    cluster.keelyard("replace workers-1 --yes").exits(2).says(&volume).says("--delete-volumes");
    assert_eq!(cluster.in_pod("db-0", "cat /data/row").ok().out, "one\n");

    cluster.keelyard("replace workers-1 --yes --delete-volumes").ok().says("default/data-db-0 has lost its data");
    assert_eq!(cluster.in_pod_once_running("db-0", "ls /data"), "");
    let successor = cluster.volume_of("data-db-0");
    assert_ne!(successor, volume);
    assert_eq!(cluster.kubectl("get pv -o jsonpath={.items[*].metadata.name}"), successor);
}

#[test]
#[ignore = "needs root"]
fn an_unhealthy_worker_is_skipped_and_then_repaired() {
    let cluster = Cluster::up("sick", NO_UPLINK);
    let certificate = |node| cluster.on(node, "cat /var/lib/kubelet/pki/kubelet.crt");
    let before = certificate("workers-2");
    let drop_in = "/etc/systemd/system/kubelet.service.d";
    let break_kubelet = format!(
        "mkdir -p {drop_in}; printf '[Service]\\nExecStart=\\nExecStart=/bin/false\\n' > {drop_in}/broken.conf
        systemctl daemon-reload; systemctl restart kubelet || true"
    );
    cluster.on("workers-1", &break_kubelet);
    let rotated = cluster.keelyard("rotate certs --yes").ok();
    rotated.says("`keelyard replace workers-1`").says("not Ready while workers-1 is down");
    assert_ne!(certificate("workers-2"), before);

    cluster.on("workers-1", &format!("rm -r {drop_in}; systemctl daemon-reload; systemctl stop kubelet containerd"));
    cluster.apply().says("repairing workers-1");
    cluster.assert_ready(&NODES);
    assert_eq!(cluster.plan(), [] as [serde_json::Value; 0]);
}
