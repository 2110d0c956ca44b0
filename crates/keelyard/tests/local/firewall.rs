//! Real connections agree with `explain reach`.

use std::time::Duration;

use serde_json::Value;

use crate::harness::{Cluster, NO_UPLINK, TOOLBOX, WEB_PORT, eventually, http_get, pools, run};

const PROBE: &str = "/opt/keelyard/bin/keelyard-node probe";
const PORTS: [&str; 8] = ["2379", "5432", "5432/udp", "5433", "6443", "10250", "10256", "31000"];
const POOLS: [(&str, &str); 2] = [("control", "control-1"), ("workers", "workers-1")];

#[test]
#[ignore = "needs root"]
fn real_connections_agree_with_explain_reach_as_the_firewall_changes() {
    let spec = |firewall: &str| format!("{NO_UPLINK}{}firewall: {{{firewall}}}", pools(1, 1));
    let cluster = Cluster::up("firewall", &spec(""));
    cluster.start_web();
    for (_, node) in POOLS {
        cluster.on(node, &format!("systemd-run -q {PROBE} listen --seconds 900 {}; sleep 1", PORTS.join(" ")));
    }
    let before = cluster.running(&["control-1", "workers-1"]);
    let by_default = open_ports(&cluster);
    cluster.keelyard(&format!("explain reach {} workers 10250", cluster.address("control-1"))).ok();
    assert!(
        by_default.contains(&"workers>control:6443".to_owned())
            && !by_default.contains(&"workers>control:2379".to_owned())
    );

    cluster.change_to(&spec("rules: [{name: db, from: workers, to: control, protocol: tcp, ports: 5432}]"));
    let added: Vec<_> = open_ports(&cluster).into_iter().filter(|open| !by_default.contains(open)).collect();
    assert_eq!(added, ["workers>control:5432"]);
    assert!(pod_reaches(&cluster, 5432) && !pod_reaches(&cluster, 5433));
    cluster.change_to(&spec(""));
    assert_eq!(open_ports(&cluster), by_default);
    assert!(!pod_reaches(&cluster, 5432));

    let from_outside =
        |open: &[String]| open.iter().filter(|one| one.starts_with("outside")).cloned().collect::<Vec<_>>();
    cluster.change_to(&spec("allowAllInClusterTraffic: true"));
    let all_inside = open_ports(&cluster);
    assert_eq!(from_outside(&all_inside), from_outside(&by_default));
    assert_eq!(all_inside.len() - from_outside(&all_inside).len(), 2 * PORTS.len());

    let service = || http_get((cluster.address("workers-1"), WEB_PORT), Duration::from_secs(2));
    eventually("the NodePort answers", service);
    cluster.change_to(&spec("nodePortAccess: [203.0.113.0/24]"));
    assert!(service().is_err() && !open_ports(&cluster).contains(&"outside>workers:31000".to_owned()));
    assert_eq!(cluster.running(&["control-1", "workers-1"]), before);

    cluster.on("workers-1", "nft insert rule inet keelyard input tcp dport 5433 accept");
    assert_eq!(cluster.plan()[0]["kind"], "firewall");
    cluster.apply();
    assert!(!open_ports(&cluster).contains(&"control>workers:5433".to_owned()));

    cluster.write("gauge.yaml", &host_network_service(5433));
    cluster.change_to(&format!("{}\naddons: [{{name: gauge, manifest: gauge.yaml}}]", spec("")));
    // This command reads no manifest, and must leave the add-on's flow in place.
    cluster.keelyard("phase run machine/firewall").ok();
    let added: Vec<_> = open_ports(&cluster).into_iter().filter(|open| !by_default.contains(open)).collect();
    assert_eq!(added, ["control>workers:5433"]);
}

/// A Service for a DaemonSet on the workers. The test's own listener answers in its place.
fn host_network_service(port: u16) -> String {
    format!(
        "{{apiVersion: v1, kind: Service, metadata: {{name: gauge}}, spec: {{selector: {{app: gauge}}, ports: [{{port: {port}}}]}}}}
---
apiVersion: apps/v1
kind: DaemonSet
metadata: {{name: gauge}}
spec:
  selector: {{matchLabels: {{app: gauge}}}}
  template:
    metadata: {{labels: {{app: gauge}}}}
    spec: {{hostNetwork: true, containers: [{{name: main, image: '{TOOLBOX}', command: [sleep, '900']}}]}}"
    )
}

fn pod_reaches(cluster: &Cluster, port: u16) -> bool {
    cluster.in_pod("deployment/web", &format!("nc -w 2 {} {port} < /dev/null", cluster.address("control-1"))).code
        == Some(0)
}

/// The ports that answer, each as `from>to:port`. Asserts that `explain reach` agrees on every port.
fn open_ports(cluster: &Cluster) -> Vec<String> {
    let mut open = Vec::new();
    for (to, node) in POOLS {
        let address = cluster.address(node);
        let targets = PORTS.map(|port| format!("{address}:{port}")).join(" ");
        let (pool, other) = POOLS.into_iter().find(|(pool, _)| *pool != to).unwrap();
        let inside = cluster.on(other, &format!("{PROBE} connect --timeout-ms 1500 {targets}"));
        let mut here = std::process::Command::new(env!("CARGO_BIN_EXE_keelyard-node"));
        let outside =
            run(here.args(["probe", "connect", "--timeout-ms", "1500"]).args(targets.split(' ')), "").ok().out;
        let socket = std::net::UdpSocket::bind("0.0.0.0:0").unwrap();
        socket.connect((address, 1)).unwrap();
        let this_machine = socket.local_addr().unwrap().ip().to_string();
        for (label, from, probed) in [(pool, pool, inside), ("outside", &this_machine, outside)] {
            for (port, probed) in PORTS.iter().zip(serde_json::from_str::<Vec<Value>>(&probed).unwrap()) {
                let answers =
                    probed["outcome"].as_str().is_some_and(|outcome| outcome.eq_ignore_ascii_case("answered"));
                let explained = run(&mut cluster.command(&format!("explain reach {from} {to} {port}")), "");
                assert_eq!(
                    explained.code,
                    Some(i32::from(!answers)),
                    "{from} to {to} {port}: {probed}, but {}",
                    explained.out
                );
                if answers {
                    open.push(format!("{label}>{to}:{port}"));
                }
            }
        }
    }
    open
}
