//! Combines the flags that keelyard gives a program with those of `kubernetes.extraArgs`.

use std::collections::BTreeMap;

use keelyard_spec::{Flags, Kubernetes, Program};

pub(crate) const FEATURE_GATES: &str = "feature-gates";
/// Names the component that a feature gate is meant for. It is the default, but a flag cannot mix both spellings.
pub(crate) const KUBE_PREFIX: &str = "kube:";

/// These take one item each time they are given, and do not split it at commas.
const REPEATED: [&str; 2] = ["service-account-issuer", "service-account-key-file"];
/// In these the first item wins, so the user's come before keelyard's.
const USERS_FIRST: [&str; 3] = ["api-audiences", "controllers", "service-account-issuer"];

/// The flags that the program is started with.
pub(crate) fn combine(program: Program, own: &Flags, kubernetes: &Kubernetes) -> Flags {
    let given = kubernetes.extra_args.of(program);
    let mut flags = without_conflicts(own, given);
    for (name, values) in given.iter() {
        let is_merged = if name == FEATURE_GATES && program != Program::Etcd {
            true
        } else {
            kubernetes.merge_list_flags == Some(true) && program.list_flags().contains(&name.as_str())
        };
        let values = match flags.get(name) {
            Some(own_values) if is_merged => merge(name, own_values, values),
            _ => values.clone(),
        };
        flags.insert(name.clone(), values);
    }
    Flags(flags)
}

/// Leaves out those of keelyard's flags with which the API server would refuse the user's.
fn without_conflicts(own: &Flags, given: &Flags) -> BTreeMap<String, Vec<String>> {
    let mut flags = own.0.clone();
    let items_of = |name: &str| given.get(name).into_iter().flat_map(|values| items(values));
    if items_of("authorization-config").next().is_some() {
        flags.remove("authorization-mode");
    }
    if items_of("disable-admission-plugins").any(|plugin| plugin == "NodeRestriction") {
        flags.remove("enable-admission-plugins");
    }
    flags
}

/// The items of a list flag, which may be repeated and may hold commas.
pub(crate) fn items(values: &[String]) -> impl Iterator<Item = &str> {
    values.iter().flat_map(|value| value.split(',')).filter(|item| !item.is_empty())
}

/// keelyard's items that the user's list neither repeats, negates nor gives another value.
pub(crate) fn missing_items<'a>(own: &'a [String], given: &[String]) -> Vec<&'a str> {
    fn subject(item: &str) -> &str {
        let item = item.strip_prefix(KUBE_PREFIX).unwrap_or(item).trim_start_matches('-');
        item.split_once('=').map_or(item, |(name, _)| name).trim()
    }
    items(own).filter(|item| !items(given).any(|other| subject(other) == subject(item))).collect()
}

fn merge(name: &str, own: &[String], given: &[String]) -> Vec<String> {
    let prefix = if items(given).any(|item| item.starts_with(KUBE_PREFIX)) { KUBE_PREFIX } else { "" };
    let missing: Vec<String> = missing_items(own, given).iter().map(|item| format!("{prefix}{item}")).collect();
    if missing.is_empty() {
        return given.to_vec();
    }
    let mut values = if USERS_FIRST.contains(&name) { [given, &missing].concat() } else { [&missing, given].concat() };
    values.retain(|value| !value.is_empty());
    if REPEATED.contains(&name) { values } else { vec![values.join(",")] }
}
