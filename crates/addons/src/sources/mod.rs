//! Reads the objects of a spec's own add-ons, from manifests, kustomizations and Helm charts. It needs no cluster, and
//! no network.

mod capabilities;
mod dependencies;
mod files;
mod findings;
mod helm;
mod hook_names;
mod inputs;
mod kustomize;
mod namespaces;
mod references;
mod remotes;
mod secret_values;
mod staging;
mod taint;
mod upgrade;
mod values;

use keelyard_model::{Object, UserObjects, manifest, schema, served_apis, upgrade_key};
use keelyard_spec::{AddonLocation, RemoteSource, Report, Spans, Spec};
use serde_json::Value;

use self::findings::AddonFindings;
pub use self::inputs::{Downloads, Kustomize, SourceInputs};
use self::namespaces::{add_namespaces, fill_namespace};
pub use self::remotes::remotes;
pub use self::secret_values::{MissingSecrets, learn_secret_values};
use crate::Addon;

/// Reads every add-on that is not built in, and adds all that is wrong with them to `report`.
///
/// An add-on with errors is left out, so that the others can still be checked. This blocks while Helm runs.
pub fn read(spec: &Spec, spans: &Spans, inputs: &SourceInputs, report: &mut Report) -> UserObjects {
    let mut all = UserObjects::new();
    let mut charts = Vec::new();
    let no_downloads = Downloads::new();
    for (index, addon) in spec.addons.iter().enumerate().filter(|(_, addon)| !inputs.unavailable.contains(&addon.name))
    {
        let mut findings = AddonFindings::new(spec, index, spans);
        let downloads = inputs.downloads.get(&addon.name).unwrap_or(&no_downloads);
        // The spec reader leaves a path relative only if it has already reported it.
        let objects = match (&addon.manifest, &addon.kustomize, &addon.helm) {
            (Some(AddonLocation::Path(path)), ..) if path.is_absolute() => Some(files::read(path, &mut findings)),
            (Some(AddonLocation::Remote(url)), ..) => {
                let copy = downloads.get(&RemoteSource::File { url: url.clone() });
                copy.map(|copy| files::read_download(url, copy, &mut findings))
            }
            (None, Some(directory), _) if directory.is_absolute() => {
                Some(kustomize::build(directory, &inputs.kustomize, downloads, &mut findings))
            }
            (None, None, Some(helm)) => {
                let chart = helm::Chart::prepare(helm, inputs, spec.kubernetes.version, downloads, &mut findings);
                charts.extend(chart.map(|chart| (index, chart)));
                None
            }
            _ => None,
        };
        findings.finish(objects, &mut all, report);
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
        let mut findings = AddonFindings::new(spec, *index, spans);
        let objects = chart.render(apis, helm::Rendering::Install, &mut findings);
        // The chart may have failed because its own CRDs were missing.
        let serves = if findings.report.has_errors() {
            served_apis::of_objects(&chart.crds())
        } else {
            served_apis::of_objects(&objects)
        };
        ((objects, findings, apis.clone()), serves)
    });
    match rendered {
        Ok(rendered) => {
            for ((_, chart), (objects, mut findings, apis)) in charts.iter().zip(rendered) {
                if let Some(for_upgrade) = upgrade::render(chart, &apis, &objects, &mut findings) {
                    all.insert(upgrade_key(findings.addon), for_upgrade);
                }
                findings.finish(Some(objects), all, report);
            }
        }
        Err(position) => {
            let mut findings = AddonFindings::new(spec, charts[position].0, spans);
            findings
                .error("helm", "its CRDs and those of another chart switch each other on and off")
                .fix("choose through the charts' values which of them installs the CRDs");
            findings.finish(None, all, report);
        }
    }
}

impl Addon {
    /// An add-on of a blueprint, with its default namespace filled in.
    ///
    /// `release_files` holds the content of each of the add-on's own `release_files`, in their order.
    pub fn from_model(addon: &keelyard_model::RenderedAddon, release_files: &[Vec<u8>]) -> anyhow::Result<Self> {
        let needed = addon.release_files.len();
        let given = release_files.len();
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
