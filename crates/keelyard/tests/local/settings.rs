//! Changes to a running cluster disturb no more than they must, and one that fails is taken back.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Cluster, SEALED};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];

fn disturbed(cluster: &Cluster) -> BTreeSet<String> {
    let plan = cluster.plan();
    assert!(!plan.is_empty());
    plan.iter()
        .flat_map(|change| change["disturbs"].as_array().unwrap())
        .map(|node| node.as_str().unwrap().into())
        .collect()
}

#[test]
#[ignore = "needs root"]
fn settings_converge_with_the_least_disturbance_and_bad_ones_stop_the_roll() {
    let spec = |kubernetes: &str, workers: &str| {
        format!(
            "{SEALED}kubernetes: {{{kubernetes}}}\npools: [{{name: control, role: control-plane}}, {{name: workers, {workers}}}]"
        )
    };
    let cluster = Cluster::up("settings", &spec("", "labels: {old: x}, taints: ['old:PreferNoSchedule']"));
    cluster.kubectl("label node workers-1 theirs=1");
    let before = cluster.running(&NODES);

    cluster.write_spec(&spec("apiSANs: [api.example.org]", "labels: {tier: web}"));
    assert_eq!(disturbed(&cluster), BTreeSet::new());
    cluster.apply();
    assert_eq!(cluster.running(&NODES), before);
    let node = cluster.get("node workers-1");
    let labels = &node["metadata"]["labels"];
    assert_eq!(
        json!([labels["tier"], labels["theirs"], labels["old"], node["spec"]["taints"]]),
        json!(["web", "1", null, null])
    );
    crate::harness::eventually_ok("the new name is served", || {
        cluster.try_kubectl("--tls-server-name api.example.org get nodes")
    });

    let workers = cluster.running(&NODES[1..]);
    cluster.write_spec(&spec("extraArgs: {scheduler: {v: 2}}", ""));
    assert_eq!(disturbed(&cluster), BTreeSet::from(["control-1".to_owned()]));
    cluster.apply();
    cluster.write_spec(&spec("extraArgs: {apiServer: {no-such-flag: 1}}", ""));
    // The timeout is the default's five minutes, so it is the crash loop that ends the wait.
    cluster.keelyard("apply --yes").exits(1).says("keeps exiting").says("no-such-flag").says("former manifests back");
    cluster.kubectl("get nodes");
    cluster.keelyard("status").says("the last `apply` did not finish");

    cluster.write_spec(&spec("extraArgs: {scheduler: {v: 2}, kubelet: {no-such-flag: 1}}", ""));
    cluster
        .keelyard("plan")
        .ok()
        .says("--no-such-flag: (none) -> \"1\"")
        .says("Restarted: control-1, workers-1, workers-2");
    let failed = cluster.keelyard("apply --yes").exits(1).says("unknown flag: --no-such-flag");
    failed.says("former settings back, and is healthy").says("the roll stops here");
    assert_eq!(cluster.running(&NODES[1..]), workers);
    cluster.change_to(&spec("extraArgs: {scheduler: {v: 2}, kubelet: {max-pods: 50}}", ""));
    cluster.assert_ready(&NODES);

    cluster.write_spec(&format!("{SEALED}network: {{podCIDR: 10.1.0.0/16}}"));
    cluster.keelyard("apply --yes").exits(2).says("cannot change");
}

#[test]
#[ignore = "needs root"]
fn a_failed_upgrade_can_be_taken_back_and_lost_etcd_data_is_never_an_empty_cluster() {
    let spec =
        |kubernetes: &str| format!("{SEALED}kubernetes: {{{kubernetes}}}\npools: [{{name: all, role: control-plane}}]");
    let cluster = Cluster::up("back", &spec("version: 1.33.4"));
    cluster.kubectl("create configmap precious");
    cluster.write_spec(&spec("version: 1.34.3, extraArgs: {scheduler: {no-such-flag: 1}}"));
    cluster.keelyard("apply --yes --skip-phases control-plane").exits(2).says("during an upgrade");
    let failed = cluster.keelyard("apply --yes").exits(1).says("former manifests back");
    cluster.change_to(&spec("version: 1.33.4"));
    cluster.try_kubectl("get --raw /version").ok().says("v1.33.4");

    cluster.on(
        "all-1",
        "rm -rf /var/lib/etcd/*; for process in /proc/[0-9]*; do
        if [ \"$(cat $process/comm 2>&1)\" = etcd ]; then kill -9 ${process#/proc/}; fi; done",
    );
    crate::harness::eventually_ok("etcd has tried to start", || {
        cluster.try_on("all-1", "grep -r 'with-the-data.crt: no such' /var/log/pods")
    });
    cluster.keelyard("apply --yes").exits(1).says("keelyard restore");
    let backup = failed.err.split_whitespace().find_map(|word| word.strip_prefix("/var/backups/keelyard/")).unwrap();
    let backup = crate::harness::data_folder().join("backups").join(&cluster.name).join(backup);
    cluster.keelyard(&format!("restore --yes {}", backup.display())).ok();
    cluster.kubectl("get configmap precious");
}
