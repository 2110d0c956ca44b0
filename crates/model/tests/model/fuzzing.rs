use keelyard_model::{Blueprint, ClusterFacts, UserObjects, manifest};
use keelyard_spec::{Parsed, Report, yaml};
use serde_json::json;

use crate::{AWS, IRSA, fuzz, support};

const WORKLOADS: &str = include_str!("workloads.yaml");

fn clusters() -> [Parsed; 3] {
    let addon = |more| format!("addons: [{{name: extra, manifest: m.yaml, {more}}}]");
    let credentials = addon("cloudPermissions: ['s3:GetObject']");
    [addon(""), format!("{AWS}{credentials}"), format!("{IRSA}{credentials}")]
        .map(|text| support::parsed(&text).unwrap())
}

fn assert_has_location_and_fix(report: &Report) {
    for error in report.errors() {
        assert!(error.fix.is_some() && (!error.labels.is_empty() || error.message.contains("m.yaml")), "{report}");
    }
    assert!(report.to_string().starts_with("error: "), "{report}");
}

/// A manifest is refused with a location and a fix, or else it round-trips and the ledger holds it without a clash.
fn check(bytes: &[u8], cluster: &Parsed) {
    let objects = match manifest::parse("m.yaml", bytes) {
        Ok(objects) => objects,
        Err(report) => return assert_has_location_and_fix(&report),
    };
    for object in &objects {
        let again = manifest::parse("m.yaml", yaml::to_string(&object.value).unwrap().as_bytes()).unwrap();
        assert_eq!(again[0].value, object.value);
    }
    let count = objects.len();
    match Blueprint::new(&cluster.spec, &cluster.spans, UserObjects::from([("extra".to_owned(), objects)])) {
        Ok(blueprint) => {
            let addons = blueprint.addons(&ClusterFacts::placeholder(&cluster.spec));
            assert_eq!(addons.last().unwrap().objects.len(), count);
            assert!(!blueprint.explain_ports().is_empty());
        }
        Err(report) => assert_has_location_and_fix(&report),
    }
}

#[test]
fn the_sample_is_valid() {
    let blueprint = crate::accepted("", WORKLOADS);
    let own = blueprint.claims().iter().filter(|claim| claim.owner.contains("add-on extra"));
    assert_eq!(own.map(|claim| claim.ports.start).collect::<Vec<_>>(), [9000, 9001, 9002, 8443, 7000]);
}

#[test]
fn damaged_text_is_refused_or_reaches_the_ledger() {
    let [local, ..] = clusters();
    let objects = manifest::parse("m.yaml", WORKLOADS.as_bytes()).unwrap();
    let stream: Vec<_> = objects.iter().map(|object| object.value.to_string()).collect();
    let inputs = fuzz::damaged(vec![WORKLOADS.into(), stream.join("\n").into()], fuzz::YAML_WORDS);
    fuzz::run(150, inputs, |bytes| check(&bytes.0, &local));
}

#[test]
fn odd_values_are_refused_or_reach_the_ledger() {
    let clusters = clusters();
    let items: Vec<_> =
        manifest::parse("m.yaml", WORKLOADS.as_bytes()).unwrap().into_iter().map(|one| one.value).collect();
    let inputs = (fuzz::reshaped(vec![json!({"kind": "List", "items": items})]), 0..clusters.len());
    fuzz::run(60, inputs, |(value, index)| check(value.to_string().as_bytes(), &clusters[index]));
}

#[test]
fn no_damage_brings_a_secrets_value_into_a_message() {
    const PASSWORD: &str = "hunter2";
    // Only the part that holds the value is damaged, since a file that no longer says `Secret` is not recognized as
    // one.
    let samples = ["hunter2\n  b: |\n    hunter2\n", "'hunter2'\n", "[hunter2]\n"];
    fuzz::run(300, fuzz::damaged(samples.map(Vec::from).into(), fuzz::YAML_WORDS), |value| {
        let text = [b"apiVersion: v1\ndata:\n  a: ", &value.0[..], b"\nkind: Secret\nmetadata: {name: a}\n"].concat();
        let Err(report) = manifest::parse("m.yaml", &text) else { return };
        // Messages name keys, and damage can turn a value into a key.
        let names_key = |message: &str| message.contains("duplicate key") || message.contains(": data.");
        assert!(report.findings.iter().all(|finding| finding.labels.is_empty()), "{report}");
        assert!(
            report.findings.iter().all(|one| !one.message.contains(PASSWORD) || names_key(&one.message)),
            "{report}"
        );
    });
}
