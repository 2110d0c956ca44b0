#![allow(clippy::unwrap_used)]

mod addons;
mod adopted;
mod cloud_defaults;
mod cloud_fields;
mod defaults;
mod errors;
mod existing;
mod forms;
#[path = "../support/fuzz.rs"]
mod fuzz;
mod fuzzing;
mod kubernetes;
mod load_balancer;
mod maintenance;
mod mounts;
mod node_agent;
mod openstack;
mod overlays;
mod pool_settings;
mod reference;
mod rollout;
mod unknown_fields;
mod versions;
mod yaml_tree;

use keelyard_spec::yaml::{YamlLimits, decode};
use keelyard_spec::{Arch, Parsed, Report, SourceFile, Spec, SpecContext, parse};

const AWS: &str = "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}\nfirewall: {sshAccess: 192.0.2.0/24}\n";
const GCE: &str = "provider: {gce: {project: p, region: us-central1, zones: us-central1-a}}\n\
                   firewall: {sshAccess: 192.0.2.0/24}\n";
const CONTROL: &str = "{name: control, role: control-plane}";

fn context() -> SpecContext {
    SpecContext { arch: Arch::Amd64, ..SpecContext::new("/specs", "/home/ada") }
}

fn read(bytes: impl AsRef<[u8]>) -> Result<Parsed, Report> {
    parse(&decode("cluster.yaml", bytes.as_ref(), &YamlLimits::SPEC)?, &context(), None)
}

/// A file with a name and these lines.
fn file(body: &str) -> SourceFile {
    SourceFile::new("cluster.yaml", format!("name: demo\n{body}\n"))
}

#[track_caller]
fn spec(body: &str) -> Spec {
    parse(&file(body), &context(), None).unwrap_or_else(|report| panic!("{report}")).spec
}

/// The control pool, and a pool of workers with these fields.
fn workers(fields: &str) -> String {
    format!("pools: [{CONTROL}, {{name: workers, {fields}}}]")
}

/// Asserts that there is one error, and that it has a fix and holds `expected_text` outside its source lines.
#[track_caller]
fn assert_one_error<T: std::fmt::Debug>(result: Result<T, Report>, expected_text: &str) -> Report {
    let report = result.expect_err(expected_text);
    assert_eq!(report.errors().count(), 1, "{report}");
    let error = report.errors().next().unwrap();
    let output = format!("{} {}", error.message, error.fix.as_ref().unwrap());
    assert!(output.contains(expected_text), "no `{expected_text}` in:\n{report}");
    assert!(report.render(false).starts_with("error: "));
    report
}
