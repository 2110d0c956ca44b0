//! Reads the objects of a spec's own add-ons, from manifests and from Helm charts. It needs no cluster.

mod files;
mod helm;

use keelyard_kube::Kind;
use keelyard_model::{Object, UserObjects, manifest};
use keelyard_spec::{Finding, Locator, Report, Spans, Spec};
use serde_json::{Value, json};

use crate::hook::Role;
use crate::kinds::Scopes;
use crate::{Addon, ObjectRef};

/// Reads every add-on that has a manifest or a chart, and adds all that is wrong with them to `report`.
///
/// An add-on with errors is left out, so that the others can still be checked. This blocks while Helm runs.
pub fn read(spec: &Spec, spans: &Spans, report: &mut Report) -> UserObjects {
    let mut all = UserObjects::new();
    for (index, addon) in spec.addons.iter().enumerate() {
        let mut found = Findings { addon: &addon.name, index, spans, report: Report::new() };
        let objects = match (&addon.manifest, &addon.helm) {
            (Some(Locator::Path(path)), _) => files::read(path, &mut found),
            (None, Some(chart)) => helm::render(chart, spec.kubernetes.version, &mut found),
            _ => continue,
        };
        if !found.report.has_errors() {
            all.insert(addon.name.clone(), objects);
        }
        report.extend(found.report);
    }
    add_release_namespaces(spec, &mut all);
    all
}

/// What is wrong with one add-on.
struct Findings<'a> {
    addon: &'a str,
    index: usize,
    spans: &'a Spans,
    report: Report,
}

impl Findings<'_> {
    /// Points at one of the add-on's fields in the spec.
    fn error(&mut self, field: &str, message: impl std::fmt::Display) -> &mut Finding {
        let finding = self.report.error(format!("add-on {}: {message}", self.addon));
        finding.field(self.spans, &format!("addons[{}].{field}", self.index), "")
    }

    fn warning(&mut self, field: &str, message: impl std::fmt::Display) -> &mut Finding {
        let finding = self.error(field, message);
        finding.severity = keelyard_spec::Severity::Warning;
        finding
    }

    /// What was read, or nothing if it has errors, which are noted.
    fn keep<T: Default>(&mut self, read: Result<T, Report>) -> T {
        read.map_err(|errors| self.report.extend(errors)).unwrap_or_default()
    }

    /// keelyard neither tests nor rolls back a release, so the hooks for those are left out.
    fn is_installed(&mut self, field: &str, object: &Object) -> bool {
        match Role::of(&object.value) {
            Role::Ordinary | Role::Hook(_) => true,
            Role::Unused => false,
            Role::Unknown(event) => {
                self.warning(field, format!("{object} is left out, since Helm has no hook named {event:?}"))
                    .fix("name pre-install, post-install, pre-upgrade, post-upgrade, pre-delete or post-delete");
                false
            }
        }
    }
}

/// Gives each chart its namespace: as another add-on defines it, if one does, so that the two cannot disagree.
fn add_release_namespaces(spec: &Spec, all: &mut UserObjects) {
    for (addon, chart) in spec.addons.iter().filter_map(|addon| Some((&addon.name, addon.helm.as_ref()?))) {
        let name = chart.namespace.as_str();
        if is_system_namespace(name) {
            continue;
        }
        let defines = |object: &Object| ObjectRef::of(&object.value).is(&Kind::NAMESPACE) && object.name() == name;
        let defined = all.values().flatten().find(|object| defines(object)).cloned();
        let bare = || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).into();
        if let Some(objects) = all.get_mut(addon).filter(|objects| !objects.iter().any(defines)) {
            objects.insert(0, defined.unwrap_or_else(bare));
        }
    }
}

pub(crate) fn is_system_namespace(name: &str) -> bool {
    matches!(name, "default" | "kube-system" | "kube-public" | "kube-node-lease")
}

impl Addon {
    /// An add-on of a blueprint, with its default namespace filled in.
    ///
    /// `release_files` holds the content of each of the add-on's own `release_files`, in their order.
    pub fn from_model(addon: &keelyard_model::Addon, release_files: &[Vec<u8>]) -> anyhow::Result<Self> {
        let (needed, given) = (addon.release_files.len(), release_files.len());
        anyhow::ensure!(needed == given, "add-on {} needs {needed} release files, and got {given}", addon.name);
        let mut objects = Vec::new();
        for (file, bytes) in addon.release_files.iter().zip(release_files) {
            objects.extend(manifest::parse(&file.url(), bytes)?);
        }
        objects.extend_from_slice(&addon.objects);
        let values = |mut objects: Vec<Object>| -> Vec<Value> {
            fill_namespace(&mut objects, &addon.namespace);
            objects.into_iter().map(|object| object.value).collect()
        };
        Ok(Self {
            name: addon.name.clone(),
            objects: values(objects),
            upgrade_objects: addon.upgrade_objects.clone().map(values),
            depends_on: addon.depends_on.clone(),
        })
    }
}

/// An object of an unknown kind gets one too. If that kind turns out to have none, the manager drops it again.
fn fill_namespace(objects: &mut [Object], namespace: &str) {
    let scopes = Scopes::offline(objects.iter().map(|object| &object.value));
    for object in objects.iter_mut().filter(|object| object.namespace().is_none()) {
        if scopes.is_namespaced(&ObjectRef::of(&object.value)) != Some(false)
            && let Some(Value::Object(metadata)) = object.value.get_mut("metadata")
        {
            metadata.insert("namespace".to_owned(), json!(namespace));
        }
    }
}
