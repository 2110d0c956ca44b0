//! How a chart's secret values are read and hidden, without a cluster.

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::sandbox::{CommandOutput, Sandbox};

const PASSWORD: &str = "correct-horse-42";
const FROM_ENV: &str = "{password: {fromEnv: DB_PASSWORD}}";
const SETTINGS: &str = "apiVersion: v1
kind: ConfigMap
metadata:
  name: settings
data:
  plain: {{ quote .Values.password }}
  encoded: {{ .Values.password | toString | b64enc }}
  hashed: x{{ .Values.password | toString | sha256sum }}
  shouted: {{ .Values.password | toString | upper | quote }}
  theme: dark
";

/// With the add-on `shop`, whose `values` are on line 6.
fn shop(values: &str, template: &str) -> Sandbox {
    let sandbox = Sandbox::with(&format!("addons:\n- name: shop\n  helm:\n    chart: chart\n    values: {values}"));
    sandbox.write("chart/Chart.yaml", "{apiVersion: v2, name: shop, version: 1.0.0}");
    sandbox.write("chart/templates/all.yaml", template);
    sandbox
}

/// Runs with Helm on `PATH`, and checks that no form of the password is shown.
#[track_caller]
fn run(sandbox: &Sandbox, args: &str, password: Option<&str>) -> CommandOutput {
    let mut command = sandbox.command(args);
    command.env("PATH", std::env::var_os("PATH").unwrap()).envs(password.map(|value| ("DB_PASSWORD", value)));
    let output = CommandOutput::of(&mut command, b"");
    let shown = format!("{}{}", output.stdout, output.stderr);
    for form in ["horse", "HORSE", "ipstf", &BASE64_STANDARD.encode(PASSWORD)] {
        assert!(!shown.contains(form), "`{args}` shows {form}:\n{shown}");
    }
    output
}

#[track_caller]
fn settings(sandbox: &Sandbox, options: &str, password: Option<&str>) -> Value {
    let list = run(sandbox, &format!("render manifests -o json {options}"), password).json();
    let is_settings = |object: &&Value| object["metadata"]["name"] == "settings";
    list["items"].as_array().unwrap().iter().find(is_settings).unwrap()["data"].clone()
}

fn all_hidden() -> Value {
    json!({"plain": "(hidden)", "encoded": "(hidden)", "hashed": "(hidden)", "shouted": "(hidden)", "theme": "dark"})
}

#[test]
#[ignore = "needs helm"]
fn what_a_chart_makes_from_a_secret_is_hidden_and_the_rest_is_shown() {
    let sandbox = shop(FROM_ENV, SETTINGS);
    assert_eq!(settings(&sandbox, "", Some(PASSWORD)), all_hidden());
    let spec = run(&sandbox, "render spec -o json", Some(PASSWORD)).json();
    assert_eq!(spec["addons"][0]["helm"]["values"], json!({"password": {"fromEnv": "DB_PASSWORD"}}));

    // This chart refuses any other value, so nothing is known about where it puts this one.
    let picky = format!("{{{{ if ne .Values.password {PASSWORD:?} }}}}{{{{ fail \"no\" }}}}{{{{ end }}}}\n{SETTINGS}");
    assert_eq!(settings(&shop(FROM_ENV, &picky), "", Some(PASSWORD)), "(hidden)");
}

#[test]
#[ignore = "needs helm"]
fn a_file_is_found_from_the_overlay_or_values_file_that_names_it() {
    let sandbox = shop(FROM_ENV, SETTINGS);
    let overlay = |helm| format!("addons: [{{name: shop, helm: {helm}}}]");
    sandbox.write("prod/inline.yaml", overlay("{values: {password: {fromFile: password}}}"));
    sandbox.write("prod/files.yaml", overlay("{values: null, valuesFiles: values/shop.yaml}"));
    sandbox.write("prod/values/shop.yaml", "theme: a\npassword: {fromFile: ../password}");
    run(&sandbox, "plan -f cluster.yaml -f prod/inline.yaml", None).exits(2).says(&["prod/inline.yaml:1", "not exist"]);
    run(&sandbox, "plan -f cluster.yaml -f prod/files.yaml", None).exits(2).says(&["values/shop.yaml:2", "not exist"]);
    sandbox.write("prod/password", format!("{PASSWORD}\r\n"));
    for name in ["inline", "files"] {
        assert_eq!(settings(&sandbox, &format!("-f cluster.yaml -f prod/{name}.yaml"), None), all_hidden());
    }
}

#[test]
#[ignore = "needs helm"]
fn only_commands_that_apply_the_chart_need_the_value() {
    let sandbox = shop(FROM_ENV, SETTINGS);
    run(&sandbox, "apply", None).exits(2).says(&["error", "DB_PASSWORD, which is not set", "cluster.yaml:6"]);
    run(&sandbox, "plan", Some("")).exits(2).says(&["DB_PASSWORD, which is empty"]);
    run(&sandbox, "apply --skip-phases addons", None).exits(2).says(&["warning", "add --yes"]);
    run(&sandbox, "check", None).exits(0).says(&["warning", "DB_PASSWORD", "placeholder"]);
    run(&sandbox, "delete --yes", None).exits(0);

    sandbox.write("chart/values.schema.json", r#"{"properties": {"password": {"pattern": "^[a-z0-9-]+$"}}}"#);
    run(&sandbox, "check", None).exits(0).says(&["the add-on is left out"]);
    run(&sandbox, "apply --skip-phases addons", None).exits(2).says(&["helm template failed"]);
    assert_eq!(run(&sandbox, "check", Some(PASSWORD)).exits(0).stderr, "");
}

#[test]
#[ignore = "needs helm"]
fn errors_quote_no_form_of_the_value() {
    let object = |kind: &str, rest: &str| format!("apiVersion: v1\nkind: {kind}\n{rest}\n");
    for (template, expected) in [
        (r#"{{ fail (printf "%s is too weak" (upper .Values.password)) }}"#.to_owned(), "(hidden) is too weak"),
        (
            r#"{{ if hasSuffix "42" .Values.password }}{{ fail (upper .Values.password) }}{{ end }}"#.to_owned(),
            "all.yaml:1",
        ),
        (object("ConfigMap", "metadata: {name: a}\ndata: {a: *{{ .Values.password }} }"), "unknown anchor"),
        (object("ConfigMap", "metadata:\n  name: a\ndata: {a: 1, b: {{ upper .Values.password }} }"), "template shop:"),
        (object("Secret", "metadata:\n  name: a-{{ sha1sum .Values.password }}"), "name of a Secret depends"),
    ] {
        run(&shop(FROM_ENV, &template), "check", Some(PASSWORD)).exits(2).says(&[expected]);
    }
}

#[test]
#[ignore = "needs helm"]
fn a_chart_keeps_its_own_keys_of_the_same_names() {
    let template =
        "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: settings}\ndata:\n  all: {{ toJson .Values | quote }}\n";
    let sandbox = shop("{a: {fromFile: ./a}, b: {fromEnv: B, literal: true}, c: {fromEnv: true}}", template);
    sandbox.write("chart/values.yaml", "a: {fromFile: ''}");
    let given: Value = serde_json::from_str(settings(&sandbox, "", None)["all"].as_str().unwrap()).unwrap();
    assert_eq!(given, json!({"a": {"fromFile": "./a"}, "b": {"fromEnv": "B"}, "c": {"fromEnv": true}}));
    assert_eq!(run(&sandbox, "check", None).exits(0).stderr, "");
}

#[test]
#[ignore = "needs helm"]
fn what_only_looks_like_a_reference_gets_a_warning() {
    let sandbox = shop("\n      password: \"${DB_PASSWORD}\"\n      user: {fromEnv: DB_USER, default: app}", SETTINGS);
    let warnings = ["cluster.yaml:7", "`{fromEnv: DB_PASSWORD}`", "cluster.yaml:8", "user is no reference"];
    run(&sandbox, "check", Some(PASSWORD)).exits(0).says(&warnings);
    assert_eq!(settings(&sandbox, "", Some(PASSWORD))["plain"], "${DB_PASSWORD}");
}

#[test]
#[ignore = "needs helm"]
fn a_secret_that_a_chart_turns_into_keys_is_not_shown_as_an_unknown_field() {
    let pod = "apiVersion: v1\nkind: Pod\nmetadata: {name: web}\nspec:\n  containers:\n  - name: web\n    image: web\n    \
               env:\n    - {name: PASSWORD, value: {{ .Values.password }} }\n";
    let output = run(&shop(FROM_ENV, pod), "check", Some("correct,horse42"));
    assert!(output.stderr.contains("env.0.(hidden) is an unknown field"), "{}", output.stderr);
}

#[test]
#[ignore = "needs helm"]
fn a_placeholder_where_a_number_belongs_is_no_fault_of_the_chart() {
    let service =
        "apiVersion: v1\nkind: Service\nmetadata: {name: db}\nspec:\n  ports:\n  - port: {{ .Values.password }}\n";
    let output = run(&shop(FROM_ENV, service), "check", None);
    assert!(output.stderr.contains("a placeholder is used") && !output.stderr.contains("error"), "{}", output.stderr);
}
