//! `explain`.

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

const ADDON: &str = "addons: [{name: extra, manifest: extra.yaml}]";

/// A workload on the host's network.
fn workload(kind: &str, name: &str, port: u16, selector: Value) -> Value {
    let labels = json!({"app": name});
    let container = json!({"name": "main", "image": "agent", "ports": [{"containerPort": port}]});
    let pod = json!({"hostNetwork": true, "nodeSelector": selector, "containers": [container]});
    let spec = json!({"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}});
    json!({"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn with_workloads(fields: &str, workloads: &[Value]) -> Sandbox {
    let sandbox = Sandbox::with(&format!("{ADDON}\n{fields}"));
    sandbox.write("extra.yaml", workloads.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
    sandbox
}

#[test]
fn a_clash_names_both_owners() {
    let daemon = |name, port| workload("DaemonSet", name, port, json!({}));
    let two = with_workloads("", &[daemon("first-agent", 9808), daemon("second-agent", 9808)]);
    for command in ["check", "explain ports", "apply --yes"] {
        two.refuses(command, &["9808", "first-agent", "second-agent", "extra.yaml:"]);
    }
    with_workloads("", &[daemon("exporter", 10250)]).refuses("check", &["10250", "kubelet", "exporter"]);
}

#[test]
fn more_replicas_than_nodes_are_refused() {
    let mut gateway = workload("Deployment", "gateway", 8443, json!({}));
    gateway["spec"]["replicas"] = json!(3);
    with_workloads("", &[gateway]).refuses("check", &["gateway", "8443"]);
}

#[test]
fn one_port_on_separate_pools_is_listed_for_each() {
    let pools = "pools: [{name: control, role: control-plane}, {name: a, labels: {t: a}}, {name: b, labels: {t: b}}]";
    let daemons = ["a", "b"].map(|pool| workload("DaemonSet", &format!("on-{pool}"), 9808, json!({"t": pool})));
    let sandbox = with_workloads(pools, &daemons);
    sandbox.run("check").exits(0);
    sandbox.run("explain ports").exits(0).prints(&["POOL", "9808", "30000-32767"]);
    let rows = sandbox.run("explain ports -o json").json();
    let rows: Vec<_> = rows.as_array().unwrap().iter().filter(|row| row["port"] == 9808).collect();
    assert_eq!(rows.len(), 2);
    for (row, pool) in rows.iter().zip(["a", "b"]) {
        assert_eq!((&row["pool"], &row["protocol"]), (&json!(pool), &json!("tcp")));
        assert!(row["owner"].as_str().unwrap().contains(&format!("on-{pool}")));
    }
}

#[test]
fn a_rule_given_twice_is_one_row_in_every_form() {
    let rule = "{name: db, from: workers, to: control, ports: 5432}";
    let sandbox = Sandbox::with(&format!("firewall: {{rules: [{rule}, {}]}}", rule.replace("5432", "5432-5432")));
    for form in ["text", "json", "mermaid"] {
        assert_eq!(sandbox.run(&format!("explain firewall -o {form}")).exits(0).stdout.matches("5432").count(), 1);
    }
    let rows = sandbox.run("explain firewall -o json").json();
    let row = rows.as_array().unwrap().iter().find(|row| row["ports"] == "5432").unwrap();
    assert_eq!([&row["from"], &row["to"], &row["protocol"]], ["workers", "control", "tcp"]);
    assert!(row["reason"].as_str().unwrap().contains("db"));
}

#[test]
fn reach_answers_with_its_exit_code() {
    let ruled = Sandbox::with("firewall: {rules: {name: db, from: workers, to: control, ports: 5432}}");
    let open_inside = Sandbox::with("network: {cni: none}\nfirewall: {allowAllInClusterTraffic: true}");
    for (sandbox, question, code, expected) in [
        (&ruled, "workers control 5432", 0, "db"),
        (&ruled, "workers control 5432/udp", 1, "closed"),
        (&ruled, "workers control 2379", 1, "closed"),
        (&ruled, "192.0.2.9 control 6443", 0, "open"),
        (&ruled, "192.0.2.9 workers 10250", 1, "closed"),
        (&open_inside, "workers control 6081/udp", 0, "allowAllInClusterTraffic"),
        (&open_inside, "192.0.2.9 workers 6081/udp", 1, "closed"),
        (&open_inside, "192.0.2.9 workers 30080", 0, "open"),
    ] {
        sandbox.run(&format!("explain reach {question}")).exits(code).prints(&[expected]);
    }
    assert_eq!(ruled.run("explain reach workers control 5432 -o json").json()["open"], true);
}

#[test]
fn an_address_that_may_be_a_nodes_gets_a_warning() {
    let sandbox = Sandbox::with("network: {nodeCIDR: 10.7.0.0/24}");
    sandbox.run("explain reach 10.7.0.3 workers 10250").exits(1).says(&["name its pool"]);
    assert_eq!(sandbox.run("explain reach 10.8.0.3 workers 10250").exits(1).stderr, "");
}

#[test]
fn a_bad_question_is_refused_and_not_answered_with_closed() {
    let sandbox = Sandbox::with("");
    sandbox.refuses("explain reach wrokers control 22", &["did you mean workers"]);
    sandbox.refuses("explain reach workers control 70000", &["not a port"]);
}

#[test]
fn credentials_list_the_add_ons_that_ask_for_them() {
    assert_eq!(Sandbox::with("").run("explain credentials -o json").json(), json!([]));
    let sandbox = Sandbox::with("addons: [{name: uploader, manifest: extra.yaml, needsCloudCredentials: true}]");
    sandbox.write("extra.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: a}}");
    sandbox.run("explain credentials").exits(0).prints(&["uploader", "hands out no credentials"]);
}

#[test]
fn metrics_ports_are_open_only_while_monitoring_is_there() {
    for (addons, code) in [("[]", 1), ("[monitoring]", 0)] {
        let sandbox = Sandbox::with(&format!("addons: {addons}"));
        for port in [2381, 9100, 10249, 10257, 10259] {
            sandbox.run(&format!("explain reach workers control {port}")).exits(code);
            sandbox.run(&format!("explain reach 203.0.113.9 control {port}")).exits(1);
        }
    }
}

fn on_cloud(provider: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    sandbox.write("cluster.yaml", sandbox.run(&format!("init demo --provider {provider}")).exits(0).stdout);
    sandbox
}

#[test]
fn permissions_are_printed_without_credentials_in_each_clouds_own_form() {
    for (provider, permission) in
        [("aws", "ec2:RunInstances"), ("gce", "compute.instances.create"), ("openstack", "load-balancer_member")]
    {
        let sandbox = on_cloud(provider);
        sandbox.run("explain permissions").exits(0).prints(&[permission]);
        let answer = sandbox.run("explain permissions -o json").json();
        assert_eq!(answer["provider"], provider);
        assert!(answer["policy"].to_string().contains(permission) && answer["notes"].is_array(), "{answer}");
    }
}

#[test]
fn a_policy_can_be_saved_as_it_is_printed() {
    let sandbox = on_cloud("aws");
    let saved: Value = serde_json::from_str(&sandbox.run("explain permissions").exits(0).stdout).unwrap();
    assert_eq!(saved["Version"], "2012-10-17");
    assert_eq!(saved, sandbox.run("explain permissions -o json").json()["policy"]);
}

#[test]
fn permissions_are_refused_for_a_cluster_that_is_on_no_cloud() {
    Sandbox::with("").refuses("explain permissions", &["local calls no cloud"]);
}
