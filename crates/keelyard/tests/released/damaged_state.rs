//! What a user sees when state from the first release is damaged or lost.

use keelyard_engine::StateStore;
use serde_json::json;

use crate::sandbox::Sandbox;
use crate::{ID, sandbox_with};

const RECORD: &str = "state/sample/cluster.state.json";

/// Takes the lock, as any command that changes the cluster does.
fn take_the_lock(sandbox: &Sandbox) {
    let state = StateStore::open(sandbox.path("state")).unwrap().cluster("sample").unwrap();
    drop(tokio::runtime::Runtime::new().unwrap().block_on(state.lock("apply")).unwrap());
}

#[test]
fn the_first_lock_makes_copies_that_replace_every_damaged_file() {
    let sandbox = sandbox_with(&["state/sample", "data"]);
    take_the_lock(&sandbox);
    sandbox.write(RECORD, r#"{"version": 1, "da"#).write("state/sample/backup-key.kept.json", "");
    fs_err::remove_file(sandbox.path("state/sample/keys.state.json")).unwrap();

    let listed = sandbox.run("list").exits(0).prints(&["sample", "1.34.3"]);
    assert_eq!(listed.stderr.matches("cluster.state.json is damaged").count(), 1, "{listed:?}");
    assert!(!listed.stdout.contains(ID), "{listed:?}");
    sandbox.run("kubeconfig --name sample").exits(0).says(&["warning", "keys.state.json is missing"]);
    sandbox.run("backup --print-key --name sample").exits(0).prints(&["AGE-SECRET-KEY"]).says(&["is damaged"]);
}

#[test]
fn a_record_with_no_copy_hides_no_other_cluster_and_its_nodes_can_be_found() {
    let sandbox = sandbox_with(&["state", "data"]);
    sandbox.write(RECORD, "{");
    let listed = sandbox.run("list -o json").says(&["cluster sample is not listed", "is damaged"]).json();
    assert_eq!(listed.as_array().unwrap().iter().map(|one| &one["name"]).collect::<Vec<_>>(), ["sample-gce"]);
    sandbox.run("delete --name sample --yes").exits(1).says(&["is damaged", &format!("keelyard delete --id {ID}")]);
}

#[test]
fn a_local_cluster_without_state_is_listed_but_not_among_the_entries_that_scripts_read() {
    let sandbox = sandbox_with(&["data"]);
    sandbox.run("list").exits(0).prints(&["without state", "sample", ID, "may be fine in another state"]);
    assert_eq!(sandbox.run("list -o json").says(&["warning", ID]).json(), json!([]));
    let orphan = json!({"name": "sample", "id": ID, "running": false, "lastState": null});
    assert_eq!(sandbox.run("list --orphans -o json").json(), json!([orphan]));
    let advice = format!("keelyard delete --id {ID}");
    sandbox.run("delete --name sample --yes").exits(0).prints(&["nothing was deleted"]).says(&[&advice]);
    assert_eq!(sandbox.run("delete --name other --yes").exits(0).stderr, "");
}

#[test]
fn delete_by_id_refuses_what_it_must_not_remove() {
    let sandbox = sandbox_with(&["state/sample", "data"]);
    sandbox.run(&format!("delete --id {ID}")).exits(2).says(&["--yes"]);
    sandbox.run(&format!("delete --id {ID} --yes")).exits(2).says(&["still records", "delete --name sample"]);
    sandbox.run(&format!("delete --id {ID} --name sample --yes")).exits(2).says(&["give one"]);
    sandbox.run("delete --id sample --yes").exits(2).says(&["twelve hexadecimal digits"]);
    sandbox.run("delete --id 000000000000 --yes").exits(0).prints(&["nothing was deleted"]);
    assert!(sandbox.path(&format!("data/clusters/sample-{ID}")).exists());
}
