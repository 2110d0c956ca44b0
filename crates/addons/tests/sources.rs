//! Reading manifests and charts, as `check` does.
#![allow(clippy::unwrap_used)]

use keelyard_addons::sources;
use keelyard_model::{Blueprint, UserObjects};
use keelyard_spec::{Report, SourceFile, SpecContext};
use serde_json::json;

const CHART: (&str, &str) = ("chart/Chart.yaml", "{apiVersion: v2, name: chart, version: 1.0.0}");

fn read(addons: &str, files: &[(&str, &str)]) -> (UserObjects, Report) {
    let directory = tempfile::tempdir().unwrap();
    for (name, text) in files {
        let path = directory.path().join(name);
        fs_err::create_dir_all(path.parent().unwrap()).unwrap();
        fs_err::write(path, text).unwrap();
    }
    let spec =
        SourceFile::new("cluster.yaml", format!("name: demo\nkubernetes: {{version: 1.33.4}}\naddons: {addons}"));
    let parsed = keelyard_spec::parse(&spec, &SpecContext::new(directory.path(), "/home/ada"), None).unwrap();
    let mut report = Report::new();
    let objects = sources::read(&parsed.spec, &parsed.spans, &sources::SourceInputs::default(), &mut report);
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
fn assert_report_contains(report: &Report, phrases: &[&str]) {
    let text = report.to_string();
    assert!(phrases.iter().all(|phrase| text.contains(phrase)), "expected {phrases:?} in:\n{text}");
}

#[test]
fn a_directory_is_read_in_order_of_name() {
    let a = config_map("a");
    let b = config_map("b");
    let files = [("m/b.json", &*b), ("m/a.yml", &a), ("m/README.md", "{"), ("m/.a.yaml", "{"), ("m/old/c.yaml", "{")];
    let (objects, report) = read("[{name: mine, manifest: m}, {name: metrics-server}]", &files);
    assert!(report.is_empty(), "{report}");
    assert_eq!(names(&objects, "mine"), ["ConfigMap a", "ConfigMap b"]);
}

#[test]
fn every_error_is_reported_at_once() {
    let addons = "[{name: a, manifest: absent.yaml}, {name: b, manifest: bad.yaml}, {name: c, manifest: empty.yaml},
                   {name: d, manifest: chart}, {name: e, helm: {chart: nowhere}}, {name: f, manifest: good.yaml}]";
    let good = config_map("a");
    let files = [("bad.yaml", "kind: Pod\nspec: a: b\n"), ("empty.yaml", "# nothing\n"), ("good.yaml", &good), CHART];
    let (objects, report) = read(addons, &files);
    assert_eq!(report.errors().count(), 5, "{report}");
    assert_report_contains(
        &report,
        &["absent.yaml", "bad.yaml:2", "holds no Kubernetes object", "is a Helm chart", "nowhere"],
    );
    assert_eq!(objects.keys().collect::<Vec<_>>(), ["f"]);
}

#[test]
fn a_path_that_leads_to_no_file_is_explained() {
    let addons = r"[{name: a, manifest: 'm/*.yaml'}, {name: b, manifest: '.\m\base'}, {name: c, manifest: m}]";
    let (_, report) = read(addons, &[("m/base/a.yaml", &config_map("a")), ("m/a.yaml.txt", "")]);
    assert_report_contains(
        &report,
        &["`*` is not expanded", "write `/` between directories", "has no .yaml, .yml or .json file"],
    );
}

#[test]
fn a_directory_has_the_limits_of_one_file() {
    let ten = |level: u32| format!("a{level}: &a{level} [{}]\n", format!("*a{},", level - 1).repeat(10));
    let levels: String = (1..=6).map(ten).collect();
    let text = format!("apiVersion: x.io/v1\nkind: X\nmetadata: {{name: a}}\na0: &a0 ''\n{levels}");
    let (_, report) =
        read("[{name: mine, manifest: m}]", &[("m/a.yaml", &text), ("m/b.yaml", &text), ("m/c.yaml", "{")]);
    assert_eq!(report.errors().count(), 1, "{report}");
    assert_report_contains(&report, &["together", "limit of 2000000 keys and values"]);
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
    assert_report_contains(&report, &["warning", "Job typo is left out", "pre-upgade"]);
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
    assert_report_contains(&report, &["warning", "Secret login: the chart fills data.password at random"]);
    assert_eq!(names(&objects, "db"), ["Namespace db", "Secret db/login"]);
    assert_eq!(objects["db"][1].value["metadata"]["annotations"]["keelyard.io/generated"], r#"["/data/password"]"#);

    let (_, report) = read(addons, &[CHART, ("chart/templates/s.yaml", &secret("s-{{ randAlpha 12 | lower }}"))]);
    assert_report_contains(&report, &["error", "gets another name each time"]);
}

#[test]
#[ignore = "needs helm"]
fn a_failing_chart_is_refused_with_helms_error() {
    let template = ("chart/templates/a.yaml", r#"{{ required "set the colour" .Values.colour }}"#);
    let (_, report) = read("[{name: web, helm: {chart: chart}}]", &[CHART, template]);
    assert_report_contains(&report, &["add-on web", "templates/a.yaml:1", "set the colour", "cluster.yaml:3"]);
}

fn crd(group: &str) -> String {
    let schema = json!({"openAPIV3Schema": {"type": "object"}});
    let version = |name, served| json!({"name": name, "served": served, "storage": served, "schema": schema});
    let spec = json!({
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": "Widget", "plural": "widgets"},
        "versions": [version("v1", true), version("v0", false)],
    });
    let metadata = json!({"name": format!("widgets.{group}")});
    let kind = "CustomResourceDefinition";
    format!("apiVersion: apiextensions.k8s.io/v1\nkind: {kind}\nmetadata: {metadata}\nspec: {spec}\n")
}

#[test]
#[ignore = "needs helm"]
fn a_chart_is_told_the_clusters_apis_and_those_of_add_ons_that_come_later() {
    let expected = [
        ("policy/v1/PodDisruptionBudget", true),
        ("policy/v1beta1/PodDisruptionBudget", false),
        ("metrics.k8s.io/v1beta1", true),
        ("manifest.example.com/v1", true),
        ("manifest.example.com/v0", false),
        ("chart.example.com/v1/Widget", true),
        ("own.example.com/v1", true),
        ("cilium.io/v2", false),
    ];
    let asks = expected.map(|(api, _)| format!("{{{{ .Capabilities.APIVersions.Has {api:?} }}}}")).join(" ");
    // As charts with a ServiceMonitor do, it fails unless the CRDs are there.
    let require = |api: &str| {
        format!("{{{{ if not (.Capabilities.APIVersions.Has {api:?}) }}}}{{{{ fail `no` }}}}{{{{ end }}}}\n")
    };
    let required = [require("chart.example.com/v1"), require("own.example.com/v1")].concat();
    let template = format!("{required}apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  has: {asks}\n");
    let if_absent = r#"{{ if not (.Capabilities.APIVersions.Has "chart.example.com/v1") }}"#;
    let files = [
        CHART,
        ("chart/templates/a.yaml", &template),
        ("chart/crds/own.yaml", &crd("own.example.com")),
        ("operator/Chart.yaml", CHART.1),
        ("operator/templates/crd.yaml", &format!("{if_absent}\n{}{{{{ end }}}}", crd("chart.example.com"))),
        ("crd.yaml", &crd("manifest.example.com")),
    ];
    let addons = "[{name: web, helm: {chart: chart}}, {name: operator, helm: {chart: operator}},
                   {name: kinds, manifest: crd.yaml}, metrics-server]";
    let (objects, report) = read(addons, &files);
    assert!(report.is_empty(), "{report}");
    assert_eq!(objects["web"][2].value["data"]["has"], expected.map(|(_, has)| has.to_string()).join(" "));
    assert_eq!(names(&objects, "operator")[1], "CustomResourceDefinition widgets.chart.example.com");
}

#[test]
#[ignore = "needs helm"]
fn later_values_override_earlier_ones_key_by_key() {
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata:\n  all: {{ toJson .Values | quote }}\n";
    let files = [
        CHART,
        ("chart/values.yaml", "{default: 0, removed: 0}"),
        ("chart/templates/a.yaml", template),
        ("a.yaml", "\u{FEFF}map: {a: 1, b: 1, c: 1}\r\nlist: [1, 1]\r\nremoved: ~\r\n"),
        ("empty.yaml", "# nothing\n"),
        ("b, c.yaml", "map: {b: 2, c: 2}\n---\nlist: [2]\n"),
    ];
    let addons =
        "[{name: web, helm: {chart: chart, valuesFiles: [a.yaml, empty.yaml, 'b, c.yaml'], values: {map: {c: 3}}}}]";
    let (objects, _) = read(addons, &files);
    assert_eq!(objects["web"][1].value["data"]["all"], r#"{"default":0,"list":[2],"map":{"a":1,"b":2,"c":3}}"#);
}

#[test]
fn a_wrong_file_of_values_is_named_and_not_quoted() {
    let addons = "[{name: web, helm: {chart: chart, valuesFiles: [absent.yaml, bad.yaml, list.yaml]}}]";
    let (_, report) = read(addons, &[CHART, ("bad.yaml", "a: 1\npassword: hunter2: x\n"), ("list.yaml", "- a\n")]);
    assert_report_contains(&report, &["absent.yaml", "bad.yaml:2", "list.yaml:1 is not a mapping"]);
    assert!(!report.to_string().contains("hunter2"), "{report}");
}

#[test]
fn a_kustomization_that_would_download_unpinned_content_is_refused() {
    for remote in [
        "resources: ['https://git.test/team/app//base?ref=v1']",
        "components: ['git@git.test:team/app']",
        "resources: [github.com/team/app]",
        "patches: [{path: 'https://r.test/patch.yaml'}]",
        "helmCharts: [{name: shop}]",
    ] {
        let base = format!("namePrefix: a-\n{remote}\n");
        let files = [("prod/kustomization.yaml", "resources: [../base]"), ("base/kustomization.yml", &base)];
        let (_, report) = read("[{name: app, kustomize: prod}]", &files);
        assert_report_contains(&report, &["base/kustomization.yml:2", "cannot pin"]);
    }
    let (_, report) = read("[{name: app, kustomize: chart}]", &[CHART]);
    assert_report_contains(&report, &["is not a directory with a kustomization.yaml"]);
}

#[test]
#[ignore = "needs helm"]
fn a_chart_is_also_rendered_as_an_upgrade_if_that_differs() {
    let addons = "[{name: db, helm: {chart: chart}}]";
    let key = keelyard_model::upgrade_key("db");
    let login = (
        "chart/templates/login.yaml",
        "apiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
         stringData:\n  password: x{{ if .Release.IsInstall }}{{ randAlphaNum 20 }}{{ end }}\n",
    );
    let with = |value: &str| {
        let text = format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: mode}}\ndata:\n  mode: {value}\n");
        read(addons, &[CHART, login, ("chart/templates/mode.yaml", &text)])
    };
    assert!(!with("always").0.contains_key(&key));

    let (objects, _) = with(r#"{{ ternary "join" "bootstrap" .Release.IsUpgrade }}"#);
    assert_eq!(names(&objects, &key), ["Namespace db", "Secret db/login", "ConfigMap db/mode"]);
    assert_eq!(objects["db"][2].value["data"]["mode"], "bootstrap");
    assert_eq!(objects[&key][2].value["data"]["mode"], "join");
    assert_eq!(objects[&key][1].value, objects["db"][1].value, "an upgrade would lose the password");

    let (objects, report) = with(r#"x{{ if .Release.IsUpgrade }}{{ fail "give the password" }}{{ end }}"#);
    assert!(!objects.contains_key(&key) && !report.has_errors(), "{report}");
    assert_report_contains(&report, &["warning", "its upgrades are rendered as installs"]);
}

#[test]
#[ignore = "needs helm"]
fn a_hook_with_a_random_name_gets_a_fixed_one() {
    let hook = "apiVersion: batch/v1\nkind: Job\nmetadata:\n  name: migrate-{{ randAlpha 12 | lower }}\n  \
                annotations: {helm.sh/hook: pre-upgrade}\n\
                spec:\n  template:\n    spec:\n      containers: [{name: job, image: job}]\n";
    let (objects, report) = read("[{name: db, helm: {chart: chart}}]", &[CHART, ("chart/templates/a.yaml", hook)]);
    assert!(report.is_empty(), "{report}");
    assert_eq!(objects.keys().collect::<Vec<_>>(), ["db"]);
    assert_eq!(names(&objects, "db"), ["Namespace db", "Job db/migrate-hook"]);
}

#[test]
#[ignore = "needs helm"]
fn a_password_that_only_an_install_renders_outlives_an_upgrade() {
    let secret = "{{ if .Release.IsInstall }}\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
                  stringData: {password: x{{ randAlphaNum 16 }} }\n{{ end }}";
    let settings = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\ndata: {new: '{{ .Release.IsInstall }}'}";
    let files = [CHART, ("chart/templates/secret.yaml", secret), ("chart/templates/settings.yaml", settings)];
    let (objects, _) = read("[{name: shop, helm: {chart: chart}}]", &files);
    assert!(names(&objects, &keelyard_model::upgrade_key("shop")).contains(&"Secret shop/login".to_owned()));
}

#[test]
fn hooks_of_different_events_may_share_a_name_and_a_host_port() {
    let job = |event: &str| {
        let container = json!({"name": "job", "image": event, "ports": [{"containerPort": 9100}]});
        let pod = json!({"hostNetwork": true, "restartPolicy": "Never", "containers": [container]});
        let metadata = json!({"name": "migrate", "annotations": {"helm.sh/hook": event}});
        json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": metadata, "spec": {"template": {"spec": pod}}})
    };
    let jobs = ["post-install", "pre-upgrade", "pre-delete", "post-delete"].map(|event| job(event).to_string());
    let (objects, report) = read("[{name: mine, manifest: m.yaml}]", &[("m.yaml", &jobs.join("\n---\n"))]);
    assert!(report.is_empty(), "{report}");
    assert_eq!(objects["mine"].len(), 4);
}
