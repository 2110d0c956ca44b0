//! `verify` names the cause of a broken network. The shop's test shows it pass.

use serde_json::Value;

use crate::harness::{Cluster, NO_UPLINK, pools};

/// Runs `verify` while the worker drops the tunnel's packets that match, and returns the checks that failed.
fn failures_when_dropping(cluster: &Cluster, matching: &str) -> Vec<Value> {
    let rules = format!(
        "nft 'add table inet fault; flush table inet fault
        add chain inet fault in {{ type filter hook input priority -10; }}
        add rule inet fault in udp dport 8472 {matching} drop'"
    );
    cluster.on("workers-1", &rules);
    let result: Value = serde_json::from_str(&cluster.keelyard("verify -o json").exits(1).out).unwrap();
    assert_eq!(result["passed"], false);
    cluster.try_kubectl("get namespace keelyard-verify").exits(1).says("NotFound");
    result["checks"].as_array().unwrap().iter().filter(|check| check["verdict"] == "failed").cloned().collect()
}

#[test]
#[ignore = "needs root"]
fn verify_names_a_blocked_tunnel_and_a_wrong_mtu() {
    let cluster = Cluster::up("verify", &(NO_UPLINK.to_owned() + &pools(1, 1)));
    for (matching, name, cause) in [("", "pod traffic", "8472/udp"), ("meta length gt 1300", "large transfer", "MTU")] {
        let failed = failures_when_dropping(&cluster, matching);
        assert!(failed.len() == 1 && failed[0]["name"] == name, "{failed:#?}");
        assert!(failed[0]["detail"].as_str().unwrap().contains(cause), "{failed:#?}");
    }
}
