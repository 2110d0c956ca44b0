//! The add-on list: names, sources and `dependsOn`.

use std::collections::HashMap;

use super::checker::Checker;
use crate::{Addon, suggest};

pub fn check(checker: &mut Checker) {
    let addons = &checker.spec.addons;
    let names = addons.iter().enumerate().map(|(index, addon)| (&addon.name, format!("addons[{index}].name")));
    checker.require_unique(names, |name| format!("the add-on `{name}` is given twice"), "remove one, or rename it");
    for (index, addon) in addons.iter().enumerate() {
        one_source(checker, index, addon);
    }
    let dependencies = resolve_dependencies(checker);
    for cycle in cycles(&dependencies) {
        let paths: Vec<_> = cycle.iter().map(|index| format!("addons[{index}].dependsOn")).collect();
        let names: Vec<_> = cycle.iter().chain(cycle.first()).map(|index| addons[*index].name.as_str()).collect();
        checker
            .error(&paths, format!("`dependsOn` has a cycle: {}", names.join(" -> ")))
            .fix("remove one of these dependencies, since none of the add-ons could be applied first");
    }
}

fn one_source(checker: &mut Checker, index: usize, addon: &Addon) {
    let sources = [
        ("manifest", "a manifest", addon.manifest.is_some()),
        ("kustomize", "a kustomize directory", addon.kustomize.is_some()),
        ("helm", "a chart", addon.helm.is_some()),
    ];
    let mut given = sources.into_iter().filter(|(.., is_given)| *is_given);
    if let (Some((first_field, first, _)), Some((second_field, second, _))) = (given.next(), given.next()) {
        let paths = [second_field, first_field].map(|field| format!("addons[{index}].{field}"));
        checker
            .error(&paths, format!("the add-on `{}` has both {first} and {second}", addon.name))
            .fix("split it into two add-ons");
    }
}

/// Returns the indices of each add-on's dependencies, and reports unknown names.
fn resolve_dependencies(checker: &mut Checker) -> Vec<Vec<usize>> {
    let addons = &checker.spec.addons;
    let positions: HashMap<&str, usize> = addons.iter().map(|addon| addon.name.as_str()).zip(0..).collect();
    // An invalid name is stored as an empty one, and may be the add-on that a dependency refers to.
    let knows_all_names = !positions.contains_key("");
    let mut dependencies_by_addon = Vec::new();
    for (index, addon) in addons.iter().enumerate() {
        let mut found = Vec::new();
        for (position, name) in addon.depends_on.iter().enumerate() {
            if let Some(other) = positions.get(name.as_str()) {
                found.push(*other);
            } else if knows_all_names && !checker.report.is_full() {
                let others = addons.iter().map(|other| other.name.as_str()).filter(|other| *other != addon.name);
                let fix = match suggest(name, others) {
                    Some(intended) => format!("did you mean `{intended}`?"),
                    None => "add it to `addons`, or remove it here; DNS and the pod network need no mention".to_owned(),
                };
                let message = format!("the add-on `{}` depends on `{name}`, which is not in `addons`", addon.name);
                checker.error(&[format!("addons[{index}].dependsOn[{position}]")], message).fix(fix);
            }
        }
        dependencies_by_addon.push(found);
    }
    dependencies_by_addon
}

/// Finds disjoint cycles, and at least one if there is any. The search is iterative, because a chain may be long.
fn cycles(dependencies: &[Vec<usize>]) -> Vec<Vec<usize>> {
    let mut unvisited: Vec<_> = dependencies.iter().map(|targets| targets.iter().copied()).collect();
    let mut is_seen = vec![false; dependencies.len()];
    let mut is_on_path = vec![false; dependencies.len()];
    let mut found = Vec::new();
    for start in 0..dependencies.len() {
        let mut path = if is_seen[start] { Vec::new() } else { vec![start] };
        while let Some(&current) = path.last() {
            is_seen[current] = true;
            is_on_path[current] = true;
            match unvisited[current].next() {
                Some(next) if is_on_path[next] => {
                    let cycle = path.split_off(path.iter().position(|index| *index == next).unwrap_or(0));
                    for index in &cycle {
                        is_on_path[*index] = false;
                    }
                    found.push(cycle);
                }
                Some(next) if !is_seen[next] => path.push(next),
                Some(_) => {}
                None => {
                    is_on_path[current] = false;
                    path.pop();
                }
            }
        }
    }
    found
}
