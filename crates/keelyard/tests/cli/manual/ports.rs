//! Generates the tables of ports in docs/network.md from `explain`, which reads the catalog of components.

use std::collections::BTreeSet;

use serde_json::Value;

use super::generated;
use crate::sandbox::Sandbox;

const LOCAL: &str = include_str!("base/local.yaml");
const HOSTS: &str = include_str!("base/hosts.yaml");
const AWS: &str = include_str!("base/aws.yaml");
const GCE: &str = include_str!("base/gce.yaml");
const OPENSTACK: &str = include_str!("base/openstack.yaml");

/// Each setting has its own range, so that a flow's source tells which setting opened it.
const ACCESS: &str = "firewall: {apiAccess: [192.0.2.0/24], nodePortAccess: [203.0.113.0/24]}";

/// A setting that adds or changes ports: its label, and the files of a spec without it and with it.
const SETTINGS: &[(&str, &[&str], &[&str])] = &[
    ("`hardening: false`", &[LOCAL], &[LOCAL, "kubernetes: {hardening: false}"]),
    ("`cni: flannel`", &[LOCAL], &[LOCAL, "network: {cni: flannel}"]),
    ("`cni: cilium`", &[LOCAL], &[LOCAL, "network: {cni: cilium}"]),
    ("`cni: calico`", &[LOCAL], &[LOCAL, "network: {cni: calico}"]),
    ("`metrics-server`", &[LOCAL], &[LOCAL, "addons: [metrics-server]"]),
    ("`monitoring`", &[LOCAL], &[LOCAL, "addons: [monitoring]"]),
    ("`hosts`", &[LOCAL], &[HOSTS]),
    ("`apiVIP`", &[HOSTS], &[HOSTS, "provider: {hosts: {apiVIP: 192.0.2.10}}"]),
    ("`aws`", &[LOCAL], &[AWS]),
    ("`gce`", &[LOCAL], &[GCE]),
    ("`openstack`", &[LOCAL], &[OPENSTACK]),
    ("`cluster-autoscaler`", &[AWS], &[AWS, "addons: [cluster-autoscaler]"]),
    ("`aws-load-balancer-controller`", &[AWS], &[AWS, "addons: [aws-load-balancer-controller]"]),
    ("`node-termination-handler`", &[AWS], &[AWS, "addons: [node-termination-handler]"]),
];

/// A port on the nodes of one or both pools.
struct PortRow {
    /// The cells that name the port, its owner, its purpose and its address.
    listener: String,
    open_to: String,
    nodes: &'static str,
}

fn explain(subject: &str, files: &[&str]) -> Vec<Value> {
    let sandbox = Sandbox::empty();
    let mut args = format!("explain {subject} -o json");
    for (index, text) in files.iter().chain([&ACCESS]).enumerate() {
        sandbox.write(&format!("spec-{index}.yaml"), text);
        args += &format!(" -f spec-{index}.yaml");
    }
    serde_json::from_value(sandbox.run(&args).json()).unwrap()
}

fn text<'a>(row: &'a Value, field: &str) -> &'a str {
    row[field].as_str().unwrap()
}

fn source_label(source: &str) -> &str {
    match source {
        "192.0.2.0/24" => "`apiAccess`",
        "203.0.113.0/24" => "`nodePortAccess`",
        "198.51.100.0/24" => "`sshAccess`",
        "10.0.0.0/16" => "`nodeCIDR`",
        "0.0.0.0/0" => "anywhere",
        "control-plane" | "control" => "control plane",
        "worker" => "workers",
        other => other,
    }
}

fn port_row(claim: &Value, flows: &[Value]) -> PortRow {
    let ports = match claim.get("lastPort") {
        Some(last) => format!("{}-{last}", claim["port"]),
        None => claim["port"].to_string(),
    };
    let address = match text(claim, "address") {
        "0.0.0.0" => "all",
        "127.0.0.1" => "loopback",
        other => other,
    };
    let nodes = if claim["pool"] == "control" { "control plane" } else { "workers" };
    let mut sources = BTreeSet::new();
    for flow in flows {
        let reaches_pool = flow["to"] == "all nodes" || source_label(text(flow, "to")) == nodes;
        if reaches_pool && flow["ports"] == ports && flow["protocol"] == claim["protocol"] {
            sources.insert(source_label(text(flow, "from")));
        }
    }
    if sources.contains("all nodes") {
        sources.retain(|source| !["control plane", "workers"].contains(source));
    }
    if sources.is_empty() {
        sources.insert("nobody");
    }
    let [protocol, owner, purpose] = ["protocol", "owner", "purpose"].map(|field| text(claim, field));
    PortRow {
        listener: format!("{ports}/{protocol} | {owner} | {purpose} | {address}"),
        open_to: Vec::from_iter(sources).join(", "),
        nodes,
    }
}

/// The table rows of a spec's ports, by port. A port that is the same in both pools has one row.
fn table_rows(files: &[&str]) -> Vec<String> {
    let flows = explain("firewall", files);
    let mut claims = explain("ports", files);
    claims.sort_by_key(|claim| claim["port"].as_u64());
    let mut rows: Vec<PortRow> = Vec::new();
    for claim in &claims {
        let row = port_row(claim, &flows);
        match rows.iter_mut().find(|other| other.listener == row.listener && other.open_to == row.open_to) {
            Some(other_pool) => other_pool.nodes = "all",
            None => rows.push(row),
        }
    }
    rows.iter().map(|row| format!("| {} | {} | {} |\n", row.listener, row.nodes, row.open_to)).collect()
}

#[test]
fn the_port_reference_is_current() {
    let columns = "| Port | Owner | Purpose | Address | Nodes | Open to |";
    let mut tables = format!("{columns}\n|---|---|---|---|---|---|\n{}", table_rows(&[LOCAL]).concat());
    tables += &format!("\n| With {columns}\n|---|---|---|---|---|---|---|\n");
    for (label, without, with) in SETTINGS {
        let unchanged = table_rows(without);
        let mut rows = table_rows(with);
        rows.retain(|row| !unchanged.contains(row));
        assert!(!rows.is_empty(), "{label} changes no port");
        for row in rows {
            tables += &format!("| {label} {row}");
        }
    }
    generated::assert_current("docs/network.md", "cargo test -p keelyard --test cli manual", &tables);
}
