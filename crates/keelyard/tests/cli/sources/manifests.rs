use std::os::unix::fs::PermissionsExt;

use keelyard_lifecycle::record::ClusterRecord;
use keelyard_testbed::charts::ChartRepository;
use serde_json::json;

use super::config_map;
use crate::sandbox::Sandbox;

/// A spec with the manifest `app.yaml`, which has been checked once.
fn pinned() -> (Sandbox, ChartRepository) {
    let sandbox = Sandbox::empty();
    let server = ChartRepository::start().unwrap();
    let url = server.put("app.yaml", config_map("app", "first")).unwrap();
    sandbox.set_addons(json!([{"name": "app", "manifest": url}])).run("check").exits(0);
    (sandbox, server)
}

#[test]
fn a_manifest_is_pinned_by_its_digest_and_then_needs_no_server() {
    let (sandbox, mut server) = pinned();
    let content = sandbox.write("copy", config_map("app", "first")).path("copy");
    let lock = sandbox.lock_text();
    assert!(lock.contains(&keelyard_bundle::Cache::external_blob(&content).unwrap().sha256), "{lock}");
    server.stop();
    assert_eq!(sandbox.words(""), ["first"]);
    assert_eq!(sandbox.lock_text(), lock);
}

#[test]
fn a_changed_manifest_is_refused_until_its_pin_is_moved() {
    let (sandbox, server) = pinned();
    let lock = sandbox.lock_text();
    server.put("app.yaml", config_map("app", "second")).unwrap();
    assert_eq!(sandbox.words(""), ["first"]);
    for command in ["check", "apply --yes"] {
        let causes = ["digest has changed", "cluster.yaml:1", "keelyard addons update app"];
        sandbox.empty_the_cache().run(command).exits(2).says(&causes);
    }
    assert_eq!(sandbox.lock_text(), lock);
    sandbox.run("addons update ap").exits(2).says(&["did you mean `app`?"]);
    sandbox.run("addons update app").exits(0).prints(&["app: ", " -> sha256:"]);
    assert_eq!(sandbox.words(""), ["second"]);
    sandbox.run("addons update").exits(0).prints(&["stays at"]);
}

#[test]
fn an_update_that_fails_its_checks_moves_no_pin() {
    let (sandbox, server) = pinned();
    server.put("app.yaml", "kind: ConfigMap").unwrap();
    sandbox.run("addons update").exits(2).says(&["app.yaml:1", "no apiVersion"]);
    assert_eq!(sandbox.words(""), ["first"]);
}

#[test]
fn each_environment_moves_its_own_pins() {
    let (sandbox, server) = pinned();
    sandbox.write("envs/staging.yaml", "name: staging").write("envs/prod.yaml", "name: prod");
    let [staging, prod] = ["staging", "prod"].map(|name| format!("-f cluster.yaml -f envs/{name}.yaml"));
    server.put("app.yaml", config_map("app", "second")).unwrap();
    assert_eq!(sandbox.words(&prod), ["first"]);
    sandbox.run(&format!("addons update {staging}")).exits(0);
    assert_eq!([sandbox.words(&staging), sandbox.words(&prod), sandbox.words("")], [["second"], ["first"], ["first"]]);
    assert!(!sandbox.path("envs/keelyard.lock").exists());
}

#[test]
fn a_damaged_copy_in_the_cache_is_downloaded_again() {
    let (sandbox, _server) = pinned();
    let blob = fs_err::read_dir(sandbox.path("cache/blobs")).unwrap().next().unwrap().unwrap().path();
    fs_err::set_permissions(&blob, PermissionsExt::from_mode(0o644)).unwrap();
    fs_err::write(&blob, config_map("app", "wrong")).unwrap();
    assert_eq!(sandbox.words(""), ["first"]);
}

#[tokio::test]
async fn the_stored_spec_needs_neither_the_lock_file_nor_the_server() {
    let (sandbox, server) = pinned();
    let spec = serde_json::from_value(sandbox.run("render spec -o json").json()).unwrap();
    let state = keelyard_engine::StateStore::open(sandbox.path("state")).unwrap().cluster("demo").unwrap();
    let lock = state.lock("test").await.unwrap();
    state.write(&ClusterRecord::new(&spec).unwrap()).await.unwrap();
    drop(lock);

    server.put("app.yaml", config_map("app", "second")).unwrap();
    fs_err::remove_file(sandbox.path("keelyard.lock")).unwrap();
    assert_eq!(sandbox.words("--name demo"), ["first"]);
    sandbox.empty_the_cache().run("check --name demo").exits(2).says(&["digest has changed"]);
    sandbox.run("addons update --name demo").exits(2).says(&["name its file with -f"]);
    assert!(!sandbox.path("keelyard.lock").exists());
}

#[test]
fn a_spec_that_downloads_nothing_gets_no_lock_file_and_needs_no_cache() {
    let sandbox = Sandbox::with("addons: [{name: app, manifest: app.yaml}]");
    sandbox.write("app.yaml", config_map("app", "local")).write("cache/format", "99");
    sandbox.run("check").exits(0);
    sandbox.run("addons update").exits(0).prints(&["nothing to update"]);
    assert!(!sandbox.path("keelyard.lock").exists());
}

#[test]
fn a_manifests_namespace_is_made_and_given_to_objects_that_name_none() {
    let sandbox = Sandbox::with("addons: [{name: gitops, manifest: install.yaml, namespace: gitops}]");
    let objects = "{apiVersion: v1, kind: ServiceAccount, metadata: {name: syncer}}\n---\n\
                   {apiVersion: v1, kind: ServiceAccount, metadata: {name: guest, namespace: kube-public}}\n---\n\
                   {apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: reader}}";
    let list = sandbox.write("install.yaml", objects).run("render manifests -o json").json();
    let last: Vec<_> = list["items"].as_array().unwrap().iter().rev().take(4).map(|one| &one["metadata"]).collect();
    let expected = json!([
        {"name": "reader"},
        {"name": "guest", "namespace": "kube-public"},
        {"name": "syncer", "namespace": "gitops"},
        {"name": "gitops"},
    ]);
    assert_eq!(json!(last), expected);
}

#[test]
fn a_chart_that_cannot_be_found_gets_one_error_that_leads_the_right_way() {
    for (chart, fix) in [("myrepo/mini", "write `repository: URL`"), ("git://r.test/mini", "oci://HOST/PATH/NAME")] {
        let sandbox = Sandbox::with(&format!("addons: [{{name: mini, helm: {{chart: '{chart}'}}}}]"));
        let output = sandbox.refuses("check", &[fix]).stderr;
        assert_eq!(output.matches("error").count(), 1, "{output}");
    }
}
