//! A spec in several files.

use serde_json::json;

use crate::sandbox::{CommandOutput, Sandbox};

const BOTH: &str = "-f base/cluster.yaml -f prod/cluster.yaml";

fn environments(prod: &str) -> Sandbox {
    let sandbox = Sandbox::empty();
    let base = "name: base\nbackups: {keep: 1}\naddons:\n- {name: mine, manifest: mine.yaml}\n";
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "from-base"}});
    sandbox.write("base/cluster.yaml", base).write("base/mine.yaml", object.to_string());
    sandbox.write("prod/cluster.yaml", format!("name: prod\n{prod}\n"));
    sandbox
}

#[test]
fn every_file_counts_wherever_it_stands_on_the_command_line() {
    let sandbox = environments("");
    for command in [
        "render spec -o json -f base/cluster.yaml -f prod/cluster.yaml",
        "-f base/cluster.yaml render spec -o json --file=prod/cluster.yaml",
        "-f prod/cluster.yaml render -f base/cluster.yaml spec -f prod/cluster.yaml -o json",
    ] {
        let spec = sandbox.run(command).json();
        assert_eq!([&spec["name"], &spec["backups"]["keep"]], [&json!("prod"), &json!(1)], "{command}");
    }
    sandbox.run(&format!("render manifests {BOTH}")).exits(0).prints(&["from-base"]);
    sandbox.run(&format!("delete --yes {BOTH}")).exits(0).prints(&["no cluster prod"]);
}

#[test]
fn standard_input_can_be_one_of_the_files() {
    let sandbox = environments("");
    let run = |files, input: &str| {
        CommandOutput::of(&mut sandbox.command(&format!("render spec -o json {files}")), input.as_bytes())
    };
    assert_eq!(run("-f base/cluster.yaml -f -", "state: kept").json()["state"], json!(sandbox.path("kept")));
    assert_eq!(run("-f - -f prod/cluster.yaml", "backups: {keep: 7}").json()["backups"]["keep"], 7);
    run("-f base/cluster.yaml -f -", "\nbackups: {keep: 0}").exits(2).says(&["standard input:2"]);
    run("-f base/cluster.yaml -f -", "").exits(2).says(&["standard input is empty"]);
    sandbox.write("empty.yaml", "\n");
    run("-f - -f empty.yaml", "name: a").exits(0).says(&["warning: empty.yaml is empty"]);
    run("-f - -f -", "name: a").exits(2).says(&["only once"]);
}

#[test]
fn errors_of_add_ons_and_of_the_model_name_the_file_that_set_the_value() {
    let check = format!("check {BOTH}");
    environments("addons:\n- name: mine\n  manifest: mine.yaml")
        .refuses(&check, &["prod/cluster.yaml:4", "prod/mine.yaml"]);
    environments("addons:\n- ingres").refuses(&check, &["prod/cluster.yaml:3"]);
    let sandbox = environments("addons: [{name: mine, needsCloudCredentials: false}]");
    sandbox.write("base/mine.yaml", "").refuses(&check, &["base/cluster.yaml:4", "holds no Kubernetes object"]);
}

#[test]
fn advice_repeats_every_file() {
    let sandbox = environments("");
    sandbox.refuses(&format!("status {BOTH}"), &[&format!("`keelyard apply {BOTH}` creates one")]);
    sandbox.refuses(&format!("up {BOTH}"), &[&format!("`keelyard apply {BOTH}` does")]);
}
