//! Workers are rolled and rebooted in batches.

use serde_json::{Value, json};

use crate::harness::steps::StepMatch;
use crate::harness::{Cluster, NO_UPLINK};

const POOLS: &str =
    "pools: [{name: control, role: control-plane}, {name: workers, count: 3, rollout: {maxUnavailable: 67%}}]\n";
const NODES: [&str; 4] = ["control-1", "workers-1", "workers-2", "workers-3"];
/// Installs a unit that adds a line to /var/lib/boots at each boot.
const COUNT_BOOTS: &str = "printf '[Service]\\nExecStart=sh -c \"echo boot >> /var/lib/boots\"\\n[Install]\\nWantedBy=multi-user.target\\n' \
    > /etc/systemd/system/count-boots.service; touch /var/lib/boots; systemctl enable count-boots.service";

#[test]
#[ignore = "needs root"]
fn workers_are_rolled_and_rebooted_in_batches_within_their_disruption_budgets() {
    let cluster = Cluster::up("batches", &format!("{NO_UPLINK}{POOLS}"));
    cluster.write_spec(&format!("{NO_UPLINK}{POOLS}kubernetes: {{extraArgs: {{kubelet: {{v: '1'}}}}}}"));
    let batch = |nodes: &[&str]| json!({"pool": "workers", "nodes": nodes});
    assert_eq!(cluster.keelyard("plan -o json").json()["batches"], json!([batch(&NODES[1..3]), batch(&NODES[3..])]));
    let output = cluster.apply().err;
    let (_, after_first) = output.split_once("updating kubelet on workers-1, workers-2\n").expect(&output);
    let (between, _) = after_first.split_once("updating kubelet on workers-3\n").expect(&output);
    assert!(between.contains("checking the cluster's health"), "{output}");

    for node in NODES {
        cluster.on(node, COUNT_BOOTS);
    }
    let boots = || NODES.map(|node| cluster.on(node, "cat /var/lib/boots").lines().count());
    cluster.keelyard("reboot --yes --pool worker").exits(2).says("it has control, workers");

    // Both of its pods are in the first batch, and its budget lets only one of them go at a time.
    cluster.kubectl("cordon workers-3");
    cluster.start_web();
    cluster.kubectl("uncordon workers-3");
    let ready_pods = cluster.watch_ready_pods_of_web();
    cluster.kill_at("reboot --yes --pool workers", StepMatch::action("reboot").in_pool("workers"), 1000);
    cluster.keelyard("status").says("a reboot of nodes is not finished");
    cluster.keelyard("reboot --yes --pool workers").ok().says("is Ready");
    let counts = ready_pods.stop();
    assert!(counts.contains(&"1".to_owned()) && counts.iter().all(|count| !count.is_empty()), "{counts:?}");

    assert_eq!(boots(), [0, 1, 1, 1]);
    cluster.assert_ready(&NODES);
    assert_eq!(cluster.kubectl("get nodes -o jsonpath={..unschedulable}"), "");
    assert_eq!(cluster.plan(), [] as [Value; 0]);
}

/// kubectl, printing each count of ready pods. A count of zero is an empty line.
struct Watch(std::process::Child);

impl Cluster {
    fn watch_ready_pods_of_web(&self) -> Watch {
        let mut kubectl =
            self.kubectl_command(r#"get deployment web --watch -o jsonpath={.status.readyReplicas}{"\n"}"#);
        Watch(kubectl.stdout(std::process::Stdio::piped()).spawn().unwrap())
    }
}

impl Watch {
    fn stop(mut self) -> Vec<String> {
        self.0.kill().unwrap();
        std::io::read_to_string(self.0.stdout.take().unwrap()).unwrap().lines().map(str::to_owned).collect()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}
