//! Selectors that miss the pods that they are meant for.

use std::collections::HashSet;

use keelyard_spec::ObjectWarning;

use super::definitions::{Definition, Definitions};
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;
use crate::workload::LabelSelector;

const POINTER: &str = "/spec/selector";

/// The API server refuses a workload whose selector does not match its own pod template.
pub(super) fn check_workloads(index: &ObjectIndex, findings: &mut ObjectFindings) {
    for item in index.user_objects() {
        let Some(pods) = &item.pods else { continue };
        let spec = &item.object.value["spec"];
        let is_required = item.object.group() == "apps";
        let selector = match item.object.kind() {
            "ReplicationController" => LabelSelector::of_labels(&spec["selector"]),
            _ if is_required && spec["selector"].is_null() => {
                // The add-on may set only some fields of an object that exists.
                let fix = "add `spec.selector.matchLabels` with the labels of its pods";
                let predicate = "has no selector, so the API server refuses to create it";
                findings.warn(item, ObjectWarning::UnmatchedSelector, predicate, fix);
                continue;
            }
            _ if is_required || spec["manualSelector"] == true => LabelSelector::read(&spec["selector"]),
            _ => None,
        };
        let Some(key) = selector.and_then(|selector| selector.first_unmet(&pods.workload.labels)) else { continue };
        let cause = format!("spec.selector does not match the label `{}` of its own pods", key.escape_debug());
        let fix = "make spec.template.metadata.labels agree with the selector";
        if item.object.is_sent_at_install() {
            findings.refuse(item, POINTER, cause, fix);
        } else {
            findings.warn_at(item, ObjectWarning::UnmatchedSelector, POINTER, cause, fix);
        }
    }
}

/// Warns only of a near miss, since operators create pods, and some applications add labels to their own pods.
pub(super) fn check_services(index: &ObjectIndex, definitions: &Definitions, findings: &mut ObjectFindings) {
    let mut label_keys = HashSet::new();
    let mut addons_with_custom_resources = HashSet::new();
    for item in index.user_objects() {
        let labels = item.pods.iter().flat_map(|pods| &pods.workload.labels);
        label_keys.extend(labels.map(|(key, _)| (item.addon, item.namespace, *key)));
        if !matches!(definitions.of(item.object), Definition::Kubernetes) {
            addons_with_custom_resources.insert(item.addon);
        }
    }
    for service in index.user_objects_of_kind("", "Service") {
        let spec = &service.object.value["spec"];
        let Some(selector) = spec["selector"].as_object().filter(|selector| !selector.is_empty()) else { continue };
        let is_near = selector.keys().all(|key| label_keys.contains(&(service.addon, service.namespace, key.as_str())));
        // The control plane's static pods are in kube-system.
        let may_select_unseen_pods =
            service.namespace == "kube-system" || addons_with_custom_resources.contains(service.addon);
        if is_near && !may_select_unseen_pods && spec["type"] != "ExternalName" && index.backends(service).is_empty() {
            let cause = "spec.selector matches the pods of no add-on, so the Service has no endpoints";
            let fix = "compare it with the labels in the workload's pod template";
            findings.warn_at(service, ObjectWarning::UnmatchedSelector, POINTER, cause, fix);
        }
    }
}
