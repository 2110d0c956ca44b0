//! Builders for the objects that the built-in admission webhooks share.
//!
//! Each run generates a new certificate, but the cluster keeps the first one.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::k8s;
use crate::cloud::{CloudFacts, secret};
use crate::{GENERATED_ANNOTATION, Listener};

/// The Secret with `tls.crt` and `tls.key`, and the Service. Both have the add-on's name.
pub fn backend(addon: &str, listener: Listener, cloud: &CloudFacts) -> [Value; 2] {
    let pem = |key| cloud.secret(&secret::of_addon(addon, key));
    let files = [("tls.crt", pem(secret::WEBHOOK_CERT)), ("tls.key", pem(secret::WEBHOOK_KEY))];
    let port = json!({"name": "https", "port": 443, "targetPort": listener.port, "protocol": "TCP"});
    [
        generated(k8s::secret(addon, &files), files.iter().map(|(file, _)| format!("/data/{file}")).collect()),
        k8s::object("v1", "Service", addon, json!({"spec": {"selector": {"k8s-app": addon}, "ports": [port]}})),
    ]
}

pub fn client_config(addon: &str, path: &str, cloud: &CloudFacts) -> Value {
    let ca = cloud.secret(&secret::of_addon(addon, secret::WEBHOOK_CA));
    let service = json!({"name": addon, "namespace": k8s::NAMESPACE, "path": path});
    json!({"service": service, "caBundle": BASE64_STANDARD.encode(ca)})
}

pub fn configuration(kind: &str, addon: &str, webhooks: &[Value]) -> Value {
    let pointers = (0..webhooks.len()).map(|index| format!("/webhooks/{index}/clientConfig/caBundle")).collect();
    let body = json!({"webhooks": webhooks});
    generated(k8s::cluster_object("admissionregistration.k8s.io/v1", kind, addon, body), pointers)
}

fn generated(object: Value, pointers: Vec<String>) -> Value {
    k8s::merged(object, json!({"metadata": {"annotations": {GENERATED_ANNOTATION: json!(pointers).to_string()}}}))
}
