use keelyard_testbed::charts::ChartRepository;
use serde_json::json;

use super::{config_map, words_in};
use crate::sandbox::{CommandOutput, Sandbox};

#[test]
#[ignore = "needs the bundle's helm and kubectl"]
fn a_user_with_no_helm_and_no_kustomize_gets_the_bundles() {
    let sandbox = Sandbox::empty();
    let mut server = ChartRepository::start().unwrap();
    let run = |args: &str| {
        // The machine's own cache and network settings, as the other slow tests have them, and nothing on PATH.
        let mut command = sandbox.command(args);
        command.envs(std::env::vars_os().filter(|(name, _)| name != "PATH" && name != "KEELYARD_STATE"));
        CommandOutput::of(command.env("KEELYARD_CACHE", keelyard_testbed::cache().unwrap().dir()), b"")
    };
    let words = || words_in(&run("render manifests -o json").json());
    sandbox.chart("shop", "chart");
    sandbox.set_addons(json!([{"name": "app", "kustomize": "prod"}, {"name": "shop", "helm": {"chart": "shop"}}]));
    sandbox.write("base/kustomization.yaml", "resources: [a.yaml]").write("base/a.yaml", config_map("a", "base"));
    sandbox.write("prod/kustomization.yaml", "resources: [../base]\npatches: [{path: patch.yaml}]");
    sandbox.write("prod/patch.yaml", config_map("a", "patched"));
    assert_eq!(words(), ["patched", "0.0.0 chart"]);
    assert!(!sandbox.path("keelyard.lock").exists());

    let url = server.put("b.yaml", config_map("b", "downloaded")).unwrap();
    sandbox.write("base/kustomization.yaml", format!("resources: [a.yaml, '{url}']"));
    run("check").exits(0);
    server.stop();
    assert_eq!(words(), ["patched", "downloaded", "0.0.0 chart"]);
    assert!(sandbox.lock_text().contains(&url));

    fs_err::remove_file(sandbox.path("base/a.yaml")).unwrap();
    run("check").exits(2).says(&["kustomize failed", &sandbox.path("base/a.yaml").to_string_lossy()]);
}
