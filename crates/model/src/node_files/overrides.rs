//! Combines the flags that keelyard gives a component with those of `kubernetes.extraArgs`.

use std::collections::BTreeMap;

use keelyard_spec::{CoreComponent, Flags, Kubernetes};

pub(crate) const FEATURE_GATES: &str = "feature-gates";
/// Names the component that a feature gate is meant for. It is the default, but a flag cannot mix both spellings.
pub(crate) const KUBE_PREFIX: &str = "kube:";

/// These flags take one item each time they are given, and do not split it at commas.
const REPEATED: [&str; 2] = ["service-account-issuer", "service-account-key-file"];
/// In these flags the first item wins, so the user's items come before keelyard's.
const USER_ITEMS_FIRST: [&str; 3] = ["api-audiences", "controllers", "service-account-issuer"];

/// The flags that the component is started with.
pub(crate) fn combine(program: CoreComponent, own: &Flags, kubernetes: &Kubernetes) -> Flags {
    let from_user = kubernetes.extra_args.of(program);
    let mut flags = without_conflicts(own, from_user);
    for (name, values) in from_user.iter() {
        let is_kubernetes_gates = name == FEATURE_GATES && program != CoreComponent::Etcd;
        let is_merged_list = kubernetes.merge_list_flags == Some(true) && program.list_flags().contains(&name.as_str());
        let is_merged = is_kubernetes_gates || is_merged_list;
        let values = match flags.get(name) {
            Some(own_values) if is_merged => merge(name, own_values, values),
            _ => values.clone(),
        };
        flags.insert(name.clone(), values);
    }
    Flags(flags)
}

/// Leaves out those of keelyard's flags with which the API server would refuse the user's.
fn without_conflicts(own: &Flags, from_user: &Flags) -> BTreeMap<String, Vec<String>> {
    let mut flags = own.0.clone();
    let items_of = |name: &str| from_user.get(name).into_iter().flat_map(|values| items(values));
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
pub(crate) fn missing_items<'a>(own: &'a [String], from_user: &[String]) -> Vec<&'a str> {
    fn subject(item: &str) -> &str {
        let item = item.strip_prefix(KUBE_PREFIX).unwrap_or(item).trim_start_matches('-');
        item.split_once('=').map_or(item, |(name, _)| name).trim()
    }
    items(own).filter(|item| !items(from_user).any(|other| subject(other) == subject(item))).collect()
}

fn merge(name: &str, own: &[String], from_user: &[String]) -> Vec<String> {
    let prefix = if items(from_user).any(|item| item.starts_with(KUBE_PREFIX)) { KUBE_PREFIX } else { "" };
    let missing: Vec<String> = missing_items(own, from_user).iter().map(|item| format!("{prefix}{item}")).collect();
    if missing.is_empty() {
        return from_user.to_vec();
    }
    let mut values =
        if USER_ITEMS_FIRST.contains(&name) { [from_user, &missing].concat() } else { [&missing, from_user].concat() };
    values.retain(|value| !value.is_empty());
    if REPEATED.contains(&name) { values } else { vec![values.join(",")] }
}
