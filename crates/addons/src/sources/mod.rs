//! Reads the objects of a spec's own add-ons, from manifests, kustomizations and Helm charts. It needs no cluster, and
//! no network.

mod capabilities;
mod dependencies;
mod files;
mod helm;
mod hook_names;
mod inputs;
mod kustomize;
mod references;
mod secret_values;
mod staging;
mod taint;
mod upgrade;
mod values;

use keelyard_kube::Kind;
use keelyard_model::{Object, UserObjects, manifest, schema, served_apis, upgrade_key};
use keelyard_spec::{Finding, Locator, Remote, Report, Spans, Spec};
use serde_json::{Value, json};

pub use self::inputs::{Downloads, Inputs, Kustomize, remotes};
pub use self::secret_values::{MissingSecrets, learn_secret_values};
use crate::hook::Role;
use crate::kinds::Scopes;
use crate::{Addon, ObjectRef};

/// Reads every add-on that is not built in, and adds all that is wrong with them to `report`.
///
/// An add-on with errors is left out, so that the others can still be checked. This blocks while Helm runs.
pub fn read(spec: &Spec, spans: &Spans, inputs: &Inputs, report: &mut Report) -> UserObjects {
    let mut all = UserObjects::new();
    let mut charts = Vec::new();
    let no_downloads = Downloads::new();
    for (index, addon) in spec.addons.iter().enumerate().filter(|(_, addon)| !inputs.unavailable.contains(&addon.name))
    {
        let mut found = Findings::new(spec, index, spans);
        let downloads = inputs.downloads.get(&addon.name).unwrap_or(&no_downloads);
        // A path that is not absolute stands in for one that the reader has refused.
        let objects = match (&addon.manifest, &addon.kustomize, &addon.helm) {
            (Some(Locator::Path(path)), ..) if path.is_absolute() => Some(files::read(path, &mut found)),
            (Some(Locator::Remote(url)), ..) => {
                let copy = downloads.get(&Remote::File { url: url.clone() });
                copy.map(|copy| files::read_download(url, copy, &mut found))
            }
            (None, Some(folder), _) if folder.is_absolute() => {
                Some(kustomize::build(folder, &inputs.kustomize, downloads, &mut found))
            }
            (None, None, Some(helm)) => {
                let chart = helm::Chart::prepare(helm, inputs, spec.kubernetes.version, downloads, &mut found);
                charts.extend(chart.map(|chart| (index, chart)));
                None
            }
            _ => None,
        };
        found.finish(objects, &mut all, report);
    }
    if !charts.is_empty() {
        render_charts(spec, spans, &charts, &mut all, report);
    }
    add_namespaces(spec, &mut all);
    all
}

/// Each chart comes with its add-on's position in the spec. `all` holds the other add-ons' objects already.
fn render_charts(
    spec: &Spec,
    spans: &Spans,
    charts: &[(usize, helm::Chart)],
    all: &mut UserObjects,
    report: &mut Report,
) {
    let mut known = served_apis::of_objects(all.values().flatten());
    known.extend(served_apis::of_built_in_addons(spec));
    known.extend(schema::api_versions(spec.kubernetes.version));
    let rendered = capabilities::render_all(charts.len(), &known, |position, apis| {
        let (index, chart) = &charts[position];
        let mut found = Findings::new(spec, *index, spans);
        let objects = chart.render(apis, helm::Rendering::Install, &mut found);
        // It may have failed for want of its own CRDs.
        let serves = match found.report.has_errors() {
            true => served_apis::of_objects(&chart.crds()),
            false => served_apis::of_objects(&objects),
        };
        ((objects, found, apis.clone()), serves)
    });
    match rendered {
        Ok(rendered) => {
            for ((_, chart), (objects, mut found, apis)) in charts.iter().zip(rendered) {
                let for_upgrade = upgrade::render(chart, &apis, &objects, &mut found);
                all.extend(for_upgrade.map(|objects| (upgrade_key(found.addon), objects)));
                found.finish(Some(objects), all, report);
            }
        }
        Err(position) => {
            let mut found = Findings::new(spec, charts[position].0, spans);
            found
                .error("helm", "its CRDs and those of another chart switch each other on and off")
                .fix("choose through the charts' values which of them installs the CRDs");
            found.finish(None, all, report);
        }
    }
}

/// What is wrong with one add-on.
struct Findings<'a> {
    addon: &'a str,
    index: usize,
    spans: &'a Spans,
    report: Report,
    /// Whether it has only warnings, but could not be read all the same.
    is_left_out: bool,
}

impl<'a> Findings<'a> {
    fn new(spec: &'a Spec, index: usize, spans: &'a Spans) -> Self {
        Self { addon: &spec.addons[index].name, index, spans, report: Report::new(), is_left_out: false }
    }

    /// Adds the findings to `report`, and the objects to `all` unless there are errors.
    fn finish(self, objects: Option<Vec<Object>>, all: &mut UserObjects, report: &mut Report) {
        if let Some(objects) = objects.filter(|_| !self.report.has_errors() && !self.is_left_out) {
            all.insert(self.addon.to_owned(), objects);
        }
        report.extend(self.report);
    }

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

/// Gives each add-on its namespace: as another add-on defines it, if one does, so that the two cannot disagree.
fn add_namespaces(spec: &Spec, all: &mut UserObjects) {
    for (addon, name) in spec.addons.iter().filter_map(|addon| Some((&addon.name, addon.target_namespace()?))) {
        if is_system_namespace(name) {
            continue;
        }
        let defines = |object: &Object| ObjectRef::of(&object.value).is(&Kind::NAMESPACE) && object.name() == name;
        let defined = all.values().flatten().find(|object| defines(object)).cloned();
        let bare = || json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}).into();
        let namespace = defined.unwrap_or_else(bare);
        for key in [addon.clone(), upgrade_key(addon)] {
            if let Some(objects) = all.get_mut(&key).filter(|objects| !objects.iter().any(defines)) {
                objects.insert(0, namespace.clone());
            }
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
