//! Who defines each kind: Kubernetes, a CustomResourceDefinition, or a controller that an add-on runs.

use std::collections::{HashMap, HashSet};

use keelyard_spec::{ObjectWarning, Version, suggest};
use serde_json::Value;

use crate::object::{items, text};
use crate::object_findings::ObjectFindings;
use crate::object_index::ObjectIndex;
use crate::schema::SchemaTable;
use crate::{Blueprint, Object};

pub(super) enum Definition<'a> {
    /// The API group is Kubernetes' own, though the version or the kind may not exist.
    Kubernetes,
    /// The `spec` of the kind's CustomResourceDefinition.
    Custom(&'a Value),
    /// An aggregated API or an operator serves the group, with kinds that cannot be known in advance.
    AtRunTime,
    Unknown,
}

pub(super) struct Definitions<'a> {
    version: Version,
    built_in_groups: HashSet<&'static str>,
    /// By group and kind.
    custom: HashMap<(&'a str, &'a str), &'a Value>,
    run_time_groups: HashSet<&'a str>,
}

impl<'a> Definitions<'a> {
    pub fn new(blueprint: &'a Blueprint, index: &ObjectIndex<'a>) -> Self {
        let version = blueprint.spec().kubernetes.version;
        let mut built_in_groups = HashSet::new();
        // The table is parsed only if the spec has objects of its own.
        if index.user_objects().next().is_some() {
            built_in_groups.extend(SchemaTable::of(version).kinds().map(|kind| kind.group()));
        }

        let specs = |group, kind| index.of_kind(group, kind).map(|item| &item.object.value["spec"]);
        let custom = specs("apiextensions.k8s.io", "CustomResourceDefinition")
            .map(|spec| ((text(&spec["group"]), text(&spec["names"]["kind"])), spec))
            .collect();

        let aggregated = specs("apiregistration.k8s.io", "APIService").filter(|spec| spec["service"].is_object());
        let mut run_time_groups: HashSet<&str> = aggregated.map(|spec| text(&spec["group"])).collect();
        let of_built_in_addons = blueprint.builtin_addons(blueprint.network()).flat_map(|builtin| builtin.apis);
        run_time_groups.extend(of_built_in_addons.filter_map(|(api_version, _)| api_version.split('/').next()));
        for role in index.user_objects_of_kind("rbac.authorization.k8s.io", "ClusterRole") {
            run_time_groups.extend(groups_of_operator(role.object));
        }
        Self { version, built_in_groups, custom, run_time_groups }
    }

    pub fn of(&self, object: &Object) -> Definition<'a> {
        let group = object.group();
        if let Some(spec) = self.custom.get(&(group, object.kind())) {
            Definition::Custom(spec)
        } else if self.built_in_groups.contains(group) || !group.contains('.') {
            // A CustomResourceDefinition's group must have a dot.
            Definition::Kubernetes
        } else if self.run_time_groups.contains(group) {
            Definition::AtRunTime
        } else {
            Definition::Unknown
        }
    }

    /// Whether the object is known to live in a namespace.
    pub fn is_namespaced(&self, object: &Object) -> bool {
        match self.of(object) {
            Definition::Kubernetes => SchemaTable::of(self.version)
                .kind(object.api_version(), object.kind())
                .is_some_and(|kind| kind.is_namespaced),
            Definition::Custom(spec) => spec["scope"] == "Namespaced",
            Definition::AtRunTime | Definition::Unknown => false,
        }
    }

    pub fn warn_of_unknown_kinds(&self, index: &ObjectIndex<'a>, findings: &mut ObjectFindings) {
        let unknown = index.user_objects().filter(|item| matches!(self.of(item.object), Definition::Unknown));
        let cases = unknown.map(|item| (item, (item.object.group(), item.object.kind())));
        findings.warn_once_each(ObjectWarning::UnknownKind, cases, |(group, kind)| {
            let mut siblings: Vec<&str> =
                self.custom.keys().filter(|(other, _)| *other == group).map(|(_, kind)| *kind).collect();
            siblings.sort_unstable();
            let fix = match suggest(kind, siblings) {
                Some(meant) => format!("did you mean `kind: {meant}`? If not, add the add-on that defines it"),
                None => "add the add-on that installs its CRD, or `apply` waits for the CRD until it times out".into(),
            };
            (format!("needs a CustomResourceDefinition in {}, which no add-on has", group.escape_debug()), fix)
        });
    }
}

/// The groups in an operator's role, whose CRDs the operator is assumed to install if the role may create CRDs.
fn groups_of_operator(role: &Object) -> Vec<&str> {
    let rules = items(&role.value["rules"]);
    let creates_definitions = rules.iter().any(|rule| {
        items(&rule["resources"]).iter().any(|resource| resource == "customresourcedefinitions")
            && items(&rule["verbs"]).iter().any(|verb| verb == "create" || verb == "*")
    });
    if !creates_definitions {
        return Vec::new();
    }
    rules.iter().flat_map(|rule| items(&rule["apiGroups"])).map(text).collect()
}
