use keelyard_spec::{Finding, Overlay, Parsed, Report, SourceFile, Spec, SpecContext, identify, parse};
use serde_json::json;

use crate::{assert_one_error, context, file, spec};

const POOLS: &str = "pools:\n- {name: control, role: control-plane}\n- {name: web, count: 1, labels: {a: b, c: d}}\n";

/// The overlays are `1.yaml` in `/1`, `2.yaml` in `/2`, and so on.
fn with(overlays: &[&str]) -> SpecContext {
    let overlay = |(number, text): (u32, &&str)| Overlay {
        file: SourceFile::new(format!("{number}.yaml"), *text),
        directory: format!("/{number}").into(),
    };
    SpecContext { overlays: (1..).zip(overlays).map(overlay).collect(), ..context() }
}

fn merge(base: &str, overlays: &[&str]) -> Result<Parsed, Report> {
    parse(&file(base), &with(overlays), None)
}

#[track_caller]
fn merged(base: &str, overlay: &str) -> Spec {
    let parsed = merge(base, &[overlay]).unwrap_or_else(|report| panic!("{report}"));
    assert!(parsed.report.is_empty(), "{}", parsed.report);
    parsed.spec
}

#[track_caller]
fn assert_merges(base: &str, overlay: &str, whole: &str) {
    assert_eq!(merged(base, overlay), spec(whole), "{base} with {overlay}");
}

fn places(finding: &Finding) -> Vec<String> {
    finding.labels.iter().map(|label| format!("{}:{}", label.file.name(), label.file.line(label.span))).collect()
}

#[test]
fn mappings_merge_deeply_and_the_last_file_wins() {
    let overlays = ["name: staging\nbackups: {keep: 2}", "name: prod\nnetwork: {cni: flannel}"];
    let spec = merge("backups: {every: 1h, keep: 1}", &overlays).unwrap().spec;
    let whole = crate::spec("backups: {every: 1h, keep: 2}\nnetwork: {cni: flannel}");
    assert_eq!(spec, Spec { name: "prod".to_owned(), ..whole });
    assert_eq!(identify(&file("pools: wrong"), &with(&overlays)).unwrap().name, "prod");

    let kubelet = |flags| format!("kubernetes: {{extraArgs: {{kubelet: {{{flags}}}}}}}");
    assert_merges(&kubelet("--max-pods: 50, v: 2"), &kubelet("max-pods: 60"), &kubelet("max-pods: 60, v: 2"));
}

#[test]
fn only_one_of_the_files_needs_the_name() {
    let nameless = SourceFile::new("base.yaml", "backups: {keep: 1}");
    assert_eq!(parse(&nameless, &with(&["name: prod"]), None).unwrap().spec.name, "prod");
    assert_one_error(parse(&nameless, &with(&["{}"]), None), "has no `name`");
}

#[test]
fn pools_and_add_ons_merge_by_name() {
    let whole = POOLS.replace("count: 1", "count: 5").replace("c: d", "c: e") + "- {name: db}";
    assert_merges(POOLS, "pools: [{name: db}, {name: web, count: 5, labels: {c: e}}]", &whole);
    assert_merges(POOLS, "pools: {name: web, count: 5}", &POOLS.replace("count: 1", "count: 5"));

    let long = "addons: [{name: monitoring, options: {retention: 30d}}, ingress]";
    assert_merges("addons: [monitoring, ingress]", "addons: {name: monitoring, options: {retention: 30d}}", long);
    assert_merges(long, "addons: [ingress, monitoring]", long);
    assert_merges("addons: ingress", "addons: metrics-server", "addons: [ingress, metrics-server]");
}

#[test]
fn other_lists_are_replaced() {
    let access = |list| format!("firewall: {{apiAccess: {list}}}");
    assert_merges(&access("[0.0.0.0/0]"), &access("[192.0.2.0/24]"), &access("[192.0.2.0/24]"));
    let rule = |fields| format!("firewall: {{rules: {{from: workers, to: control, {fields}}}}}");
    assert_merges(&rule("protocol: udp, ports: 53"), &rule("ports: 80"), &rule("ports: 80"));
}

#[test]
fn a_charts_values_merge_as_for_helm() {
    let values = |values| format!("addons: [{{name: a, helm: {{chart: /c, values: {values}}}}}]");
    let spec = merged(&values("{a: {b: 1, c: 2, d: 3}, list: [1, 2]}"), &values("{a: {b: null, c: no}, list: [3]}"));
    let expected = json!({"a": {"b": null, "c": false, "d": 3}, "list": [3]});
    assert_eq!(json!(spec.addons[0].helm.as_ref().unwrap().values), expected);
    assert_merges(&values("{a: 1}"), &values("{$patch: replace, b: 2}"), &values("{b: 2}"));
}

#[test]
fn a_reference_to_a_secret_is_replaced_whole_and_knows_its_directory() {
    let values = |values| format!("addons: [{{name: a, helm: {{chart: /c, values: {values}}}}}]");
    let base = values("{a: {fromEnv: A}, b: {fromEnv: B}, c: {x: 1}, d: [{fromFile: d}], e: {fromFile: /e}}");
    let spec = merged(&base, &values("{a: {fromFile: ./a}, b: {x: 1}, c: {fromEnv: C}}"));
    let expected = json!({
        "a": {"fromFile": "./a", "relativeTo": "/1"},
        "b": {"x": 1},
        "c": {"fromEnv": "C"},
        "d": [{"fromFile": "d", "relativeTo": "/specs"}],
        "e": {"fromFile": "/e"},
    });
    assert_eq!(json!(spec.addons[0].helm.as_ref().unwrap().values), expected);
    assert_eq!(crate::read(keelyard_spec::yaml::to_string(&spec).unwrap()).unwrap().spec, spec);
}

#[test]
fn fields_and_items_can_be_removed() {
    assert_merges("backups: {every: 1h, keep: 1}", "backups: {keep: null}", "backups: {every: 1h}");
    assert_merges("addons: [ingress]", "addons: ~", "");
    assert_merges(POOLS, "pools: [{name: web, labels: {a: null}}]", &POOLS.replace("a: b, ", ""));
    assert_merges("addons: [ingress, monitoring]", "addons: [{name: ingress, $patch: delete}]", "addons: monitoring");
    let bare = "pools: [{name: control, role: control-plane}, {name: web}]";
    assert_merges(POOLS, "pools: [{name: web, $patch: replace}]", bare);
}

#[test]
fn lines_that_are_commented_out_remove_nothing() {
    let base = "addons: [ingress]\nfirewall: {apiAccess: 192.0.2.0/24}";
    for overlay in ["", "# nothing yet\n", "---\n", "addons:\n# - monitoring\nfirewall:\n", "firewall:\n  apiAccess:\n"]
    {
        assert_merges(base, overlay, base);
    }
}

#[test]
fn a_change_that_changes_nothing_is_a_warning() {
    for (overlay, expected_text) in [
        ("adons: null", "no earlier file sets it"),
        ("name:", "the earlier file's value stays"),
        ("addons: []", "write `addons: null`"),
        ("addons: [{name: ingres, $patch: delete}]", "did you mean `ingress`"),
    ] {
        let parsed = merge("addons: [ingress]", &[overlay]).unwrap();
        assert!(parsed.report.to_string().contains(expected_text), "{}", parsed.report);
        assert_eq!(places(&parsed.report.findings[0]), ["1.yaml:1"]);
        assert_eq!(parsed.spec.addons.len(), 1);
    }
}

#[test]
fn another_provider_or_source_takes_the_place_of_the_earlier_one() {
    let hosts = "provider: {hosts: {user: ada}}\npools: {name: c, role: control-plane, hosts: a}";
    assert_merges("provider: {local: {mtu: 1400}}", hosts, hosts);
    assert_merges("provider: local", hosts, hosts);
    assert_merges(hosts, "provider: hosts", hosts);
    assert_merges(hosts, "provider: {hosts: {port: 2222}}", &hosts.replace("ada", "ada, port: 2222"));
    let chart = "addons: [{name: a, helm: {chart: /c}}]";
    assert_merges("addons: [{name: a, manifest: m}]", chart, chart);
}

#[test]
fn a_path_starts_from_the_directory_of_the_file_that_set_it() {
    let base = "addons: [{name: a, helm: {chart: chart}}, {name: b, manifest: b.yaml}]";
    let overlays = ["state: kept\naddons: [{name: a, helm: {values: {}}}]", "addons: [{name: b, manifest: b.yaml}]"];
    let whole = "state: /1/kept\naddons: [{name: a, helm: {chart: /specs/chart}}, {name: b, manifest: /2/b.yaml}]";
    assert_eq!(merge(base, &overlays).unwrap().spec, spec(whole));
}

#[test]
fn a_finding_names_the_file_and_line_that_set_each_value() {
    let base = format!("network:\n  serviceCIDR: 10.50.0.0/16\n{POOLS}");
    for (overlay, expected_text, expected) in [
        ("# é\npools:\n- name: web\n  count: many", "not a number", &["1.yaml:4"][..]),
        ("\nnetwork: {cnii: none}", "did you mean `cni`", &["1.yaml:2"]),
        ("network: {podCIDR: 10.50.0.0/16}", "overlap", &["1.yaml:1", "cluster.yaml:3"]),
        ("pools:\n- {name: web}\n- {name: web}", "twice", &["1.yaml:3", "1.yaml:2"]),
        ("pools:\n- {count: 3}", "has no `name`", &["1.yaml:2"]),
        ("pools:\n- {name: web, $patch: remove}", "`delete` or `replace`", &["1.yaml:2"]),
        ("backups:\n\tkeep: 1", "tab", &["1.yaml:2"]),
        ("- name: web", "mapping of fields", &["1.yaml:1"]),
    ] {
        let report = assert_one_error(merge(&base, &[overlay, "deletionProtection: true"]), expected_text);
        assert_eq!(places(report.errors().next().unwrap()), expected, "{report}");
    }
    let report =
        assert_one_error(merge("pools: {name: c, role: control-plane, os: bsd}", &["pools: {name: c}"]), "bsd");
    assert_eq!(places(&report.findings[0]), ["cluster.yaml:2"]);
    assert_one_error(merge("kubernetes: {}", &["\nkubernetes: {mirrors: {files: 'https://u:p@b'}}"]), "1.yaml:2");
}

#[test]
fn every_file_that_cannot_be_read_is_named_at_once() {
    let report = merge("a: [", &["```yaml", "b: {"]).unwrap_err().to_string();
    assert!(["cluster.yaml:", "1.yaml:1", "2.yaml:1"].iter().all(|place| report.contains(place)), "{report}");
}
