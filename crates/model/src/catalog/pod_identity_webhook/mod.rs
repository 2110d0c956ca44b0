//! AWS's pod identity webhook, which gives the pods of `serviceAccountRoles` their role's ARN and a token for it.

use keelyard_spec::Spec;
use serde_json::{Value, json};

use super::k8s::{self, RBAC, READ};
use super::{BuiltinAddon, Component, Placement, cloud_common, webhook_common};
use crate::cloud::{CloudFacts, POD_IDENTITY_WEBHOOK as NAME, STS_AUDIENCE, iam, principal_name, role_arn};
use crate::{Blueprint, ClusterFacts, Listener};

const IMAGE: &str = "public.ecr.aws/eks/amazon-eks-pod-identity-webhook:v0.6.17";
const CERTIFICATE_DIR: &str = "/etc/webhook/certs";

const WEBHOOK: Listener = Listener::tcp(8443, "the admission webhook");
const METRICS: Listener = Listener::tcp(9999, "metrics");

const COMPONENTS: &[Component] = &[Component::new(NAME, Placement::PodNetwork, &[WEBHOOK, METRICS])];

pub const ADDON: BuiltinAddon = BuiltinAddon { has_webhook: true, ..BuiltinAddon::new(NAME, COMPONENTS, objects) };

fn objects(blueprint: &Blueprint, facts: &ClusterFacts) -> Vec<Value> {
    let spec = blueprint.spec();
    let cloud = &facts.cloud;
    let role = format!("keelyard:{NAME}");
    let reads_settings = json!({"rules": [k8s::rule("", &["configmaps"], READ)]});

    let mut objects = k8s::account_with_rules(NAME, &[k8s::rule("", &["serviceaccounts"], READ)]);
    objects.push(k8s::object(&format!("{RBAC}/v1"), "Role", &role, reads_settings));
    objects.push(k8s::role_binding(&role, &role, NAME));
    // The webhook watches the ConfigMap of exactly this name, so a new role needs no restart.
    objects.push(k8s::config_map(NAME, json!({"config": format!("{:#}\n", roles(spec, cloud))})));
    objects.extend(webhook_common::backend(NAME, WEBHOOK, cloud));
    objects.push(cloud_common::controller(blueprint, NAME, pod(spec)));
    objects.push(webhook_common::configuration("MutatingWebhookConfiguration", NAME, &[webhook(spec, cloud)]));
    objects
}

/// The webhook's configuration: each role, by the `namespace/name` of its service account.
fn roles(spec: &Spec, cloud: &CloudFacts) -> Value {
    let entries = spec.service_account_roles().iter().map(|role| {
        let arn = role_arn(spec, cloud, &principal_name(role));
        (role.account(), json!({"RoleARN": arn, "Audience": STS_AUDIENCE, "UseRegionalSTS": true}))
    });
    entries.collect()
}

fn pod(spec: &Spec) -> Value {
    let args = [
        // Despite its name, this flag only makes the webhook read its certificate from files.
        "--in-cluster=false".to_owned(),
        format!("--tls-cert={CERTIFICATE_DIR}/tls.crt"),
        format!("--tls-key={CERTIFICATE_DIR}/tls.key"),
        format!("--port={}", WEBHOOK.port),
        format!("--metrics-port={}", METRICS.port),
        format!("--namespace={}", k8s::NAMESPACE),
        "--watch-config-map".to_owned(),
        format!("--token-audience={STS_AUDIENCE}"),
        "--sts-regional-endpoint".to_owned(),
        format!("--aws-default-region={}", iam::region(spec)),
    ];
    // Readiness is delayed, because the webhook would admit pods without their role until it has read the ConfigMap.
    let readiness = k8s::merged(k8s::https_probe(WEBHOOK, "/healthz", 2, 3), json!({"initialDelaySeconds": 3}));
    let extra = json!({
        "command": ["/webhook"],
        "ports": [k8s::container_port("https", WEBHOOK), k8s::container_port("metrics", METRICS)],
        "readinessProbe": readiness,
        "livenessProbe": k8s::https_probe(WEBHOOK, "/healthz", 10, 9),
        "volumeMounts": [k8s::mount_read_only("certificate", CERTIFICATE_DIR)],
    });
    json!({
        "containers": [cloud_common::container("webhook", IMAGE, &args, extra)],
        "volumes": [{"name": "certificate", "secret": {"secretName": NAME}}],
    })
}

/// The webhook fails closed, since a pod that was admitted without its role would never get it. Only the pods that have
/// a role are sent to it, so that no other pod depends on it.
fn webhook(spec: &Spec, cloud: &CloudFacts) -> Value {
    let accounts: Vec<String> = spec.service_account_roles().iter().map(|role| role.account()).collect();
    // A mirror pod has no service account.
    let has_role = format!(
        "has(object.spec.serviceAccountName) && (request.namespace + '/' + object.spec.serviceAccountName) in {}",
        json!(accounts)
    );
    json!({
        "name": "pod-identity.keelyard.io",
        // This release of the webhook supports no other version.
        "admissionReviewVersions": ["v1beta1"],
        "clientConfig": webhook_common::client_config(NAME, "/mutate", cloud),
        "failurePolicy": "Fail",
        "matchConditions": [{"name": "has-a-role", "expression": has_role}],
        // Containers that another webhook adds get the role too.
        "reinvocationPolicy": "IfNeeded",
        "sideEffects": "None",
        "rules": [{
            "apiGroups": [""],
            "apiVersions": ["v1"],
            "resources": ["pods"],
            "operations": ["CREATE"],
            "scope": "Namespaced",
        }],
    })
}
