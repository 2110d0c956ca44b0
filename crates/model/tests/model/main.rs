#![allow(clippy::unwrap_used)]

mod addon_flows;
mod addons;
mod cloud_settings;
mod clouds;
mod flags;
mod flows;
#[path = "../../../spec/tests/support/fuzz.rs"]
mod fuzz;
mod fuzzing;
mod grants;
mod ledger;
mod load_balancer;
mod manifests;
mod node_agent;
mod pool_settings;
mod property;
mod schema;
mod storage_and_ingress;
#[path = "../support/mod.rs"]
mod support;
mod twin;
mod versions;
mod warnings;
mod workload_roles;

use keelyard_model::{Blueprint, BlueprintOptions};
use keelyard_spec::Report;
use serde_json::{Value, json};

const AWS: &str =
    "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}\nfirewall: {sshAccess: [198.51.100.0/24]}\n";

const IRSA: &str = "provider: {aws: {region: eu-west-1, zones: [eu-west-1a], irsa: true}}\n\
                    firewall: {sshAccess: [198.51.100.0/24]}\n";
const GCE: &str = "provider: {gce: {project: p, region: us-east1, zones: [us-east1-b, us-east1-c]}}\n\
                   firewall: {sshAccess: [198.51.100.0/24]}\n";
const OPENSTACK: &str = "provider: openstack\nfirewall: {sshAccess: [198.51.100.0/24]}\n\
                         pools: [{name: control, role: control-plane, machineType: m, image: i}]\n";
const EVERY_AWS_ADDON: &str = "addons: [cluster-autoscaler, aws-load-balancer-controller, node-termination-handler]\n";

/// A workload in YAML. `spec`, `pod` and `container` are more fields of each, in flow style.
fn workload(kind: &str, name: &str, spec: &str, pod: &str, container: &str) -> String {
    format!(
        "---
apiVersion: apps/v1
kind: {kind}
metadata: {{name: {name}, namespace: default}}
spec: {{selector: {{matchLabels: {{app: {name}}}}}, template: {{
    metadata: {{labels: {{app: {name}}}}},
    spec: {{containers: [{{name: main, image: 'localhost/keelyard/toolbox:1', {container}}}], {pod}}}
  }}, {spec}}}
"
    )
}

/// Any object in YAML. `fields` are in flow style.
fn object(api_version: &str, kind: &str, name: &str, fields: &str) -> String {
    format!("---\n{{apiVersion: {api_version}, kind: {kind}, metadata: {{name: {name}}}, {fields}}}\n")
}

/// A workload that takes one TCP port in the host network.
fn on_host(kind: &str, name: &str, port: u16, spec: &str, pod: &str) -> String {
    workload(kind, name, spec, &format!("hostNetwork: true, {pod}"), &format!("ports: [{{containerPort: {port}}}]"))
}

fn check(spec: &str, objects: &str) -> Result<Blueprint, Report> {
    support::build(spec, Some(objects), BlueprintOptions::default())
}

#[track_caller]
fn accepted(spec: &str, objects: &str) -> Blueprint {
    check(spec, objects).unwrap_or_else(|report| panic!("{report}"))
}

#[track_caller]
fn assert_contains(text: impl ToString, fragments: &[&str]) {
    let text = text.to_string();
    for fragment in fragments {
        assert!(text.contains(fragment), "{fragment:?} is not in:\n{text}");
    }
}

/// The fragments must be in the only error's own message or fix, and not only in the lines that it quotes.
#[track_caller]
fn assert_refused<T>(result: Result<T, Report>, fragments: &[&str]) {
    let Err(report) = result else { panic!("it was accepted") };
    let errors: Vec<_> = report.errors().collect();
    assert_eq!(errors.len(), 1, "{report}");
    assert_contains(format!("{} {}", errors[0].message, errors[0].fix.as_ref().unwrap()), fragments);
}

/// The fragments must be in the only warning's own message or fix.
#[track_caller]
fn assert_warns(spec: &str, objects: &str, fragments: &[&str]) {
    let report = accepted(spec, objects).warnings().clone();
    let [warning] = &report.findings[..] else { panic!("expected one warning:\n{report}") };
    assert_contains(format!("{} {}", warning.message, warning.fix.as_ref().unwrap()), fragments);
}

#[track_caller]
fn assert_no_warnings(spec: &str, objects: &str) {
    assert_eq!(accepted(spec, objects).warnings().to_string(), "");
}

fn to_json(value: impl serde::Serialize) -> Value {
    json!(value)
}
