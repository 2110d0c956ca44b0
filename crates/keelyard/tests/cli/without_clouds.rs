//! The quickstart's build, which has none of the clouds' cargo features.

use crate::sandbox::{CommandOutput, Sandbox};

const PROGRAM: &str = concat!(env!("CARGO_TARGET_TMPDIR"), "/quickstart/keelyard");
const HOW_TO_GET_THE_CLOUDS: &str = "cargo install --locked --path crates/keelyard";

fn run(sandbox: &Sandbox, args: &str) -> CommandOutput {
    CommandOutput::of(&mut sandbox.command_of(PROGRAM, args), b"")
}

#[track_caller]
fn assert_names_feature(sandbox: &Sandbox, args: &str, feature: &str) {
    run(sandbox, args).exits(2).says(&[&format!("the cargo feature `{feature}`"), HOW_TO_GET_THE_CLOUDS]);
    assert!(!sandbox.path("state").exists(), "`{args}` has written state");
}

#[test]
#[ignore = "needs the build without the clouds, which scripts/test --dist makes"]
fn a_cloud_is_checked_and_rendered_and_anything_more_names_the_feature() {
    for (cloud, settings) in [
        ("aws", "{region: eu-west-1, zones: [eu-west-1a]}"),
        ("gce", "{project: my-project, region: us-central1, zones: [us-central1-a]}"),
        ("openstack", "{cloud: mine}"),
    ] {
        let machine = if cloud == "openstack" { ", machineType: m1.large, image: own" } else { "" };
        let pools =
            format!("[{{name: control, role: control-plane{machine}}}, {{name: workers, role: worker{machine}}}]");
        let firewall = "{sshAccess: [198.51.100.0/24]}";
        let sandbox =
            Sandbox::with(&format!("provider: {{{cloud}: {settings}}}\npools: {pools}\nfirewall: {firewall}"));
        for args in ["check", "render spec", "render manifests", "render user-data workers", "explain firewall"] {
            assert_eq!(run(&sandbox, args).exits(0).stdout, sandbox.run(args).exits(0).stdout, "{cloud}: {args}");
        }
        for args in ["plan", "apply --yes", "render terraform --out terraform", "explain permissions"] {
            assert_names_feature(&sandbox, args, cloud);
        }
    }

    for (cloud, bucket) in [("aws", "s3://bucket/prefix"), ("gce", "gs://bucket/prefix")] {
        for field in [format!("state: {bucket}"), format!("backups: {{to: \"{bucket}\"}}")] {
            let sandbox = Sandbox::with(&field);
            run(&sandbox, "check").exits(0);
            assert_names_feature(&sandbox, "apply --yes", cloud);
        }
    }
}
