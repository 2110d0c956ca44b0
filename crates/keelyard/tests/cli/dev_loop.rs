//! Mounts, images, `open`, `stop` and `start`, as far as they go without a cluster.

use keelyard_engine::StateStore;
use keelyard_lifecycle::record::ClusterRecord;
use keelyard_spec::{SourceFile, SpecContext};

use crate::sandbox::Sandbox;

#[test]
fn a_mount_that_is_no_directory_of_the_users_is_refused_before_anything_is_made() {
    for (from, cause) in [("absent", "No such file"), ("cluster.yaml", "not a directory"), (".", "creates and deletes")]
    {
        let sandbox = Sandbox::with(&format!("provider: {{local: {{mounts: [{{from: {from}, path: /src}}]}}}}"));
        for command in ["check", "plan", "apply --yes"] {
            sandbox.refuses(command, &["cannot mount", cause, "cluster.yaml:2", "fix:"]);
        }
        assert!(!sandbox.path("data").exists());
    }
}

#[test]
fn a_mount_that_holds_the_state_gets_a_warning() {
    let sandbox = Sandbox::with("state: src/state\nprovider: {local: {mounts: [{from: src, path: /src}]}}");
    sandbox.write("src/main.c", "").run("check").exits(0).says(&["holds the cluster's state"]);
}

#[test]
fn an_archive_of_the_spec_that_is_missing_or_is_none_is_refused() {
    let sandbox = Sandbox::with("images:\n  - absent.tar\n  - cluster.yaml");
    sandbox.refuses("apply --yes", &["absent.tar", "cluster.yaml:3", "is not a tar archive", "cluster.yaml:4"]);
}

#[test]
fn sources_and_services_that_cannot_be_meant_are_refused() {
    let sandbox = Sandbox::with("");
    sandbox.write("web/main.c", "");
    sandbox.refuses("image load - -", &["only once"]);
    sandbox.refuses("image load - -f -", &["only once"]);
    sandbox.refuses("image load web", &["is a directory", "web:latest"]);
    sandbox.refuses("image load ./absent", &["cannot read ./absent"]);
    sandbox.refuses("open a/b/c", &["[NAMESPACE/]NAME[:PORT]"]);
}

#[tokio::test]
async fn only_a_local_cluster_is_stopped_and_started() {
    let fields = "provider: hosts\npools: [{name: all, role: control-plane, hosts: [192.0.2.1]}]";
    let sandbox = Sandbox::with(fields);
    let file = SourceFile::new("cluster.yaml", format!("name: demo\n{fields}"));
    let spec = keelyard_spec::parse(&file, &SpecContext::new("/spec", "/home"), None).unwrap().spec;
    let state = StateStore::open(sandbox.path("state")).unwrap().cluster("demo").unwrap();
    let lock = state.lock("apply").await.unwrap();
    state.write(&ClusterRecord::new(&spec).unwrap()).await.unwrap();
    drop(lock);
    for command in ["stop", "start"] {
        sandbox.run(command).exits(2).says(&[&format!("`{command}` is for local clusters, and demo is on hosts")]);
    }
}
