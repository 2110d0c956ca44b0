//! This build takes over a real cluster that the first release made.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::harness::{Cluster, CommandOutput, NO_UPLINK, eventually_ok, leftovers, run};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];

fn released(cluster: &Cluster, line: &str) -> CommandOutput {
    let directory =
        std::env::var_os("KEELYARD_RELEASED").expect("KEELYARD_RELEASED names no directory with the release");
    let mut command = Command::new(PathBuf::from(directory).join("keelyard"));
    command.args(line.split_whitespace()).current_dir(&cluster.directory);
    run(command.env("KEELYARD_STATE", cluster.path("state")).env_remove("KEELYARD_PASSPHRASE"), "")
}

/// Identifies each pod's current run. A pod creates the random file when it starts, so the file shows a
/// restart before the pod's status does.
fn workload(cluster: &Cluster) -> Vec<Value> {
    let pods = cluster.get("pods -l app=web");
    let identify = |pod: &Value| {
        let name = pod["metadata"]["name"].as_str().unwrap();
        let container = &pod["status"]["containerStatuses"][0];
        let checksum = eventually_ok("the pod answers", || cluster.in_pod(name, "head -c 64 /tmp/www/large | md5sum"));
        json!([pod["metadata"]["uid"], container["containerID"], container["restartCount"], checksum])
    };
    pods["items"].as_array().unwrap().iter().map(identify).collect()
}

fn assert_serves(cluster: &Cluster) {
    eventually_ok("the workload serves", || cluster.in_pod("deployment/web", "wget -T 3 -qO- web"));
}

#[test]
#[ignore = "needs root, and the build of scripts/test --released"]
fn a_cluster_and_a_backup_of_the_first_release_are_planned_applied_upgraded_and_restored() {
    let spec = |version: &str| {
        format!("{NO_UPLINK}kubernetes: {{version: {version}}}\naddons: [{{name: mine, manifest: mine.yaml}}]")
    };
    let config_map = |name: &str| {
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name, "namespace": "default"}}).to_string()
    };
    let cluster = Cluster::new("released", &spec("1.33.4"));
    cluster.write("mine.yaml", &config_map("from-the-release"));
    released(&cluster, "apply --yes").ok();
    cluster.write("kubeconfig", &released(&cluster, "kubeconfig").ok().out);
    cluster.start_web();
    cluster.kubectl("create secret generic precious --from-literal key=a-secret-value");
    released(&cluster, "backup --out released.kybackup").ok();
    cluster.kubectl("create configmap too-late");
    let id = cluster.id();
    let before = workload(&cluster);
    assert_eq!(before.len(), 2);

    let plan = cluster.plan();
    let is_destructive = |change: &&Value| {
        let removes = change["action"] == "delete" || change["action"] == "replace";
        removes && (change["kind"] == "node" || change["kind"] == "Node" || change["kind"] == "machine")
    };
    assert_eq!(plan.iter().find(is_destructive), None);
    cluster.keelyard("apply --yes").ok();
    // The kubeconfig is still the one that the release printed.
    cluster.assert_ready(&NODES);
    assert_eq!(workload(&cluster), before, "the change of keelyard restarted a workload");
    assert_eq!(cluster.plan(), [] as [Value; 0]);
    assert_eq!(cluster.id(), id);
    assert_serves(&cluster);

    // Only the release's inventory says that the first ConfigMap is the add-on's.
    cluster.write("mine.yaml", &config_map("from-this-build"));
    cluster.change_to(&spec("1.34.3"));
    cluster.try_kubectl("get configmap from-the-release").exits(1).says("NotFound");
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..kubeletVersion}").matches("v1.34.3").count(), NODES.len());
    assert_serves(&cluster);

    cluster.keelyard("restore released.kybackup --yes").ok();
    assert_eq!(cluster.get("secret precious")["data"]["key"], "YS1zZWNyZXQtdmFsdWU=");
    cluster.try_kubectl("get configmap too-late").exits(1).says("NotFound");
    cluster.assert_ready(&NODES);
    assert_serves(&cluster);

    cluster.keelyard("delete --yes").ok();
    assert_eq!(leftovers(&id), "");
}
