//! Helm add-ons, rendered by the user's own `helm template`.

use std::collections::HashSet;
use std::io::{self, Write};
use std::process::{Command, Stdio};
use std::thread;

use keelyard_kube::Kind;
use keelyard_model::{Object, manifest};
use keelyard_spec::{Helm, Version};
use serde_json::json;

use super::{Findings, fill_namespace};
use crate::diff::differences;
use crate::wanted::{fold_string_data, hooks};
use crate::{ObjectRef, generated};

pub(super) fn render(chart: &Helm, version: Version, found: &mut Findings<'_>) -> Vec<Object> {
    // Helm would take a path that does not exist for a chart in one of its repositories.
    if let Err(error) = fs_err::metadata(String::from(chart.chart.clone())) {
        found.error("helm.chart", error).fix("name a chart's folder or archive, relative to the spec's own folder");
        return Vec::new();
    }
    // Whatever differs between two renderings is random.
    let release = found.addon;
    let (first, second) = thread::scope(|scope| {
        let second = scope.spawn(|| template(release, chart, version));
        (template(release, chart, version), second.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
    });
    let (first, second) = match first.and_then(|first| Ok((first, second?))) {
        Ok(both) => both,
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            found.error("helm", "a chart needs the program `helm`, which is not on PATH").fix("install Helm");
            return Vec::new();
        }
        Err(error) => {
            found.error("helm", error).fix("mend the chart, or the add-on's `values`");
            return Vec::new();
        }
    };

    let name = format!("helm template {release}");
    let (mut objects, warnings) = found.keep(manifest::parse_rendered(&name, &first));
    found.report.extend(warnings);
    if first != second && !found.report.has_errors() {
        let (again, _) = found.keep(manifest::parse_rendered(&name, &second));
        mark_generated(&mut objects, again, found);
    }
    objects.retain(|object| found.is_installed("helm", object));
    fill_namespace(&mut objects, &chart.namespace);
    objects
}

fn template(release: &str, chart: &Helm, version: Version) -> io::Result<Vec<u8>> {
    let mut helm = Command::new("helm")
        .args(["template", "--include-crds", "--values=-"])
        .args([format!("--namespace={}", chart.namespace), format!("--kube-version={version}")])
        .args(["--", release])
        .arg(std::path::absolute(String::from(chart.chart.clone()))?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // Values may hold passwords, so they go neither in a file nor in the arguments.
    let (values, stdin) = (serde_json::to_vec(&chart.values)?, helm.stdin.take());
    let output = thread::scope(|scope| {
        // Helm stops reading only when it fails, and then its own words say more than a broken pipe.
        scope.spawn(|| stdin.map(|mut stdin| stdin.write_all(&values)));
        helm.wait_with_output()
    })?;
    if output.status.success() {
        return Ok(output.stdout);
    }
    let words = String::from_utf8_lossy(&output.stderr);
    let lines = words.lines().filter(|line| !line.trim().is_empty() && !line.starts_with("Use --debug"));
    Err(io::Error::other(format!(
        "helm template failed ({}):\n{}",
        output.status,
        lines.collect::<Vec<_>>().join("\n")
    )))
}

fn mark_generated(objects: &mut [Object], mut again: Vec<Object>, found: &mut Findings<'_>) {
    // Test pods often have random names, and are left out anyway.
    let is_test = |object: &Object| hooks(&object.value).iter().any(|event| event.starts_with("test"));
    again.retain(|object| !is_test(object));
    let mut objects: Vec<_> = objects.iter_mut().filter(|object| !is_test(object)).collect();
    let names: HashSet<String> = again.iter().map(Object::to_string).collect();
    if let Some(object) = objects.iter().find(|object| !names.contains(&object.to_string())) {
        found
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
        found
            .warning(
                "helm",
                format!("{object}: the chart fills {} at random; the first value is kept", paths.join(", ")),
            )
            .fix("if it is ever to change, set it through the chart's values");
        object.value["metadata"]["annotations"][generated::ANNOTATION] = json!(json!(pointers).to_string());
    }
}
