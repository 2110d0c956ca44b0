//! Helm add-ons, rendered by `helm template`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread;

use keelyard_kube::Kind;
use keelyard_model::served_apis::ApiVersions;
use keelyard_model::{Object, manifest};
use keelyard_spec::yaml::{self, DuplicateKeys, YamlLimits};
use keelyard_spec::{AddonLocation, Helm, Report, Version};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::findings::AddonFindings;
use super::inputs::{Downloads, SourceInputs};
use super::namespaces::fill_namespace;
use super::secret_values::{self, ResolvedValues};
use super::{dependencies, hook_names, taint, values};
use crate::desired::fold_string_data;
use crate::diff::differences;
use crate::role::ObjectRole;
use crate::{ObjectRef, generated};

const NO_CHART: &str = "name a chart's directory or archive, relative to the file that names it; for a chart in a \
                        repository, write `repository: URL`, `chart: NAME` and `version`";

/// What `.Release.IsInstall` and `.Release.IsUpgrade` say.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Rendering {
    Install,
    Upgrade,
}

/// A chart that is on this machine with all that it needs, and can be rendered any number of times.
pub(super) struct Chart<'a> {
    binary: &'a Path,
    release: &'a str,
    namespace: &'a str,
    kubernetes: Version,
    path: PathBuf,
    values: ResolvedValues,
    /// Holds `path`, if the chart's own directory lacks dependencies.
    _stage: Option<TempDir>,
}

impl<'a> Chart<'a> {
    pub fn prepare(
        helm: &'a Helm,
        inputs: &'a SourceInputs,
        kubernetes: Version,
        downloads: &Downloads,
        findings: &mut AddonFindings<'a>,
    ) -> Option<Self> {
        let binary = inputs.helm.as_path();
        let merged = values::merged(helm, findings);
        let (path, _stage) = match &helm.chart {
            AddonLocation::Remote(_) => (downloads.get(&helm.remote()?)?.clone(), None),
            // The spec reader has already reported this path.
            AddonLocation::Path(path) if !path.is_absolute() => return None,
            // Helm would take a path that does not exist for a chart in one of its repositories.
            AddonLocation::Path(path) if matches!(path.try_exists(), Ok(false)) => {
                findings.error("helm.chart", format!("there is no chart at {}", path.display())).fix(NO_CHART);
                return None;
            }
            AddonLocation::Path(path) => match with_dependencies(path, downloads) {
                Ok(complete) => complete,
                Err(error) => {
                    findings.error("helm.chart", error).fix("check that the chart can be read, and TMPDIR written");
                    return None;
                }
            },
        };
        let values =
            secret_values::resolve(&merged, || default_values(binary, &path), inputs.missing_secrets, findings);
        let chart =
            Self { binary, release: findings.addon, namespace: &helm.namespace, kubernetes, path, values, _stage };
        (!findings.report.has_errors()).then_some(chart)
    }

    pub fn render(&self, apis: &ApiVersions, rendering: Rendering, findings: &mut AddonFindings<'_>) -> Vec<Object> {
        taint::render(&self.values, |values, findings| self.render_with(values, apis, rendering, findings), findings)
    }

    /// One run of Helm, with no field marked as random or secret. It is only for comparing.
    pub fn render_unmarked(&self, apis: &ApiVersions, rendering: Rendering) -> Option<Vec<Object>> {
        let output = template(self, &self.values.values, apis, rendering).ok()?;
        let (mut objects, _) = manifest::parse_rendered("", &output).ok()?;
        hook_names::fix_timestamps(&mut objects);
        objects.retain(|object| matches!(ObjectRole::of(&object.value), ObjectRole::Ordinary | ObjectRole::Hook(_)));
        fill_namespace(&mut objects, self.namespace);
        Some(objects)
    }

    fn render_with(
        &self,
        values: &Value,
        apis: &ApiVersions,
        rendering: Rendering,
        findings: &mut AddonFindings<'_>,
    ) -> Vec<Object> {
        // Whatever differs between two renderings is random.
        let (first, second) = thread::scope(|scope| {
            let second = scope.spawn(|| template(self, values, apis, rendering));
            let first = template(self, values, apis, rendering);
            let second = second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            (first, second)
        });
        let (first, second) = match first.and_then(|first| Ok((first, second?))) {
            Ok(both) => both,
            Err(error) => {
                findings.error("helm", &error).fix(fix_for(&error.to_string()));
                return Vec::new();
            }
        };

        let name = format!("{}{}", manifest::RENDERED_PREFIX, self.release);
        let (mut objects, warnings) = findings.value_or_report(manifest::parse_rendered(&name, &first));
        findings.report.extend(warnings);
        hook_names::fix_timestamps(&mut objects);
        if first != second && !findings.report.has_errors() {
            let (mut again, _) = findings.value_or_report(manifest::parse_rendered(&name, &second));
            hook_names::fix_timestamps(&mut again);
            hook_names::fix_random_names(&mut objects, &mut again);
            mark_generated(&mut objects, again, findings);
        }
        objects.retain(|object| findings.is_installed("helm", object));
        fill_namespace(&mut objects, self.namespace);
        objects
    }

    /// The objects in `crds/`, which Helm installs before it renders the templates. The list is empty if the chart
    /// cannot be read.
    pub fn crds(&self) -> Vec<Object> {
        let output =
            Command::new(self.binary).args(["show", "crds", "--"]).arg(&self.path).stdin(Stdio::null()).output();
        let parsed = output.ok().and_then(|output| manifest::parse_rendered("", &output.stdout).ok());
        parsed.map(|(objects, _)| objects).unwrap_or_default()
    }
}

fn fix_for(helm_error: &str) -> &'static str {
    let contains_phrase = |phrase: &str| helm_error.contains(phrase);
    if contains_phrase("missing in charts/ directory") {
        "give each dependency's repository as a URL, or run `helm dependency build`"
    } else if contains_phrase("unable to load chart archive")
        || contains_phrase("does not appear to be a gzipped archive")
    {
        "name an archive that `helm package` created; Helm refuses one with paths that lead outside the chart"
    } else {
        "fix the chart, or the add-on's `values`"
    }
}

fn with_dependencies(path: &Path, downloads: &Downloads) -> io::Result<(PathBuf, Option<TempDir>)> {
    let chart = dependencies::ChartDirectory::read(path);
    if chart.is_complete() {
        return Ok((path.to_owned(), None));
    }
    let stage = tempfile::tempdir()?;
    let staged = stage.path().join("chart");
    chart.stage(&staged, downloads)?;
    Ok((staged, Some(stage)))
}

/// The chart's `values.yaml`. Null if it cannot be read, which the rendering then reports.
fn default_values(binary: &Path, chart: &Path) -> Value {
    let output = Command::new(binary).args(["show", "values", "--"]).arg(chart).stdin(Stdio::null()).output();
    let file = output.ok().and_then(|output| yaml::decode("", &output.stdout, &YamlLimits::SPEC).ok());
    let documents =
        file.and_then(|file| yaml::parse_into(&file, &YamlLimits::SPEC, DuplicateKeys::LastWins, &mut Report::new()));
    documents.unwrap_or_default().first().map(yaml::Node::to_json).unwrap_or_default()
}

fn template(chart: &Chart, values: &Value, apis: &ApiVersions, rendering: Rendering) -> io::Result<Vec<u8>> {
    let mut command = Command::new(chart.binary);
    command
        .args(["template", "--include-crds", "--values=-"])
        .args([format!("--namespace={}", chart.namespace), format!("--kube-version={}", chart.kubernetes)])
        .args(apis.iter().map(|api| format!("--api-versions={api}")));
    if rendering == Rendering::Upgrade {
        command.arg("--is-upgrade");
    }
    let mut helm = command
        .args(["--", chart.release])
        .arg(&chart.path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .map_err(|error| io::Error::other(format!("cannot run {}: {error}", chart.binary.display())))?;
    // Values may hold passwords, so they go neither in a file nor in the arguments.
    let values = serde_json::to_vec(values)?;
    let stdin = helm.stdin.take();
    let output = thread::scope(|scope| {
        // Helm stops reading only when it fails, and then its own error says more than a broken pipe.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&values)));
        helm.wait_with_output()
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let stderr = String::from_utf8_lossy(&output.stderr);
    let is_noise = |line: &str| line.starts_with("Use --debug") || line.contains("found symbolic link in path");
    let lines = stderr.lines().filter(|line| !line.trim().is_empty() && !is_noise(line));
    Err(io::Error::other(format!(
        "helm template failed ({}):\n{}",
        output.status,
        lines.collect::<Vec<_>>().join("\n")
    )))
}

fn mark_generated(objects: &mut [Object], mut again: Vec<Object>, findings: &mut AddonFindings<'_>) {
    // Test pods often have random names, and are left out anyway.
    let is_test = |object: &Object| ObjectRole::of(&object.value) == ObjectRole::Unused;
    again.retain(|object| !is_test(object));
    let mut objects: Vec<_> = objects.iter_mut().filter(|object| !is_test(object)).collect();
    let names: HashSet<String> = again.iter().map(Object::to_string).collect();
    if let Some(object) = objects.iter().find(|object| !names.contains(&object.to_string())) {
        findings
            .error("helm", format!("{object} gets another name each time that the chart is rendered"))
            .fix("give it a fixed name through the chart's values");
        return;
    }

    for (object, mut other) in objects.iter_mut().zip(again) {
        if ObjectRef::of(&object.value).is(&Kind::SECRET) {
            // The fields are named as the cluster will have them. A malformed Secret is refused when it is applied.
            let _ = fold_string_data(&mut object.value).and(fold_string_data(&mut other.value));
        }
        let random = differences(&object.value, &other.value).into_iter();
        let (pointers, paths): (Vec<_>, Vec<_>) = random.map(|field| (field.pointer, field.path)).unzip();
        let annotations = &object.value["metadata"]["annotations"];
        if pointers.is_empty() || !(annotations.is_null() || annotations.is_object()) {
            continue;
        }
        findings
            .warning(
                "helm",
                format!("{object}: the chart fills {} at random; the first value is kept", paths.join(", ")),
            )
            .fix("if it is ever to change, set it through the chart's values");
        object.value["metadata"]["annotations"][generated::ANNOTATION] = json!(json!(pointers).to_string());
    }
}
