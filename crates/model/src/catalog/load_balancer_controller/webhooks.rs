use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::{NAME, WEBHOOKS};
use crate::GENERATED_ANNOTATION;
use crate::catalog::kit;
use crate::cloud::{CloudSite, secret};

struct Hook {
    path: &'static str,
    group: &'static str,
    version: &'static str,
    resource: &'static str,
}

const fn own(path: &'static str, resource: &'static str) -> Hook {
    Hook { path, group: "elbv2.k8s.aws", version: "v1beta1", resource }
}

/// Without the one for Services, so that none changes hands when the add-on comes or goes.
const MUTATING: &[Hook] = &[own("mutate-elbv2-k8s-aws-v1beta1-targetgroupbinding", "targetgroupbindings")];
const VALIDATING: &[Hook] = &[
    own("validate-elbv2-k8s-aws-v1beta1-targetgroupbinding", "targetgroupbindings"),
    own("validate-elbv2-k8s-aws-v1beta1-ingressclassparams", "ingressclassparams"),
    Hook { path: "validate-networking-v1-ingress", group: "networking.k8s.io", version: "v1", resource: "ingresses" },
];

pub fn objects(cloud: &CloudSite) -> [Value; 4] {
    let files = [("tls.crt", cloud.secret(secret::WEBHOOK_CERT)), ("tls.key", cloud.secret(secret::WEBHOOK_KEY))];
    let port = json!({"name": "https", "port": 443, "targetPort": WEBHOOKS.port, "protocol": "TCP"});
    [
        generated(kit::secret(NAME, &files), files.iter().map(|(file, _)| format!("/data/{file}")).collect()),
        kit::object("v1", "Service", NAME, json!({"spec": {"selector": {"k8s-app": NAME}, "ports": [port]}})),
        configuration("MutatingWebhookConfiguration", MUTATING, cloud),
        configuration("ValidatingWebhookConfiguration", VALIDATING, cloud),
    ]
}

fn configuration(kind: &str, hooks: &[Hook], cloud: &CloudSite) -> Value {
    let ca = BASE64_STANDARD.encode(cloud.secret(secret::WEBHOOK_CA));
    let webhook = |hook: &Hook| {
        let service = json!({"name": NAME, "namespace": kit::NAMESPACE, "path": format!("/{}", hook.path)});
        json!({
            "name": format!("{}.elbv2.k8s.aws", hook.resource),
            "admissionReviewVersions": ["v1"],
            "clientConfig": {"service": service, "caBundle": ca},
            "sideEffects": "None",
            "rules": [{
                "apiGroups": [hook.group],
                "apiVersions": [hook.version],
                "resources": [hook.resource],
                "operations": ["CREATE", "UPDATE"],
                "scope": "*",
            }],
        })
    };
    let body = json!({"webhooks": hooks.iter().map(webhook).collect::<Vec<_>>()});
    let pointers = (0..hooks.len()).map(|index| format!("/webhooks/{index}/clientConfig/caBundle")).collect();
    generated(kit::cluster_object("admissionregistration.k8s.io/v1", kind, NAME, body), pointers)
}

/// Each run brings a new certificate, and the cluster keeps the first.
fn generated(object: Value, pointers: Vec<String>) -> Value {
    kit::merged(object, json!({"metadata": {"annotations": {GENERATED_ANNOTATION: json!(pointers).to_string()}}}))
}
