//! How the commands that act on a cluster refuse bad input, which needs no cluster.

use serde_json::json;

use crate::sandbox::Sandbox;

#[test]
fn with_no_terminal_a_change_needs_yes() {
    let sandbox = Sandbox::with("");
    sandbox.write("backup", "");
    for command in ["apply", "delete", "restore backup", "rotate certs", "rotate ca", "replace workers-1", "reboot"] {
        sandbox.refuses(command, &["--yes"]);
    }
}

#[test]
fn a_cluster_that_does_not_exist_is_named() {
    let sandbox = Sandbox::with("");
    sandbox.write("image.tar", "");
    for command in [
        "status",
        "status --name demo",
        "check --name demo",
        "apply --yes --name demo",
        "kubeconfig --merge",
        "image load image.tar",
        "exec control-1 -- true",
        "phase run certs",
        "backup",
        "certs",
        "rotate ca --yes",
        "replace workers-1 --yes",
        "reboot --pool workers --yes",
        "token",
        "diagnose",
        "stop",
        "start",
        "open shop/web:80",
    ] {
        sandbox.refuses(command, &["no cluster demo"]);
    }
}

#[test]
fn a_backup_that_is_not_there_is_refused_with_the_way_to_find_one() {
    let sandbox = Sandbox::with("");
    for given in ["absent", ".", "20260102T030405Z.kybackup", "ftp://bucket/20260102T030405Z.kybackup"] {
        sandbox.refuses(&format!("restore {given} --yes"), &["`keelyard backup list`"]);
    }
}

#[test]
fn deleting_what_is_gone_is_done() {
    let sandbox = Sandbox::with("pools: faults here do not matter");
    sandbox.run("delete --yes").exits(0).prints(&["no cluster demo"]);
}

#[test]
fn an_unknown_phase_is_refused_before_any_work() {
    let sandbox = Sandbox::with("");
    for command in ["apply --yes --skip-phases addons,kubelet-strat", "phase run kubelet-strat"] {
        sandbox.refuses(command, &["did you mean `kubelet-start`"]);
    }
}

#[test]
fn an_architecture_without_a_keelyard_node_is_named_before_any_host_is_asked() {
    let arch = if cfg!(target_arch = "x86_64") { "arm64" } else { "amd64" };
    let sandbox = Sandbox::with(&format!(
        "provider: {{hosts: {{}}}}\npools: [{{name: all, role: control-plane, arch: {arch}, hosts: [{{address: 192.0.2.1}}]}}]"
    ));
    let advice = [&format!("no keelyard-node for {arch}"), "scripts/dist", &format!("put keelyard-node-{arch} beside")];
    sandbox.run("apply --yes").exits(2).says(&advice);
    assert!(!sandbox.path("state").exists());
    // `plan` only warns, and continues until it finds that there is no ssh.
    sandbox.run("plan").exits(1).says(&advice).says(&["warning", "ssh"]);
}

#[test]
fn an_archive_that_is_not_there_is_refused() {
    let sandbox = Sandbox::with("");
    for command in ["image load missing.tar", "bundle import missing.tar"] {
        sandbox.refuses(command, &["missing.tar"]);
    }
}

#[test]
fn empty_state_lists_nothing() {
    let sandbox = Sandbox::empty();
    assert_eq!(sandbox.run("list -o json").json(), json!([]));
    assert_eq!(sandbox.run("list").exits(0).says(&["no clusters"]).stdout, "");
}

#[test]
fn every_fault_in_the_options_of_monitoring_is_named() {
    let options =
        "{retention: soon, alertmanagers: [there], scrapeJobs: [{job_name: a, static_config: []}, {scheme: http}]}";
    Sandbox::with(&format!("addons: [{{name: monitoring, options: {options}}}]")).refuses(
        "check",
        &[
            "is not a duration",
            "is not a host and a port",
            "did you mean static_configs?",
            "has no `job_name`",
            "cluster.yaml:2",
        ],
    );
}

#[test]
fn an_image_is_updated_only_for_a_pool_that_a_cloud_has() {
    Sandbox::with("").refuses("plan --update-image workers", &["is for clouds"]);
    let on_aws = "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}\nfirewall: {sshAccess: [192.0.2.0/24]}";
    Sandbox::with(on_aws).refuses("plan --update-image workers,wokers", &["`wokers`", "control, workers"]);
}
