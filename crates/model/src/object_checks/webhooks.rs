//! Fail-closed admission webhooks that, while they are down, block what would bring them or the cluster back.

use std::collections::HashMap;

use keelyard_spec::ObjectWarning;
use serde_json::Value;

use crate::object::{items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;
use crate::workload::LabelSelector;

const SYSTEM_NAMESPACE: &str = "kube-system";
const NAME_LABEL: &str = "kubernetes.io/metadata.name";

/// What keelyard and the control plane must be able to write in kube-system, by group and resource.
const SYSTEM_RESOURCES: &[(&str, &str)] = &[
    ("", "pods"),
    ("", "configmaps"),
    ("", "secrets"),
    ("apps", "daemonsets"),
    ("apps", "deployments"),
    ("apps", "replicasets"),
    ("coordination.k8s.io", "leases"),
];

type Labels<'a> = Vec<(&'a str, &'a str)>;

pub(super) fn check<'a>(index: &ObjectIndex<'a>, findings: &mut ObjectFindings) {
    let namespaces = index.of_kind("", "Namespace").map(|item| (item.object.name(), &item.object.value));
    let scope = WebhookScope { index, namespaces: namespaces.collect() };
    for configuration in index.webhook_configurations() {
        let webhooks = items(&configuration.object.value["webhooks"]).iter().filter(|webhook| is_fail_closed(webhook));
        let mut deadlocks = webhooks.filter_map(|webhook| Some((webhook, scope.deadlock(webhook)?)));
        let Some((webhook, (what, namespace))) = deadlocks.next() else { continue };
        let name = text(&webhook["name"]).escape_debug();
        let predicate = format!("has the fail-closed webhook {name}. While that is down, {what}");
        let fix = format!(
            "leave out {} with a namespaceSelector on `{NAME_LABEL}`, or set `failurePolicy: Ignore`",
            namespace.escape_debug()
        );
        findings.warn(configuration, ObjectWarning::WebhookDeadlock, predicate, &fix);
    }
}

/// A webhook with `matchConditions` is not reported, since they may exempt anything and are not evaluated here.
fn is_fail_closed(webhook: &Value) -> bool {
    webhook["failurePolicy"] != "Ignore" && items(&webhook["matchConditions"]).is_empty()
}

struct WebhookScope<'i, 'a> {
    index: &'i ObjectIndex<'a>,
    /// The Namespace objects, by name.
    namespaces: HashMap<&'a str, &'a Value>,
}

impl<'a> WebhookScope<'_, 'a> {
    /// What the webhook blocks while it is down, and in which namespace.
    fn deadlock(&self, webhook: &'a Value) -> Option<(String, &'a str)> {
        if let Some(namespace) = self.blocked_own_namespace(webhook) {
            return Some(("its own pods cannot be created, so it stays down".to_owned(), namespace));
        }
        let selects_unlabelled = selects(&webhook["objectSelector"], &[]);
        if !selects_unlabelled || !self.selects_namespace(webhook, SYSTEM_NAMESPACE) {
            return None;
        }
        let (_, resource) =
            SYSTEM_RESOURCES.iter().find(|(group, resource)| guards_creation(webhook, group, resource))?;
        Some((format!("no {resource} can be created in {SYSTEM_NAMESPACE}"), SYSTEM_NAMESPACE))
    }

    fn blocked_own_namespace(&self, webhook: &'a Value) -> Option<&'a str> {
        let reference = &webhook["clientConfig"]["service"];
        let namespace = reference["namespace"].as_str()?;
        if !guards_creation(webhook, "", "pods") || !self.selects_namespace(webhook, namespace) {
            return None;
        }
        let service = self.index.referenced_service(reference);
        let backends = service.map(|service| self.index.backends(service)).unwrap_or_default();
        let selector = &webhook["objectSelector"];
        let selects_every_pod = LabelSelector::read(selector).is_none_or(|selector| selector.is_empty());
        let selects_backend = backends.iter().any(|(_, pods)| selects(selector, &pods.workload.labels));
        (selects_every_pod || selects_backend).then_some(namespace)
    }

    fn selects_namespace(&self, webhook: &Value, name: &str) -> bool {
        let written = self.namespaces.get(name).and_then(|namespace| namespace["metadata"]["labels"].as_object());
        let mut labels: Labels = vec![(NAME_LABEL, name)];
        labels.extend(written.into_iter().flatten().map(|(key, value)| (key.as_str(), text(value))));
        selects(&webhook["namespaceSelector"], &labels)
    }
}

/// A webhook's selector that is left out matches everything.
fn selects(selector: &Value, labels: &[(&str, &str)]) -> bool {
    LabelSelector::read(selector).is_none_or(|selector| selector.matches(labels))
}

fn guards_creation(webhook: &Value, group: &str, resource: &str) -> bool {
    items(&webhook["rules"]).iter().any(|rule| {
        let lists =
            |field: &str, wanted: &[&str]| items(&rule[field]).iter().any(|entry| wanted.contains(&text(entry)));
        lists("operations", &["CREATE", "*"])
            && lists("apiGroups", &[group, "*"])
            && lists("resources", &[resource, "*", "*/*"])
            && rule["scope"] != "Cluster"
    })
}
