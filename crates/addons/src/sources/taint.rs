//! Finds what a chart derives from its secret values, by rendering it again with other ones.
//!
//! Whatever differs between the two renderings depends on a secret value, however the chart has encoded, hashed or
//! embedded it. That holds for the fields of objects, and for the words of Helm's errors.

use std::collections::{HashMap, HashSet};

use keelyard_kube::Kind;
use keelyard_model::{Object, manifest};
use keelyard_spec::{Report, Severity};
use serde_json::Value;

use super::findings::AddonFindings;
use super::secret_values::ResolvedValues;
use crate::ObjectRef;
use crate::desired::fold_string_data;
use crate::secrets::fields;
use crate::secrets::redaction::{HIDDEN, redact};

/// The chart's objects with their secret fields marked. `render` renders the chart with the values that it is given.
pub(super) fn render(
    resolved: &ResolvedValues,
    render: impl Fn(&Value, &mut AddonFindings<'_>) -> Vec<Object>,
    findings: &mut AddonFindings<'_>,
) -> Vec<Object> {
    let attempt = |values| {
        let mut own = AddonFindings { report: Report::new(), ..*findings };
        (render(values, &mut own), own.report)
    };
    let (mut objects, mut report) = attempt(&resolved.values);
    if let Some((others, other_report)) = resolved.scrambled.as_ref().map(attempt) {
        let others = if other_report.has_errors() { None } else { Some(others) };
        report = without_secrets(report, other_report);
        if !report.has_errors() {
            mark_all(&mut objects, others, findings);
        }
    }
    if resolved.may_be_skipped && report.has_errors() {
        for finding in report.findings.iter_mut().filter(|finding| finding.severity == Severity::Error) {
            finding.severity = Severity::Warning;
            finding
                .fix("a placeholder may be the cause, so the add-on is left out; give its secret values to check it");
        }
        objects.clear();
        findings.is_left_out = true;
    }
    findings.report.extend(report);
    objects
}

/// `others` is `None` if the chart accepts only the real values.
fn mark_all(objects: &mut [Object], mut others: Option<Vec<Object>>, findings: &mut AddonFindings<'_>) {
    for object in objects.iter_mut().chain(others.iter_mut().flatten()) {
        object.hide_source();
        if ObjectRef::of(&object.value).is(&Kind::SECRET) {
            // The fields are named as the cluster will have them. A malformed Secret is refused when it is applied.
            let _ = fold_string_data(&mut object.value);
        }
    }
    let identity = |object: &Object| format!("{} {object}", object.group());
    let counterparts: HashMap<String, &Object> =
        others.iter().flatten().map(|other| (identity(other), other)).collect();
    let own: HashSet<String> = objects.iter().map(identity).collect();
    let renamed_kinds: HashSet<&str> =
        counterparts.iter().filter(|(name, _)| !own.contains(*name)).map(|(_, other)| other.kind()).collect();
    for object in objects {
        let counterpart = counterparts.get(&identity(object));
        let quotes_secret = || others.is_none() && redact(object.name()) != object.name();
        if counterpart.is_none() && (renamed_kinds.contains(object.kind()) || quotes_secret()) {
            findings
                .error(
                    "helm",
                    format!("the name of a {} depends on a secret value, and plans show names", object.kind()),
                )
                .fix("give it a fixed name through the chart's values, or write that value in the spec");
            return;
        }
        fields::mark(&mut object.value, counterpart.map(|other| &other.value));
    }
}

/// Keeps only those words of each error that `other`, the report for other secret values, has too.
fn without_secrets(report: Report, other: Report) -> Report {
    let other = manifest::without_rendered_lines(other);
    let harmless: HashSet<&str> =
        other.findings.iter().flat_map(|finding| finding.message.split_whitespace()).collect();
    let mut report = manifest::without_rendered_lines(report);
    for finding in report.findings.iter_mut().filter(|finding| finding.severity == Severity::Error) {
        // keelyard's own heading, such as `add-on shop: helm template failed (exit status: 1):`, has a line to itself.
        let (heading, rest) = finding.message.split_at(finding.message.find("):\n").map_or(0, |end| end + 3));
        finding.message = format!("{heading}{}", keep_words(rest, &harmless));
        if !other.has_errors() {
            finding
                .fix("only the real secret values cause this, so the cause is hidden; look at how the chart uses them");
        }
    }
    report
}

fn keep_words(text: &str, harmless: &HashSet<&str>) -> String {
    let is_shown = |word: &str| harmless.contains(word) || word.contains("/templates/");
    let filter_line = |line: &str| {
        let mut words: Vec<&str> =
            line.split_whitespace().map(|word| if is_shown(word) { word } else { HIDDEN }).collect();
        words.dedup_by(|next, last| *next == HIDDEN && *last == HIDDEN);
        words.join(" ")
    };
    text.lines().map(filter_line).collect::<Vec<_>>().join("\n")
}
