//! Namespaces that objects need and that no add-on makes.

use std::collections::{HashMap, HashSet};

use keelyard_spec::ObjectWarning;

use super::Findings;
use super::definitions::Definitions;
use crate::Blueprint;
use crate::inventory::Inventory;
use crate::object::{items, text};

const SYSTEM_NAMESPACES: [&str; 4] = ["default", "kube-node-lease", "kube-public", "kube-system"];

pub(super) fn check(blueprint: &Blueprint, inventory: &Inventory, definitions: &Definitions, findings: &mut Findings) {
    let mut made = HashSet::from(SYSTEM_NAMESPACES);
    made.extend(inventory.of_kind("", "Namespace").map(|item| item.object.name()));
    made.extend(blueprint.entries(blueprint.network()).flat_map(|entry| entry.hidden_namespaces));

    let homeless = inventory.users().filter(|item| !made.contains(item.namespace));
    let cases = homeless.filter(|item| definitions.is_namespaced(item.object)).map(|item| (item, item.namespace));
    findings.warn_once_each(ObjectWarning::MissingNamespace, cases, |namespace| {
        let fix = format!("add a Namespace to an add-on, or give this add-on `namespace: {namespace}`");
        (format!("is in the namespace {namespace}, which no add-on makes"), fix)
    });
    check_bindings(inventory, &made, findings);
}

/// Some release manifests name their namespace only in their bindings, and count on `kubectl apply --namespace`.
fn check_bindings(inventory: &Inventory, made: &HashSet<&str>, findings: &mut Findings) {
    let accounts = inventory.users_of_kind("", "ServiceAccount");
    let homes: HashMap<_, _> = accounts.map(|item| ((item.addon, item.object.name()), item.namespace)).collect();
    let mut cases = Vec::new();
    for binding in inventory.users_of_kind("rbac.authorization.k8s.io", "ClusterRoleBinding") {
        let subjects = items(&binding.object.value["subjects"]).iter();
        let misplaced = subjects.filter(|subject| subject["kind"] == "ServiceAccount").find_map(|subject| {
            let expected = text(&subject["namespace"]);
            let actual = *homes.get(&(binding.addon, text(&subject["name"])))?;
            (expected != actual && !made.contains(expected)).then_some((expected, actual))
        });
        cases.extend(misplaced.map(|namespaces| (binding, namespaces)));
    }
    findings.warn_once_each(ObjectWarning::MissingNamespace, cases, |(expected, actual)| {
        let expected = expected.escape_debug();
        let predicate =
            format!("binds a ServiceAccount in the namespace `{expected}`, but the add-on has it in {actual}");
        (predicate, format!("give the add-on `namespace: {expected}`, or correct the binding's subject"))
    });
}
