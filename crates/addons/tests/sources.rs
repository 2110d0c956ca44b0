//! Reading manifests and charts, as `check` does.
#![allow(clippy::unwrap_used)]

use keelyard_addons::sources;
use keelyard_model::{Blueprint, UserObjects};
use keelyard_spec::{Context, Report, SourceFile};
use serde_json::json;

const CHART: (&str, &str) = ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");

fn read(addons: &str, files: &[(&str, &str)]) -> (UserObjects, Report) {
    let folder = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = folder.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }
    let spec =
        SourceFile::new("cluster.yaml", format!("name: demo\nkubernetes: {{version: 1.33.4}}\naddons: {addons}"));
    let parsed = keelyard_spec::parse(&spec, &Context::new(folder.path(), "/home/ada"), None).unwrap();
    let mut report = Report::new();
    let objects = sources::read(&parsed.spec, &parsed.spans, &mut report);
    Blueprint::new(&parsed.spec, &parsed.spans, objects.clone()).unwrap();
    (objects, report)
}

fn config_map(name: &str) -> String {
    json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}).to_string()
}

fn names(objects: &UserObjects, addon: &str) -> Vec<String> {
    objects[addon].iter().map(ToString::to_string).collect()
}

#[track_caller]
fn assert_says(report: &Report, words: &[&str]) {
    let text = report.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in:\n{text}");
}

#[test]
fn a_folder_is_read_in_order_of_name() {
    let (a, b) = (config_map("a"), config_map("b"));
    let files = [("m/b.json", &*b), ("m/a.yml", &a), ("m/README.md", "{"), ("m/.a.yaml", "{"), ("m/old/c.yaml", "{")];
    let (objects, report) = read("[{name: mine, manifest: m}, {name: metrics-server}]", &files);
    assert!(report.is_empty(), "{report}");
    assert_eq!(names(&objects, "mine"), ["ConfigMap a", "ConfigMap b"]);
}

#[test]
fn every_fault_is_reported_at_once() {
    let addons = "[{name: a, manifest: absent.yaml}, {name: b, manifest: bad.yaml}, {name: c, manifest: empty.yaml},
                   {name: d, manifest: chart}, {name: e, helm: {chart: nowhere}}, {name: f, manifest: good.yaml}]";
    let good = config_map("a");
    let files = [("bad.yaml", "kind: Pod\nspec: a: b\n"), ("empty.yaml", "# nothing\n"), ("good.yaml", &good), CHART];
    let (objects, report) = read(addons, &files);
    assert_eq!(report.errors().count(), 5, "{report}");
    assert_says(&report, &["absent.yaml", "bad.yaml:2", "holds no Kubernetes object", "is a Helm chart", "nowhere"]);
    assert_eq!(objects.keys().collect::<Vec<_>>(), ["f"]);
}

#[test]
fn a_path_that_leads_to_no_file_is_explained() {
    let addons = r"[{name: a, manifest: 'm/*.yaml'}, {name: b, manifest: '.\m\base'}, {name: c, manifest: m}]";
    let (_, report) = read(addons, &[("m/base/a.yaml", &config_map("a")), ("m/a.yaml.txt", "")]);
    assert_says(&report, &["`*` is not expanded", "write `/` between folders", "has no .yaml, .yml or .json file"]);
}

#[test]
fn a_folder_has_the_limits_of_one_file() {
    let ten = |level: u32| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10));
    let levels: String = (1..=6).map(ten).collect();
    let text = format!("apiVersion: x.io/v1\nkind: X\nmetadata: {{name: a}}\na0: &a0 ''\n{levels}");
    let (_, report) =
        read("[{name: mine, manifest: m}]", &[("m/a.yaml", &text), ("m/b.yaml", &text), ("m/c.yaml", "{")]);
    assert_eq!(report.errors().count(), 1, "{report}");
    assert_says(&report, &["together", "limit of 2000000 keys and values"]);
}

#[test]
fn saved_output_of_helm_keeps_its_hooks_but_not_its_tests() {
    let job = |name: &str, event: &str| {
        let metadata = json!({"name": name, "annotations": {"helm.sh/hook": event}});
        let spec = json!({"template": {"spec": {"containers": [{"name": "job", "image": "job"}]}}});
        format!(
            "---\n# Source: chart/templates/{name}.yaml\napiVersion: batch/v1\nkind: Job\nmetadata: {metadata}\nspec: {spec}\n"
        )
    };
    let text = [
        job("setup", "post-install"),
        job("uninstall", "pre-delete"),
        job("try-X7", "test"),
        job("typo", "pre-upgade"),
    ]
    .concat();
    let (objects, report) = read("[{name: mine, manifest: m.yaml}]", &[("m.yaml", &text)]);
    assert_eq!(names(&objects, "mine"), ["Job setup", "Job uninstall"]);
    assert_eq!(report.findings.len(), 1, "{report}");
    assert_says(&report, &["warning", "Job typo is left out", "pre-upgade"]);
}

#[test]
#[ignore = "needs helm"]
fn a_key_that_a_chart_gives_twice_is_read_as_helm_reads_it() {
    let map =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  a: old\n  a: new\n  b: x{{ randAlpha 20 }}\n";
    let (objects, report) = read("[{name: web, helm: {chart: chart}}]", &[CHART, ("chart/templates/a.yaml", map)]);
    assert_eq!(objects["web"][1].value["data"]["a"], "new");
    assert_eq!(report.to_string().matches("duplicate key").count(), 1, "{report}");
}

#[test]
#[ignore = "needs helm"]
fn a_chart_is_rendered_for_the_cluster() {
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: {{ .Release.Name }}\ndata:\n  \
                    word: {{ quote .Values.word }}\n  version: {{ .Capabilities.KubeVersion.Version }}\n";
    let hook = |name: &str, event: &str| {
        let metadata = json!({"name": name, "annotations": {"helm.sh/hook": event}});
        let spec = json!({"template": {"spec": {"containers": [{"name": "job", "image": "job"}]}}});
        format!("apiVersion: batch/v1\nkind: Job\nmetadata: {metadata}\nspec: {spec}\n")
    };
    let crd = "{apiVersion: apiextensions.k8s.io/v1, kind: CustomResourceDefinition, metadata: {name: a.example.com}}";
    let files = [
        CHART,
        ("chart/crds/a.yaml", crd),
        ("chart/templates/settings.yaml", settings),
        ("chart/templates/setup.yaml", &hook("setup", "pre-install,pre-upgrade")),
        ("chart/templates/clean.yaml", &hook("clean", "pre-delete")),
        ("chart/templates/test.yaml", &hook("test-{{ randAlpha 8 | lower }}", "test")),
        ("space.yaml", "{apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: a}}}"),
    ];
    let addons = r#"[{name: web, helm: {chart: chart, namespace: shop, values: {word: "a,b={c} $(d)"}}},
                     {name: space, manifest: space.yaml}]"#;
    let (objects, report) = read(addons, &files);
    assert!(report.is_empty(), "{report}");
    assert_eq!(
        names(&objects, "web"),
        [
            "Namespace shop",
            "CustomResourceDefinition a.example.com",
            "ConfigMap shop/web",
            "Job shop/clean",
            "Job shop/setup"
        ]
    );
    assert_eq!(objects["web"][0].value, objects["space"][0].value);
    assert_eq!(objects["web"][2].value["data"], json!({"word": "a,b={c} $(d)", "version": "v1.33.4"}));
}

#[test]
#[ignore = "needs helm"]
fn random_values_are_marked_and_random_names_refused() {
    let secret = |name: &str| {
        let values = "stringData:\n  user: admin\n  password: x{{ randAlphaNum 20 }}\n";
        format!("apiVersion: v1\nkind: Secret\nmetadata:\n  name: {name}\n{values}")
    };
    let addons = "[{name: db, helm: {chart: chart}}]";
    let (objects, report) = read(addons, &[CHART, ("chart/templates/s.yaml", &secret("login"))]);
    assert_says(&report, &["warning", "Secret login: the chart fills data.password at random"]);
    assert_eq!(names(&objects, "db"), ["Namespace db", "Secret db/login"]);
    assert_eq!(objects["db"][1].value["metadata"]["annotations"]["keelyard.io/generated"], r#"["/data/password"]"#);

    let (_, report) = read(addons, &[CHART, ("chart/templates/s.yaml", &secret("s-{{ randAlpha 12 | lower }}"))]);
    assert_says(&report, &["error", "gets another name each time"]);
}

#[test]
#[ignore = "needs helm"]
fn a_failing_chart_is_refused_in_helms_words() {
    let template = ("chart/templates/a.yaml", r#"{{ required "set the colour" .Values.colour }}"#);
    let (_, report) = read("[{name: web, helm: {chart: chart}}]", &[CHART, template]);
    assert_says(&report, &["add-on web", "templates/a.yaml:1", "set the colour", "cluster.yaml:3"]);
}
