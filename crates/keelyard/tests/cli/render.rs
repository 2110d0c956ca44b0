//! `render`.

use keelyard_model::manifest;
use serde_json::{Value, json};

use crate::sandbox::{CommandOutput, Sandbox};

#[test]
fn the_spec_has_its_defaults_and_reads_back_the_same() {
    let sandbox =
        Sandbox::with("pools: [{name: control, role: control-plane}, {name: w, labels: {release: 1.30, gpu: no}}]");
    let spec = sandbox.run("render spec -o json").json();
    assert_eq!(spec["network"]["podCIDR"], "10.244.0.0/16");
    assert_eq!(spec["kubernetes"]["aggregation"], true);
    assert_eq!(spec["pools"][1]["labels"], json!({"release": "1.30", "gpu": "no"}));
    for rendered in [sandbox.run("render spec").exits(0).stdout, spec.to_string()] {
        assert_eq!(
            CommandOutput::of(&mut sandbox.command("render spec -o json -f -"), rendered.as_bytes()).json(),
            spec
        );
    }
}

#[test]
fn manifests_are_the_same_objects_in_either_form() {
    let sandbox = Sandbox::with("addons: [metrics-server, {name: mine, manifest: mine.yaml}]");
    sandbox.write("mine.yaml", "{apiVersion: v1, kind: ConfigMap, metadata: {name: own}, data: {a: 'no'}}");
    let text = sandbox.run("render manifests").exits(0).stdout;
    let objects: Vec<_> = manifest::parse("out", text.as_bytes()).unwrap().into_iter().map(|one| one.value).collect();
    assert_eq!(sandbox.run("render manifests -o json").json()["items"], json!(objects));
    let find = |name: &str| -> Option<&Value> { objects.iter().find(|object| object["metadata"]["name"] == name) };
    assert_eq!(find("own").unwrap()["metadata"]["namespace"], "default");
    for name in ["kube-proxy", "coredns", "keelyard-network", "metrics-server"] {
        assert!(find(name).is_some_and(|object| object["kind"].is_string()), "{name} is missing");
    }
}

#[test]
fn what_would_take_a_download_is_named_and_left_out() {
    Sandbox::with("network: {cni: calico}").run("render manifests").exits(0).says(&["calico", "left out"]);
}

#[test]
fn the_renderings_for_clouds_are_refused() {
    let sandbox = Sandbox::with("");
    sandbox.refuses("render terraform --out out", &["for clouds"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn an_export_replaces_only_what_it_wrote() {
    const RENDER: &str = "render terraform --out out";
    let sandbox = Sandbox::with(
        "provider: {aws: {region: eu-west-1, zones: [eu-west-1a]}}\nfirewall: {sshAccess: [192.0.2.0/24]}\n\
         kubernetes: {source: packages}",
    );
    let export = || sandbox.run(RENDER);
    let read = |name: &str| fs_err::read_to_string(sandbox.path(name)).unwrap();
    sandbox.write("out/network.tf", "# mine").write("out/backend.tf", "# mine");
    export().exits(2).says(&["did not write", "network.tf"]);
    assert_eq!(fs_err::read_dir(sandbox.path("out")).unwrap().count(), 2);

    fs_err::remove_file(sandbox.path("out/network.tf")).unwrap();
    export().exits(0).prints(&["out/network.tf"]);
    let without_state = CommandOutput::of(sandbox.command(RENDER).env("KEELYARD_STATE", sandbox.path("empty")), b"");
    without_state.exits(2).says(&["is not in this state"]);

    let edited = read("out/network.tf") + "# mine\n";
    sandbox.write("out/network.tf", &edited);
    export().exits(2).says(&["did not write", "network.tf"]);
    assert_eq!([read("out/network.tf"), read("out/backend.tf")], [edited, "# mine".to_owned()]);
}

#[test]
fn a_label_that_terraform_would_lose_is_refused() {
    let sandbox = Sandbox::with(
        "provider: {gce: {project: my-project, region: us-central1, zones: [us-central1-a]}}\n\
         firewall: {sshAccess: [192.0.2.0/24]}\nkubernetes: {source: packages}\ncloudLabels: {spare: ''}",
    );
    sandbox.run("render terraform --out out").exits(1).says(&["give one to `spare`"]);
    assert!(!sandbox.path("out").exists());
}
