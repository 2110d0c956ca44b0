use keelyard_addons::{AddonChanges, AddonPlan};
use keelyard_kube::Kind;
use keelyard_kube::object::is_being_deleted;
use serde_json::json;

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, core, deployment, lines, widget, widget_definition};

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn dropped_objects_and_add_ons_are_deleted_but_moved_ones_stay() {
    let server = Server::start().await;
    let [stays, dropped, moves] = ["stays", "dropped", "moves"].map(|name| core("ConfigMap", "default", name));
    let web = deployment("default", "web");
    server.manager.apply(&[addon("a", &[&stays, &dropped])], LONG).await.unwrap();
    server.manager.apply(&[addon("b", &[&web, &moves])], LONG).await.unwrap();
    let before = server.read(&moves).await;

    let addons = [addon("a", &[&stays, &moves])];
    let plan = server.manager.plan(&addons).await.unwrap();
    assert_eq!(lines(&plan.changes), ["Delete Deployment default/web", "Delete ConfigMap default/dropped"]);
    server.manager.apply(&addons, LONG).await.unwrap();
    assert_eq!(
        server.manager.prune(&addons, LONG).await.unwrap(),
        AddonChanges { changes: plan.changes, kept: plan.kept }
    );
    assert_eq!((server.read(&dropped).await, server.read(&web).await), (None, None));
    assert_eq!(server.read(&moves).await, before);
    assert_eq!(server.manager.status().await.unwrap().len(), 1);

    assert_eq!(server.manager.prune(&[], LONG).await.unwrap().changes.len(), 2);
    assert_eq!(server.manager.status().await.unwrap(), []);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn what_a_failed_apply_created_is_pruned() {
    let server = Server::start().await;
    let created = core("ConfigMap", "default", "made");
    let refused = deployment("nowhere", "web");
    assert_fails(server.manager.apply(&[addon("a", &[&created, &refused])], LONG).await, &["\"nowhere\" not found"]);
    assert_eq!(lines(&server.manager.prune(&[], LONG).await.unwrap().changes), ["Delete ConfigMap default/made"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn data_and_others_objects_are_kept_and_reported_once() {
    let server = Server::start().await;
    let [empty, shared, data] = ["empty", "shared", "data"].map(|name| core("Namespace", "", name));
    let mut claim = core("PersistentVolumeClaim", "data", "disk");
    claim["spec"] = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let pre_existing = core("ConfigMap", "default", "existing");
    let retaken = core("ConfigMap", "default", "retaken");
    server.api.create(&pre_existing).await.unwrap();
    let crd = widget_definition(json!({}));
    let objects = [&empty, &shared, &data, &claim, &pre_existing, &retaken, &crd, &widget("empty")];
    server.manager.apply(&[addon("a", &objects)], LONG).await.unwrap();
    server.api.create(&widget("shared")).await.unwrap();
    server.api.delete(&Kind::CONFIG_MAP, "default", "retaken").await.unwrap();
    server.api.create(&retaken).await.unwrap();

    let plan = server.manager.plan(&[]).await.unwrap();
    assert_eq!(lines(&plan.changes), ["Delete Widget empty/w", "Delete Namespace empty"]);
    let not_ours = "is kept: keelyard did not create it, or its label keelyard.io/managed-by was removed";
    assert_eq!(
        plan.kept.iter().map(ToString::to_string).collect::<Vec<_>>(),
        [
            "PersistentVolumeClaim data/disk of add-on a is kept: it may hold data",
            &format!("ConfigMap default/existing of add-on a {not_ours}"),
            &format!("ConfigMap default/retaken of add-on a {not_ours}"),
            "Namespace shared of add-on a is kept: it holds Widget shared/w",
            "Namespace data of add-on a is kept: it holds PersistentVolumeClaim data/disk",
            "CustomResourceDefinition widgets.example.com of add-on a is kept: \
             deleting it would delete every object of its kind",
        ]
    );
    assert_eq!(server.manager.prune(&[], LONG).await.unwrap(), AddonChanges { changes: plan.changes, kept: plan.kept });
    assert!(is_being_deleted(&server.read(&empty).await.unwrap()));
    for kept in [&shared, &data, &claim, &pre_existing, &retaken, &crd] {
        assert!(!is_being_deleted(&server.read(kept).await.unwrap()));
    }
    assert_eq!(server.manager.plan(&[]).await.unwrap(), AddonPlan::default());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn an_operator_outlives_the_resources_that_it_finalizes() {
    let server = Server::start().await;
    let operator = deployment("default", "operator");
    let mut guarded = widget("default");
    guarded["metadata"]["finalizers"] = json!(["example.com/clean"]);
    server.manager.apply(&[addon("a", &[&widget_definition(json!({})), &operator, &guarded])], LONG).await.unwrap();
    assert_fails(server.manager.prune(&[], SHORT).await, &["Widget default/w", "example.com/clean"]);
    assert!(server.read(&operator).await.is_some());

    let kind = server.api.find_kind("example.com/v1", "Widget").await.unwrap().unwrap();
    server.api.merge_patch(&kind, "default", "w", &json!({"metadata": {"finalizers": null}})).await.unwrap();
    assert_eq!(lines(&server.manager.prune(&[], LONG).await.unwrap().changes), ["Delete Deployment default/operator"]);
}
