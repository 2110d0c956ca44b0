use keelyard_addons::Addon;
use keelyard_kube::{Kind, WriteMode};
use serde_json::{Value, json};

use crate::server::Server;
use crate::{LONG, SHORT, addon, assert_fails, core, deployment, lines, object};

const CORE_KINDS: &[&str] = &["pods", "configmaps", "secrets", "deployments"];

/// Its Service has no port to call, so the API server fails it without opening a connection.
fn dead_webhook(policy: &str, resources: &[&str], operations: &[&str]) -> Value {
    json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "gate"},
        "webhooks": [{
            "name": "gate.example.com", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "failurePolicy": policy,
            "clientConfig": {"service": {"namespace": "default", "name": "gate"}},
            "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": resources, "operations": operations}],
        }],
    })
}

fn backend(image: &str) -> Value {
    let mut backend = deployment("default", "gate");
    backend["spec"]["template"]["spec"]["containers"][0]["image"] = json!(image);
    backend
}

fn gate(image: &str, policy: &str, resources: &[&str]) -> Addon {
    let mut service = core("Service", "default", "gate");
    service["spec"] = json!({"selector": {"app": "gate"}, "ports": [{"port": 1}]});
    addon("gate", &[&service, &backend(image), &dead_webhook(policy, resources, &["*"])])
}

fn system(data: Value) -> Addon {
    let mut settings = core("ConfigMap", "kube-system", "kube-proxy");
    settings["data"] = data;
    addon("system", &[&settings])
}

async fn await_blocked(server: &Server) {
    let blocked = async { while server.api.unreachable_webhooks("default").await.unwrap().is_empty() {} };
    tokio::time::timeout(LONG, blocked).await.unwrap();
}

async fn blocked_by_gate(resources: &[&str]) -> Server {
    let server = Server::start().await;
    server.manager.apply(&[system(json!({"a": "1"})), gate("typo", "Fail", resources)], LONG).await.unwrap();
    await_blocked(&server).await;
    server
}

async fn policy(server: &Server) -> Value {
    let live = server.api.get(&Kind::VALIDATING_WEBHOOK_CONFIGURATION, "", "gate").await.unwrap();
    live.unwrap()["webhooks"][0]["failurePolicy"].take()
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_dead_webhook_blocks_neither_an_unchanged_apply_nor_its_own_removal() {
    let server = blocked_by_gate(CORE_KINDS).await;
    let same = [system(json!({"a": "1"})), gate("typo", "Fail", CORE_KINDS)];
    assert!(server.manager.plan(&same).await.unwrap().is_up_to_date());
    assert_eq!(server.manager.apply(&same, SHORT).await.unwrap(), []);

    let without = [system(json!({}))];
    let planned = server.manager.plan(&without).await.unwrap();
    assert!(planned.changes_webhooks());
    assert_eq!(lines(&planned.changes)[0], "Update ConfigMap kube-system/kube-proxy");
    assert_eq!(server.manager.update_webhooks(&without, false).await.unwrap(), []);
    let removed = server.manager.update_webhooks(&without, true).await.unwrap();
    assert_eq!(lines(&removed), ["Delete ValidatingWebhookConfiguration gate"]);
    server.api.check_webhooks().await.unwrap();
    server.manager.apply(&without, LONG).await.unwrap();
    server.manager.prune(&without, LONG).await.unwrap();
    assert_eq!(server.read(&backend("")).await, None);
    assert!(server.manager.plan(&without).await.unwrap().is_up_to_date());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_dead_webhook_that_is_set_to_ignore_goes_first() {
    let server = blocked_by_gate(CORE_KINDS).await;
    let corrected = [system(json!({"a": "2"})), gate("right", "Ignore", CORE_KINDS)];
    assert!(server.manager.plan(&corrected).await.unwrap().changes_webhooks());
    let updated = server.manager.update_webhooks(&corrected, true).await.unwrap();
    assert_eq!(lines(&updated), ["Update ValidatingWebhookConfiguration gate"]);
    let applied = server.manager.apply(&corrected, LONG).await.unwrap();
    assert_eq!(lines(&applied), ["Update ConfigMap kube-system/kube-proxy", "Update Deployment default/gate"]);

    // Failing closed again needs the backend, which is not rolled out.
    let enforced = [system(json!({"a": "2"})), gate("right", "Fail", CORE_KINDS)];
    assert_eq!(server.manager.update_webhooks(&enforced, true).await.unwrap(), []);
    assert_eq!(policy(&server).await, "Ignore");
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn a_webhook_that_blocks_its_own_pods_is_suspended_until_they_are_rolled_out() {
    let server = blocked_by_gate(&["pods"]).await;
    let unrelated = [system(json!({"a": "2"})), gate("typo", "Fail", &["pods"])];
    assert!(!server.manager.plan(&unrelated).await.unwrap().changes_webhooks());

    let corrected = [system(json!({"a": "1"})), gate("right", "Fail", &["pods"])];
    let planned = server.manager.plan(&corrected).await.unwrap();
    assert_eq!(
        lines(&planned.changes),
        ["Update Deployment default/gate", "Update ValidatingWebhookConfiguration gate"]
    );
    server.manager.update_webhooks(&corrected, true).await.unwrap();
    assert_fails(server.manager.apply(&corrected, SHORT).await, &["gate is not enforced", "Deployment default/gate"]);
    assert_eq!(policy(&server).await, "Ignore");

    let rolled_out = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "readyReplicas": 1, "availableReplicas": 1});
    server.set_status(&backend(""), rolled_out).await;
    server.manager.apply(&corrected, LONG).await.unwrap();
    assert_eq!(policy(&server).await, "Fail");
    assert!(server.manager.plan(&corrected).await.unwrap().is_up_to_date());
}

#[tokio::test]
#[ignore = "needs etcd and kube-apiserver"]
async fn the_check_names_a_dead_webhook_of_any_kind_and_passes_a_denial() {
    let server = Server::start().await;
    server.api.create(&core("Node", "", "n")).await.unwrap();
    let created = ["configmaps", "secrets", "deployments", "daemonsets", "pods"].map(|resource| (resource, "CREATE"));
    for (resource, operation) in created.into_iter().chain([("nodes", "UPDATE")]) {
        server.api.apply(&dead_webhook("Fail", &[resource], &[operation]), "user", WriteMode::Persist).await.unwrap();
        await_blocked(&server).await;
        let phrases = ["gate.example.com cannot be called", "kubectl delete validatingwebhookconfiguration gate"];
        assert_fails(server.api.check_webhooks().await, &phrases);
        server.api.delete(&Kind::VALIDATING_WEBHOOK_CONFIGURATION, "", "gate").await.unwrap();
        server.api.check_webhooks().await.unwrap();
    }

    let header = "apiVersion: admissionregistration.k8s.io/v1, metadata: {name: deny}";
    let policy = object(&format!(
        "{{{header}, kind: ValidatingAdmissionPolicy, spec: {{validations: [{{expression: 'false'}}], matchConstraints:
          {{resourceRules: [{{apiGroups: [''], apiVersions: [v1], resources: [secrets], operations: [CREATE]}}]}}}}}}"
    ));
    let binding = object(&format!(
        "{{{header}, kind: ValidatingAdmissionPolicyBinding, spec: {{policyName: deny, validationActions: [Deny]}}}}"
    ));
    server.api.create(&policy).await.unwrap();
    server.api.create(&binding).await.unwrap();
    let secret = core("Secret", "kube-system", "denied");
    let denying = async { while server.api.apply(&secret, "user", WriteMode::DryRun).await.is_ok() {} };
    tokio::time::timeout(LONG, denying).await.unwrap();
    server.api.check_webhooks().await.unwrap();
}
