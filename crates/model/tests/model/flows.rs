use keelyard_model::{Blueprint, ClusterFacts, Reachability, firewall, parse_port};
use keelyard_spec::Protocol;
use serde_json::json;

use crate::support::blueprint;
use crate::{AWS, assert_contains, to_json};

const OUTSIDE: &str = "203.0.113.9";
const TWICE: &str = "firewall:
  rules:
    - {name: one, from: workers, to: control, protocol: tcp, ports: 5432}
    - {name: two, from: workers, to: control, protocol: TCP, ports: 5432-5432}";
const ALL_INSIDE: &str = "network: {cni: none}\nfirewall: {allowAllInClusterTraffic: true}";
const HOSTS: &str = "provider: {hosts: {port: 2200}}
pools:
  - {name: control, role: control-plane, hosts: [{address: 192.0.2.11}]}
  - {name: workers, hosts: [{address: 192.0.2.12, port: 2222}]}
";

fn ask(blueprint: &Blueprint, from: &str, to: &str, port: &str) -> Reachability {
    let (port, protocol) = parse_port(port).unwrap();
    blueprint.reach(from, to, port, protocol).unwrap()
}

#[track_caller]
fn assert_reach(spec: &str, from: &str, to: &str, open: &str, closed: &str) {
    let blueprint = blueprint(spec);
    for (ports, expected) in [(open, true), (closed, false)] {
        for port in ports.split_whitespace() {
            let verdict = ask(&blueprint, from, to, port);
            assert_eq!(verdict.open, expected, "{from} to {to} on {port} is {verdict}");
        }
    }
}

#[test]
fn a_rule_given_twice_is_one_flow() {
    let by_role = format!("{TWICE}\n    - {{name: three, from: worker, to: control-plane, ports: 5432}}");
    let rows: Vec<_> = blueprint(&by_role).explain_firewall().into_iter().filter(|row| row.ports == "5432").collect();
    let reason = "rule one; rule two; rule three";
    let row = json!({"from": "workers", "to": "control", "protocol": "tcp", "ports": "5432", "reason": reason});
    assert_eq!(to_json(rows), json!([row]));
}

#[test]
fn a_rule_opens_its_port_one_way() {
    assert_reach(TWICE, "workers", "control", "5432", "5433 5432/udp");
    assert_reach(TWICE, "control", "workers", "", "5432");
}

#[test]
fn workers_cannot_reach_etcd() {
    assert_reach(TWICE, "workers", "control", "6443 8472/udp", "2379 2380 2381 10250 10257 10259 22 icmp");
    assert_reach(TWICE, "control", "control", "2379 2380 10250", "2381");
    assert_contains(ask(&blueprint(""), "workers", "control", "2379").why, &["open only to control-plane", "etcd"]);
}

#[test]
fn only_the_api_and_node_ports_are_open_from_outside() {
    assert_reach(TWICE, OUTSIDE, "control", "6443 30000 32767/udp", "22 2379 5432 10250 8472/udp 29999 32768");
    assert_reach(TWICE, OUTSIDE, "workers", "30080", "10250 6443");
}

#[test]
fn all_traffic_inside_opens_nothing_more_from_outside() {
    assert_reach(ALL_INSIDE, "workers", "control", "6081/udp 2379 ipip", "");
    assert_contains(
        ask(&blueprint(ALL_INSIDE), "workers", "control", "6081/udp"),
        &["open", "allowAllInClusterTraffic"],
    );
    assert_reach(ALL_INSIDE, OUTSIDE, "workers", "30080", "6081/udp icmp");
}

#[test]
fn narrow_access_shuts_out_only_outsiders() {
    let narrow = "firewall: {apiAccess: [198.51.100.0/24]}";
    assert_reach(narrow, OUTSIDE, "control", "", "6443 30080");
    assert_reach(narrow, "198.51.100.7", "control", "6443 30080", "");
    assert_reach(narrow, "workers", "control", "6443 30080", "");
    assert_reach("firewall: {nodePortAccess: []}", OUTSIDE, "control", "6443", "30080");
}

#[test]
fn a_cloud_opens_node_ports_only_when_asked_and_only_where_pods_run() {
    assert_reach(AWS, OUTSIDE, "control", "6443", "30080 30080/udp");
    assert_reach(AWS, OUTSIDE, "workers", "", "30080");
    assert_reach(AWS, "workers", "control", "30080", "");

    let asked = AWS.replace("sshAccess", "nodePortAccess: [203.0.113.0/24], sshAccess");
    assert_reach(&asked, OUTSIDE, "control", "", "30080");
    assert_reach(&asked, OUTSIDE, "workers", "30080 30080/udp", "");
    assert_reach(&format!("{asked}pools: [{{name: control, role: control-plane}}]"), OUTSIDE, "control", "30080", "");
    assert_reach(
        &asked.replace("sshAccess", "controlPlaneNodePorts: true, sshAccess"),
        OUTSIDE,
        "control",
        "30080",
        "",
    );
}

#[test]
fn each_cni_opens_its_own_ports() {
    for (cni, open, closed) in [
        ("builtin", "8472/udp", "4789/udp 4240 5473 icmp"),
        ("flannel", "8472/udp", "4789/udp 8081"),
        ("cilium", "8472/udp 4240 icmp", "4789/udp 9962 9879"),
        ("calico", "4789/udp 5473", "8472/udp 179 ipip"),
        ("none", "", "8472/udp 4789/udp"),
    ] {
        let spec = format!("network: {{cni: {cni}}}");
        assert_reach(&spec, "workers", "control", open, closed);
        assert_reach(&spec, OUTSIDE, "workers", "", open);
    }
}

#[test]
fn metrics_server_reaches_every_kubelet() {
    assert_reach("addons: [{name: metrics-server}]", "workers", "control", "10250", "2379");
    assert_reach("addons: [{name: metrics-server}]", OUTSIDE, "workers", "", "10250");
}

#[test]
fn on_a_cloud_workers_are_reached_by_ssh_through_the_control_plane() {
    assert_reach(AWS, "198.51.100.7", "control", "22", "");
    assert_reach(AWS, "198.51.100.7", "workers", "", "22");
    assert_reach(AWS, "control", "workers", "22", "");
    assert_reach(AWS, "workers", "control", "", "22");
}

#[test]
fn hosts_keep_ssh_and_are_known_by_address() {
    assert_reach(HOSTS, OUTSIDE, "control", "2379", "");
    let spec = format!(
        "{HOSTS}firewall: {{enabled: true, rules: [{{name: lan, from: 192.0.2.0/24, to: worker, ports: 80}}]}}"
    );
    assert_reach(&spec, OUTSIDE, "control", "2200", "2222 2379");
    assert_reach(&spec, OUTSIDE, "workers", "2222", "80");
    assert_reach(&spec, "192.0.2.11", "workers", "10250", "");
    assert_reach(&spec, "control", "workers", "80", "");
}

#[test]
fn cluster_facts_tell_which_node_an_address_belongs_to() {
    for (cni, pods_are_known) in [("builtin", true), ("calico", false)] {
        let blueprint = blueprint(&format!("network: {{cni: {cni}}}"));
        let facts = ClusterFacts::placeholder(blueprint.spec());
        let is_open = |from: &str| blueprint.reach_at(Some(&facts), from, "control", 2379, Protocol::Tcp).unwrap().open;
        assert!(is_open(&facts.nodes[0].address.to_string()) && !is_open(&facts.nodes[1].address.to_string()));
        assert_eq!((is_open("10.244.0.9"), is_open("10.244.1.9")), (pods_are_known, false));
    }
}

#[test]
fn an_invalid_query_is_explained() {
    let refusal = |from, to| blueprint("").reach(from, to, 80, Protocol::Tcp).unwrap_err();
    assert_contains(refusal("workres", "control"), &["did you mean workers"]);
    assert_contains(refusal("workers", OUTSIDE), &["the pools are control, workers"]);
    assert_contains(refusal("2001:db8::1", "control"), &["IPv4"]);
    for port in ["0", "65536", "http", "80/icmp", "tcp", ""] {
        assert_contains(parse_port(port).unwrap_err(), &["not a port"]);
    }
}

#[test]
fn risky_firewalls_get_a_warning() {
    assert_contains(blueprint("network: {cni: none}").warnings(), &["cni: none", "allowAllInClusterTraffic"]);
    let wide = "firewall: {rules: [{name: wide, from: workers, to: control, ports: 1000-3000}]}";
    assert_contains(blueprint(wide).warnings(), &["wide", "etcd"]);
    for spec in ["", TWICE, ALL_INSIDE] {
        assert!(blueprint(spec).warnings().is_empty());
    }
}

#[test]
fn the_mermaid_chart_has_an_arrow_for_each_pair() {
    let expected = r#"flowchart LR
  n0["all nodes"]
  n1["control-plane"]
  n2(["0.0.0.0/0"])
  n0 -->|"8472/udp<br>6450/udp<br>30000-32767/tcp<br>30000-32767/udp"| n0
  n0 -->|"6443/tcp"| n1
  n1 -->|"10250/tcp"| n0
  n1 -->|"2379/tcp<br>2380/tcp"| n1
  n2 -->|"30000-32767/tcp<br>30000-32767/udp"| n0
  n2 -->|"6443/tcp"| n1
"#;
    assert_eq!(blueprint("").explain_mermaid(), expected);
}

#[test]
fn a_firewall_that_is_off_removes_its_table() {
    let blueprint = blueprint("firewall: {enabled: false}");
    let facts = ClusterFacts::placeholder(blueprint.spec());
    assert_eq!(firewall::nftables(&blueprint, &facts, &facts.nodes[0]), firewall::removal());
}

/// nft 1.0.6, which many kube-proxy images have, crashes on a named set or a map that nft 1.1.3 has created.
#[test]
fn the_firewall_has_no_named_set_and_no_map() {
    let blueprint = blueprint(TWICE);
    let facts = ClusterFacts::placeholder(blueprint.spec());
    for node in &facts.nodes {
        let script = firewall::nftables(&blueprint, &facts, node);
        assert!(script.contains("ip saddr $cluster") && script.contains("} jump to_"), "{script}");
        assert!(!script.split_whitespace().any(|word| ["set", "map", "vmap"].contains(&word)), "{script}");
    }
}

#[test]
fn no_name_can_leave_its_comment() {
    let mut spec = blueprint(TWICE).spec().clone();
    spec.firewall.rules[0].name = format!("\"\n}} flush ruleset $x \\ {}", "é".repeat(200));
    let blueprint = Blueprint::new(&spec, &keelyard_spec::Spans::none(), Default::default()).unwrap();
    let facts = ClusterFacts::placeholder(&spec);
    let script = firewall::nftables(&blueprint, &facts, &facts.nodes[0]);
    let comment = script.lines().find(|line| line.contains("flush")).unwrap().split_once("comment ").unwrap().1;
    assert!(comment.len() == 130 && comment.matches('"').count() == 2 && !comment.contains(['$', '\\']), "{comment}");
}
