//! Commands that are killed, and nodes that lose power.

use std::process::Command;

use crate::harness::steps::StepMatch;
use crate::harness::{Cluster, NO_UPLINK, eventually_ok, leftovers, pools, run};

const NODES: [&str; 3] = ["control-1", "workers-1", "workers-2"];

#[test]
#[ignore = "needs root"]
fn apply_finishes_after_a_kill_and_delete_leaves_nothing() {
    // The simulation kills every step. These are the steps that real processes could leave half done.
    let points = [
        (StepMatch::action("ensure-machines"), 150),
        (StepMatch::action("configure"), 200),
        (StepMatch::wait_for("control-plane"), 500),
    ];
    for (step, after_ms) in points {
        let cluster = Cluster::new("killed", NO_UPLINK);
        cluster.kill_at("apply --yes", step, after_ms);
        let id = cluster.id();
        cluster.keelyard("delete --yes").ok();
        assert_eq!(leftovers(&id), "", "after {step:?}");

        cluster.kill_at("apply --yes", step, after_ms);
        cluster.apply();
        cluster.assert_ready(&NODES);
        assert_eq!(cluster.plan(), [] as [serde_json::Value; 0], "after {step:?}");
    }
}

#[test]
#[ignore = "needs root"]
fn two_clusters_live_side_by_side_and_one_comes_back_from_a_power_cut() {
    let cluster = Cluster::up("cut", &(NO_UPLINK.to_owned() + &pools(1, 1)));
    let other = Cluster::new("other", "");
    other.write_spec(&format!("{NO_UPLINK}pools: [{{name: all, role: control-plane}}]\ndeletionProtection: true"));
    other.apply();
    let protected = other.keelyard("delete --yes");
    other.change_to(&format!("{NO_UPLINK}pools: [{{name: all, role: control-plane}}]"));
    protected.exits(2).says("deletionProtection");
    cluster.start_web();

    let root = format!("/run/keelyard/{}/runc", cluster.id());
    let runc = |line: &str| run(Command::new("runc").args(["--root", &root]).args(line.split(' ')), "");
    for node in runc("list --quiet").ok().out.lines() {
        runc(&format!("kill {node} KILL")).ok();
    }
    assert_eq!(cluster.status()["ready"], false);
    assert!(!cluster.plan().is_empty());
    cluster.apply();
    cluster.assert_ready(&NODES[..2]);
    eventually_ok("the workload is back", || cluster.in_pod("deployment/web", "wget -T 3 -qO- web"));

    cluster.keelyard("delete --yes").ok();
    other.assert_ready(&["all-1"]);
}
