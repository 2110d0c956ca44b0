//! Namespaces that objects need and that no add-on creates.

use std::collections::{HashMap, HashSet};

use keelyard_spec::ObjectWarning;

use super::definitions::Definitions;
use crate::Blueprint;
use crate::object::{items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

pub(super) fn check(
    blueprint: &Blueprint,
    index: &ObjectIndex,
    definitions: &Definitions,
    findings: &mut ObjectFindings,
) {
    let mut existing = HashSet::from(SYSTEM_NAMESPACES);
    existing.extend(index.of_kind("", "Namespace").map(|item| item.object.name()));
    existing.extend(blueprint.builtin_addons(blueprint.network()).flat_map(|builtin| builtin.indirect_namespaces));

    let in_missing_namespace = index
        .user_objects()
        .filter(|item| !existing.contains(item.namespace) && definitions.is_namespaced(item.object));
    let cases = in_missing_namespace.map(|item| (item, item.namespace));
    findings.warn_once_each(ObjectWarning::MissingNamespace, cases, |namespace| {
        let fix = format!("add a Namespace to an add-on, or give this add-on `namespace: {namespace}`");
        (format!("is in the namespace {namespace}, which no add-on creates"), fix)
    });
    check_bindings(index, &existing, findings);
}

/// Some release manifests name their namespace only in their bindings, and count on `kubectl apply --namespace`.
fn check_bindings(index: &ObjectIndex, existing: &HashSet<&str>, findings: &mut ObjectFindings) {
    let accounts = index.user_objects_of_kind("", "ServiceAccount");
    let account_namespaces: HashMap<_, _> =
        accounts.map(|item| ((item.addon, item.object.name()), item.namespace)).collect();
    let mut cases = Vec::new();
    for binding in index.user_objects_of_kind("rbac.authorization.k8s.io", "ClusterRoleBinding") {
        let subjects = items(&binding.object.value["subjects"]).iter();
        let misplaced = subjects.filter(|subject| subject["kind"] == "ServiceAccount").find_map(|subject| {
            let expected = text(&subject["namespace"]);
            let actual = *account_namespaces.get(&(binding.addon, text(&subject["name"])))?;
            (expected != actual && !existing.contains(expected)).then_some((expected, actual))
        });
        if let Some(namespaces) = misplaced {
            cases.push((binding, namespaces));
        }
    }
    findings.warn_once_each(ObjectWarning::MissingNamespace, cases, |(expected, actual)| {
        let expected = expected.escape_debug();
        let predicate =
            format!("binds a ServiceAccount in the namespace `{expected}`, but the add-on has it in {actual}");
        (predicate, format!("give the add-on `namespace: {expected}`, or correct the binding's subject"))
    });
}
