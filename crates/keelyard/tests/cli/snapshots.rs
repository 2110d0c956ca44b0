//! Snapshots of what users read: the help, a plan and the main errors.
//!
//! CONTRIBUTING.md says how to record them again after an intended change.

use std::process::Command;

use insta::assert_snapshot;
use keelyard_testbed::gce::{Gce, PROJECT, REGION, ZONES};
use serde_json::json;

use crate::sandbox::{CommandOutput, Sandbox};

/// Runs a command that must exit with `code`, and returns all that it printed, without the sandbox's path.
#[track_caller]
fn transcript(sandbox: &Sandbox, args: &str, code: i32) -> String {
    let CommandOutput { stdout, stderr, .. } = sandbox.run(args).exits(code);
    let text = format!("$ keelyard {args}\nexit code: {code}\n--- stdout\n{stdout}--- stderr\n{stderr}");
    let directory = sandbox.path("");
    text.replace(directory.to_str().unwrap().trim_end_matches('/'), "[sandbox]")
}

/// The names under the heading `Commands:` of a help text.
fn subcommands(help: &str) -> Vec<&str> {
    let section = help.lines().skip_while(|line| *line != "Commands:").skip(1).take_while(|line| !line.is_empty());
    section.filter_map(|line| line.split_whitespace().next()).filter(|name| *name != "help").collect()
}

/// The help of a command and of every command below it.
fn help_tree(sandbox: &Sandbox, command: &str) -> String {
    let help = sandbox.run(&format!("{command} --help")).exits(0).stdout;
    // Every subcommand repeats these options, which the root's snapshot already has.
    let own_help = match (help.split_once("Common options:\n"), help.split_once("\nExamples:\n")) {
        (Some((before, _)), Some((_, examples))) => format!("{before}Examples:\n{examples}"),
        _ => help.clone(),
    };
    let mut text = format!("$ keelyard {command} --help\n{own_help}\n");
    for subcommand in subcommands(&help) {
        text += &help_tree(sandbox, &format!("{command} {subcommand}"));
    }
    text
}

#[test]
fn help() {
    assert_snapshot!(transcript(&Sandbox::empty(), "--help", 0));
}

#[test]
fn help_of_each_command() {
    let sandbox = Sandbox::empty();
    let root = sandbox.run("--help").exits(0).stdout;
    let commands = subcommands(&root);
    assert!(commands.contains(&"apply"), "no commands were found in:\n{root}");
    let text: String = commands.iter().map(|command| help_tree(&sandbox, command)).collect();
    assert_snapshot!(text);
}

#[test]
fn help_of_keelyard_node() {
    let mut command = Command::new(env!("CARGO_BIN_EXE_keelyard-node"));
    assert_snapshot!(CommandOutput::of(command.arg("--help").env_clear(), b"").exits(0).stdout);
}

/// A new cluster's id is random, and its resources' fields contain it. So the snapshot has the lines of the changes
/// and of the steps, and the unit tests of `terminal::plan` cover those of the fields.
#[test]
#[ignore = "needs Google's discovery documents"]
fn plan_of_a_new_cluster() {
    let gce = Gce::start().unwrap();
    let provider = json!({"gce": {"project": PROJECT, "region": REGION, "zones": ZONES}});
    let sandbox = Sandbox::with(&format!("provider: {provider}\nfirewall: {{sshAccess: [203.0.113.0/24]}}"));
    let mut command = sandbox.command("plan --only infrastructure");
    let plan = CommandOutput::of(command.envs(Gce::env_at(gce.origin())), b"").exits(0).stdout;
    let lines: Vec<_> = plan.lines().filter(|line| !line.starts_with("          ")).collect();
    assert_snapshot!(without_hashes(&lines.join("\n")));
}

/// Resources' names contain the cluster's id, and hashes that depend on it.
fn without_hashes(text: &str) -> String {
    let is_separator = |character: char| !character.is_ascii_alphanumeric();
    let replace = |piece: &str| {
        let word = piece.trim_end_matches(is_separator);
        let is_hash = word.len() >= 6 && word.chars().all(|character| character.is_ascii_hexdigit());
        if is_hash { piece.replace(word, "[hash]") } else { piece.to_owned() }
    };
    text.split_inclusive(is_separator).map(replace).collect()
}

#[test]
fn error_for_a_missing_spec() {
    assert_snapshot!(transcript(&Sandbox::empty(), "check", 2));
}

#[test]
fn error_for_invalid_yaml() {
    assert_snapshot!(transcript(&Sandbox::with("backups:\n\tkeep: 1"), "check", 2));
}

#[test]
fn error_for_a_misspelt_field() {
    assert_snapshot!(transcript(&Sandbox::with("network:\n  serviceCidr: 10.200.0.0/16"), "check", 2));
}

#[test]
fn errors_for_several_mistakes_in_one_spec() {
    let fields = "network:\n  podCIDR: 10.96.0.0/16\npools:\n  - {name: control, role: control-plane, count: 2}";
    assert_snapshot!(transcript(&Sandbox::with(fields), "check", 2));
}

#[test]
fn error_for_a_host_port_conflict() {
    let sandbox = Sandbox::with("addons: [{name: exporter, manifest: exporter.yaml}]");
    let manifest = "\
apiVersion: apps/v1
kind: DaemonSet
metadata: {name: exporter}
spec:
  selector: {matchLabels: {app: exporter}}
  template:
    metadata: {labels: {app: exporter}}
    spec:
      hostNetwork: true
      containers:
        - {name: main, image: exporter, ports: [{containerPort: 10250}]}
";
    sandbox.write("exporter.yaml", manifest);
    assert_snapshot!(transcript(&sandbox, "check", 2));
}

#[test]
fn error_for_a_cluster_that_does_not_exist() {
    assert_snapshot!(transcript(&Sandbox::with(""), "status", 2));
}

/// This uses `delete`, since `apply` also warns of an end of life, which depends on the date.
#[test]
fn error_for_a_confirmation_without_a_terminal() {
    assert_snapshot!(transcript(&Sandbox::with(""), "delete", 2));
}

#[test]
fn error_for_another_tools_command() {
    assert_snapshot!(transcript(&Sandbox::empty(), "destroy", 2));
}

#[test]
fn error_for_an_unknown_phase() {
    assert_snapshot!(transcript(&Sandbox::with(""), "phase run kubelet-strat", 2));
}
