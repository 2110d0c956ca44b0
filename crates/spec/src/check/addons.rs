//! The add-on list: names, sources and `dependsOn`.

use std::collections::HashMap;

use super::Checker;
use crate::{Addon, suggest};

pub fn check(check: &mut Checker) {
    let addons = &check.spec.addons;
    let names = addons.iter().enumerate().map(|(index, addon)| (&addon.name, format!("addons[{index}].name")));
    check.unique(names, |name| format!("the add-on `{name}` is given twice"), "remove one, or rename it");
    for (index, addon) in addons.iter().enumerate() {
        one_source(check, index, addon);
    }
    let dependencies = resolve_dependencies(check);
    for cycle in cycles(&dependencies) {
        let paths: Vec<_> = cycle.iter().map(|index| format!("addons[{index}].dependsOn")).collect();
        let names: Vec<_> = cycle.iter().chain(cycle.first()).map(|index| addons[*index].name.as_str()).collect();
        check
            .error(&paths, format!("`dependsOn` has a cycle: {}", names.join(" -> ")))
            .fix("remove one of these dependencies, since none of the add-ons could be applied first");
    }
}

fn one_source(check: &mut Checker, index: usize, addon: &Addon) {
    let sources = [
        ("manifest", "a manifest", addon.manifest.is_some()),
        ("kustomize", "a kustomize folder", addon.kustomize.is_some()),
        ("helm", "a chart", addon.helm.is_some()),
    ];
    let mut given = sources.into_iter().filter(|(.., is_given)| *is_given);
    if let (Some((first_field, first, _)), Some((second_field, second, _))) = (given.next(), given.next()) {
        let paths = [second_field, first_field].map(|field| format!("addons[{index}].{field}"));
        check
            .error(&paths, format!("the add-on `{}` has both {first} and {second}", addon.name))
            .fix("make two add-ons of it");
    }
}

/// For each add-on, the positions of those that it depends on. Unknown names are refused.
fn resolve_dependencies(check: &mut Checker) -> Vec<Vec<usize>> {
    let addons = &check.spec.addons;
    let positions: HashMap<&str, usize> = addons.iter().map(|addon| addon.name.as_str()).zip(0..).collect();
    // A name that was refused may be the one that is meant.
    let knows_all_names = !positions.contains_key("");
    let mut all = Vec::new();
    for (index, addon) in addons.iter().enumerate() {
        let mut found = Vec::new();
        for (position, name) in addon.depends_on.iter().enumerate() {
            if let Some(other) = positions.get(name.as_str()) {
                found.push(*other);
            } else if knows_all_names && !check.report.is_full() {
                let others = addons.iter().map(|other| other.name.as_str()).filter(|other| *other != addon.name);
                let fix = match suggest(name, others) {
                    Some(meant) => format!("did you mean `{meant}`?"),
                    None => "add it to `addons`, or remove it here; DNS and the pod network need no mention".to_owned(),
                };
                let message = format!("the add-on `{}` depends on `{name}`, which is not in `addons`", addon.name);
                check.error(&[format!("addons[{index}].dependsOn[{position}]")], message).fix(fix);
            }
        }
        all.push(found);
    }
    all
}

/// Cycles that share no add-on; at least one if there is any. The search keeps its own stack, as a chain may be long.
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
                    cycle.iter().for_each(|index| is_on_path[*index] = false);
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
