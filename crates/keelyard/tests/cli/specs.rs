//! `init`, `check` and the ways in which a spec reaches them.

use serde_json::Value;

use crate::sandbox::{CommandOutput, Sandbox};

#[test]
fn a_name_alone_is_valid_and_checking_it_touches_nothing() {
    let sandbox = Sandbox::with("");
    let output = sandbox.run("check").exits(0).prints(&["demo is valid", "1 control-plane node and 2 workers"]);
    assert_eq!(output.stderr, "");
    assert!(!sandbox.path("state").exists() && !sandbox.path("cache").exists());
}

#[test]
fn a_version_past_its_end_of_life_is_valid_and_is_warned_of_on_standard_error() {
    let old = Sandbox::with("kubernetes: {source: upstream, version: 1.31}");
    let output = old.run("check").exits(0).says(&["warning: Kubernetes 1.31 reached its end of life on 2025-11-11"]);
    assert_eq!(output.stdout, "demo is valid: Kubernetes 1.31.14 on local, with 1 control-plane node and 2 workers\n");
}

#[test]
fn the_default_local_cluster_is_warned_of_its_end_of_life_before_it_is_made() {
    Sandbox::with("").run("apply").exits(2).says(&["Kubernetes 1.34 reached its end of life", "add --yes"]);
}

#[test]
fn what_init_prints_passes_check() {
    for provider in ["local", "hosts"] {
        let sandbox = Sandbox::empty();
        let spec = sandbox.run(&format!("init a.example --provider {provider}")).exits(0).prints(&["# "]).stdout;
        CommandOutput::of(&mut sandbox.command("check -f -"), spec.as_bytes())
            .exits(0)
            .prints(&["a.example", provider]);
    }
}

#[test]
fn the_examples_pass_check() {
    for example in fs_err::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples")).unwrap() {
        let path = example.unwrap().path();
        let spec = if path.is_dir() { path.join("cluster.yaml") } else { path };
        CommandOutput::of(Sandbox::empty().command("check -f").arg(spec), b"").exits(0);
    }
}

#[test]
fn a_clouds_spec_is_checked_and_explained_without_credentials() {
    for provider in ["aws", "gce", "openstack"] {
        let sandbox = Sandbox::empty();
        let spec = sandbox.run(&format!("init demo --provider {provider}")).exits(0).stdout;
        sandbox.write("cluster.yaml", spec);
        sandbox.run("check").exits(0);
        sandbox.run("explain firewall").exits(0).prints(&["6443"]);
        sandbox.run("explain credentials").exits(0).prints(&["cloud-controller-manager", "hostNetwork", "policies"]);
    }
}

#[test]
fn each_fault_is_named_with_its_line() {
    for (fields, causes) in [
        ("network:\n  podCIDR: 10.96.0.0/12", &["cluster.yaml:3", "serviceCIDR", "overlap"][..]),
        ("network:\n  podCIDR: 10.244.0.0/24", &["cluster.yaml:3", "podCIDR", "nodes"]),
        ("network:\n  serviceCidr: 10.200.0.0/16", &["cluster.yaml:3", "serviceCIDR"]),
        ("pools:\n  - {name: a, role: control-plane, count: 2}", &["cluster.yaml:3", "quorum"]),
        ("backups: {keep: 1}\nbackups: {keep: 2}", &["cluster.yaml:3", "twice"]),
        ("backups:\n\tkeep: 1", &["cluster.yaml:3", "tab"]),
        ("kubernetes: {version: 1.20.1}", &["cluster.yaml:2", "1.31"]),
    ] {
        Sandbox::with(fields).refuses("check", causes);
    }
}

#[test]
fn faults_in_the_spec_and_in_its_add_ons_come_at_once() {
    let sandbox = Sandbox::with(
        "network: {podCIDR: 10.96.0.0/16}
pools: [{name: a, role: control-plane, count: 4}]
addons: [{name: mine, manifest: mine.yaml}]",
    );
    sandbox.write("mine.yaml", "kind: ConfigMap\ndata: {a: [}\n");
    sandbox.refuses("check", &["overlap", "quorum", "mine.yaml:2"]);
}

#[test]
fn a_file_from_windows_gives_the_clean_files_result() {
    let sandbox = Sandbox::with("kubernetes:\n  version: 1.34.3");
    let clean = sandbox.run("render spec -o json").json();
    let text = "\u{FEFF}---\r\nname: demo\r\nkubernetes:\r\n  version: v1.34.3\r\n";
    for bytes in [text.as_bytes().to_vec(), text.encode_utf16().flat_map(u16::to_le_bytes).collect()] {
        assert_eq!(sandbox.write("cluster.yaml", &bytes).run("render spec -o json").json(), clean);
        assert_eq!(CommandOutput::of(&mut sandbox.command("render spec -o json -f -"), &bytes).json(), clean);
    }
}

#[test]
fn paths_start_from_the_specs_directory_or_for_a_stream_from_the_current_one() {
    let spec = "name: demo\nstate: kept\n";
    let sandbox = Sandbox::empty();
    sandbox.write("inner/demo.yaml", spec);
    let state = |file: &str| -> Value {
        CommandOutput::of(sandbox.command("render spec -o json -f").arg(file), spec.as_bytes()).json()["state"].take()
    };
    assert_eq!(state("inner/demo.yaml"), sandbox.path("inner/kept").to_str().unwrap());
    for stream in ["-", "/dev/stdin"] {
        assert_eq!(state(stream), sandbox.path("kept").to_str().unwrap());
    }
}

#[test]
fn a_spec_that_cannot_be_read_is_refused_with_a_way_out() {
    let sandbox = Sandbox::empty();
    sandbox.refuses("check", &["no cluster.yaml", "keelyard init"]);
    sandbox.refuses("check -f other.yaml", &["no file other.yaml"]);
    sandbox.refuses("check -f .", &["is a directory"]);
    sandbox.refuses("check -f -", &["standard input"]);
    sandbox.refuses("check -f /dev/zero", &["larger than the limit"]);
}
