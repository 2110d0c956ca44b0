use keelyard_spec::yaml::{self, Node, YamlLimits};
use keelyard_spec::{Report, SourceFile};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use serde_json::{Value, json};

use crate::{assert_one_error, read};

fn parse(text: &str) -> Result<Vec<Node>, Report> {
    yaml::parse(&SourceFile::new("m.yaml", text), &YamlLimits::SPEC)
}

#[test]
fn scalars_mean_what_they_do_to_kubernetes() {
    let text =
        "[no, 'no', On, 0644, 0x1F, 1_000, -3, 1.30, 2.0, 1e3, ~, 12:30, 2001-01-01, 1.2.3, !!str 5, -inf, {y: 1}]";
    let expected = json!([
        false, "no", true, 420, 31, 1000, -3, 1.3, 2, 1000, null, "12:30", "2001-01-01", "1.2.3", "5", "-inf", {"true": 1}
    ]);
    assert_eq!(parse(text).unwrap()[0].to_json(), expected);
}

#[test]
fn own_keys_win_over_merged_ones_and_earlier_over_later() {
    let documents = parse("---\n---\n- &a {k: 1, l: 1}\n- &b {l: 2, m: 2}\n- {<<: [*a, *b], k: 3}\n---\nz: 1").unwrap();
    assert_eq!(documents.len(), 2);
    assert_eq!(documents[0].to_json()[2], json!({"k": 3, "l": 1, "m": 2}));
}

#[test]
fn spans_are_in_bytes() {
    let text = "é: ü\nb:\n  c/d: [1, 22]\n# more\ne: 1";
    let document = &parse(text).unwrap()[0];
    let source = |pointer| document.pointer(pointer).map(|node| &text[node.span.start..node.span.end]);
    assert_eq!([source("/b/c~1d/1"), source("/b"), source("/x")], [Some("22"), Some("c/d: [1, 22]"), None]);
}

#[test]
fn limits_are_named() {
    assert_one_error(read(vec![b' '; YamlLimits::SPEC.bytes + 1]), "limit of 4 MiB");
    assert_one_error(parse(&"[".repeat(100_000)), "limit of 64");
    assert_one_error(parse(&"- ".repeat(100_000)), "limit of 64");
    let chain = |count, copies| -> String {
        (1..count).map(|n: u32| format!("- &a{n} [{}]\n", format!("*a{},", n - 1).repeat(copies))).collect()
    };
    assert_one_error(parse(&format!("- &a0 x\n{}", chain(10, 10))), "limit of 200000");
    assert_one_error(parse(&format!("- &a0 x\n{}", chain(100, 1))), "limit of 64");
    assert_one_error(parse(&format!("- &a0 {}\n{}", "x".repeat(20_000), chain(4, 10))), "limit of 16 MiB");
    assert_one_error(read(format!("name: a\naddons: [{}]", "a,".repeat(5001))), "limit of 5000");
    assert_one_error(read(format!("name: a\ncloudLabels: {{? {} : [a]}}", "a.".repeat(513))), "limit of 1024");
    let zones = format!("{{region: r, zones: [{}]}}}}\nfirewall: {{sshAccess: 192.0.2.1}}", "ra,".repeat(65));
    assert_one_error(read(format!("name: a\nprovider: {{aws: {zones}")), "limit of 64");
    assert_one_error(parse("&a [*a]"), "cycle");
    assert_one_error(parse("a: !Ref b"), "tag");
    assert_one_error(parse("a: {{ b }}"), "template");
}

#[test]
fn text_that_could_be_misread_is_quoted() {
    for text in ["no", "Y", "oFF", "1.30", "0644", "12:30", "2001-01-01", "null", "~", "", "=", "<<", ".inf", "a: b"] {
        assert_eq!(yaml::to_string(text).unwrap(), format!("\"{text}\"\n"));
    }
    let value = json!({"a": [{"b": "--v=2", "c": []}], "d": "one\n  two\n"});
    assert_eq!(yaml::to_string(&value).unwrap(), "a:\n  - b: --v=2\n    c: []\nd: |\n  one\n    two\n");
    let long_key = json!([{"k".repeat(2000): {"a": 1}}]);
    assert_eq!(parse(&yaml::to_string(&long_key).unwrap()).unwrap()[0].to_json(), long_key);
}

fn any_json() -> impl Strategy<Value = Value> {
    let text = || prop_oneof!["[-a:# \n\t'\"\\\\.0-9yno<|]{0,6}", "[ab \n]{0,8}", "(?s).{0,6}"];
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<bool>().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(4, 24, 4, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn what_is_written_reads_back(value in any_json()) {
        let value = json!([value]);
        let file = yaml::decode("m.yaml", yaml::to_string(&value)?.as_bytes(), &YamlLimits::SPEC)?;
        prop_assert_eq!(yaml::parse(&file, &YamlLimits::SPEC)?[0].to_json(), value);
    }
}
