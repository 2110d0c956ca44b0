//! The load balancer controller's admission webhooks.

use serde_json::{Value, json};

use super::{NAME, WEBHOOKS};
use crate::catalog::webhook_common;
use crate::cloud::CloudFacts;

struct Hook {
    path: &'static str,
    group: &'static str,
    version: &'static str,
    resource: &'static str,
}

const fn elbv2_hook(path: &'static str, resource: &'static str) -> Hook {
    Hook { path, group: "elbv2.k8s.aws", version: "v1beta1", resource }
}

/// The webhook for Services is left out, so that no Service changes its controller when the add-on is added or removed.
const MUTATING: &[Hook] = &[elbv2_hook("mutate-elbv2-k8s-aws-v1beta1-targetgroupbinding", "targetgroupbindings")];
const VALIDATING: &[Hook] = &[
    elbv2_hook("validate-elbv2-k8s-aws-v1beta1-targetgroupbinding", "targetgroupbindings"),
    elbv2_hook("validate-elbv2-k8s-aws-v1beta1-ingressclassparams", "ingressclassparams"),
    Hook { path: "validate-networking-v1-ingress", group: "networking.k8s.io", version: "v1", resource: "ingresses" },
];

pub fn objects(cloud: &CloudFacts) -> [Value; 4] {
    let [secret, service] = webhook_common::backend(NAME, WEBHOOKS, cloud);
    [
        secret,
        service,
        configuration("MutatingWebhookConfiguration", MUTATING, cloud),
        configuration("ValidatingWebhookConfiguration", VALIDATING, cloud),
    ]
}

fn configuration(kind: &str, hooks: &[Hook], cloud: &CloudFacts) -> Value {
    let webhook = |hook: &Hook| {
        json!({
            "name": format!("{}.elbv2.k8s.aws", hook.resource),
            "admissionReviewVersions": ["v1"],
            "clientConfig": webhook_common::client_config(NAME, &format!("/{}", hook.path), cloud),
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
    let webhooks: Vec<Value> = hooks.iter().map(webhook).collect();
    webhook_common::configuration(kind, NAME, &webhooks)
}
