//! Whether the cluster serves each object's kind, and whether the object fits that kind's schema.

use std::collections::HashSet;

use keelyard_spec::{ObjectWarning, Spec, Version, suggest};
use serde_json::Value;

use super::Findings;
use super::definitions::{Definition, Definitions};
use crate::addon::default_namespace;
use crate::inventory::{Inventory, Item};
use crate::object::{SECRET_PLACEHOLDER, items, text};
use crate::schema::{Fault, Kind, NEWEST_FROM_SERVER, Table, Validator, secret_keys};
use crate::{Blueprint, Object};

pub(super) fn check<'a>(
    blueprint: &'a Blueprint,
    inventory: &Inventory<'a>,
    definitions: &Definitions,
    findings: &mut Findings,
) {
    let mutated_groups = mutated_groups(inventory);
    let mut check_item = |item: &Item, is_sure_to_be_sent: bool| {
        if findings.report.is_full() && findings.report.has_errors() {
            return;
        }
        for (mut fault, is_certain) in faults(blueprint, definitions, &mutated_groups, item.object) {
            // The real value may well fit, and its absence has a warning of its own.
            if item.object.value.pointer(&fault.pointer).is_some_and(|value| text(value).contains(SECRET_PLACEHOLDER)) {
                continue;
            }
            secret_keys::hide(&mut fault, &item.object.value);
            if is_certain && is_sure_to_be_sent {
                findings.refuse(item, &fault.pointer, &fault.cause, &fault.fix);
            } else {
                findings.warn_at(item, ObjectWarning::Schema, &fault.pointer, &fault.cause, &fault.fix);
            }
        }
    };
    for item in inventory.users() {
        check_item(item, item.object.is_sent_at_install());
    }
    for item in upgrade_variants(blueprint, inventory) {
        check_item(&item, false);
    }
}

/// The objects that a chart renders differently, or only, for an upgrade.
fn upgrade_variants<'a>(blueprint: &'a Blueprint, inventory: &Inventory<'a>) -> Vec<Item<'a>> {
    let mut variants = Vec::new();
    for (addon, _) in blueprint.user_addons() {
        for object in blueprint.upgrade_objects(&addon.name).unwrap_or_default() {
            let namespace = object.namespace().unwrap_or(default_namespace(addon));
            let installed = inventory.find(object.group(), object.kind(), namespace, object.name());
            if installed.is_none_or(|installed| installed.object.value != object.value) {
                variants.push(Item { addon: &addon.name, is_built_in: false, object, namespace, pods: None });
            }
        }
    }
    variants
}

/// Each fault, and whether the API server is certain to refuse it.
fn faults(
    blueprint: &Blueprint,
    definitions: &Definitions,
    mutated_groups: &HashSet<&str>,
    object: &Object,
) -> Vec<(Fault, bool)> {
    let spec = blueprint.spec();
    let mut judged = Vec::new();
    match definitions.of(object) {
        Definition::Kubernetes => {
            let faults = built_in_faults(spec, spec.kubernetes.version, object);
            let confirmed = confirmed_pointers(spec, object, &faults);
            for fault in faults {
                let is_certain = confirmed.contains(&fault.pointer);
                judged.push((fault, is_certain));
            }
        }
        Definition::Custom(definition) => {
            let may_be_mutated = mutated_groups.contains(object.group()) || mutated_groups.contains("*");
            let may_be_completed = may_be_mutated || blueprint.cluster_exists();
            for fault in custom_faults(spec.kubernetes.version, definition, object) {
                let is_certain = !(fault.is_found_after_admission && may_be_completed);
                judged.push((fault, is_certain));
            }
        }
        Definition::AtRunTime | Definition::Unknown => {}
    }
    judged
}

/// The faults that the table of a real API server backs. For a newer version than any such table, those are the
/// ones that the newest such table has too.
fn confirmed_pointers(spec: &Spec, object: &Object, faults: &[Fault]) -> HashSet<String> {
    if faults.is_empty() || spec.kubernetes.extra_args.api_server.get("emulated-version").is_some() {
        return HashSet::new();
    }
    let confirming = spec.kubernetes.version.min(NEWEST_FROM_SERVER);
    built_in_faults(spec, confirming, object).into_iter().map(|fault| fault.pointer).collect()
}

/// The API groups whose objects a mutating webhook may change.
fn mutated_groups<'a>(inventory: &Inventory<'a>) -> HashSet<&'a str> {
    let configurations = inventory.of_kind("admissionregistration.k8s.io", "MutatingWebhookConfiguration");
    let webhooks = configurations.flat_map(|item| items(&item.object.value["webhooks"]));
    webhooks.flat_map(|webhook| items(&webhook["rules"])).flat_map(|rule| items(&rule["apiGroups"])).map(text).collect()
}

fn built_in_faults(spec: &Spec, version: Version, object: &Object) -> Vec<Fault> {
    let table = Table::of(version);
    match table.kind(object.api_version(), object.kind()) {
        Some(kind) if kind.is_on_by_default || may_be_switched_on(spec, kind) => {
            Validator::built_in(table, kind, &object.value)
        }
        known => vec![not_served(version, object, known.is_some())],
    }
}

fn may_be_switched_on(spec: &Spec, kind: &Kind) -> bool {
    let flags = spec.kubernetes.extra_args.api_server.get("runtime-config").into_iter().flatten();
    let mut keys = flags.flat_map(|flag| flag.split(',')).map(str::trim).filter(|key| !key.ends_with("=false"));
    let is_stable = !kind.api_version.contains("alpha") && !kind.api_version.contains("beta");
    // A feature gate is all that switches on a kind of a stable version.
    is_stable || keys.any(|key| key.starts_with(kind.api_version) || key.starts_with("api/"))
}

fn not_served(version: Version, object: &Object, is_only_off: bool) -> Fault {
    let table = Table::of(version);
    let release = format!("Kubernetes {}.{}", version.major, version.minor);
    let api_version = object.api_version().escape_debug();
    let served = || table.kinds().filter(|kind| kind.is_on_by_default);
    let namesakes = served().filter(|kind| kind.name.eq_ignore_ascii_case(object.kind()));
    // Of two versions in one group, such as autoscaling's, the later one has the fields of the betas.
    let replacement = namesakes.max_by_key(|kind| (kind.group() == object.group(), kind.api_version));

    let mut pointer = "/apiVersion";
    let mut cause = format!("{release} does not serve this kind in {api_version}");
    let fix = match replacement {
        Some(kind) if kind.name != object.kind() => {
            pointer = "/kind";
            cause = "kind is not spelt as Kubernetes spells it".to_owned();
            format!("write `apiVersion: {}` and `kind: {}`", kind.api_version, kind.name)
        }
        Some(kind) => format!("write `apiVersion: {}`, and check the fields against that version", kind.api_version),
        None if is_only_off => {
            cause += " by default";
            format!("add `runtime-config: {api_version}=true` to kubernetes.extraArgs.apiServer, with its feature gate")
        }
        None if object.kind() == "PodSecurityPolicy" => {
            cause = format!("{release} has no PodSecurityPolicy, which was removed in 1.25");
            "remove it, and give the namespace the label `pod-security.kubernetes.io/enforce`".to_owned()
        }
        None => {
            pointer = "/kind";
            let siblings = served().filter(|kind| kind.api_version == object.api_version()).map(|kind| kind.name);
            match suggest(object.kind(), siblings) {
                Some(meant) => format!("did you mean `kind: {meant}`?"),
                None => "check its apiVersion and kind, or choose a kubernetes.version that has it".to_owned(),
            }
        }
    };
    Fault { pointer: pointer.to_owned(), cause, fix, is_found_after_admission: false }
}

fn custom_faults(version: Version, definition: &Value, object: &Object) -> Vec<Fault> {
    let wanted = object.api_version().split_once('/').map_or("", |(_, version)| version);
    let versions = items(&definition["versions"]);
    let served = || versions.iter().filter(|version| version["served"] == true);
    if let Some(found) = served().find(|version| version["name"] == wanted) {
        return Validator::custom_resource(Table::of(version), &found["schema"]["openAPIV3Schema"], &object.value);
    }
    let names: Vec<String> = served().map(|version| format!("{}/{}", object.group(), text(&version["name"]))).collect();
    // A definition that serves nothing is at fault itself.
    if names.is_empty() {
        return Vec::new();
    }
    vec![Fault {
        pointer: "/apiVersion".to_owned(),
        cause: format!("its CustomResourceDefinition does not serve the version {}", wanted.escape_debug()),
        fix: format!("write `apiVersion: {}`", names.join("` or `").escape_debug()),
        is_found_after_admission: false,
    }]
}
