//! The order among add-ons. Nothing in here does I/O.

use std::collections::{BTreeMap, BTreeSet};

use keelyard_kube::Kind;
use keelyard_kube::object::text;

use crate::kinds::is_built_in_group;
use crate::{Addon, ObjectRef};

/// For each add-on, those that it waits for.
pub(crate) type DependencyGraph<'a> = BTreeMap<&'a str, BTreeSet<&'a str>>;

/// An API group and a kind.
type GroupKind = (String, String);

/// The add-ons that cannot be applied before pods can run, given those whose hooks are due.
///
/// They are the ones with such hooks or with `dependsOn`, and any whose custom resources may need one of those.
pub(crate) fn deferred<'a>(addons: &'a [Addon], with_hooks: &BTreeSet<&str>) -> BTreeSet<&'a str> {
    let waits = |addon: &&Addon| with_hooks.contains(addon.name.as_str()) || !addon.depends_on.is_empty();
    let mut deferred: BTreeSet<_> = addons.iter().filter(waits).map(|addon| addon.name.as_str()).collect();
    while !deferred.is_empty() {
        let immediate: Vec<_> = addons.iter().filter(|addon| !deferred.contains(addon.name.as_str())).collect();
        let defined: BTreeSet<_> = immediate.iter().flat_map(|addon| defined_kinds(addon)).collect();
        let Some(follower) = immediate.into_iter().find(|addon| !used_kinds(addon).is_subset(&defined)) else { break };
        deferred.insert(&follower.name);
    }
    deferred
}

fn defined_kinds(addon: &Addon) -> BTreeSet<GroupKind> {
    let definitions = addon.all_objects().filter(|object| ObjectRef::of(object).is(&Kind::CUSTOM_RESOURCE_DEFINITION));
    let specs = definitions.map(|definition| &definition["spec"]);
    specs.map(|spec| (text(&spec["group"]).to_owned(), text(&spec["names"]["kind"]).to_owned())).collect()
}

fn used_kinds(addon: &Addon) -> BTreeSet<GroupKind> {
    let custom = addon.all_objects().map(ObjectRef::of).filter(|id| !is_built_in_group(id));
    custom.map(|id| (id.group().to_owned(), id.kind)).collect()
}

/// What `dependsOn` says. An add-on that the command leaves out is not waited for.
pub(crate) fn dependencies(addons: &[Addon]) -> DependencyGraph<'_> {
    let mut graph = DependencyGraph::new();
    for addon in addons {
        let names = addon.depends_on.iter().map(String::as_str);
        graph.insert(&addon.name, names.filter(|name| addons.iter().any(|other| other.name == *name)).collect());
    }
    graph
}

/// The add-ons that must be applied before each: its dependencies, and the `installed` ones whose CRDs it uses, since
/// its custom resources may need the fields that an upgrade adds. A CRD that is new is simply awaited.
pub(crate) fn predecessors<'a>(addons: &'a [Addon], installed: &BTreeSet<&str>) -> DependencyGraph<'a> {
    let mut graph = dependencies(addons);
    for definer in addons.iter().filter(|addon| installed.contains(addon.name.as_str())) {
        let defined = defined_kinds(definer);
        for user in addons.iter().filter(|addon| addon.name != definer.name) {
            let would_be_a_cycle = reachable(&graph, &definer.name).contains(user.name.as_str());
            if !would_be_a_cycle && !used_kinds(user).is_disjoint(&defined) {
                graph.entry(&user.name).or_default().insert(&definer.name);
            }
        }
    }
    graph
}

/// All that an add-on waits for, directly or through others.
pub(crate) fn reachable<'a>(graph: &DependencyGraph<'a>, from: &str) -> BTreeSet<&'a str> {
    let mut found = BTreeSet::new();
    let mut to_visit: Vec<&'a str> = graph.get(from).into_iter().flatten().copied().collect();
    while let Some(name) = to_visit.pop() {
        if found.insert(name) {
            to_visit.extend(graph.get(name).into_iter().flatten());
        }
    }
    found
}

/// Groups the add-ons of a graph of dependencies, so that each is in a later group than all that depend on it.
pub(crate) fn removal_waves<'a>(dependencies: &DependencyGraph<'a>) -> Vec<BTreeSet<&'a str>> {
    let mut remaining = dependencies.clone();
    let mut waves = Vec::new();
    while !remaining.is_empty() {
        let needed: BTreeSet<_> = remaining.values().flatten().copied().collect();
        let mut wave: BTreeSet<_> = remaining.keys().copied().filter(|name| !needed.contains(name)).collect();
        if wave.is_empty() {
            // Inventories that were written for different specs can form a cycle.
            wave = remaining.keys().copied().collect();
        }
        remaining.retain(|name, _| !wave.contains(name));
        waves.push(wave);
    }
    waves
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn addon(name: &str, depends_on: &[&str], objects: &[Value]) -> Addon {
        let depends_on = depends_on.iter().map(ToString::to_string).collect();
        Addon { depends_on, ..Addon::new(name, objects.to_vec()) }
    }

    fn definition(kind: &str) -> Value {
        let spec = json!({"group": "example.com", "names": {"kind": kind}});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "spec": spec})
    }

    fn resource(kind: &str) -> Value {
        json!({"apiVersion": "example.com/v1", "kind": kind})
    }

    #[test]
    fn an_add_on_is_deferred_with_the_one_whose_definitions_it_needs() {
        let addons = [
            addon("routes", &[], &[resource("Route")]),
            addon("issuers", &[], &[resource("Issuer"), definition("Route")]),
            addon("certificates", &[], &[definition("Issuer")]),
            addon("network", &[], &[definition("Pool"), resource("Pool")]),
            addon("unknown", &[], &[resource("MadeByAnOperator")]),
        ];
        assert!(deferred(&addons, &BTreeSet::new()).is_empty());
        let expected = BTreeSet::from(["certificates", "issuers", "routes", "unknown"]);
        assert_eq!(deferred(&addons, &BTreeSet::from(["certificates"])), expected);
    }

    #[test]
    fn dependencies_count_through_others_and_only_if_they_are_applied() {
        let addons = [addon("web", &["api", "left-out"], &[]), addon("api", &["db"], &[]), addon("db", &[], &[])];
        assert_eq!(deferred(&addons, &BTreeSet::new()), BTreeSet::from(["api", "web"]));
        assert_eq!(reachable(&dependencies(&addons), "web"), BTreeSet::from(["api", "db"]));
    }

    #[test]
    fn custom_resources_follow_the_upgrade_of_their_definitions_unless_that_waits_for_them() {
        let addons = [
            addon("operator", &["base"], &[definition("Issuer"), resource("Issuer")]),
            addon("base", &[], &[resource("Issuer")]),
            addon("issuers", &[], &[resource("Issuer")]),
        ];
        assert_eq!(predecessors(&addons, &BTreeSet::new()), dependencies(&addons));
        let graph = predecessors(&addons, &BTreeSet::from(["operator"]));
        assert_eq!(graph["issuers"], BTreeSet::from(["operator"]));
        assert_eq!(graph["operator"], BTreeSet::from(["base"]));
        assert!(graph["base"].is_empty());
    }

    #[test]
    fn an_add_on_is_removed_before_those_that_it_depends_on() {
        let waves = |addons: &[Addon]| -> Vec<String> {
            removal_waves(&dependencies(addons)).into_iter().map(|wave| Vec::from_iter(wave).join(" ")).collect()
        };
        let chain = [addon("db", &[], &[]), addon("api", &["db"], &[]), addon("web", &["api", "db"], &[])];
        assert_eq!(waves(&[&chain[..], &[addon("other", &[], &[])]].concat()), ["other web", "api", "db"]);
        assert_eq!(waves(&[addon("a", &["b"], &[]), addon("b", &["a"], &[]), addon("c", &["a"], &[])]), ["c", "a b"]);
    }
}
