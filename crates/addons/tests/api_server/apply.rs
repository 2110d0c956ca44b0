use keelyard_addons::{AddonChanges, AddonPlan, ObjectFieldChange};
use keelyard_kube::Kind;
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, budget, core, deployment, lines, object, widget, widget_definition};

fn secret(values: Value) -> Value {
    let mut secret = core("Secret", "default", "login");
    secret["stringData"] = values;
    secret
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn definitions_come_first_and_a_second_apply_writes_nothing() {
    let server = Server::start().await;
    let database = object(
        "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db, creationTimestamp: null, labels: null}, spec: {
          selector: {matchLabels: {app: db}},
          template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db, image: db, resources: {}}]}},
          volumeClaimTemplates: [{metadata: {name: data},
            spec: {accessModes: [ReadWriteOnce], resources: {requests: {storage: 1024Mi}}}}]}}",
    );
    let crd = widget_definition(json!({}));
    let login = secret(json!({"password": "hunter2"}));
    let objects = [&widget("new"), &deployment("new", "web"), &database, &login, &crd, &core("Namespace", "x", "new")];
    let addons = [addon("mine", &objects)];

    let planned = server.manager.plan(&addons).await.unwrap().changes;
    assert_eq!(
        lines(&planned),
        [
            "Create CustomResourceDefinition widgets.example.com",
            "Create Namespace new",
            "Create Secret default/login",
            "Create Deployment new/web",
            "Create StatefulSet default/db",
            "Create Widget new/w",
        ]
    );
    assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), planned);

    let resources = ["secrets", "deployments", "statefulsets", "widgets", "customresourcedefinitions", "namespaces"];
    let before = server.writes(&resources).await;
    assert!(before >= 6, "{before}");
    assert!(server.manager.plan(&addons).await.unwrap().is_up_to_date());
    assert_eq!(server.manager.plan(&addons).await.unwrap(), AddonPlan::default());
    assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), []);
    assert_eq!(server.manager.prune(&addons, LONG).await.unwrap(), AddonChanges::default());
    assert_eq!(server.writes(&resources).await, before);

    let mut sized = widget("new");
    sized["size"] = json!(3);
    let grown = [addon("mine", &[&sized, &widget_definition(json!({"size": {"type": "integer"}}))])];
    assert!(lines(&server.manager.plan(&grown).await.unwrap().changes).contains(&"Update Widget new/w".to_owned()));
    server.manager.apply(&grown, LONG).await.unwrap();
    assert_eq!(server.read(&sized).await.unwrap()["size"], 3);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn drift_is_shown_and_repaired_but_secrets_stay_hidden() {
    let server = Server::start().await;
    let mut web = deployment("default", "web");
    web["spec"]["replicas"] = json!(2);
    let first = secret(json!({"password": "hunter2", "old": "value"}));
    server.manager.apply(&[addon("mine", &[&web, &first])], LONG).await.unwrap();
    server.api.merge_patch(&Kind::DEPLOYMENT, "default", "web", &json!({"spec": {"replicas": 5}})).await.unwrap();

    let addons = [addon("mine", &[&web, &secret(json!({"password": "hunter3"}))])];
    let planned = server.manager.plan(&addons).await.unwrap().changes;
    let field = |path: &str, from: &str, to: Option<&str>| ObjectFieldChange {
        path: path.into(),
        from: Some(from.into()),
        to: to.map(Into::into),
    };
    assert_eq!(
        planned[0].fields,
        [field("data.old", "(hidden)", None), field("data.password", "(hidden)", Some("(hidden)"))]
    );
    assert_eq!(planned[1].fields, [field("spec.replicas", "5", Some("2"))]);
    assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), planned);
    assert_eq!(server.manager.plan(&addons).await.unwrap(), AddonPlan::default());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_deployment_changes_its_strategy_but_not_its_selector() {
    let server = Server::start().await;
    let rolling = deployment("default", "web");
    let mut recreated = rolling.clone();
    recreated["spec"]["strategy"] = json!({"type": "Recreate"});
    for (version, strategy) in [(&rolling, "RollingUpdate"), (&recreated, "Recreate"), (&rolling, "RollingUpdate")] {
        let addons = [addon("mine", &[version])];
        assert_eq!(server.manager.plan(&addons).await.unwrap().changes.len(), 1);
        server.manager.apply(&addons, LONG).await.unwrap();
        let spec = server.read(version).await.unwrap()["spec"].take();
        assert_eq!((&spec["strategy"]["type"], &spec["paused"]), (&json!(strategy), &Value::Null));
        assert_eq!(server.manager.plan(&addons).await.unwrap(), AddonPlan::default());
    }

    let mut relabelled = deployment("default", "other");
    relabelled["metadata"]["name"] = json!("web");
    let addons = [addon("mine", &[&relabelled])];
    let phrases = ["add-on mine", "Deployment default/web", "spec.selector", "cannot be changed in place"];
    assert_fails(server.manager.plan(&addons).await, &phrases);
    assert_fails(server.manager.apply(&addons, LONG).await, &phrases);
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_first_generated_value_is_kept() {
    let server = Server::start().await;
    let rendered = |password: &str| {
        let mut login = secret(json!({"password": password}));
        login["metadata"]["annotations"] = json!({"keelyard.io/generated": r#"["/data/password"]"#});
        [addon("chart", &[&login])]
    };
    server.manager.apply(&rendered("one"), LONG).await.unwrap();
    assert_eq!(server.manager.plan(&rendered("two")).await.unwrap(), AddonPlan::default());
    server.api.delete(&Kind::SECRET, "default", "login").await.unwrap();
    server.manager.apply(&rendered("three"), LONG).await.unwrap();
    assert_eq!(server.read(&secret(json!({}))).await.unwrap()["data"]["password"], "b25l");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn it_retries_until_a_webhook_and_a_definition_are_there() {
    let server = Server::start().await;
    let webhook = object(
        "{apiVersion: admissionregistration.k8s.io/v1, kind: ValidatingWebhookConfiguration, metadata: {name: gate},
          webhooks: [{name: gate.example.com, admissionReviewVersions: [v1], sideEffects: None,
            clientConfig: {service: {namespace: default, name: absent}},
            rules: [{apiGroups: [example.com], apiVersions: [v1], resources: [widgets], operations: [CREATE]}]}]}",
    );
    server.api.create(&webhook).await.unwrap();
    let addons = [addon("mine", &[&widget("")])];
    assert_fails(server.manager.apply(&addons, SHORT).await, &["gave up", "no kind Widget in example.com/v1"]);
    server.api.create(&widget_definition(json!({}))).await.unwrap();
    assert_fails(server.manager.apply(&addons, SHORT).await, &["gave up", "failed calling webhook"]);

    let repair = server.api.delete(&Kind::VALIDATING_WEBHOOK_CONFIGURATION, "", "gate");
    let (applied, _) = tokio::join!(server.manager.apply(&addons, LONG), repair);
    assert_eq!(lines(&applied.unwrap()), ["Create Widget default/w"]);
    // It was first recorded with no namespace, which must not read as another object that was dropped.
    assert_eq!(server.manager.prune(&addons, LONG).await.unwrap(), AddonChanges::default());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_dry_run_is_strict_and_stores_nothing() {
    let server = Server::start().await;
    let namespace = core("Namespace", "", "new");
    let mut web = deployment("new", "web");
    let good = addon("mine", &[&namespace, &web, &widget_definition(json!({})), &widget("new")]);
    let result = server.manager.dry_run(&good).await.unwrap();
    assert_eq!((result.accepted, result.unchecked[0].0.to_string()), (3, "Widget new/w".to_owned()));
    assert_eq!(server.read(&namespace).await, None);
    assert_eq!(server.manager.status().await.unwrap(), []);

    web["spec"]["replica"] = json!(2);
    let mut login = secret(json!({"password": "hunter2"}));
    login["data"] = json!({"token": "not base64!"});
    login["imutable"] = json!(true);
    let bad = addon("mine", &[&namespace, &web, &login, &core("ConfigMapp", "new", "typo")]);
    let message = assert_fails(server.manager.dry_run(&bad).await, &["spec.replica", "imutable", "no kind ConfigMapp"]);
    assert!(!message.contains("aHVudGVyMg") && !message.contains("not base64!"), "{message}");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn after_a_failed_apply_and_a_revert_status_and_plan_agree() {
    let server = Server::start().await;
    let settings = core("ConfigMap", "default", "settings");
    let good = [addon("mine", &[&settings])];
    server.manager.apply(&good, LONG).await.unwrap();

    let mut early = budget("web");
    early["spec"]["maxUnavailable"] = json!(1);
    let late = object("{apiVersion: apiregistration.k8s.io/v1, kind: APIService, metadata: {name: bad}, spec: {}}");
    for refused in [early, late] {
        assert_fails(server.manager.apply(&[addon("mine", &[&settings, &refused])], LONG).await, &["is invalid"]);
        assert!(server.manager.status().await.unwrap()[0].is_ready());
        assert!(server.manager.plan(&good).await.unwrap().is_up_to_date());
    }

    let moved = server.manager.plan(&[addon("renamed", &[&settings])]).await.unwrap();
    assert!(moved.changes.is_empty() && !moved.is_up_to_date(), "only the inventories change");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn pods_are_restarted_when_their_service_or_account_is_recreated() {
    let server = Server::start().await;
    let account = core("ServiceAccount", "default", "web");
    let mut service = core("Service", "default", "web");
    service["spec"] = json!({"ports": [{"port": 80}]});
    let web = deployment("default", "web");
    let other = deployment("default", "other");
    let generation = async |workload: &Value| server.read(workload).await.unwrap()["metadata"]["generation"].take();
    let addons = [addon("mine", &[&account, &service, &web]), addon("other", &[&other])];
    server.manager.apply(&[addon("mine", &[&web])], LONG).await.unwrap();
    server.manager.apply(&addons, LONG).await.unwrap();
    assert_eq!(generation(&web).await, 1, "a Service that is new restarts nothing");

    server.api.delete(&Kind::SERVICE, "default", "web").await.unwrap();
    let planned = server.manager.plan(&addons).await.unwrap().changes;
    assert_eq!(lines(&planned), ["Create Service default/web", "Update Deployment default/web"]);
    assert_eq!(server.manager.apply(&addons, LONG).await.unwrap(), planned);
    assert_eq!(generation(&web).await, 2);

    // This apply creates the ServiceAccount and then fails, so the restart is left to the next one.
    server.api.delete(&Kind::SERVICE_ACCOUNT, "default", "web").await.unwrap();
    let broken = addon("mine", &[&account, &service, &web, &core("ConfigMap", "nowhere", "a")]);
    assert_fails(server.manager.apply(&[broken], LONG).await, &["nowhere"]);
    assert_eq!(lines(&server.manager.apply(&addons, LONG).await.unwrap()), ["Update Deployment default/web"]);
    assert_eq!(generation(&web).await, 3);
    assert_eq!(generation(&other).await, 1);
    assert!(server.manager.plan(&addons).await.unwrap().is_up_to_date());
}
