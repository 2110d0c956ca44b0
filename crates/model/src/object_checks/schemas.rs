//! Whether the cluster serves each object's kind, and whether the object fits that kind's schema.

use std::collections::HashSet;

use keelyard_spec::{ObjectWarning, Spec, Version, suggest};
use serde_json::Value;

use super::definitions::{Definition, Definitions};
use crate::addon::default_namespace;
use crate::object::{SECRET_PLACEHOLDER, items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::{AddonObject, ObjectIndex};
use crate::schema::{NEWEST_FROM_SERVER, ResourceKind, SchemaError, SchemaTable, Validator, secret_keys};
use crate::{Blueprint, Object};

pub(super) fn check<'a>(
    blueprint: &'a Blueprint,
    index: &ObjectIndex<'a>,
    definitions: &Definitions,
    findings: &mut ObjectFindings,
) {
    let mutated_groups = mutated_groups(index);
    let mut check_item = |item: &AddonObject, is_sure_to_be_sent: bool| {
        if findings.report.is_full() && findings.report.has_errors() {
            return;
        }
        for (mut error, is_certain) in errors(blueprint, definitions, &mutated_groups, item.object) {
            // The real secret value may be valid, and its absence has a warning of its own.
            if item.object.value.pointer(&error.pointer).is_some_and(|value| text(value).contains(SECRET_PLACEHOLDER)) {
                continue;
            }
            secret_keys::hide(&mut error, &item.object.value);
            if is_certain && is_sure_to_be_sent {
                findings.refuse(item, &error.pointer, &error.cause, &error.fix);
            } else {
                findings.warn_at(item, ObjectWarning::Schema, &error.pointer, &error.cause, &error.fix);
            }
        }
    };
    for item in index.user_objects() {
        check_item(item, item.object.is_sent_at_install());
    }
    for item in upgrade_variants(blueprint, index) {
        check_item(&item, false);
    }
}

/// The objects that a chart renders differently, or only, for an upgrade.
fn upgrade_variants<'a>(blueprint: &'a Blueprint, index: &ObjectIndex<'a>) -> Vec<AddonObject<'a>> {
    let mut variants = Vec::new();
    for (addon, _) in blueprint.user_addons() {
        for object in blueprint.upgrade_objects(&addon.name).unwrap_or_default() {
            let namespace = object.namespace().unwrap_or(default_namespace(addon));
            let installed = index.find(object.group(), object.kind(), namespace, object.name());
            if installed.is_none_or(|installed| installed.object.value != object.value) {
                variants.push(AddonObject { addon: &addon.name, is_built_in: false, object, namespace, pods: None });
            }
        }
    }
    variants
}

/// Each schema error, and whether the API server is certain to refuse the object for it.
fn errors(
    blueprint: &Blueprint,
    definitions: &Definitions,
    mutated_groups: &HashSet<&str>,
    object: &Object,
) -> Vec<(SchemaError, bool)> {
    let spec = blueprint.spec();
    let mut classified = Vec::new();
    match definitions.of(object) {
        Definition::Kubernetes => {
            let errors = built_in_errors(spec, spec.kubernetes.version, object);
            let confirmed = confirmed_pointers(spec, object, &errors);
            for error in errors {
                let is_certain = confirmed.contains(&error.pointer);
                classified.push((error, is_certain));
            }
        }
        Definition::Custom(definition) => {
            let may_be_mutated = mutated_groups.contains(object.group()) || mutated_groups.contains("*");
            let may_be_completed = may_be_mutated || blueprint.cluster_exists();
            for error in custom_errors(spec.kubernetes.version, definition, object) {
                let is_certain = !(error.is_found_after_admission && may_be_completed);
                classified.push((error, is_certain));
            }
        }
        Definition::AtRunTime | Definition::Unknown => {}
    }
    classified
}

/// The errors that a table from a real API server confirms. For a version that is newer than all such tables, those are
/// the errors that the newest of them finds too.
fn confirmed_pointers(spec: &Spec, object: &Object, errors: &[SchemaError]) -> HashSet<String> {
    if errors.is_empty() || spec.kubernetes.extra_args.api_server.get("emulated-version").is_some() {
        return HashSet::new();
    }
    let confirming = spec.kubernetes.version.min(NEWEST_FROM_SERVER);
    built_in_errors(spec, confirming, object).into_iter().map(|error| error.pointer).collect()
}

/// The API groups whose objects a mutating webhook may change.
fn mutated_groups<'a>(index: &ObjectIndex<'a>) -> HashSet<&'a str> {
    let configurations = index.of_kind("admissionregistration.k8s.io", "MutatingWebhookConfiguration");
    let webhooks = configurations.flat_map(|item| items(&item.object.value["webhooks"]));
    webhooks.flat_map(|webhook| items(&webhook["rules"])).flat_map(|rule| items(&rule["apiGroups"])).map(text).collect()
}

fn built_in_errors(spec: &Spec, version: Version, object: &Object) -> Vec<SchemaError> {
    let table = SchemaTable::of(version);
    match table.kind(object.api_version(), object.kind()) {
        Some(kind) if kind.is_on_by_default || may_be_switched_on(spec, kind) => {
            Validator::built_in(table, kind, &object.value)
        }
        known => vec![not_served(version, object, known.is_some())],
    }
}

fn may_be_switched_on(spec: &Spec, kind: &ResourceKind) -> bool {
    let flags = spec.kubernetes.extra_args.api_server.get("runtime-config").into_iter().flatten();
    let mut keys = flags.flat_map(|flag| flag.split(',')).map(str::trim).filter(|key| !key.ends_with("=false"));
    let is_stable = !kind.api_version.contains("alpha") && !kind.api_version.contains("beta");
    // A feature gate is all that switches on a kind of a stable version.
    is_stable || keys.any(|key| key.starts_with(kind.api_version) || key.starts_with("api/"))
}

fn not_served(version: Version, object: &Object, is_only_off: bool) -> SchemaError {
    let table = SchemaTable::of(version);
    let release = format!("Kubernetes {}.{}", version.major, version.minor);
    let api_version = object.api_version().escape_debug();
    let served = || table.kinds().filter(|kind| kind.is_on_by_default);
    let same_name = served().filter(|kind| kind.name.eq_ignore_ascii_case(object.kind()));
    // Of two versions in one group, such as autoscaling's, the later one has the fields of the betas.
    let replacement = same_name.max_by_key(|kind| (kind.group() == object.group(), kind.api_version));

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
    SchemaError { pointer: pointer.to_owned(), cause, fix, is_found_after_admission: false }
}

fn custom_errors(version: Version, definition: &Value, object: &Object) -> Vec<SchemaError> {
    let wanted = object.api_version().split_once('/').map_or("", |(_, version)| version);
    let versions = items(&definition["versions"]);
    let served = || versions.iter().filter(|version| version["served"] == true);
    if let Some(found) = served().find(|version| version["name"] == wanted) {
        return Validator::custom_resource(
            SchemaTable::of(version),
            &found["schema"]["openAPIV3Schema"],
            &object.value,
        );
    }
    let names: Vec<String> = served().map(|version| format!("{}/{}", object.group(), text(&version["name"]))).collect();
    // A CRD that serves no version is itself the mistake, so its objects are not reported.
    if names.is_empty() {
        return Vec::new();
    }
    vec![SchemaError {
        pointer: "/apiVersion".to_owned(),
        cause: format!("its CustomResourceDefinition does not serve the version {}", wanted.escape_debug()),
        fix: format!("write `apiVersion: {}`", names.join("` or `").escape_debug()),
        is_found_after_admission: false,
    }]
}
