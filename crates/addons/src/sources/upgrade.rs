//! Charts that render differently for an upgrade, by `.Release.IsUpgrade` or `.Release.IsInstall`.
//!
//! Which rendering applies depends on the cluster, which `check` does not ask. So the add-on carries both.

use keelyard_kube::Kind;
use keelyard_model::Object;
use keelyard_model::served_apis::ApiVersions;
use keelyard_spec::Report;
use serde_json::Value;

use super::findings::AddonFindings;
use super::helm::{Chart, Rendering};
use crate::desired::fold_string_data;
use crate::role::ObjectRole;
use crate::{ObjectRef, generated};

/// What the chart renders for an upgrade, unless that is `installed` again.
pub(super) fn render(
    chart: &Chart,
    apis: &ApiVersions,
    installed: &[Object],
    findings: &mut AddonFindings<'_>,
) -> Option<Vec<Object>> {
    if findings.report.has_errors() || installed.is_empty() {
        return None;
    }
    // Most charts render the same for both, and one run of Helm shows that.
    if chart.render_unmarked(apis, Rendering::Upgrade).is_some_and(|objects| are_alike(installed, &objects)) {
        return None;
    }

    // Its warnings would repeat those of the install.
    let mut own = AddonFindings { report: Report::new(), ..*findings };
    let mut objects = chart.render(apis, Rendering::Upgrade, &mut own);
    if own.report.has_errors() {
        findings
            .warning("helm", "the chart cannot be rendered as an upgrade, so its upgrades are rendered as installs")
            .fix("`helm template --is-upgrade` shows why; most often it wants its passwords set through its values");
        return None;
    }
    keep_random_fields(installed, &mut objects);
    (!are_alike(installed, &objects)).then_some(objects)
}

/// A chart that generates a password only at install counts on `lookup` to find it later, and `lookup` finds nothing
/// here.
/// So such an object stays as the install renders it.
fn keep_random_fields(installed: &[Object], upgraded: &mut Vec<Object>) {
    for original in installed {
        let random = generated::pointers(&original.value);
        if random.is_empty() {
            continue;
        }
        let id = ObjectRef::of(&original.value);
        let Some(object) = upgraded.iter_mut().find(|object| ObjectRef::of(&object.value) == id) else {
            if !ObjectRole::of(&original.value).is_hook() {
                upgraded.push(original.clone());
            }
            continue;
        };
        let still_random = generated::pointers(&object.value);
        if !random.iter().all(|pointer| still_random.contains(pointer)) {
            object.clone_from(original);
        }
    }
}

/// Whether two renderings differ in nothing but the fields that are random in the first.
fn are_alike(installed: &[Object], upgraded: &[Object]) -> bool {
    let is_alike = |(installed, upgraded): (&Object, &Object)| {
        let random = generated::pointers(&installed.value);
        comparable(&installed.value, &random) == comparable(&upgraded.value, &random)
    };
    installed.len() == upgraded.len() && installed.iter().zip(upgraded).all(is_alike)
}

/// The object without keelyard's own annotations, and without the fields at the `random` pointers.
fn comparable(object: &Value, random: &[String]) -> Value {
    let mut object = object.clone();
    if ObjectRef::of(&object).is(&Kind::SECRET) {
        // A malformed Secret is refused when it is applied.
        let _ = fold_string_data(&mut object);
    }
    generated::blank(&mut object, random);
    let mut annotations = object["metadata"]["annotations"].as_object().cloned().unwrap_or_default();
    annotations.retain(|name, _| !name.starts_with("keelyard.io/"));
    object["metadata"]["annotations"] = Value::Object(annotations);
    object
}
