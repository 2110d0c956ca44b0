//! The client and the manager against a real etcd and kube-apiserver on loopback.
//!
//! No controller runs, so the tests write the statuses that controllers would.
#![allow(clippy::unwrap_used)]

mod apply;
mod built_in;
mod client;
mod controllers;
mod dependencies;
mod hooks;
mod jobs;
mod prune;
mod rollout;
mod schema;
mod server;
mod webhooks;

use std::time::Duration;

use keelyard_addons::{Addon, ObjectChange};
use keelyard_spec::{SourceFile, yaml};
use serde_json::{Value, json};

/// The timeout for what is expected to succeed.
const LONG: Duration = Duration::from_secs(60);
/// The timeout for what is expected to run out of time.
const SHORT: Duration = Duration::from_secs(2);

fn object(text: &str) -> Value {
    yaml::parse(&SourceFile::new("test", text), &yaml::YamlLimits::MANIFEST).unwrap()[0].to_json()
}

fn addon(name: &str, objects: &[&Value]) -> Addon {
    Addon::new(name, objects.iter().map(|&object| object.clone()).collect())
}

fn lines(changes: &[ObjectChange]) -> Vec<String> {
    changes.iter().map(|change| format!("{:?} {}", change.action, change.object)).collect()
}

#[track_caller]
fn assert_fails<T>(result: anyhow::Result<T>, phrases: &[&str]) -> String {
    let message = format!("{:#}", result.err().expect("it succeeded"));
    assert!(phrases.iter().all(|phrase| message.contains(phrase)), "expected {phrases:?} in: {message}");
    message
}

fn core(kind: &str, namespace: &str, name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"namespace": namespace, "name": name}})
}

fn pod_spec() -> Value {
    json!({"containers": [{"name": "app", "image": "app:1"}]})
}

fn pod(name: &str, app: &str) -> Value {
    let mut pod = core("Pod", "default", name);
    pod["metadata"]["labels"] = json!({"app": app});
    pod["spec"] = pod_spec();
    pod
}

fn deployment(namespace: &str, name: &str) -> Value {
    json!({
        "apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"namespace": namespace, "name": name},
        "spec": {
            "selector": {"matchLabels": {"app": name}},
            "template": {"metadata": {"labels": {"app": name}}, "spec": pod_spec()},
        },
    })
}

fn job(name: &str, image: &str) -> Value {
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "job", "image": image}]});
    json!({
        "apiVersion": "batch/v1", "kind": "Job", "metadata": {"namespace": "default", "name": name},
        "spec": {"template": {"spec": pod}},
    })
}

fn budget(app: &str) -> Value {
    json!({
        "apiVersion": "policy/v1", "kind": "PodDisruptionBudget",
        "metadata": {"namespace": "default", "name": format!("{app}-budget")},
        "spec": {"minAvailable": 1, "selector": {"matchLabels": {"app": app}}},
    })
}

fn widget_definition(fields: Value) -> Value {
    json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": "widgets.example.com"},
        "spec": {
            "group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{
                "name": "v1", "served": true, "storage": true,
                "schema": {"openAPIV3Schema": {"type": "object", "properties": fields}},
            }],
        },
    })
}

fn widget(namespace: &str) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Widget", "metadata": {"namespace": namespace, "name": "w"}})
}
