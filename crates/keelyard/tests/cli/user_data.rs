//! Checks user data with the validators of cloud-init and Ignition.

use std::path::PathBuf;
use std::process::Command;

use crate::sandbox::{CommandOutput, Sandbox};

const PROVIDERS: [(&str, &str); 3] = [
    ("aws: {region: eu-west-1, zones: [eu-west-1a]}", ""),
    ("gce: {project: my-project, region: us-central1, zones: [us-central1-a]}", ""),
    ("openstack: {cloud: mine}", ", machineType: m1.large, image: own"),
];

fn on_path(name: &str) -> PathBuf {
    let path = std::env::var_os("PATH").unwrap();
    let found = std::env::split_paths(&path).map(|directory| directory.join(name)).find(|file| file.is_file());
    found.unwrap_or_else(|| panic!("{name} is not on PATH; `scripts/test --all` installs it"))
}

/// Runs the validator without a network, since cloud-init may look for a cloud.
fn validate(sandbox: &Sandbox, os: &str, user_data: &str) -> CommandOutput {
    sandbox.write("user-data", user_data);
    let mut command = Command::new("unshare");
    command.arg("--net").current_dir(sandbox.path(""));
    if ["debian", "ubuntu"].contains(&os) {
        let binary = on_path("cloud-init");
        command.env("PYTHONPATH", binary.with_file_name("../lib/python3/dist-packages"));
        command.args(["python3", "-B"]).arg(binary).args(["schema", "--config-file"]);
    } else {
        command.arg(on_path("ignition-validate"));
    }
    CommandOutput::of(command.arg("user-data"), b"")
}

#[test]
#[ignore = "needs root, cloud-init and ignition-validate"]
fn every_system_and_architecture_gets_user_data_that_its_validator_accepts() {
    for (provider, more) in PROVIDERS {
        for os in ["debian", "ubuntu", "flatcar", "fedora-coreos"] {
            for arch in ["amd64", "arm64"] {
                let pool = format!("os: {os}, arch: {arch}{more}");
                let sandbox = Sandbox::with(&format!(
                    "provider: {{{provider}}}\nfirewall: {{sshAccess: [192.0.2.0/24]}}\n\
                     pools: [{{name: c, role: control-plane, {pool}}}, {{name: w, {pool}}}]"
                ));
                for pool in ["c", "w"] {
                    let text = sandbox.run(&format!("render user-data {pool}")).exits(0).stdout;
                    assert!(text.len() < 16_000 && !text.contains("PRIVATE KEY"), "{text}");
                    let output = validate(&sandbox, os, &text).exits(0);
                    assert!(!(output.stdout + &output.stderr).contains("warning at"), "{os}: {text}");
                }
            }
        }
    }
    let sandbox = Sandbox::empty();
    validate(&sandbox, "debian", "#cloud-config\nwrite_files: 1\n").exits(1).says(&["write_files"]);
    validate(&sandbox, "flatcar", r#"{"ignition": {"version": "3.3.0"}, "storage": {"files": [{}]}}"#).exits(1);
}
