//! The provisioner against a real API server. The test plays the part of the scheduler and the controller-manager.

use std::path::Path;

use keelyard_kube::object::{name, text};
use keelyard_kube::{Api, Kind, ListScope};
use keelyard_model::storage::{NODE_LABEL, PROVISIONER};
use keelyard_node::services::agent::AgentPart;
use keelyard_node::services::storage::LocalProvisioner;
use keelyard_spec::Version;
use keelyard_testbed::StandaloneApiServer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::eventually;

/// Creates a claim, and returns the name that its volume would have.
async fn create_claim(api: &Api, name: &str, node: &str, access_mode: &str) -> String {
    let annotations =
        json!({"volume.kubernetes.io/storage-provisioner": PROVISIONER, "volume.kubernetes.io/selected-node": node});
    let claim = json!({
        "apiVersion": "v1",
        "kind": "PersistentVolumeClaim",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {"storageClassName": "local", "accessModes": [access_mode], "resources": {"requests": {"storage": "1Gi"}}},
    });
    format!("pvc-{}", text(&api.create(&claim).await.unwrap()["metadata"]["uid"]))
}

async fn volume_named(api: &Api, name: &str) -> Option<Value> {
    api.get(&Kind::PERSISTENT_VOLUME, "", name).await.unwrap()
}

async fn set_phase(api: &Api, volume: &Value, phase: &str) {
    api.merge_patch_subresource(volume, "status", &json!({"status": {"phase": phase}})).await.unwrap();
}

async fn await_event(api: &Api, about: &str, reason: &str) {
    let scope = ListScope::all().field("involvedObject.name", about).field("reason", reason);
    eventually(reason, async || !api.list(&Kind::EVENT, &scope).await.unwrap().is_empty()).await;
}

async fn scenario(api: &Api, root: &Path, outside: &Path) {
    create_claim(api, "elsewhere", "other", "ReadWriteOnce").await;
    create_claim(api, "shared", "own", "ReadWriteMany").await;
    let volume_name = create_claim(api, "data", "own", "ReadWriteOnce").await;
    await_event(api, "shared", "ProvisioningFailed").await;
    eventually("the volume", async || volume_named(api, &volume_name).await.is_some()).await;
    let volumes = api.list(&Kind::PERSISTENT_VOLUME, &ListScope::all()).await.unwrap();
    let [volume] = &volumes[..] else { panic!("{volumes:?}") };
    assert_eq!(volume["spec"]["capacity"]["storage"], "1Gi");
    fs_err::write(root.join(&volume_name).join("row"), "one").unwrap();

    let foreign_paths = [outside.display().to_string(), text(&volume["spec"]["local"]["path"]).to_owned()];
    for (number, path) in foreign_paths.iter().enumerate() {
        let mut foreign = json!({"apiVersion": "v1", "kind": "PersistentVolume", "spec": volume["spec"]});
        foreign["metadata"] = json!({
            "name": format!("foreign-{number}"),
            "labels": {NODE_LABEL: "own"},
            "annotations": volume["metadata"]["annotations"],
        });
        foreign["spec"]["local"]["path"] = json!(path);
        set_phase(api, &api.create(&foreign).await.unwrap(), "Released").await;
        await_event(api, name(&foreign), "VolumeFailedDelete").await;
    }
    assert!(outside.exists() && root.join(&volume_name).join("row").exists());

    let aside = outside.join("aside");
    fs_err::rename(root.join(&volume_name), &aside).unwrap();
    set_phase(api, volume, "Bound").await;
    await_event(api, "data", "VolumeMissing").await;
    fs_err::rename(&aside, root.join(&volume_name)).unwrap();

    // Only the controller-manager would remove this one.
    api.remove_finalizer(volume, "kubernetes.io/pv-protection").await.unwrap();
    set_phase(api, volume, "Released").await;
    eventually("the volume's deletion", async || volume_named(api, &volume_name).await.is_none()).await;
    let left: Vec<_> = fs_err::read_dir(root).unwrap().map(|entry| entry.unwrap().file_name()).collect();
    assert_eq!(left, ["pvc-from-before-a-restore"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn only_the_directory_of_a_released_volume_is_ever_deleted() {
    let bundle = tokio::task::spawn_blocking(|| keelyard_testbed::bundle(Version::new(1, 34, 3))).await.unwrap();
    let server = StandaloneApiServer::start(&bundle.unwrap(), env!("CARGO_TARGET_TMPDIR").as_ref()).await.unwrap();
    let api = server.connect().unwrap();
    eventually("the namespace", async || api.get(&Kind::NAMESPACE, "", "default").await.unwrap().is_some()).await;
    let class = json!({
        "apiVersion": "storage.k8s.io/v1",
        "kind": "StorageClass",
        "metadata": {"name": "local"},
        "provisioner": PROVISIONER,
        "volumeBindingMode": "WaitForFirstConsumer",
    });
    api.create(&class).await.unwrap();

    let root = TempDir::new().unwrap();
    let outside = TempDir::new().unwrap();
    fs_err::create_dir(root.path().join("pvc-from-before-a-restore")).unwrap();
    let storage = LocalProvisioner::new("own".to_owned(), root.path().into());
    tokio::select! {
        result = storage.run(&api) => panic!("{result:?}"),
        () = scenario(&api, root.path(), outside.path()) => {}
    }
}
