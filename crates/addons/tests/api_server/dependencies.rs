use std::future::ready;

use keelyard_addons::Addon;
use keelyard_kube::Kind;
use serde_json::json;

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, core, deployment, job, lines, pod, widget, widget_definition};

fn depending_on(name: &str, addon: Addon) -> Addon {
    Addon { depends_on: vec![name.to_owned()], ..addon }
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn an_add_on_is_applied_after_its_dependencies_and_removed_before_them() {
    let server = Server::start().await;
    let [db, api, web] = ["db", "api", "web"].map(|name| deployment("default", name));
    let addons =
        [depending_on("api", addon("web", &[&web])), depending_on("db", addon("api", &[&api])), addon("db", &[&db])];
    let in_order = async |timeout| server.manager.apply_in_order(&addons, true, timeout, ready(Ok(()))).await;
    let rolled_out = json!({"observedGeneration": 1, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});

    assert_eq!(lines(&server.manager.apply(&addons, LONG).await.unwrap()), ["Create Deployment default/db"]);
    let phrases = ["add-on api is not applied", "Deployment default/db", "add-on web is not applied, since it needs"];
    assert_fails(in_order(SHORT).await, &phrases);
    assert_eq!(server.read(&api).await, None);

    server.set_status(&db, rolled_out.clone()).await;
    let controller = async {
        let exists = |found: &[_]| if found.is_empty() { Err(String::new()) } else { Ok(()) };
        let scope = keelyard_kube::ListScope::all().named("api");
        server.api.wait_for(&Kind::DEPLOYMENT, &scope, LONG, "api", exists).await.unwrap();
        assert_eq!(server.read(&web).await, None);
        server.set_status(&api, rolled_out.clone()).await;
    };
    let (changes, ()) = tokio::join!(in_order(LONG), controller);
    assert_eq!(lines(&changes.unwrap()), ["Create Deployment default/web", "Create Deployment default/api"]);

    server.set_status(&db, json!({"availableReplicas": 0})).await;
    assert_eq!(in_order(LONG).await.unwrap(), [], "an add-on that does not change waits for nothing");

    server.api.create(&pod("web-1", "web")).await.unwrap();
    assert_fails(server.manager.prune(&[], SHORT).await, &["pod default/web-1 is still there"]);
    assert!(server.read(&web).await.is_none() && server.read(&api).await.is_some());
    server.api.delete(&Kind::POD, "default", "web-1").await.unwrap();
    let pruned = server.manager.prune(&[], LONG).await.unwrap().changes;
    assert_eq!(lines(&pruned), ["Delete Deployment default/api", "Delete Deployment default/db"]);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn without_depends_on_an_add_on_may_still_use_the_namespace_and_definitions_of_one_with_hooks() {
    let server = Server::start().await;
    let mut hook = job("prepare", "v1");
    hook["metadata"]["namespace"] = json!("operator");
    hook["metadata"]["annotations"] = json!({"helm.sh/hook": "pre-install,pre-upgrade"});
    let namespace = core("Namespace", "", "operator");
    let settings = addon("settings", &[&core("ConfigMap", "operator", "settings")]);
    let addons = [
        settings.clone(),
        addon("widgets", &[&widget("operator")]),
        addon("operator", &[&namespace, &widget_definition(json!({})), &hook]),
    ];
    assert_eq!(server.converge_and_verify(&addons).await, ["prepare []"]);

    let mut sized = widget("operator");
    sized["size"] = json!(3);
    let definition = widget_definition(json!({"size": {"type": "integer"}}));
    let grown = [settings, addon("widgets", &[&sized]), addon("operator", &[&namespace, &definition, &hook])];
    assert_eq!(server.converge_and_verify(&grown).await, ["prepare []"]);
    assert_eq!(server.read(&sized).await.unwrap()["size"], 3);
}
