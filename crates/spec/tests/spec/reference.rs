use std::collections::{BTreeMap, BTreeSet};

use keelyard_spec::{BundleSource, fields, json_schema, release};
use serde_json::{Value, json};

use crate::read;

/// A spec that has `inner` at `path`, and nothing else.
fn nested(path: &str, inner: Value) -> String {
    let wrap = |inner, step: &str| match step.strip_suffix("[]") {
        Some(list) => json!({list: [inner]}),
        None => json!({step.replace('*', "any"): inner}),
    };
    path.rsplit('.').filter(|step| !step.is_empty()).fold(inner, wrap).to_string()
}

#[test]
fn the_schema_and_the_reader_know_the_same_fields() {
    let mut sections: BTreeMap<&str, (BTreeSet<&str>, BTreeSet<&str>)> = BTreeMap::new();
    for field in fields() {
        assert!(!field.description.is_empty(), "{} is not described", field.path);
        let (parent, name) = field.path.rsplit_once('.').unwrap_or(("", &field.path));
        let (known, required) = sections.entry(parent).or_default();
        known.insert(name);
        if field.required {
            required.insert(name);
        }
    }
    assert!(sections.contains_key("pools[].hosts[]") && sections.contains_key("provider.gce.ssh"));
    for (path, (known, required)) in sections {
        // The reader lists a section's fields when it meets one that is like none of them.
        let report = read(nested(path, json!({"qqq": 1}))).unwrap_err();
        let listed = report.errors().find_map(|error| error.fix.as_ref()?.strip_prefix("the fields here are: "));
        assert_eq!(listed.unwrap().split(", ").collect::<BTreeSet<_>>(), known, "in `{path}`");

        let place = if path.is_empty() { "the spec".into() } else { format!("`{}`", path.replace("[]", "[0]")) };
        let prefix = format!("{place} has no `");
        let missing = report.errors().filter_map(|error| error.message.strip_prefix(&prefix)?.strip_suffix('`'));
        assert_eq!(missing.collect::<BTreeSet<_>>(), required, "in `{path}`");
    }
    assert_eq!(json_schema()["required"], json!(["name"]));
}

#[test]
fn the_field_reference_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../../docs/spec.md");
    let page = std::fs::read_to_string(path).unwrap();
    let (prose, _) = page.split_once("-->\n").unwrap();
    let mut expected = format!("{prose}-->\n\n| Field | Type | Meaning |\n|---|---|---|\n");
    for field in fields() {
        let required = if field.required { "**Required.** " } else { "" };
        expected += &format!("| `{}` | {} | {required}{} |\n", field.path, field.kind, field.description);
    }
    if std::env::var_os("UPDATE_DOCS").is_some() {
        std::fs::write(path, &expected).unwrap();
    }
    assert!(std::fs::read_to_string(path).unwrap() == expected, "run this test with UPDATE_DOCS=1");
    for &source in BundleSource::ALL {
        assert!(page.contains(&release::supported_range(source)), "the versions of {source} are out of date");
    }
}
