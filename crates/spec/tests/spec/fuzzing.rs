use keelyard_spec::yaml::{self, YamlLimits};
use keelyard_spec::{Report, SourceFile, Spec, identify, parse};
use serde_json::json;

use crate::{context, fuzz, read};

const SAMPLES: [&str; 7] = [
    include_str!("every-field.yaml"),
    include_str!("../../../../examples/aws.yaml"),
    include_str!("../../../../examples/gce.yaml"),
    include_str!("../../../../examples/hosts.yaml"),
    include_str!("../../../../examples/local.yaml"),
    include_str!("../../../../examples/openstack.yaml"),
    "name: demo\nx-base: &a {count: 3}\npools:\n- {<<: *a, name: c, role: control-plane}\n- name: w\n  <<: *a\naddons:\n\
     - name: monitoring\n  options:\n    retention: 30d\n    storage: {sizeGB: 5}\n    alertmanagers: ['am:9093']\n    \
     scrapeJobs: [{job_name: j}]\n    rules: [{name: r, rules: []}]\n",
];

fn assert_every_error_has_a_fix(report: &Report) {
    assert!(report.errors().all(|error| error.fix.is_some()), "{report}");
    assert!(report.to_string().starts_with("error: "), "{report}");
}

/// A spec is refused with a fix, or else it stays the same when it is rendered, stored or applied again.
fn check(bytes: &[u8], previous: &Spec) {
    let spec = match read(bytes) {
        Ok(parsed) => parsed.spec,
        Err(report) => return assert_every_error_has_a_fix(&report),
    };
    let file = yaml::decode("cluster.yaml", bytes, &YamlLimits::SPEC).unwrap();
    assert_eq!(identify(&file, &context()).unwrap().name, spec.name);
    assert_eq!(read(yaml::to_string(&spec).unwrap()).unwrap_or_else(|report| panic!("{report}")).spec, spec);
    assert_eq!(serde_json::from_value::<Spec>(json!(spec)).unwrap(), spec);
    assert_eq!(parse(&file, &context(), Some(&spec)).unwrap().spec, spec);
    if let Err(report) = parse(&file, &context(), Some(previous)) {
        assert_every_error_has_a_fix(&report);
    }
}

#[test]
fn damaged_text_is_refused_or_reads_back() {
    let previous = read(SAMPLES[0]).unwrap().spec;
    let inputs = fuzz::damaged(SAMPLES.map(Vec::from).into(), fuzz::YAML_WORDS);
    fuzz::run(300, inputs, |bytes| check(&bytes.0, &previous));
}

#[test]
fn odd_values_are_refused_or_read_back() {
    let previous = read(SAMPLES[0]).unwrap().spec;
    let written = SAMPLES.map(|text| yaml::parse(&SourceFile::new("", text), &YamlLimits::SPEC).unwrap()[0].to_json());
    let filled_in = SAMPLES.map(|text| json!(read(text).unwrap().spec));
    fuzz::run(200, fuzz::reshaped([written, filled_in].concat()), |value| {
        check(yaml::to_string(&value).unwrap().as_bytes(), &previous);
    });
}
